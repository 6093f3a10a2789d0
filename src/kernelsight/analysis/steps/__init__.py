"""The steps of a training or decoding loop. What the run says about them comes first."""

from contextlib import nullcontext, suppress

import numpy as np

from kernelsight.analysis.steps.annotated import Annotations
from kernelsight.analysis.steps.inferred import LoopFinder
from kernelsight.analysis.steps.kinds import Vocabulary
from kernelsight.analysis.steps.lane import Cuts, Lane, busiest_lanes
from kernelsight.analysis.steps.loop import Steps
from kernelsight.capture.capture import Capture
from kernelsight.capture.rows import Array
from kernelsight.core.errors import InputError
from kernelsight.phases.groups import Labeller

__all__ = ["Steps", "find_steps", "host_edges_by_process", "steps_by_process"]

MAX_LOST = 0.3


def find_steps(
    capture: Capture, labeller: Labeller, step: str | None = None, baseline: Steps | None = None
) -> Steps | None:
    """Those of the busiest lane. `step` names the range around each.

    A run that is compared with a `baseline` gets about as much warm-up.
    """
    known = capture.manifest.selected.steps if capture.manifest.selected else None
    lanes = [lane for lane in busiest_lanes(capture) if not known or lane[0] == known.process]
    if not lanes and step is not None:
        raise InputError(f"{capture.name} has no timeline of launches to divide into steps.")
    return _steps_of(capture, labeller, lanes[0], step, baseline) if lanes else None


def steps_by_process(capture: Capture, step: str | None, processes: Array, devices: Array) -> dict[int, Steps]:
    """The steps of each marked process that has any, on its busiest marked GPU. The busiest process comes first."""
    labeller, found = Labeller(capture), dict[int, Steps]()
    for rank, place in enumerate(_lane_of_each(capture, processes, devices)):
        # Only the busiest must have the range that `step` names.
        with suppress(InputError) if rank else nullcontext():
            if steps := _steps_of(capture, labeller, place, step, None):
                steps.lane.release()
                found[place[0]] = steps
    return found


def host_edges_by_process(capture: Capture) -> dict[int, Array]:
    """The `host_edges` of every process's steps, without the time that it takes to measure them."""
    labeller, found = Labeller(capture), dict[int, Array]()
    processes, devices = (np.ones(capture.count(table), bool) for table in ("processes", "devices"))
    for place in _lane_of_each(capture, processes, devices):
        lane = Lane(capture, labeller.name_of_kernel, *place)
        lane.keep_times()
        if cuts := _cuts_of(lane, Annotations(lane), Vocabulary(labeller.kernel_names.values), None):
            _, found[place[0]] = lane.steps_among(cuts.edges, np.diff(lane.count_before(cuts.edges)))
    return found


def _lane_of_each(capture: Capture, processes: Array, devices: Array) -> list[tuple[int, int]]:
    """Each marked process with its busiest marked GPU, the busiest first."""
    found = dict[int, int]()
    for process, device in busiest_lanes(capture, every_slice=len(processes) * len(devices) > 1):
        if processes[process] and devices[device]:
            found.setdefault(process, device)
    return list(found.items())


def _steps_of(
    capture: Capture, labeller: Labeller, place: tuple[int, int], step: str | None, baseline: Steps | None
) -> Steps | None:
    lane = Lane(capture, labeller.name_of_kernel, *place)
    annotations, vocabulary = Annotations(lane), Vocabulary(labeller.kernel_names.values)
    cuts = _cuts_of(lane, annotations, vocabulary, step)
    return Steps(lane, cuts, annotations.labels(cuts.edges), vocabulary, baseline) if cuts else None


def _cuts_of(lane: Lane, annotations: Annotations, vocabulary: Vocabulary, step: str | None) -> Cuts | None:
    """Those that were asked for. Or else a part of a run has the whole run's."""
    selected = lane.capture.manifest.selected
    if step is not None:
        return annotations.chosen(step)
    if not (selected and selected.in_time):
        return _found_cuts(lane, annotations, vocabulary)
    known = selected.steps
    if known and lane.fills(np.array(known.edges), 1):
        return Cuts(known.source, np.array(known.edges), known.range)
    return None


def _found_cuts(lane: Lane, annotations: Annotations, vocabulary: Vocabulary) -> Cuts | None:
    profiler, named, optimizer = annotations.profiler_steps(), annotations.named_steps(), annotations.optimizer_steps()
    for cuts in (profiler, named, optimizer):
        if cuts and lane.fills(cuts.edges, 2):
            return cuts
    if optimizer:
        return profiler or named or optimizer
    # One range around everything may hold a whole loop.
    inferred = LoopFinder(lane, annotations, vocabulary).cuts()
    # What is left of a loop that lost many records is another loop.
    if inferred and lane.lost_between(inferred.edges).mean() > MAX_LOST:
        inferred = None
    if profiler and not (inferred and inferred.source == "range"):
        return profiler
    return inferred or named or annotations.one_pass()
