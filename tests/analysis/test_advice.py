"""What the code is doing is recognised, and the advice fits the chip, the framework and what the user can change."""

import pytest

from kernelsight.capture.schema import RangeKind
from kernelsight.core.chips import Device, Kernel
from kernelsight.phases.origins import Origin, origin_of
from made_up import GEMM, US, finding, library, user
from made_up_torch import (
    BACKWARD,
    FLASH_2,
    SGEMM,
    SOFTMAX,
    SOFTMAX_BACKWARD,
    TF32_GEMM,
    aten,
    findings,
    summary_of,
)

V100 = Device("Tesla V100-SXM2-32GB", 80, (7, 0))
A100 = Device("NVIDIA A100-SXM4-80GB", 108, (8, 0))
MISALIGNED = "void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_bf16_128x256_32x3_tn_align1>(Params)"
EFFICIENT = "fmha_cutlassF_bf16_aligned_64x64_rf_sm80(PyTorchMemEffAttention::AttentionKernel)"
FOREACH = "void at::native::(anonymous namespace)::multi_tensor_apply_kernel<TensorListMetadata<2>, {}>(int)"
HIDDEN, SCORES = (16384, 3072), (16, 12, 1024, 1024)


def between_gemms(body):
    return lambda script: (script.gemm(), body(script), script.gemm())


def attention(script, softmax=None, line=None):
    with script.at(*[line] if line else []):
        script.op("bmm", GEMM, 170, (192, 1024, 64), (192, 64, 1024))
        script.passes("mul add", 500, SCORES)
        script.passes(softmax, 500, SCORES) if softmax else script.op("_softmax", SOFTMAX, 500, SCORES)
        script.op("bmm", GEMM, 170, (192, 1024, 1024), (192, 1024, 64))


@pytest.mark.parametrize("softmax", [None, "exp sum div"], ids=["operator", "written out"])
def test_written_out_attention_is_found_with_its_line(softmax):
    line = library("transformers/models/gpt2/modeling_gpt2.py", 61, "eager_attention_forward")
    found = summary_of(between_gemms(lambda script: attention(script, softmax, line))).findings[0]
    assert (found.id, found.line, found.change) == ("unfused-attention", 61, 'attn_implementation="sdpa"')
    assert "403 MB of scores" in found.message and found.numerics == "rounding"
    assert found.predicted_step_ns == pytest.approx((200 + 0.55 * 340) * US, rel=0.01)


@pytest.mark.parametrize("kernel", [aten("add"), "triton_poi_fused_add_0"], ids=["eager", "compiled"])
def test_the_backend_is_named_to_those_who_compile(kernel):
    summary = summary_of(between_gemms(lambda script: (attention(script), script.launch(kernel, 5))))
    assert ('backend="kernelsight"' in finding(summary, "unfused-attention").remedy) == ("triton" in kernel)


def test_attention_is_found_forward_and_backward_from_kernel_names_alone():
    def body(script):
        for kernel in (GEMM, GEMM, aten("mul"), SOFTMAX, GEMM, GEMM, GEMM, GEMM, SOFTMAX_BACKWARD, GEMM, GEMM, GEMM):
            script.launch(kernel, 100)

    found = finding(summary_of(body), "unfused-attention")
    assert (found.evidence["runs"], found.evidence["launches"]) == (8 * 2, 8 * 9)
    assert "scaled_dot_product_attention" in found.remedy


@pytest.mark.parametrize(
    "between",
    [
        lambda s: s.passes("add exp sum log add mean mul exp mul", 50),
        lambda s: (s.launch(SOFTMAX, 50), s.launch("void at::native::sbtopk::gatherTopK<float>(int)", 50)),
        lambda s: s.launch(SOFTMAX.replace("10, false", "10, true"), 50),
        lambda s: s.op("_softmax", SOFTMAX, 50, (4096, 2048)),
    ],
    ids=["logsumexp", "router", "log-softmax", "shapes that do not fit"],
)
def test_another_softmax_between_matmuls_is_no_attention(between):
    assert not findings(summary_of(between_gemms(between)), "unfused-attention")


@pytest.mark.parametrize(
    ("kernel", "device", "us", "word"),
    [
        (FLASH_2, None, 500, "CUDNN_ATTENTION"),
        (EFFICIENT, None, 500, "CUDNN_ATTENTION"),
        (EFFICIENT, A100, 500, "is_causal=True"),
        (FLASH_2, A100, 500, None),
        (EFFICIENT, V100, 500, None),
        (FLASH_2, None, 20, None),
    ],
)
def test_attention_is_slow_only_where_the_chip_has_a_faster_backend(kernel, device, us, word):
    body = between_gemms(lambda script: script.launch(kernel, us))
    found = findings(summary_of(body, **{"device": device} if device else {}), "slow-attention")
    assert [word in each.remedy for each in found] == [True] * bool(word)


@pytest.mark.parametrize("shape", [HIDDEN, None], ids=["operators", "kernel names"])
@pytest.mark.parametrize(
    ("formula", "passes", "change"),
    [
        ("GELU", "mul pow mul add mul tanh add mul", 'F.gelu(x, approximate="tanh")'),
        ("GELU", "mul div erf add mul", "F.gelu(x)"),
        ("RMSNorm", "copy_ pow mean add rsqrt mul copy_ mul", "F.rms_norm"),
        ("LayerNorm", "mean add pow mean add sqrt div mul add", "F.layer_norm"),
        ("RoPE", "mul neg cat mul add mul neg cat mul add", "torch.compile"),
    ],
)
def test_a_formula_of_long_passes_is_named_with_its_operator(formula, passes, change, shape):
    [found] = summary_of(between_gemms(lambda script: script.passes(passes, 200, shape))).findings
    assert (found.id, found.evidence["formula"]) == ("fusable-run", formula)
    assert change in found.change and found.remedy.endswith(found.change)
    # One read and one write at three quarters of the bandwidth, or else the longest pass.
    tensors = 3 if formula == "RoPE" else 2
    fused_us = tensors * 2 * 16384 * 3072 / (0.75 * 3.35e6) if shape else 200
    assert found.predicted_step_ns == pytest.approx((200 + fused_us) * US, rel=0.01)


def test_a_formulas_backward_pass_goes_with_it_by_its_line():
    def body(script):
        script.gemm()
        with script.at(user(66)):
            script.passes("mul pow mul add mul tanh add mul", 200)
        script.gemm()
        with script.at(user(66), backward=True):
            script.passes("mul mul tanh_backward mul pow mul add", 200)
        script.gemm()

    [found] = summary_of(body).findings
    assert (found.line, found.evidence["launches"]) == (66, 8 * 15)


def test_compiling_takes_in_formulas_unless_one_is_most_of_the_gain():
    def general(gelu_us):
        def body(script):
            script.passes("mul pow mul add mul tanh add mul", gelu_us)
            script.gemm()
            script.passes("add relu mul add", 300)
            script.gemm()

        return next(each for each in summary_of(body).findings if "formula" not in each.evidence)

    assert (general(20).change, general(500).change) == ("model = torch.compile(model)", "@torch.compile")
    assert general(20).predicted_step_ns == pytest.approx((200 + 20 + 390) * US, rel=0.01)
    assert general(500).predicted_step_ns == pytest.approx((200 + 4000 + 390) * US, rel=0.01)


@pytest.mark.parametrize(
    ("kernels", "word"),
    [
        ("cupy_add__float32 cupy_multiply__float32 cupy_absolute__float32", "cupy.fuse"),
        ("cupy_copy__float32 cupy_add__float32 cupy_copy__float32 cupy_multiply__float32", None),
        ("wrapped_add wrapped_multiply wrapped_tanh", "jax.jit"),
        ("loop_add_fusion loop_multiply_fusion input_reduce_fusion", None),
        ("triton_poi_fused_add_0 triton_poi_fused_relu_1 triton_red_fused_sum_2", None),
        ("relu_kernel relu_kernel relu_kernel", None),
    ],
    ids=["cupy", "cupy's copies", "jax", "jitted", "compiled", "an iteration"],
)
def test_a_chain_gets_its_frameworks_remedy_and_none_if_it_is_fused_already(kernels, word):
    found = summary_of(lambda script: [script.launch(kernel, 300) for kernel in kernels.split()]).findings
    assert [word in each.remedy and "orch" not in each.remedy for each in found] == [True] * bool(word)


@pytest.mark.parametrize(
    ("name", "functors", "change"),
    [
        ("AdamW", "Lerp Mul Addcmul Sqrt Div Add Addcdiv", "torch.optim.AdamW(..., fused=True)"),
        ("RMSprop", "Mul Addcmul Sqrt Add Addcdiv", "step = torch.compile(optimizer.step)"),
        ("AdamW", "Add FusedAdamMathFunctor", None),
        ("FusedAdam", "Add AdamFunctor<float>", None),
        ("SGD", "Add", None),
    ],
)
def test_an_optimiser_that_is_not_fused(name, functors, change):
    def body(script):
        script.gemm(1000)
        for functor in functors.split():
            script.op(f"Optimizer.step#{name}.step > _foreach_add_", FOREACH.format(functor), 100)

    assert [each.change for each in findings(summary_of(body), "unfused-optimizer")] == [change] * bool(change)


@pytest.mark.parametrize(
    ("vocabulary", "dtype", "is_found"), [(50304, "float32", 1), (50304, "bfloat16", 0), (1000, "float32", 0)]
)
def test_the_logits_of_a_whole_vocabulary_in_fp32(vocabulary, dtype, is_found):
    def body(script):
        logits = (32768, vocabulary)
        script.gemm(3000)
        script.op("to > _to_copy > copy_", aten("copy_"), 3000, logits, logits, dtype=(dtype, "bfloat16"))
        script.op("cross_entropy_loss > _log_softmax", "at::native::cunn_SoftMaxForward", 8000, logits, dtype=dtype)

    assert ["50,304 logits" in each.message for each in findings(summary_of(body), "fp32-logits")] == [True] * is_found


@pytest.mark.parametrize("trains", [False, True])
def test_autocasts_casts_can_go_only_in_inference(trains):
    def body(script):
        weight = (4096, 2048)
        with script.at(user(7)):
            script.op(
                "linear > to > _to_copy > copy_", aten("copy_"), 50, weight, weight, dtype=("bfloat16", "float32")
            )
            script.gemm()
        if trains:
            script.op(f"{BACKWARD.format('Mm')} > mm", GEMM, 100, (4096, 2048), (2048, 4096))

    found = [(each.line, each.change, each.numerics) for each in findings(summary_of(body), "repeated-copy")]
    assert found == [(7, "model.to(torch.bfloat16)", "precision")] * (not trains)


def test_a_copy_is_put_down_to_the_line_that_asks_for_it():
    def body(script):
        with script.at(user(12)):
            script.op("contiguous > clone > copy_", aten("copy_"), 80, HIDDEN, HIDDEN)
        with script.at(user(13)):
            script.gemm()

    assert finding(summary_of(body), "repeated-copy").line == 12


def test_a_layers_size_can_be_padded_and_a_sequences_length_cannot():
    def body(script):
        script.op("mm", MISALIGNED, 3000, (4093, 768), (768, 50257))
        script.op(f"{BACKWARD.format('Mm')} > mm", MISALIGNED, 1000, (768, 4093), (4093, 768))
        script.op("bmm", MISALIGNED, 1000, (96, 197, 64), (96, 64, 197))

    found = finding(summary_of(body), "misaligned-matmul")
    assert found.remedy.startswith("Pad 50257 to 50264 (") and found.time_ns == 8 * 3000 * US


def test_precision_advice_knows_the_chip_and_what_is_done_already():
    def advice(kernel, **options):
        def body(script):
            script.gemm(1500 if kernel == SGEMM else 250, kernel, dtype="float32")
            script.passes("relu", 500, HIDDEN, dtype="float32")

        return {each.id: each.remedy for each in summary_of(body, **options).findings}

    [old] = advice(SGEMM, device=V100).values()
    assert "fp16" in old and "bf" not in old and "TF32" not in old
    assert "set_float32_matmul_precision" in advice(SGEMM)["no-tensor-cores"]
    assert list(advice(TF32_GEMM)) == ["full-precision"] and "bfloat16" in advice(TF32_GEMM)["full-precision"]
    assert summary_of(lambda script: script.gemm()).findings == []


def test_a_gemm_far_under_its_neighbours_rate():
    def body(script, us):
        script.gemm(100)
        script.gemm(us, "nvjet_tst_8x8_TNN", m=1024)

    found = finding(summary_of(lambda script: body(script, 400)), "slow-matmul")
    assert "1024x4096 by 4096x2048 reaches 4% of its roofline, where its neighbours reach 65%" in found.message
    assert summary_of(lambda script: body(script, 30)).findings == []


@pytest.mark.parametrize(("blocks", "identity"), [(33, "small-grid"), (133, "last-wave")])
def test_only_the_users_own_kernel_is_theirs_to_tune(blocks, identity):
    def found(name, line):
        def body(script):
            with script.at(line):
                script.launch(Kernel(name, (blocks, 1, 1), (384, 1, 1), 168, 200_000), 1000)

        return [each.id for each in summary_of(body).findings]

    assert found("mine", user(3)) == [identity]
    assert found(FOREACH.format("FusedAdamMathFunctor"), user(3)) == found("mine", library("liger/ops.py", 3)) == []


def test_batch_norms_small_grid_and_layout_conversions_have_one_remedy():
    norm = Kernel("void at::native::batch_norm_backward_kernel<float>(int)", (64, 1, 1), (512, 1, 1))

    def body(script, converts):
        script.launch(norm, 1000)
        script.launch("void cudnn::ops::nchwToNhwcKernel<float>(int)" if converts else GEMM, 500)

    for converts, identity in ((True, "layout-conversion"), (False, "small-grid")):
        [found] = summary_of(lambda script, converts=converts: body(script, converts)).findings
        assert (found.id, found.change) == (identity, "model.to(memory_format=torch.channels_last)")


def test_counters_that_show_more_traffic_than_an_operator_needs():
    def body(script, percent):
        start = max(script.now, script.free.get(7, 0)) / US
        script.op("add", aten("add"), 400, HIDDEN, HIDDEN)
        script.sample(start + 100, 200, dram_read=percent, dram_write=10.0)

    found = finding(summary_of(lambda script: body(script, 70.0)), "excess-traffic")
    assert "aten::add moves 1.07 GB a call where it needs 302 MB" in found.message and "contiguous" in found.remedy
    assert summary_of(lambda script: body(script, 13.0)).findings == []


@pytest.mark.parametrize(
    ("kernel", "origin"),
    [
        (aten("add"), Origin.ATEN),
        ("void vllm::rotary_embedding_kernel<c10::BFloat16, true>(long const*)", Origin.LIBRARY),
        ("void my_scan<c10::BFloat16>(at::PackedTensorAccessor32<float>)", Origin.UNKNOWN),
        ("triton_red_fused_sum_2", Origin.INDUCTOR),
        ("input_reduce_fusion_3", Origin.XLA),
        ("my_fusion_kernel", Origin.UNKNOWN),
        ("my_fft_gemv_wgrad", Origin.UNKNOWN),
        (SGEMM, Origin.LIBRARY),
    ],
)
def test_a_kernels_origin_is_read_from_its_function_and_not_its_arguments(kernel, origin):
    assert origin_of(kernel) == origin


@pytest.mark.parametrize(
    ("module", "passes", "formula"),
    [
        ("SiLUActivation", "sigmoid mul", "SiLU"),
        ("QuickGELUActivation", "mul sigmoid mul", None),
        ("Gate", "add sigmoid mul", None),
        ("GRUCell", "mul add tanh add mul add", None),
        ("Unit", "pow sum add sqrt div", None),
    ],
)
def test_a_chain_that_only_looks_like_a_formula_is_not_given_its_operator(module, passes, formula):
    def body(script):
        with script.range("net.part", RangeKind.MODULE, module):
            script.wait(0.01)
            script.passes(passes, 200, HIDDEN)

    assert [each.evidence.get("formula") for each in summary_of(between_gemms(body)).findings] == [formula]
