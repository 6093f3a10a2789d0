"""What windows are cut from: a capture's launches and regions with the dataset's classes, and its samples."""

from dataclasses import dataclass

import numpy as np

from kernelsight.capture.capture import Capture
from kernelsight.capture.rows import Array, Rows, factorize
from kernelsight.capture.schema import TIMELINE, no_rows
from kernelsight.core.taxonomy import L1, L2, UNKNOWN, UNLABELLED, Label
from kernelsight.phases.groups import Group, Labeller
from kernelsight.phases.labels import marker_of
from kernelsight.phases.operators import label_operator

# Reports' further phases, where all their work is of one class. The others mix several, and stay unlabelled.
_NEAREST_CLASS = {"optimizer": "elementwise", "rope": "elementwise", "kv_cache": "memory_movement"}


@dataclass(frozen=True, eq=False)
class Timeline:
    """Each is in order of `start`, and has `duration` and `device`."""

    launches: Rows
    regions: Rows
    samples: Rows


def read_timeline(capture: Capture) -> Timeline:
    labeller = Labeller(capture)
    launches = labeller.labelled(
        _whole(capture, "launches", "start", "duration", "device", "kernel", "scope", "operator")
    )
    labels = [_without_override(group) for group in labeller.groups]
    launches = _classed(launches.only("start", "duration", "device", "kernel"), labels, launches.group)
    return Timeline(launches, _regions(capture), _whole(capture, "samples", *TIMELINE["samples"]))


def class_ids(label: Label) -> tuple[int, int]:
    """The L1 and L2 ids, or -1."""
    l1 = _NEAREST_CLASS.get(label.l1, label.l1)
    return L1.index(l1) if l1 in L1 else -1, L2.index(label.l2) if label.l2 else -1


def _without_override(group: Group) -> Label:
    """Reports show a copy inside an operator as a copy. In the dataset it belongs to that operator."""
    if group.operator and group.label.source == "name" and group.label.l1 == "memory_movement":
        launched = label_operator(group.operator)
        return group.label if launched == UNLABELLED else launched
    return group.label


def _regions(capture: Capture) -> Rows:
    regions = _whole(capture, "regions", "start", "duration", "device", "sm", "name")
    codes, examples = factorize(regions.name)
    markers = (marker_of([capture.names[name]]) for name in regions.name[examples])
    labels = [Label.of(marker or UNKNOWN, "marker") for marker in markers]
    return _classed(regions.only("start", "duration", "device", "sm"), labels, codes)


def _classed(rows: Rows, labels: list[Label], which: Array) -> Rows:
    l1, l2 = np.array([class_ids(label) for label in labels], np.int32).reshape(-1, 2).T
    return rows.having(l1=l1[which], l2=l2[which])


def _whole(capture: Capture, table: str, *columns: str) -> Rows:
    parts = [capture.read(table, index, *columns) for index in range(len(capture.manifest.slices))]
    return Rows.concat(parts or [no_rows({name: TIMELINE[table][name] for name in columns})]).by_start()
