"""Tensors between the judge's workers. Host memory stands in for the GPU's, except in the test that needs one."""

import ctypes

import pytest
import torch

from kernelsight.core.errors import MachineError
from kernelsight.optimize.judge import transport
from kernelsight.optimize.judge.messages import INPUTS, OUTPUTS, CheckCase
from kernelsight.optimize.judge.session import BenchSession
from kernelsight.optimize.judge.transport import LARGE, TensorTransport
from kernelsight.optimize.judge.verdict import Settings
from kernelsight.problem.device import Device


@pytest.fixture
def memory(monkeypatch):
    class HostMemory:
        free, isolated, published = 1 << 40, False, {}

        def room(self):
            return self.free

        def publish(self, source, size):
            data = ctypes.string_at(source, size)
            self.published[str(id(data))] = data
            return str(id(data))

        def withdraw(self, handle):
            del self.published[handle]

        def fetch(self, handle, target, size):
            if self.isolated:
                raise MachineError("It is not allowed.")
            ctypes.memmove(target, self.published[handle], size)

    monkeypatch.setattr(transport, "GpuMemory", HostMemory)
    return HostMemory


@pytest.fixture
def pair(tmp_path):
    return TensorTransport(tmp_path, Device("cpu")), TensorTransport(tmp_path, Device("cpu"))


def test_a_large_tensor_keeps_its_layout_and_stays_out_of_the_file(memory, pair, tmp_path):
    sender, receiver = pair
    assert sender.offer() and receiver.accept()
    large = torch.randn(2048, 2048).bfloat16()[3:, ::2].T
    for _ in range(2):
        sender.send([{"a": torch.ones(3), "b": large}, 7], "x")
    named, number = receiver.receive("x")
    assert number == 7 and torch.equal(named["a"], torch.ones(3))
    assert torch.equal(named["b"], large) and named["b"].stride() == large.stride()
    assert (tmp_path / "x").stat().st_size < 10_000
    assert len(memory.published) == 2, "the probe, and the later of the two"


def test_a_gpu_that_is_short_of_room_is_spared(memory, pair, tmp_path):
    sender, receiver = pair
    assert sender.offer() and receiver.accept()
    memory.free = 2 * LARGE
    sender.send(large := torch.randn(LARGE // 4), "x")
    assert torch.equal(receiver.receive("x"), large)
    assert (tmp_path / "x").stat().st_size > LARGE


def test_workers_that_cannot_share_memory_use_files(memory, pair):
    sender, receiver = pair
    memory.isolated = True
    assert sender.offer() and not receiver.accept()
    receiver.send(large := torch.randn(LARGE), "x")
    assert torch.equal(sender.receive("x"), large)


@pytest.mark.gpu
@pytest.mark.parametrize(("factor", "right"), [(2, True), (3, False)])
def test_on_a_gpu(tmp_path, factor, right):
    text = "import torch\nclass Model(torch.nn.Module):\n def forward(self, x): return {} * x\n"
    for name, times in (("baseline", 2), ("candidate", factor)):
        (tmp_path / f"{name}.py").write_text(text.format(times) + "def get_inputs(): return [torch.rand(2**24)]")
    with BenchSession(
        tmp_path / "baseline.py", tmp_path / "candidate.py", tmp_path, Settings(device="cuda"), 0
    ) as session:
        session.load_baseline()
        session.load_candidate()
        session.share_state("none")
        session.prepare(CheckCase(""))
        assert session.attempt(CheckCase("")).outcome.ok == right
    assert all((tmp_path / name).stat().st_size < 10_000 for name in (INPUTS, OUTPUTS))
