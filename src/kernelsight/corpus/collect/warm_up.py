"""Several workers on one GPU. They warm up together, and are then measured one after another.

A process pays seconds, on one core, the first time it meets an operator: cuDNN plans and compiles, and code is loaded.
No cache on disk holds that, and it costs more than all the measuring.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial

from kernelsight.corpus.collect.job_worker import JobFailure, JobWorker
from kernelsight.corpus.job import Job, JobContext

POLL_S = 0.2


def divide(jobs: Sequence[Job], count: int) -> list[list[Job]]:
    """Into at most `count` parts, each in its first order. Jobs that launch the same kernels stay together."""
    kernel_group = defaultdict[object, list[int]](list)
    for position, job in enumerate(jobs):
        kernel_group[job.kernel_group].append(position)
    parts: list[list[int]] = [[] for _ in range(count)]
    for positions in sorted(kernel_group.values(), key=len, reverse=True):
        min(parts, key=len).extend(positions)
    return [[jobs[position] for position in sorted(part)] for part in parts if part]


@contextmanager
def warming(
    assignments: Mapping[JobWorker, list[Job]], context: JobContext, takes_over: bool = False
) -> Iterator[Callable[[], float]]:
    """Has each worker run its jobs once, beside the block. Gives what waits a moment and returns the share done.

    Failures are left for the measured run to meet. A worker that is alone gains nothing, and is left cold. With
    `takes_over`, one that is done takes the last job of the one with the most left, and `assignments` follows.
    """
    done, total = list[Job](), sum(map(len, assignments.values()))
    begun, lock = dict.fromkeys(assignments, 0), threading.Lock()

    def next_job(worker: JobWorker) -> Job | None:
        with lock:
            own, busiest = assignments[worker], max(begun, key=lambda one: len(assignments[one]) - begun[one])
            if takes_over and begun[worker] == len(own) and begun[busiest] < len(assignments[busiest]):
                own.append(assignments[busiest].pop())
            if begun[worker] == len(own):
                return None
            begun[worker] += 1
            return own[begun[worker] - 1]

    def warm(worker: JobWorker) -> None:
        while worker.alive and (job := next_job(worker)):
            with suppress(JobFailure):
                worker.call("warm_up", job.once(), context)
            done.append(job)

    if len(assignments) < 2:
        assignments = {}
    for worker in assignments:
        worker.spawn()  # in this thread, since a child dies with the thread that made it
    tasks = [partial(warm, worker) for worker in assignments]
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
