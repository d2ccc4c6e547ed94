"""A random search that ends in an explained, shrunk failure."""

import time
from collections.abc import Iterator
from itertools import islice

from convlab.diagnose.explain import Examiner, JudgedRow
from convlab.diagnose.explanation import Explanation
from convlab.problem.row import Row
from convlab.runner.plan import Options, Plan
from convlab.runner.results import Summary
from convlab.runner.run import results_of
from convlab.sweeps.sources import resolve
from convlab.text.errors import ConvlabError


def hunt(
    examiner: Examiner,
    rows: Iterator[Row],
    seconds: float | None,
    count: int | None,
    strict: bool,
    summary: Summary,
) -> Explanation:
    """Goes in rounds of fixed sizes, so that the same seed ends in the same failure."""
    if (seconds is not None and not seconds > 0) or (count is not None and count < 1):
        raise ConvlabError("a hunt needs a time and a count above 0")
    deadline = time.monotonic() + (seconds or (float("inf") if count else 10))
    size = 4
    outcomes: list[JudgedRow] = []
    while batch := list(islice(rows, min(size, count - summary.counts.total()) if count else size)):
        results = results_of(
            Plan(resolve(batch), examiner.kernels), examiner.pool, Options(examiner.timeout)
        )
        for record in results:
            summary.add(record)
        outcomes = outcomes[-2000:] + list(map(JudgedRow.of, batch, results))
        found = (
            summary.counts["wrong"]
            or summary.counts["crashed"]
            or (strict and summary.counts["imprecise"])
        )
        if found:
            return examiner.explain(outcomes, summary.headline())
        if time.monotonic() > deadline:
            break
        size = min(2 * size, 128)
    verdict = next(
        v for v in ("imprecise", "rounding", "exact", "unsupported") if summary.counts[v]
    )
    return Explanation(verdict, summary.headline())
