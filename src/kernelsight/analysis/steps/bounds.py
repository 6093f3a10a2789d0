"""Where each step begins and ends on the GPU. The report, the page, `query`, `diff` and `--steps` all go by this.

A gap belongs to the work that ends it. So a step runs from the end of the last one's work, copies included, to the end
of its own, and has the wait for its batch. What it runs beside the last one takes none of its time.
"""

import numpy as np

from kernelsight.analysis.steps.lane import Lane
from kernelsight.capture.capture import MAX_TIME_NS
from kernelsight.capture.rows import Array, Rows, look_up


def placed(lane: Lane, steps: Rows, host_edges: Array, whole: Array, *, opens_run: bool) -> Rows:
    """Adds each step's `start` and `duration`, and whether the next `followed` it with nothing unrecorded.

    `steps` have the times of their `first` and `last` kernels. A step `is_timed` if the pause before it is known.
    If the first `opens_run`, what comes before it is start-up.
    """
    asked, windows = host_edges[:-1], lane.capture.numbers("windows", "start").start
    first = np.maximum.accumulate(np.where(steps.launches > 0, steps.first, asked))
    window = np.searchsorted(windows, first, side="right")
    followed = np.append((np.diff(window) == 0) & whole[1:], False)
    steps = steps.having(first=first, began=first, last=np.maximum(steps.last, first), followed=followed, window=window)
    steps = steps.having(has_pause=np.zeros(len(steps), bool), opens=np.zeros(len(steps), bool))
    if len(spells := lane.capture.spells(lane.device)):
        steps = _within(spells, steps, whole, opens_run)

    done = np.maximum(steps.last, lane.copied_until(host_edges))
    # A kernel that outlasts a later step, such as a server's polling one, would leave that step no time.
    outlasts = done > np.minimum.accumulate(done[::-1])[::-1]
    end = np.maximum.accumulate(np.where(outlasts, np.roll(steps.first, -1), done))
    follows = np.append(False, (steps.followed & whole)[:-1])
    # After a time of which there is no record, the GPU is known to wait only from when the host began the step.
    known_from = np.minimum(np.maximum(asked, look_up(windows, window - 1, -MAX_TIME_NS)), steps.first)
    start = np.where(steps.opens, steps.began, np.where(follows, -MAX_TIME_NS, known_from))
    start = np.append(steps.began[0], np.maximum(start[1:], end[:-1]))
    return steps.having(start=start, duration=end - start, is_timed=follows | steps.opens)


def _within(spells: Rows, steps: Rows, whole: Array, opens_run: bool) -> Rows:
    """In a part of a run, a step that `opens` a spell `began` with it. If it is alone there, it `has_pause` in it."""
    own, closing = (np.searchsorted(spells.start, time, side="right") - 1 for time in (steps.first, steps.last - 1))
    opens, followed = np.diff(own, prepend=-1) > 0, np.append((np.diff(own) == 0) & whole[1:], False)
    began, has_pause = np.where(opens, spells.start[own], steps.first), opens & ~followed
    if opens_run:
        began[0] = steps.first[0]
    closes = has_pause & (np.append(own[1:], len(spells)) > closing)
    last = np.where(closes, np.maximum(spells.end[closing], steps.last), steps.last)
    first = np.maximum.accumulate(np.where(has_pause, began, steps.first))
    return steps.having(first=first, began=began, last=last, followed=followed, has_pause=has_pause, opens=opens)
