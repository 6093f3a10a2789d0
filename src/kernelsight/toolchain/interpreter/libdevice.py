"""NVIDIA's libdevice, by symbol. Approximate functions such as `fast_expf` are computed accurately."""

import math
import operator
import re
from functools import reduce
from typing import Any

import numpy as np
import torch

from kernelsight.toolchain.interpreter.numbers import Function, Value, to_integer, unsigned


def _special(name: str) -> Function:
    function = getattr(torch.special, name)

    def call(x: Value) -> Value:
        # The kernel's arithmetic is not the business of whoever watches the program's torch operators.
        with torch.utils._python_dispatch._disable_current_modes():
            return function(torch.from_numpy(np.array(x, np.float64))).numpy()

    return call


def _each(function: Function) -> Function:
    """Applies a function of Python integers to every lane."""
    return lambda *values: np.asarray(np.frompyfunc(function, len(values), 1)(*values)).astype(values[0].dtype)


def high_product(a: Value, b: Value) -> Value:
    if a.itemsize == 8:
        return _each(lambda x, y: int(x) * int(y) >> 64)(a, b)
    wide = f"{a.dtype.kind}8"
    return (a.astype(wide) * b.astype(wide) >> np.dtype(wide).type(8 * a.itemsize)).astype(a.dtype)


def _bits(function: Function) -> Function:
    """Applies a function of a lane's binary digits."""
    return lambda x: _each(lambda lane: function(f"{lane:0{8 * x.itemsize}b}"))(unsigned(x))


def _byte_perm(low: int, high: int, selector: int) -> int:
    pool = (int(high) << 32 | int(low)).to_bytes(8, "little")
    return int.from_bytes(bytes(pool[selector >> 4 * index & 7] for index in range(4)), "little")


def _norm(*values: Value) -> Value:
    return reduce(np.hypot, values)


def _round_away(x: Value) -> Value:
    integer = np.trunc(x)
    return np.where(np.abs(x - integer) >= 0.5, integer + np.sign(x), integer)


def _gamma(x: Value) -> Value:
    magnitude = np.exp(_special("gammaln")(x))
    negative = np.where(x == np.floor(x), np.nan, np.where(np.floor(x) % 2, -magnitude, magnitude))
    return np.where(x < 0, negative, np.copysign(magnitude, x))


def _in_double(function: Function) -> Function:
    return lambda *values: function(*(value.astype(np.float64) for value in values))


_AS_IN_NUMPY = "floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh"
_AS_IN_NUMPY += " hypot fmod fabs copysign ldexp isnan isinf signbit"
_AS_IN_TORCH = {"lgamma": "gammaln", "normcdf": "ndtr", "normcdfinv": "ndtri", "cyl_bessel_i0": "i0"}
_AS_IN_TORCH |= {"cyl_bessel_i1": "i1"} | {name: name for name in ("erf", "erfc", "erfcx", "erfinv")}
_AS_IN_TORCH |= {name: f"bessel_{name}" for name in ("j0", "j1", "y0", "y1")}

REAL: dict[str, Function] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: _special(theirs) for name, theirs in _AS_IN_TORCH.items()},
    **dict.fromkeys(("norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *values: 1 / _norm(*values)),
    **dict.fromkeys(("pow", "powi"), _in_double(np.power)),
    "rsqrt": _in_double(lambda x: 1 / np.sqrt(x)),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "exp10": _in_double(lambda x: 10**x),
    "sinpi": _in_double(lambda x: np.sin(np.pi * np.fmod(x, 2))),
    "cospi": _in_double(lambda x: np.cos(np.pi * np.fmod(x, 2))),
    "erfcinv": lambda x: -_special("ndtri")(x / 2) / math.sqrt(2),
    "tgamma": _gamma,
    "fma": _in_double(lambda a, b, c: a * b + c),
    "fdivide": operator.truediv,
    "fdim": lambda a, b: np.maximum(a - b, 0),
    "remainder": _in_double(lambda a, b: np.where(np.isinf(b), a, a - b * np.rint(a / b))),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "nearbyint": np.rint,
    "nextafter": np.nextafter,
    "round": _round_away,
    "llround": lambda x: to_integer(_round_away(x), np.dtype("i8")),
    "llrint": lambda x: to_integer(np.rint(x), np.dtype("i8")),
    "scalbn": np.ldexp,
    "logb": _in_double(lambda x: np.floor(np.log2(np.abs(x)))),
    "ilogb": _in_double(lambda x: to_integer(np.floor(np.log2(np.abs(x))), np.dtype("i4"))),
    "finite": np.isfinite,
    "isfinite": np.isfinite,
}
_TO_NEAREST: dict[str, Function] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": REAL["rsqrt"],
    "ma": REAL["fma"],
    "maf": REAL["fma"],
}
_INTEGER: dict[str, Function] = {
    "abs": np.abs,
    "llabs": np.abs,
    "clz": _bits(lambda digits: len(digits) - len(digits.lstrip("0"))),
    "popc": _bits(lambda digits: digits.count("1")),
    "brev": _bits(lambda digits: int(digits[::-1], 2)),
    "ffs": _bits(lambda digits: digits[::-1].find("1") + 1),
    "mulhi": high_product,
    "mul64hi": high_product,
    "mul24": lambda a, b: (a << 8 >> 8) * (b << 8 >> 8),
    "hadd": lambda a, b: (a & b) + ((a ^ b) >> 1),
    "rhadd": lambda a, b: (a | b) - ((a ^ b) >> 1),
    "sad": lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c,
    "byte_perm": lambda *values: _each(_byte_perm)(*map(unsigned, values)),
}
_DIRECTIONS = {"n": np.rint, "z": np.trunc, "d": np.floor, "u": np.ceil}


def find(symbol: str, result: np.dtype[Any]) -> Function | None:
    """The caller rounds what the function gives to `result`."""
    if not symbol.startswith("__nv_"):
        return None
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    for table, suffix in (REAL, ""), (REAL, "f"), (REAL, "d"), (_INTEGER, "ll"):
        if name.removesuffix(suffix) in table:
            return table[name.removesuffix(suffix)]
    if name.startswith("u") and name[1:] in _INTEGER:
        return lambda *values: _INTEGER[name[1:]](*map(unsigned, values))
    if "_as_" in name:
        return lambda x: x.astype(f"{x.dtype.kind}{result.itemsize}").view(result)
    if found := re.fullmatch(r"(?:float|double)2(u?)(?:int|ll)_r([nzdu])", name):
        target, direction = np.dtype(f"{found[1] or 'i'}{result.itemsize}"), _DIRECTIONS[found[2]]
        return lambda x: to_integer(direction(x), target)
    if re.fullmatch(r"\w+2(float|double)_rn", name):
        return unsigned if name.startswith("u") else lambda x: x
    found = re.fullmatch(r"[fd](\w+)_rn", name)
    return _TO_NEAREST.get(found[1]) if found else None
