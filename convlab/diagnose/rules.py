"""Finds the simplest rule of up to three conditions that holds on every failing row."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from convlab.diagnose.conditions import Condition, Fact, Facts, conditions_on

_MOST_CANDIDATES = 150
# With fewer failing or passing rows than this, some long rule will always fit by chance.
_ROWS_FOR_LONG_RULES = 6


@dataclass(frozen=True)
class Rule:
    conditions: tuple[Condition, ...]
    rows: int
    """A bit for each row that the search saw, set where the rule holds."""
    needs_all: bool = True

    @property
    def cost(self) -> float:
        return sum(one.cost for one in self.conditions) + (0 if self.needs_all else 0.1)

    @property
    def conjunction(self) -> str:
        return " and " if self.needs_all else " or "

    def holds(self, facts: Facts) -> bool:
        return (all if self.needs_all else any)(one.holds(facts) for one in self.conditions)

    def decided_by(self, condition: Condition, facts: Facts) -> bool:
        """Says whether the other conditions leave the outcome on a row to this one."""
        others = (one.holds(facts) for one in self.conditions if one != condition)
        return condition.fact in facts and (all(others) if self.needs_all else not any(others))

    def __and__(self, other: "Rule") -> "Rule":
        return Rule(self.conditions + other.conditions, self.rows & other.rows)

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(self.conditions + other.conditions, self.rows | other.rows, needs_all=False)


def simplest_rule(failing: Sequence[Facts], passing: Sequence[Facts]) -> Rule | None:
    """Returns the rule that holds on every failing row, and best trades length for exceptions."""
    target = (1 << len(failing)) - 1

    def exceptions(rule: Rule) -> int:
        return rule.rows.bit_count() - len(failing)

    singles = _single_conditions([*failing, *passing])
    necessary = [r for r in singles if r.rows & target == target and exceptions(r) < len(passing)]
    necessary = necessary[:_MOST_CANDIDATES]
    pairs = _cheapest([a & b for a, b in combinations(necessary, 2)])
    rules = necessary + pairs
    if min(len(failing), len(passing)) >= _ROWS_FOR_LONG_RULES:
        tight = sorted(pairs, key=exceptions)[:_MOST_CANDIDATES]
        rules += [a & b for a in tight for b in necessary if a.rows & b.rows == target]
        sufficient = [r for r in singles if r.rows and not r.rows & ~target][:_MOST_CANDIDATES]
        rules += [a | b for a, b in combinations(sufficient, 2) if a.rows | b.rows == target]

    def total_cost(rule: Rule) -> float:
        return rule.cost + 2.5 * bool(exceptions(rule)) + 10 * exceptions(rule) / len(passing)

    best = min(rules, key=total_cost, default=None)
    return None if best is None or exceptions(best) > len(passing) / 2 else best


def _single_conditions(rows: Sequence[Facts]) -> list[Rule]:
    columns: dict[Fact, dict[int, Any]] = {}
    for number, facts in enumerate(rows):
        for fact, value in facts.items():
            columns.setdefault(fact, {})[number] = value
    rules = []
    for fact, column in columns.items():
        places, values = np.array(list(column)), np.array(list(column.values()))
        for condition in conditions_on(fact, sorted(set(column.values()))):
            holds = np.zeros(len(rows), bool)
            holds[places] = condition.on_values(values)
            bits = int.from_bytes(np.packbits(holds, bitorder="little").tobytes(), "little")
            rules.append(Rule((condition,), bits))
    return _cheapest(rules)


def _cheapest(rules: list[Rule]) -> list[Rule]:
    """Keeps one rule for each set of rows, the simplest first."""
    distinct: dict[int, Rule] = {}
    for rule in sorted(rules, key=lambda rule: rule.cost):
        distinct.setdefault(rule.rows, rule)
    return list(distinct.values())
