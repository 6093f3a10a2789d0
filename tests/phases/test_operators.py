"""The expected labels are model-labelled."""

import pytest

from kernelsight.core.operators import Operator
from kernelsight.core.taxonomy import UNLABELLED, Label
from kernelsight.phases.operators import label_operator

ENGINE = "autograd::engine::evaluate_function: "
CONV = "aten::conv2d > aten::convolution > aten::_convolution > aten::cudnn_convolution"
CONV_BACKWARD = "ConvolutionBackward0 > aten::convolution_backward"


def check(expected: str, stack: str, **details) -> None:
    found = label_operator(Operator(tuple(stack.split(" > ")) if stack else (), **details))
    assert found == (UNLABELLED if expected == "unknown" else Label.of(expected, "operator"))


@pytest.mark.parametrize(
    ("stack", "expected"),
    [
        ("aten::linear > aten::addmm", "matmul_gemm"),
        ("aten::matmul > aten::bmm", "matmul_bmm"),
        ("aten::einsum > aten::mul", "elementwise_mul"),
        ("aten::linear > aten::to > aten::_to_copy > aten::copy_", "memory_movement_copy"),
        ("ProfilerStep#3 > aten::relu_ > aten::clamp_min_", "activation_relu"),
        ("aten::scaled_dot_product_attention > aten::matmul > aten::bmm", "attention_scaled_dot_product"),
        ("aten::cross_entropy_loss > aten::log_softmax > aten::_log_softmax", "loss_cross_entropy"),
        ("aten::rms_norm > aten::mean", "normalization_rmsnorm"),
        ("aten::instance_norm > aten::batch_norm > aten::cudnn_batch_norm", "normalization_instancenorm"),
        ("aten::adaptive_avg_pool2d > aten::mean", "pooling_global_avg_pool"),
        ("aten::embedding > aten::index_select", "memory_movement_embedding"),
        ("aten::max > aten::maximum", "elementwise"),
        ("aten::_foreach_mul_", "elementwise_mul"),
        ("aten::_softmax_backward_data", "softmax_softmax"),
        (CONV, "conv"),
        ("aten::conv2d > aten::_conv_depthwise2d", "conv_conv2d_depthwise"),
        ("aten::conv2d > aten::_convolution > aten::add_", "elementwise_bias_add"),
        (f"{CONV_BACKWARD} > aten::sum", "reduction_sum"),
        (f"{ENGINE}ConvolutionBackward0", "conv"),
        (f"{ENGINE}AddmmBackward0 > aten::sum", "reduction_sum"),
        (f"{ENGINE}MeanBackward1 > MeanBackward1 > aten::div", "reduction_mean"),
        ("MaxPool2DWithIndicesBackward0 > aten::zero_ > aten::fill_", "pooling_max_pool"),
        ("ScaledDotProductFlashAttentionBackward0", "attention_scaled_dot_product"),
        ("CheckpointFunctionBackward > aten::gelu", "activation_gelu"),
        ("torch::autograd::AccumulateGrad > aten::add_", "elementwise_add"),
        ("Optimizer.step#AdamW.step > aten::_foreach_sqrt", "optimizer"),
        ("Optimizer.step#Muon.step > Torch-Compiled Region: 0/0 > aten::mm", "optimizer"),
        ("c10d::allreduce_ > nccl:all_reduce", "communication"),
        ("_C::silu_and_mul", "activation_swish"),
        ("vllm::unified_attention > _C_cache_ops::reshape_and_cache_flash", "kv_cache"),
        ("Torch-Compiled Region: 0/0 > aten::mm", "matmul_gemm"),
        ("Torch-Compiled Region: 0/0 > triton_poi_fused_add_0", "unknown"),
        ("vllm::unified_attention > Torch-Compiled Region: 1/0", "unknown"),
        ("CompiledFunctionBackward", "unknown"),
        ("torch::autograd::CppNode<SplitLookupFunction_adagrad_Op>", "unknown"),
        ("vllm::moe_forward", "unknown"),
        ("aten::_fft_r2c", "unknown"),
        ("", "unknown"),
    ],
)
def test_stack(stack, expected):
    check(expected, stack)


@pytest.mark.parametrize(
    ("stack", "shapes", "expected"),
    [
        ("aten::addmm", ((512,), (1, 64), (64, 512), (), ()), "matmul_matvec"),
        ("aten::addmm", ((512,), (8, 64), (64, 512), (), ()), "matmul_gemm"),
        ("aten::mm", ((8, 64), (64, 1)), "matmul_matvec"),
        ("aten::linear", ((4, 8, 64), (512, 64)), "matmul_gemm"),
        ("aten::bmm", ((4, 1, 64), (4, 64, 8)), "matmul_bmm"),
        (CONV, ((8, 64, 56, 56), (64, 64, 3, 3)), "conv_conv2d_standard"),
        (CONV, ((8, 1, 28, 28), (32, 1, 3, 3)), "conv_conv2d_standard"),
        (CONV, ((8, 64, 56, 56), (64, 1, 3, 3)), "conv_conv2d_depthwise"),
        (CONV, ((8, 64, 56, 56), (256, 64, 1, 1)), "conv_conv2d_pointwise"),
        (CONV, ((8, 64, 56, 56),), "conv"),
        ("aten::conv1d > aten::cudnn_convolution", ((8, 4, 1, 99), (4, 4, 1, 1)), "conv_conv1d_standard"),
        ("aten::cudnn_convolution", ((8, 4, 9, 9, 9), (4, 4, 3, 3, 3)), "conv_conv3d_standard"),
        ("aten::cudnn_convolution_transpose", ((8, 4, 9, 9), (4, 2, 3, 3)), "conv_convtranspose2d"),
        (CONV_BACKWARD, ((8, 32, 9, 9), (8, 16, 9, 9), (32, 16, 1, 1)), "conv_conv2d_pointwise"),
        (CONV_BACKWARD, ((8, 32, 18, 18), (8, 16, 9, 9), (16, 32, 2, 2)), "conv_convtranspose2d"),
        (CONV_BACKWARD, ((8, 16, 18, 18), (8, 16, 9, 9), (16, 16, 2, 2)), "conv"),
        ("aten::mul", ((8, 64), ()), "elementwise_scalar_multiplication"),
        ("aten::mul", ((8, 64), (64,)), "elementwise_mul"),
    ],
)
def test_shapes(stack, shapes, expected):
    check(expected, stack, shapes=shapes)


@pytest.mark.parametrize(
    ("module_type", "stack", "expected"),
    [
        ("LlamaRMSNorm", "aten::pow", "normalization_rmsnorm"),
        ("LlamaRMSNorm", "aten::mean", "normalization_rmsnorm"),
        ("Qwen2RotaryEmbedding", "aten::cos", "rope"),
        ("NewGELUActivation", "aten::tanh", "activation_gelu"),
        ("FocalLoss", "aten::mul", "loss"),
        ("AdaLayerNorm", "aten::addmm", "matmul_gemm"),
        ("LlamaAttention", "aten::bmm", "matmul_bmm"),
        ("LlamaAttention", "aten::mul", "elementwise_mul"),
        ("ConvReLUBlock", "aten::add", "elementwise_add"),
        ("LlamaRMSNorm", "triton_red_fused_mean_0", "unknown"),
    ],
)
def test_module(module_type, stack, expected):
    check(expected, stack, module_type=module_type)
