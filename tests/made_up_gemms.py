"""Writes small problems around GEMMs, generates their Triton files, and runs or compiles those."""

import textwrap
from dataclasses import dataclass

import torch

from kernelsight.optimize.generate import generate
from kernelsight.optimize.graph import trace
from kernelsight.problem.files import load_module, load_problem
from kernelsight.toolchain import interpreter
from kernelsight.toolchain.triton_compile import compile_launch, recording

PROBLEM = """\
import torch
import torch.nn.functional as F
from torch import nn
{top}

class Model(nn.Module):
    def __init__(self):
        super(Model, self).__init__()
{held}

    def forward(self, {names}):
{body}


def get_inputs():
    return [torch.randn(shape) for shape in {shapes}]
"""
# Of the largest result. Split dots keep 16 bits of each operand.
TOLERANCE = {torch.float32: 4e-5, torch.bfloat16: 1.2e-2, torch.float16: 2e-3}


@dataclass
class Case:
    problem: object
    traced: object
    dtype: torch.dtype

    def generated(self, strategy):
        """The notes and the model's class."""
        written = generate(self.traced, strategy)
        path = self.problem.path.with_name(f"new_{len(list(self.problem.path.parent.iterdir()))}.py")
        path.write_text(written.source)
        self.source, self.has_kernels, self.module = written.source, written.has_kernels, load_module(path)
        return " ".join(written.notes), self.module.ModelNew

    def check(self, strategy, device="cpu", change=None, fused=True):
        """Compares with fp64 on signed inputs and random parameters. Returns the notes."""
        notes, model_class = self.generated(strategy)
        torch.manual_seed(0)
        model, reference = model_class().to(device, self.dtype), self.problem.build().double()
        inputs = [tensor.to(device, self.dtype) for tensor in self.problem.get_inputs()]
        inputs = change(inputs) if change else inputs
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.normal_(std=parameter.shape[-1] ** -0.5 if parameter.dim() > 1 else 1)
            reference.load_state_dict(model.state_dict())
            expected = reference(*(tensor.cpu().double() for tensor in inputs))
            interpreter.install()
            try:
                result = model(*inputs)
            finally:
                interpreter.uninstall()
        assert result.dtype == self.dtype
        assert not self.has_kernels or ran_kernels(self.module) == fused
        limit = TOLERANCE[self.dtype] * expected.nan_to_num(0, 0, 0).abs().max().item()
        torch.testing.assert_close(result.cpu().double(), expected, atol=limit, rtol=0, equal_nan=True)
        return notes

    def launches(self, strategy):
        """One for each configuration of each kernel. Nothing is allocated."""
        _, model_class = self.generated(strategy)
        with torch.device("meta"), torch.no_grad(), recording() as launches:
            model_class().to(self.dtype)(*(tensor.to(self.dtype) for tensor in self.problem.get_inputs()))
        return launches


def ran_kernels(module):
    """Whether a generated file has run its kernels since this was last asked."""
    routes = set(module.guard.routes.values())
    module.guard.routes.clear()
    return bool(routes - {"plain"})


def problem_text(body, held, shapes, top=""):
    body, held = (textwrap.indent(text, " " * 8) for text in (body, held))
    return PROBLEM.format(top=top, held=held, names=", ".join(shapes), body=body, shapes=list(shapes.values()))


def case(folder, body, held="pass", dtype=torch.float32, **shapes):
    """`body` is the forward pass on one line, and `shapes` gives each of its inputs."""
    path = folder / "problem.py"
    path.write_text(problem_text(body, held, shapes))
    problem = load_problem(path)
    return Case(problem, trace(problem, dtype), dtype)


def assert_suits_hopper(launch, descriptors=True):
    compiled = compile_launch(launch)
    assert "wgmma.mma_async" in compiled.ptx
    assert ("cp.async.bulk.tensor" in compiled.ptx) == descriptors
    assert launch.has_allocator or not compiled.scratch_bytes
    assert compiled.spill_bytes == 0
    assert compiled.shared_bytes <= 227 * 1024
