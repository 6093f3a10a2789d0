"""A real Slurm cluster of one node, with its own files, key and ports, which talks over loopback."""

import getpass
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rig import wait_for

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun", "squeue", "scancel", "sinfo")

_CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 Gres=gpu:1
PartitionName=gpu Nodes=localhost Default=YES State=UP
"""


def find(program):
    return shutil.which(program) or shutil.which(program, path="/usr/sbin")


@contextmanager
def cluster():
    """Gives the environment in which Slurm's commands reach it."""
    with ExitStack() as stack:
        # A socket's path must be short.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(_CONFIG.format(folder=folder, user=getpass.getuser(), ports=_free_ports()))
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null\n")
        (folder / "key").write_bytes(secrets.token_bytes(128))
        (folder / "key").chmod(0o600)
        own = {"SLURM_CONF": str(folder / "slurm.conf")}
        environment = {**os.environ, **own}

        def start(program, *arguments):
            log = stack.enter_context((folder / f"{program}.log").open("wb"))
            daemon = subprocess.Popen(
                [find(program), *arguments], env=environment, stdout=log, stderr=log, start_new_session=True
            )
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)
            return lambda: daemon.poll() is None or _fail(folder / f"{program}.log")

        def ask(*command):
            return subprocess.run(command, env=environment, capture_output=True, text=True).stdout.strip()

        files = {"key-file": "key", "socket": "munge.socket", "pid-file": "munge.pid", "seed-file": "seed"}
        munge = start("munged", "--foreground", *(f"--{flag}={folder / name}" for flag, name in files.items()))
        wait_for(lambda: munge() and (folder / "munge.socket").exists(), "munged")
        controller = start("slurmctld", "-D")
        node = start("slurmd", "-D", "-N", "localhost")
        wait_for(lambda: controller() and node() and ask("sinfo", "-h", "-o", "%T") == "idle", "the node")
        stack.callback(wait_for, lambda: not ask("squeue", "-h"), "the queue to empty")
        stack.callback(ask, "scancel", "--partition=gpu")
        yield own


def _free_ports():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


def _fail(log):
    raise AssertionError(log.read_text())
