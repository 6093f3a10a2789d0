"""Chooses other sizes to try, from the tiles that the kernels were seen to use."""

import itertools
import math
from collections.abc import Collection, Iterator

from kernelsight.debug.case import is_size
from kernelsight.debug.experiments.trial import Outcome, Sizes

_UNSEEN_TILES = [32, 64, 128, 256]
"""For a black box."""
_FREE_S, _FREE_ELEMENTS, _GROWTH = 0.4, 2**21, 4


def format_sizes(sizes: Sizes, unlike: Sizes | None = None) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items() if not unlike or unlike[name] != size)


def shrunk(sizes: Sizes, by: float, kept: Collection[str] = ()) -> Sizes:
    """Halves the largest size again and again. What a tile of 64 leaves over stays the same."""
    sizes = dict(sizes)
    free = [name for name in sizes if is_size(sizes[name]) and name not in kept]
    while by > 1 and free:
        name = max(free, key=sizes.__getitem__)
        size = sizes[name]
        sizes[name] = size // 128 * 64 + size % 64 if size >= 128 else (size + 1) // 2
        by /= 2
    return sizes


class SizeVariants:
    def __init__(self, sizes: Sizes, outcome: Outcome) -> None:
        self.sizes, self.outcome = sizes, outcome
        self.free = dict(sorted(((n, s) for n, s in sizes.items() if is_size(s)), key=lambda pair: pair[1]))
        self.tiles = outcome.tiles or _UNSEEN_TILES

    def affordable(self, sizes: Sizes) -> bool:
        growth = math.prod(sizes[name] / size for name, size in self.free.items())
        seconds, elements = growth * self.outcome.seconds, growth * self.outcome.elements
        return growth <= _GROWTH or (seconds <= _FREE_S and elements <= _FREE_ELEMENTS)

    def _rounded_up(self, size: int, reach: int) -> int:
        tile = max((tile for tile in self.tiles if tile <= reach * size), default=1)
        return -(-size // tile) * tile

    def aligned(self) -> Iterator[Sizes]:
        """Whole tiles: on one axis, and then on all. Sizes that differ stay different."""
        for name, size in reversed(self.free.items()):
            whole = self._rounded_up(size, 64)
            if whole in self.free.values() and whole != size:
                whole *= 2
            if whole != size and self.affordable(self.sizes | {name: whole}):
                yield self.sizes | {name: whole}
            elif size > self.tiles[-1] and size % self.tiles[-1]:
                yield self.sizes | {name: size - size % self.tiles[-1]}
        grown: dict[int, int] = {}
        for size in dict.fromkeys(self.free.values()):
            grown[size] = self._rounded_up(max([size, *(one + 1 for one in grown.values())]), 4)
        together = self.sizes | {name: grown[size] for name, size in self.free.items()}
        if together != self.sizes and math.prod(grown[s] / s for s in self.free.values()) <= 32:
            yield together

    def equal(self) -> Iterator[Sizes]:
        """Two sizes made the same, so that it no longer matters which is which."""
        names, tile = list(self.free)[::-1][:4], self.tiles[-1]
        for at, larger in enumerate(names):
            for smaller in (name for name in names[at + 1 :] if self.free[name] != self.free[larger]):
                grown = self.sizes | {smaller: self.free[larger]}
                # Shrunk to one tile, a size would hide other faults too.
                common = max(self.free[smaller], min(self.free[larger], 2 * tile + self.free[larger] % tile))
                both_moved = grown | {larger: common, smaller: common}
                yield from itertools.islice(filter(self.affordable, [grown, both_moved]), 1)

    def within_a_tile(self) -> Iterator[tuple[str, Sizes]]:
        for name, size in reversed(self.free.items()):
            for tile in [tile for tile in self.tiles if tile < size][::-1][:2]:
                yield name, self.sizes | {name: tile}

    def nudged(self, step: int, only: str | None = None) -> Sizes:
        """Each a little off, by another amount where that is needed to tell it from the rest."""
        sizes, taken = dict(self.sizes), set()
        for name, size in self.free.items():
            moved = size + step
            while moved in taken:
                moved += 2 * step
            if only in (None, name) and moved > 1:
                sizes[name] = moved
            taken.add(sizes[name])
        return sizes

    def round(self) -> Iterator[Sizes]:
        """Half a tile over passes any test of divisibility that is too weak. Whole tiles leave a remainder of 0."""
        for tile in self.tiles[::-1][:2]:
            units = {name: min(max(tile // 2, 1), 1 << (size.bit_length() - 1)) for name, size in self.free.items()}
            yield self.sizes | {name: (self.free[name] // unit | 1) * unit for name, unit in units.items()}
        yield self.sizes | {name: self._rounded_up(size, 1) for name, size in self.free.items()}

    def past_a_tile(self) -> Iterator[Sizes]:
        """A size that fits one tile never enters a second program, or a loop's second step."""
        for name, size in reversed(self.free.items()):
            tiles = [tile for tile in self.tiles if tile >= size]
            larger = (self.sizes | {name: tile + 1 if tile > size else 2 * tile} for tile in tiles[::-1])
            if sizes := next((one for one in larger if self.affordable(one)), None):
                yield sizes

    def past_a_later_tile(self) -> Iterator[Sizes]:
        """A count that follows from the sizes, such as of a first launch's partial results, may have one tile too."""
        for launch in self.outcome.launches:
            for name, count in launch.integers.items():
                tile = min((tile for tile in launch.constants.values() if tile >= count), default=0)
                if name in self.outcome.bounds and count not in self.free.values() and 0 < count <= tile:
                    larger = (self.sizes | {n: size * (tile + 1) // count + 1} for n, size in self.free.items())
                    yield from filter(self.affordable, list(larger)[:-3:-1])

    def longer(self) -> Iterator[Sizes]:
        """Each of the two largest sizes, several times over."""
        for name, size in list(self.free.items())[:-3:-1]:
            yield self.sizes | {name: _GROWTH * size}

    def longer_than(self, whole: Sizes) -> Iterator[Sizes]:
        """These whole tiles and the present sizes end to end, which keeps the tails. Only if all of them had grown."""
        moved = {name: size for name, size in whole.items() if size != self.sizes[name]}
        if all(size > self.sizes[name] for name, size in moved.items()):
            yield self.sizes | {name: size + self.sizes[name] for name, size in moved.items()}

    def halved(self) -> Iterator[Sizes]:
        """Smaller, with the same tails."""
        tile = self.tiles[-1]
        for name, size in reversed(self.free.items()):
            for smaller in (
                (size % tile + tile, size % tile + 2 * tile) if size > 2 * tile else (size // 4 + 2, size // 2)
            ):
                if smaller < size - 2:
                    yield self.sizes | {name: smaller}
