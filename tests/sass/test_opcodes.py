import pytest

from kernelsight.sass import opcodes, table
from kernelsight.sass.mix import mix, shares, unknown_opcodes
from kernelsight.sass.opcodes import Flops
from sass.samples import instruction


@pytest.mark.parametrize(
    ("line", "category"),
    [
        ("BAR.SYNC 0x0", "barrier"),
        ("MEMBAR.SC.GPU", "fence"),
        ("DEPBAR.LE SB0, 0x0", "fence"),
        ("LDG.E R0, [R2]", "load-global"),
        ("LDGSTS.E.128 [R0], [R2]", "async-copy"),
        ("LDGDEPBAR", "fence"),
        ("RED.E.ADD [R2], R0", "atomic"),
        ("REDUX.SUM UR4, R0", "warp"),
        ("SHF.L.U32 R0, R0, 0x1, RZ", "integer"),
        ("SHFL.BFLY PT, R0, R0, 0x1, 0x1f", "warp"),
        ("IMAD R0, R1, R2, R3", "integer"),
        ("IMAD.MOV.U32 R0, RZ, RZ, R1", "move"),
        ("HFMA2 R0, R1, R2, R3", "fp16"),
        ("HFMA2.MMA R4, -RZ, RZ, 0, 0", "move"),
        ("HADD2.F32 R0, -RZ, R1.H0_H0", "conversion"),
        ("DFMA R0, R2, R4, R6", "fp64"),
        ("UTCHMMA gdesc[UR4], gdesc[UR6], tmem[UR8]", "tensor"),
        ("FFMA9 R0, R1, R2, R3", "unknown"),
    ],
)
def test_opcodes_are_looked_up_whole(line, category):
    assert opcodes.category(instruction(line)) == category


def test_no_opcode_is_in_two_rows():
    assert sum(len(row[2].split()) for row in table._ROWS) == len(table.OPCODES)


def test_unknown_opcodes_are_counted_and_named():
    code = list(map(instruction, ["FFMA R0, R1, R2, R3", "NEWBAR 0x0", "NEWBAR.X 0x1", "LDG.E R0, [R2]"]))
    assert list(mix(code).items()) == [("unknown", 2), ("fp32", 1), ("load-global", 1)]
    assert mix(code, [10, 1, 2, 0]) == {"fp32": 10, "unknown": 3}
    assert unknown_opcodes(code) == {"NEWBAR": 2}
    assert shares(mix(code)) == {"floating_point": 0.25, "integer": 0, "memory": 0.25, "control": 0, "other": 0.5}
    assert opcodes.pipe(code[1], "sm_90") == "unknown"


def test_consumer_chips_run_fp16_on_the_fma_pipe():
    half = instruction("HFMA2 R0, R1, R2, R3")
    assert [opcodes.pipe(half, arch) for arch in ("sm_80", "sm_86", None)] == ["fp16", "fma", "fp16"]


@pytest.mark.parametrize(
    ("line", "space", "size"),
    [
        ("LDG.E R0, [R2]", "global", 4),
        ("LDG.E.U8 R0, [R2]", "global", 1),
        ("LDG.E.LTC128B.64 R0, [R2]", "global", 8),
        ("STS.128 [R0], R4", "shared", 16),
        ("LDSM.16.M88.4 R0, [R2]", "shared", 16),
        ("REDG.E.ADD.F32x4.FTZ.RN [R2], R4", "global", 16),
        ("STL.S16 [R1], R0", "local", 2),
        ("IMAD.U32 R0, RZ, RZ, UR4", None, None),
    ],
)
def test_the_space_and_width_of_an_access(line, space, size):
    assert (opcodes.space(instruction(line)), opcodes.access_bytes(instruction(line))) == (space, size)


@pytest.mark.parametrize(
    ("line", "flops"),
    [
        ("FFMA R0, R1, R2, R3", Flops("fp32", 2)),
        ("HFMA2 R0, R1, R2, R3", Flops("fp16", 4)),
        ("HFMA2.MMA R4, -RZ, RZ, 0, 0", None),
        ("HMMA.16816.F32.BF16 R0, R4, R8, R0", Flops("tensor-fp16", 2 * 16 * 8 * 16, True)),
        ("HMMA.1688.F32.TF32 R0, R4, R8, R0", Flops("tensor-tf32", 2 * 16 * 8 * 8, True)),
        ("HGMMA.64x128x16.F32 R24, gdesc[UR4], R24", Flops("tensor-fp16", 2 * 64 * 128 * 16 // 4, True)),
        ("HGMMA.64x8x16.F16 RZ, gdesc[URZ], RZ, !UPT, gsb0", None),
    ],
)
def test_operations_of_an_instruction(line, flops):
    assert opcodes.flops(instruction(line)) == flops
