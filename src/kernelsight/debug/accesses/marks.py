"""Follows padding, and values that a suspect has spoiled, lane by lane through a kernel's arithmetic.

Both are suspects' numbers, and 0 for neither. Where two meet, the larger stays. A block with no such lane is a plain
array, and costs one check for each operation.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from kernelsight.debug.accesses.flow import Node
from kernelsight.debug.accesses.records import Records
from kernelsight.toolchain.interpreter.numbers import Function, Value, whole

NONE = np.uint16(0)
_MOVES = ("tt.splat", "tt.unsplat", "tt.expand_dims", "tt.reshape", "tt.trans", "tt.cat", "tt.join", "tt.split")
_SUMS = ("arith.addf", "arith.addi")
_EXTREMES = ("arith.max", "arith.min")


class Marked(np.ndarray[Any, Any]):
    lanes: "Lanes"


class Lanes(NamedTuple):
    value: Value
    padding: Value = NONE
    cause: Value = NONE


def lanes_of(value: Value) -> Lanes:
    return value.lanes if type(value) is Marked else Lanes(value)


def marked(value: Value, padding: Value, cause: Value) -> Value:
    padding, cause = (NONE if marks is NONE or not marks.any() else marks for marks in (padding, cause))
    if padding is NONE and cause is NONE:
        return value
    block = np.asarray(value).view(Marked)
    block.lanes = Lanes(value, padding, cause)
    return block


def either(*marks: Value) -> Value:
    present = [one for one in marks if one is not NONE]
    return reduce(np.maximum, present) if present else NONE


def following(node: Node, function: Function, records: Records) -> Function:
    """`function`, made to pass marks on."""
    if not node.inputs or node.kind == "tt.broadcast":
        return function
    rule = _Rules(node, function, records).choose()

    def run(*values: Value) -> Value:
        if Marked not in map(type, values):
            return function(*values)
        operands = [lanes_of(value) for value in values]
        result = function(*[operand.value for operand in operands])
        if not node.op.results:
            return result
        marks = rule(result, *operands)
        if len(node.op.results) == 1:
            return marked(result, *marks)
        if node.kind == "tt.split":
            return [marked(*half) for half in zip(result, *marks, strict=True)]
        return [marked(one, *marks) for one in result]

    return run


class _Rules:
    """Each gives the padding and the cause of a result."""

    def __init__(self, node: Node, function: Function, records: Records) -> None:
        self.node, self.function, self.records = node, function, records
        self.shapes = [operand.shape for operand in node.op.operand_types]

    def choose(self) -> Callable[..., tuple[Value, Value]]:
        kind = self.node.kind
        if kind in _MOVES:
            return self.move
        if kind in ("arith.andi", "arith.ori", "arith.muli", "arith.mulf"):
            return self.product
        if kind.startswith(_SUMS + _EXTREMES) and any(operand.kind == "carried" for operand in self.node.inputs):
            return self.accumulate
        rules: dict[str, Callable[..., tuple[Value, Value]]] = {
            "arith.select": self.select,
            "tt.reduce": self.reduce,
            "tt.scan": self.scan,
            "tt.dot": self.dot,
            "tt.gather": self.gather,
        }
        lost = kind in ("tt.dot_scaled", "tt.histogram", "tt.make_tensor_descriptor")
        return rules.get(kind, (lambda *_: (NONE, NONE)) if lost else self.elementwise)

    def counted(self, padding: Value, matters: Value) -> Value:
        """Blames the padding in the lanes where it changes a result."""
        origin = int(np.max(padding * matters))
        if not origin:
            return NONE
        site = self.records.suspects[origin].site
        return ((padding > 0) & matters) * self.records.suspect("counted", site, self.node, origin)

    def elementwise(self, _: Value, *operands: Lanes) -> tuple[Value, Value]:
        return either(*(one.padding for one in operands)), either(*(one.cause for one in operands))

    def move(self, _: Value, *operands: Lanes) -> tuple[Value, Value]:
        def moved(marks: list[Value]) -> Value:
            return self.function(*(whole(one, shape) for one, shape in zip(marks, self.shapes, strict=True)))

        return moved([one.padding for one in operands]), moved([one.cause for one in operands])

    def gather(self, _: Value, source: Lanes, index: Lanes) -> tuple[Value, Value]:
        return index.padding, either(index.cause, self.function(whole(source.cause, self.shapes[0]), index.value))

    def product(self, _: Value, a: Lanes, b: Lanes) -> tuple[Value, Value]:
        """A sound zero hides the other factor, as a sound true does in an `or`."""
        hides = 0 if self.node.kind != "arith.ori" else 1 if self.node.op.type.element == "i1" else -1
        causes = (x.cause * ((y.value != hides) | (y.cause > 0)) for x, y in ((a, b), (b, a)) if x.cause is not NONE)
        return either(a.padding, b.padding), either(*causes)

    def select(self, _: Value, condition: Lanes, a: Lanes, b: Lanes) -> tuple[Value, Value]:
        cause = either(condition.cause, np.where(condition.value, a.cause, b.cause))
        return either(condition.padding, a.padding, b.padding), cause

    def accumulate(self, result: Value, a: Lanes, b: Lanes) -> tuple[Value, Value]:
        total, term = (a, b) if self.node.inputs[0].kind == "carried" else (b, a)
        return NONE, either(a.cause, b.cause, self.counted(term.padding, result != total.value))

    def reduce(self, result: Value, *operands: Lanes) -> tuple[Value, Value]:
        axis, shape = int(self.node.op.attribute("axis")), self.shapes[0]
        padding, cause = (whole(marks, shape) for marks in self.elementwise(None, *operands))
        values = whole(operands[0].value, shape)
        inner = [op.name for op in self.node.op.inner()][:-1]
        real = padding == 0
        matters: Value = False
        if len(inner) == 1 and inner[0] in (*_SUMS, "arith.mulf"):
            matters = values != (inner[0] == "arith.mulf")
        elif not any(name.startswith(("arith.add", "arith.mul")) for name in inner):
            wins = values == np.expand_dims(result[0] if len(operands) > 1 else result, axis)
            matters = wins & ~(wins & real).any(axis, keepdims=True)
        counted = self.counted(padding, matters & real.any(axis, keepdims=True))
        return padding.min(axis), either(cause, counted).max(axis)

    def scan(self, _: Value, *operands: Lanes) -> tuple[Value, Value]:
        padding, cause = self.elementwise(None, *operands)
        axis, cause = int(self.node.op.attribute("axis")), whole(cause, self.shapes[0])
        turned = (axis,) if self.node.op.attribute("reverse") == "true" else ()
        return padding, np.flip(np.maximum.accumulate(np.flip(cause, turned), axis), turned)

    def dot(self, _: Value, a: Lanes, b: Lanes, total: Lanes) -> tuple[Value, Value]:
        paddings, causes = [], [total.cause]
        for x, y, axis, across in ((a, b, -1, -2), (b, a, -2, -1)):
            if x.padding is NONE and x.cause is NONE:
                continue
            mine, theirs = self.shapes[axis == -2], self.shapes[axis == -1]
            live = whole((y.value != 0) | (y.cause > 0), theirs).any(axis, keepdims=True).swapaxes(axis, across)
            padding = whole(x.padding, mine)
            paddings.append(padding.min(axis, keepdims=True))
            counted = self.counted(padding, (x.value != 0) & live & (paddings[-1] == 0))
            if x.cause is not NONE or counted is not NONE:
                causes.append(whole(either(x.cause * live, counted), mine).max(axis, keepdims=True))
        return either(*paddings), either(*causes)
