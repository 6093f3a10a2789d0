"""Joins shards. Each holds its own copy of the kernels that it launches, so fewer shards are smaller in all."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelsight.core.progress import Progress, silent
from kernelsight.corpus.export import new_folder
from kernelsight.corpus.store import SUFFIX, Corpus, Record, write_shard
from kernelsight.corpus.targets import LARGEST_SHARD_BYTES
from kernelsight.corpus.trace import Trace

MOST_TRACES = 2048


def repack(corpus: Corpus, folder: Path, progress: Progress = silent) -> list[int]:
    """Returns the new shards' sizes. A motif's traces lie together, since they share the most."""
    records = sorted(corpus.records, key=lambda record: (record.motif, record.name))
    waiting = [range(len(records))[at : at + MOST_TRACES] for at in range(0, len(records), MOST_TRACES)]
    sizes: list[int] = []
    with new_folder(folder) as draft:
        while waiting:
            part, path = waiting.pop(0), draft / f"{len(sizes):03}{SUFFIX}"
            write_shard(path, _traces(corpus, records, part, progress), () if sizes else corpus.failures)
            if (size := path.stat().st_size) > LARGEST_SHARD_BYTES and len(part) > 1:
                waiting[:0] = part[: len(part) // 2], part[len(part) // 2 :]
            else:
                sizes.append(size)
    return sizes


def _traces(corpus: Corpus, records: Sequence[Record], part: range, progress: Progress) -> Iterator[Trace]:
    for at in part:
        progress("Packing traces", at / len(records))
        yield corpus.trace(records[at].name)
