"""Runs the model over a capture, before the pass that sums it up."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from kernelsight.analysis.inferred.splits import Split, split_of, with_markers
from kernelsight.analysis.inferred.stretches import Stretch, stretches
from kernelsight.analysis.inferred.votes import Guess, Votes
from kernelsight.analysis.kernel.profile import of_capture
from kernelsight.analysis.kernel.row_values import row_values
from kernelsight.capture.capture import Capture
from kernelsight.capture.rows import Array, Rows, groups, look_up
from kernelsight.core.chips import Device
from kernelsight.core.findings import Place
from kernelsight.core.progress import Progress
from kernelsight.core.taxonomy import PHASES, UNLABELLED, Label
from kernelsight.phases import binning
from kernelsight.phases.choice import digest
from kernelsight.phases.groups import Labeller
from kernelsight.phases.inputs import Window
from kernelsight.phases.labels import label
from kernelsight.phases.model import Model, Prediction

FEWEST_BINS, ENOUGH_BINS = 3, 2_000
"""For a kernel shape's label. Once it has enough, the model is not run for its sake again."""
LONG_NS, LONG_BINS = 200_000, 16
COVERED = 0.9
"""A launch is split if it lasts `LONG_NS`, and has this much of its time to itself in `LONG_BINS` samples or more."""
SPLITS_OF_A_SHAPE, MAX_SPLITS = 4, 200
ALONE_BINS = 128
"""The length of the window in which a kernel with deep figures and no samples is shown to the model."""

_COMMUNICATION = PHASES.index("communication")


@dataclass(frozen=True)
class Inference:
    model: str
    """The start of its file's SHA-256."""
    guesses: list[Guess]
    splits: list[Split]
    """The longest first."""
    warnings: list[str]

    @property
    def labels(self) -> dict[int, Label]:
        """As `Labeller` takes them."""
        return {guess.kernel: guess.label for guess in self.guesses}


def infer(capture: Capture, model: Model, progress: Progress) -> Inference:
    reader = _Reader(capture, model)
    for stretch in stretches(capture, progress):
        reader.add(stretch)
    guesses = reader.guesses()
    splits = [split for split in reader.splits if split.has_phases or capture.count("regions")]
    splits = with_markers(splits, capture)
    splits = sorted((each for each in splits if each.has_phases or each.marked), key=lambda each: -each.duration_ns)
    warnings = dict.fromkeys(filter(None, map(model.warning_for, reader.capabilities)))
    return Inference(digest(model), guesses, splits[:MAX_SPLITS], list(warnings))


class _Reader:
    def __init__(self, capture: Capture, model: Model) -> None:
        self.splits: list[Split] = []
        self.capabilities: dict[tuple[int, int] | None, None] = {}
        """Of the GPUs that the model was asked about."""
        self._capture, self._model, self._labeller = capture, model, Labeller(capture)
        profiles = {profile.kernel: profile for profile in of_capture(capture)}
        self._profiles = {n: profiles[kernel] for n, kernel in enumerate(capture.kernels) if kernel in profiles}
        self._measured = {number: row_values(profile) for number, profile in self._profiles.items()}
        self._votes: dict[int, Votes] = defaultdict(Votes)
        self._tried = Counter[int]()

    def add(self, stretch: Stretch) -> None:
        launches = self._labeller.labelled(stretch.launches)
        unlabelled, long = self._unlabelled(launches, stretch.owner), self._long(launches, stretch)
        if not (unlabelled or long):
            return
        device = int(launches.device[0])
        prediction = self._predict(stretch.window(self._measured), self._capture.manifest.devices[device])
        for kernel, bins in unlabelled.items():
            self._votes[kernel].add(prediction, bins)
        for at in long:
            name, start = self._capture.kernels[launches.kernel[at]].name, int(launches.start[at])
            place = Place(start, start + int(launches.duration[at]), device)
            self.splits.append(split_of(name, place, stretch.edges, prediction, np.flatnonzero(stretch.owner == at)))

    def guesses(self) -> list[Guess]:
        sampled = {kernel: votes for kernel, votes in self._votes.items() if votes.bins >= FEWEST_BINS}
        found = [votes.guess(kernel, "samples") for kernel, votes in sampled.items()]
        for kernel, known in self._measured.items():
            if known and kernel not in sampled and label(self._capture.kernels[kernel].name) == UNLABELLED:
                found.append(self._alone(kernel).guess(kernel, "deep"))
        return [guess for guess in found if guess]

    def _predict(self, window: Window, device: Device) -> Prediction:
        self.capabilities[device.capability] = None
        return self._model.predict(window.model_input(), device=device)

    def _unlabelled(self, launches: Rows, owner: Array) -> dict[int, Array]:
        """The bins of each kernel that still needs some."""
        seen, which = np.unique(launches.group, return_inverse=True)
        is_bare = np.array([self._labeller.groups[group].label == UNLABELLED for group in seen])[which]
        kernel_of_bin = look_up(np.where(is_bare, launches.kernel, -1), owner)
        bins = {int(kernel_of_bin[at[0]]): at for at in groups(kernel_of_bin)}
        return {kernel: at for kernel, at in bins.items() if kernel >= 0 and self._votes[kernel].bins < ENOUGH_BINS}

    def _long(self, launches: Rows, stretch: Stretch) -> list[int]:
        bins = np.bincount(stretch.owner + 1, minlength=len(launches) + 1)[1:]
        # A launch shares its first and last bin with its neighbours.
        covered = (bins + 2) * (stretch.edges[1] - stretch.edges[0]) >= COVERED * launches.duration
        is_long = (launches.duration >= LONG_NS) & (bins >= LONG_BINS) & (launches.phase != _COMMUNICATION)
        chosen = []
        for at in np.flatnonzero(is_long & covered).tolist():
            if self._tried[kernel := int(launches.kernel[at])] < SPLITS_OF_A_SHAPE:
                self._tried[kernel] += 1
                chosen.append(at)
        return chosen

    def _alone(self, kernel: int) -> Votes:
        launch = Rows(start=np.array([0]), duration=np.array([ALONE_BINS]), kernel=np.array([0]))
        window, votes = Window(binning.equal_edges(0, 1, ALONE_BINS), {}, launch, [self._measured[kernel]]), Votes()
        votes.add(self._predict(window, self._profiles[kernel].device), np.arange(ALONE_BINS))
        return votes
