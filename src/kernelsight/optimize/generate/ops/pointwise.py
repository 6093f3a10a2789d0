"""Prints one pointwise operator as a Triton expression over fp32 values."""

from collections.abc import Callable

import torch
from torch.fx import Node

from kernelsight.optimize.generate.codegen.text import number
from kernelsight.optimize.generate.nodes import is_float, operator_name
from kernelsight.optimize.graph.operators import SPELLINGS, arguments, value

# Fields are the names of arguments in ATen's schemas.
_TEMPLATES = {
    "abs": "tl.abs({self})",
    "add": "{self} + {other}",
    "ceil": "tl.ceil({self})",
    "celu": "tl.where({self} > 0.0, {self}, {alpha} * expm1({self} / {alpha}))",
    "clamp_max": "minimum({self}, {max})",
    "clamp_min": "maximum({self}, {min})",
    "cos": "tl.cos({self})",
    "div": "{self} / {other}",
    "elu": "{scale} * tl.where({self} > 0.0, {self}, {alpha} * expm1({self} * {input_scale}))",
    "erf": "tl.erf({self})",
    "exp": "tl.exp({self})",
    "expm1": "expm1({self})",
    "floor": "tl.floor({self})",
    "hardshrink": "tl.where(tl.abs({self}) <= {lambd}, 0.0, {self})",
    "hardsigmoid": "hardsigmoid({self})",
    "hardswish": "{self} * hardsigmoid({self})",
    "hardtanh": "clamp({self}, {min_val}, {max_val})",
    "leaky_relu": "tl.where({self} > 0.0, {self}, {self} * {negative_slope})",
    "log": "tl.log({self})",
    "log1p": "log1p({self})",
    "log_sigmoid": "-softplus(-{self})",
    "maximum": "maximum({self}, {other})",
    "minimum": "minimum({self}, {other})",
    "mish": "mish({self})",
    "mul": "{self} * {other}",
    "neg": "-{self}",
    "reciprocal": "1.0 / {self}",
    "relu": "maximum({self}, 0.0)",
    "relu6": "clamp({self}, 0.0, 6.0)",
    "rsqrt": "tl.rsqrt({self})",
    "rsub": "{other} - {self}",
    "selu": "1.0507009873554805 * tl.where({self} > 0.0, {self}, 1.6732632423543772 * expm1({self}))",
    "sigmoid": "tl.sigmoid({self})",
    "sigmoid_backward": "{grad_output} * {output} * (1.0 - {output})",
    "silu": "{self} * tl.sigmoid({self})",
    "silu_backward": "{grad_output} * silu_slope({self})",
    "sin": "tl.sin({self})",
    "softplus": "tl.where({self} * {beta} > {threshold}, {self}, softplus({self} * {beta}) / {beta})",
    "softshrink": "{self} - clamp({self}, -{lambd}, {lambd})",
    "sqrt": "tl.sqrt({self})",
    "square": "{self} * {self}",
    "sub": "{self} - {other}",
    "tanh": "tanh({self})",
    "tanh_backward": "{grad_output} * (1.0 - {output} * {output})",
    "threshold": "tl.where({self} <= {threshold}, {value}, {self})",
    "threshold_backward": "tl.where({self} <= {threshold}, 0.0, {grad_output})",
    "where": "tl.where({condition} != 0.0, {self}, {other})",
    "xlogy": "tl.where(({self} == 0.0) & ({other} == {other}), 0.0, {self} * tl.log({other}))",
}
_POWERS = {
    1: "{self}",
    2: "{self} * {self}",
    3: "{self} * {self} * {self}",
    4: "({self} * {self}) * ({self} * {self})",
    0.5: "tl.sqrt({self})",
    -0.5: "tl.rsqrt({self})",
    -1: "1.0 / {self}",
    -2: "1.0 / ({self} * {self})",
}
_COPIES = ("clone", "detach", "alias", "contiguous", "lift_fresh_copy")


def is_pointwise(node: Node) -> bool:
    if _template(node) is None or not is_float(node):
        return False
    takes_masks = operator_name(node) in ("mul", "where")
    return all(is_float(each) or (takes_masks and value(each).dtype == torch.bool) for each in node.all_input_nodes)


def is_copy(node: Node) -> bool:
    return _template(node) in ("{self}", "{input}")


def expression(node: Node, variable: Callable[[Node], str]) -> str:
    """The value of a pointwise node, given the variable that holds each of its tensor operands."""
    template = _template(node)
    assert template is not None
    fields = {
        name: variable(given) if isinstance(given, Node) else number(given)
        for name, given in arguments(node).items()
        if f"{{{name}}}" in template
    }
    return template.format_map(fields)


def _template(node: Node) -> str | None:
    name = operator_name(node)
    if not name:
        return None
    name = SPELLINGS.get(name, name)
    given = arguments(node)
    if given.get("rounding_mode") or any(isinstance(each, complex) for each in given.values()):
        return None
    if name in _COPIES:
        return "{self}"
    if name == "dropout":
        return "{input}" if not given["train"] or given["p"] == 0 else None
    if name in ("max", "min") and "other" in given:
        return _TEMPLATES[f"{name}imum"]
    if name == "gelu":
        return "gelu_tanh({self})" if given["approximate"] == "tanh" else "gelu({self})"
    if name == "gelu_backward":
        return f"{{grad_output}} * {'gelu_tanh' if given['approximate'] == 'tanh' else 'gelu'}_slope({{self}})"
    if name == "pow":
        return _POWERS.get(given["exponent"])
    if name == "clamp":
        if given["min"] is None or given["max"] is None:
            return _TEMPLATES["clamp_max" if given["min"] is None else "clamp_min"]
        return "clamp({self}, {min}, {max})"
    if name in ("add", "sub", "rsub") and given["alpha"] != 1:
        return _TEMPLATES[name] + " * {alpha}"
    return _TEMPLATES.get(name)
