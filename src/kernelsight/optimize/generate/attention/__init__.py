"""Attention as one flash attention kernel, which never writes the scores to memory."""

from dataclasses import replace

import torch
from torch.fx import Node

from kernelsight.optimize.generate.attention.kernel import flash_attention
from kernelsight.optimize.generate.attention.match import Attention, attention_at, unneeded_masks
from kernelsight.optimize.generate.codegen.functions import TMA_HELPERS
from kernelsight.optimize.generate.codegen.program import Program
from kernelsight.optimize.generate.codegen.text import call
from kernelsight.optimize.generate.nodes import shape_of, untransposed
from kernelsight.optimize.generate.strategy import Strategy
from kernelsight.optimize.graph import Traced


def variants(traced: Traced, strategy: Strategy) -> list[Strategy]:
    matches = [found for node in traced.nodes if (found := attention_at(node))]
    if not matches:
        return []
    fused, library = replace(strategy, fuse_attention=True), replace(strategy, fuse_attention=False)
    # For a plain call in 16 bits, torch already has a flash kernel.
    if all(len(found.nodes) == 1 and found.dtype != torch.float32 for found in matches):
        return [library, fused]
    return [fused, library]


def claim(node: Node, program: Program) -> bool:
    if not program.strategy.fuse_attention:
        return False
    if unneeded := unneeded_masks(node):
        program.bind(node, "None", covering=unneeded)
        return True
    found = attention_at(node)
    if found is None:
        return False
    last, missing = found.nodes[-1], 4 - len(shape_of(found.query))
    operands = [program.value(found.query), _keys(found, program), program.value(found.value)]
    if found.dropped_mask:
        lengths = shape_of(found.query)[-2], shape_of(found.value)[-2]
        program.require(f"({operands[0]}.shape[-2], {operands[2]}.shape[-2]) == {lengths}")
    if len(found.nodes) > 1 and missing < 2:  # Where a call shares heads, a GEMM broadcasts.
        program.require(f"{operands[1]}.shape[-3] in (1, {operands[0]}.shape[-3])")
    if missing:
        operands = [f"{operand}[{', '.join(['None'] * missing)}]" for operand in operands]
    operands += [] if found.mask is None else [program.value(found.mask)]
    function, out = program.name("flash_attention"), program.name("attended")
    program.define(TMA_HELPERS)
    program.define(flash_attention(function, found))
    program.line(call(f"{out} = {function}", operands, "[0]" * missing))
    program.bind(last, out, covering=found.nodes)
    masking = "unmasked" if found.mask is None else "masked"
    program.note(f"Flash attention ({'causal' if found.causal else masking}, heads of {found.head_sizes[0]}).")
    return True


def _keys(found: Attention, program: Program) -> str:
    source, flipped = untransposed(found.key)
    return program.value(source) + ("" if flipped == found.key_transposed else ".mT")
