"""Turns a finding into text: what is wrong first, then the evidence, one fact to a line."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from string import Formatter
from typing import Any

from convlab.findings.finding import Element, Fill, Finding, Proof, Working
from convlab.findings.kinds import Imprecision
from convlab.text.errors import names_text, plural

_FILLS = {
    "uniform": "random from -{scale} to {scale}",
    "normal": "normal with a deviation of {scale}",
    "positive": "positive, up to {scale}",
    "negative": "negative, down to -{scale}",
    "far_negative": "negative, from -{scale} to -{half}",
    "away_from_zero": "random, from {half} to {scale} in magnitude",
    "ones": "all {scale}",
    "zeros": "all 0",
    "integers": "small integers",
    "probe": "small integers",
    "sparse": "small integers with many zeros",
    "outliers": "mostly 0 or ±1, with outliers up to ±32",
    "large_first": "random, with its first filter 4,096 times as large as the others",
    "rising": "rising along each row",
    "falling": "falling along each row",
    "close": "nearly equal, just above {scale}",
    "special": "random with some NaN and infinity",
    "whole_range": "random over the whole range",
    "bell": "normal around the zero point",
    "above_zero_point": "random above the zero point",
    "one_step": "one step above the zero point",
    "near_zero_point": "within a few steps of the zero point",
    "zero_point": "all at the zero point",
    "extremes": "at random ends of the range",
    "highest": "all at the top of the range",
    "lowest": "all at the bottom of the range",
    "two_steps": "two neighbouring integers, whose mean is a tie",
    "like_sums": "about as large as the sums",
    "large_bias": "up to 2²⁶ in size",
    "fixed_multiplier": "about {scale}",
    "above_tie": "such that each channel's largest output is just beyond a tie",
    "below_tie": "such that each channel's largest output is just short of a tie",
    "clamping": "so large that most outputs are clamped",
}


def distinct_numbers(got: float, want: float) -> tuple[str, str]:
    """Writes two numbers with four digits, or with as many more as show how they differ."""
    digits = 4
    while digits < 17 and got != want and f"{got:.{digits - 1}g}" == f"{want:.{digits - 1}g}":
        digits += 1
    return number_text(got, digits), number_text(want, digits)


def number_text(value: float, digits: int = 4) -> str:
    """Writes a number with some digits, and without an exponent if it is below a billion."""
    if 10**digits <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}"


def budget_text(used: float | None, passed: bool) -> str | None:
    """Says how the worst error compares with its budget, if that agrees with the verdict."""
    # A row can fail on its indices or on a guard, with all of its values right.
    # An integer has no budget to use a share of: it has 1 for a step that a tie allows.
    if used is None or (used <= 1) != passed or used == 1:
        return None
    if used <= 1:
        return f"the worst error is {used:.0%} of its budget"
    return f"the worst error is {number_text(used, 3)} times its budget"


def element_text(element: Element) -> str:
    got, want = distinct_numbers(element.got, element.want)
    return f"{element.tensor}{list(element.at)} = {got}, expected {want}"


def _terms_text(names: Sequence[str], is_complete: bool) -> str:
    rest = "" if is_complete else ", among others"
    return f"the term{'s' if names[1:] else ''} of {names_text(names)}{rest}"


_GAP = "; the limit on {} lies between {} and {}"
_FORMAT_SPECS: dict[str, Callable[[Any], str]] = {
    "element": lambda count: plural(count, "element"),
    "shape": lambda count: plural(count, "shape"),
    "are": lambda count: "is" if count == 1 else "are",
    "index": lambda at: str([int(place) for place in at]),
    "names": names_text,
    "factor": lambda factor: distinct_numbers(factor, 1)[0],
    "added": lambda value: f"{'minus' if value < 0 else 'plus'} {number_text(abs(value), 3)}",
    "channel": lambda channel: "" if channel is None else f" in channel {channel}",
    "lower": lambda text: text[0].lower() + text[1:],
    "regions": ", and only ".join,
    "further": lambda n: f", and of {plural(n, 'further shape')} near them" if n else "",
    "gaps": lambda gaps: "".join(_GAP.format(*gap) for gap in gaps),
    "terms": lambda terms: _terms_text(*terms),
    "comparison": element_text,
}


class _Sentences(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        write = _FORMAT_SPECS.get(format_spec)
        return write(value) if write else format(value, format_spec)


def sentence(template: str, numbers: Mapping[str, Any]) -> str:
    return _Sentences().vformat(template, (), numbers)


def claim(finding: Finding) -> str:
    """Says what was found, without the evidence."""
    return sentence(finding.kind.value, finding.numbers)


def inputs_text(inputs: Mapping[str, Fill]) -> str:
    tensors: dict[str, list[str]] = {}
    for name, fill in inputs.items():
        scale, half = number_text(fill.scale, 3), number_text(fill.scale / 2, 3)
        words = _FILLS[fill.pattern].format(scale=scale, half=half)
        tensors.setdefault(words, []).append(name)
    return "; ".join(f"{names_text(names)} {words}" for words, names in tensors.items())


def _proof_text(proof: Proof) -> str:
    values = [f"{name}{list(at)} = {value:g}" for name, at, value in proof.values]
    given = ", ".join(values[:-1]) + " and " + values[-1] if values[1:] else "".join(values)
    rest = f" but {names_text(proof.unchanged)}" if proof.unchanged else ""
    verb = "give" if values[1:] else "gives"
    return f"{given or 'no term'}, all else zero{rest}, {verb} {element_text(proof.element)}"


def working_text(working: Working) -> str:
    total, multiplier, divisor, zero_point = working
    scaled = f"the sum {total:,.10g}" + (f" × {multiplier:.7g}" if multiplier != 1 else "")
    scaled += f" / {divisor:,}" if divisor != 1 else ""
    added = f"{scaled} + the zero point {zero_point}"
    return (
        f"{added} = {total * multiplier / divisor + zero_point:,.5f} before rounding and clamping"
    )


def evidence(finding: Finding) -> Iterator[tuple[str, str]]:
    """Yields each fact that supports a finding, with its label."""
    if finding.inputs:
        yield "Inputs", inputs_text(finding.inputs)
    if finding.element:
        yield "Worst", element_text(finding.element)
    if finding.working:
        yield "Exact", working_text(finding.working)
    if finding.proof:
        yield "Proof", _proof_text(finding.proof)


def headline(finding: Finding) -> str:
    """Says what was found, and how much of the result it touches."""
    if not finding.extent or not finding.extent[0]:
        return claim(finding)
    count, total = finding.extent
    noun = "output" if finding.element and finding.element.tensor == "output" else "element"
    state = "outside the budget" if isinstance(finding.kind, Imprecision) else "wrong"
    verb = "is" if count == 1 else "are"
    return f"{claim(finding)} {count:,} of {plural(total, noun)} {verb} {state}."


def finding_text(finding: Finding) -> str:
    facts = (f"  {label + ':':<8} {fact}" for label, fact in evidence(finding))
    return "\n".join([headline(finding), *facts])


def diagnosis_parts(finding: Finding) -> tuple[str, str]:
    """Returns the claim and the evidence of a finding of `explain`, which may be the judge's own."""
    templates = finding.kind.value
    if isinstance(templates, str):
        return claim(finding).removesuffix("."), ""
    stated, support = (sentence(template, finding.numbers) for template in templates)
    if finding.numbers.get("on_some_inputs"):
        stated = sentence("On some inputs, {claim:lower}", {"claim": stated})
    return stated, f"{support}, with {inputs_text(finding.inputs)}" if finding.inputs else support


def diagnosis_text(finding: Finding) -> str:
    return ": ".join(filter(None, diagnosis_parts(finding))) + "."
