"""Faults that only one experiment tells from their neighbours, in a sum of two launches with a roomy workspace."""

import pytest

from kernelsight.debug.diagnose import diagnose

SOURCE = """
import torch
import triton
import triton.language as tl

SIZES = {"n": 320}

@triton.jit
def parts(X, W, Work, n, EVEN: tl.constexpr):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)
    if EVEN:
        x = tl.load(X + i)
    else:
        x = tl.load(X + i, mask=i < n, other=0)
    w = tl.load(W + i, mask=i < n, other=0)
    tl.store(Work + tl.program_id(0), tl.sum(x.to(tl.int32) * w))

@triton.jit
def total(Work, Out, count):
    j = tl.arange(0, 16)
    tl.store(Out, tl.sum(tl.load(Work + j, mask=j < count, other=0)))

def make_inputs(n):
    return tuple(torch.randint(1, 100, (2, n), dtype=torch.int8).unbind())

def run(x, w):
    n = len(x)
    count = triton.cdiv(n, 64)
    assert count <= 16
    work = torch.empty(16, dtype=torch.int32)
    out = torch.empty((), dtype=torch.int64)
    parts[(count,)](x.clone(), w.clone(), work, n, n % 64 == 0)
    total[(1,)](work, out, count)
    return out

def reference(x, w):
    return (x.long() * w.long()).sum()
"""
FAULTS = {
    "product in int8": ("x.to(tl.int32) * w", "x * w", "narrow-integer", "tl.store(Work"),
    "workspace in int16": ("dtype=torch.int32", "dtype=torch.int16", "narrow-integer", "work = "),
    "weak test of divisibility": ("n % 64", "n % 16", "out-of-bounds", "tl.load(X + i)"),
    "spare workspace read": (", mask=j < count, other=0", "", "uninitialised-read", "work = "),
    "count rounded down": ("triton.cdiv(n, 64)", "n // 64", "short-grid", "count = "),
    "tile's start left out": ("W + i", "W + tl.arange(0, 64)", "offset-left-out", "w = tl.load"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_first_finding_names_the_fault(name, tmp_path):
    right, wrong, kind, line = FAULTS[name]
    source = SOURCE.replace(right, wrong)
    (path := tmp_path / "case.py").write_text(source)
    result = diagnose(path)
    assert not result.ok
    assert result.findings[0].id == kind
    assert line in source.splitlines()[result.findings[0].line - 1]


def test_a_roomy_workspace_is_no_fault(tmp_path):
    (path := tmp_path / "case.py").write_text(SOURCE)
    result = diagnose(path)
    assert result.ok, result.findings
