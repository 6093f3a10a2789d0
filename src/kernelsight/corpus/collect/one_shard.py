"""Collects one shard, on the only GPU that this process sees."""

import hashlib
import tempfile
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from kernelsight.core import units
from kernelsight.core.progress import Progress
from kernelsight.corpus.collect.cutting import Background, cut, write
from kernelsight.corpus.collect.live_pass import LivePass, RecordedRun
from kernelsight.corpus.collect.plan import CollectSettings, ShardPlan
from kernelsight.corpus.collect.receipt import Receipt, log_of
from kernelsight.corpus.store import SUFFIX
from kernelsight.record.spool import Spool

MOST_BYTES = 8_000_000
MOST_SECONDS = 8 * 60


def collect_shard(shard: ShardPlan, settings: CollectSettings, progress: Progress) -> Receipt:
    """Writes the shard and its receipt. If it is interrupted, they hold the jobs that lack nothing."""
    jobs_hash = hashlib.sha256("\n".join(job.name for job in shard.jobs).encode()).hexdigest()[:8]
    receipt = Receipt(f"{shard.number:02}-of-{shard.of:02}-{jobs_hash}{SUFFIX}")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kernelsight-")))
        spool = Spool.create(scratch / "spool", title=f"shard {shard}", counters=True, ops=True)
        # The deep passes need every job's kernels at once.
        is_deep = settings.deep_s is not None
        background = None if is_deep else stack.enter_context(closing(Background(spool, settings, receipt)))
        live = LivePass(spool, settings, receipt, log_of(settings.folder, receipt))
        runs, stop = list[RecordedRun](), None
        try:
            live.run(shard.jobs, runs, progress, background.catch_up if background else lambda _: None)
        except SystemExit as interruption:
            runs = [run for run in runs if background or not run.job.deep]
            if not runs:
                raise
            if background:
                background.catch_up(runs)
            stop, settings = interruption, replace(settings, deep_s=None)
        with receipt.timing("traces"):
            if background:
                background.finish()
            else:
                write(settings.folder, cut(spool, runs, settings, receipt, progress), receipt)
    size, seconds = (settings.folder / receipt.file).stat().st_size, sum(receipt.seconds.values())
    if size > MOST_BYTES or seconds > MOST_SECONDS:
        receipt.warnings.append(
            f"Shard {shard} took {units.size(size)} and {seconds:.0f} s. --shards makes smaller ones."
        )
    receipt.save(settings.folder)
    if stop:
        raise stop
    return receipt
