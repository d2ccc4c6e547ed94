"""Shows a verdict, always with the backend, the dtype and the direction that it is about."""

from collections.abc import Iterable

from convlab.findings.text import budget_text, evidence, headline, number_text
from convlab.judge.verdict import Judgement
from convlab.problem.settings import SETTINGS, Settings
from convlab.text.errors import plural
from convlab.views.markup import Markup, badge, joined, tag, term
from convlab.views.sweep_table import SweepTable

ALWAYS_NAMED = ("backend", "dtype", "direction")
_MOST_NAMED = 4
_WORST = (
    "The element with the largest absolute error among those over budget. "
    "For imprecise, the largest share of a budget."
)
_LABELS = {"Proof": term("probe", "Proof"), "Worst": tag("span.term", "Worst", data_tip=_WORST)}


def settings_text(settings: Settings) -> str:
    """Names the backend, the dtype, the direction, and any other setting that is not its default."""
    others = [name for name in SETTINGS if name not in ALWAYS_NAMED]
    changed = [name for name in others if getattr(settings, name) != getattr(Settings, name)]
    words = [getattr(settings, name) for name in ALWAYS_NAMED]
    return " · ".join([*words, *(f"{name} {getattr(settings, name)}" for name in changed)])


def sweep_settings_text(table: SweepTable) -> str:
    """Names the backends, dtypes and directions of a sweep's rows."""

    def values(labels: list[str]) -> str:
        rest = len(labels) - _MOST_NAMED
        return ", ".join(labels[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")

    return " · ".join(values(table.columns[name].labels) for name in ALWAYS_NAMED)


def judgement_details(judgement: Judgement) -> Markup:
    """Shows each finding as its headline over a table of the evidence, and then any reason."""
    parts = [(tag("p", headline(one)), _facts(evidence(one))) for one in judgement.findings]
    reason = judgement.reason
    return joined([parts, tag("pre" if "\n" in reason else "p", reason) if reason else None])


def _facts(facts: Iterable[tuple[str, str]]) -> Markup | None:
    rows = [
        tag("tr", tag("th", _LABELS.get(label, label)), tag("td", fact)) for label, fact in facts
    ]
    return tag("table.facts", rows) if rows else None


def verdict_line(judgement: Judgement, settings: Settings) -> Markup:
    time, error = judgement.time_ms, judgement.max_abs_error
    budget = budget_text(judgement.budget_used, judgement.passed)
    accuracy: str | None = term("budget", budget) if budget else None
    largest = None if error is None else f"largest error {error:.3g}"
    if settings.is_quantized:
        accuracy = "some outputs next to ties round the other way" if judgement.passed else None
        largest = None if error is None else f"largest error {plural(int(error), 'step')}"
    if judgement.verdict == "exact" and settings.is_quantized and settings.requantize != "any":
        accuracy = f"as requantize = {settings.requantize} allows, to the bit"
    elif judgement.verdict == "exact":
        accuracy = f"the true result, rounded to {settings.result_format.storage}"
    facts = [
        accuracy,
        largest,
        term("algorithm", judgement.algorithm) if judgement.algorithm else None,
        None if time is None else f"{number_text(time, 3)} ms",
    ]
    numbers = tag("span.note", [(" · ", fact) for fact in facts if fact])
    name = tag("b.settings", settings_text(settings))
    return tag("div", badge(judgement.verdict), name, numbers, judgement_details(judgement))
