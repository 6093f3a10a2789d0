"""Integer expressions in Python's syntax. They are walked as data: nothing in a file is ever executed."""

import ast
import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any

Values = Mapping[str, int]
_Compiled = Callable[[Values], int]

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: lambda value, by: value << min(by, 65),
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[[int, int], int]] = {"min": min, "max": max, "ceildiv": lambda a, b: -(-a // b)}
_LONGEST = 300


class Expression:
    """Raises ValueError for what cannot be read or computed, and KeyError for a name that has no value."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        if len(self.text) > _LONGEST:
            raise ValueError(f"an expression has over {_LONGEST} characters")
        self.names: list[str] = []
        try:
            with warnings.catch_warnings(action="ignore"):
                self._value = self._compile(ast.parse(self.text, mode="eval").body)
        except (SyntaxError, KeyError, RecursionError, MemoryError) as error:
            raise ValueError(f"`{self.text}` is not an expression of whole numbers") from error

    def __call__(self, values: Values) -> int:
        try:
            value = int(self._value(values))
        except ZeroDivisionError as error:
            raise ValueError(f"`{self.text}` divides by zero") from error
        if abs(value) >= 2**63:
            raise ValueError(f"`{self.text}` does not fit 64 bits")
        return value

    def _compile(self, node: ast.expr) -> _Compiled:
        match node:
            case ast.Constant(value=int(number)):
                return lambda values: number
            case ast.Name(id=name):
                self.names.append(name)
                return lambda values: values[name]
            case ast.UnaryOp(op=sign, operand=operand):
                function, only = _OPERATORS[type(sign)], self._compile(operand)
                return lambda values: int(function(only(values)))
            case ast.BinOp(left=left, op=op, right=right) | ast.Compare(left=left, ops=[op], comparators=[right]):
                return self._of_two(_OPERATORS[type(op)], left, right)
            case ast.Call(func=ast.Name(id=name), args=[left, right], keywords=[]):
                return self._of_two(_FUNCTIONS[name.lower()], left, right)
            case ast.BoolOp(op=joint, values=operands):
                combine, parts = all if isinstance(joint, ast.And) else any, [self._compile(one) for one in operands]
                return lambda values: combine(part(values) for part in parts)
        raise KeyError(node)

    def _of_two(self, function: Callable[[int, int], int], left: ast.expr, right: ast.expr) -> _Compiled:
        first, second = self._compile(left), self._compile(right)
        return lambda values: function(first(values), second(values))
