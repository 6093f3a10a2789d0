"""Addresses and coverage at sizes that nothing here could run."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from kernelsight.problem.addresses import AddressTracker, batches, spans
from kernelsight.toolchain import interpreter
from kernelsight.toolchain.interpreter import hooks
from kernelsight.toolchain.triton.fake_gpu import pretend_gpu


@triton.jit
def flat(x, y, n, WIDE: tl.constexpr, BLOCK: tl.constexpr):
    program = tl.program_id(0).to(tl.int64) if WIDE else tl.program_id(0)
    at = program * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < n), at < n)


@triton.jit
def persistent(x, y, rows, cols, skipped, BLOCK: tl.constexpr):
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        if row != skipped:
            start = 0
            while start < cols:
                at = start + tl.arange(0, BLOCK)
                tl.store(y + row * cols + at, tl.load(x + row * cols + at, at < cols), at < cols)
                start += BLOCK


@triton.jit
def transposed(x, y, rows, cols, last, BLOCK: tl.constexpr):
    if tl.program_id(0) > last:
        return
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row, col = at // cols, at % cols
    tl.store(y + col * rows + row, tl.load(x + at, row < rows), row < rows)


@triton.jit
def gather(x, places, y, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + tl.load(places + at)))


def tracked(shape, launch):
    """The tracker, and how many elements of the output are never written."""
    installed = hooks._installed
    try:
        with pretend_gpu(), (tracker := AddressTracker()).tracking(0):
            x, y = torch.zeros(shape), torch.empty(shape)
            launch(x, y)
    finally:
        if not installed:
            interpreter.uninstall()
    found = tracker.unwritten(y)
    return tracker, found.count if found else 0


@pytest.mark.parametrize(("programs", "unwritten"), [(2**18 + 1, 0), (2**18, 5), (65535, 2**32 + 5 - 65535 * 2**14)])
def test_every_program_counts(programs, unwritten):
    count = 2**32 + 5
    tracker, found = tracked(count, lambda x, y: flat[(programs,)](x, y, count, True, 2**14))
    assert (found, tracker.gaps, tracker.kernels) == (unwritten, [], ["flat"])


def test_an_index_that_overflows_32_bits():
    with pytest.raises(interpreter.OutOfBounds, match=r"program 131,072 reads element -2,147,483,648 .* overflowed"):
        tracked(2**32, lambda x, y: flat[(2**18,)](x, y, 2**32, False, 2**14))


@pytest.mark.parametrize(("skipped", "unwritten"), [(-1, 0), (777, 5000)])
def test_loops_and_branches_that_differ_by_program(skipped, unwritten):
    _, found = tracked((1000, 5000), lambda x, y: persistent[(132,)](x, y, 1000, 5000, skipped, 1024))
    assert found == unwritten


@pytest.mark.parametrize(("last", "unwritten"), [(10_000, 0), (99, 300 * 501 - 100 * 128)])
def test_addresses_that_are_no_sum_of_a_program_and_a_lane(monkeypatch, last, unwritten):
    monkeypatch.setattr(batches, "LANES", 2**14)
    _, found = tracked((300, 501), lambda x, y: transposed[(triton.cdiv(300 * 501, 128),)](x, y, 300, 501, last, 128))
    assert found == unwritten


@pytest.mark.parametrize("fill", ["zero_", "normal_", "bernoulli_", "exponential_", "random_"])
def test_what_pytorch_writes_counts_too(fill):
    def launch(x, y):
        flat[(1,)](x, y, 64, True, 64)
        getattr(y[100:], fill)()

    assert tracked(2**30, launch)[1] == 36


def test_what_depends_on_data_is_a_gap_and_no_fault():
    tracker, found = tracked(64, lambda x, y: gather[(1,)](x, x.int(), y, 64))
    assert found == 0 and "depends on values" in str(tracker.gaps[0])


def test_scratch_that_is_read_before_it_is_all_written_is_a_gap():
    def launch(x, y):
        scratch = torch.empty_like(x)
        flat[(1,)](x, scratch, 128, True, 64)
        flat[(2,)](scratch, y, 128, True, 64)

    tracker, found = tracked(128, launch)
    assert found == 0 and "nothing has written" in str(tracker.gaps[0])


def test_spans_agree_with_a_plain_set():
    chooser = np.random.default_rng(0)
    for _ in range(20):
        held, written, asked = spans.Spans(), chooser.integers(200, size=(3, 40)), chooser.integers(200, size=60)
        for part in written:
            held.add(*spans.of_elements(part * 4, 4))
        assert held.lacking(*spans.of_elements(asked * 4, 4)) == 4 * len(set(asked) - set(written.flat))
