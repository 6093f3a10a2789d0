"""The process that holds one GPU's counters, and takes a burst whenever the watcher asks.

It is apart from the watcher, which must outlive a crash in the driver's profiling library.
"""

import sys
import time
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from uuid import UUID

import numpy as np

from kernelsight.core.errors import MachineError
from kernelsight.record import denial, driver
from kernelsight.record.cupti import Cupti, CuptiError, Sampler, Status, find_cupti, install_advice
from kernelsight.record.metrics import one_pass_metrics
from kernelsight.record.options import Sampling
from kernelsight.record.sampler import burst_capacity, sound_samples
from kernelsight.record.spool import LAYOUTS


def serve(watcher: Connection, gpu: UUID, sampling: Sampling) -> denial.Denial:
    """Sends the metrics, then each burst that is asked for, with its CPU time. Returns why it cannot go on."""
    try:
        ordinal = next(found.ordinal for found in driver.visible_gpus() if found.uuid == gpu)
        major = driver.cuda_version()[0]
        if not (path := find_cupti(major)):
            return denial.Denial("no-cupti", "No CUPTI was found.", install_advice(major))
        cupti = Cupti(path)
        cupti.require_sampling()
        chip = cupti.chip(ordinal)
        metrics = one_pass_metrics(cupti, chip)
        settings = list(metrics.values()), sampling.interval_ns, burst_capacity(sampling)
        with closing(Sampler(cupti, ordinal, chip, *settings)) as sampler:
            watcher.send(metrics)
            spent, on = time.process_time(), True
            while True:
                was_on, on = on, watcher.recv() == "burst"
                if not on:
                    sampler.close()
                    continue
                if not was_on:
                    sampler.reopen()
                samples = _burst(sampler, list(metrics), sampling)
                before, spent = spent, time.process_time()
                watcher.send((samples, spent - before))
    except CuptiError as error:
        return denial.explain(error, denial.Host.inspect(gpu))
    except MachineError as error:
        return denial.Denial(
            "failed", f"Sampling failed: {error}".rstrip(".") + ".", "`kernelsight doctor` may say why."
        )


def _burst(sampler: Sampler, channels: list[str], sampling: Sampling) -> np.ndarray:
    sampler.start()
    time.sleep(sampling.burst_samples * sampling.interval_ns / 1e9)
    sampler.stop()
    try:
        times, values = sampler.read()
    except CuptiError as error:
        if error.status != Status.OUT_OF_MEMORY:
            raise
        sampler.reopen()
        return np.empty(0, LAYOUTS["samples"])
    # How long stopping takes may depend on the job, and must not decide how much a burst weighs.
    return sound_samples(times, values, channels, sampling.interval_ns)[: sampling.burst_samples]


def main(descriptor: str, gpu: str, interval_ns: str, burst_ns: str) -> None:
    with Connection(int(descriptor)) as watcher, suppress(EOFError, ConnectionError):
        watcher.send(serve(watcher, UUID(gpu), Sampling(int(interval_ns), int(burst_ns))))


if __name__ == "__main__":
    main(*sys.argv[1:])
