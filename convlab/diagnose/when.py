"""Says which rows fail, by a rule that further rows have put to the test."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from math import comb

from convlab.diagnose.conditions import Condition, Facts, facts_of
from convlab.diagnose.nearby import nearby, rows_approaching
from convlab.diagnose.rules import Rule, simplest_rule
from convlab.findings.finding import Finding
from convlab.findings.patterns import When
from convlab.row import Row

_MOST_SEARCHED_ROWS = 1000
_FIRST_TRIALS = 48
_TRIALS_EACH_WAY = 10
_MOST_ROUNDS = 6
_LEAST_ROWS = 3
# A rule counts if scattered failures would fit one of its length less than once in this many times.
_ODDS_FOR_EACH_CONDITION = 200

Fails = Callable[[Row], bool | None]
"""Runs a row. It gives None if the row was not run, or failed in another way."""


@dataclass
class _Outcomes:
    """The rows seen so far, each with its facts and whether it fails."""

    fails: Fails
    rows: list[tuple[Row, Facts, bool]] = field(default_factory=list)
    tried: set[str] = field(default_factory=set)
    further: int = 0

    def run(self, row: Row) -> bool | None:
        self.tried.add(row.text)
        if (failed := self.fails(row)) is not None:
            self.rows.append((row, facts_of(row), failed))
            self.further += 1
        return failed

    def facts(self, failing: bool) -> list[Facts]:
        return [facts for _, facts, failed in self.rows if failed == failing]

    def rule(self) -> Rule | None:
        return simplest_rule(self.facts(True), self.facts(False))

    def bounds(self, rule: Rule, condition: Condition) -> tuple[int, int, list[Row]] | None:
        """Returns the failing and the passing value on either side of a threshold, and their rows."""
        sign, sides = 1 if condition.test == ">" else -1, []
        deciding = [seen for seen in self.rows if rule.decided_by(condition, seen[1])]
        for failing, nearest in ((True, min), (False, max)):
            side = [s for s in deciding if s[2] == condition.holds(s[1]) == failing]
            if not side:
                return None
            sides.append(nearest(side, key=lambda seen: sign * seen[1][condition.fact]))
        return sides[0][1][condition.fact], sides[1][1][condition.fact], [s[0] for s in sides]


def when(failing: Sequence[Row], passing: Sequence[Row], fails: Fails) -> Finding | None:
    counts = {"failing": len(failing), "passing": len(passing)}
    if not passing:
        return Finding(When.ALWAYS, counts) if len(failing) > 1 else None
    searched = [rows[:: len(rows) // _MOST_SEARCHED_ROWS + 1] for rows in (failing, passing)]
    outcomes = _Outcomes(fails)
    for rows, failed in zip(searched, (True, False), strict=True):
        outcomes.rows += [(row, facts_of(row), failed) for row in rows]
    own_rule = outcomes.rule()
    rule = _tested_rule(outcomes, list(nearby(*searched)))
    if rule is None:
        return _rule_of_the_sweep(own_rule, failing, passing)
    if not all(rule.holds(facts_of(row)) for row in failing):
        return None
    exceptions = sum(rule.holds(facts_of(row)) for row in passing)
    exceptions += sum(
        rule.holds(facts) and not failed
        for _, facts, failed in outcomes.rows[len(outcomes.rows) - outcomes.further :]
    )
    words, gaps = _rule_words(outcomes, rule)
    numbers = {"rule": words, "gaps": gaps, "further": outcomes.further, "exceptions": exceptions}
    return Finding(When.ONLY if exceptions else When.EXACTLY, counts | numbers)


def _tested_rule(outcomes: _Outcomes, candidates: list[Row]) -> Rule | None:
    """Returns a rule that rows chosen to refute it have not refuted."""
    for row in candidates[:_FIRST_TRIALS]:
        outcomes.run(row)
    spare = [(row, facts_of(row)) for row in candidates[_FIRST_TRIALS:]]
    rule = outcomes.rule()
    for _ in range(_MOST_ROUNDS):
        if rule is None:
            return None
        for condition in rule.conditions:
            if condition.is_threshold:
                _bisect(outcomes, rule, condition)
            for holds in (True, False):
                rows = (
                    row
                    for row, facts in spare
                    if rule.decided_by(condition, facts) and condition.holds(facts) == holds
                    if row.text not in outcomes.tried
                )
                for row in islice(rows, _TRIALS_EACH_WAY // len(rule.conditions)):
                    outcomes.run(row)
        earlier, rule = rule, outcomes.rule()
        if rule and rule.conditions == earlier.conditions:
            is_sure = _is_unlikely_by_chance(rule, outcomes.facts(True), outcomes.facts(False))
            return rule if is_sure else None
    return None


def _is_unlikely_by_chance(rule: Rule, failing: Sequence[Facts], passing: Sequence[Facts]) -> bool:
    if min(len(failing), len(passing)) < _LEAST_ROWS:
        return False
    covered = len(failing) + sum(map(rule.holds, passing))
    ways = comb(len(failing) + len(passing), len(failing))
    return bool(
        ways > comb(covered, len(failing)) * _ODDS_FOR_EACH_CONDITION ** len(rule.conditions)
    )


def _bisect(outcomes: _Outcomes, rule: Rule, condition: Condition) -> None:
    """Runs rows between the nearest failing and passing values of a threshold, until they meet."""
    if not (bounds := outcomes.bounds(rule, condition)):
        return
    *values, rows = bounds
    while (row := next(_between(outcomes, rule, condition, values, rows), None)) is not None:
        if (failed := outcomes.run(row)) is None:
            return
        side = 0 if failed else 1
        values[side], rows[side] = facts_of(row)[condition.fact], row


def _between(
    outcomes: _Outcomes, rule: Rule, condition: Condition, values: list[int], rows: list[Row]
) -> Iterator[Row]:
    """Yields untried rows whose value lies between two others, those in the middle half first."""
    low, high = sorted(values)
    middle, others = (low + high) / 2, []
    for start in rows if high - low > 1 else ():
        for row in rows_approaching(start, condition.fact, middle):
            facts = facts_of(row)
            is_between = low < facts[condition.fact] < high and rule.decided_by(condition, facts)
            if is_between and row.text not in outcomes.tried:
                if abs(facts[condition.fact] - middle) <= (high - low) / 4:
                    yield row
                others.append(row)
    yield from others


def _rule_words(outcomes: _Outcomes, rule: Rule) -> tuple[str, list[tuple[str, int, int]]]:
    """Words a rule. A threshold that bisection left open is given by the last value that failed."""
    words, gaps = [], []
    for condition in rule.conditions:
        bounds = outcomes.bounds(rule, condition) if condition.is_threshold else None
        if bounds and abs(bounds[0] - bounds[1]) > 1:
            side = "at least" if condition.test == ">" else "at most"
            words.append(f"{condition.fact.name} is {side} {bounds[0]}")
            gaps.append((condition.fact.name, min(bounds[:2]), max(bounds[:2])))
        else:
            words.append(condition.words)
    return (" and " if rule.needs_all else " or ").join(words), gaps


def _rule_of_the_sweep(
    rule: Rule | None, failing: Sequence[Row], passing: Sequence[Row]
) -> Finding | None:
    """Shapes near the sweep may meet a second fault. Then only a rule without a threshold is given."""
    if rule is None or any(
        one.is_threshold and one.value != one.fact.least for one in rule.conditions
    ):
        return None
    bad, good = ([facts_of(row) for row in rows] for rows in (failing, passing))
    is_exact = all(map(rule.holds, bad)) and not any(map(rule.holds, good))
    if not is_exact or not _is_unlikely_by_chance(rule, bad, good):
        return None
    words = (" and " if rule.needs_all else " or ").join(one.words for one in rule.conditions)
    return Finding(When.IN_THIS_SWEEP, {"rule": words, "failing": len(bad), "passing": len(good)})
