"""Watches one run of a case, and answers questions about it afterwards."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from kernelsight.debug.accesses.host import Host
from kernelsight.debug.accesses.lineage import Line, line_of
from kernelsight.debug.accesses.recorder import Recorder
from kernelsight.debug.accesses.records import Records, tensors_in
from kernelsight.debug.accesses.verdict import Verdict
from kernelsight.debug.result import Diagnosis, likeliest_first
from kernelsight.toolchain.interpreter import Launch, observing


class Watch:
    """`wrong` is a mask of the wrong elements of the output, or a list with one for each of its tensors."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._records = recorder, recorder.records

    @property
    def launches(self) -> list[Launch]:
        return [run.launch for run in self._records.runs]

    @property
    def tiles(self) -> list[int]:
        """The lengths of the blocks that were loaded or stored, smallest first."""
        return sorted({length for site in self._records.sites.values() for length in site.first.mask.shape} - {1})

    @property
    def not_checked(self) -> list[str]:
        stopped = [run.launch.kernel for run in self._records.runs if not run.finished]
        return self._records.not_checked + [f"Accesses after the point where {name} stopped." for name in stopped]

    def diagnoses(self, output: Any, wrong: Any = None, may_change: Collection[int] | None = None) -> list[Diagnosis]:
        """`output` is None if the run raised.

        `may_change` has the positions, among the input tensors, of those that the reference changes. Without it, stores
        into inputs are not judged: a kernel may be meant to work in place.
        """
        return likeliest_first(Verdict(self._recorder, output, wrong).diagnoses(may_change))

    def lines_behind(self, output: Any, wrong: Any) -> list[Line]:
        """The stores that wrote the wrong elements, the loads that fed those, and so on back to the first launch."""
        return [line_of(site) for site in Verdict(self._recorder, output, wrong).behind]


@contextmanager
def watching(inputs: Any) -> Iterator[Watch]:
    """The interpreter must be installed. The run's values are not changed."""
    records = Records(tensors_in(inputs))
    host = Host(records)
    with observing(Recorder(records, host.made)) as recorder, host:
        yield Watch(recorder)
