"""Each vectorised question, against the plain loop that defines it."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kernelsight.capture.intervals import Intervals
from kernelsight.capture.rows import factorize

spans = st.lists(st.tuples(st.integers(-5, 60), st.integers(0, 40)), max_size=70).map(
    lambda pairs: sorted((start, start + length) for start, length in pairs)
)
TIMES = np.arange(-8, 104)


def intervals(pairs):
    return Intervals(*np.array(pairs, np.int64).reshape(-1, 2).T)


def covering(pairs, time):
    return [index for index, (start, end) in enumerate(pairs) if start <= time < end]


@given(spans)
def test_innermost(pairs):
    assert intervals(pairs).innermost(TIMES).tolist() == [max(covering(pairs, time), default=-1) for time in TIMES]


@given(spans, st.integers(1, 80))
def test_stacks_hold_every_range_that_covers_a_time_however_they_cross(pairs, depth):
    symbols = np.arange(len(pairs)) % 3
    codes, stacks = intervals(pairs).stacks(TIMES, symbols, depth)
    found = [symbols[stacks[code]].tolist() for code in codes]
    assert found == [symbols[covering(pairs, time)[-depth:]].tolist() for time in TIMES]
    assert len({tuple(stack) for stack in found}) == len(stacks)


@given(spans)
def test_time_within(pairs):
    expected = [sum(len(covering(pairs, time + step)) for step in range(7)) for time in TIMES]
    assert intervals(pairs).time_within(TIMES, TIMES + 7).tolist() == expected


@given(spans.filter(len), spans)
def test_outside(mine, theirs):
    total, uncovered, _ = intervals(mine).outside(intervals(theirs), 10, 50)
    assert total == sum(bool(covering(mine, time)) for time in range(10, 50))
    assert uncovered == sum(bool(covering(mine, time)) and not covering(theirs, time) for time in range(10, 50))


@given(st.lists(st.tuples(*[st.sampled_from([-(2**62), -1, 0, 5, 2**30, 2**62])] * 4), min_size=1))
def test_factorize(rows):
    codes, examples = factorize(*np.array(rows).T)
    assert [rows[examples[code]] for code in codes] == rows
    assert len(examples) == len(set(rows))
