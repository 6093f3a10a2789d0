"""Facts that a kernel's name gives away, for the rules behind findings."""

import re
from functools import lru_cache

from kernelsight.phases.matching import Rule, Table
from kernelsight.phases.names import label_name, matching_rule
from kernelsight.phases.rules.functors import LAUNCHERS
from kernelsight.phases.rules.kernels import LAYOUT
from kernelsight.phases.symbols import parse

# These labels name execution units, not phases.
_UNITS = Table(
    Rule(
        "helper",
        "gemv gemvx sgemv dgemv hgemv gemmk1 split_k_reduce reduce_split_k execute_split_k init_device_workspace "
        "offsets_kernel post_gsu",
    ),
    Rule(
        "tensor",
        "tensor_op wmma gmma wgmma umma hmma imma mfma xdl xdlops tensor_core tensor_cores nvjet marlin machete "
        "warpgroupsize tensor16x8 tensor8x8 s884 h884 d884 s1688 h1688 s16816 h16816 i8816 i16832 cijk+mi16 cijk+mi32 "
        "cijk+mi4",
    ),
    Rule(
        "scalar",
        "simt ffma dfma sgemm dgemm cgemm zgemm scudnn hcudnn gemm_sn dgrad_engine dgrad2d_alg1 wgrad_alg0 wgrad_alg1 "
        "naive_conv maxwell pascal volta_hgemm",
    ),
)

_COMPACTION = re.compile(r"cupy_(scan|bsum|getitem_mask|nonzero)|DeviceSelect|DeviceCompactInit|write_indices")
_ALIGNMENT = re.compile(r"_align(\d{1,3})(?![0-9a-z])")
_OPERATION = re.compile(r"gem[mv]|fprop|dgrad|wgrad|cudnn_")
_TYPE_BYTES = {
    spelling: size
    for size, spellings in {
        1: "e4m3 e5m2 fp8 f8 s8 u8 i8 int8 float_e4m3_t float_e5m2_t",
        2: "f16 fp16 bf16 half_t bfloat16_t __half __nv_bfloat16",
        4: "f32 fp32 tf32 tfloat32_t float",
        8: "f64 fp64 double",
    }.items()
    for spelling in spellings.split()
}
# xmma writes both operands' types as one word: bf16bf16.
_TYPE = "|".join(sorted(_TYPE_BYTES, key=len, reverse=True))
_OPERAND = re.compile(rf"(?<![a-z0-9])(?!double_?[Bb]uf)({_TYPE})(?=(?:{_TYPE})*(?![a-z0-9]))")
# Without a type, the BLAS letter or the shape of the instruction gives it. s1688 is TF32 unless a type follows.
_BY_INSTRUCTION = (
    (re.compile(r"(?<![a-z0-9])(?:h\d*+|s884|s16816|s161616)(?:gemm|fprop|dgrad|wgrad|cudnn)"), 2),
    (re.compile(r"(?<![a-z0-9])s(?:1688(?:bf16|f16|tf32)?|1684)?(?:gemm|fprop|dgrad|wgrad|cudnn)"), 4),
    (re.compile(r"(?<![a-z0-9])d\d*+gemm"), 8),
    (re.compile(r"(?<![a-z0-9])i(?:8816|16832)?(?:gemm|cudnn)"), 1),
)
_NVJET = re.compile(r"nvjet_(?:sm\d++_)?([a-z])[a-z]{2,4}_")
_NVJET_BYTES = {"q": 1, "r": 1, "h": 2, "t": 2, "s": 4, "d": 8}
_TENSILE = re.compile(r"Cijk_A[a-z]++_B[a-z]++_(F8|B8|I8|[HBSD])")
_TENSILE_BYTES = {"F8": 1, "B8": 1, "I8": 1, "H": 2, "B": 2, "S": 4, "D": 8}


@lru_cache(maxsize=65536)
def converts_layout(kernel: str) -> bool:
    """Whether this is one of the conversions between NCHW and NHWC that libraries run around a convolution."""
    return matching_rule(kernel) is LAYOUT


def compacts(kernel: str) -> bool:
    """Whether it helps to gather the elements that a mask selects, whose count the host must know."""
    return _COMPACTION.search(kernel) is not None


@lru_cache(maxsize=65536)
def uses_tensor_cores(kernel: str) -> bool | None:
    """Whether a GEMM or convolution runs on tensor cores. None for any other kernel, or if the name does not tell."""
    rule = _UNITS.match(_product_names(kernel))
    return None if rule is None or rule.label == "helper" else rule.label == "tensor"


@lru_cache(maxsize=65536)
def gemm_alignment(kernel: str) -> int | None:
    """The alignment, in elements, that a CUTLASS kernel assumes of its operands."""
    found = _ALIGNMENT.search(" ".join(_product_names(kernel)))
    return int(found.group(1)) if found else None


@lru_cache(maxsize=65536)
def gemm_element_bytes(kernel: str) -> int | None:
    """The size of one element of a GEMM's or convolution's inputs."""
    text = " ".join(_product_names(kernel))
    if found := _NVJET.search(text):
        return _NVJET_BYTES.get(found.group(1))
    if found := _TENSILE.search(text):
        return _TENSILE_BYTES[found.group(1)]
    # A type before the operation's name is that of the output.
    operation = _OPERATION.search(text)
    if operation and (found := _OPERAND.search(text, operation.start())):
        return _TYPE_BYTES[found.group(1)]
    return next((size for pattern, size in _BY_INSTRUCTION if pattern.search(text)), None)


def _product_names(kernel: str) -> list[str]:
    """The identifiers that describe a matmul or convolution kernel; none for any other."""
    symbol = parse(kernel)
    if symbol is None or label_name(kernel).l1 not in ("matmul", "conv"):
        return []
    if symbol.function in LAUNCHERS:
        return [*symbol.path, *symbol.argument_names()]
    return [symbol.function, *(name for name in symbol.argument_names() if name in _TYPE_BYTES)]
