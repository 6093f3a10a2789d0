"""Kernels whose code and counts are written by hand, for cases whose right answer is known by construction."""

from dataclasses import dataclass, field

import kernelsight
from kernelsight.capture.deep import Deep
from kernelsight.core import metrics as names
from kernelsight.core.chips import Kernel
from made_up import Script

FILE, WARPS, US, GHZ = "/src/made_up.cu", 1_000_000, 1000, 2


@dataclass
class MadeUp:
    """Row n of `code` is line n of the source. It has an instruction, and the counts that differ from the usual."""

    code: list
    units: dict = field(default_factory=dict)
    metrics: dict = field(default_factory=dict)
    name: str = "made_up"
    threads: int = 256
    registers: int = 32
    shared: int = 0

    def rows(self):
        for row in [*self.code, "EXIT"]:
            text, counts = (row, {}) if isinstance(row, str) else row
            executed = counts.get("executed", WARPS)
            threads = counts.get("threads", 32 * executed)
            yield (
                text,
                {"executed": executed, "threads": threads, "working_threads": threads, "stall_selected": 2} | counts,
            )

    def listing(self):
        rows = (
            f'//## File "{FILE}", line {n + 1}\n/*{16 * n:04x}*/ {text} ;' for n, (text, _) in enumerate(self.rows())
        )
        return "\n".join([".target sm_90", f"Function : {self.name}", *rows])


def deepened(folder, *kernels):
    """A capture in which each kernel runs 10 times for a millisecond."""
    script, deep = Script(), Deep()
    for number, made in enumerate(kernels):
        shape = Kernel(made.name, (13_200, 1, 1), (made.threads, 1, 1), made.registers, made.shared, symbol=made.name)
        for _ in range(10):
            script.launch(shape, US)
        units = {
            names.UNITS[unit][0]: busy for unit, busy in ({"dram": 10, "issue": 10, "tensor": 0} | made.units).items()
        }
        metrics = {names.DURATION: 1000 * US, names.CLOCK: GHZ * 1e9, **dict.fromkeys(names.DRAM_BYTES, 1e8)}
        metrics |= units | made.metrics
        deep.metrics += (
            {"kernel": number, "metric": name, "unit": "", "value": value} for name, value in metrics.items()
        )
        deep.code.append({"kernel": number, "cubin": None, "listing": made.listing(), "missing": []})
        for n, (text, counts) in enumerate(made.rows()):
            deep.instructions += (
                {"kernel": number, "offset": 16 * n, "count": c, "value": v} for c, v in counts.items()
            )
            deep.sources.append({"file": FILE, "line": n + 1, "text": f"source of {text}"})
    script.capture().save(folder / "deep.ksight", deep=deep, overwrite=True)
    return kernelsight.load(folder / "deep.ksight")


def load(sectors=4, ideal=4, width=""):
    counts = {"sectors": sectors * WARPS, "ideal_sectors": ideal * WARPS}
    return f"LDG.E{width} R4, desc[UR4][R2.64]", counts


def use(reason="long_scoreboard", samples=1000, **counts):
    return "FADD R5, R4, R5", {f"stall_{reason}": samples, **counts}


def shared(wavefronts):
    return "LDS R4, [R0]", {"executed": 7 * WARPS, "wavefronts": 7 * wavefronts * WARPS, "ideal_wavefronts": 7 * WARPS}


def atomic(lanes):
    counts = {
        "executed": WARPS // 20,
        "threads": lanes * WARPS // 20,
        "sectors": WARPS // 20,
        "ideal_sectors": WARPS // 20,
    }
    return "REDG.E.ADD.F32 desc[UR4][R2.64], R5", counts


def branch(lanes):
    split = {"divergent_branches" if lanes < 32 else "uniform_branches": WARPS}
    return [("@P0 BRA 0x30", split), use("wait", executed=50 * WARPS, threads=50 * lanes * WARPS), "STG.E [R2.64], R5"]


TILE = [f"FFMA R{32 + 8 * i + j}, R{i + 8}, R{j + 16}, R{32 + 8 * i + j}" for i in range(4) for j in range(8)]
POLYNOMIAL = [f"FFMA R4, R4, R5, R{n + 8}" for n in range(32)]
WIDEN = ["MOV R4, R0", "F2F.F64.F32 R6, R4", ("DFMA R6, R6, UR6, R8", {"stall_math_pipe_throttle": 1000})]

# For each finding: its line, the kernel that has it, and its mended twin.
FAULTS = {
    "uncoalesced-access": (2, MadeUp([load(), load(32), use()], {"l1": 95}), MadeUp([load(), use()], {"dram": 88})),
    "bank-conflicts": (
        2,
        MadeUp([shared(1), shared(32), use("mio_throttle")], {"l1": 90}),
        MadeUp([shared(1), shared(1), use("mio_throttle")]),
    ),
    "register-spill": (2, MadeUp([load(), "LDL R4, [R1+0x8]", use()]), MadeUp([load(), "MOV R4, R9", use()])),
    "atomic-contention": (3, MadeUp([load(), use(), atomic(32)]), MadeUp([load(), use(), atomic(1)])),
    "narrow-loads": (1, MadeUp([load(1, 1, ".U8"), use()], {"dram": 25}), MadeUp([load(16, 16, ".128"), use()])),
    "divergence": (1, MadeUp(branch(8), {"issue": 80}), MadeUp(branch(32), {"issue": 80})),
    "low-occupancy": (2, MadeUp([load(), use()], threads=64, shared=49_152), MadeUp([load(), use()], threads=64)),
    "barrier-stalls": (
        3,
        MadeUp(["BAR.SYNC 0x0", use(samples=50), "BAR.SYNC 0x0", use("barrier")]),
        MadeUp(["BAR.SYNC 0x0", use(), "BAR.SYNC 0x0", use("barrier", 50)]),
    ),
    "accidental-fp64": (2, MadeUp(WIDEN, {"xu": 90, "fp64": 30}), MadeUp([WIDEN[0], WIDEN[2]], {"fp64": 90})),
    "no-tensor-cores": (
        1,
        MadeUp([(TILE[0], {"executed": 2 * WARPS}), *TILE[1:]], {"fma": 80, "issue": 90}),
        MadeUp(POLYNOMIAL, {"fma": 80, "issue": 90}),
    ),
}
