"""What has been written so far: the file's top-level definitions, and the body of `forward`."""

import builtins
import keyword
import re
from collections.abc import Iterable

from kernelsight.optimize.generate.codegen.functions import FUNCTIONS
from kernelsight.optimize.generate.strategy import Strategy

DEFINED = {*FUNCTIONS, "Guard", "guard", "described", "split_bf16", "halves_kernel"}
DEFINED |= {"bf16_halves", "descriptor_memory", "with_descriptor_memory", "tma_aligned"}
"""What a generated file may define under a fixed name."""
_TAKEN = {"self", "torch", "triton", "tl", "nn", "F", "grid", "contextvars", *DEFINED, *keyword.kwlist, *dir(builtins)}


class Names:
    """Hands out identifiers, each once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {*_TAKEN, *taken}

    def __call__(self, hint: str) -> str:
        stem = re.sub(r"\W+", "_", hint).strip("_")
        stem = stem if stem.isidentifier() else f"tensor_{stem}"
        name, count = stem, 1
        while name in self._taken:
            count += 1
            name = f"{stem}{count}" if stem.isupper() else f"{stem}_{count}"
        self._taken.add(name)
        return name


class Host:
    def __init__(self, strategy: Strategy, taken: Iterable[str] = ()) -> None:
        self.strategy = strategy
        self.name = Names(taken)
        self.definitions: list[str] = []
        self.lines: list[str] = []
        self.notes: list[str] = []
        # The variables of `forward` that hold sizes, which kernels take under the same names.
        self.sizes: list[str] = []
        # An expression for a tensor whose device new tensors take.
        self.example = "torch.empty(0)"

    def define(self, source: str) -> None:
        if source.strip() not in self.definitions:
            self.definitions.append(source.strip())

    def line(self, statement: str) -> None:
        """Adds to `forward`. The statement is not indented, and may have several lines."""
        self.lines.append(statement)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def require(self, condition: str) -> None:
        """Something that the code takes for granted of the sizes. Where it fails, the model's own code is run."""
        if f"assert {condition}" not in self.lines:
            self.line(f"assert {condition}")
