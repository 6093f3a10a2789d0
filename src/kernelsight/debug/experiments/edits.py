"""Small changes to a kernel's TTIR, each the reverse of a slip that people make."""

import itertools
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from kernelsight.debug.experiments.code import NARROW, Replacements, site_of
from kernelsight.debug.experiments.trial import Site
from kernelsight.toolchain.interpreter.numbers import is_float
from kernelsight.toolchain.interpreter.ttir import Operation, Type

_INFINITY = float("inf")
_FAMILIES = (
    {"arith.addf": "+", "arith.subf": "-", "arith.mulf": "*", "arith.divf": "/"},
    {"arith.maxnumf": "maximum", "arith.minnumf": "minimum", "arith.addf": "+"},
    {"arith.maximumf": "maximum", "arith.minimumf": "minimum"},
    {"math.exp": "exp", "math.exp2": "exp2"},
    {"math.log": "log", "math.log2": "log2"},
    {"math.sqrt": "sqrt", "math.rsqrt": "rsqrt"},
    {"math.sin": "sin", "math.cos": "cos"},
    {"math.floor": "floor", "math.ceil": "ceil"},
    {"arith.addi": "+", "arith.subi": "-"},
    {"arith.divsi": "//", "arith.ceildivsi": "cdiv", "arith.remsi": "%"},
    {"arith.andi": "&", "arith.ori": "|"},
    {"arith.maxsi": "maximum", "arith.minsi": "minimum"},
    {"arith.shrsi": ">>", "arith.shrui": "an unsigned >>"},
    {"arith.extsi": "a signed cast", "arith.extui": "an unsigned cast"},
    {"arith.sitofp": "a signed cast", "arith.uitofp": "an unsigned cast"},
)
_WORDS = {name: word for family in _FAMILIES for name, word in family.items()}
_WORDS |= {"arith.muli": "*", "math.absf": "abs", "arith.negf": "-", "tt.trans": "transpose"}
_RELATIONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_RESHAPING = ("tt.splat", "tt.broadcast", "tt.expand_dims")
_fresh = (f"%edit{number}" for number in itertools.count())


@dataclass(frozen=True)
class Edit:
    kind: str
    """`padding`, `mask`, `unmasked`, `formula`, `bound`, `index`, `transpose`, `operand`, `start` or `stale`."""
    site: Site
    change: str
    replacements: Replacements


def _made(like: Operation, name: str, operands: list[str], text: str = "", kind: Type | None = None) -> Operation:
    kind = kind or like.type
    return Operation(name, text, [next(_fresh)], operands, [kind] * len(operands), [], [kind], like.file, like.line)


def _constant(like: Operation, value: float, kind: Type) -> Operation:
    if not is_float(kind.element):
        return _made(like, "arith.constant", [], f" {int(value)} : i", kind)
    bits = struct.unpack("I", struct.pack("f", value))[0]
    return _made(like, "arith.constant", [], f" {bits:#x} : f32", Type(kind.shape, "f32"))


def _with_operand(op: Operation, position: int, *making: Operation) -> list[Operation]:
    operands = [*op.operands[:position], making[-1].results[0], *op.operands[position + 1 :]]
    return [*making, replace(op, operands=operands)]


def _alias(op: Operation, value: str) -> list[Operation]:
    """A broadcast is the interpreter's one operation that does nothing."""
    return [replace(op, name="tt.broadcast", operands=[value])]


def _numeric(op: Operation) -> bool:
    return len(op.results) == 1 and not op.type.element.startswith("!")


def _real(op: Operation) -> bool:
    return len(op.results) == 1 and is_float(op.type.element)


def _edit(kind: str, op: Operation, change: str, operations: list[Operation]) -> Edit:
    return Edit(kind, site_of(op), change, {id(op): operations})


def promoted(operations: list[Operation]) -> dict[Site, Replacements]:
    """For each line that rounds to a narrow type or multiplies in TF32, the same in fp32."""
    lines: dict[Site, Replacements] = {}
    for op in operations:
        if op.regions or not _real(op):
            continue
        wide = op
        if op.name == "tt.dot" and "inputPrecision" in op.text and op.operand_types[0].element == "f32":
            wide = replace(op, text="")
        rounds = op.name.startswith(("arith.", "math.", "tt.dot", "tt.fp_to_fp", "tt.extern"))
        if rounds and op.type.element in NARROW and op.name not in ("arith.constant", "arith.select", "arith.bitcast"):
            wide = replace(wide, text=wide.text.replace("rtz", "rtne"), result_types=[Type(op.type.shape, "f32")])
        if wide is not op:
            lines.setdefault(site_of(op), {})[id(op)] = [wide]
    return lines


def lengthened(operations: list[Operation], extension: str) -> dict[Site, Replacements]:
    """For each line whose integers could wrap, the same in 64 bits. `extension` says whether they have a sign."""
    lines: dict[Site, Replacements] = {}
    for op in operations:
        if len(op.results) != 1 or op.type.element not in ("i8", "i16", "i32"):
            continue
        kind = Type(op.type.shape, "i64")
        if op.name == "arith.trunci":
            wide = _alias(op, op.operands[0])
        elif op.name in ("arith.fptosi", "arith.fptoui"):
            wide = [replace(op, result_types=[kind])]
        elif op.name in ("arith.addi", "arith.subi", "arith.muli", "arith.shli"):
            wide = _with_operand(op, 0, _made(op, extension, op.operands[:1], kind=kind))
        else:
            continue
        lines.setdefault(site_of(op), {})[id(op)] = wide
    return lines


def padded(operations: list[Operation], values: tuple[float, ...] = (0, -_INFINITY, _INFINITY, 1)) -> Iterator[Edit]:
    loads = [op for op in operations if op.name == "tt.load" and len(op.operands) > 1]
    for value in values:
        edits = [
            _edit("padding", op, f"other={value:g}", _with_operand(op, 2, _constant(op, value, op.type)))
            for op in loads
            if _real(op) or abs(value) != _INFINITY
        ]
        yield from edits


def _masks(before: list[Operation], shape: tuple[int, ...]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Conditions that could mask a block, and the shape that each must take for it."""
    for op in before:
        if op.name in ("arith.cmpi", "arith.andi") and op.type.element == "i1" and op.type.shape:
            long = [length for length in op.type.shape if length > 1]
            if op.type.shape == shape:
                yield op.results[0], shape
            elif len(long) == 1:
                for axis in (axis for axis, length in enumerate(shape) if length == long[0]):
                    yield op.results[0], tuple(long[0] if at == axis else 1 for at in range(len(shape)))


def masked(operations: list[Operation]) -> Iterator[Edit]:
    """Keeps padding out of a result. The earliest place that serves is where the padding stopped being harmless."""
    types = {op.results[0]: op.type for op in operations if len(op.results) == 1}
    for number, op in enumerate(operations):
        if not (_real(op) and op.type.shape and op.name.startswith(("arith.", "math.", "tt.dot", "tt.extern"))):
            continue
        if op.name in ("arith.constant", "arith.extf", "arith.truncf"):
            continue
        for (mask, shape), value in itertools.product(_masks(operations[:number], op.type.shape), (0, -_INFINITY)):
            first, fill = replace(op, results=[next(_fresh)]), _constant(op, value, op.type)
            turned = replace(_made(op, "tt.reshape", [mask], kind=Type(shape, "i1")), operand_types=[types[mask]])
            choice = replace(op, name="arith.select", operands=[*turned.results, *first.results, *fill.results])
            change = f"the masked lanes of this result set to {value:g}"
            yield _edit("unmasked", op, change, [first, fill, turned, choice])


def guarded(operations: list[Operation]) -> Iterator[Edit]:
    """A mask that was computed and not passed."""
    types = {op.results[0]: op.type for op in operations if len(op.results) == 1}
    for number, op in enumerate(operations):
        if op.name in ("tt.store", "tt.atomic_rmw"):
            for mask, shape in _masks(operations[:number], op.operand_types[0].shape):
                turned = replace(_made(op, "tt.reshape", [mask], kind=Type(shape, "i1")), operand_types=[types[mask]])
                yield _edit("mask", op, "an earlier mask passed here", _with_operand(op, 2, turned))


def _integers(function: Operation) -> list[str]:
    arguments = function.regions[0][0].arguments
    return [name for name in arguments if f"{name}: i32" in function.text or f"{name}: i64" in function.text]


def strided(functions: list[Operation]) -> Iterator[Edit]:
    """An index that was not multiplied by its stride, or a program's number that was not multiplied by the tile."""
    for function in functions:
        operations = list(function.inner())
        addressing = _addressing(operations)
        tiles = sorted({op.type.shape[0] for op in operations if op.name == "tt.make_range"})
        uses = Counter(value for op in operations for value in op.operands)
        for op in operations:
            positions = {"tt.addptr": [1], "arith.addi": [0, 1]}.get(op.name, [])
            if op.name == "arith.muli" and uses[op.results[0]] > 1:
                positions = [0]  # An offset that several addresses share can be mended only where it is made.
            for position in positions if op.name == "tt.addptr" or addressing.intersection(op.results) else ():
                kind = op.operand_types[position]
                factors = {f"`{name[1:]}`": _made(op, "tt.splat", [name], kind=kind) for name in _integers(function)}
                factors |= {str(tile): _constant(op, tile, kind) for tile in dict.fromkeys([*tiles, 2])}
                for word, factor in factors.items():
                    product = _made(op, "arith.muli", [op.operands[position], *factor.results], kind=kind)
                    change = f"an offset multiplied by {word}"
                    yield _edit("index", op, change, _with_operand(op, position, factor, product))


def _addressing(operations: list[Operation]) -> set[str]:
    """The integers that an address is computed from."""
    values: set[str] = set()
    for op in operations[::-1]:
        if op.name in ("tt.addptr", "tt.descriptor_load", "tt.descriptor_store") or (
            values.intersection(op.results) and op.name != "tt.load"
        ):
            values |= {v for v, kind in zip(op.operands, op.operand_types, strict=True) if not is_float(kind.element)}
    return values


def _carried(loop: Operation) -> Iterator[tuple[int, str, Operation]]:
    """Each float that a loop carries: its position among the operands, its name inside, and what updates it."""
    body = loop.regions[0][0]
    makers = {result: op for op in body.operations for result in op.results}
    for position, name in enumerate(body.arguments[1:], 3):
        if is_float(loop.operand_types[position].element):
            yield position, name, makers.get(body.operations[-1].operands[position - 3], loop)


def last_update(operations: list[Operation]) -> Site | None:
    updates = [site_of(update) for op in operations if op.name == "scf.for" for _, _, update in _carried(op)]
    return max(updates, default=None)


def between_steps(operations: list[Operation]) -> Iterator[Edit]:
    """A running value that starts wrong, outlives its tile, or is not rescaled."""
    loops = [op for op in operations if op.name == "scf.for"]
    outer = {name for loop in loops for _, name, _ in _carried(loop)}
    for loop in loops:
        for (position, _, update), value in itertools.product(_carried(loop), (0, -_INFINITY, _INFINITY, 1)):
            start = _with_operand(loop, position, _constant(loop, value, loop.operand_types[position]))
            slip = "stale" if loop.operands[position] in outer else "start"
            yield Edit(slip, site_of(update), f"its running value starting from {value:g}", {id(loop): start})
    for loop in loops:
        ending, used = loop.regions[0][0].operations[-1], {value for op in loop.inner() for value in op.operands}
        for (position, name, update), combine in itertools.product(_carried(loop), ("arith.addf", "arith.maxnumf")):
            if name not in used:
                kept = _made(update, combine, [name, ending.operands[position - 3]], kind=loop.operand_types[position])
                change = f"the earlier steps kept by {_WORDS[combine]}"
                yield Edit("formula", site_of(update), change, {id(ending): _with_operand(ending, position - 3, kept)})
    for loop in loops:
        body, names = loop.regions[0][0].operations, {name for _, name, _ in _carried(loop)}
        for number, op in enumerate(body):
            for position, (making, factor) in itertools.product(range(len(op.operands)), _fades(loop, body[:number])):
                kind, shape = op.operand_types[position], factor.type.shape
                if op.operands[position] in names and _real(op) and kind.shape[: len(shape)] == shape:
                    column = Type(shape + (1,) * (len(kind.shape) - len(shape)), kind.element)
                    turned = replace(_made(op, "tt.reshape", factor.results, kind=column), operand_types=[factor.type])
                    product = _made(op, "arith.mulf", [op.operands[position], *turned.results], kind=kind)
                    source = "exp(old - new) of the maximum on" if making else "the factor from"
                    change = f"the running value multiplied by {source} line {factor.line}"
                    yield _edit("formula", op, change, _with_operand(op, position, *making, turned, product))


def _fades(loop: Operation, before: list[Operation]) -> Iterator[tuple[list[Operation], Operation]]:
    """Factors that could rescale a running value, each after what must be added to make it."""
    powers = [op for op in before if op.name in ("math.exp", "math.exp2")]
    yield from (([], op) for op in powers)
    for (_, old, new), name in itertools.product(_carried(loop), dict.fromkeys(op.name for op in powers)):
        if new.name.startswith("arith.max") and any(op is new for op in before):
            fall = _made(new, "arith.subf", [old, *new.results])
            factor = _made(new, name, fall.results)
            yield [fall, factor], factor


def altered(operations: list[Operation]) -> Iterator[Edit]:
    """Another operator, relation or axis, operands the other way round, or an operation left out."""
    addressing = _addressing(operations)
    for op in filter(_numeric, operations):
        kind, word = "index" if op.results[0] in addressing else "formula", _WORDS.get(op.name)
        others = {name: new for family in _FAMILIES if op.name in family for name, new in family.items()}
        for name in (name for name in others if name != op.name):
            yield _edit(kind, op, f"{others[name]} in place of {word}", [replace(op, name=name)])
        if op.name in ("arith.subf", "arith.divf", "arith.subi", "arith.select"):
            swapped = replace(op, operands=[*op.operands[:-2], *op.operands[:-3:-1]])
            yield _edit(kind, op, f"the sides of {word or 'where'} exchanged", [swapped])
        if word and set(op.operand_types) == {op.type}:
            for value, side in zip(op.operands, ("right", "left"), strict=False):
                change = f"{word} and its {side} side left out" if op.operands[1:] else f"{word} left out"
                yield _edit("transpose" if op.name == "tt.trans" else kind, op, change, _alias(op, value))
        if op.name in ("arith.cmpi", "arith.cmpf") and (old := op.keyword[-2:]) in _RELATIONS:
            for new in (new for new in _RELATIONS if new != old):
                change, text = f"{_RELATIONS[new]} in place of {_RELATIONS[old]}", f" {op.keyword[0]}{new},"
                yield _edit("bound", op, change, [replace(op, text=text)])
        if op.name == "tt.reduce" and len(set(op.operand_types[0].shape)) == 1 and len(op.type.shape) == 1:
            text = f" axis = {1 - int(op.attribute('axis'))}"
            yield _edit("formula", op, "the other axis reduced", [replace(op, text=text)])
        if (
            op.name in ("tt.load", "tt.descriptor_load", "tt.dot")
            and len(op.type.shape) == 2
            and len(set(op.type.shape)) == 1
        ):
            first = replace(op, results=[next(_fresh)])
            turned = replace(op, name="tt.trans", text="array<i32: 1, 0>", operands=first.results)
            yield _edit("transpose", op, "this block transposed", [first, turned])


def extended(operations: list[Operation]) -> Iterator[Edit]:
    """A function that was forgotten, or a count that is off by one."""
    for op in operations:
        if op.name in ("arith.sitofp", "scf.for"):
            for position, step in itertools.product(range(min(len(op.operands), 2)), (1, -1)):
                kind = op.operand_types[position]
                one = _constant(op, step, kind)
                moved = _made(op, "arith.addi", [op.operands[position], *one.results], kind=kind)
                what = ("the loop's start", "the loop's end")[position] if op.regions else "the integer"
                change = f"{what} {'greater' if step > 0 else 'less'} by 1"
                yield _edit("bound" if op.regions else "formula", op, change, _with_operand(op, position, one, moved))
        elif _real(op) and op.name in ("arith.divf", "arith.mulf", "arith.subf", "math.exp", "tt.reduce"):
            for position, name in itertools.product(range(len(op.operands)), ("math.sqrt", "math.absf", "arith.negf")):
                applied = _made(op, name, [op.operands[position]], kind=op.operand_types[position])
                yield _edit(
                    "formula", op, f"{_WORDS[name]} applied to an operand", _with_operand(op, position, applied)
                )
            square = _made(op, "arith.mulf", [op.operands[-1]] * 2, kind=op.operand_types[-1])
            yield _edit("formula", op, "an operand squared", _with_operand(op, len(op.operands) - 1, square))


def other_arguments(functions: list[Operation]) -> Iterator[Edit]:
    """The wrong axis of the grid or of a descriptor, or the wrong size or stride."""
    for op in (op for function in functions for op in function.inner()):
        if op.name in ("tt.descriptor_load", "tt.descriptor_store"):
            offsets = [at for at, kind in enumerate(op.operand_types) if kind == Type((), "i32")]
            for first, second in itertools.combinations(offsets, 2):
                operands = list(op.operands)
                operands[first], operands[second] = operands[second], operands[first]
                yield _edit("index", op, "two of its offsets exchanged", [replace(op, operands=operands)])
        if op.name == "tt.get_program_id":
            for axis in (axis for axis in "xyz" if axis != op.keyword):
                yield _edit("operand", op, f"program_id({'xyz'.index(axis)})", [replace(op, text=f" {axis} ")])
    for function in functions:
        integers, operations = _integers(function), list(function.inner())
        stands_for = {name: name for name in integers}
        for op in operations:
            if op.name in _RESHAPING and op.operands[0] in stands_for:
                stands_for[op.results[0]] = stands_for[op.operands[0]]
            elif op.name.startswith(("arith.", "scf.for", "tt.addptr")):
                for position, old in enumerate(stands_for.get(value) for value in op.operands):
                    for new in (new for new in integers if old and new != old):
                        value = _made(op, "tt.splat", [new], kind=op.operand_types[position])
                        change = f"`{new[1:]}` in place of `{(old or '')[1:]}`"
                        yield _edit("operand", op, change, _with_operand(op, position, value))


def other_values(functions: list[Operation]) -> Iterator[Edit]:
    """The wrong variable, out of the last few of its type."""
    for function in functions:
        operations = [op for op in function.inner() if _real(op) or op.name == "tt.store"]
        for number, op in enumerate(operations):
            earlier = [one for one in operations[:number] if one.results and one.name != "arith.constant"]
            for position, kind in enumerate(op.operand_types if op.name != "scf.for" else []):
                alike = [one for one in earlier if one.type == kind and one.results[0] != op.operands[position]]
                for other in alike[:-5:-1]:
                    change = f"the value from line {other.line} in place of an operand"
                    copy = _made(op, "tt.broadcast", other.results, kind=kind)
                    yield _edit("formula", op, change, _with_operand(op, position, copy))


def other_terms(functions: list[Operation]) -> Iterator[Edit]:
    """A term that was forgotten, though its value is at hand."""
    for function in functions:
        operations = [op for op in function.inner() if _real(op) and op.name != "arith.constant"]
        for number, op in enumerate(operations):
            alike = [one for one in operations[:number] if one.type == op.type]
            for other in alike[:-7:-1] if op.name in ("arith.addf", "arith.subf", "arith.mulf", "arith.divf") else ():
                for name in ("arith.addf", "arith.subf", "arith.mulf"):
                    first = replace(op, results=[next(_fresh)])
                    joined = replace(op, name=name, operands=[*first.results, *other.results])
                    yield _edit(
                        "formula",
                        op,
                        f"the value from line {other.line} joined on by {_WORDS[name]}",
                        [first, joined],
                    )


def scaled(operations: list[Operation], *, constants: bool) -> Iterator[Callable[[float], Edit]]:
    """A wrong constant or a missing factor, whose size is left to be fitted."""

    def times(op: Operation, position: int, factor: float) -> Edit:
        kind = Type(op.operand_types[position].shape, "f32")
        constant = _constant(op, factor, kind)
        product = _made(op, "arith.mulf", [op.operands[position], *constant.results], kind=kind)
        return _edit(
            "formula", op, f"an operand multiplied by {factor:.4g}", _with_operand(op, position, constant, product)
        )

    uniform = {op.results[0] for op in operations if op.name in ("arith.constant", "arith.sitofp", "tt.splat")}
    places = [
        (op, position)
        for op in operations
        if _real(op) and op.name in ("arith.addf", "arith.subf", "arith.mulf", "arith.divf", "tt.dot", "tt.reduce")
        for position in range(1 if op.name == "tt.dot" else len(op.operands))
    ]
    places += [(op, 1) for op in operations if op.name == "tt.store" and is_float(op.operand_types[1].element)]
    for op, position in places:
        if (op.operands[position] in uniform) == constants:
            yield partial(times, op, position)
