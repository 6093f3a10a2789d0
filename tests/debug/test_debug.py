"""`debug` on a sample of the planted faults, one or two from each layer. benchmarks/debug.py scores them all."""

import pytest

from kernelsight.debug.diagnose import diagnose
from planted import CASES, faults

FAULTS = {fault.name: fault for fault in faults()}
SAMPLE = {
    "axpy.result-written-over-an-input": "cause",
    "layer_norm.unbiased-variance": "cause",
    "attention.accumulator-not-rescaled": "cause",
    "silu_backward.stride-0-gradient-read-as-dense": "cause",
    "matmul.output-pitch-of-the-other-axis": "latent",
    "resample.int32-product": "cause",
    "axpy.grid-rounded-down": "latent",
    "row_max.padded-with-zero": "latent",
    "layer_norm.padding-in-the-variance": "cause",
    "matmul.grid-fits-one-configuration": "latent",
    "squared_error.add-is-not-atomic": "latent",
    "weight_gradient.lock-never-released": "cause",
    "split_k.atomics-under-autotune": "cause",
    "squared_error.workspace-kept-between-calls": "latent",
    "split_k.surprise-tf32": "cause",
    "cumsum.bf16-workspace": "cause",
    "cumsum.carried-variable-changes-type": "cause",
    "diffusion.python-and-on-tensors": "latent",
}


@pytest.mark.parametrize("name", SAMPLE)
def test_the_first_finding_has_the_layer_and_the_line(name, tmp_path):
    fault = FAULTS[name]
    path = fault.write(tmp_path)
    result = diagnose(path)
    first = result.findings[0]
    assert not result.ok
    assert (first.layer, first.standing, first.file) == (fault.layer, SAMPLE[name], str(path.resolve()))
    assert first.line in fault.lines


@pytest.mark.parametrize("name", ["matmul", "softmax", "layer_norm", "attention", "weight_gradient"])
def test_a_correct_kernel_raises_no_alarm(name):
    result = diagnose(CASES / f"{name}.py")
    assert result.ok, result.findings
    assert len(result.trials) > 10
    assert any("only a GPU" in gap for gap in result.not_checked)
