"""Runs `corpus collect` on the rig's own family."""

import subprocess

from rig import KERNELSIGHT


def start(rig, *flags, jobs="short", env=()):
    arguments = ["corpus", "collect", "out", "--family", "motifs", "--builds", "builds", "--json", "--processes", "1"]
    process = subprocess.Popen(
        [*KERNELSIGHT, *arguments, *map(str, flags)],
        cwd=rig.folder,
        env={**rig.environment, "RIG_JOBS": jobs, "FAKE_SAMPLING_GAPS": "gaps", **dict(env)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    rig.started.append(process)
    return process


def collect(rig, *flags, code=0, **options):
    return rig.finish(start(rig, *flags, **options), code)


def prepared(rig, kind="live"):
    """The job, process and GPU of each call of `prepare`."""
    rows = [line.split() for line in (rig.folder / "prepared").read_text().splitlines()]
    return [(job, int(pid), gpu) for job, pid, own, gpu in rows if own == kind]
