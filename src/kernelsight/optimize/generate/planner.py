"""Offers each node of the graph to the patterns, and lists the strategies worth trying."""

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node

from kernelsight.optimize.generate import attention, gemm
from kernelsight.optimize.generate.codegen.guard import guard_statement
from kernelsight.optimize.generate.codegen.model_file import ModelFile
from kernelsight.optimize.generate.codegen.program import Program
from kernelsight.optimize.generate.codegen.text import attribute_path
from kernelsight.optimize.generate.losses import with_losses_written_out
from kernelsight.optimize.generate.nodes import is_float
from kernelsight.optimize.generate.ops import convolutions, elementwise, norms, pooling, reductions, scans
from kernelsight.optimize.generate.ops.fallback import Unprintable, leave_to_torch, literal
from kernelsight.optimize.generate.strategy import Strategy
from kernelsight.optimize.graph.operators import draws
from kernelsight.optimize.graph.reads import Reads, reads_of
from kernelsight.optimize.graph.tracing import WRITTEN_CONSTANT, Traced, has_effect, mutates, tensors
from kernelsight.optimize.proposers.builtin import NO_KERNEL

PATTERNS = (attention, gemm, convolutions, elementwise, pooling, reductions, norms, scans)
_LARGEST_LITERAL = 256


@dataclass(frozen=True)
class Generated:
    source: str
    notes: list[str]
    description: str = ""
    """What the file is made of, in a few words."""

    @property
    def has_kernels(self) -> bool:
        return NO_KERNEL not in self.description


def strategies(traced: Traced) -> list[Strategy]:
    """Those worth trying, the most promising first. No two give the same code.

    Args:
        traced: The problem, from `trace`.
    """
    found = [Strategy()]
    for pattern in PATTERNS:
        if variants := getattr(pattern, "variants", None):
            found = [variant for strategy in found for variant in variants(traced, strategy) or [strategy]]
    found += [replace(found[0], tile=tile) for tile in (2048, 8192)]
    by_code: dict[str, Strategy] = {}
    for strategy in found:
        generated = generate(traced, strategy)
        by_code.setdefault(generated.source.replace(generated.description, ""), strategy)
    return list(by_code.values())


def generate(traced: Traced, strategy: Strategy) -> Generated:
    """A self-contained Triton file, with notes on what each kernel does and what was left to torch.

    Args:
        traced: The problem, from `trace`.
        strategy: The choices to make, such as one of `strategies(traced)`.
    """
    original, reads = ModelFile(traced.problem, len(traced.inputs)), reads_of(traced)
    try:
        if obstacle := _obstacle(traced, reads, original):
            raise Unprintable(obstacle)
        program, parameters = _program(with_losses_written_out(traced), strategy, original, reads)
    except Unprintable as reason:
        return Generated(
            original.unchanged(str(reason)), [f"Left to torch: the whole model, since {reason}."], NO_KERNEL
        )
    if not program.definitions and not traced.rewritten:
        return Generated(original.unchanged("no kernel would replace any of its operators"), program.notes, NO_KERNEL)
    description = strategy.description if program.definitions else NO_KERNEL
    updates = any(has_effect(node) for node in traced.nodes if node.op == "call_function")
    guard = guard_statement(reads, original.defaults, original.variables, _free(traced, reads, program), updates)
    return Generated(original.rewritten(program, parameters, guard, description), program.notes, description)


def stock(traced: Traced) -> Generated:
    """The model as it is, which every other file has to beat."""
    reason = "no kernel was shown to be better"
    return Generated(ModelFile(traced.problem, len(traced.inputs)).unchanged(reason), [], NO_KERNEL)


def _obstacle(traced: Traced, reads: Reads, original: ModelFile) -> str:
    if any(isinstance(each, list | tuple | dict) for each in reads.inputs):
        return "its inputs are nested"
    if hasattr(traced.module.graph._codegen, "pytree_info"):
        return "its inputs or its results are nested"
    # Patterns move reads to later, which a change in place would make wrong. A batch norm's counter is read by nobody.
    if any(mutates(node) and (node.users or not _is_counter(node.args[0])) for node in traced.nodes):
        return "it changes a tensor in place"
    if original.assigns_forward or not any(map(tensors, traced.inputs)):
        return "its forward is not a method that takes tensors"
    return reads.obstacle


def _free(traced: Traced, reads: Reads, program: Program) -> str:
    """What may differ from the trace. Random numbers follow the strides, and an attempt could not put them back."""
    if reads.sizes.layout or any(map(draws, traced.nodes)):
        return "nothing"
    return "strides" if reads.sizes.fixed or program.followed or traced.counts_positions else "sizes"


def _program(traced: Traced, strategy: Strategy, original: ModelFile, reads: Reads) -> tuple[Program, list[str]]:
    def lower(node: Node, program: Program) -> None:
        if node.op == "get_attr":
            program.bind(node, _attribute(traced, node, program))
        elif not any(pattern.claim(node, program) for pattern in PATTERNS):
            leave_to_torch(node, program)

    program = Program(strategy, lower, original.names)
    program.followed = dict(reads.sizes.followed)
    parameters = [program.name(name) for name in original.parameters]
    for node, name in zip(traced.inputs, parameters, strict=False):
        program.bind(node, name)
    program.example = program.value(next(filter(tensors, traced.inputs)))
    for node in traced.nodes:
        if node.op == "call_function":
            program.compute(node)
        elif node.op == "output":
            program.line(f"return {literal(node.args[0], program)}")
    return program, parameters


def _is_counter(target: Any) -> bool:
    return isinstance(target, Node) and target.op == "get_attr" and not is_float(target)


def _attribute(traced: Traced, node: Node, program: Program) -> str:
    if not node.target.startswith(WRITTEN_CONSTANT):
        return attribute_path(node.target)
    tensor = attrgetter(node.target)(traced.module)
    if isinstance(tensor, FakeTensor) or tensor.numel() > _LARGEST_LITERAL:
        raise Unprintable("it uses a tensor that is neither an input nor an attribute of a layer")
    name = program.name("constant")
    values = literal(tensor.tolist(), program)
    program.line(f"{name} = torch.tensor({values}, dtype={tensor.dtype}, device={program.example}.device)")
    return name
