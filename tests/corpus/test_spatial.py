from itertools import groupby

import numpy as np
import pytest

from kernelsight.capture.rows import Rows
from kernelsight.core.chips import Device
from kernelsight.corpus.spatial import SPATIAL_STATES, spatial_states
from kernelsight.corpus.trace import BINS, Trace

ALL = range(16)


def states(*work, launch=(12, 500)):
    """Each piece of work is (SMs, first bin, end bin, class), on a chip of 16. Returns runs of (state, bins)."""
    rows = np.array([(start, end - start, sm, l1) for sms, start, end, l1 in work for sm in sms], int).reshape(-1, 4)
    regions = Rows(
        start=100 * rows[:, 0], duration=100 * rows[:, 1], sm=rows[:, 2], l1=rows[:, 3], l2=-1 + 0 * rows[:, 3]
    )
    launches = Rows(start=np.array([100 * launch[0]]), duration=np.array([100 * (launch[1] - launch[0])]))
    found = spatial_states(
        Trace("t", "m", "p", {}, Device("GPU", 16), 100 * np.arange(BINS + 1), {}, (), launches, regions)
    )
    assert found.dtype == np.int8 and found.shape == (BINS,)
    return [(SPATIAL_STATES[state] if state >= 0 else None, len(list(run))) for state, run in groupby(found)]


def test_without_markers_nothing_is_known():
    assert states() == [(None, BINS)]


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        ([(ALL, 12, 500, 0), (ALL, 12, 500, 10)], [("uniform", 488)]),
        ([(ALL, 12, 400, 0), (range(1), 400, 500, 0)], [("uniform", 388), ("tail_effect", 100)]),
        ([(ALL, 12, 50, 0), (range(6), 50, 500, 0)], [("uniform", 38), ("load_imbalanced", 450)]),
        ([(range(4), 12, 500, 0)], [("load_imbalanced", 488)]),
        ([(range(1), 12, 500, 0)], [("hotspot", 488)]),
        (
            [
                (range(8), 12, 200, 10),
                (range(8), 200, 500, 0),
                (range(8, 16), 12, 260, 10),
                (range(8, 16), 260, 500, 0),
            ],
            [("uniform", 188), ("wavefront_transition", 60), ("uniform", 240)],
        ),
        (
            [(ALL, 12, 200, 0), (range(4), 200, 220, 0), (ALL, 220, 500, 0)],
            [("uniform", 188), ("wavefront_transition", 20), ("uniform", 280)],
        ),
    ],
    ids=["producer and consumer", "last wave", "early finishers", "small grid", "one block", "new phase", "new wave"],
)
def test_planted_patterns(work, expected):
    assert states(*work) == [(None, 12), *expected, (None, 12)]


def test_a_launch_that_outlasts_the_window_has_no_tail():
    assert states((ALL, 0, 480, 0), (range(4), 480, 512, 0), launch=(0, 900)) == [
        ("uniform", 480),
        ("load_imbalanced", 32),
    ]
