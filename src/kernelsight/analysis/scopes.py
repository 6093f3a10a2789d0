"""Ranges that differ only by a counter, such as `step 41` and `step 42`, are one thing to a reader."""

import numpy as np
import pyarrow.compute as pc

from kernelsight.capture.capture import Capture
from kernelsight.capture.rows import Array, factorize, look_up

_COUNTER = r"([\s#:=(\[]|step_|iter_|iteration_|batch_|epoch_)\d+\b"


def scramble(numbers: Array) -> Array:
    """Spreads small numbers over 64 bits, so that sums of them tell collections apart."""
    mixed = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(29)
    scrambled: Array = (mixed * np.uint64(0xBF58476D1CE4E5B9)).view(np.int64)
    return scrambled


class Families:
    """Numbers names and scopes with their counters replaced by N."""

    def __init__(self, capture: Capture) -> None:
        texts = capture.table("names")["name"].fill_null("").combine_chunks()
        general = pc.replace_substring_regex(texts, _COUNTER, r"\1N")
        codes = general.dictionary_encode().indices.to_numpy()
        # A number in a name that has no siblings is part of that name.
        encoded = pc.if_else(np.bincount(codes)[codes] > 1, general, texts).dictionary_encode()
        self._texts = encoded.dictionary
        self.of_name: Array = encoded.indices.to_numpy()

        self._offsets, names = capture.scopes
        self._members = self.of_name[names]
        depth = np.arange(len(names)) - np.repeat(self._offsets[:-1], np.diff(self._offsets))
        sums = np.concatenate([[0], np.cumsum(scramble((depth << 32) + self._members))])
        self._of_scope, self._examples = factorize(np.diff(sums[self._offsets]))

    def __len__(self) -> int:
        return len(self._examples)

    def of_scopes(self, scopes: Array) -> Array:
        return look_up(self._of_scope, scopes)

    def name(self, family: int) -> str:
        return str(self._texts[family].as_py())

    def path(self, family: int) -> tuple[str, ...]:
        """The ranges of a family of scopes, outermost first."""
        if family < 0:
            return ()
        scope = self._examples[family]
        return tuple(self.name(member) for member in self._members[self._offsets[scope] : self._offsets[scope + 1]])
