"""What the recorded test programs import. RIG_LIBRARY is the real backend or the fake one."""

import ctypes
import os
import time
from contextlib import contextmanager
from pathlib import Path

library = ctypes.CDLL(os.environ["RIG_LIBRARY"])
library.rig_start.restype = ctypes.c_uint64
KERNELS = ("alpha", "beta", "delta")


def init(device=0):
    library.rig_init(device)


def reset():
    """Destroys the context. `init` makes another."""
    library.rig_reset()


def bad_launch(kernel="alpha"):
    """One that the driver refuses."""
    library.rig_bad_launch(KERNELS.index(kernel))


def fault():
    """As after a kernel's bad access, waiting for the GPU fails from now on. Only the stand-in has it."""
    library.rig_fault()


def launch(kernel="alpha", count=1, us=1, stream=0):
    for _ in range(count):
        library.rig_launch(KERNELS.index(kernel), ctypes.c_uint64(int(us * 1000)), stream)


def sync(stream=0):
    library.rig_sync(stream)


def grid(blocks):
    """Of the launches that follow."""
    library.rig_grid(blocks)


@contextmanager
def capture():
    library.rig_begin_capture()
    yield
    library.rig_end_capture()


def replay(count=1):
    """The graph that was captured last."""
    for _ in range(count):
        library.rig_replay()


def graph(replays):
    with capture():
        for kernel in KERNELS:
            launch(kernel)
    replay(replays)


def empty_graph():
    """Captures nothing, and replays it."""
    with capture():
        pass
    replay()


def mistime(count, start=0, end=0):
    """CUPTI gives these times to the next records. Only the stand-in has it."""
    library.rig_mistime(count, ctypes.c_uint64(start), ctypes.c_uint64(end))


def guest():
    """Loads another profiler, with the CUPTI that the program brings."""
    ctypes.CDLL(os.environ["RIG_CUPTI"], ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(os.environ["RIG_GUEST"])


def copy(size):
    library.rig_copy(ctypes.c_uint64(size))


def memset(size):
    library.rig_memset(ctypes.c_uint64(size))


def profiler(on):
    library.rig_profiler(on)


@contextmanager
def nvtx(name):
    library.rig_push(name.encode())
    yield
    library.rig_pop()


def keep_busy(kernel="alpha", seconds=60, until=None):
    """Launches until the time is up, or a file named `until` exists."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and not (until and Path(until).exists()):
        launch(kernel, 10, us=200)
        sync()


def tell(name):
    """Lets the test know how far the program has come."""
    Path(f"{name}.part").write_text(str(os.getpid()))
    Path(f"{name}.part").rename(name)


@contextmanager
def xla(title, payload=()):
    """A range of XLA's. `payload` has its entries' texts by their names."""
    texts = [text.encode() for entry in dict(payload).items() for text in entry]
    library.rig_push_xla(title.encode(), (ctypes.c_char_p * len(texts))(*texts), len(texts) // 2)
    yield
    library.rig_pop_in(b"TSL")


def add_node(kernel):
    """To the graph that is being captured, without a launch. Only the stand-in has it."""
    library.rig_add_node(KERNELS.index(kernel), ctypes.c_uint64(1000))
