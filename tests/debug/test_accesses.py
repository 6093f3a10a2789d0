"""Each kernel is correct unless its `FAULT` says otherwise. A comment names the finding that a line should get."""

import linecache
import resource

import pytest

pytest.importorskip("triton")

import torch
import triton
import triton.language as tl

from kernelsight.debug.accesses import overflows, shadow, watching
from kernelsight.toolchain import interpreter


@pytest.fixture(scope="module", autouse=True)
def interpreted():
    torch.manual_seed(0)
    interpreter.install()
    yield
    interpreter.uninstall()


def found(run, inputs, expected, **options):
    with watching(inputs) as watch:
        try:
            output = run(*inputs)
        except interpreter.OutOfBounds:
            output = None
    wrong = None if output is None else ~torch.isclose(output, expected, atol=1e-4, rtol=1e-4)
    return [one for one in watch.diagnoses(output, wrong, **options) if one.standing != "limit"]


def named(finding):
    return finding.id in linecache.getline(finding.file, finding.line).partition("#")[2]


def expect(findings, id):
    assert [one.id for one in findings[:1]] == ([id] if id else [])
    assert not id or named(findings[0])


@triton.jit
def row_sums(x, out, rows, cols, pitch, FAULT: tl.constexpr):
    row, col = tl.program_id(0), tl.arange(0, 16)
    if FAULT == "row-overrun":
        values = tl.load(x + row * pitch + col, row * cols + col < rows * cols, 0.0)  # row-overrun
    elif FAULT == "missing-other":
        values = tl.load(x + row * pitch + col, col < cols)  # missing-other
    elif FAULT == "one too many":
        inside = col <= cols  # out-of-bounds
        values = tl.load(x + row * pitch + col, inside, 0.0)
    elif FAULT == "wrong-stride":
        start = row * rows  # wrong-stride
        values = tl.load(x + start + col, col < cols, 0.0)
    elif FAULT == "stride-ignored":
        values = tl.load(x + row * cols + col, col < cols, 0.0)  # stride-ignored
    elif FAULT == "axes-swapped":
        values = tl.load(x + row * pitch + col, col < rows, 0.0)  # axes-swapped
    else:
        values = tl.where(col < cols, tl.load(x + row * pitch + col, col < cols), 0.0)
    tl.store(out + row, tl.sum(values))


def summed(x, fault=None):
    out = torch.empty(len(x))
    row_sums[(len(x),)](x, out, *x.shape, x.stride(0), fault)
    return out


@pytest.mark.parametrize("fault", [None, "row-overrun", "missing-other", "wrong-stride", "axes-swapped"])
def test_rows(fault):
    x = torch.randn(7, 11)
    expect(found(lambda x: summed(x, fault), [x], x.sum(1)), fault)


@pytest.mark.parametrize(
    ("fault", "id"), [(None, None), ("one too many", "out-of-bounds"), ("stride-ignored", "stride-ignored")]
)
def test_a_slice_whose_storage_hides_the_overrun(fault, id):
    x = torch.randn(7, 20)[:, :11]
    expect(found(lambda x: summed(x, fault), [x], x.sum(1)), id)


def test_undefined_lanes_that_happen_to_be_zero_are_latent_even_behind_torch():
    x = torch.randn(7, 11)
    (finding,) = found(lambda x: summed(x, "missing-other").double().sum().float(), [x], x.sum())
    assert (finding.id, finding.standing) == ("missing-other", "latent")


@triton.jit
def copy_tile(x, out, rows, cols, FAULT: tl.constexpr):
    row, col = tl.program_id(0) * 8 + tl.arange(0, 8)[:, None], tl.arange(0, 16)[None, :]
    if FAULT == "mask-wrong-axis":
        mask = (row < cols) & (col < cols)  # mask-wrong-axis
    elif FAULT == "mask-too-tight":
        mask = (row < rows) & (col < cols - 1)  # mask-too-tight
    else:
        mask = (row < rows) & (col < cols)
    tl.store(out + row * cols + col, tl.load(x + row * cols + col, mask), mask)


@pytest.mark.parametrize("fault", [None, "mask-wrong-axis", "mask-too-tight", "short-grid"])
@pytest.mark.parametrize("allocate", [torch.empty_like, torch.zeros_like])
def test_tiles(fault, allocate):
    def run(x):
        out = allocate(x)
        tiles = len(x) // 8 + (fault != "short-grid")  # short-grid
        grid = (tiles,)
        copy_tile[grid](x, out, *x.shape, fault)
        return out

    x = torch.randn(10, 13)
    expect(found(run, [x], x), fault)


@triton.jit
def total(x, out, parts, lock, HOW: tl.constexpr):
    pid = tl.program_id(0)
    value = tl.load(x + pid)
    if HOW == "last one sums":
        tl.store(parts + pid, value)
        if tl.atomic_add(lock, 1) == 7:
            tl.store(out, tl.sum(tl.load(parts + tl.arange(0, 8))))
    elif HOW == "in turn":
        while tl.load(lock, volatile=True) != pid:
            pass
        tl.store(out, tl.load(out) + value)
        tl.store(lock, pid + 1)
    elif HOW == "no barrier":
        tl.atomic_max(out, value)
        tl.store(parts + pid, value / tl.load(out))  # read-write-race
    elif HOW == "barrier":
        tl.atomic_add(out, value)
        tl.atomic_add(lock, 1)
        while tl.load(lock, volatile=True) < 8:
            pass
        tl.store(parts + pid, value / tl.load(out))
    elif HOW == "cleared by the first":
        if pid == 0:
            tl.store(out, 0.0)  # write-write-race
        tl.atomic_add(out, value)
    else:
        mine = lock + pid % 2 if HOW == "two locks" else lock
        while tl.atomic_cas(mine, 0, 1) == 1:
            pass
        if HOW == "released early":
            tl.atomic_xchg(mine, 0)
        tl.store(out, tl.load(out) + value)  # lost-update
        if HOW == "released by a store":
            tl.store(mine, 0)
        elif HOW != "released early":
            tl.atomic_xchg(mine, 0)


@pytest.mark.parametrize(
    ("how", "id"),
    [
        *((how, None) for how in ("lock", "released by a store", "last one sums", "in turn", "barrier")),
        ("no barrier", "read-write-race"),
        ("two locks", "lost-update"),
        ("released early", "lost-update"),
        ("cleared by the first", "write-write-race"),
    ],
)
def test_only_real_ordering_excuses_sharing(how, id):
    def run(x):
        out = torch.tensor([0.0])
        total[(8,)](x, out, torch.empty(8), torch.zeros(2, dtype=torch.int32), how)
        return out

    x = torch.randn(8)
    expect(found(run, [x], x.sum()), id)


@triton.jit
def scatter(x, index, out, HOW: tl.constexpr):
    at = tl.program_id(0) * 16 + tl.arange(0, 16)
    target, value = out + tl.load(index + at), tl.load(x + at)
    if HOW == "atomic":
        tl.atomic_add(target, value)
    elif HOW == "same value":
        tl.store(target, 1.0)
    else:
        tl.store(target, value)  # write-write-race


@pytest.mark.parametrize(
    ("how", "programs", "id"), [("atomic", 2, None), ("same value", 2, None), ("store", 1, "write-write-race")]
)
def test_scatters(how, programs, id):
    def run(x, index):
        out = torch.empty(4).zero_()
        scatter[(programs,)](x, index, out, how)
        return out

    x, index = torch.randn(32), torch.arange(32) % 4
    expected = torch.ones(4) if how == "same value" else torch.zeros(4).index_add(0, index, x)
    expect(found(run, [x, index], expected), id)


@triton.jit
def double(x, out, n, WIDE: tl.constexpr = False):
    pid = tl.program_id(0).to(tl.int64) if WIDE else tl.program_id(0)
    at = pid * 1024 + tl.arange(0, 1024)  # int32-overflow int32-limit
    tl.store(out + at, 2 * tl.load(x + at, at < n), at < n)  # input-changed


def doubled(x, out=None, wide=False):
    out = torch.empty_like(x) if out is None else out
    double[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), wide)
    return out


@pytest.mark.parametrize(("may_change", "id"), [(None, None), ([0], None), ([], "input-changed")])
def test_work_in_place_is_a_fault_only_if_the_reference_does_not(may_change, id):
    x = torch.randn(30, 70)
    expect(found(lambda x: doubled(x, x), [x], 2 * x, may_change=may_change), id)


def test_what_torch_writes_counts_and_what_it_leaves_does_not():
    def run(x, filled):
        workspace = torch.empty(8)  # uninitialised-read
        workspace[:filled] = x[:filled]
        return doubled(workspace)

    x = torch.randn(8)
    expect(found(run, [x, 8], 2 * x), None)
    expect(found(run, [x, 7], 2 * x), "uninitialised-read")
    expect(found(lambda: doubled(torch.empty(8).uniform_(1, 1)), [], torch.full((8,), 2.0)), None)


def test_a_far_limit_says_where_it_starts():
    x = torch.randn(4096)
    with watching([x]) as watch:
        out = doubled(x)
    (limit,) = watch.diagnoses(out)
    assert (limit.standing, named(limit)) == ("limit", True)
    assert limit.evidence["overflows_at_elements"] == pytest.approx(2**31, rel=0.01)
    assert (watch.tiles, [launch.grid for launch in watch.launches]) == ([1024], [(4, 1, 1)])


def test_overflow_is_found_without_the_memory():
    def standings(n, wide=False):
        findings = overflows(lambda: [torch.randn(n).half()], lambda x: doubled(x, wide=wide))
        assert all(map(named, findings))
        return [finding.standing for finding in findings]

    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert standings(2**31 + 5000) == ["cause"]
    assert standings(2**31 - 5000) == ["latent"]
    assert standings(2**28) == ["limit"]
    assert standings(2**31 + 5000, wide=True) == []
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 400_000


def test_wrong_elements_lead_back_through_torch_to_the_first_launch():
    x = torch.randn(7, 11)
    with watching([x]) as watch:
        doubled(torch.randn(5))
        out = summed(doubled(x) + 1)
    lines = watch.lines_behind(out, torch.arange(7) == 3)
    assert [(one.launch, one.kind) for one in lines] == [(2, "store"), (2, "load"), (1, "store"), (1, "load")]
    assert watch.lines_behind(out, torch.zeros(7, dtype=torch.bool)) == []


def test_what_is_too_large_to_follow_is_not_called_clean(monkeypatch):
    monkeypatch.setattr(shadow, "BUDGET", 100)
    x = torch.randn(200)
    with watching([x]) as watch:
        assert torch.equal(doubled(x), 2 * x)
    assert any("`out`" in line for line in watch.not_checked)
