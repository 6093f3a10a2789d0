"""Rules for generic kernels, which are told apart by the functor in their template arguments.

Each table is matched against the kernel's name and its arguments together, and ends with the kernel's own class.
"""

from kernelsight.phases.matching import Rule, Table
from kernelsight.phases.rules.kernels import ACTIVATIONS, LOSSES, NORMALIZATIONS, OPTIMIZERS, RANDOM

POINTWISE = Table(
    *LOSSES,
    *NORMALIZATIONS,
    *ACTIVATIONS,
    # ReLU, ReLU6 and hardtanh all run as a clamp to scalars, and networks call those far more often than clamp.
    Rule("activation", "launch_clamp_scalar clamp_min_scalar clamp_min_kernel"),
    *RANDOM,
    Rule("optimizer", "amp_non_finite_check"),
    Rule("memory_movement_scatter", "index_put index_copy index_fill masked_scatter scatter_fill put_kernel"),
    Rule("memory_movement_scatter", "scatter_gather+reduce_add scatter_gather+reduce_multiply"),
    Rule("memory_movement", "scatter_gather flip unfold_backward"),
    Rule("memory_movement_gather", "index_kernel take_kernel"),
    Rule("elementwise_cast", "copy+load_with_cast float16_copy bfloat16_copy tofloat32_copy float8_copy"),
    Rule("memory_movement_copy", "direct_copy copy_device_to_device copy_kernel"),
    Rule("elementwise_scalar_multiplication", "mul_scalar_functor mul_functor+a_unary mul_functor+b_unary"),
    Rule("elementwise_mul", "mul_functor mul_kernel"),
    Rule("elementwise_add", "functor_add on_self_add on_other_add add_functor add_kernel"),
    Rule("elementwise_div", "div_functor div_floor div_trunc div_true div_kernel"),
    Rule("elementwise_clamp", "clamp"),
    Rule("elementwise", "elementwise pointwise apply"),
)

REDUCE = Table(
    Rule("reduction_argmax", "arg_max_ops"),
    Rule("reduction_argmin", "arg_min_ops"),
    Rule("reduction_mean", "mean_ops"),
    Rule("reduction_sum", "sum_functor nan_sum_ops"),
    Rule("reduction_prod", "prod_functor"),
    Rule("reduction_max", "max_nan_functor max_ops max_values", unless="abs_max_ops min_max_ops"),
    Rule("reduction_min", "min_nan_functor min_ops min_values", unless="abs_min_ops"),
    Rule("reduction", "reduce_kernel"),
)

FOREACH = Table(
    *OPTIMIZERS,
    Rule("memory_movement_copy", "copy"),
    Rule("reduction", "lp_norm l2_norm lp_max max_norm"),
    # Little but optimisers, with their gradient scaling and clipping, does arithmetic on lists of tensors.
    Rule("optimizer", "multi_tensor_apply"),
)

SOFTMAX = Table(
    Rule("softmax_log_softmax", "log_softmax"),
    Rule("softmax_softmax", "epilogue"),
    Rule("softmax", "softmax"),
)

GATED_ACTIVATION = Table(*ACTIVATIONS)

EIGEN = Table(
    Rule("reduction", "tensor_reduction_op tensor_tuple_reducer_op tensor_pair_reducer_op tensor_scan_op"),
    Rule("matmul", "tensor_contraction_op"),
    *ACTIVATIONS,
    Rule("elementwise", "tensor_cwise_unary_op tensor_cwise_binary_op tensor_select_op tensor_cwise_nullary_op"),
    Rule("elementwise_cast", "tensor_conversion_op"),
    Rule("memory_movement_transpose", "tensor_shuffling_op"),
    Rule("memory_movement", "eigen_meta_kernel"),
)

_FUNCTIONS = (
    (
        POINTWISE,
        "elementwise_kernel vectorized_elementwise_kernel unrolled_elementwise_kernel elementwise_kernel_with_index "
        "unrolled_elementwise_kernel_for_multi_outputs elementwise_kernel_manual_unroll index_elementwise_kernel "
        "vectorized_templated_elementwise_kernel _scatter_gather_elementwise_kernel "
        "_unfold_backward_elementwise_kernel kernelPointwiseApply1 kernelPointwiseApply2 kernelPointwiseApply3",
    ),
    (REDUCE, "reduce_kernel"),
    (FOREACH, "multi_tensor_apply_kernel"),
    (
        SOFTMAX,
        "cunn_SoftMaxForward cunn_SoftMaxForwardSmem cunn_SoftMaxForwardReg cunn_SoftMaxForwardFast "
        "cunn_SoftMaxForwardGmem cunn_SoftMaxBackward cunn_SoftMaxBackwardSmem cunn_SpatialSoftMaxForward "
        "cunn_SpatialSoftMaxBackward",
    ),
    (GATED_ACTIVATION, "act_and_mul_kernel activation_kernel gated_act_kernel"),
    (EIGEN, "EigenMetaKernel"),
)
FUNCTOR_TABLES: dict[str, Table] = {name: table for table, names in _FUNCTIONS for name in names.split()}

FLAGS: dict[str, tuple[int, str, str]] = {
    **dict.fromkeys(("softmax_warp_forward", "softmax_warp_backward"), (4, "softmax_softmax", "softmax_log_softmax")),
    **dict.fromkeys(
        ("vectorized_layer_norm_kernel", "LayerNormForwardCUDAKernel", "layer_norm_grad_input_kernel_vectorized"),
        (2, "normalization_layernorm", "normalization_rmsnorm"),
    ),
}
"""ATen kernels that serve two operators: the position of the flag that chooses, and the classes for false and true."""

LAUNCHERS = frozenset(
    {"Kernel", "Kernel2", "device_kernel", "kernel", "kentry", "trampoline_kernel", "_kernel_agent", "static_kernel"}
)
"""The entry points of CUTLASS, CK, rocPRIM, thrust and cub, whose leading template arguments name the real kernel."""
