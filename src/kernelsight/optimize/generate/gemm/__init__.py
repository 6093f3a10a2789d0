"""GEMMs as Triton kernels with their epilogues. Those that it declines stay with cuBLAS."""

from dataclasses import replace

from torch.fx import Node

from kernelsight.optimize.generate.codegen.program import Program
from kernelsight.optimize.generate.codegen.text import call
from kernelsight.optimize.generate.gemm.epilogue import Epilogue, take_epilogue
from kernelsight.optimize.generate.gemm.kernel import define_gemm
from kernelsight.optimize.generate.gemm.match import Gemm, gemm_at
from kernelsight.optimize.generate.gemm.plan import SPLIT_AHEAD, GemmPlan, plan_gemm
from kernelsight.optimize.generate.nodes import is_float, untransposed
from kernelsight.optimize.generate.strategy import Strategy
from kernelsight.optimize.graph import Traced


def variants(traced: Traced, strategy: Strategy) -> list[Strategy]:
    gemms = [gemm for node in traced.nodes if (gemm := _claimable(node))]
    if not gemms:
        return []
    library = replace(strategy, fuse_gemm=False)
    fused = replace(strategy, fuse_gemm=True, descriptors=any(gemm.is_aligned for gemm in gemms))
    pointers = replace(fused, descriptors=False)
    if any(gemm.is_fp32 for gemm in gemms):
        # cuBLAS keeps fp32 off the tensor cores, so it comes last. In 16 bits it is the one to beat.
        ahead, wider = replace(fused, dot_precision=SPLIT_AHEAD), replace(fused, dot_precision="tf32x3")
        return list(dict.fromkeys([fused, ahead, pointers, wider, library]))
    return list(dict.fromkeys([library, fused, pointers]))


def claim(node: Node, program: Program) -> bool:
    if not is_float(node):
        return False
    source, flipped = untransposed(node)
    if flipped and all(map(gemm_at, node.users)):
        # The GEMM reads its operand as it lies, so this needs no statement.
        program.bind(node, f"{program.value(source)}.mT")
        return True
    gemm = _claimable(node) if program.strategy.fuse_gemm else None
    if gemm is None:
        return False
    plan = plan_gemm(gemm, program.strategy)
    operands = [program.tensor(gemm.a.node), program.tensor(gemm.b.node)]
    epilogue = take_epilogue(gemm, program)
    function = define_gemm(plan, epilogue, program)
    out = program.name(epilogue.nodes[-1].name)
    results = out
    if epilogue.keeps_product:
        program.bind(node, kept := program.name(node.name))
        results += f", {kept}"
    program.line(call(f"{results} = {function}", [*operands, *epilogue.pointers.values()]))
    program.bind(epilogue.nodes[-1], out, covering=epilogue.nodes)
    program.note(_described(plan, epilogue))
    return True


def _claimable(node: Node) -> Gemm | None:
    gemm = gemm_at(node)
    return gemm if gemm and gemm.has_plain_bias else None


def _described(plan: GemmPlan, epilogue: Epilogue) -> str:
    gemm = plan.gemm
    sizes = [gemm.batch, gemm.m, gemm.n, gemm.k] if gemm.batch > 1 else [gemm.m, gemm.n, gemm.k]
    traits = [" x ".join(map(str, sizes)), "tensor descriptors" if plan.descriptors else "masked loads"]
    traits += [plan.precision] if plan.precision else []
    traits += [f"K in spans of {plan.span}"] if plan.span else []
    return f"A Triton GEMM for {', '.join(epilogue.operators)} ({', '.join(traits)})."
