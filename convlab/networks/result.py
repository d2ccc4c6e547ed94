"""The result of an audit, as data and as text."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from math import inf, isfinite
from typing import Any

from convlab.findings.text import number_text
from convlab.text.errors import names_text, plural

FAILING = ("wrong", "crashed")
_MOST_NAMED = 6


@dataclass(frozen=True)
class Layer:
    """Errors are relative: ‖got - exact‖ / ‖exact‖, against the model in high precision."""

    layer: str
    kind: str
    verdict: str | None
    """The judge's verdict on a convolution, a pooling or a linear layer."""
    local_error: float
    """What the layer adds, given exact inputs."""
    drift: float | None
    """The error that has built up by here. None if the narrow model does not run this layer."""
    effect: float
    """How far the model's output moves if only this layer is narrow."""
    headroom: float | None
    """How often its largest value could be doubled before it overflows or clamps."""
    underflow: float | None
    clamped: float | None
    overflows: bool
    """Whether the narrow model has NaN or infinity here or within the layer, where the true values are finite."""
    peak: float | None
    shape: tuple[int, ...]
    message: str
    case: str | None
    """Sweep text for a layer that has a verdict."""


@dataclass(frozen=True)
class Kept:
    """Layers to keep in float32, and the error of a run in which they were."""

    layers: tuple[str, ...]
    error: float
    is_enough: bool
    note: str


def share_text(share: float | None) -> str:
    if share is None or not isfinite(share):
        return "–" if share is None else "∞"
    return (
        f"{number_text(100 * share, 2)}%" if share == 0 or 1e-5 <= share < 1e4 else f"{share:.1e}"
    )


def bits_text(bits: float | None) -> str:
    return (
        "–"
        if bits is None
        else "∞"
        if bits == inf
        else f"{bits:.0f}"
        if abs(bits) >= 10
        else f"{bits + 0.0:.1f}"
    )


@dataclass(frozen=True, repr=False)
class Audit:
    layers: tuple[Layer, ...]
    dtype: str
    reference_dtype: str
    error: float
    """The relative error of the narrow model's output."""
    max_abs_error: float
    undisturbed_difference: float | None
    """How far the output of a plain run lies from that of the run whose layers were read."""
    kept: Kept | None = None
    notes: tuple[str, ...] = ()

    @cached_property
    def _spoiling(self) -> list[Layer]:
        """The layers that spoil the output by themselves, through an overflow there or later.

        An overflow does no harm if it costs less than another layer's rounding, as in a mask of -1e9.
        """
        usual = max((layer.effect for layer in self.layers if not layer.overflows), default=0)
        overflowing = [layer for layer in self.layers if layer.overflows]
        # A layer that underflows to 0 can be the cause of the division that overflows.
        causes = [
            layer
            for layer in self.layers
            if (overflowing and layer.effect == inf) or (layer.overflows and layer.effect > usual)
        ]
        return causes or (overflowing if self.error == inf else [])

    @cached_property
    def blamed(self) -> Layer:
        """The first layer whose kernel fails, else the first to overflow, else that with the largest effect."""
        failing = [one for verdict in FAILING for one in self.layers if one.verdict == verdict]
        return (failing or self._spoiling or [max(self.layers, key=lambda one: one.effect)])[0]

    @property
    def blame(self) -> str:
        return self.blamed.layer

    @property
    def keep(self) -> tuple[str, ...]:
        """The fewest layers found that remove most of the error if they stay in float32."""
        return self.kept.layers if self.kept and self.kept.is_enough else ()

    @property
    def passed(self) -> bool:
        """Whether no kernel fails and no overflow does harm."""
        return self.blamed.verdict not in FAILING and not self._spoiling

    @property
    def summary(self) -> str:
        return "\n".join(self.sentences())

    def sentences(self) -> list[str]:
        return [self._overall(), *self._reason(), *self._remedy(), *self._caveats()]

    def _overall(self) -> str:
        if self.error == inf:
            return f"In {self.dtype}, the output has NaN or infinity where it is finite in {self.reference_dtype}."
        moved = f"{share_text(self.error)} from {self.reference_dtype}"
        return f"In {self.dtype}, the output moves by {moved}, and one element by {number_text(self.max_abs_error, 3)}."

    def _reason(self) -> Iterator[str]:
        layer = self.blamed
        blamed = f"{layer.layer} ({layer.kind}) is to blame"
        if layer.verdict in FAILING:
            fails = "is wrong" if layer.verdict == "wrong" else "crashed"
            yield f"{blamed}: its kernel {fails}. {layer.message.partition(chr(10))[0]}"
            if others := [
                one.layer for one in self.layers if one.verdict in FAILING and one is not layer
            ]:
                yield f"It also fails in {_some(others)}."
            yield f"convlab explain looks for the cause, given this case: {layer.case}"
            return
        if layer.overflows and self._spoiling:
            is_beyond = layer.headroom is not None and layer.headroom < 0
            how = (
                f"its values reach {number_text(layer.peak or 0, 3)}"
                if is_beyond
                else "its output would fit, but something on the way does not"
            )
            yield f"{blamed}: it is the first to overflow {self.dtype}, and {how}."
        elif layer.effect:
            moves = (
                "gives NaN or infinity"
                if layer.effect == inf
                else f"moves the output by {share_text(layer.effect)}"
            )
            yield (
                f"{layer.layer} ({layer.kind}) costs the output most: narrowed alone, it "
                f"{moves}.{_why_costly(layer, self.layers)}"
            )
        yield self._verdicts()

    def _verdicts(self) -> str:
        judged = [layer for layer in self.layers if layer.verdict not in (None, "unsupported")]
        if not judged:
            return "No layer could be judged, so a faulty kernel is not ruled out."
        coarse = [layer.layer for layer in judged if layer.verdict == "imprecise"]
        rest = (
            f", but {_some(coarse)} {'keeps' if len(coarse) == 1 else 'keep'} fewer bits than {self.dtype} promises"
            if coarse
            else ""
        )
        return f"No kernel is wrong on these inputs in the {plural(len(judged), 'layer')} that could be judged{rest}."

    def _remedy(self) -> Iterator[str]:
        if not (kept := self.kept):
            return
        count, left = (
            len(kept.layers),
            "NaN or infinity" if kept.error == inf else f"an error of {share_text(kept.error)}",
        )
        if not kept.is_enough:
            yield (
                f"No few layers hold most of the error: a run with {count} of {len(self.layers)} "
                f"in float32 still has {left}."
            )
        elif count <= _MOST_NAMED:
            yield f"Keep {names_text(kept.layers)} in float32: a run that does has {left}."
        else:
            yield (
                f"It takes many layers: a run with the {count} costliest of "
                f"{len(self.layers)} layers in float32 has {left}."
            )

    def _caveats(self) -> Iterator[str]:
        if self.keep and self.kept and self.kept.note:
            yield self.kept.note
        if not self._spoiling and (some := [one.layer for one in self.layers if one.overflows]):
            yield f"There is an overflow in {_some(some)}, which costs the output less than rounding does."
        if self.undisturbed_difference:
            far = (
                "in NaN or infinity"
                if self.undisturbed_difference == inf
                else f"by {share_text(self.undisturbed_difference)}"
            )
            yield (
                f"An undisturbed run's output differs {far} from that of the run whose layers "
                "were read, so the runtime computes the whole model in another way, as by fusing "
                "layers."
            )
        if declined := [layer for layer in self.layers if layer.verdict == "unsupported"]:
            yield (
                f"The backend declined {plural(len(declined), 'layer')}, which torch ran in its "
                f"place: {declined[0].message}"
            )
        yield from self.notes

    def to_frame(self) -> Any:
        """Returns a pandas DataFrame with a row for each layer, in the order in which they run."""
        import pandas

        return pandas.DataFrame(map(asdict, self.layers))

    def record(self) -> dict[str, Any]:
        """Returns what `--json` prints. JSON has no infinity, so that is the text "inf"."""
        whole = (
            "blame",
            "passed",
            "summary",
            "keep",
            "dtype",
            "reference_dtype",
            "error",
            "max_abs_error",
        )
        record = {name: getattr(self, name) for name in (*whole, "undisturbed_difference")}
        record["error_with_keep"] = self.kept.error if self.kept and self.keep else None
        return _for_json(record) | {"layers": [_for_json(asdict(layer)) for layer in self.layers]}

    def table(self) -> str:
        rows = [("layer", "kind", "verdict", "local error", "drift", "effect", "headroom (bits)")]
        for one in self.layers:
            errors = map(share_text, (one.local_error, one.drift, one.effect))
            rows.append((one.layer, one.kind, one.verdict or "", *errors, bits_text(one.headroom)))  # type: ignore[arg-type]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        sides = (str.ljust,) * 3 + (str.rjust,) * 4
        return "\n".join(
            "  ".join(
                side(cell, width) for side, cell, width in zip(sides, row, widths, strict=True)
            )
            for row in rows
        )

    def __repr__(self) -> str:
        return f"{self.table()}\n\n{self.summary}"


def _some(names: list[str]) -> str:
    rest = len(names) - 3
    return names_text(names if rest < 2 else [*names[:3], f"{rest} more layers"])


def _why_costly(layer: Layer, layers: tuple[Layer, ...]) -> str:
    typical = sorted(one.local_error for one in layers)[len(layers) // 2]
    if (layer.clamped or 0) > 0.001:
        share = share_text(layer.clamped)
        return f" {share} of its values are clamped, so its range was calibrated too narrow for this input."
    if (layer.underflow or 0) > (0.1 if layer.local_error > 2 * typical else 0.9):
        return f" {share_text(layer.underflow)} of its values underflow."
    if inf > layer.local_error > 8 * typical > 0:
        return (
            f" Its own error is {number_text(layer.local_error / typical, 2)} times that of a "
            "typical layer, as when large terms cancel."
        )
    return ""


def _for_json(values: dict[str, Any]) -> dict[str, Any]:
    return {
        name: str(v) if isinstance(v, float) and not isfinite(v) else v
        for name, v in values.items()
    }
