"""Shows a verdict, always with the backend, the dtype and the direction that it is about."""

from collections.abc import Iterable

from convlab.findings.text import budget_text, evidence, headline
from convlab.judge.verdict import Judgement
from convlab.problem.settings import SETTINGS, Settings
from convlab.views.markup import Markup, badge, joined, tag, term

ALWAYS_NAMED = ("backend", "dtype", "direction")


def settings_text(settings: Settings) -> str:
    """Names the backend, the dtype, the direction, and any other setting that is not its default."""
    others = [name for name in SETTINGS if name not in ALWAYS_NAMED]
    changed = [name for name in others if getattr(settings, name) != getattr(Settings, name)]
    words = [getattr(settings, name) for name in ALWAYS_NAMED]
    return " · ".join([*words, *(f"{name} {getattr(settings, name)}" for name in changed)])


def judgement_details(judgement: Judgement) -> Markup:
    """Shows each finding as its headline over a table of the evidence, and then any reason."""
    parts = [(tag("p", headline(one)), _facts(evidence(one))) for one in judgement.findings]
    reason = judgement.reason
    return joined([parts, tag("pre" if "\n" in reason else "p", reason) if reason else None])


def _facts(facts: Iterable[tuple[str, str]]) -> Markup | None:
    rows = [
        tag("tr", tag("th", term("probe", label) if label == "Proof" else label), tag("td", fact))
        for label, fact in facts
    ]
    return tag("table.facts", rows) if rows else None


def verdict_line(judgement: Judgement, settings: Settings) -> Markup:
    time, error = judgement.time_ms, judgement.max_abs_error
    budget = budget_text(judgement.budget_used, judgement.passed)
    facts = [
        term("budget", budget) if budget else None,
        None if error is None else f"largest error {error:.3g}",
        judgement.algorithm,
        None if time is None else f"{time:.3g} ms",
    ]
    numbers = tag("span.note", [(" · ", fact) for fact in facts if fact])
    name = tag("b.settings", settings_text(settings))
    return tag("div", badge(judgement.verdict), name, numbers, judgement_details(judgement))
