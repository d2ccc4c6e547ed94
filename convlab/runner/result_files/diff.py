"""Two result files side by side: two machines, or two versions of torch."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import geometric_mean

from convlab.findings.text import number_text
from convlab.judge.verdict import PASSING
from convlab.problem.row import statements
from convlab.problem.settings import SETTINGS
from convlab.runner.plan import ResultRecord
from convlab.runner.result_files.reading import as_row, read_results
from convlab.text.errors import ConvlabError, plural


@dataclass(frozen=True)
class Diff:
    names: tuple[str, str]
    files: tuple[list[ResultRecord], list[ResultRecord]]
    pairs: list[tuple[str, ResultRecord, ResultRecord]]
    """The runs that both hold, each with its sweep text."""
    apart: list[str]
    """Settings with one value in each file, and not the same. Rows are matched without them."""

    @property
    def changed(self) -> list[tuple[str, ResultRecord, ResultRecord]]:
        """`exact` and `rounding` both pass, and swap with the order of a sum."""
        return [
            (text, a, b)
            for text, a, b in self.pairs
            if a["verdict"] != b["verdict"]
            and not (a["verdict"] in PASSING and b["verdict"] in PASSING)
        ]

    @property
    def differs(self) -> bool:
        return bool(self.changed) or any(len(rows) > len(self.pairs) for rows in self.files)

    def summary(self) -> Iterator[str]:
        for name, rows in zip(self.names, self.files, strict=True):
            held = [row["versions"] for row in rows if isinstance(row["versions"], dict)]
            facts = dict.fromkeys(
                f"{key} {value}" for versions in held for key, value in versions.items()
            )
            settings = [
                f"{setting} {getattr(as_row(rows[0]).settings, setting)}" for setting in self.apart
            ]
            alone = f", {len(rows) - len(self.pairs):,} of them only here" * (
                len(rows) > len(self.pairs)
            )
            yield f"{name}: {plural(len(rows), 'row')}{alone}; {', '.join([*settings, *facts])}"
        moves = Counter(f"{a['verdict']} → {b['verdict']}" for _, a, b in self.changed)
        detail = "".join(f"; {count:,} {move}" for move, count in moves.most_common())
        yield f"Of {plural(len(self.pairs), 'run')} in both, {len(self.changed):,} changed verdict{detail}."
        other = sum(a["algorithm"] != b["algorithm"] for _, a, b in self.pairs)
        yield f"{other:,} ran another algorithm."
        for column, noun in (("time_ms", "time"), ("max_abs_error", "largest error")):
            values = ((a[column], b[column]) for _, a, b in self.pairs)
            if ratios := [
                y / x
                for x, y in values
                if all(isinstance(v, int | float) and v > 0 for v in (x, y))
            ]:
                yield f"The second's {noun} is {number_text(geometric_mean(ratios), 3)}× the first's (geometric mean)."


def diff(*given: tuple[str, bytes]) -> Diff:
    """From two files' names and contents."""
    first, second = (list(read_results(data, name)) for name, data in given)
    for (name, _), rows in zip(given, (first, second), strict=True):
        if not rows:
            raise ConvlabError(f"{name} holds no result rows")
    settings = [{as_row(row).settings for row in rows} for rows in (first, second)]
    values = {n: [{getattr(one, n) for one in held} for held in settings] for n in SETTINGS}
    apart = [name for name, (a, b) in values.items() if len(a) == len(b) == 1 and a != b]

    def keyed(rows: list[ResultRecord]) -> dict[tuple[str, int], ResultRecord]:
        """A run that stands twice is matched in order."""
        seen, found = Counter[str](), {}
        for row in rows:
            text = statements({n: v for n, v in as_row(row).brief().items() if n not in apart})
            seen[text] += 1
            found[text, seen[text]] = row
        return found

    others = keyed(second)
    pairs = [(key[0], row, others[key]) for key, row in keyed(first).items() if key in others]
    return Diff((given[0][0], given[1][0]), (first, second), pairs, apart)
