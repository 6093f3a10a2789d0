"""The native libraries against NVIDIA's real CUPTI, as far as that goes without a GPU. One process holds one CUPTI."""

import json
import re
import subprocess
import sys
from uuid import uuid4

import pytest

from kernelsight.record.cupti import CuptiError, Status, find_cupti
from kernelsight.record.denial import Host, explain
from kernelsight.record.native import library_path
from kernelsight.record.sampler import rest_after
from kernelsight.record.spool import Spool
from rig import HERE, OLD_CUPTI, headers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="recording needs Linux")

CHIPS = {"GA100": 13, "GA102": 13, "AD102": 13, "GH100": 13, "GB100": 13, "GB202": 11}


def cupti(release):
    if release == "13.0":
        return find_cupti(13)
    if not (paths := list(OLD_CUPTI.glob(f"{release}/**/libcupti.so.1?"))):
        pytest.skip(f"needs CUPTI {release}, which `make test` installs")
    return paths[0]


def python(source, *arguments):
    result = subprocess.run([sys.executable, "-c", source, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_native_core_was_built():
    assert library_path("collector").is_file() and library_path("sampler").is_file()


@pytest.mark.parametrize("release", ["12.8", "13.0"])
def test_each_architecture_has_a_set_that_fits_one_pass(release):
    source = """if True:
        import json, sys
        from kernelsight.record.cupti import Cupti
        from kernelsight.record.pm_sampling import one_pass_metrics
        cupti = Cupti(sys.argv[1])
        cupti.require_sampling()
        sets = {chip: one_pass_metrics(cupti, chip) for chip in sys.argv[2:]}
        passes = {chip: cupti.passes(chip, list(metrics.values())) for chip, metrics in sets.items()}
        stalls = [f"smsp__warps_issue_stalled_{why}.avg" for why in ("barrier", "wait", "long_scoreboard", "membar")]
        print(json.dumps([cupti.release, sets, passes, cupti.passes("GH100", [*sets["GH100"].values(), *stalls])]))
    """
    loaded, sets, passes, with_stalls = json.loads(python(source, cupti(release), *CHIPS))
    assert (loaded, passes) == (release, dict.fromkeys(CHIPS, 1))
    assert with_stalls > 1
    for chip, metrics in sets.items():
        assert metrics.keys() >= {"sm_active", "tensor", "dram_read", "dram_write", "occupancy", "fma"}
        assert len(metrics) >= CHIPS[chip]


@pytest.mark.parametrize(("release", "version"), [("12.0", 18), ("12.4", 22), ("12.8", 26), ("13.0", 130001)])
def test_the_collector_loads_cupti_and_finds_every_function_that_it_calls(tmp_path, release, version):
    spool = Spool.create(tmp_path / "spool", title="", counters=False, ops=False)
    source = """if True:
        import ctypes, pathlib, re, sys
        collector, spool, cupti = (argument.encode() for argument in sys.argv[1:])
        library = ctypes.CDLL(collector.decode())
        library.ks_start(spool, cupti, ctypes.c_size_t(1 << 20))
        library.ks_stop(ctypes.c_uint64(0))
        called = set(re.findall(rb"\\0(cupti[A-Z]\\w+)(?=\\0)", pathlib.Path(collector.decode()).read_bytes()))
        assert len(called) > 8, called
        print([name for name in called if not hasattr(ctypes.CDLL(cupti.decode()), name.decode())])
    """
    assert python(source, library_path("collector"), spool.path, cupti(release)) == "[]\n"
    [(process, state)] = spool.states()
    assert not any("older than" in text for text in process.strings().values())
    assert (state.cupti_version, state.finished) == (version, True)


def test_every_cupti_has_the_fields_that_are_read_in_the_same_places(tmp_path):
    work = "start end deviceId streamId correlationId graphId"
    shape = "name gridX gridY gridZ blockX blockY blockZ clusterX clusterY clusterZ registersPerThread"
    memory = "staticSharedMemory dynamicSharedMemory localMemoryPerThread"
    copy = f"{work} bytes copyKind srcKind dstKind"
    records = {"Kernel": f"{work} {shape} {memory}", "Memcpy": copy, "MemcpyPtoP": copy, "Memset": f"{work} bytes"}

    def places(include, types):
        fields = [(types[record], field) for record, names in records.items() for field in names.split()]
        lines = [
            f'printf("%zu %zu\\n", offsetof({kind}, {name}), sizeof((({kind}*)0)->{name}));' for kind, name in fields
        ]
        source = (
            "#include <cupti_activity.h>\n#include <stddef.h>\n#include <stdio.h>\nint main() {" + "".join(lines) + "}"
        )
        command = ["cc", "-xc", "-", f"-I{include}", f"-I{headers()}", "-o", tmp_path / "places"]
        subprocess.run(command, input=source, text=True, check=True)
        return subprocess.check_output([tmp_path / "places"], text=True).splitlines()

    def latest(text):
        return {
            record: f"CUpti_Activity{record}{max(map(int, re.findall(rf'CUpti_Activity{record}([0-9]+);', text)))}"
            for record in records
        }

    read = places(headers(), latest((HERE.parents[1] / "native/collector/activity.cpp").read_text()))
    assert len(read) == 47
    for release in ("12.0", "12.4", "12.8", "newest"):
        include = cupti(release).parents[1] / "include"
        assert places(include, latest((include / "cupti_activity.h").read_text())) == read, release


@pytest.mark.parametrize("release", ["12.8", "13.0", "newest"])
def test_cupti_has_every_function_that_the_libraries_call(release):
    code = b"".join(path.read_bytes() for path in (HERE.parents[1] / "native").rglob("*.cpp"))
    called = set(re.findall(rb"\bcupti[A-Z]\w+", code))
    assert len(called) > 30
    source = "import ctypes, sys; print([name for name in sys.argv[2:] if not hasattr(ctypes.CDLL(sys.argv[1]), name)])"
    assert python(source, cupti(release), *map(bytes.decode, called)) == "[]\n"


def test_the_library_behind_cupti_answers_as_cupti_does():
    source = """if True:
        import pathlib, sys
        from kernelsight.record.cupti import Cupti, Method, Nvperf
        metrics = ["dram__bytes_read.sum", "sm__throughput.avg.pct_of_peak_sustained_elapsed"]
        for catalog in (Cupti(sys.argv[1]), Nvperf(pathlib.Path(sys.argv[1]))):
            answers = [(catalog.base_metrics("GH100", way), catalog.passes("GH100", metrics, way)) for way in Method]
            print(sorted(catalog.chips()), answers)
    """
    through_cupti, direct = python(source, cupti("13.0")).splitlines()
    assert through_cupti == direct
    assert "dram__bytes_read" in direct


def test_an_hour_of_bursts_stays_small():
    elapsed, bursts = 0, 0
    while elapsed < 3600:
        bursts += 1
        elapsed += 0.25 + rest_after(bursts, 0.25)
    assert bursts < 1000
    assert rest_after(bursts, 0.25) < 15


@pytest.mark.parametrize(
    ("status", "files", "cause", "remedy"),
    [
        (Status.NO_PRIVILEGE, {}, "driver", "NVreg_RestrictProfilingToAdminUsers=0"),
        (Status.NO_PRIVILEGE, {".dockerenv": ""}, "container", "--cap-add SYS_ADMIN"),
        (Status.NO_PRIVILEGE, {".dockerenv": "", "proc/self/status": "CapEff:\t200000"}, "driver", "modprobe"),
        (Status.NO_PRIVILEGE, {"proc/driver/nvidia/params": "RmProfilingAdminOnly: 0"}, "sandbox", "administrator"),
        (Status.HARDWARE_BUSY, {"proc/812/comm": "nv-hostengine\n"}, "dcgm", "dcgmi profile --pause"),
        (Status.HARDWARE_BUSY, {"proc/812/comm": "python\n"}, "busy", "Nsight"),
        (Status.MIG, {}, "mig", "whole GPU"),
        (Status.VIRTUAL_GPU_NO_PRIVILEGE, {}, "virtual-gpu", "vGPU"),
    ],
)
def test_each_denial_has_its_own_fix(tmp_path, status, files, cause, remedy):
    for name, text in {"proc/driver/nvidia/params": "RmProfilingAdminOnly: 1", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    denial = explain(CuptiError(status, "refused"), Host.inspect(uuid4(), tmp_path))
    assert denial.cause == cause
    assert remedy in denial.remedy


@pytest.mark.alone
def test_doctor_on_a_working_machine(rig):
    result = rig.cli("doctor", "--json")
    checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
    assert (result.returncode, {check["status"] for check in checks.values()}) == (0, {"ok"})
    assert "tensor" in checks["GPU 0 metrics"]["metrics"]


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ({"FAKE_GPUS": "0"}, 3, "--gpus all"),
        ({"FAKE_SAMPLING_ERROR": "43"}, 0, "Ask an administrator"),
        ({"FAKE_CUPTI_VERSION": "22"}, 0, "pip install"),
        ({"KERNELSIGHT_CUPTI": "/no/such/libcupti.so"}, 3, "pip install"),
    ],
)
def test_doctor_gives_the_fix(fake, fault, code, words):
    result = fake.cli("doctor", env=fault)
    assert result.returncode == code
    assert words in " ".join(result.stdout.split())
