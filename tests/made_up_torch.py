"""Made-up PyTorch programs, with the kernel names and operators that real ones have."""

from contextlib import ExitStack

from kernelsight.capture.schema import RangeKind
from kernelsight.core.chips import Device
from made_up import GEMM, Script

CARD = Device("NVIDIA H100 80GB HBM3", 132, (9, 0), 3_350_000_000_000)
SOFTMAX = "void (anonymous namespace)::softmax_warp_forward<float, float, float, 10, false, false>(float*)"
SOFTMAX_BACKWARD = SOFTMAX.replace("forward", "backward")
FLASH_2 = "void pytorch_flash::flash_fwd_kernel<Flash_fwd_kernel_traits<64, 128, 128, 4> >(Flash_fwd_params)"
BACKWARD = "autograd::engine::evaluate_function: {}Backward0"
SGEMM = "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_stage3_warpsize2x2x1_ffma_aligna4_execute_kernel"
TF32_GEMM = "sm90_xmma_gemm_f32f32_tf32f32_f32_nn_n_tilesize128x128x32_warpgroupsize1x1x1_execute_kernel"

_FUNCTORS = {
    "add": "CUDAFunctor_add<float>",
    "mul": "BinaryFunctor<float, float, float, at::native::binary_internal::MulFunctor<float> >",
    "div": "BinaryFunctor<float, float, float, at::native::binary_internal::DivFunctor<float> >",
    "pow": "pow_tensor_scalar_kernel_impl<float, float>(at::TensorIteratorBase&, float)",
    "copy_": "direct_copy_kernel_cuda(at::TensorIteratorBase&)",
}
_REDUCTIONS = {"mean": "MeanOps<float, float, float, float>", "sum": "func_wrapper_t<float, at::native::sum_functor>"}


def aten(name):
    if name == "cat":
        return "void at::native::(anonymous namespace)::CatArrayBatchedCopy<float, unsigned int, 4, 64, 64>(float*)"
    if name in _REDUCTIONS:
        return (
            f"void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float, at::native::{_REDUCTIONS[name]}> >()"
        )
    functor = _FUNCTORS.get(name, f"{name}_kernel_cuda(at::TensorIteratorBase&)")
    return f"void at::native::vectorized_elementwise_kernel<4, at::native::{functor}, std::array<char*, 2ul> >(int)"


class Program(Script):
    def __init__(self, device=CARD, **options):
        super().__init__(device=device, **options)

    def op(self, names, kernel, us, *shapes, dtype="bfloat16", host_us=5):
        """`names` are the nested operators, outermost first. The innermost has the shapes."""
        *outer, inner = (name if "::" in name or "#" in name else f"aten::{name}" for name in names.split(" > "))
        dtypes = (dtype,) * len(shapes) if isinstance(dtype, str) else dtype
        with ExitStack() as ranges:
            for name in outer:
                ranges.enter_context(self.range(name, RangeKind.OPERATOR))
                self.wait(0.01)
            ranges.enter_context(self.range(inner, RangeKind.OPERATOR, (shapes, dtypes)))
            self.launch(kernel, us, host_us=host_us)

    def passes(self, names, us, shape=None, **options):
        """Pointwise kernels: with a shape as operators, and without as a trace of kernels alone has them."""
        for name in names.split():
            if shape:
                self.op(name, aten(name), us, shape, **options)
            else:
                self.launch(aten(name), us, **options)

    def gemm(self, us=100, kernel=GEMM, m=4096, k=4096, n=2048, **options):
        self.op("mm", kernel, us, (m, k), (k, n), **options)


def steps(body, count=8, script=None, **options):
    script = script or Program(**options)
    for step in range(count):
        with script.range(f"step {step}"):
            body(script)
    return script


def findings(summary, identity):
    return [finding for finding in summary.findings if finding.id == identity]


def summary_of(body, **options):
    return steps(body, **options).summary()
