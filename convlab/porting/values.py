"""Works out an argument's value from literals, arithmetic and the values that a user has given."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from convlab.porting.calls import parsed
from convlab.text.errors import ConvlabError, shown
from convlab.text.values import frozen, typed

Known = Mapping[str, Any]
"""The value of each name, as the source writes it."""

# A printed module has these words without quotes.
_WORDS = ("same", "valid", "zeros", "reflect", "replicate", "circular")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    f.__name__: f for f in (int, round, min, max, abs, len, tuple, bool)
}
_FUNCTIONS["list"] = tuple
_OPERATORS: dict[type, Callable[..., Any]] = {
    **{
        ast.Add: operator.add,
        ast.Sub: operator.sub,
        ast.Mult: operator.mul,
        ast.Div: operator.truediv,
    },
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow},
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Is: operator.eq, ast.IsNot: operator.ne},
}
_LARGEST = 2**64
_MOST_REPEATS = 64


def read_values(text: str) -> dict[str, str]:
    """Splits `NAME=VALUE; NAME=VALUE`. A name can be any expression, so its last `=` ends it."""
    pairs = (part.rpartition("=") for part in re.split(r"[;\n]", text))
    return {
        name.strip(): value.strip() for name, _, value in pairs if name.strip() and value.strip()
    }


def write_values(values: Mapping[str, str]) -> str:
    return "; ".join(
        f"{name}={re.sub(r'[;=]', ' ', text).strip()}"
        for name, text in values.items()
        if text.strip()
    )


def literal(text: str) -> Any:
    """Reads a value as Python or a person writes it: `(3, 3)`, `3x3`, `"same"` or `same`."""
    if re.search(r"\d[x×]\d", text) or not (node := parsed(text)):
        return typed(text)
    with suppress(ValueError, TypeError):
        return frozen(ast.literal_eval(node))
    return typed(text)


def names_in(node: ast.AST, known: Known) -> Iterator[str]:
    """Yields the parts of an expression whose values must come from outside it."""
    match node:
        case ast.expr() if ast.unparse(node) in known:
            yield ast.unparse(node)
        case ast.Name(id=name):
            yield from () if name in _WORDS else [name]
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in _FUNCTIONS:
            yield from (name for argument in args for name in names_in(argument, known))
        case ast.Subscript(value=whole) if all(name in known for name in names_in(whole, known)):
            yield from (name for part in (whole, node.slice) for name in names_in(part, known))
        case ast.Attribute() | ast.Call() | ast.Subscript():
            yield ast.unparse(node)
        case _:
            yield from (
                name for child in ast.iter_child_nodes(node) for name in names_in(child, known)
            )


def value_of(name: str, node: ast.expr, known: Known) -> Any:
    """Returns the value of the argument `name`, all of whose names are known."""
    try:
        return _value(node, known)
    except (TypeError, ValueError, ArithmeticError, LookupError, RecursionError):
        raise ConvlabError(
            f"{name}={shown(ast.unparse(node))[1:-1]} cannot be worked out"
        ) from None


def _value(node: ast.expr, known: Known) -> Any:
    def inner(child: ast.expr) -> Any:
        return _value(child, known)

    match node:
        case ast.Constant(value=constant):
            return constant
        case _ if (text := ast.unparse(node)) in known:
            return frozen(known[text])
        case ast.Name(id=word):
            return word
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return tuple(map(inner, items))
        case ast.UnaryOp(op=op, operand=operand):
            return _OPERATORS[type(op)](inner(operand))
        case (
            ast.BinOp(left=left, op=op, right=right)
            | ast.Compare(left=left, ops=[op], comparators=[right])
        ):
            return _applied(op, inner(left), inner(right))
        case ast.BoolOp(op=op, values=items):
            *others, last = map(inner, items)
            return next((one for one in others if bool(one) == isinstance(op, ast.Or)), last)
        case ast.IfExp(test=test, body=body, orelse=other):
            return inner(body if inner(test) else other)
        case ast.Subscript(value=whole, slice=index):
            return inner(whole)[inner(index)]
        case ast.Call(func=ast.Name(id=name), args=args):
            return _FUNCTIONS[name](*map(inner, args))
    raise TypeError


def _applied(op: ast.AST, a: Any, b: Any) -> Any:
    """Applies an operator, unless that could take a great deal of time or memory."""
    numbers = [abs(one) for one in (a, b) if isinstance(one, int | float)]
    is_repeated = isinstance(op, ast.Mult) and len(numbers) == 1
    if isinstance(op, ast.Mod) and len(numbers) < 2:
        raise TypeError
    if is_repeated and numbers[0] * len(b if isinstance(a, int) else a) > _MOST_REPEATS:
        raise OverflowError
    if max(numbers, default=0) > _LARGEST or (isinstance(op, ast.Pow) and abs(b) > _MOST_REPEATS):
        raise OverflowError
    return _OPERATORS[type(op)](a, b)
