"""Several workers on one GPU. They warm up together, and are then measured one after another.

A process pays seconds, on one core, the first time it meets an operator: cuDNN plans and compiles, and code is loaded.
No cache on disk holds that, and it costs more than all the measuring.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress

from kernelsight.corpus.collect.child import CallError
from kernelsight.corpus.collect.worker import Worker
from kernelsight.corpus.job import Job, Workshop

POLL_S = 0.2


def divide(jobs: Sequence[Job], count: int) -> list[list[Job]]:
    """Into at most `count` parts, each in its first order. Jobs that launch the same kernels stay together."""
    kin = defaultdict[object, list[int]](list)
    for position, job in enumerate(jobs):
        kin[job.kin].append(position)
    parts: list[list[int]] = [[] for _ in range(count)]
    for positions in sorted(kin.values(), key=len, reverse=True):
        min(parts, key=len).extend(positions)
    return [[jobs[position] for position in sorted(part)] for part in parts if part]


@contextmanager
def warming(crew: Mapping[Worker, Sequence[Job]], workshop: Workshop) -> Iterator[Callable[[], float]]:
    """Has each worker run its jobs once, beside the block. Gives what waits a moment and returns the share done.

    Failures are left for the measured run to meet. A worker that is alone gains nothing, and is left cold.
    """
    done, total = list[Job](), sum(map(len, crew.values()))

    def warm(worker: Worker, jobs: Sequence[Job]) -> None:
        for job in jobs:
            with suppress(CallError):
                if worker.alive:
                    worker.call("rehearse", job.once(), workshop)
            done.append(job)

    def share() -> float:
        return len(done) / total if wait(tasks, POLL_S).not_done else 1.0

    with ThreadPoolExecutor(len(crew) or 1) as pool:
        try:
            crew = crew if len(crew) > 1 else {}
            for worker in crew:
                worker.spawn()  # in this thread, since a child dies with the thread that made it
            tasks = [pool.submit(warm, *member) for member in crew.items()]
            yield share
            for task in tasks:
                task.result()
        except BaseException:
            for worker in crew:
                worker.kill()
            raise
