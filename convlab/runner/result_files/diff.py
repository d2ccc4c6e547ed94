"""Compares two result files, as from two machines or two versions of torch."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import geometric_mean

from convlab.findings.text import number_text
from convlab.judge.verdict import PASSING
from convlab.problem.row import statements
from convlab.problem.settings import SETTINGS
from convlab.runner.plan import ResultRecord, is_positive
from convlab.runner.result_files.reading import as_row, read_results
from convlab.text.errors import ConvlabError, plural


@dataclass(frozen=True)
class Diff:
    names: tuple[str, str]
    files: tuple[list[ResultRecord], list[ResultRecord]]
    pairs: list[tuple[str, ResultRecord, ResultRecord]]
    """The runs that both hold, each with its sweep text."""
    differing: list[str]
    """The settings that have one value in each file, but not the same. Matching ignores them."""

    def unmatched(self, side: int) -> list[ResultRecord]:
        """Returns the rows that only the first file has, or with `side` 1 only the second."""
        matched = {id(rows[side]) for _, *rows in self.pairs}
        return [row for row in self.files[side] if id(row) not in matched]

    @property
    def changed(self) -> list[tuple[str, ResultRecord, ResultRecord]]:
        """The pairs whose verdict changed. `exact` and `rounding` are alike: sum order swaps them."""
        return [
            (text, a, b)
            for text, a, b in self.pairs
            if a["verdict"] != b["verdict"] and not {a["verdict"], b["verdict"]} <= set(PASSING)
        ]

    @property
    def is_worse(self) -> bool:
        """Whether a row is in only one file, or has changed in another way than for the better."""
        mended = (
            b["verdict"] in PASSING
            or (b["verdict"] == "imprecise" and a["verdict"] in ("wrong", "crashed"))
            for _, a, b in self.changed
        )
        return not all(mended) or any(len(rows) > len(self.pairs) for rows in self.files)

    def summary(self) -> Iterator[str]:
        yield from self.file_lines()
        yield self.headline()
        yield from self.other_changes()

    def file_lines(self) -> Iterator[str]:
        for name, rows in zip(self.names, self.files, strict=True):
            versions = [row["versions"] for row in rows if isinstance(row["versions"], dict)]
            facts = dict.fromkeys(f"{k} {v}" for one in versions for k, v in one.items())
            settings = [f"{n} {getattr(as_row(rows[0]).settings, n)}" for n in self.differing]
            unmatched = len(rows) - len(self.pairs)
            alone = f", {unmatched:,} of them only here" if unmatched else ""
            yield f"{name}: {plural(len(rows), 'row')}{alone}; {', '.join([*settings, *facts])}"

    def headline(self) -> str:
        moves = Counter(f"{a['verdict']} → {b['verdict']}" for _, a, b in self.changed)
        detail = "".join(f"; {count:,} {move}" for move, count in moves.most_common())
        return f"Of {plural(len(self.pairs), 'run')} in both, {len(self.changed):,} changed verdict{detail}."

    def other_changes(self) -> Iterator[str]:
        if other := sum(a["algorithm"] != b["algorithm"] for _, a, b in self.pairs):
            yield f"{plural(other, 'run')} used another algorithm."
        for column, noun in (("time_ms", "time"), ("max_abs_error", "largest error")):
            values = ((a[column], b[column]) for _, a, b in self.pairs)
            if ratios := [y / x for x, y in values if is_positive(x) and is_positive(y)]:
                yield f"The second's {noun} is {number_text(geometric_mean(ratios), 3)}× the first's (geometric mean)."


def results_of(name: str, data: bytes) -> list[ResultRecord]:
    if rows := list(read_results(data, name)):
        return rows
    raise ConvlabError(f"{name} holds no result rows")


def diff(*given: tuple[str, bytes]) -> Diff:
    """Compares two files, each given as its name and content."""
    first, second = (results_of(*file) for file in given)
    settings = [{as_row(row).settings for row in rows} for rows in (first, second)]
    values = {n: [{getattr(one, n) for one in file} for file in settings] for n in SETTINGS}
    differing = [name for name, (a, b) in values.items() if len(a) == len(b) == 1 and a != b]

    def keyed(rows: list[ResultRecord]) -> dict[tuple[str, int], ResultRecord]:
        """Keys each row by its text and occurrence, so that repeats match in order."""
        seen, found = Counter[str](), {}
        for row in rows:
            brief = as_row(row).brief()
            text = statements({n: v for n, v in brief.items() if n not in differing})
            seen[text] += 1
            found[text, seen[text]] = row
        return found

    others = keyed(second)
    pairs = [(key[0], row, others[key]) for key, row in keyed(first).items() if key in others]
    return Diff((given[0][0], given[1][0]), (first, second), pairs, differing)
