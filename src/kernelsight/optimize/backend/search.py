"""Tries changes on a graph, and keeps those that are right and faster."""

import time
from collections.abc import Iterator
from functools import partial

from torch.fx import GraphModule

from kernelsight.optimize.backend.building import CUDA_GRAPH, UNCOMPILED, Builder
from kernelsight.optimize.backend.changes import CHANGES, REWRITES, YOUR_KERNELS, changed
from kernelsight.optimize.backend.cuda_graph import has_room
from kernelsight.optimize.backend.decision import Choices, Decision, Outcome, Plan, Trial
from kernelsight.optimize.backend.timing import Stopwatch, Work
from kernelsight.optimize.backend.workload import Workload
from kernelsight.optimize.judge.memory import MemoryMeter, is_out_of_memory
from kernelsight.problem.device import Device
from kernelsight.problem.files import described

BUDGET_IN_COMPILES = 2
MIN_BUDGET_S = 20.0
"""Inductor's own compile takes next to nothing when it is cached."""
SPARE_BYTES = 16 << 20
"""A peak that rises by less is the allocator's rounding."""
MAX_COPIED_SHARE, LAUNCH_BOUND = 0.05, 1.1
"""A CUDA graph holds results and gradients twice. In training, it must be this fast to add more than that share."""


class Search:
    def __init__(self, builder: Builder, yours: dict[str, str], rewrites: bool) -> None:
        """`yours` has the user's file for each region that has one."""
        self._builder, self._captured, self._yours = builder, builder.captured, yours
        self._barred = (YOUR_KERNELS,) if rewrites else (YOUR_KERNELS, REWRITES)
        self._decision = Decision(written=self._captured.written)
        self._tried, self._chosen = list[Plan](), dict[str, Choices]()
        self._graphs: dict[str, tuple[GraphModule, dict[str, list[str]]]] = {}

    def decision(self, budget_s: float | None) -> Decision:
        began = time.monotonic()
        self._workload = Workload(self._captured)
        device = Device(str(self._captured.device))
        self._stopwatch, self._meter = Stopwatch(device, self._captured.trains), MemoryMeter(device)
        self._best = self._builder.for_tuning({})[1]
        self._workload.expect(self._best)
        self._stopwatch.whole_ns = self._stopwatch.time_of(partial(self._workload.run, self._best))
        self._decision.inductor_ns = round(self._stopwatch.whole_ns)
        self._peak = self._meter.rise(partial(self._workload.run, self._best))[1] or 0

        quickest_s = time.monotonic() - began
        if budget_s is None:
            budget_s = max(BUDGET_IN_COMPILES * quickest_s, MIN_BUDGET_S)
        self._stopwatch.deadline = time.monotonic() + budget_s
        for names in self._proposals():
            compiles = not {UNCOMPILED, CUDA_GRAPH} & set(names)
            if not budget_s or (compiles and self._stopwatch.left_s <= quickest_s):
                self._decision.trials.append(Trial(names, "out of time"))
                continue
            began = time.monotonic()
            try:
                trial = self._trial(names)
            except Exception as error:
                trial = Trial(
                    names, "out of memory" if is_out_of_memory(error) else "failed", notes=(described(error),)
                )
            self._decision.trials += [trial] if trial else []
            if trial and compiles:
                quickest_s = min(quickest_s, time.monotonic() - began)
        return self._decision

    def _proposals(self) -> Iterator[tuple[str, ...]]:
        # While the host sets the pace, a faster kernel would not show.
        may_replay = self._builder.may_replay and has_room(self._captured.device, self._peak)
        if may_replay:
            yield (CUDA_GRAPH,)
        if self._yours:
            yield (YOUR_KERNELS,)
        likely = self._likely()
        if len(likely) > 1:
            yield likely
        for name in sorted(CHANGES, key=lambda name: name not in likely):
            if name not in self._plan and self._applies(name, self._plan):
                yield (name,)
        if may_replay and self._plan and CUDA_GRAPH not in self._plan:
            yield (CUDA_GRAPH,)
        # A graph of eager code would keep autocast's cached copies of the weights.
        if CUDA_GRAPH not in self._plan:
            yield (UNCOMPILED,)

    @property
    def _plan(self) -> Plan:
        return self._decision.plan

    def _changed(self, plan: Plan) -> tuple[GraphModule, dict[str, list[str]]]:
        """To be read, and not edited."""
        if (key := repr(plan)) not in self._graphs:
            self._graphs[key] = changed(self._captured.lowered, plan)
        return self._graphs[key]

    def _likely(self) -> tuple[str, ...]:
        """One may make way for the next, as a mask that is dropped does for a faster backend."""
        plan = dict(self._plan)
        for name, change in CHANGES.items():
            if change.is_likely and self._applies(name, plan):
                plan[name] = {}
        return tuple(name for name in plan if name not in self._plan)

    def _applies(self, name: str, plan: Plan) -> bool:
        change = CHANGES[name]
        if name in self._barred:
            return False
        try:
            if change.places:
                return bool(change.places(self._changed(plan)[0]))
            return bool(self._changed(plan | {name: {}})[1][name])
        except Exception:
            return True  # Its trial will say how it fails.

    def _trial(self, names: tuple[str, ...]) -> Trial | None:
        """None if, timed by themselves, the forms that a change can take gave it nothing to do."""
        plan = self._with(names)
        names = tuple(name for name in names if name in plan)
        if not names or plan in self._tried:
            return None
        self._tried.append(plan)
        module, compiled, notes = self._builder.for_tuning(plan)
        said = tuple(note for name in names for note in notes[name])
        if fault := self._workload.fault(module, compiled):
            return Trial(names, "wrong", notes=(*said, fault))
        run = partial(self._workload.run, compiled)
        race = self._stopwatch.race(partial(self._workload.run, self._best), run)
        outcome: Outcome = "no faster"
        if race.is_faster:
            outcome = "kept" if self._is_worth_its_memory(plan, run, race.speedup) else "more memory"
        if outcome == "kept":
            self._best, self._decision.plan = compiled, plan
            self._decision.speedup *= race.speedup
            self._stopwatch.whole_ns /= race.speedup
        return Trial(names, outcome, race.speedup, said)

    def _is_worth_its_memory(self, plan: Plan, run: Work, speedup: float) -> bool:
        """A training step is usually as large as the card allows."""
        trains, device = self._captured.trains, self._captured.device
        if CUDA_GRAPH in plan:
            is_cheap = CUDA_GRAPH in self._plan or self._workload.result_bytes <= MAX_COPIED_SHARE * self._peak
            return not trains or is_cheap or speedup >= LAUNCH_BOUND
        peak = self._meter.rise(run)[1] or 0
        return peak <= self._peak + SPARE_BYTES or (not trains and device.type == "cuda" and has_room(device, peak))

    def _with(self, names: tuple[str, ...]) -> Plan:
        plan = dict(self._plan)
        for name in names:
            choose = CHANGES[name].choose if name in CHANGES else None
            if not choose:
                plan[name] = self._yours if name == YOUR_KERNELS else {}
                continue
            # It sees the graph as the changes before it leave it.
            before = {one: plan[one] for one in list(CHANGES)[: list(CHANGES).index(name)] if one in plan}
            if (key := repr((name, before))) not in self._chosen:
                self._chosen[key] = choose(self._changed(before)[0], self._stopwatch)
            if self._chosen[key]:
                plan[name] = self._chosen[key]
        return plan
