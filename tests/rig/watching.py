"""Runs `kernelsight watch` through pipes, or in a terminal whose screen is emulated."""

import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import termios

import pyte

from rig import HERE, KERNELSIGHT, wait_for

WATCH = [*KERNELSIGHT, "watch", "--every", "100ms"]


def add_nvml(rig):
    """The stand-in, in the rig's folder."""
    flags = ["-shared", "-fPIC", "-o", rig.folder / "libnvidia-ml.so.1"]
    subprocess.run(["c++", *flags, HERE / "fake_nvml.cpp"], check=True)
    rig.environment["LD_LIBRARY_PATH"] += f":{rig.folder}"


def start(rig, *flags, env=(), **streams):
    streams = streams or {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = {name: value for name, value in rig.environment.items() if name not in ("COLUMNS", "LINES")}
    options = {"cwd": rig.folder, "env": {**environment, **dict(env)}, "text": True, "start_new_session": True}
    rig.started.append(process := subprocess.Popen([*WATCH, *map(str, flags)], **options, **streams))
    return process


def until(process, condition):
    """The first JSON line whose GPUs meet the condition."""

    def following():
        line = process.stdout.readline()
        assert line, process.stderr.read()
        return condition(*(record := json.loads(line))["gpus"]) and record

    return wait_for(following, "a line")


class Terminal:
    def __init__(self, rig, *flags, env=(), columns=100, rows=30):
        self._master, self.slave = pty.openpty()
        self.screen, self.raw = pyte.Screen(columns, rows), b""
        self._stream = pyte.ByteStream(self.screen)
        self.resize(columns, rows)
        self.settings = termios.tcgetattr(self.slave)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        env = {"TERM": "xterm-256color", "PYTHONUTF8": "1", **dict(env)}
        self.process = start(rig, *flags, env=env, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY), **streams)

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self._master, keys.encode())

    def lines(self):
        while select.select([self._master], [], [], 0.02)[0]:
            self.raw += (data := os.read(self._master, 1 << 16))
            self._stream.feed(data)
        return [line.rstrip() for line in self.screen.display]

    def when(self, condition):
        def met():
            ended, lines = self.process.poll() is not None, self.lines()
            assert condition(lines) or not ended, "\n".join(lines)
            return condition(lines) and lines

        return wait_for(met, "the screen")

    def shows(self, text):
        return self.when(lambda lines: text in " ".join(lines))

    def is_restored(self):
        last = self.raw.rfind
        same = termios.tcgetattr(self.slave) == self.settings
        return same and last(b"\x1b[?1049l") > last(b"\x1b[?1049h") and last(b"\x1b[?25h") > last(b"\x1b[?25l")
