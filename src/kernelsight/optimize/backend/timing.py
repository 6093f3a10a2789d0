"""Times whole graphs against each other, and single operators by themselves."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from statistics import median
from typing import Any

import torch

from kernelsight.optimize.judge.timing import interval
from kernelsight.problem.device import Device
from kernelsight.problem.tensors import tensors_in

Work = Callable[[], object]

ROUNDS, MAX_ROUNDS = 7, 21
SAMPLE_NS = 3_000_000
"""Calls are repeated for this long, since a loop hides the wait for its first launch and its last kernel."""
MIN_SPEEDUP = 1.01
MIN_LOCAL_SPEEDUP = 1.05
WORTHWHILE_SHARE = 0.01
QUEUED_CALLS, QUEUEING_CYCLES = 5, 12_000_000


@dataclass(frozen=True)
class Race:
    speedup: float
    is_faster: bool
    """Whether the whole interval is above `MIN_SPEEDUP`."""


@dataclass
class Stopwatch:
    device: Device
    trains: bool
    deadline: float = math.inf
    """By `time.monotonic`."""
    whole_ns: float = 0
    """One call of the graph."""

    @property
    def left_s(self) -> float:
        return self.deadline - time.monotonic()

    def is_worth_saving(self, saved_ns: float) -> bool:
        """Whether it would win a race clearly. A trial costs a compile."""
        return saved_ns > WORTHWHILE_SHARE * self.whole_ns

    def pass_ns(self, moved_bytes: int) -> float:
        return moved_bytes * self._ns_a_byte

    @cached_property
    def _ns_a_byte(self) -> float:
        example = torch.empty(1 << 25, device="meta")
        return self.time_on(lambda one: one.detach().neg(), [example]) / (2 * int(example.nbytes))

    def race(self, before: Work, after: Work) -> Race:
        """They take turns, and turns at going first, until the interval is on one side or the rounds are spent."""
        repeats, times = self._repeats(before), (list[int](), list[int]())
        for number in range(1, MAX_ROUNDS + 1):
            for side in (number % 2, 1 - number % 2):
                times[side].append(self._sample((before, after)[side], repeats))
            if number % ROUNDS == 0:
                speedup, least = median(times[0]) / median(times[1]), interval(*times)[0]
                if least > MIN_SPEEDUP or speedup < MIN_SPEEDUP:
                    break
        return Race(speedup, least > MIN_SPEEDUP)

    def time_of(self, work: Work) -> float:
        repeats = self._repeats(work)
        return median(self._sample(work, repeats) for _ in range(3))

    def time_on(self, function: Callable[..., Any], examples: Sequence[torch.Tensor]) -> float:
        """On random tensors like the examples, which may be fake, and with its backward pass if the graph trains."""
        work = partial(self._pass, function, self.random_like(examples))
        return self.time_of(work) if self.device.is_cpu else self.gpu_time_of(work)

    def gpu_time_of(self, work: Work) -> float:
        """Without the host's, which a larger graph hides: the GPU is held back until all the calls are queued."""
        work()
        events = [torch.cuda.Event(enable_timing=True) for _ in range(QUEUED_CALLS + 1)]
        torch.cuda._sleep(QUEUEING_CYCLES)
        for event in events:
            work()
            event.record()
        events[-1].synchronize()
        return float(median(first.elapsed_time(second) for first, second in pairwise(events))) * 1e6

    def faster(
        self, default_ns: float, forms: Mapping[str, Callable[..., Any]], examples: Sequence[torch.Tensor]
    ) -> str | None:
        """The fastest of the forms that run here, if it clearly beats the default."""
        times: dict[str | None, float] = {None: default_ns / MIN_LOCAL_SPEEDUP}
        for name, form in forms.items():
            with suppress(Exception):
                times[name] = self.time_on(form, examples)
        return min(times, key=times.__getitem__)

    def random_like(self, examples: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        made = [torch.empty_like(one, device="meta") for one in examples]
        made = [torch.empty_strided(one.shape, one.stride(), dtype=one.dtype, device=self.device.place) for one in made]
        return [
            one.normal_().requires_grad_(self.trains) if one.is_floating_point() else one.random_(2) for one in made
        ]

    def _pass(self, function: Callable[..., Any], inputs: list[torch.Tensor]) -> None:
        outputs = [one for one in tensors_in([function(*inputs)]) if one.requires_grad]
        if outputs:
            sources = [one for one in inputs if one.requires_grad]
            torch.autograd.grad(outputs, sources, [one.detach() for one in outputs], allow_unused=True)

    def _repeats(self, work: Work) -> int:
        work()
        return max(SAMPLE_NS // self._sample(work, 1), 1)

    def _sample(self, work: Work, repeats: int) -> int:
        def loop() -> None:
            for _ in range(repeats):
                work()

        return max(self.device.timed(loop)[1] // repeats, 1)
