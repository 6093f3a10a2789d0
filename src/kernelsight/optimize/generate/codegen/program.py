"""Knows where the value of each node is: in a tensor of `forward`, or still lazy."""

import operator
from collections.abc import Callable, Iterable, Sequence

from torch.fx import Node

from kernelsight.optimize.generate.codegen.host import Host
from kernelsight.optimize.generate.codegen.kernel import Axis
from kernelsight.optimize.generate.codegen.lazy import Axes, Lazy, present, read, renamed
from kernelsight.optimize.generate.codegen.text import as_tuple
from kernelsight.optimize.generate.codegen.tiles import Output, store
from kernelsight.optimize.generate.nodes import operator_name, shape_of
from kernelsight.optimize.generate.strategy import Strategy
from kernelsight.optimize.graph.size_reads import NodeAxis

_AXIS_NAMES = {1: "L", 2: "NC", 3: "NCL", 4: "NCHW", 5: "NCDHW"}


class Program(Host):
    def __init__(self, strategy: Strategy, lower: Callable[[Node, "Program"], None], taken: Iterable[str]) -> None:
        super().__init__(strategy, taken)
        self._lower = lower
        self.reserved: set[Node] = set()
        """Nodes that a GEMM's epilogue has taken, while it computes their other operands."""
        self.followed: dict[str, dict[int, NodeAxis]] = {}
        """As in `SizeReads`. While any is left, the code is right only at the traced sizes."""
        self._done: set[Node] = set()
        self._tensors: dict[Node, str] = {}
        self._lazies: dict[Node, Lazy] = {}

    def bind(self, node: Node, value: str | Lazy, covering: Iterable[Node] = ()) -> None:
        """`node` is now `value`, and the nodes in `covering`, which nothing else needs, are dealt with."""
        self._done.update([node, *covering])
        if isinstance(value, str):
            self._tensors[node] = value
        else:
            self._lazies[node] = value

    def compute(self, node: Node) -> None:
        if node not in self._done:
            self._lower(node, self)

    def is_lazy(self, node: Node) -> bool:
        self.compute(node)
        return node not in self._tensors

    def value(self, node: Node) -> str:
        """The node as an expression of `forward`, with whatever strides it has."""
        return self.tensor(node) if self.is_lazy(node) else self._tensors[node]

    def tensor(self, node: Node, dimensions: Sequence[int] | None = None) -> str:
        """The node as a dense tensor: contiguous, or with `dimensions` lying in that order, outermost first."""
        if dimensions is None and not self.is_lazy(node):
            return self._contiguous(node)
        value = self.lazy(node)
        order = present(value.axes if dimensions is None else (value.axes[position] for position in dimensions))
        if value.stored is None or value.order != order:
            value = self.materialize(node, order)
        assert value.stored is not None
        return value.stored

    def lazy(self, node: Node, like: Axes = ()) -> Lazy:
        """The node as a recipe. Where `like`, aligned from the last, has an axis, the recipe takes it for its own."""
        self.compute(node)
        shape = shape_of(node)
        padded = ((None,) * len(shape) + like)[len(like) :]
        wanted = tuple(axis if size > 1 else None for axis, size in zip(padded, shape, strict=True))
        if node not in self._lazies:
            tensor = self.tensor(node)
            self._lazies[node] = read(tensor, self.measure(tensor, shape, wanted))
        value = self._lazies[node]
        new = {old: axis for old, axis in zip(value.axes, wanted, strict=True) if old and axis and old is not axis}
        if not new:
            return value
        self.require(" and ".join(f"{old.name} == {axis.name}" for old, axis in new.items()))
        return renamed(self.materialize(node) if value.lane else value, new)

    def materialize(self, node: Node, order: Sequence[Axis] | None = None) -> Lazy:
        """Puts the node in memory, and returns the recipe that reads it."""
        output = Output(self._label(node), self.lazy(node), str(node.meta["val"].dtype))
        (self._lazies[node],) = store(self, [output], order)
        return self._lazies[node]

    def axis(self, hint: str, size: int, formula: str | None = None) -> Axis:
        axis = Axis(self.name(hint), size)
        self.sizes.append(axis.name)
        if formula:
            self.line(f"{axis.name} = {formula}")
        return axis

    def measure(self, tensor: str, shape: Sequence[int], known: Axes = (), suffix: str = "") -> Axes:
        """Axes for a tensor of `forward`. Sizes that are `known`, or that were traced as 1, are checked."""
        letters = _AXIS_NAMES.get(len(shape), "S" * len(shape))
        names = [name + suffix if name in self.sizes else name for name in letters]
        given = known or (None,) * len(shape)
        axes = tuple(
            axis or (self.axis(name, size) if size > 1 else None)
            for axis, name, size in zip(given, names, shape, strict=True)
        )
        if axes != given:
            targets = as_tuple(axis.name if axis and axis not in given else "_" for axis in axes)
            self.line(f"{targets[1:-1] if len(axes) > 1 else targets} = {tensor}.shape")
        if None in axes or present(given):
            self.require(f"{tensor}.shape == {as_tuple(axis.name if axis else 1 for axis in axes)}")
        return axes

    def sizes_given(self, node: Node) -> list[str]:
        """The numbers in a node's second argument. Those that the model read from a tensor are read from it again."""
        sizes = [str(size) for size in (node.args[1] if isinstance(node.args[1], list) else [node.args[1]])]
        origins = self.followed.get(node.name, {})
        known = {each.name: each for each in (*self._tensors, *self._lazies)}
        if all(name in known for name, _ in origins.values()):
            for place, (name, axis) in self.followed.pop(node.name, {}).items():
                sizes[place] = self._size(known[name], axis)
        return sizes

    def _size(self, node: Node, position: int) -> str:
        if node in self._tensors:
            return f"{self._tensors[node]}.shape[{position}]"
        axis = self._lazies[node].axes[position]
        return axis.name if axis else "1"

    def _contiguous(self, node: Node) -> str:
        statement = f" = {self._tensors[node]}.contiguous()"
        for line in self.lines:
            if line.endswith(statement):
                return line.removesuffix(statement)
        name = self.name(f"{self._label(node)}_dense")
        self.line(name + statement)
        return name

    def _label(self, node: Node) -> str:
        if node.op != "call_function":
            return self._tensors[node].removeprefix("self.")
        if node.target is operator.getitem:
            return self._label(node.args[0])
        return "result" if any(user.op == "output" for user in node.users) else f"{operator_name(node)}_out"
