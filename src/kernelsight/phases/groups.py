"""Labels a capture's launches. Launches of one kernel shape, operator and marker are a group, labelled once."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelsight.capture.capture import Capture
from kernelsight.capture.keys import Keys
from kernelsight.capture.rows import Array, Catalog, Rows, look_up
from kernelsight.core.chips import Kernel
from kernelsight.core.operators import Operator
from kernelsight.core.taxonomy import PHASES, UNLABELLED, Label
from kernelsight.phases.labels import label, marker_of


@dataclass(frozen=True, slots=True)
class Group:
    kernel: Kernel
    operator: Operator | None
    device: int
    label: Label


class Labeller:
    def __init__(self, capture: Capture, inferred: Mapping[int, Label] | None = None) -> None:
        """`inferred` has the model's labels by kernel, for launches that nothing else labels."""
        self.groups: list[Group] = []
        self.kernel_names = Catalog[str]()
        self.name_of_kernel = self.kernel_names.ids(kernel.name for kernel in capture.kernels)
        self.phase_of_group = np.empty(0, np.int8)
        self._capture, self._inferred = capture, inferred or {}
        self._keys = Keys("kernel", "operator", "device", "marker")
        self._markers = Catalog[str]()
        self._marker_of_scope = self._find_markers()

    def labelled(self, launches: Rows) -> Rows:
        """The launches with `group`, `phase` (a position in PHASES) and `name` (one in `kernel_names`)."""
        marker = look_up(self._marker_of_scope, launches.scope)
        group = self._keys.numbers(launches.having(marker=marker))
        keys = np.column_stack(list(self._keys.rows[len(self.groups) :].columns.values()))
        new = [self._group(*key) for key in keys.tolist()]
        self.groups += new
        phases = np.array([PHASES.index(group.label.l1) for group in new], np.int8)
        self.phase_of_group = np.concatenate([self.phase_of_group, phases])
        return launches.having(group=group, phase=self.phase_of_group[group], name=self.name_of_kernel[launches.kernel])

    def _group(self, kernel: int, operator: int, device: int, marker: int) -> Group:
        shape = self._capture.kernels[kernel]
        launcher = self._capture.operators[operator] if operator >= 0 else None
        found = label(shape.name, launcher, self._markers[marker] if marker >= 0 else None)
        if launcher and found.source == "operator" and self._is_of_a_loss(launcher, found):
            found = Label.of("loss_cross_entropy", "operator")
        return Group(shape, launcher, device, self._inferred.get(kernel, found) if found == UNLABELLED else found)

    def _is_of_a_loss(self, operator: Operator, found: Label) -> bool:
        """Autograd's node does not say that a log-softmax was part of a cross-entropy, but its input's size does."""
        is_gradient = found.l2 == "softmax_log_softmax" and operator.is_backward
        return is_gradient and operator.shapes[:1] in self._logits

    @cached_property
    def _logits(self) -> set[tuple[tuple[int, ...], ...]]:
        """The sizes of which only a cross-entropy takes the log-softmax."""
        forward = [one for one in self._capture.operators if one.name == "aten::_log_softmax" and one.shapes]
        alone = {one.shapes[:1] for one in forward if "aten::cross_entropy_loss" not in one.stack}
        return {one.shapes[:1] for one in forward} - alone

    def _find_markers(self) -> Array:
        """For each scope, the innermost marker in it, or -1."""
        offsets, names = self._capture.scopes
        marker_of_name = np.full(len(self._capture.names), -1, np.int32)
        for number, name in enumerate(self._capture.names):
            if "phase:" in name and (marker := marker_of([name])):
                marker_of_name[number] = self._markers.id(marker)
        marked = np.flatnonzero(marker_of_name[names] >= 0)
        last = look_up(marked, np.searchsorted(marked, offsets[1:]) - 1)
        return look_up(marker_of_name[names], np.where(last >= offsets[:-1], last, -1))
