"""Advice for a step that waits for its host."""

import pytest

from kernelsight.capture.schema import RangeKind, TransferKind
from kernelsight.core.chips import Kernel
from made_up import GEMM, US, finding, runtime, user
from made_up_torch import FLASH_2, aten, findings, steps, summary_of


def tiny_launches(script, kernel=None, count=40):
    for _ in range(count):
        script.launch(kernel or aten("add"), 2, host_us=20)
        script.launch(GEMM, 2, host_us=20)


@pytest.mark.parametrize(
    ("kernel", "word"),
    [
        (None, "reduce-overhead"),
        ("cupy_add__float32", "cupy.fuse"),
        ("loop_add_fusion", "jax.jit"),
        ("void vllm::rms_norm_kernel<float>(int)", "--enforce-eager"),
        ("mine", "cudaStreamBeginCapture"),
    ],
)
def test_a_launch_bound_loop_gets_its_frameworks_graphs(kernel, word):
    found = summary_of(lambda script: tiny_launches(script, kernel)).findings[0]
    assert found.id == "launch-bound" and word in found.remedy
    assert found.evidence["prevented_by"] == []


def test_what_prevents_a_graph_is_named():
    def body(script):
        body.length += 1
        with script.at(user(5)):
            tiny_launches(script)
        with script.at(user(6)):
            script.item()
        with script.at(user(7)):
            tiny_launches(script, Kernel(aten("mul"), (body.length, 1, 1)), 10)

    body.length = 100
    assert finding(summary_of(body), "launch-bound").evidence["prevented_by"] == [
        "1 wait for the GPU inside a step, from train.py:6",
        "10 launches whose shapes change from one step to the next",
    ]


def test_a_graph_break_is_found_at_its_line():
    def body(script, function):
        with script.at(user(20), user(31, function)):
            script.launch("triton_poi_fused_add_0", 100)

    found = finding(summary_of(lambda script: body(script, "torch_dynamo_resume_in_forward_at_30")), "graph-break")
    assert (found.file, found.line, found.change) == ("train.py", 30, "torch.compile(model, fullgraph=True)")
    assert summary_of(lambda script: body(script, "forward")).findings == []


def test_a_short_step_of_plain_cuda_gains_from_a_graph_and_one_that_is_a_graph_does_not():
    summary = steps(
        lambda script: [script.launch(f"mine_{n}", 2, host_us=10) for n in range(4)], 40, source="nsys"
    ).summary()
    assert finding(summary, "launch-bound").predicted_step_ns == pytest.approx(13 * US, rel=0.05)
    replayed = steps(lambda script: (script.wait(50), script.replay([GEMM] * 6, 2)), 40).summary()
    assert (replayed.verdict.bound, replayed.findings) == ("host", [])


def test_a_cache_that_grows_stands_in_the_way_of_a_graph():
    def body(script):
        for _ in range(2):
            tiny_launches(script, count=10)
            script.passes("cat cat", 2, host_us=20)
            script.launch(FLASH_2, 2, host_us=20)

    found = finding(summary_of(body), "launch-bound")
    assert "StaticCache" in found.remedy and "grows with each token" in found.message


@pytest.mark.parametrize("added", [1, 0])
def test_generating_without_a_cache(added):
    def body(script):
        body.tokens += added
        for _ in range(4):
            script.gemm(100, m=body.tokens)
            script.passes("relu", 20, (body.tokens, 2048))

    body.tokens = 4000
    found = findings(summary_of(body), "no-kv-cache")
    # Each layer then reads its weight of 16.8 MB, and launches a kernel for one token.
    assert [each.predicted_step_ns for each in found] == pytest.approx([4 * (8350 + 3000)] * added, rel=0.01)


@pytest.mark.parametrize(("in_model", "word"), [(40, "reduce-overhead"), (5, "torch.cuda.graph")])
def test_a_step_that_is_mostly_outside_its_model_is_captured_whole(in_model, word):
    def body(script):
        with script.range("Net.head", RangeKind.MODULE):
            for _ in range(in_model):
                script.gemm(2, host_us=20)
        script.passes("add " * 10, 2, (64, 64), host_us=20)

    assert word in finding(summary_of(body), "launch-bound").change


def reading_back(*frames, then=GEMM):
    def body(script):
        for _ in range(4):
            with script.at(user(7), *frames):
                script.launch(aten("ge"), 50)
                script.item()
            with script.at(user(8)):
                script.launch(then, 200, host_us=150)

    return finding(summary_of(body), "host-sync")


def test_a_read_back_has_the_remedy_of_what_asks_for_it():
    checked = reading_back(runtime("torch/distributions/distribution.py", "Distribution.__init__"))
    assert "set_default_validate_args(False)" in checked.change
    assert "Keep shapes fixed" in reading_back(then="cupy_getitem_mask").remedy
    assert "Keep the value" in reading_back().remedy


@pytest.mark.parametrize(("size", "moves"), [(32 << 20, True), (4096, False)])
def test_host_work_on_a_large_copy_belongs_on_the_gpu(size, moves):
    def body(script):
        with script.at(user(5)):
            script.launch(GEMM, 1000)
            script.copy(TransferKind.DEVICE_TO_HOST, size, 2000 if moves else 2)
            script.sync()
        script.run(20_000, user(6))

    found = finding(summary_of(body), "idle-gap")
    assert ("do it on the GPU" in found.remedy, "33.6 MB" in found.message) == (moves, moves)
    assert found.predicted_step_ns < 2500 * US
