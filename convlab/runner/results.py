"""The summary of a run, which stays small, and its full results."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any, overload

from convlab.findings.kinds import Remark
from convlab.formats.imports import Unread
from convlab.formats.rows import flat
from convlab.judge.verdict import PASSING, VERDICTS, WORST_FIRST, failing_verdicts
from convlab.runner.baseline import Baseline
from convlab.runner.plan import Options, ResultRecord
from convlab.runner.result_files.reading import as_row
from convlab.text.errors import plural
from convlab.text.values import frozen

_EXAMPLES = 3
# What the summary says of the rows that passed with a remark, by the remark's name in a result row.
_REMARKS = {
    Remark.OVERFLOW.name.lower(): "overflowed to infinity",
    Remark.DECLINED_INPUTS.name.lower(): "declined some further inputs",
    Remark.MISSING_RESULTS.name.lower(): "lacked results for some checks",
}
_LISTED_BEFORE = {"imprecise": ["unexpected"], "unsupported": list(_REMARKS)}
_EXAMPLE_ORDER = [kind for v in WORST_FIRST for kind in (*_LISTED_BEFORE.get(v, ()), v)]


@dataclass
class Summary:
    options: Options = field(default_factory=Options)
    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[ResultRecord]] = field(default_factory=dict)
    """The first few rows of each kind that did not pass, or passed with a remark."""
    worst: ResultRecord | None = None
    unexpected: int = 0
    """The number of rows that ran another algorithm than the expected one."""
    remarks: Counter[str] = field(default_factory=Counter)
    unread: Unread = field(default_factory=Unread)
    baseline: Baseline | None = None
    accepted: Counter[str] = field(default_factory=Counter)
    """The verdicts of the rows that fail as they did in the baseline."""
    failures: int = 0
    """The number of rows whose verdicts fail the run without `--strict`."""

    def accepts(self, record: ResultRecord) -> bool:
        return self.baseline is not None and self.baseline.accepts(record)

    def fails(self, record: ResultRecord, strict: bool = False) -> bool:
        """Says whether a row's verdict fails the run. A user's kernel may not be `imprecise` either."""
        is_own = "kernel" in (record["versions"] or ())
        return record["verdict"] in failing_verdicts(strict or is_own) and not self.accepts(record)

    def add(self, record: ResultRecord) -> None:
        kind = record["verdict"]
        self.counts[kind] += 1
        is_accepted = self.accepts(record)
        self.accepted[kind] += is_accepted
        self.failures += self.fails(record)
        if not self.options.expects(record):
            self.unexpected += 1
            kind = "unexpected" if kind in PASSING else kind
        if kind in PASSING and record["finding"] in _REMARKS:
            kind = record["finding"]
            self.remarks[kind] += 1
        if kind not in PASSING and not is_accepted:
            rows = [*self.examples.get(kind, []), record]
            most = 1 if kind in _REMARKS else _EXAMPLES
            self.examples[kind] = sorted(rows, key=lambda row: row["row"])[:most]
        if (record["budget_used"] or 0) > (self.worst["budget_used"] if self.worst else 0):
            self.worst = record

    def failed(self, strict: bool = False) -> bool:
        """Returns True also if nothing could be checked, or if an import lost lines."""
        checked = self.counts.total() - self.counts["unsupported"]
        incomplete = not checked or bool(self.unread)
        failures = self.failures + ((self.counts - self.accepted)["imprecise"] if strict else 0)
        return incomplete or self.unexpected > 0 or failures > 0

    def verdicts(self) -> str:
        return ", ".join(f"{self.counts[v]:,} {v}" for v in VERDICTS if self.counts[v])

    def headline(self) -> str:
        line = f"{plural(self.counts.total(), 'row')}: {self.verdicts() or 'none has finished'}"
        if self.baseline:
            line += f"; {self.accepted.total():,} already failed in {self.baseline.path.name}"
        if self.unexpected:
            line += f"; {self.unexpected:,} did not run {self.options.expect_algorithm}"
        line += "".join(f"; {count:,} {_REMARKS[name]}" for name, count in self.remarks.items())
        if set(self.counts) == {"unsupported"}:
            line += "; nothing could be checked"
        return f"{line}; {self.unread}" if self.unread else line

    def details(self) -> Iterator[str]:
        """Yields each example, with the sweep text that runs it again."""
        for kind in _EXAMPLE_ORDER:
            for record in self.examples.get(kind, []):
                message = record["message"]
                if kind == "unexpected":
                    message += f": it ran {record['algorithm']}"
                lines = f"row {record['row']}, {record['verdict']}: {message}".split("\n")
                indented = (f"  {line.removeprefix('  ')}" for line in lines[1:])
                yield "\n".join([lines[0], *indented, f"  Case:    {as_row(record).text}"])


class ResultRow(dict[str, Any]):
    """A result row whose columns are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"a result row has no column {name}")
        return self[name]


class Results(Sequence[ResultRecord]):
    """The result rows of a run, as dicts, in the sweep's order."""

    def __init__(self, rows: list[ResultRecord], summary: Summary, left_out: str = "") -> None:
        self.rows: list[ResultRecord] = sorted(map(ResultRow, rows), key=lambda row: row["row"])
        self.summary, self.left_out = summary, left_out

    @overload
    def __getitem__(self, place: int) -> ResultRecord: ...
    @overload
    def __getitem__(self, place: slice) -> list[ResultRecord]: ...
    def __getitem__(self, place: int | slice) -> ResultRecord | list[ResultRecord]:
        return self.rows[place]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def counts(self) -> dict[str, int]:
        return dict(self.summary.counts)

    @property
    def passed(self) -> bool:
        """Whether `convlab run` would exit with 0."""
        return not self.summary.failed()

    def __bool__(self) -> bool:
        """Makes `assert run(...)` check the verdicts."""
        return self.passed

    def to_frame(self) -> Any:
        """Returns a pandas DataFrame, with each helper variable in a column `vars.NAME`."""
        import pandas

        def hashable(row: ResultRecord) -> ResultRecord:
            return {k: frozen(v) if isinstance(v, list) else v for k, v in flat(row).items()}

        return pandas.DataFrame(map(hashable, self.rows))

    def __repr__(self) -> str:
        lines = [self.summary.headline(), self.left_out, *self.summary.details()]
        return "\n".join(filter(None, lines))

    def _repr_html_(self) -> str:
        table = self.to_frame().drop(columns="versions").to_html(index=False, max_rows=12)
        return f"<pre>{escape(repr(self))}</pre>{table}"
