"""Tells each bin's workload from its counters. It needs no PyTorch."""

import hashlib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from kernelsight.capture.rows import Array
from kernelsight.core.chips import Device
from kernelsight.core.errors import InputError
from kernelsight.core.formats import check_version
from kernelsight.core.rows import TABLE
from kernelsight.core.taxonomy import L1, L2, L2_PARENT
from kernelsight.phases import networks
from kernelsight.phases.balance import rebalanced
from kernelsight.phases.networks import COLUMNS, HEADS, Network, Weights

VERSION = 1
MAX_BYTES = 3_000_000
SHIPPED = Path(__file__).with_name("model.safetensors")
ROWS = tuple(row.name for row in TABLE)
PARENTS = np.array([L1.index(L2_PARENT[name]) for name in L2])

_KEY = "kernelsight"
_Digits = Annotated[int, msgspec.Meta(ge=0, le=99)]


class Description(msgspec.Struct, frozen=True):
    """What a model's file says besides its weights."""

    network: Network
    architectures: tuple[tuple[_Digits, _Digits], ...]
    """The compute capabilities that it was trained on."""
    l2_classes: tuple[str, ...]
    """Those that it was trained on. It gives no other."""
    spatial: bool
    """Whether any training trace had device markers."""
    temperature: Annotated[float, msgspec.Meta(ge=0.01, le=100)] = 1.0
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    rows: tuple[str, ...] = ROWS
    trained_on: tuple[str, ...] = ()
    """The `problem_key` of each problem that its weights learnt from."""
    chosen_on: tuple[str, ...] = ()
    """And of each that chose and calibrated it."""
    balance: Annotated[float, msgspec.Meta(ge=1e-4, le=100)] | None = None
    """That of the chip whose scale it was trained on. With none, it reads every chip's counters as they are."""


class _Version(msgspec.Struct):
    version: int


class _Header(_Version):
    model: Description
    checksum: int


@dataclass(frozen=True)
class Prediction:
    """Each for T bins. A bin in which no counter is above zero has no class."""

    l1: Array
    """-1 below the calibrated confidence."""
    l2: Array
    """A class within `l1`, or -1."""
    probabilities: Array
    """float32[T, 12], calibrated."""
    overlap: Array
    """float32[T, 12]: the chance that each class is running, alone or not."""
    flags: Array
    """float32[T, 8]."""
    spatial: Array
    """-1 from a model that never saw device markers."""


class Model:
    def __init__(self, description: Description, weights: Weights) -> None:
        self.description, self.weights, self.rows = description, weights, description.rows

    @classmethod
    def load(cls, path: Path) -> "Model":
        """Checks the file whole, and runs nothing in it.

        Args:
            path: A file that `kernelsight train` wrote.
        """
        try:
            if not path.is_file():
                raise InputError(f"There is no model file {path}. `kernelsight train` makes one.")
            return cls(*_read(path))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
        except (SafetensorError, ValueError, msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{path} is not a model that can be used: {error}.") from error

    @classmethod
    def shipped(cls) -> "Model":
        return cls.load(SHIPPED)

    def to_bytes(self) -> bytes:
        weights = {name: np.ascontiguousarray(each, np.float32) for name, each in self.weights.items()}
        header = _Header(VERSION, self.description, _checksum(weights))
        # Under one key, since the order of several would vary from run to run.
        return save(weights, {_KEY: msgspec.json.encode(header).decode()})

    def logits(self, data: Array, sass: Array | None = None) -> Iterator[tuple[slice, Array]]:
        """The network's output, a window at a time, so that the memory it works in does not grow with the capture."""
        if data.ndim != 2 or len(data) != len(self.rows):
            raise ValueError(f"The model takes {len(self.rows)} rows of bins, not an array of shape {data.shape}")
        network, tokens, bins = self.description.network, networks.sass_tokens(sass), data.shape[1]
        size, margin = network.window
        if bins <= size + 2 * margin:
            size = max(bins, 1)
        for start in range(0, bins, size):
            first, end = max(start - margin, 0), min(start + size, bins)
            found = networks.run(network, self.weights, networks.features(data[:, first : end + margin]), tokens)
            yield slice(start, end), found[start - first : end - first]

    def predict(self, data: Array, sass: Array | None = None, device: Device | None = None) -> Prediction:
        """Each bin's classes.

        Args:
            data: float32[rows, T] after the divisors, NaN where missing. `rows` names the channels.
            sass: [instructions, 9], the kernels' SASS matrices, if they are known.
            device: The GPU that was measured. Its DRAM rows are put on the model's scale, if its architecture is known.
        """
        bins, about = data.shape[-1], self.description
        if device and data.shape[:-1] == (len(self.rows),):
            data = rebalanced(data, device, about.balance, about.architectures)
        l1, l2, spatial = np.full((3, bins), -1, np.int32)
        probabilities, overlap, flags = (np.zeros((bins, HEADS[h]), np.float32) for h in ("l1", "overlap", "flags"))
        parents = np.where(np.isin(L2, about.l2_classes), PARENTS, len(L1))
        for at, logits in self.logits(data, sass):
            busy = np.count_nonzero(data[:, at] > 0, axis=0) > 0
            probabilities[at] = networks.softmax(logits[:, COLUMNS["l1"]] / about.temperature)
            sure = busy & (probabilities[at].max(axis=1) >= about.threshold)
            l1[at] = np.where(sure, probabilities[at].argmax(axis=1), -1)
            within = parents == l1[at, None]
            best = np.where(within, logits[:, COLUMNS["l2"]], -np.inf).argmax(axis=1)
            l2[at] = np.where(within.any(axis=1), best, -1)
            overlap[at] = _sigmoid(logits[:, COLUMNS["overlap"]]) * busy[:, None]
            flags[at] = _sigmoid(logits[:, COLUMNS["flags"]]) * busy[:, None]
            spatial[at] = np.where(busy & about.spatial, logits[:, COLUMNS["spatial"]].argmax(axis=1), -1)
        return Prediction(l1, l2, probabilities, overlap, flags, spatial)

    def warning_for(self, capability: tuple[int, int] | None) -> str | None:
        known = self.description.architectures
        if capability is not None and tuple(capability) in known:
            return None
        trained = ", ".join(map(architecture_name, known)) or "an unknown architecture"
        this = "this GPU's is unknown" if capability is None else f"this GPU is {architecture_name(capability)}"
        return f"The model was trained on {trained}, and {this}. Its labels may be wrong."


def problem_key(problem: str) -> str:
    """A chain's name runs to hundreds of characters, and a corpus has thousands."""
    return hashlib.blake2b(problem.encode(errors="replace"), digest_size=6).hexdigest()


def architecture_name(capability: tuple[int, int]) -> str:
    return f"sm_{capability[0]}{capability[1]}"


def _sigmoid(logits: Array) -> Array:
    result: Array = (1 + np.tanh(logits / 2)) / 2
    return result


def _checksum(weights: Weights) -> int:
    checksum = 0
    for name in sorted(weights):
        checksum = zlib.crc32(weights[name].tobytes(), checksum)
    return checksum


def _read(path: Path) -> tuple[Description, Weights]:
    with safe_open(path, "numpy") as file:
        if not (text := (file.metadata() or {}).get(_KEY)):
            raise ValueError("`kernelsight train` did not write it")
        check_version(msgspec.json.decode(text, type=_Version).version, VERSION)
        header = msgspec.json.decode(text, type=_Header)
        if header.model.rows != ROWS:
            raise ValueError("it was trained on other channels")
        expected = {name: ("F32", shape) for name, shape in networks.shapes(header.model.network, len(ROWS)).items()}
        slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
        if {name: (each.get_dtype(), tuple(each.get_shape())) for name, each in slices.items()} != expected:
            raise ValueError("its weights do not fit its network")
        weights = {name: file.get_tensor(name) for name in expected}
    if _checksum(weights) != header.checksum or not all(np.isfinite(each).all() for each in weights.values()):
        raise ValueError("its weights are damaged")
    return header.model, weights
