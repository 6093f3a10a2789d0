"""Real frameworks on a real GPU."""

import json
import sys
from pathlib import Path

import pytest

from rig import KERNELSIGHT, OLD_CUPTI, launches, warned

pytestmark = pytest.mark.gpu

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def torch_with_cuda():
    if not pytest.importorskip("torch").version.cuda:
        pytest.skip("needs a CUDA build of torch")


def test_autograd_graphs_data_loader_workers_and_the_programs_own_profiler(real):
    report = real.record("""
        import torch
        model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.GELU()).cuda()
        for x in torch.utils.data.DataLoader(torch.ones(64, 256), batch_size=16, num_workers=2):
            with torch.cuda.nvtx.range("step"):
                model(x.cuda()).sum().backward()
        x, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            x.sin_().cos_().tan_()
        with torch.cuda.nvtx.range("replay"):
            for _ in range(10):
                graph.replay()
        with torch.profiler.profile():
            x.exp_()
        x.sqrt_()
        torch.cuda.synchronize()
    """, "--ops")  # fmt: skip
    capture = real.capture()
    rows = capture.table("launches").to_pylist()
    [backward, *_] = [row for row in rows if "GeluBackward" in capture.kernels[row["kernel"]].name]
    operator = capture.operators[backward["operator"]]
    assert (operator.name, operator.module, operator.shapes[0]) == ("aten::gelu_backward", "Sequential.1", (16, 512))
    assert capture.scope(backward["scope"]) == ("step",)
    assert backward["thread"] != rows[-1]["thread"]
    replayed = [(capture.operators[row["operator"]].name, capture.scope(row["scope"])) for row in rows if row["graph"]]
    assert replayed == [(f"aten::{name}_", ("replay",)) for name in ("sin", "cos", "tan")] * 10
    assert warned(report, "torch.profiler")
    # A Kineto that subscribes finds CUPTI taken and goes without. A later one has its turn.
    last = ["aten::sqrt_"] if warned(report, "Another profiler") else ["aten::exp_", "aten::sqrt_"]
    assert [capture.operators[row["operator"]].name for row in rows[-len(last) :]] == last
    assert report["dropped"] == 2 - len(last)


def test_a_block_in_a_process_whose_cuda_and_nvtx_have_started(real):
    output = real.python("""
        import json, torch, kernelsight
        x = torch.ones(512, 512, device="cuda")
        with torch.cuda.nvtx.range("earlier"):
            x @ x
        for _ in range(2):
            with kernelsight.record(counters=False) as run, torch.cuda.nvtx.range("block"):
                torch.softmax(x, 1)
        with torch.profiler.profile() as profile:
            x.exp_()
        assert any("exp_kernel" in event.name for event in profile.events()), "the block kept CUPTI"
        print(json.dumps(run.summary.to_json()))
    """)
    report = json.loads(output)
    assert [(kernel["l1"], kernel["label_source"]) for kernel in report["kernels"]] == [("softmax", "operator")]
    assert [row["name"] for row in report["ranges"]] == ["block"]


def test_a_block_after_torchs_profiler_is_whole_or_refused(real):
    output = real.python("""
        import torch, kernelsight
        x = torch.ones(512, device="cuda")
        with torch.profiler.profile():
            x.exp_()
        try:
            with kernelsight.record(counters=False) as run:
                x.sqrt_()
            print(run.summary.to_json()["launches"], "launch")
        except kernelsight.MachineError as error:
            print(error)
    """)
    assert "already holds CUPTI" in output or output == "1 launch\n"


def test_torchs_cupti_gives_way_to_ours(real):
    report = real.record("""
        import ctypes, torch
        torch.ones(8, device="cuda").sum().item()
        ctypes.CDLL("libcupti.so.13").cuptiGetVersion(ctypes.byref(version := ctypes.c_uint32()))
        assert version.value >= 130500, version
    """)
    assert report["complete"] and report["launches"] == 2


def test_jax(real):
    pytest.importorskip("jax_plugins")
    report = real.record("""
        import jax
        x = jax.numpy.ones((1024, 1024), "bfloat16")
        step = jax.jit(lambda x: jax.nn.relu(x @ x))
        for _ in range(20):
            x = step(x)
        x.block_until_ready()
    """, env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "XLA_FLAGS": "--xla_gpu_autotune_level=0"})  # fmt: skip
    assert sum(kernel["launches"] for kernel in report["kernels"] if kernel["l1"] == "matmul") >= 20


@pytest.mark.alone
def test_inside_torchrun(real):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    recorder = [*KERNELSIGHT, "record", "-o", "job.ksight", "--", sys.executable, str(EXAMPLES / "distributed.py")]
    real.python(f"import subprocess\nsubprocess.run({[*torchrun, '--no-python', *recorder]}, check=True)")
    reports = [json.loads(real.cli("report", f"job.rank{rank}.ksight", "--json").stdout) for rank in range(2)]
    assert [report["ranks"][0]["rank"] for report in reports] == [0, 1]
    assert all(report["phases"]["matmul"] > 0.2 for report in reports)
    assert any(report["counters"]["samples"] for report in reports)


@pytest.mark.alone
@pytest.mark.parametrize("release", ["12.0", "12.4", "12.8"])
def test_an_older_cupti_gives_the_timeline(real, release):
    paths = list(OLD_CUPTI.glob(f"{release}/**/libcupti.so.12"))
    if not paths:
        pytest.skip(f"needs CUPTI {release}, which `make test` installs")
    program = "gpu.init()\ngpu.graph(10)\ngpu.copy(4096)\ngpu.keep_busy('beta', 1)"
    report = real.record(program, counters=True, env={"KERNELSIGHT_CUPTI": str(paths[0].absolute())})
    assert launches(report)["alpha"] == 10
    assert report["kernels"][0]["grid"] == [3, 2, 1]
    assert report["kernels"][0]["utilisation"] if release == "12.8" else warned(report, "cannot sample")
