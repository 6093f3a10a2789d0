"""The TTIR that a trial's launches run: kept between trials, open to inspection, and run with operations replaced."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

from kernelsight.debug.accesses.dataflow import DataFlow, offsets
from kernelsight.debug.experiments.launch_cache import LaunchCache
from kernelsight.debug.experiments.trial import AccessSummary, Outcome
from kernelsight.debug.source_lines import SourceLine
from kernelsight.toolchain.interpreter import Access, Launch, Observer, batches, hooks, numbers, observing, programs
from kernelsight.toolchain.triton.mlir import Operation

Replacements = dict[int, list[Operation]]
"""By the `id` of the operation that they replace."""
NARROW = ("f16", "bf16", *numbers.MINIFLOATS)
RESHAPING = ("tt.splat", "tt.broadcast", "tt.expand_dims")
_DEFAULT_STAGES = 3


def keep_compiled() -> None:
    """Each trial imports the user's file afresh, so that no state survives. Its kernels need not be compiled again."""
    lower, kept = hooks.lower, {}

    def remembered(source: Any, options: Any) -> dict[str, Operation]:
        key = source.fn.fn.__code__.co_filename, source.hash(), repr(options)
        if key not in kept:
            kept[key] = lower(source, options)
        return kept[key]

    hooks.lower = remembered


class KernelIR(Observer):
    def __init__(
        self, replacements: Replacements | None = None, cache: LaunchCache | None = None, *, batched: bool = False
    ) -> None:
        self.replacements, self._cache, self._batched = replacements or {}, cache, batched
        self.functions: dict[int, Operation] = {}
        self.seconds, self.configurations, self.staged_bytes = 0.0, 1, 0
        self._stages, self._kernel, self.entries = _DEFAULT_STAGES, "", dict[str, Operation]()

    @contextmanager
    def active(self) -> Iterator[None]:
        interpret = programs.run

        def run(functions: dict[str, Operation], arguments: list[Any], state: Any) -> None:
            self.functions |= {id(function): function for function in functions.values()}
            self.entries[self._kernel] = next(iter(functions.values()))
            dots = [op for function in functions.values() for op in function.inner() if op.name == "tt.dot"]
            staged = (
                math.prod(t.shape) * numbers.stored(t.element).itemsize for op in dots for t in op.operand_types[:2]
            )
            self.staged_bytes = max(self.staged_bytes, sum(staged) * (self._stages + 1))
            inner = (id(op) for function in functions.values() for op in function.inner())
            is_edited = bool(self.replacements) and not self.replacements.keys().isdisjoint(inner)
            if is_edited:
                functions = {name: self._rewritten(function) for name, function in functions.items()}
            if self._batched and not state.wrappers and state.options.programs is None:
                state.shortcut = partial(batches.run, functions, arguments, state)
            began = time.process_time()
            try:
                launch = partial(interpret, functions, arguments, state)
                if self._cache and not is_edited:
                    self._cache.run(self.entries[self._kernel], arguments, state, launch)
                else:
                    launch()
            finally:
                self.seconds += time.process_time() - began

        with patch.object(programs, "run", run), observing(self):
            yield

    def launch(self, launch: Launch) -> None:
        self.configurations = max(self.configurations, launch.configurations)
        self._kernel = launch.kernel
        self._stages = launch.configuration.get("num_stages") or _DEFAULT_STAGES

    def _rewritten(self, op: Operation) -> Operation:
        def operations(block: Any) -> list[Operation]:
            given = (new for old in block.operations for new in self.replacements.get(id(old), [old]))
            return [self._rewritten(one) if one.regions else one for one in given]

        return replace(op, regions=[[replace(b, operations=operations(b)) for b in region] for region in op.regions])

    def operations(self) -> list[Operation]:
        return [op for function in self.functions.values() for op in function.inner()]

    def narrow_sums(self) -> list[SourceLine]:
        repeated = [op for op in self.operations() if op.name in ("scf.for", "scf.while", "tt.reduce", "tt.scan")]
        sums = [op for outer in repeated for op in outer.inner() if op.name in ("arith.addf", "tt.dot")]
        return list(dict.fromkeys(SourceLine.of(op) for op in sums if op.type.element in NARROW))

    def carries_narrow_values(self) -> bool:
        loops = (op for op in self.operations() if op.name in ("scf.for", "scf.while"))
        return any(kind.element in NARROW for loop in loops for kind in loop.result_types)

    def describe(self, outcome: Outcome) -> None:
        outcome.carries_narrow_values = self.carries_narrow_values()
        operations, outcome.narrow_sums = self.operations(), self.narrow_sums()
        outcome.loops = [SourceLine.of(op) for op in operations if op.name in ("scf.for", "scf.while")]
        blocks = (block for op in operations if op.name.startswith("scf.") for part in op.regions for block in part)
        outcome.regions = [{SourceLine.of(op) for op in block.operations} for block in blocks]
        moved = (op for op in operations if op.name in ("tt.make_range", "tt.descriptor_load"))
        outcome.tiles = sorted({length for op in moved for length in op.type.shape if length > 1})
        outcome.bounds = [name for function in self.functions.values() for name in _bounds(function)]
        for kernel, entry in self.entries.items():
            outcome.addresses.update(_addresses(entry))
            used = {value for op in entry.inner() for value in op.operands}
            outcome.unused += ((kernel, name[1:]) for name in entry.regions[0][0].arguments if name not in used)
            asked = (op.keyword for op in entry.inner() if op.name == "tt.get_num_programs")
            outcome.elastic += ((kernel, "xyz".index(axis)) for axis in asked)
        outcome.seconds, outcome.configurations = self.seconds, self.configurations
        outcome.staged_bytes = self.staged_bytes


def _addresses(function: Operation) -> Iterator[tuple[SourceLine, SourceLine]]:
    for load in (node for node in DataFlow({"": function}).nodes.values() if node.kind in ("tt.load", "tt.store")):
        terms = offsets(load)
        steps = [node.inputs[-1] for node in terms if node.kind == "carried" and node.inputs]
        for nearest in [*steps, *(node for node in terms if node.kind == "arith.muli")][:1]:
            yield SourceLine.of(load.op), SourceLine.of(nearest.op)


def _bounds(function: Operation) -> Iterator[str]:
    stands_for = {name: name for name in function.regions[0][0].arguments}
    for op in function.inner():
        if op.name == "tt.make_range":
            stands_for[op.results[0]] = "range"
        elif op.name in RESHAPING and op.operands[0] in stands_for:
            stands_for[op.results[0]] = stands_for[op.operands[0]]
        elif op.name == "arith.cmpi" and stands_for.get(op.operands[0]) == "range" and op.operands[1] in stands_for:
            yield stands_for[op.operands[1]][1:]


class TracedKernelIR(KernelIR):
    """Also notes which lines load from and store to which arguments."""

    def __init__(self, *, batched: bool = False) -> None:
        super().__init__(batched=batched)
        self.found: dict[tuple[Any, ...], AccessSummary] = {}

    def describe(self, outcome: Outcome) -> None:
        super().describe(outcome)
        outcome.accesses = list(self.found.values())

    def access(self, access: Access) -> None:
        key = access.kind, SourceLine.of(access), self._kernel, access.argument
        summary = self.found.get(key) or self.found.setdefault(key, AccessSummary(*key))
        if not summary.masked and not access.mask.all():
            summary.masked, summary.undefined = True, access.kind == "load" and access.other is None
