"""Sorts many failing rows into groups that have one cause each."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from math import prod
from multiprocessing.pool import ThreadPool
from typing import NamedTuple

from convlab.diagnose.explain import Examiner, JudgedRow, cause_key
from convlab.diagnose.explanation import Explanation
from convlab.text.errors import plural

_MOST_STUDIED = 150
_MOST_EXPLAINED = 8
_MOST_IN_A_RULE = 30
_LEAST_ELEMENTS = 16
_MOST_TERMS = 200_000


class Causes(NamedTuple):
    explained: list[tuple[int, Explanation]]
    """Each group's number of rows and its explanation."""
    unsorted: int
    """The number of failing rows that are in no group."""
    refusals: dict[str, int]
    """The reasons for which rows were `unsupported`, and how often."""

    def notes(self) -> Iterable[str]:
        if self.unsorted:
            yield f"Not sorted, since there are so many: {plural(self.unsorted, 'failing row')}"
        for reason, count in self.refusals.items():
            yield f"Declined {plural(count, 'row')}: {reason}"


def by_cause(
    examiner: Examiner,
    failing: list[JudgedRow],
    others: list[JudgedRow],
    note: Callable[[str], None],
) -> Causes:
    groups = _groups(examiner, failing)[:_MOST_EXPLAINED]
    others = sorted(others, key=_sort_key)

    def explained_group(group: list[JudgedRow]) -> Explanation:
        # The search for a rule runs many rows near those that it is given, so it gets small ones.
        most = max(group[0].row.case.terms, _MOST_TERMS)
        bad, good = (
            [one for one in rows if one.row.case.terms <= most] for rows in (group, others)
        )
        return examiner.explain([*bad[:_MOST_IN_A_RULE], *good[: 3 * _MOST_IN_A_RULE]], "")

    # Unlike an executor's, these threads do not hold up an interrupt.
    with ThreadPool(examiner.pool.size) as threads:
        merged: dict[Hashable, tuple[int, Explanation]] = {}
        answers = zip(groups, threads.imap(explained_group, groups), strict=True)
        for done, (group, found) in enumerate(answers, 1):
            note(f"Explained {done} of {plural(len(groups), 'group')} of failing rows.")
            key = cause_key(found.findings.get("cause")) or found.smallest_text
            count, first = merged.get(key, (0, found))
            merged[key] = count + len(group), first
    explained = [
        (
            count,
            replace(
                found,
                summary=f"Cause {number} of {len(merged)}: {plural(count, 'row')}, {found.verdict}",
            ),
        )
        for number, (count, found) in enumerate(merged.values(), 1)
    ]
    reasons = Counter(
        one.message.partition("\n")[0] for one in others if one.verdict == "unsupported"
    )
    unsorted = len(failing) - sum(map(len, groups))
    return Causes(explained, unsorted, dict(reasons.most_common(_MOST_EXPLAINED)))


def _sort_key(judged: JudgedRow) -> tuple[bool, int]:
    """Puts quick rows first, but for those whose few elements fit many mistakes by chance."""
    case = judged.row.case
    return prod(case.output_shape) < _LEAST_ELEMENTS, case.terms


def _groups(examiner: Examiner, failing: list[JudgedRow]) -> list[list[JudgedRow]]:
    """Groups rows by their kind of crash or broken rule, or else by the cause that each shows alone."""
    groups: dict[tuple[str, Hashable], list[JudgedRow]] = {}
    ordered = sorted(failing, key=_sort_key)
    studied = [one for one in ordered if not one.failure[1]][:_MOST_STUDIED]
    for one, key in zip(studied, examiner.quick_causes(studied), strict=True):
        groups.setdefault((one.verdict, key), []).append(one)
    for one in (one for one in ordered if one.failure[1]):
        groups.setdefault(one.failure, []).append(one)
    # A row that meets two faults at once fits no known mistake, so such groups come last.
    ranked = sorted(groups, key=lambda key: (not isinstance(key[1], str), -len(groups[key])))
    return [groups[key] for key in ranked]
