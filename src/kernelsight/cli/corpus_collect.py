"""`kernelsight corpus collect`."""

import os
import signal
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Table

from kernelsight.cli.console import Json, print_json, progress_line, results, say, time_option
from kernelsight.core import units
from kernelsight.core.errors import InputError, KernelSightError
from kernelsight.core.text import plain

if TYPE_CHECKING:
    from kernelsight.corpus.collect.collection import Collection
    from kernelsight.corpus.collect.plan import ShardPlan
    from kernelsight.corpus.collect.receipt import Receipt

_Many = list[str] | None
_MOST_PROCESSES = 12


def collect(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The corpus. Jobs that it holds are not run again.")],
    family: Annotated[_Many, typer.Option(metavar="NAME", help="Only this family, or module. Repeatable.")] = None,
    job: Annotated[_Many, typer.Option(metavar="GLOB", help="Only jobs with such a name. Repeatable.")] = None,
    kernelbench: Annotated[Path | None, typer.Option(metavar="DIR", help="Also these KernelBench problems.")] = None,
    suffix: Annotated[str, typer.Option(metavar="WORD", help="Ends each name, to tell GPUs' traces apart.")] = "",
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Only the Ith of N shards.")] = None,
    shards: Annotated[int | None, typer.Option(min=1, max=9999, metavar="N", help="Make N shards.")] = None,
    retry: Annotated[bool, typer.Option("--retry", help="Run again the jobs that failed before.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the jobs, and stop. Needs no GPU.")] = False,
    build_only: Annotated[bool, typer.Option("--build-only", help="Compile, and stop. Needs no GPU.")] = False,
    builds: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep compiled motifs here.")] = None,
    no_deep: Annotated[bool, typer.Option("--no-deep", help="Only the timeline and live counters.")] = False,
    deep_budget: Annotated[str, time_option("For replaying kernels, in all shards.")] = "15m",
    processes: Annotated[
        int | None, typer.Option(min=1, max=64, metavar="N", help="Share the jobs among N on each GPU.")
    ] = None,
    interval: Annotated[str, time_option("Of samples, from 2us to 20us.")] = "10us",
    timeout: Annotated[str, time_option("Stop a job that takes longer over a step.")] = "2m",
    gpus: Annotated[str | None, typer.Option(metavar="LIST", help="Such as 0,1 or all. By default, 0.")] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Run each shard as a Slurm job, and wait.")] = False,
    sbatch: Annotated[_Many, typer.Option(metavar="NAME=VALUE", help="An option of sbatch. Repeatable.")] = None,
    as_json: Json = False,
) -> None:
    """Run the motifs on a GPU, and store their traces in DIR. Run it again to resume."""
    from kernelsight.corpus.collect import dispatch, plan
    from kernelsight.corpus.collect.collection import Collection
    from kernelsight.corpus.collect.run_sampler import COARSEST_NS
    from kernelsight.corpus.job import JobContext
    from kernelsight.record.options import MIN_INTERVAL_NS

    interval_ns, limit_ns, deep_ns = map(units.parse_duration, (interval, timeout, deep_budget))
    for wrong, message in (
        (not MIN_INTERVAL_NS <= interval_ns <= COARSEST_NS, f"--interval must be from 2us to 20us, not {interval}."),
        (not 0 < limit_ns <= 24 * 3600e9, f"--timeout must be above 0 and at most 24h, not {timeout}."),
        (shard is not None and shards, "--shard I/N says how many shards there are. Leave --shards out."),
        (slurm and gpus, "Slurm chooses the GPUs. Leave --gpus out."),
        (sbatch and not slurm, "--sbatch needs --slurm."),
        (dry_run and build_only, "Give one of --dry-run and --build-only."),
    ):
        if wrong:
            raise InputError(message)
    only, count = (None, shards) if shard is None else plan.parse_shard(shard)
    options = dispatch.sbatch_options(sbatch or [])
    builds = builds or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kernelsight", "motifs")
    context = JobContext("cuda", builds.absolute(), kernelbench.absolute() if kernelbench else None)
    planned = plan.plan_shards(plan.choose_jobs(family or [], job or [], context, suffix), count)
    collection = Collection(folder, [one for one in planned if only in (None, one.number)], retry=retry)

    if dry_run:
        _show_plan(collection.plan(), as_json)
        return
    if build_only:
        built = collection.build(context, say)
        if as_json:
            print_json({"built": built, "errors": collection.summary()["errors"]})
        raise typer.Exit(collection.exit_code)
    if collection.pending():
        if slurm:
            dispatch.check_slurm()
            run = partial(dispatch.on_slurm, options=options)
        else:
            run = partial(dispatch.on_gpus, gpus=dispatch.choose_gpus(gpus))
        plan.check_torch(collection.pending())
        deep_s = None if no_deep else deep_ns / 1e9 / len(planned)
        processes = processes or min(max((os.cpu_count() or 1) * 3 // 4, 1), _MOST_PROCESSES)
        settings = plan.CollectSettings(folder.absolute(), context, interval_ns, limit_ns / 1e9, deep_s, processes)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with collection.claimed(), progress_line() as progress:
            collection.build(context, say)
            if pending := collection.pending():
                jobs = sum(len(one.jobs) for one in pending)
                say(f"Collecting {units.counted(jobs, 'job')} in {units.counted(len(pending), 'shard')}.")
                run(pending, settings, progress=progress, finished=partial(_finished, collection))
    _show_summary(collection.summary(), as_json)
    raise typer.Exit(collection.exit_code)


def _finished(collection: "Collection", shard: "ShardPlan", result: "Receipt | KernelSightError") -> None:
    collection.add(shard, result)
    if isinstance(result, KernelSightError):
        say(f"Shard {shard} did not finish. {result}")
    else:
        traces, failures = sum(result.traces.values()), len(result.failures)
        say(f"Shard {shard} has {units.counted(traces, 'trace')} and {units.counted(failures, 'failure')}.")


def _show_plan(jobs: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json({"jobs": jobs})
        return
    lines = (f"{job['shard']:<7} {job['state']:<9} {job['family']:<12} {job['name']}" for job in jobs)
    console = results()
    for line in lines:
        console.print(plain(line), soft_wrap=True)
    say(f"{units.counted(len(jobs), 'job')}, {sum(job['state'] == 'waiting' for job in jobs):,} of them waiting.")


def _show_summary(summary: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(summary)
        return
    console = results()
    if summary["traces"]:
        table = Table(box=None, pad_edge=False)
        table.add_column("Stage")
        for title in ("In all", "For each trace"):
            table.add_column(title, justify="right")
        for stage, seconds in {**summary["seconds"], "total": sum(summary["seconds"].values())}.items():
            table.add_row(stage, units.duration(seconds * 1e9), units.duration(seconds * 1e9 / summary["traces"]))
        console.print(table)
    lines = [*summary["warnings"], *(f"{job} failed. {why}" for job, why in summary["failures"].items())]
    for title in ("kernels", "jobs"):
        if counts := ", ".join(f"{count:,} {state}" for state, count in summary[title].items()):
            lines.append(f"{title.capitalize()}: {counts}.")
    if summary["kernels"].get("left"):
        lines.append("Some kernels were past --deep-budget. `corpus pack` fills in those that another shard measured.")
    if summary["jobs"]["failed"]:
        lines.append("--retry runs the failed jobs again. Their output is in the corpus's logs folder.")
    for line in lines:
        console.print(plain(line), soft_wrap=True)
