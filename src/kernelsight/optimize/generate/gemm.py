"""Matrix products as Triton kernels with their epilogues. Those that it declines stay with cuBLAS."""

from dataclasses import replace

from torch.fx import Node

from kernelsight.optimize.generate import gemm_kernel, gemm_tuning
from kernelsight.optimize.generate.gemm_ending import Ending, ending, has_plain_bias
from kernelsight.optimize.generate.gemm_plan import SPLIT_AHEAD, Plan, plan
from kernelsight.optimize.generate.gemm_product import Product, product_at, untransposed
from kernelsight.optimize.generate.nodes import is_float
from kernelsight.optimize.generate.program import Program
from kernelsight.optimize.generate.strategy import Strategy
from kernelsight.optimize.generate.text import call
from kernelsight.optimize.graph import Traced


def variants(traced: Traced, strategy: Strategy) -> list[Strategy]:
    products = [product for node in traced.nodes if (product := _claimable(node))]
    if not products:
        return []
    library = replace(strategy, fuse_gemm=False)
    fused = replace(strategy, fuse_gemm=True, descriptors=any(product.is_aligned for product in products))
    pointers = replace(fused, descriptors=False)
    if any(product.is_fp32 for product in products):
        # cuBLAS keeps fp32 off the tensor cores, so it comes last. In 16 bits it is the one to beat.
        ahead, wider = replace(fused, dot_precision=SPLIT_AHEAD), replace(fused, dot_precision="tf32x3")
        return list(dict.fromkeys([fused, ahead, pointers, wider, library]))
    return list(dict.fromkeys([library, fused, pointers]))


def claim(node: Node, program: Program) -> bool:
    if not is_float(node):
        return False
    source, flipped = untransposed(node)
    if flipped and all(map(product_at, node.users)):
        # The product reads its operand as it lies, so this needs no statement.
        program.bind(node, f"{program.value(source)}.mT")
        return True
    product = _claimable(node) if program.strategy.fuse_gemm else None
    if product is None:
        return False
    chosen = plan(product, program.strategy)
    operands = [program.tensor(product.a.node), program.tensor(product.b.node)]
    end = ending(product, program)
    function = _define(chosen, end, program)
    out = program.name(end.nodes[-1].name)
    program.line(call(f"{out} = {function}", [*operands, *end.pointers.values()]))
    program.bind(end.nodes[-1], out, covering=end.nodes)
    program.note(_described(chosen, end))
    return True


def _claimable(node: Node) -> Product | None:
    product = product_at(node)
    return product if product and has_plain_bias(product) else None


def _define(chosen: Plan, end: Ending, program: Program) -> str:
    """Returns the launcher's name."""
    function = program.name("_".join(["fused", *list(dict.fromkeys(end.operators))[:3]]))
    store, kernel, finisher = (program.name(f"{function}_{role}") for role in ("store", "kernel", "finish_kernel"))
    program.define(gemm_kernel.SWIZZLED)
    if chosen.descriptors:
        program.define(gemm_kernel.FOR_TMA)
    if chosen.halved:
        program.define(gemm_kernel.SPLIT)
    program.define(gemm_kernel.store_function(store, chosen, end))
    tuning = gemm_tuning.decorator(chosen, end.narrowest)
    program.define(f"{tuning}\n{gemm_kernel.main_kernel(kernel, store, chosen, end)}")
    if chosen.span:
        program.define(gemm_kernel.finishing_kernel(finisher, store, chosen, end))
    program.define(gemm_kernel.launcher(function, kernel, finisher, chosen, end))
    return function


def _described(chosen: Plan, end: Ending) -> str:
    product = chosen.product
    sizes = [product.batch] * (product.batch > 1) + [product.m, product.n, product.k]
    traits = [" x ".join(map(str, sizes)), "tensor descriptors" if chosen.descriptors else "masked loads"]
    traits += [chosen.precision] if chosen.precision else []
    traits += [f"K in spans of {chosen.span}"] if chosen.span else []
    return f"A Triton GEMM for {', '.join(end.operators)} ({', '.join(traits)})."
