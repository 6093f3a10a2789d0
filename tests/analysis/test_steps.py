import numpy as np
import pytest

from made_up import US, Script, training


def run(names, us=50):
    script = Script()
    for name in names:
        script.launch(name, us)
    return script.summary().steps


LAYER = ["norm", "qkv", "attend", "project", "norm", "up", "gelu", "down"]
DECODE = ["embed", *LAYER * 32, "norm", "head", "argmax"]


@pytest.mark.parametrize(
    ("names", "count", "length"),
    [
        (DECODE * 2, 2, 260),
        (DECODE * 3, 3, 260),
        (["init"] * 700 + DECODE * 40, 40, 260),
        ((DECODE * 12)[100:-100], 11, 260),
        ((DECODE * 10 + ["log"]) * 4, 40, 260),
        (list("aabbbcc") * 50, 50, 7),
    ],
    ids=[
        "two steps",
        "three",
        "after initialisation",
        "cut at both ends",
        "logging now and then",
        "no kernel is unique",
    ],
)
def test_the_step_is_found(names, count, length):
    steps = run(names)
    assert (steps.count, steps.launches) == (count, length)
    assert steps.kernel_time_ns == length * 50 * US


def test_kernels_in_no_order_have_no_step():
    assert run(map(str, np.random.default_rng(0).integers(40, size=3000))) is None
    assert run(["one"] * 100) is None


def test_slow_first_steps_are_warm_up():
    steps = training(20, script=training(2, gemm_us=4000)).summary().to_json()["steps"]
    assert (steps["count"], steps["warm_up"], steps["launches"]) == (22, 2, 9)
    assert steps["typical_ns"] == pytest.approx(1900 * US, rel=0.01)
    assert steps["phase_time_ns"]["matmul"] == pytest.approx(1200 * US, rel=0.01)
