"""Says which rows fail, by a rule that has been tested on further rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from math import comb

from convlab.diagnose.conditions import Condition, Facts, facts_of
from convlab.diagnose.nearby import nearby_rows, rows_approaching
from convlab.diagnose.rules import Rule, simplest_rule
from convlab.findings.finding import Finding
from convlab.findings.patterns import When
from convlab.problem.row import Row

_MOST_SEARCHED_ROWS = 1000
_FIRST_TRIALS = 48
_TRIALS_EACH_WAY = 10
_MOST_ROUNDS = 6
_LEAST_ROWS = 3
_BISECTED_ROWS = 3
# A rule counts if scattered failures would fit one of its length less than once in this many times.
_ODDS_FOR_EACH_CONDITION = 200

Fails = Callable[[Row], bool | None]
"""Runs a row. It gives None if the row was not run, or failed in another way."""


@dataclass
class _Outcomes:
    """The rows seen so far, each with its facts and whether it fails."""

    fails: Fails
    rows: list[tuple[Row, Facts, bool]] = field(default_factory=list)
    tried: dict[str, bool | None] = field(default_factory=dict)
    further: int = 0

    def add(self, row: Row, failed: bool | None) -> None:
        self.tried[row.text] = failed
        if failed is not None:
            self.rows.append((row, facts_of(row), failed))

    def run(self, row: Row) -> bool | None:
        if row.text not in self.tried:
            self.add(row, failed := self.fails(row))
            self.further += failed is not None
        return self.tried[row.text]

    def facts(self, failing: bool) -> list[Facts]:
        return [facts for _, facts, failed in self.rows if failed == failing]

    def rule(self) -> Rule | None:
        return simplest_rule(self.facts(True), self.facts(False))

    def nearest(self, rule: Rule, condition: Condition, failing: bool) -> list[tuple[int, Row]]:
        """Returns the rows that a threshold decides correctly on one side, the nearest to it first."""
        side = [
            (facts[condition.fact], row)
            for row, facts, failed in self.rows
            if rule.decided_by(condition, facts) and failed == condition.holds(facts) == failing
        ]
        return sorted(side, key=lambda pair: pair[0], reverse=failing != (condition.test == ">"))


def when(failing: Sequence[Row], passing: Sequence[Row], fails: Fails) -> Finding | None:
    """Returns the rule that separates failing from passing rows, if a reliable one is found."""
    counts = {"failing": len(failing), "passing": len(passing)}
    if not passing:
        return Finding(When.ALWAYS, counts) if len(failing) > 1 else None
    searched = [rows[:: len(rows) // _MOST_SEARCHED_ROWS + 1] for rows in (failing, passing)]
    outcomes = _Outcomes(fails)
    for rows, failed in zip(searched, (True, False), strict=True):
        for row in rows:
            outcomes.add(row, failed)
    sweep_rule = outcomes.rule()
    rule = _tested_rule(outcomes, list(nearby_rows(*searched)))
    if rule is None:
        return _rule_of_the_sweep(sweep_rule, failing, passing)
    if not all(rule.holds(facts_of(row)) for row in failing):
        return None
    exceptions = sum(rule.holds(facts_of(row)) for row in passing)
    further = outcomes.rows[len(outcomes.rows) - outcomes.further :]
    nearby = sum(rule.holds(facts) and not failed for _, facts, failed in further)
    exceptions += nearby
    # Where chance decides whether a row fails, a rule says little, and a threshold nothing.
    tolerated = 0.25 if _has_threshold(rule) else 2
    if exceptions > tolerated * (len(failing) + len(outcomes.facts(True)) - len(searched[0])):
        return None
    words, gaps = _rule_words(outcomes, rule)
    numbers = {"rule": words, "gaps": gaps, "further": outcomes.further, "exceptions": exceptions}
    return Finding(When.ONLY if exceptions else When.EXACTLY, counts | numbers)


def _tested_rule(outcomes: _Outcomes, candidates: list[Row]) -> Rule | None:
    """Returns a rule that rows chosen to refute it have not refuted."""
    for row in candidates[:_FIRST_TRIALS]:
        outcomes.run(row)
    untried = [(row, facts_of(row)) for row in candidates[_FIRST_TRIALS:]]
    rule = outcomes.rule()
    for _ in range(_MOST_ROUNDS):
        if rule is None:
            return None
        for condition in rule.conditions:
            if condition.is_threshold:
                _bisect_threshold(outcomes, rule, condition)
            elif condition.test in ("multiple", "not multiple"):
                _try_multiples(outcomes, rule, condition)
            for holds in (True, False):
                rows = (
                    row
                    for row, facts in untried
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
    odds: int = _ODDS_FOR_EACH_CONDITION ** len(rule.conditions)
    return ways > comb(covered, len(failing)) * odds


def _has_threshold(rule: Rule) -> bool:
    """Says whether a rule names a threshold, other than "more than the least there can be"."""
    thresholds = (one for one in rule.conditions if one.is_threshold)
    return any((one.test, one.value) != (">", one.fact.least) for one in thresholds)


def _bisect_threshold(outcomes: _Outcomes, rule: Rule, condition: Condition) -> None:
    """Changes one number of a few failing rows until each passes, and bisects back from there."""
    for value, row in outcomes.nearest(rule, condition, True)[:_BISECTED_ROWS]:
        if not (passing := outcomes.nearest(rule, condition, False)):
            return
        # Another row passes at this value, but it may do so for another reason.
        limit, is_confirmed = passing[0][0], False
        while abs(value - limit) > (1 if is_confirmed else 0):
            other = _row_between(rule, condition, row, limit, is_confirmed)
            if other is None or (failed := outcomes.run(other)) is None:
                break
            reached = facts_of(other)[condition.fact]
            if not failed:
                limit, is_confirmed = reached, True
            elif not is_confirmed and reached == limit:
                value, row, limit = reached, other, max(limit + 2 * (limit - value), 0)
            else:
                value, row = reached, other


def _try_multiples(outcomes: _Outcomes, rule: Rule, condition: Condition) -> None:
    """Moves a failing row to each multiple of half a block, to tell it from its half and double."""
    step = max(condition.value // 2, 1)
    for value, row in outcomes.nearest(rule, condition, True)[-1:]:
        for count in range(value // step + 1, value // step + 5):
            if other := _row_between(rule, condition, row, count * step, halfway=False):
                outcomes.run(other)


def _row_between(
    rule: Rule, condition: Condition, start: Row, limit: int, halfway: bool
) -> Row | None:
    """Returns a row like `start` whose value is moved to a limit or halfway there, or nearly so."""
    value = facts_of(start)[condition.fact]
    target = (value + limit) / 2 if halfway else limit
    best, distance = None, float("inf")
    for row in rows_approaching(start, condition.fact, target):
        facts = facts_of(row)
        reached = facts[condition.fact]
        is_between = min(value, limit) < reached < max(value, limit) or reached == target
        if is_between and rule.decided_by(condition, facts) and abs(reached - target) < distance:
            best, distance = row, abs(reached - target)
            if distance <= (abs(value - limit) / 4 if halfway else 0):
                break
    return best


def _rule_words(outcomes: _Outcomes, rule: Rule) -> tuple[str, list[tuple[str, int, int]]]:
    """Returns a rule's text, and the ranges in which bisection has left its thresholds."""
    words, gaps = [], []
    for condition in rule.conditions:
        sides = (True, False) if condition.is_threshold else ()
        ends = [v for side in sides for v, _ in outcomes.nearest(rule, condition, side)[:1]]
        others = [one for one in rule.conditions if one.fact == condition.fact and one != condition]
        between = range(min(ends) + 1, max(ends)) if len(ends) == 2 else ()
        # A threshold that is left open is given by the last value that failed.
        if any(all(one.on_values(value) for one in others) for value in between):
            bound = "least" if condition.test == ">" else "most"
            words.append(f"{condition.fact.name} is at {bound} {ends[0]}")
            gaps.append((condition.fact.name, min(ends), max(ends)))
        else:
            words.append(condition.words)
    return rule.conjunction.join(words), gaps


def _rule_of_the_sweep(
    rule: Rule | None, failing: Sequence[Row], passing: Sequence[Row]
) -> Finding | None:
    """Reports a rule with no threshold for the sweep alone: nearby shapes may meet another fault."""
    if rule is None or _has_threshold(rule):
        return None
    bad, good = ([facts_of(row) for row in rows] for rows in (failing, passing))
    is_exact = all(map(rule.holds, bad)) and not any(map(rule.holds, good))
    if not is_exact or not _is_unlikely_by_chance(rule, bad, good):
        return None
    words = rule.conjunction.join(one.words for one in rule.conditions)
    return Finding(When.IN_THIS_SWEEP, {"rule": words, "failing": len(bad), "passing": len(good)})
