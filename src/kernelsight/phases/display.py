"""Shortens kernel names for tables and timelines."""

import re
from functools import lru_cache

from kernelsight.core.chips import Kernel
from kernelsight.phases.rules.functors import FUNCTOR_TABLES, LAUNCHERS
from kernelsight.phases.symbols import Symbol, parse

_WIDTH = 70
_ELLIPSIS = "..."

_DTYPES = {
    spelling: short
    for short, spellings in {
        "bf16": "BFloat16 __nv_bfloat16 __hip_bfloat16 hip_bfloat16 bfloat16_t",
        "f16": "Half __half half half_t _Float16",
        "f32": "float",
        "f64": "double",
        "fp8": "Float8_e4m3fn Float8_e4m3fnuz Float8_e5m2 __nv_fp8_e4m3 __nv_fp8_e5m2 float_e4m3_t float_e5m2_t",
        "i64": "long",
        "bool": "bool",
    }.items()
    for spelling in spellings.split()
}

# What stands around a functor in every instance of a generic kernel.
_PLUMBING = re.compile(
    r"gpu_kernel_impl\w*|gpu_index_kernel|[AB]?(?:Un|Bin)aryFunctor|ReduceOp|func_wrapper_t|\w*TensorListMetadata|"
    r"TensorListScalarListMetadata|(?:Trivial)?OffsetCalculator|(?:Load|Store)With\w+|[Aa]rray|OpaqueType|operator|"
    r"void|lambda|instance|const|unsigned|signed|int|char|short|true|false|enable_sm\w+|enable_3x\w+|"
    r"Tensor(?:Evaluator|AssignOp|Map)?|T\d+|\w+_t|at|native|c10|std|detail|binary_internal|cutlass|flash|gemm|kernel|conv"
)
_BOILERPLATE = re.compile(
    r"__5x_(?:cublas|cudnn)|_execute|_kernel|_implicit_gemm|(?<=_)tilesize|_warp(?:group)?size[\dx]+|_segment_k_off|"
    r"_nhwckrsc|_UserArgs|_optimized|_align[ac]\d+|(?<=\d)_(?:b?f16|f32)f32_f32"
)
_NAMESPACE = re.compile(r"\b\w++::")
_CAST = re.compile(r"\([\w: ]++\)(?=-?\d)")
_LAMBDA = re.compile(r"lambda\(([^()]*+)\)")
_IDENTIFIER = re.compile(r"\w+")


def matches(pattern: re.Pattern[str], kernel: Kernel) -> bool:
    """By any name that a user may have been shown."""
    return any(map(pattern.search, (kernel.name, kernel.symbol or "", short_name(kernel.name))))


@lru_cache(maxsize=65536)
def short_name(kernel: str) -> str:
    """A name of at most 70 characters that keeps what tells kernels apart. Text that is not C++ is unchanged."""
    symbol = parse(kernel)
    if symbol is None:
        return kernel
    function = symbol.function
    if function in FUNCTOR_TABLES or function in LAUNCHERS:
        functors, dtype = _functors_and_dtype(symbol)
        if function == "kernel" and len(symbol.path) > 1:
            return _with_arguments(f"{symbol.path[-2]}_kernel", _plain_arguments(symbol))
        if functors and function in LAUNCHERS:
            return _with_arguments(functors[0], dtype)
        if functors:
            return _with_functor(function, functors, dtype)
    return _with_arguments(function, _plain_arguments(symbol))


def _functors_and_dtype(symbol: Symbol) -> tuple[list[str], list[str]]:
    names = [name.removesuffix("::operator").rpartition("::")[2] for name in symbol.argument_names()]
    functors = [name for name in names if name not in _DTYPES and not _PLUMBING.fullmatch(name)]
    # A lambda shows its element type among its parameters. Masks and integers may be only helpers.
    spelt = [name for text in _LAMBDA.findall(symbol.arguments) for name in _IDENTIFIER.findall(text)]
    types = [name for name in (*spelt, *names) if name in _DTYPES]
    types.sort(key=lambda name: (name == "bool", name == "long"))
    return functors, [_DTYPES[name] for name in types[:1] if "OpaqueType" not in names]


def _with_functor(function: str, functors: list[str], dtype: list[str]) -> str:
    # A foreach functor says only how the lists are walked; the operation follows it.
    shown = functors[:2] if function == "multi_tensor_apply_kernel" else functors[:1]
    arguments = f"<{', '.join(shown + dtype)}>"
    if len(function + arguments) > _WIDTH:
        function = function.replace("_kernel", "")
    return _clip(function + arguments)


def _plain_arguments(symbol: Symbol) -> list[str]:
    if symbol.mangled:
        return [_DTYPES[name] for name in symbol.argument_names() if name in _DTYPES][:1]
    arguments = symbol.arguments.replace("(bool)1", "true").replace("(bool)0", "false")
    text = _NAMESPACE.sub("", _CAST.sub("", arguments)).replace(" >", ">")
    text = _IDENTIFIER.sub(lambda word: _float_type(word.group()), text)
    return text.split(", ") if text else []


def _float_type(word: str) -> str:
    # Integer types keep their spelling, which may run to several words.
    return word if word == "long" else _DTYPES.get(word, word)


def _with_arguments(function: str, arguments: list[str]) -> str:
    if len(function) > _WIDTH:
        function = _BOILERPLATE.sub("", function)
    whole = f"{function}<{', '.join(arguments)}>" if arguments else function
    if len(whole) <= _WIDTH:
        return whole
    shown, kept = _clip(function), ""
    for argument in arguments:
        kept += f"{argument}, "
        longer = f"{function}<{kept}{_ELLIPSIS}>" + ">" * (kept.count("<") - kept.count(">"))
        if len(longer) > _WIDTH:
            break
        shown = longer
    return shown


def _clip(name: str) -> str:
    """Cuts the middle, since generated names differ at the end as often as at the start."""
    if len(name) <= _WIDTH:
        return name
    tail = 16
    return name[: _WIDTH - tail - len(_ELLIPSIS)] + _ELLIPSIS + name[-tail:]
