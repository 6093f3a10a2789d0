"""Addresses at sizes too large to run, on tensors that have no memory. Runs inside a trial's process."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from kernelsight.debug import accesses
from kernelsight.debug.accesses.overflow import ShapeOnlyMode
from kernelsight.debug.case import Case
from kernelsight.debug.experiments.failures import outcome_of
from kernelsight.debug.experiments.grading import named_tensors
from kernelsight.debug.result import Diagnosis, finding
from kernelsight.debug.source_lines import SourceLine
from kernelsight.problem.addresses import AddressTracker, each_configuration
from kernelsight.problem.files import described
from kernelsight.problem.tensors import tensors_in
from kernelsight.toolchain.interpreter import Launch, Observer, Options, OutOfBounds, observing, using

Checked = tuple[list[Diagnosis], list[str]]


def elements(case: Case, enough: int) -> int:
    """In the inputs, or in the largest tensor of a launch. Counting stops past `enough`. 0 if the sizes are refused."""
    count, launches = 0, _LargestArgument()
    with suppress(Exception), ShapeOnlyMode(), using(Options(programs=(), rehearse=False)), observing(launches):
        inputs = case.make_inputs(**case.sizes)
        count = sum(one.numel() for one in tensors_in(inputs))
        if count <= enough:
            case.run(*inputs)
    return max(count, launches.elements)


class _LargestArgument(Observer):
    elements = 0

    def launch(self, launch: Launch) -> None:
        self.elements = max([self.elements, *(one.numel() for one in tensors_in(launch.arguments))])


def overflows(case: Case) -> Checked:
    """From a few programs of each launch, so it is quick."""
    return _guarded(lambda: (accesses.overflows(lambda: case.make_inputs(**case.sizes), case.run), []))


def addresses(case: Case) -> Checked:
    """The bounds of every access, and whether the outputs are all written, with each autotune configuration."""
    gaps: list[str] = []
    for configuration, tracker in each_configuration():
        found, more = _guarded(partial(_followed, case, tracker, configuration))
        if found:
            return found, gaps
        gaps += more
    return [], gaps[:1]


def _followed(case: Case, tracker: AddressTracker, configuration: int) -> Checked:
    with ShapeOnlyMode():
        inputs = case.make_inputs(**case.sizes)
        with tracker.tracking(configuration):
            outputs = named_tensors(case.run(*inputs))
    for name, tensor in outputs.items():
        if holes := tracker.unwritten(tensor):
            return [finding("never-written", holes.described(name), SourceLine.of(holes))], []
    return [], [f"Addresses at the real sizes: {gap}." for gap in tracker.gaps]


def _guarded(check: Callable[[], Checked]) -> Checked:
    """Most errors could come from the tensors' having no values, and say nothing of the case."""
    try:
        return check()
    except Exception as error:
        outcome = outcome_of(error)
        message = f"At the real sizes, {outcome.message.rstrip('.')}."
        if isinstance(error, OutOfBounds):
            return [finding("int32-overflow" if "32 bits" in message else "out-of-bounds", message, outcome.site)], []
        if outcome.status == "compile":
            return [finding("compile-error", message, outcome.site, layer="capacity")], []
        if "beyond CUDA's limit" in message:
            return [finding("grid-limit", message, outcome.site)], []
        return [], [f"Addresses at the real sizes: without real memory, the case raises {described(error)}"]
