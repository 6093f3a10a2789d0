"""Holds `watch` to its targets. All but `score` and `cost --replay` need a GPU with counters.

python benchmarks/watch.py shares [--keep FOLDER]    within 5 points of `record --ops`; --blind: six unseen networks
python benchmarks/watch.py score --keep FOLDER       the same again, from the samples that were kept
python benchmarks/watch.py slowdown                  0.5% or less
python benchmarks/watch.py cost [--replay FILE]      under half a core, with flat memory; --attach brings no job
"""

import argparse
import hashlib
import json
import os
import pty
import signal
import statistics
import subprocess
import sys
import tempfile
import termios
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from kernelsight.corpus.job import Job, JobContext
from kernelsight.corpus.motifs import architectures
from kernelsight.corpus.splits import BLIND, home_of_family
from kernelsight.corpus.windows import NEAREST_CLASS
from tools import KERNELSIGHT, under_kernelsight

WORKLOADS = ("transformer", "resnet")
CONTEXT, BLIND_JOBS = JobContext("cuda", Path()), 6
PAIRS = 4
BARE_S = 3


def blind_jobs() -> dict[str, Job]:
    """An eager one from each of six blind families, by a hash of their names."""
    jobs = sorted(architectures.jobs(CONTEXT), key=lambda job: hashlib.sha256(job.name.encode()).digest())
    by_family = {
        job.problem: job for job in jobs if home_of_family(job.problem) == BLIND and not job.parameters["compiled"]
    }
    return {job.name: job for job in list(by_family.values())[:BLIND_JOBS]}


def warm_step(name: str) -> Callable[[], None]:
    import workloads

    step = getattr(workloads, name)() if name in WORKLOADS else architectures.prepare(blind_jobs()[name], CONTEXT)
    workloads.timed(step, 10)
    return step


def train(step: Callable[[], None], seconds: float) -> float:
    """Seconds for a step, on average."""
    from workloads import timed

    timed(lambda: None, 1)  # waits for steps that are still queued
    return timed(step, max(round(seconds / timed(step, 3)), 1))


@contextmanager
def watching(
    flags: list[str], meanwhile: Callable[[], object] = lambda: time.sleep(0.2)
) -> Iterator[tuple[subprocess.Popen, Path]]:
    """With its view drawn in a terminal, from its first samples on. `meanwhile` runs while it starts and ends."""
    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, (40, 120))

    def drain() -> None:
        with suppress(OSError):
            while os.read(master, 1 << 16):
                pass

    threading.Thread(target=drain, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        (log := Path(folder, "log")).touch()
        command = [*KERNELSIGHT, "watch", "--gpu", "0", "--jsonl", str(log), *flags]
        process = subprocess.Popen(command, stdin=slave, stdout=slave, env={**os.environ, "TERM": "xterm-256color"})
        os.close(slave)
        try:
            while not (gpu := latest(log)).get("counters"):
                if process.poll() is not None or gpu.get("counters_missing"):
                    raise SystemExit(f"watch has no counters: {gpu.get('counters_missing')}")
                meanwhile()
            yield process, log
        finally:
            process.terminate()
            while process.poll() is None:
                meanwhile()


def latest(log: Path) -> dict:
    lines = log.read_text().split("\n")[:-1]
    return json.loads(lines[-1])["gpus"][0] if lines else {}


def job(options: argparse.Namespace, _: list[str]) -> None:
    import torch

    step = warm_step(options.workloads[0])
    with torch.cuda.nvtx.range("steady"):
        train(step, options.seconds)


def shares(options: argparse.Namespace, flags: list[str]) -> None:
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as scratch:
            (folder := (options.keep or Path(scratch)) / name).mkdir(parents=True)
            program = [sys.executable, __file__, "job", "--workloads", name, "--seconds", "2"]
            record = under_kernelsight(folder / "truth.ksight", "--ops", "--range", "steady")
            subprocess.run([*record, *program], check=True, stdout=subprocess.DEVNULL)
            step = warm_step(name)
            with watching([*flags, "--window", f"{options.seconds}s", "--save-to", str(folder)]) as (process, log):
                train(step, options.seconds + 1)
                counters = latest(log)["counters"]
                process.send_signal(signal.SIGUSR1)
                while process.poll() is None and not any(folder.glob("watch-*.ksight")):
                    train(step, 0.1)
            compare(folder, counters)


def score(options: argparse.Namespace, flags: list[str]) -> None:
    for folder in (options.keep / name for name in options.workloads):
        replay = ["watch", "--replay", next(folder.glob("watch-*.ksight")), "--speed", "1000", "--window", "300s"]
        output = subprocess.check_output([*KERNELSIGHT, *replay, "--json", *flags])
        compare(folder, json.loads(output)["gpus"][0]["counters"])


def compare(folder: Path, counters: dict) -> None:
    report = subprocess.check_output([*KERNELSIGHT, "report", folder / "truth.ksight", "--no-model", "--json"])
    truth = json.loads(report)["phases"]
    # The report divides kernel time, so idle time is left out here too.
    seen = {phase: share / (1 - counters["idle"]) for phase, share in counters["phases"].items()}
    gaps = {phase: abs(truth.get(phase, 0) - seen.get(phase, 0)) for phase in truth | seen}
    print(f"{folder.name}: {100 * max(gaps.values()):.1f} points at worst, over {counters['bursts']} bursts")
    as_classes = Counter[str]()
    for phase, share in truth.items():
        as_classes[NEAREST_CLASS.get(phase, phase)] += share
    widest = max(abs(as_classes[phase] - seen.get(phase, 0)) for phase in {*as_classes, *seen})
    print(f"  {100 * widest:.1f} with the optimiser and the like counted in the model's nearest class")
    for phase in sorted(gaps, key=gaps.get, reverse=True):
        print(f"  {phase:18}record {truth.get(phase, 0):6.1%}   watch {seen.get(phase, 0):6.1%}")


def slowdown(options: argparse.Namespace, flags: list[str]) -> None:
    """Each watched stretch is compared with the bare ones around it, in one process, so that drift cancels.

    The job never rests, since a GPU at its power limit changes pace for seconds after a pause. A watched stretch
    should span several rounds of bursts.
    """
    for name in options.workloads:
        step, seconds = warm_step(name), []
        train(step, 5)
        for index in range(2 * PAIRS + 1):
            with watching(flags, step) if index % 2 else nullcontext():
                seconds.append(train(step, options.seconds / PAIRS if index % 2 else BARE_S))
        ratios = [2 * seconds[at] / (seconds[at - 1] + seconds[at + 1]) - 1 for at in range(1, len(seconds), 2)]
        error = statistics.stdev(ratios) / len(ratios) ** 0.5
        print(f"{name}: {statistics.mean(ratios):+.2%} watched (standard error {error:.2%})")


def usage(pid: int) -> tuple[float, float]:
    """CPU seconds and resident megabytes of a process and its children."""
    cpu_s = megabytes = 0.0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            if pid in (int(path.parent.name), int(fields[1])):
                cpu_s += (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
                megabytes += int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 1e6
    return cpu_s, megabytes


def cost(options: argparse.Namespace, flags: list[str]) -> None:
    step = None if options.replay or options.attach else warm_step(options.workloads[0])
    replay = ["--replay", options.replay, "--loop"] if options.replay else []
    with watching([*flags, *replay]) as (process, log):
        began, marks = time.monotonic(), [usage(process.pid)]
        for _ in range(6):
            train(step, options.seconds / 6) if step else time.sleep(options.seconds / 6)
            marks.append(usage(process.pid))
        share, bursts = (marks[-1][0] - marks[0][0]) / (time.monotonic() - began), latest(log)["counters"]["bursts"]
    print(f"{share:.1%} of a core, with {bursts} bursts in the window")
    print("Resident MB over the run:", *(f"{megabytes:.1f}" for _, megabytes in marks))


def main() -> None:
    tasks = {task.__name__: task for task in (shares, score, slowdown, cost, job)}
    parser = argparse.ArgumentParser(epilog="Other flags go to `watch`.")
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--replay")
    parser.add_argument("--attach", action="store_true")
    parser.add_argument(
        "--workloads", nargs="+", choices=[*WORKLOADS, *blind_jobs()], default=WORKLOADS, metavar="NAME"
    )
    parser.add_argument("--blind", dest="workloads", action="store_const", const=list(blind_jobs()))
    parser.add_argument("--keep", type=Path)
    options, flags = parser.parse_known_args()
    tasks[options.task](options, flags)


if __name__ == "__main__":
    main()
