"""Parses sweep text into the combinations of values that it describes."""

import random
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from convlab.problem.fields import DEFAULTS
from convlab.problem.operator import OPERATORS
from convlab.problem.row import NAMES, PLAIN_WORDS
from convlab.problem.settings import OPTIONAL_SETTINGS, SETTING_RANGES
from convlab.sweeps.expressions import MOST_ROWS, Expression, Scope, too_many
from convlab.sweeps.statements import Statement, split
from convlab.text.errors import ConvlabError, ImpossibleError, hint, shown

MOST_STATEMENTS = 200
# An estimate below this is so far from the row limit that it needs no more samples.
_SURELY_FEW = 500


# Release 0.1.0 left these names to helper variables. Each is given with the type that it now takes.
_ONCE_FREE = {"channel_scale": bool, "residual": bool} | dict.fromkeys(OPTIONAL_SETTINGS, str)


def _is_helper(name: str, value: Any) -> bool:
    if name in SETTING_RANGES:
        return value != "auto" and not (type(value) is int and value in SETTING_RANGES[name])
    return type(value) is not _ONCE_FREE[name]


def _with_helpers_renamed(scope: Scope, names: list[str]) -> Scope:
    """Keeps a stored sweep's `residual = 3` a helper variable, as `residual_`."""
    values = dict(scope)
    for name in names:
        if _is_helper(name, values[name]):
            values[f"{name}_"] = values.pop(name)
    return values


class SweepBlock:
    """The statements between two `---` lines, parsed."""

    def __init__(self, statements: list[Statement]) -> None:
        if len(statements) > MOST_STATEMENTS:
            raise ConvlabError(f"a block is limited to {MOST_STATEMENTS} statements")
        self.steps: list[tuple[Statement, Expression]] = []
        known: dict[str, int] = {}
        names = {name for statement in statements for name in statement.names}
        for statement in statements:
            try:
                self.steps.append((statement, _parse_statement(statement, known, names)))
            except ConvlabError as error:
                raise ConvlabError(f"line {statement.line}: {error}") from None
        used = set().union(*(expression.uses for _, expression in self.steps))
        words = set().union(*(expression.words for _, expression in self.steps))
        for name, line in known.items():
            if name not in NAMES and name not in used:
                raise ConvlabError(
                    f"line {line}: {shown(name)} is no field or setting, and no later line uses it."
                    + hint(name, NAMES)
                )
        self._used_later = [name for name in _ONCE_FREE if name in known and name in used]
        self.operators = {word.lower() for word in words} & set(OPERATORS)

    def _choices(self, step: int, scope: Scope) -> Sequence[Any]:
        statement, expression = self.steps[step]
        try:
            values = expression.values(scope)
            if statement.names:
                return values
            if len(values) != 1 or isinstance(values[0], str | tuple):
                raise ConvlabError(f"where needs a condition, not {shown(statement.source)}")
            return values if values[0] else ()
        except ConvlabError as error:
            raise type(error)(f"line {statement.line}: {error}") from None

    def _bind(self, step: int, scope: Scope, value: Any) -> None:
        statement = self.steps[step][0]
        names = statement.names
        if len(names) == 1:
            scope[names[0]] = value
        elif names:
            if not isinstance(value, tuple) or len(value) != len(names):
                raise ConvlabError(
                    f"line {statement.line}: {len(names)} names need {len(names)} values, "
                    f"not {shown(value)}"
                )
            scope.update(zip(names, value, strict=True))

    def combinations(self, leave_out: Callable[[ImpossibleError], None]) -> Iterator[Scope]:
        """Yields every combination, with the last statement varying fastest."""
        scope: Scope = {}
        pending: list[Iterator[Any]] = []
        tried = [0] * len(self.steps)
        while True:
            if len(pending) == len(self.steps):
                yield _with_helpers_renamed(scope, self._used_later)
            else:
                try:
                    choices = self._choices(len(pending), scope)
                except ImpossibleError as error:
                    leave_out(error)
                    choices = ()
                tried[len(pending)] += len(choices)
                if tried[len(pending)] > MOST_ROWS:
                    raise too_many()
                pending.append(iter(choices))
            while pending and (value := next(pending[-1], None)) is None:
                pending.pop()
            if not pending:
                return
            self._bind(len(pending) - 1, scope, value)

    def estimate(self, paths: int) -> float:
        """Estimates the most combinations after any statement from random paths (Knuth's method)."""
        rng = random.Random(0)
        widths = [0.0] * len(self.steps)
        for path in range(1, paths + 1):
            scope: Scope = {}
            weight = 1.0
            for step in range(len(self.steps)):
                try:
                    choices = self._choices(step, scope)
                except ImpossibleError:
                    break
                if not choices:
                    break
                weight *= len(choices)
                widths[step] += weight
                self._bind(step, scope, rng.choice(choices))
            else:
                if path > 1 and max(widths) / path < _SURELY_FEW:
                    break
        return max(widths) / path


def _fields_at_default(known: Collection[str], names: set[str]) -> set[str]:
    """Returns the fields that a block leaves at a default, which is settled after `known`."""
    fields = {name for name, default in DEFAULTS.items() if default is not None}
    if "channels" in known or "channels" not in names:
        fields.add("out_channels")
    return fields - names


def _parse_statement(statement: Statement, known: dict[str, int], names: set[str]) -> Expression:
    """Parses a statement, and adds what it sets to `known`. `names` has all that its block sets."""
    unset = () if statement.names else _fields_at_default(known, names)
    expression = Expression(statement.source, frozenset(known), unset)
    if expression.bare_tuple and len(statement.names) == 1:
        raise ConvlabError(
            f"{shown(statement.source)} could be an axis or one value per spatial axis: "
            "put it in [ ] or in ( )"
        )
    if not statement.names:
        # A mistyped name would read as a word, and the filter would silently never match.
        labelled = {"label", "backend"} & expression.uses or expression.uses - set(NAMES)
        for word in () if labelled else expression.words - PLAIN_WORDS:
            if word.isidentifier():
                advice = hint(word, [*known, *PLAIN_WORDS])
                raise ConvlabError(f"{shown(word)} is not a name set above.{advice}")
    for name in statement.names:
        if name in known:
            raise ConvlabError(f"{name} is already set on line {known[name]}")
        known[name] = statement.line
    return expression


def parse(text: str, copies: int = 1) -> list[SweepBlock]:
    """Returns a sweep's blocks. It refuses a sweep whose rows times `copies` pass the limit."""
    blocks = [SweepBlock(statements) for statements in split(text)]
    if not blocks:
        raise ConvlabError("the sweep is empty")
    paths = 16 if len(blocks) < 100 else 1
    if sum(block.estimate(paths) for block in blocks) * copies > MOST_ROWS:
        raise too_many()
    return blocks
