"""`state.json`. It has the keys of Xe-Forge's trial manager, so that either tool opens the other's trees."""

import json
import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from kernelsight.core.errors import InputError
from kernelsight.core.files import replacing
from kernelsight.optimize.config import read_text

VERSION = 1

Shape = TypeVar("Shape")
Check = Literal["pass", "fail"]
Figure = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]


class Remark(msgspec.Struct, frozen=True):
    """A Finding, as it is stored."""

    id: str
    message: str
    remedy: str = ""
    line: int | None = None


class Measurement(msgspec.Struct, frozen=True, kw_only=True):
    """What the judge said, and of which files."""

    device: str
    dtype: str | None = None
    correct: bool
    speedup: Figure | None = None
    speedup_low: Figure | None = None
    """The low end of its interval."""
    speedup_over_compiled: Figure | None = None
    baseline_us: Figure | None = None
    candidate_us: Figure | None = None
    findings: tuple[Remark, ...] = ()
    not_checked: tuple[str, ...] = ()
    audited: bool = False
    scaled_down: bool = False
    """A small twin of the problem was run in its place."""
    digest: str = ""
    """Of the baseline and the trial's file together."""


class Trial(msgspec.Struct, kw_only=True):
    parent: str | None = None
    file: str
    strategy: str | None = ""
    validation: Check | None = None
    correctness: Check | None = None
    speedup: Figure | None = None
    baseline_us: Figure | None = None
    triton_us: Figure | None = None
    status: Literal["saved", "partial", "completed", "failed"] = "saved"
    verified: bool = False
    """The figures above are the judge's, for the files as they now are. Worked out again on every reading."""
    measurement: Measurement | None = None
    rewrites: tuple[str, ...] = ()
    """The algebraic rewrites that it rests on."""
    profile: tuple[Remark, ...] | None = None

    @property
    def correct(self) -> bool:
        return self.correctness == "pass" and self.validation != "fail"

    def settle(self) -> None:
        if "fail" in (self.validation, self.correctness):
            self.status = "failed"
        else:
            self.status = "completed" if self.correct and self.speedup is not None else "partial"


class State(msgspec.Struct, kw_only=True):
    version: int = VERSION
    kernel_name: str
    pytorch_file: str
    baseline_type: Literal["pytorch", "triton"] = "pytorch"
    trials: dict[str, Trial]
    best_trial: str | None = None
    next_id: Annotated[int, msgspec.Meta(ge=0)] = 0
    baseline_us: list[Figure] | None = None

    def best(self, *, rewrites: bool = True) -> str | None:
        """The fastest correct trial. Where none was timed, the first correct one."""
        correct = [key for key, trial in self.trials.items() if trial.correct and (rewrites or not trial.rewrites)]
        return max(correct, key=lambda key: self.trials[key].speedup or 0, default=None)


def read_state(path: Path) -> State:
    document = _document(path)
    version = document.get("version", VERSION)
    if isinstance(version, int) and version > VERSION:
        raise InputError(f"{path} has version {version}, and this KernelSight reads up to {VERSION}. Upgrade it.")
    if isinstance(trials := document.get("trials"), dict):
        document["trials"] = {key: _trial(path, key, trial) for key, trial in trials.items()}
    state = _convert(document, State, str(path))
    state.trials = dict(sorted(state.trials.items(), key=lambda item: int(item[0][1:])))
    earlier: set[str | None] = {None}
    for key, trial in state.trials.items():
        if trial.parent not in earlier:
            raise InputError(f"{path}: the parent of {key}, {trial.parent!r}, is not an earlier trial.")
        earlier.add(key)
        state.next_id = max(state.next_id, int(key[1:]) + 1)
    state.best_trial = state.best()
    return state


def write_state(path: Path, state: State) -> None:
    """Keys that another tool or a person added are kept."""
    state.best_trial = state.best()
    before = _document(path) if path.exists() else {}
    document = msgspec.to_builtins(state)
    for key, trial in document["trials"].items():
        document["trials"][key] = before.get("trials", {}).get(key, {}) | trial
    with replacing(path, overwrite=True) as file:
        file.write(json.dumps(before | document, indent=2).encode() + b"\n")


def _document(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}. It was left as it is.") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a trial tree: it holds no JSON object.")
    return document


def _trial(path: Path, key: str, fields: object) -> Trial:
    if not re.fullmatch(r"t(0|[1-9][0-9]{0,8})", key):
        raise InputError(f"{path}: {key!r} is not a trial's id, such as t0.")
    if isinstance(fields, dict) and "pytorch_us" in fields:
        fields = {"baseline_us": fields["pytorch_us"]} | fields
    trial = _convert(fields, Trial, f"{path}, trial {key}")
    if not is_name(trial.file):
        raise InputError(f"{path}: the file of {key}, {trial.file!r}, must be a name in the tree's own folder.")
    return trial


def _convert(fields: object, kind: type[Shape], where: str) -> Shape:
    try:
        return msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{where}: {str(error).replace('$.', '')}.") from None


def is_name(text: str) -> bool:
    """Whether it names one entry of a folder, on every system."""
    return re.fullmatch(r"\w[\w.+=,@() -]*(?<![ .])", text) is not None and len(text.encode()) <= 200
