"""Tells the step of a loop from what repeats inside one: a model's layers, micro-batches, parameters."""

from enum import IntFlag, auto

import numpy as np

from kernelsight.analysis.steps.period import MIN_LIKENESS, Period, likeness, near
from kernelsight.capture.rows import Array, Rows, factorize
from kernelsight.core.taxonomy import Label

MAX_LAYERS = 200
MIN_OCCASIONAL = 4.5


class Role(IntFlag):
    """What a kernel's name says about its place in a model."""

    OPTIMIZER = auto()
    LOSS = auto()
    EMBEDDING = auto()
    SAMPLING = auto()
    MATMUL = auto()
    CONV = auto()
    ATTENTION = auto()
    NORM = auto()
    ACTIVATION = auto()


_ONCE_A_STEP = Role.OPTIMIZER | Role.LOSS | Role.EMBEDDING | Role.SAMPLING
TRAINING = Role.OPTIMIZER | Role.LOSS
_HEAVY = Role.MATMUL | Role.CONV
_ROLES = {
    "optimizer": Role.OPTIMIZER,
    "loss": Role.LOSS,
    "memory_movement_embedding": Role.EMBEDDING,
    "sampling": Role.SAMPLING,
    "reduction_argmax": Role.SAMPLING,
    "matmul": Role.MATMUL,
    "conv": Role.CONV,
    "attention": Role.ATTENTION,
    "softmax": Role.ATTENTION,
    "normalization": Role.NORM,
    "activation": Role.ACTIVATION,
}
# No single layer launches one kernel of such a role this often.
_MANY_LAYERS = {Role.ATTENTION: 8, Role.NORM: 16}
_MANY_CONVOLUTIONS = 16


def role_of(label: Label) -> int:
    return _ROLES.get(label.l2 or "") or _ROLES.get(label.l1, 0)


def is_step_within(inner: Period, outer: Period) -> bool:
    """Whether the outer loop only adds something occasional, such as a log line, to the inner one."""
    turn = outer.typical
    rest = turn[~np.isin(turn.name, inner.typical.name)]
    # What comes every second or third turn is not occasional: these may be two passes of one step.
    is_frequent = outer.length < MIN_OCCASIONAL * inner.length and outer.length % inner.length
    if is_frequent and not _roles(inner.typical) & _ONCE_A_STEP:
        return False
    if (verdict := _by_roles(inner.typical, _roles(rest))) is not None:
        return verdict
    if _roles(rest) & _HEAVY:
        return False
    is_slight = 20 * rest.duration.sum() < turn.duration.sum()
    return _repeats_inside(inner.typical) or (is_slight and outer.length > MAX_LAYERS * inner.length)


def is_step_alone(period: Period, launches: Rows, *, has_range: bool) -> bool:
    """Whether a loop that no other holds is the program's, and not part of its one pass through a model.

    It `has_range` if a range holds each of its turns.
    """
    turn, reach = period.typical, max(2 * period.length, 64)
    before, after = launches[: period.first], launches[period.last :]
    before, following = before[-reach:], after[:reach]
    before = before[~np.isin(before.name, turn.name)]
    foreign = following[~np.isin(following.kernel, turn.kernel)]
    # The stages of a convolutional network launch the same kernels as each other, but on other sizes.
    last_two = launches.kernel[max(period.last - 2 * period.length, 0) : period.last]
    is_alike = likeness(last_two[: period.length], last_two[period.length :]) >= MIN_LIKENESS
    if len(period.marks) <= 4 and not is_alike and not _roles(turn) & _ONCE_A_STEP:
        return False
    # Anything may run at start-up, but only an embedding opens a pass.
    around = _roles(foreign) | _roles(before) & Role.EMBEDDING | _roles(after) & TRAINING
    if (verdict := _by_roles(turn, around)) is not None:
        return verdict
    if 2 * launches.duration[period.first : period.last].sum() < launches.duration[period.first :].sum():
        return False
    # Nothing waits for the GPU between a model's last layer and its head.
    if len(period.marks) > MAX_LAYERS or (len(after) and after.waited[0] and not turn.waited.any()):
        return True
    if _roles(foreign) & _HEAVY:
        return False
    if _repeats_inside(turn):
        return True
    # With nothing else to go by, the loop must be an exact one, and two short turns must be all there is.
    lengths = np.diff(period.marks)
    if not has_range and np.mean(lengths == period.length) < 0.9:
        return False
    if len(lengths) < 2 and period.length < 8 and period.covered < len(launches):
        return False
    if _pauses_now_and_then(np.diff(launches.asked[period.marks])):
        return False
    if _roles(turn) & _HEAVY and _roles(turn) & (Role.ATTENTION | Role.NORM | Role.ACTIVATION):
        # A benchmark of one block runs it a whole number of times. A window on a long pass ends anywhere.
        is_whole = (period.last - period.first) % period.length == 0
        return is_whole and not len(foreign) and not _roles(before) & _HEAVY
    return not (len(before) and len(foreign)) or bool(turn.waited.any())


def is_multiple(outer: Period, inner: Period) -> bool:
    """Whether the outer loop is only so many turns of the inner one, with an anchor that chance has made."""
    turns, turn = round(outer.length / inner.length), outer.typical
    if not np.isin(turn.kernel, inner.typical.kernel).all() or abs(outer.length - turns * inner.length) > turns // 4:
        return False
    return bool(turn.waited.sum() == turns * inner.typical.waited.sum() or inner.typical.waited.any())


def goes_on(loop: Period, other: Period) -> bool:
    """Whether the other's anchor marks each turn of the loop, and then those of another kind of step."""
    inside = np.count_nonzero((other.marks >= loop.first) & (other.marks < loop.last))
    is_unlike = not near(np.array(other.length), loop.length)
    return bool(is_unlike and abs(inside - len(loop.marks)) <= 1 and len(other.marks) - inside > 2)


def trains(period: Period) -> bool:
    return _roles(period.typical) & TRAINING == TRAINING


def holds(outer: Period, inner: Period) -> bool:
    """Whether the inner loop makes up most of the outer one."""
    inside = inner.marks[(inner.marks >= outer.first) & (inner.marks < outer.last)]
    turns = int(near(np.diff(inside), inner.length).sum()) + len(outer.marks)
    return inner.length < 0.75 * outer.length and 2 * turns * inner.length >= outer.covered


def _by_roles(turn: Rows, around: int) -> bool | None:
    inside = _roles(turn) & _ONCE_A_STEP
    lacking = around & _ONCE_A_STEP & ~inside
    if lacking & Role.OPTIMIZER:
        return False
    if inside & TRAINING == TRAINING or _holds_layers(turn):
        return True
    return False if lacking else True if inside else None


def _roles(launches: Rows) -> int:
    return int(np.bitwise_or.reduce(launches.role))


def _holds_layers(turn: Rows) -> bool:
    if np.count_nonzero(turn.role == Role.CONV) >= _MANY_CONVOLUTIONS and _roles(turn) & Role.ATTENTION:
        return True
    return any(_repeats(turn.name[turn.role == role]).max(initial=0) >= many for role, many in _MANY_LAYERS.items())


def _repeats_inside(turn: Rows) -> bool:
    """Whether most of it is a loop of its own, and a richer one than an RNN's GEMM and cell."""
    looping = turn.family[(_repeats(turn.pair) >= 4) & (turn.name != np.roll(turn.name, 1))]
    return 2 * len(looping) > len(turn) and len(np.unique(looping)) > 2


def _pauses_now_and_then(turns: Array) -> bool:
    """Whether the host takes longer over every so many turns, as it would if these were like layers of a model."""
    for count in range(2, (len(turns) + 1) // 3 + 1):
        if (len(turns) + 1) % count == 0:
            table = np.append(turns, np.nan).reshape(-1, count)
            if np.nanmin(table, axis=0).max() > 1.5 * np.median(turns):
                return True
    return False


def _repeats(values: Array) -> Array:
    codes, _ = factorize(values)
    repeats: Array = np.bincount(codes)[codes]
    return repeats
