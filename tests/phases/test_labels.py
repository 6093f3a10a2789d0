"""The expected labels are model-labelled."""

import pytest

from kernelsight.core.operators import Operator
from kernelsight.core.taxonomy import UNLABELLED, Label
from kernelsight.phases.labels import label, marker_of

GEMM = "ampere_sgemm_128x64_nn"
COPY = "void at::native::elementwise_kernel<128, 2, at::native::direct_copy_kernel_cuda(TensorIteratorBase&)>(int)"
CAST = "void at::native::vectorized_elementwise_kernel<4, at::native::bfloat16_copy_kernel_cuda()>(int)"
CONV = Operator(("aten::conv2d", "aten::cudnn_convolution"))
TO = ("aten::to", "aten::_to_copy", "aten::copy_")


@pytest.mark.parametrize(
    ("kernel", "operator", "marker", "expected", "source"),
    [
        (GEMM, CONV, "attention", "attention", "marker"),
        (COPY, None, "loss_mse", "loss_mse", "marker"),
        (GEMM, CONV, "no such class", "conv", "operator"),
        (GEMM, CONV, None, "conv", "operator"),
        (GEMM, None, None, "matmul_gemm", "name"),
        (GEMM, Operator(("CompiledFunction",)), None, "matmul_gemm", "name"),
        ("conv2d_c1_k1_nhwc", CONV, None, "conv_conv2d_depthwise", "operator"),
        ("nchwToNhwcKernel", CONV, None, "memory_movement_transpose", "name"),
        ("ncclDevKernel_AllGather", Operator(("Optimizer.step#Zero.step",)), None, "communication", "name"),
        (COPY, Operator(("aten::scaled_dot_product_attention", *TO)), None, "memory_movement_copy", "name"),
        (COPY, Operator(TO, dtypes=("float32", "float32")), None, "memory_movement_copy", "operator"),
        (COPY, Operator(TO, dtypes=("float16", "float32")), None, "elementwise_cast", "operator"),
        (CAST, Operator(TO), None, "elementwise_cast", "name"),
    ],
)
def test_strongest_evidence_wins(kernel, operator, marker, expected, source):
    assert label(kernel, operator, marker) == Label.of(expected, source)


def test_no_evidence_is_unknown_and_not_other():
    assert label("my_kernel", Operator(("mylib::frobnicate",))) == UNLABELLED


@pytest.mark.parametrize(
    ("ranges", "expected"),
    [
        (["phase:attention", "step 3", "phase:softmax_softmax", "inner"], "softmax_softmax"),
        (["phase:optimizer", "phase:warmup"], "optimizer"),
        (["attention", "my phase:conv", "phase:"], None),
        ([], None),
    ],
)
def test_marker_of(ranges, expected):
    assert marker_of(ranges) == expected
