"""Compiles the sweep language's expressions, a small part of Python's, to closures without `eval`."""

import ast
import operator
import re
import warnings
from collections.abc import Callable, Collection, Sequence
from fractions import Fraction
from functools import partial
from itertools import product
from math import prod
from typing import Any

from convlab.problem.fields import DEFAULTS
from convlab.problem.row import NAMES
from convlab.text.errors import ConvlabError, ImpossibleError, hint, shown
from convlab.text.values import rational, spelled

MOST_ROWS = 1_000_000
MOST_DEPTH = 32
MOST_BITS = 128
MOST_ITEMS = 256

Scope = dict[str, Any]
Value = Callable[[Scope], Any]
Values = Callable[[Scope], Sequence[Any]]

_CONSTANTS = {"true": True, "false": False}
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: Fraction,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_ORDER: dict[type, Callable[[Any, Any], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[[list[Any]], Any]] = {"min": min, "max": max, "sum": sum}


def too_many() -> ConvlabError:
    return ConvlabError(f"the sweep has more than {MOST_ROWS:,} combinations, which is the limit")


class Expression:
    """One parsed expression. `known` has the names that earlier statements set.

    `unset` has the fields that no statement sets, and that stand for their defaults here.
    """

    def __init__(self, source: str, known: Collection[str], unset: Collection[str] = ()) -> None:
        self.known, self.unset = known, unset
        self.uses: set[str] = set()
        self.words: set[str] = set()
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(f"({source}\n)", mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            advice = "Write a size as (23, 24), an axis as [1, 2], and other text in quotes"
            if re.search(r"(?<![=<>!])=(?!=)", source):
                advice = "Part statements with ; or a new line, and compare with =="
            raise ConvlabError(f"cannot read {shown(source)}. {advice}") from None
        self.bare_tuple = isinstance(tree, ast.Tuple) and tree.col_offset == 0 and tree.lineno == 1
        self._values = self._axis(tree, 0)
        self._fixed: Sequence[Any] | None = None

    def values(self, scope: Scope) -> Sequence[Any]:
        if self.uses:
            return self._values(scope)
        if self._fixed is None:
            self._fixed = self._values(scope)
        return self._fixed

    def _axis(self, node: ast.expr, depth: int) -> Values:
        """Compiles a node to a function that returns every value that it stands for."""
        _check_depth(depth)
        match node:
            case ast.List(elts=items):
                parts = [self._axis(item, depth + 1) for item in items]
                return lambda scope: _concatenate([part(scope) for part in parts])
            case ast.Call(func=ast.Name(id="range"), args=args, keywords=[]) if 0 < len(args) < 4:
                bounds = [self._value(arg, depth + 1) for arg in args]
                return lambda scope: _range([bound(scope) for bound in bounds])
            case ast.IfExp(test=test, body=body, orelse=other):
                condition = self._value(test, depth + 1)
                yes, no = self._axis(body, depth + 1), self._axis(other, depth + 1)
                return lambda scope: yes(scope) if condition(scope) else no(scope)
            case ast.Tuple(elts=items) if any(map(_has_axis, items)):
                parts = [self._axis(item, depth + 1) for item in items]
                return lambda scope: _cross([part(scope) for part in parts])
        value = self._value(node, depth)
        return lambda scope: (value(scope),)

    def _value(self, node: ast.expr, depth: int) -> Value:
        _check_depth(depth)

        def inner(child: ast.expr) -> Value:
            return self._value(child, depth + 1)

        match node:
            case ast.Constant(value=constant):
                fixed = self._constant(constant, bare=False)
                return lambda _: fixed
            case ast.Name(id=name) if name in self.known or canonical(name) in self.known:
                name = name if name in self.known else canonical(name)
                self.uses.add(name)
                return operator.itemgetter(name)
            case ast.Name(id=name) if name in self.unset:
                self.uses.add(name)
                return partial(_default, name)
            case ast.Name(id=name) if name in NAMES:
                raise ConvlabError(f"{name} is used before it is set")
            case ast.Name(id=name):
                word = self._constant(name, bare=True)
                return lambda _: word
            case ast.Tuple(elts=items):
                parts = [inner(item) for item in items]
                return lambda scope: _limit_items(tuple([part(scope) for part in parts]))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                value = inner(operand)
                return lambda scope: not value(scope)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as op, operand=operand):
                value, sign = inner(operand), -1 if isinstance(op, ast.USub) else 1
                return lambda scope: sign * self._number(value(scope))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in (*_ARITHMETIC, ast.Pow):
                a, b, apply = inner(left), inner(right), _ARITHMETIC.get(type(op), _power)
                return lambda scope: _apply(apply, self._number(a(scope)), self._number(b(scope)))
            case ast.BoolOp(op=op, values=items):
                parts, join = [inner(item) for item in items], all if type(op) is ast.And else any
                return lambda scope: join(part(scope) for part in parts)
            case ast.Compare(left=left, ops=ops, comparators=rest):
                sides = zip([left, *rest], ops, rest, strict=False)
                tests = [self._comparison(*side, depth + 1) for side in sides]
                return lambda scope: all(test(scope) for test in tests)
            case ast.IfExp(test=test, body=body, orelse=other):
                condition, yes, no = inner(test), inner(body), inner(other)
                return lambda scope: yes(scope) if condition(scope) else no(scope)
            case ast.Subscript(value=whole, slice=index):
                a, b = inner(whole), inner(index)
                return lambda scope: _item(a(scope), b(scope))
            case ast.Call(func=ast.Name(id="abs"), args=[arg], keywords=[]):
                value = inner(arg)
                return lambda scope: abs(self._number(value(scope)))
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in _FUNCTIONS:
                parts, function = [inner(arg) for arg in args], _FUNCTIONS[name]
                return lambda scope: function(self._numbers([part(scope) for part in parts]))
        text = shown(ast.unparse(node))
        if _is_axis(node):
            advice = "give it a name of its own, then compute with that name"
            raise ConvlabError(f"{text} is an axis: {advice}")
        raise ConvlabError(f"{text} is not part of the sweep language")

    def _constant(self, constant: Any, bare: bool) -> Any:
        if isinstance(constant, str):
            if bare and constant.lower() in _CONSTANTS:
                return _CONSTANTS[constant.lower()]
            self.words.add(constant)
            return constant
        if constant is None:
            return "none"
        if isinstance(constant, int):
            return constant if constant.bit_length() <= MOST_BITS else _limit_bits(constant)
        return _limit_bits(rational("values", constant))

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr, depth: int) -> Value:
        a = self._value(left, depth)
        if isinstance(op, ast.In | ast.NotIn):
            wanted = isinstance(op, ast.In)
            among = self._axis(right, depth) if _is_axis(right) else self._value(right, depth)
            return lambda scope: _contains(among(scope), a(scope)) == wanted
        b = self._value(right, depth)
        if isinstance(op, ast.Eq | ast.NotEq):
            wanted = isinstance(op, ast.Eq)
            return lambda scope: self._equal(a(scope), b(scope)) == wanted
        if type(op) not in _ORDER:
            raise ConvlabError("compare with ==, not with is")
        order = _ORDER[type(op)]
        return lambda scope: order(self._number(a(scope)), self._number(b(scope)))

    def _equal(self, a: Any, b: Any) -> bool:
        """Compares two values. As in a case, one number stands for every axis."""
        if isinstance(a, tuple) == isinstance(b, tuple):
            return bool(a == b)
        many, one = (a, b) if isinstance(a, tuple) else (b, a)
        return all(self._equal(item, one) for item in many)

    def _number(self, value: Any) -> Any:
        if isinstance(value, str):
            advice = hint(value, self.known)
            raise ConvlabError(f"{shown(value)} is not a number, nor a name set above.{advice}")
        if isinstance(value, tuple):
            raise ConvlabError(f"{spelled(value)} has a value per axis: pick one, as in size[0]")
        return value

    def _numbers(self, values: list[Any]) -> list[Any]:
        flat = values[0] if len(values) == 1 and isinstance(values[0], tuple) else values
        if not flat:
            raise ConvlabError("min, max and sum need at least one number")
        return [self._number(value) for value in flat]


def canonical(name: str) -> str:
    """Lowers the case of a field's or setting's name, and leaves other names alone."""
    return name.lower() if name.lower() in NAMES else name


def _default(name: str, scope: Scope) -> Any:
    if name == "out_channels":
        return scope.get("channels", DEFAULTS["channels"])
    # The language's numbers are exact fractions.
    return rational(name, DEFAULTS[name]) if isinstance(DEFAULTS[name], float) else DEFAULTS[name]


def _check_depth(depth: int) -> None:
    if depth > MOST_DEPTH:
        raise ConvlabError(f"an expression nests more than {MOST_DEPTH} deep, which is the limit")


def _is_axis(node: ast.AST) -> bool:
    match node:
        case ast.List() | ast.Call(func=ast.Name(id="range")):
            return True
    return False


def _has_axis(node: ast.AST) -> bool:
    return type(node) is not ast.Constant and any(map(_is_axis, ast.walk(node)))


def _contains(among: Any, value: Any) -> bool:
    if not isinstance(among, tuple | list | range):
        raise ConvlabError(f"in needs a list, a tuple or a range, not {shown(among)}")
    return value in among


def _range(bounds: list[Any]) -> range:
    if any(type(bound) is not int for bound in bounds) or bounds[2:] == [0]:
        raise ConvlabError(f"range{spelled(bounds)} needs whole numbers and a step other than 0")
    values = range(*bounds)
    if values[MOST_ROWS:]:
        raise too_many()
    return values


def _concatenate(parts: list[Sequence[Any]]) -> list[Any]:
    if sum(map(len, parts)) > MOST_ROWS:
        raise too_many()
    return [value for part in parts for value in part]


def _cross(parts: list[Sequence[Any]]) -> list[Any]:
    if prod(map(len, parts)) > MOST_ROWS:
        raise too_many()
    return [_limit_items(values) for values in product(*parts)]


def _limit_items(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Refuses tuples of tuples that double with each statement."""
    pending, count = list(values), 0
    while pending:
        count += 1
        if count > MOST_ITEMS:
            raise ConvlabError(f"a tuple holds more than {MOST_ITEMS} values, which is the limit")
        if isinstance(item := pending.pop(), tuple):
            pending.extend(item)
    return values


def _item(values: Any, index: Any) -> Any:
    if type(index) is not int:
        raise ConvlabError(f"an index must be a whole number, not {shown(index)}")
    if not isinstance(values, tuple):
        return values
    if not -len(values) <= index < len(values):
        raise ImpossibleError(f"{spelled(values)} has no item {index}")
    return values[index]


def _power(base: Any, exponent: Any) -> Any:
    if not isinstance(exponent, int) or abs(exponent) > MOST_BITS:
        raise ConvlabError(f"a power must be a whole number up to {MOST_BITS}, not {exponent}")
    return Fraction(base) ** exponent


def _apply(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    try:
        return _limit_bits(function(a, b))
    except ZeroDivisionError:
        raise ImpossibleError(f"{a} is divided by zero") from None


def _limit_bits(result: Any) -> Any:
    if max(result.numerator.bit_length(), result.denominator.bit_length()) > MOST_BITS:
        raise ConvlabError(f"a number is longer than {MOST_BITS} bits, which is the limit")
    return result.numerator if result.denominator == 1 else result
