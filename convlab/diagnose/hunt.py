"""A random search that ends in an explained, shrunk failure."""

import time
from collections.abc import Iterator
from itertools import islice

from convlab.diagnose.explain import Examiner, JudgedRow
from convlab.diagnose.explanation import Explanation
from convlab.judge.verdict import WORST_FIRST, failing_verdicts
from convlab.problem.row import Row
from convlab.runner.plan import Options, Plan, ResultRecord
from convlab.runner.results import Summary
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
    """Searches in rounds of fixed sizes, so that the same seed ends in the same failure."""
    if any(limit is not None and not limit > 0 for limit in (seconds, count)):
        raise ConvlabError("a hunt needs a time and a count above 0")
    deadline = time.monotonic() + (seconds or (float("inf") if count else 10))
    size = 4
    outcomes: list[JudgedRow] = []
    while batch := list(islice(rows, min(size, count - summary.counts.total()) if count else size)):
        records: list[ResultRecord] = []
        plan, options = Plan(resolve(batch), examiner.kernels), Options(examiner.timeout)
        examiner.pool.submit(plan.job(records.append, options)).wait()
        del outcomes[:-2000]
        for record in sorted(records, key=lambda record: record["row"]):
            summary.add(record)
            row = batch[record["row"]]
            outcomes.append(JudgedRow(row, record["verdict"], record["finding"], record["message"]))
        if any(summary.counts[verdict] for verdict in failing_verdicts(strict)):
            return examiner.explain(outcomes, summary.headline())
        if time.monotonic() > deadline:
            break
        size = min(2 * size, 128)
    verdict = next(verdict for verdict in WORST_FIRST if summary.counts[verdict])
    return Explanation(verdict, summary.headline())
