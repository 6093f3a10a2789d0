"""A generated file gives its model's answer, whatever the graph and the call. GENERATOR_SEEDS=0-500 tries more."""

import os
import random

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from kernelsight.optimize.generate import generate, strategies  # noqa: E402
from kernelsight.optimize.graph import trace  # noqa: E402
from kernelsight.optimize.rewrites import rewritten  # noqa: E402
from kernelsight.problem.files import load_module, load_problem  # noqa: E402
from kernelsight.toolchain import interpreter  # noqa: E402
from made_up_gemms import ran_kernels  # noqa: E402

from .random_models import calls, problem_text  # noqa: E402

SEEDS = range(*map(int, os.environ.get("GENERATOR_SEEDS", "0-16").split("-")))
TOLERANCES = {torch.float32: 2e-4, torch.float64: 1e-9, torch.bfloat16: 4e-2}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module", autouse=True)
def interpreted():
    interpreter.install()
    yield
    interpreter.uninstall()


def assert_agrees(got, expected, exact, tolerance):
    """Where rounding moves the model's own answer, it may move the file's too."""
    if expected is None:
        assert got is None
        return
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    got, expected, exact = (each.detach().double() for each in (got, expected, exact))
    if expected.numel():
        scale, own_error = (each.nan_to_num(0, 0, 0).abs().max().item() for each in (expected, expected - exact))
        limit = tolerance * max(scale, 1) + 4 * own_error
        # torch's own types differ on whether an infinity becomes NaN.
        expected = expected.where(~got.isclose(exact, 0, limit, equal_nan=True), exact)
        torch.testing.assert_close(got, expected, rtol=0, atol=limit, equal_nan=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_file_gives_the_models_answer(tmp_path, seed):
    draw, path = random.Random(seed), tmp_path / "problem.py"
    path.write_text(problem_text(draw))
    problem, dtype = load_problem(path), draw.choice([torch.float32] * 3 + [torch.bfloat16])
    if ".float()" in path.read_text():
        dtype = torch.float32
    traced = trace(problem, dtype)
    traced, rewrites = rewritten(traced) if draw.random() < 0.3 else (traced, [])
    generated = generate(traced, draw.choice(strategies(traced)))
    (tmp_path / "new.py").write_text(generated.source)
    module, variables = load_module(tmp_path / "new.py"), problem.model_class.forward.__globals__

    for changes, call in calls(problem, dtype, draw):
        if rewrites and "not_finite" in changes:  # They are exact only for real numbers.
            continue
        try:
            expected, state = call.run(problem.model_class, variables)
        except Exception:  # The model itself refuses this call.
            continue
        try:
            exact, _ = call.run(problem.model_class, variables, state, torch.float64)
        except RuntimeError:
            exact = expected
        try:
            got, _ = call.run(module.ModelNew, vars(module), state)
            for triple in zip(got, expected, exact, strict=True):
                assert_agrees(*triple, TOLERANCES[call.dtype])
        except Exception as error:
            error.add_note(f"With {changes}, {[getattr(x, 'shape', x) for x in call.inputs]}, {call.settings}")
            raise
        if generated.has_kernels and not changes:
            assert ran_kernels(module)
