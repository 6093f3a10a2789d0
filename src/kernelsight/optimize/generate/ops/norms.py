"""Batch, group, instance, layer and RMS norms: one pass if a tile holds what is averaged, else two."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch.fx import Node

from kernelsight.optimize.generate.codegen.kernel import Axis, Index, Kernel, product
from kernelsight.optimize.generate.codegen.lazy import Axes, Lazy, combined, present, read
from kernelsight.optimize.generate.codegen.program import Program
from kernelsight.optimize.generate.codegen.text import as_tuple, grouped, number
from kernelsight.optimize.generate.codegen.tiles import Output, power_of_two, store
from kernelsight.optimize.generate.nodes import is_float, operator_name, shape_of
from kernelsight.optimize.generate.ops.reducing import fits, moments, reduced, reducible
from kernelsight.optimize.graph.operators import arguments

Statistics = tuple[Lazy, Lazy]


def claim(node: Node, program: Program) -> bool:
    name = operator_name(node)
    if name not in ("batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm") or not is_float(node):
        return False
    given, shape = arguments(node), shape_of(node)
    if given["eps"] is None or (name == "instance_norm" and given["running_mean"] and given["use_input_stats"]):
        return False
    trailing = "normalized_shape" in given
    first = len(shape) - len(given["normalized_shape"]) if trailing else 2
    dimensions = [0, *range(first, len(shape))] if name == "batch_norm" else range(first, len(shape))
    measures = given.get("training", given.get("use_input_stats", True))
    source, over = reducible(program, given["input"], dimensions if measures else [], twice=measures)
    if name == "group_norm" and source.lane:
        source = program.materialize(given["input"])

    def parameter(key: str) -> Lazy:
        places = range(first, len(shape)) if trailing else [1]
        axes = tuple(axis if at in places else None for at, axis in enumerate(source.axes))
        tensor = program.tensor(given[key])
        program.require(f"{tensor}.shape == {as_tuple(product(present([axes[at]])) for at in places)}")
        return read(tensor, axes)

    if not measures:
        value = _normalised(source, parameter("running_mean"), _inverse(parameter("running_var"), given))
    elif name == "rms_norm":
        squares = reduced(program, combined("square", "{0} * {0}", source), over, "sum")
        inverse = _inverse(combined("mean_square", f"{{}} / {grouped(product(over))}", squares), given)
        if not fits(source, over):
            (inverse,) = _stored(program, [Output("rstd", inverse)])
        value = combined("normalised", "{} * {}", source, inverse)
    elif name == "group_norm" and source.axes[1]:
        value = _group_normalised(program, source, over, given)
    else:
        if name in ("batch_norm", "instance_norm"):
            program.require(f"{product(over)} > 1")
        mean, variance = moments(program, source, over)
        inverse = _inverse(variance, given)
        updates = []
        if given.get("running_mean"):
            old = parameter("running_mean"), parameter("running_var")
            updates = _running(old, (mean, variance), over, given["momentum"])
        if updates or not fits(source, over):
            mean, inverse, *_ = _stored(program, [Output("mean", mean), Output("rstd", inverse), *updates])
        value = _normalised(source, mean, inverse)
    for key, hint, formula in (("weight", "scaled", "{} * {}"), ("bias", "shifted", "{} + {}")):
        if given.get(key):
            value = combined(hint, formula, value, parameter(key))
    program.bind(node, replace(value, steps=(*value.steps, name)))
    return True


def _normalised(source: Lazy, mean: Lazy, inverse: Lazy) -> Lazy:
    return combined("normalised", "{} * {}", combined("centred", "{} - {}", source, mean), inverse)


def _inverse(variance: Lazy, given: dict[str, Any]) -> Lazy:
    return combined("rstd", f"tl.rsqrt({{}} + {number(given['eps'])})", variance)


def _stored(program: Program, outputs: list[Output]) -> list[Lazy]:
    first = replace(outputs[0].value, steps=(*outputs[0].value.steps, "statistics"))
    return store(program, [replace(outputs[0], value=first), *outputs[1:]])


def _running(old: Statistics, new: Statistics, over: Sequence[Axis], momentum: float) -> list[Output]:
    count = product(over)
    unbiased = combined("unbiased", f"{{}} * ({count} / ({count} - 1))", new[1])
    formula = f"{{0}} + {number(momentum)} * ({{1}} - {{0}})"
    return [
        Output("", combined("updated", formula, before, after), into=before.stored)
        for before, after in zip(old, (new[0], unbiased), strict=True)
    ]


def _group_normalised(program: Program, source: Lazy, over: Sequence[Axis], given: dict[str, Any]) -> Lazy:
    channels, count = source.axes[1], given["num_groups"]
    assert channels is not None
    program.require(f"{channels.name} % {count} == 0")
    if not over and channels.size == power_of_two(channels.size) and fits(source, [channels]):
        program.require(f"{channels.name}.bit_count() == 1")
        value = combined("normalised", f"normalise_groups({{}}, {count}, {number(given['eps'])})", source)
        return replace(value, lane=(channels,))
    groups = program.axis("GROUPS", count, str(count))
    members = program.axis("GROUP_SIZE", channels.size // count, f"{channels.name} // {groups.name}")

    def regroup(value: Lazy) -> Lazy:
        def at(kernel: Kernel, index: Index) -> str:
            channel = kernel.let("c", f"{index[groups]} * {members.name} + {index[members]}")
            return value.at(kernel, {**index, channels: channel})

        def split(axes: Axes) -> Axes:
            return tuple(part for axis in axes for part in ((groups, members) if axis is channels else (axis,)))

        return replace(value, axes=split(value.axes), order=present(split(value.order)), at=at, stored=None)

    def by_channel(value: Lazy) -> Lazy:
        def at(kernel: Kernel, index: Index) -> str:
            return value.at(kernel, {**index, groups: kernel.let("group", f"{index[channels]} // {members.name}")})

        axes = (source.axes[0], channels, *[None] * (len(source.axes) - 2))
        return Lazy(axes, present(axes), at)

    mean, variance = moments(program, source, over, regroup, [members])
    mean, inverse = _stored(program, [Output("mean", mean), Output("rstd", _inverse(variance, given))])
    return _normalised(source, by_channel(mean), by_channel(inverse))
