"""Gathers a case, or a problem and its candidate, and the modules beside them into the source of one case file."""

import ast
from importlib.util import decode_source
from pathlib import Path

from kernelsight.debug.shrink.listing import Edit, Listing, bound_by, global_uses, is_import
from kernelsight.problem.files import read_source

ROOTS = ("make_inputs", "run", "reference", "TOLERANCE")
_PROBLEM = '''\
import torch
from functools import cache
from unittest.mock import patch
@cache
def models(device):
    """The reference and the candidate, with the same weights."""
    built = []
    for model in {model}, {candidate}:
        torch.manual_seed(0)
        built.append(model({arguments}).to(device).eval())
    ours, theirs = (model.state_dict() for model in built)
    pairs = [(ours[name], theirs[name]) for name in ours if name in theirs] or zip(ours.values(), theirs.values())
    for source, target in pairs:
        if source.shape == target.shape:
            target.copy_(source)
    return built
def make_inputs(**sizes):
    with patch.dict(globals(), sizes):
        return tuple(get_inputs())
@torch.no_grad()
def run(*inputs):
    return models(next(x.device for x in inputs if torch.is_tensor(x)))[1](*inputs)
@torch.no_grad()
def reference(*inputs):
    return models(next(x.device for x in inputs if torch.is_tensor(x)))[0](*inputs)
'''


def gather(path: Path, candidate: Path | None, reserved: set[str]) -> Listing:
    """Where two files define one name, or one defines a `reserved` name, the later gets a suffix."""
    if candidate is None:
        gatherer = _Gatherer(reserved)
        gatherer.add(path.resolve())
        return gatherer.listing.pruned(ROOTS)
    gatherer = _Gatherer(reserved | {"models", "cache", "patch", *ROOTS})
    problem, theirs = gatherer.add(path.resolve()), gatherer.add(candidate.resolve())
    glue = _PROBLEM.format(
        model=problem["Model"],
        candidate=theirs.get("ModelNew") or theirs["Model"],
        arguments="*get_init_inputs()" if "get_init_inputs" in problem else "",
    )
    return (gatherer.listing + Listing.of(glue)).pruned(ROOTS)


class _Gatherer:
    def __init__(self, reserved: set[str]) -> None:
        self.taken, self.listing = set(reserved), Listing()
        self.modules: dict[Path, dict[str, str]] = {}

    def add(self, path: Path) -> dict[str, str]:
        """What the file's definitions are now called."""
        if path in self.modules:
            return self.modules[path]
        listing = Listing.of(decode_source(read_source(path)), str(path))
        tree = listing.tree
        names = self.modules[path] = {name: self._free(name) for name in sorted(_defined(tree))}
        edits: list[Edit] = []
        for node in ast.walk(tree):
            if is_import(node) and (inlined := self._inline(node, tree, path.parent, names)) is not None:
                edits += [*inlined, (node, "..." if node in tree.body else "pass")]
        for old, new in names.items():
            edits += [(use, new) for use in global_uses(tree, old) if old != new]
        self.listing += listing.edited(edits).retitled(names)
        return names

    def _free(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def _inline(self, node: ast.AST, tree: ast.Module, folder: Path, names: dict[str, str]) -> list[Edit] | None:
        """None unless this imports a file from the folder."""
        if isinstance(node, ast.ImportFrom) and (file := _beside(folder, node.module or "")):
            theirs = self.add(file)
            for alias in node.names:
                if alias.name == "*":
                    names.update(theirs | names)
                else:
                    names[alias.asname or alias.name] = theirs.get(alias.name, alias.name)
            return []
        if not isinstance(node, ast.Import | ast.ImportFrom) or len(node.names) > 1:
            return None
        (alias,), package = node.names, getattr(node, "module", None)
        if not (file := _beside(folder, f"{package}.{alias.name}" if package else alias.name)):
            return None
        theirs = self.add(file)
        uses = (one for one in ast.walk(tree) if isinstance(one, ast.Attribute))
        module = alias.asname or alias.name
        return [(use, theirs.get(use.attr, use.attr)) for use in uses if ast.unparse(use.value) == module]


def _beside(folder: Path, module: str) -> Path | None:
    stem = folder.joinpath(*module.split("."))
    return next((file for file in (stem.with_suffix(".py"), stem / "__init__.py") if module and file.is_file()), None)


def _defined(tree: ast.Module) -> set[str]:
    imported = set[str]().union(*(bound_by(node) for node in ast.walk(tree) if is_import(node)))
    return bound_by(tree) - imported
