"""Several workers on one GPU. They warm up together, and are then measured one after another.

A process pays seconds, on one core, the first time it meets an operator: cuDNN plans and compiles, and code is loaded.
No cache on disk holds that, and it costs more than all the measuring.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial

from kernelsight.corpus.collect.job_worker import JobFailure, JobWorker
from kernelsight.corpus.job import Job, JobContext

POLL_S = 0.2
COMPILED_COST = 20
"""Warming up a compiled job takes as long as that many eager ones."""


def divide(jobs: Sequence[Job], count: int) -> list[list[Job]]:
    """Into at most `count` parts, each in its first order. Jobs that launch the same kernels stay together."""
    kernel_group = defaultdict[object, list[int]](list)
    for position, job in enumerate(jobs):
        kernel_group[job.kernel_group].append(position)
    parts: list[list[int]] = [[] for _ in range(count)]

    def cost(positions: list[int]) -> int:
        return sum(COMPILED_COST if jobs[position].parameters.get("compiled") else 1 for position in positions)

    for positions in sorted(kernel_group.values(), key=cost, reverse=True):
        min(parts, key=cost).extend(positions)
    return [[jobs[position] for position in sorted(part)] for part in parts if part]


@contextmanager
def warming(assignments: Mapping[JobWorker, Sequence[Job]], context: JobContext) -> Iterator[Callable[[], float]]:
    """Has each worker run its jobs once, beside the block. Gives what waits a moment and returns the share done.

    Failures are left for the measured run to meet. A worker that is alone gains nothing, and is left cold.
    """
    done, total = list[Job](), sum(map(len, assignments.values()))

    def warm(worker: JobWorker, jobs: Sequence[Job]) -> None:
        for job in jobs:
            with suppress(JobFailure):
                if worker.alive:
                    worker.call("warm_up", job.once(), context)
            done.append(job)

    if len(assignments) < 2:
        assignments = {}
    for worker in assignments:
        worker.spawn()  # in this thread, since a child dies with the thread that made it
    tasks = [partial(warm, worker, jobs) for worker, jobs in assignments.items()]
    with in_threads(tasks, [worker.kill for worker in assignments]) as is_running:
        yield lambda: len(done) / total if is_running() else 1.0


@contextmanager
def in_threads(
    tasks: Sequence[Callable[[], object]], stops: Sequence[Callable[[], None]]
) -> Iterator[Callable[[], bool]]:
    """Gives what waits a moment and says whether any task still runs. An exception, even Ctrl-C, calls `stops`."""
    with ThreadPoolExecutor(len(tasks) or 1) as pool:
        try:
            futures = [pool.submit(task) for task in tasks]
            yield lambda: bool(wait(futures, POLL_S).not_done)
            for future in futures:
                future.result()
        except BaseException:
            for stop in stops:
                stop()
            raise
