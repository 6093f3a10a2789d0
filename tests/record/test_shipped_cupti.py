"""The CUPTI that is installed with the collector traces in place of a program's earlier one."""

import re
import shutil
import subprocess

import pytest

from kernelsight.record.native import library_path
from kernelsight.record.spool import Spool
from rig import HERE


def test_it_is_installed_with_its_licence():
    folder = library_path("collector").with_name("cupti")
    assert (folder / "libcupti.so.13").stat().st_size > 1 << 20
    assert "NVIDIA" in (folder / "LICENSE").read_text()


@pytest.mark.parametrize(
    ("version", "environment", "is_replaced"),
    [
        (130001, {}, True),
        (26, {}, True),
        (130600, {}, False),
        (28, {"FAKE_DRIVER_VERSION": "12080"}, False),
        (130001, {"FAKE_TAKEN": "1"}, False),
        (130001, {"KERNELSIGHT_CUPTI": "./libcupti.so.13"}, False),
    ],
    ids=["13.0", "12.8", "a later one", "an old driver", "one that is attached", "the user's choice"],
)
def test_the_programs_own_calls_follow(fake, fake_library, guest_library, version, environment, is_replaced):
    """The stand-in is ours here. The program's does nothing, so its profiler sees kernels only if it is replaced."""
    names = set(re.findall(r"^CUptiResult (cupti\w+)", (HERE / "fake.cpp").read_text(), re.M)) - {"cuptiGetVersion"}
    source = f"int cuptiGetVersion(int* version) {{ *version = {version}; return 0; }}"
    source += "".join(f"int {name}() {{ return 0; }}" for name in names)
    flags = ["-shared", "-fPIC", "-Wl,--hash-style=both,-soname,libcupti.so.13", "-xc", "-", "-o", "libcupti.so.13"]
    subprocess.run(["cc", *flags], input=source, text=True, cwd=fake.folder, check=True)
    shutil.copy(library_path("collector"), fake.folder / "collector.so")
    (fake.folder / "cupti").mkdir()
    (fake.folder / "cupti" / "libcupti.so.13").symlink_to(fake_library)
    spool = Spool.create(fake.spool, title="", counters=False, ops=False)
    spool.set_gate(True)
    fake.environment |= {"KERNELSIGHT_CUPTI": "", "FAKE_CUPTI_VERSION": "130500", **environment}
    fake.environment |= {"RIG_CUPTI": "./libcupti.so.13", "RIG_GUEST": str(guest_library)}

    output = fake.python("""
        import ctypes
        guest, collector = gpu.guest(), ctypes.CDLL("./collector.so")
        gpu.init()
        collector.ks_start(b"run.ksight.spool", b"./libcupti.so.13", ctypes.c_size_t(1 << 20))
        gpu.launch("alpha", 5)
        guest.guest_start()
        gpu.launch("delta", 3)
        gpu.sync()
        ctypes.CDLL("libcupti.so.13").cuptiGetVersion(ctypes.byref(version := ctypes.c_uint32()))
        print(guest.guest_stop(False), version.value)
        collector.ks_stop(ctypes.c_uint64(0))
    """)

    [(process, state)] = spool.states()
    assert output.split() == (["3", "130500"] if is_replaced else ["0", str(version)])
    assert state.cupti_version == int(output.split()[1])
    # Counters need the libraries that lie beside the program's.
    assert state.cupti_path.rstrip(b"\0") == b"./libcupti.so.13"
    assert any("Another profiler" in text for text in process.strings().values())
