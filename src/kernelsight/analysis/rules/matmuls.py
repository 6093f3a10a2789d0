"""Findings about GEMMs and convolutions that run far under the chip's rate."""

from collections.abc import Iterator

import numpy as np

from kernelsight.analysis.context import Context
from kernelsight.analysis.evidence import Evidence
from kernelsight.analysis.replay.fix import Estimate, Fix
from kernelsight.analysis.rules.advice import Advice, Remedy, faster_groups, finding_about, groups_of, share_of
from kernelsight.analysis.rules.claims import Claims, Judgement
from kernelsight.core.operators import Operator
from kernelsight.core.units import percent
from kernelsight.phases import traits
from kernelsight.phases.groups import Group
from kernelsight.phases.origins import Origin, origin_of

VECTOR_BYTES = 16
REACHED = 0.65
"""The share of the roofline that a library's large GEMM gets."""
TF32_ON_HOPPER = 2 / 3
"""Its fastest instructions take TF32 in one layout only, which most GEMMs of a backward pass do not have."""
LATENCY_NS = 2_000
SHORTEST_NS = 6_000
"""No other kernel would make a GEMM shorter than this."""
SLOW_MATMUL_NS = 100_000
SLOW_FACTOR = 3
MIN_FP32_SHARE = 0.15
"""Of the kernel time, in GEMMs and convolutions."""

_TF32 = {
    "torch": 'torch.set_float32_matmul_precision("high")',
    "jax": 'jax.config.update("jax_default_matmul_precision", "tensorfloat32")',
    "tensorflow": "tf.config.experimental.enable_tensor_float_32_execution(True)",
    "cupy": "CUPY_TF32=1",
    "": "cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH)",
}
_FP16 = {
    "torch": 'with torch.autocast("cuda", torch.float16):',
    "tensorflow": 'keras.mixed_precision.set_global_policy("mixed_float16")',
}
_HALVED = Estimate(0.45, 0.55, 0.75)
_FLASH = Estimate(0.15, 0.25, 0.4)
"""Of attention in fp32, which has only the memory-efficient kernel, and three tensor-core passes for each product."""
_WITH_CASTS = Estimate(1.05, 1.25, 1.5)
_FOLLOWS_TYPE = ("activation", "elementwise", "memory_movement", "pooling", "other")
"""The phases whose tensors autocast makes narrow too. It keeps softmax, losses and most norms in fp32."""


def misaligned_matmul(evidence: Evidence, claims: Claims) -> Iterator[Advice]:
    fixed = {size for group in evidence.groups if group.operator for size in _weight_sizes(group.operator)}

    def judge(group: Group, _: int) -> Judgement:
        name = group.kernel.name
        alignment, width = traits.gemm_alignment(name), traits.gemm_element_bytes(name)
        # Kernels that do without tensor cores are `align1` whatever the sizes.
        if group.label.l1 != "matmul" or not alignment or not width or traits.uses_tensor_cores(name) is False:
            return None
        note = _padding(group, VECTOR_BYTES // width, fixed) if alignment * width < VECTOR_BYTES else ""
        return (1.0, note) if note else None

    if cases := claims.take(judge):
        share, padding = share_of(evidence, cases), cases[0].note
        message = f"Matmuls whose rows are not aligned to 16 bytes fall back to slow kernels, for {share}."
        text = f"{padding.capitalize()}, and ignore the added outputs."
        finding = finding_about(evidence, cases, "misaligned-matmul", message, Remedy(text, None, "rounding"))
        guess = 0.25 if evidence.context.since(9) else 0.45
        fix = faster_groups(evidence, groups_of(cases), lambda number: _at_best(evidence, number, guess))
        # Inductor pads the operands itself.
        yield Advice(finding, fix, comes_with_compiling=True)


def _weight_sizes(operator: Operator) -> tuple[int, ...]:
    """The sizes that the model fixes. The rest come with the data, such as a sequence's length."""
    matrices = [shape for shape in operator.shapes if len(shape) == 2]
    is_layer = operator.name in ("aten::mm", "aten::addmm", "aten::linear") and not operator.is_backward
    return matrices[-1] if is_layer and len(matrices) > 1 else ()


def _padding(group: Group, multiple: int, fixed: set[int]) -> str:
    """Empty where only the data's own sizes are odd."""
    shapes = group.operator.shapes if group.operator else ()
    matrices = [shape[-2:] for shape in shapes if len(shape) >= 2]
    odd = sorted({size for shape in matrices for size in shape if size % multiple and size > 1}, reverse=True)
    if not odd:
        return f"pad the layer's sizes, strides and offsets to multiples of {multiple} elements"
    padded = ", ".join(f"{size} to {(size // multiple + 1) * multiple}" for size in odd if size in fixed)
    return padded and f"pad {padded} (multiples of {multiple})"


def _at_best(evidence: Evidence, number: int, guess: float, peak: float | None = None) -> Estimate:
    """What a library's good kernel would take. `guess` is for where shapes or the chip are unknown."""
    costs, mean = evidence.costs, evidence.usage.time[number] / max(evidence.usage.launches[number], 1)
    floor = costs.floor_ns[number]
    if peak and (rate := evidence.context.dram_bytes_per_s):
        floor = 1e9 * np.maximum(costs.flops[number] / peak, costs.bytes[number] / rate)
    time = guess * mean if np.isnan(floor) else floor / REACHED
    return Estimate.around(float(max(time, SHORTEST_NS) / max(mean, 1)))


def _width(group: Group) -> int | None:
    """The bytes of one element of a GEMM's or convolution's operands."""
    dtypes = set(group.operator.dtypes) if group.operator else set()
    if not dtypes.isdisjoint(("bfloat16", "float16")):
        return 2
    is_fp32 = "float32" in dtypes or (_is_attention(group) and "_f32_" in group.kernel.name)
    return traits.gemm_element_bytes(group.kernel.name) or (4 if is_fp32 else None)


def _is_product(group: Group) -> bool:
    """Of the kinds that tensor cores speed up."""
    return group.label.l1 in ("matmul", "conv") and group.label.l2 not in ("matmul_matvec", "conv_conv2d_depthwise")


def no_tensor_cores(evidence: Evidence, claims: Claims) -> Iterator[Advice]:
    context, types = evidence.context, evidence.context.device.tensor_core_types
    # Where some do, tensor cores are allowed already, and the library found these shapes faster without.
    allowed = {group.label.l1 for group in evidence.groups if _width(group) == 4 and _on_tensor_cores(group)}

    has_no_switch = context.is_amd or context.framework == "tensorrt"

    def judge(group: Group, number: int) -> Judgement:
        name = group.kernel.name
        is_library = origin_of(name) != Origin.UNKNOWN
        if not _is_product(group) or types == () or _width(group) == 8 or "depthwise" in name:
            return None
        if is_library and (group.label.l1 in allowed or _width(group) == 2 or has_no_switch):
            return None
        # What was found inside the kernel says more, and has a line.
        if evidence.inside.get(group.kernel) and not is_library:
            return None
        measured = evidence.usage.utilisation([number])
        if measured and measured.tensor is not None and measured.tensor >= 2:
            return None
        if traits.uses_tensor_cores(name) is False:
            return 1.0, ""
        if measured and measured.tensor is not None and (fma := measured.channels.get("fma", 0)) >= 15:
            return 1.0, f"tensor pipe {measured.tensor:.0f}%, FMA pipe {fma:.0f}%"
        return None

    everywhere = [number for number, group in enumerate(evidence.groups) if judge(group, number)]
    if cases := claims.take(judge):
        has_tf32, chip = not types or "tf32" in types, context.device.chip
        # A trace may not name its GPU. From Ampere on, TensorFlow and JAX use TF32 unless they are told not to.
        if not types and context.framework in ("tensorflow", "jax") and not context.since(8):
            has_tf32 = not any(group.kernel.name.startswith(("volta_", "turing_")) for group in evidence.groups)
        peak = chip.peak_flops("float32" if has_tf32 else "float16") if chip else None
        if peak and context.since(9):
            peak *= TF32_ON_HOPPER
        guess = chip.fp32 * 1e12 / peak / REACHED if chip and peak else 0.4
        message = f"Matmuls or convolutions run without tensor cores, for {share_of(evidence, cases)}."
        remedy = _tensor_core_remedy(context, evidence.groups[cases[0].group], has_tf32)
        fix = faster_groups(evidence, everywhere, lambda number: _at_best(evidence, number, guess, peak))
        if not has_tf32 and (members := _would_narrow(evidence)):
            fix = Fix.together([fix, _narrowed(evidence, members)])
        yield Advice(finding_about(evidence, cases, "no-tensor-cores", message, remedy), fix)


def _on_tensor_cores(group: Group) -> bool:
    return _is_product(group) and bool(traits.uses_tensor_cores(group.kernel.name))


def _tensor_core_remedy(context: Context, largest: Group, has_tf32: bool) -> Remedy:
    if origin_of(largest.kernel.name) == Origin.UNKNOWN:
        text = "Call cuBLAS or cuDNN, or give the kernel tensor-core instructions: tl.dot, or CUTLASS."
        return Remedy(text, None, "precision")
    if not has_tf32:
        change = _FP16.get(context.framework)
        scaler = ", with a GradScaler" if context.is_torch and context.trains else ""
        return Remedy(f"Use fp16, the only type of this chip's tensor cores{scaler}.", change, "precision")
    if context.is_torch and largest.label.l1 == "conv":
        return Remedy(change="torch.backends.cudnn.allow_tf32 = True", numerics="precision")
    return Remedy(change=_TF32.get(context.framework), numerics="precision")


def full_precision(evidence: Evidence, claims: Claims) -> Iterator[Advice]:
    context, members = evidence.context, _would_narrow(evidence)
    cases = claims.take(lambda _, number: (0.5, "") if number in members else None)
    if not cases:
        return
    types = context.device.tensor_core_types
    narrow = "bfloat16" if not types or "bf16" in types else "float16"
    scaler = " It needs a GradScaler." if narrow == "float16" and context.trains else ""
    remedy = Remedy(f"Use mixed precision.{scaler}", f'with torch.autocast("cuda", torch.{narrow}):', "precision")
    if not context.is_torch:
        remedy = Remedy(f"Compute in {narrow}, and keep the parameters in fp32.", None, "precision")
    share = percent(evidence.steady_ns[list(members)].sum(), evidence.steady_ns.sum())
    message = f"The model runs in fp32. 16 bits would speed up {share} of its kernel time."
    finding = finding_about(evidence, cases, "full-precision", message, remedy)
    yield Advice(finding, _narrowed(evidence, members), must_beat="no-tensor-cores")


def _would_narrow(evidence: Evidence) -> set[int]:
    """The groups that mixed precision speeds up. None, unless the model's products are in fp32."""
    context, steady = evidence.context, evidence.steady_ns
    if context.framework not in ("torch", "jax") or context.device.tensor_core_types == () or context.server:
        return set()
    groups = {number: group for number, group in enumerate(evidence.groups) if steady[number]}
    widths = {number: _width(group) for number, group in groups.items() if _is_product(group) or _is_attention(group)}
    wide = [number for number, width in widths.items() if width == 4]
    narrow = [number for number, width in widths.items() if width in (1, 2)]
    if steady[wide].sum() <= max(MIN_FP32_SHARE * steady.sum(), 20 * steady[narrow].sum()):
        return set()
    return {*wide, *(number for number, group in groups.items() if _follows_type(group))}


def _narrowed(evidence: Evidence, members: set[int]) -> Fix:
    chip = evidence.context.device.chip

    def left(number: int) -> Estimate:
        group, mean = evidence.groups[number], evidence.usage.time[number] / max(evidence.usage.launches[number], 1)
        if _is_product(group) and traits.uses_tensor_cores(group.kernel.name) is False:
            return _at_best(evidence, number, 0.25, chip.peak_flops("float16") if chip else None)
        latency = LATENCY_NS / max(mean, 1)
        best, likely, worst = (min(share + latency, 1) for share in (_FLASH if _is_attention(group) else _HALVED))
        return Estimate(best, likely, worst)

    fix = faster_groups(evidence, list(members), left)
    # Autocast launches a cast for each weight and each input.
    return fix.launch_less(np.arange(len(fix.gpu)), _WITH_CASTS) if evidence.context.is_torch else fix


def _is_attention(group: Group) -> bool:
    return group.label.l2 == "attention_scaled_dot_product"


def _follows_type(group: Group) -> bool:
    is_convolution = group.label.l1 == "conv" and not _is_product(group)
    return group.label.l1 in _FOLLOWS_TYPE or group.label.l2 == "normalization_batchnorm" or is_convolution


def slow_matmul(evidence: Evidence, claims: Claims) -> Iterator[Advice]:
    costs, usage = evidence.costs, evidence.usage
    mean = np.maximum(usage.time / np.maximum(usage.launches, 1), 1)
    reached = costs.floor_ns / mean
    is_gemm = np.array([group.label.l1 == "matmul" for group in evidence.groups], bool)
    known = np.flatnonzero(is_gemm & (evidence.steady_ns > 0) & (reached > 0))
    if not len(known):
        return
    known = known[np.argsort(reached[known])]
    flops = np.cumsum(costs.flops[known] * usage.launches[known])
    usual = min(float(reached[known[np.searchsorted(flops, flops[-1] / 2)]]), REACHED)

    def judge(group: Group, number: int) -> Judgement:
        is_slow = is_gemm[number] and mean[number] >= SLOW_MATMUL_NS and reached[number] * SLOW_FACTOR < usual
        # One that shares the GPU is slow for that reason.
        if not (is_slow and group.operator and 2 * usage.alone[number] > usage.time[number]):
            return None
        shapes = " by ".join("x".join(map(str, shape)) for shape in group.operator.shapes if len(shape) >= 2)
        return 1 - reached[number] / usual, f"{shapes} reaches {reached[number]:.0%} of its roofline"

    if cases := claims.take(judge):
        message = f"A matmul of {cases[0].note}, where its neighbours reach {usual:.0%}."
        finding = finding_about(evidence, cases, "slow-matmul", message, Remedy(numerics="rounding"))

        def left(number: int) -> Estimate:
            best = reached[number] / usual
            return Estimate(best, (1 + best) / 2, 1)

        yield Advice(finding, faster_groups(evidence, groups_of(cases), left))
