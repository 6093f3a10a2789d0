"""A problem with its sizes made small enough for a CPU, or for Triton's interpreter.

A file's sizes are the integers of 16 and more that are written outside its classes. Equal ones change together.
A change is kept only if the trace keeps its operators and its axes of size 1, so whatever must divide still does.
"""

import ast
import atexit
import math
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from importlib.util import decode_source
from pathlib import Path
from symtable import symtable
from types import ModuleType

import torch
from torch.utils._pytree import tree_leaves

from kernelsight.core.errors import InputError
from kernelsight.optimize.graph.tracing import Traced, aten, tensors, trace
from kernelsight.problem.files import Problem, load_problem, problem_in, read_source
from kernelsight.problem.sizes import written_sizes

Place = tuple[int, int]
"""A number's line and column."""

_PASSES = 3


def scaled_down(problem: Problem, folder: Path | None = None, elements: int = 10_000) -> Problem:
    """Writes the problem into `folder`, or a temporary one, and loads it. `elements` is the aim for its tensors' size.

    Sizes that are written inside the model stay as they are: see `largest_tensor` before running it.
    """
    if folder is None:
        folder = Path(tempfile.mkdtemp(prefix="kernelsight-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    path = folder / f"{problem.path.stem}_small.py"
    path.write_text(resized(problem.path, small_sizes(problem, elements)), encoding="utf-8")
    return load_problem(path)


def small_sizes(
    problem: Problem,
    elements: int = 10_000,
    multiple: int = 1,
    *,
    powers: bool = False,
    keep_settings: bool = False,
    keep_heads: bool = False,
    keep: int | None = None,
) -> dict[int, int]:
    """What to put for each size: odd and unlike the others where it can be, to show partial tiles and swapped axes.

    Each size that changes is rounded up to a multiple of `multiple`. With `powers`, a power of two stays one.
    `keep_settings` leaves out such numbers as a count of groups, a divisor or a variable that the model reads,
    which a candidate may have built in.
    `keep_heads` allows no change to the size of an attention head, and `keep` is one more size that stays.
    """
    traced = trace(problem)
    structure, heads = _structure(traced), _head_sizes(traced)

    def is_alike(changed: Mapping[int, int]) -> bool:
        small = _traced_with(problem, changed)
        return small is not None and _structure(small) == structure and (not keep_heads or _head_sizes(small) == heads)

    rank = max((tensor.dim() for tensor in _all_tensors(traced)), default=1)
    aim = max(int(elements ** (1 / max(rank, 2))), 5) | 1
    tree = ast.parse(read_source(problem.path))
    kept = (_settings(traced) | _read_by_methods(tree) if keep_settings else set()) | ({keep} if keep else set())
    sizes = dict(sorted(((size, size) for size in _values(written_sizes(tree)) - kept), reverse=True))
    fixed = {value for value in _values(list(ast.walk(tree))) if 1 < value < 16 or value in kept}

    def rounded(size: int, written: int) -> int:
        size += -size % multiple
        return 1 << (size - 1).bit_length() if powers and written.bit_count() == 1 else size

    aims = {written: rounded(max(aim + 2 - max(2, multiple) * at, 3), written) for at, written in enumerate(sizes)}
    settled: set[int] = set()
    refused: list[dict[int, int]] = []
    for _ in range(_PASSES):
        for written in [written for written in sizes if written not in settled]:
            others = {size for key, size in sizes.items() if key != written}
            for choice in _choices(sizes[written], aims[written], others, fixed):
                size = rounded(choice, written)
                changed = sizes | {written: size}
                if size >= sizes[written] or changed in refused:
                    continue
                if is_alike(changed):
                    sizes = changed
                    break
                refused.append(changed)
            if sizes[written] <= aims[written]:
                settled.add(written)
    # Sizes that are tied by a ratio, such as a norm's width and twice the input's, can only shrink together.
    tied = [written for written in sizes if sizes[written] > 2 * aim]
    while len(tied) > 1 and min(sizes[written] for written in tied) > aim:
        changed = sizes | {written: sizes[written] // 2 for written in tied}
        if any(changed[written] % multiple for written in tied) or not is_alike(changed):
            break
        sizes = changed
    return sizes


def longer_sizes(problem: Problem, sizes: Mapping[int, int], written: int, elements: int) -> Iterator[int]:
    """What one scaled-down size can grow back to, the largest first: its own, or a fraction with tensors that fit."""
    structure, size = _structure(trace(problem)), written
    while size > sizes[written]:
        if size <= elements and _fits(problem, {**sizes, written: size}, structure, elements):
            yield size
        size //= 2


def fits(problem: Problem, sizes: Mapping[int, int], elements: int) -> bool:
    """Whether it is the same problem at these sizes, with no tensor of more than `elements`."""
    return _fits(problem, sizes, _structure(trace(problem)), elements)


def _fits(
    problem: Problem, sizes: Mapping[int, int], structure: object, elements: int, kept: Place | None = None
) -> bool:
    traced = _traced_with(problem, sizes, kept)
    return traced is not None and _structure(traced) == structure and largest_tensor(traced) <= elements


def each_place_alone(problem: Problem, sizes: Mapping[int, int], written: int, elements: int) -> list[str]:
    """For a number that is written in several places: the file's text with each at its real length, and all else short.

    Empty if one of them cannot differ from the others, or still gives a tensor of more than `elements`.
    """
    nodes = written_sizes(ast.parse(read_source(problem.path)))
    places = [(node.lineno, node.col_offset) for node in nodes if node.value == written]
    structure = _structure(trace(problem))
    if len(places) < 2 or not all(_fits(problem, sizes, structure, elements, place) for place in places):
        return []
    return [resized(problem.path, sizes, place) for place in places]


def resized(path: Path, sizes: Mapping[int, int], kept: Place | None = None) -> str:
    """The file's text with other sizes, and every line where it was. The number at `kept` stays."""
    source = decode_source(read_source(path))
    lines = [line.encode() for line in source.split("\n")]
    for node in sorted(written_sizes(ast.parse(source)), key=lambda node: -node.col_offset):
        if isinstance(node.value, int) and node.value in sizes and (node.lineno, node.col_offset) != kept:
            line = lines[node.lineno - 1]
            before, after = line[: node.col_offset], line[node.end_col_offset :]
            lines[node.lineno - 1] = b"%s%d%s" % (before, sizes[node.value], after)
    return b"\n".join(lines).decode()


def largest_tensor(traced: Traced) -> int:
    """In elements."""
    return max((tensor.numel() for tensor in _all_tensors(traced)), default=0)


def _all_tensors(traced: Traced) -> list[torch.Tensor]:
    return [tensor for node in traced.nodes for tensor in tensors(node)]


def _values(nodes: list[ast.AST] | list[ast.Constant]) -> set[int]:
    return {node.value for node in nodes if isinstance(node, ast.Constant) and type(node.value) is int}


def _settings(traced: Traced) -> set[int]:
    """The integers that operators take and that are the size of no axis, and each group norm's count of groups."""
    taken = {leaf for node in traced.nodes for leaf in tree_leaves((node.args, node.kwargs)) if type(leaf) is int}
    axes = {size for tensor in _all_tensors(traced) for size in tensor.shape}
    groups = {node.args[1] for node in traced.nodes if node.target is aten.group_norm.default}
    return {value for value in taken - axes | groups if value > 1}


def _read_by_methods(tree: ast.Module) -> set[int]:
    """The integers behind the file's variables that a class reads. A candidate has its own copy of those."""
    scopes = [scope for scope in symtable(ast.unparse(tree), "", "exec").get_children() if scope.get_type() == "class"]
    names: set[str] = set()
    for scope in scopes:
        scopes += scope.get_children()
        names |= {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global()}
    values: set[int] = set()
    for statement in reversed(tree.body):
        if not isinstance(statement, ast.Assign):
            continue
        for target in statement.targets:
            pairs = [(target, statement.value)]
            if isinstance(target, ast.Tuple) and isinstance(statement.value, ast.Tuple):
                pairs = list(zip(target.elts, statement.value.elts, strict=False))
            for assigned, expression in pairs:
                if _names(assigned) & names:
                    names |= _names(expression)
                    values |= _values(list(ast.walk(expression)))
    return values


def _names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _head_sizes(traced: Traced) -> list[int]:
    """Of the operands of an attention call. Where attention is written out, of the GEMMs around a softmax."""
    found = []
    gemms = [node for node in traced.nodes if node.target in (aten.matmul.default, aten.bmm.default)]
    for node in traced.nodes:
        if node.target is aten.scaled_dot_product_attention.default:
            found += node.args[:3]
        elif node.target is aten.softmax.int:
            found += [each.args[0] for each in gemms if each < node][-1:]
            found += [each for each in gemms if each > node][:1]
    return [tensors(node)[0].shape[-1] for node in found if tensors(node)[0].dim()]


def _choices(size: int, aim: int, others: set[int], fixed: set[int]) -> Iterator[int]:
    """The aim; multiples of what may have to divide the size; divisors of what it may have to divide; then larger."""
    divisors = sorted(other for other in others | fixed if size % other == 0 and other < size)
    multiples = [divisor * max((aim // divisor) | 1, 3) for divisor in divisors]
    shared = math.gcd(*(other for other in others if other % size == 0))
    factors = [factor for factor in range(3, min(aim, shared) + 1) if shared % factor == 0][:2]
    larger = [(aim << step) | 1 for step in range(1, 8)]
    choices = [aim, *factors, *sorted(multiples + larger, key=lambda choice: choice * (2 - choice % 2)), size // 2]
    return (choice for choice in dict.fromkeys(choices) if 1 < choice < size)


def _traced_with(problem: Problem, sizes: Mapping[int, int], kept: Place | None = None) -> Traced | None:
    module = ModuleType("scaled_down")
    module.__file__ = str(problem.path)
    try:
        exec(compile(resized(problem.path, sizes, kept), problem.path, "exec", dont_inherit=True), vars(module))
    except Exception:
        return None
    try:
        return trace(problem_in(module, problem.path, (problem.model_class.__name__,)))
    except InputError:
        return None


def _structure(traced: Traced) -> object:
    structure: list[object] = []
    for node in traced.nodes:
        structure.append((node.target, [[min(size, 2) for size in tensor.shape] for tensor in tensors(node)]))
        if node.target is aten.group_norm.default:
            structure.append(min(tensors(node)[0].shape[1] // node.args[1], 3))
    return structure
