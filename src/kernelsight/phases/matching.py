"""Ordered tables of rules that match whole words of identifiers."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from kernelsight.phases.symbols import words

# Generated names say what they are first, and then list hundreds of tuning parameters.
_TELLING_LENGTH = 200
_DIMENSIONS = (("1",), ("2",), ("3",))


@dataclass(frozen=True, slots=True)
class Rule:
    """Gives `label`, a phase or an L2 class, to a name that holds one of `terms` and none of `unless`.

    Terms are separated by spaces, and `a+b` asks for both. A term matches a run of whole words in one identifier,
    however that is spelt: `layer_norm` matches `LayerNormKernel` and `fused_layernorm`, and not `player_normal`.
    """

    label: str
    terms: str
    unless: str = ""


class Table:
    """Rules in order of precedence, indexed by term so that a look-up costs the same however many there are."""

    def __init__(self, *rules: Rule) -> None:
        self.rules = rules
        self._candidates: dict[str, list[tuple[int, frozenset[str], frozenset[str]]]] = {}
        self._vocabulary: set[str] = set()
        for position, rule in enumerate(rules):
            unless = frozenset(_fold(rule.unless).split())
            for term in _fold(rule.terms).split():
                parts = term.split("+")
                self._candidates.setdefault(parts[0], []).append((position, frozenset(parts), unless))
                self._vocabulary.update(parts, unless)
        self._prefixes = {term[:end] for term in self._vocabulary for end in range(1, len(term) + 1)}
        self._terms_in = lru_cache(maxsize=16384)(self._find_terms)

    def match(self, identifiers: Iterable[str]) -> Rule | None:
        """The first rule that these identifiers satisfy between them."""
        found: set[str] = set()
        for identifier in identifiers:
            found.update(self._terms_in(identifier[:_TELLING_LENGTH]))
        positions = [
            position
            for term in found
            for position, required, unless in self._candidates.get(term, ())
            if required <= found and unless.isdisjoint(found)
        ]
        return self.rules[min(positions)] if positions else None

    def _find_terms(self, identifier: str) -> tuple[str, ...]:
        found = []
        parts = words(identifier)
        for start, run in enumerate(parts):
            if run == "d" and parts[start - 1 : start] in _DIMENSIONS:
                continue  # Or `pool2d_grad` would hold `dgrad`.
            end = start + 1
            while run in self._prefixes:
                if run in self._vocabulary:
                    found.append(run)
                if end == len(parts):
                    break
                run += parts[end]
                end += 1
        return tuple(found)


def _fold(terms: str) -> str:
    return terms.replace("_", "").lower()
