"""Draws an audit: its sentences, and its layers as a strip with their drift, effect and headroom."""

from collections.abc import Callable
from math import inf, log10

from convlab.networks.result import Audit, Layer, bits_text, share_text
from convlab.text.units import shape_text
from convlab.views.markup import (
    VERDICT_COLOURS,
    VERDICT_MARKS,
    Html,
    Markup,
    badge,
    joined,
    page,
    table,
    tag,
    term,
)

# The strip shows this many powers of ten below the largest error.
_DECADES = 3
_MOST_BITS = 16
_MOST_NAMED = 20


def _log_scale(values: list[float | None]) -> tuple[Callable[[float | None], float], str]:
    """Returns the share of a bar's height for each error, and what the full height stands for."""
    top = max((value for value in values if value is not None and value < inf), default=0)

    def share(value: float | None) -> float:
        return 1 if value == inf else max(1 + log10(value / top) / _DECADES, 0.02) if value else 0

    return share, f"up to {share_text(top)}, log"


def _linear_scale(values: list[float | None]) -> tuple[Callable[[float | None], float], str]:
    top = max((value for value in values if value is not None and value < inf), default=0)
    return lambda value: min((value or 0) / (top or 1), 1), f"up to {share_text(top)}"


def _reading(layer: Layer) -> str:
    lines = [
        f"{layer.layer} ({layer.kind}), {shape_text(layer.shape)}",
        *([layer.verdict] if layer.verdict else []),
    ]
    errors = {"local error": layer.local_error, "drift": layer.drift, "effect": layer.effect}
    lines += [f"{name}: {share_text(value)}" for name, value in errors.items()]
    return "\n".join([*lines, f"headroom: {bits_text(layer.headroom)} bits"])


def strip(audit: Audit, chosen: str | None = None) -> Markup:
    """Returns a column for each layer. If one is `chosen`, a click chooses another."""
    layers, is_named = audit.layers, len(audit.layers) <= _MOST_NAMED
    drift, drift_top = _log_scale([layer.drift for layer in layers])
    effect, effect_top = _linear_scale([layer.effect for layer in layers])

    def bar(kind: str, share: float, is_bad: bool) -> Markup:
        return tag(f"i.{'bad' if is_bad else kind}", style=f"--share:{share:.3f}")

    def column(layer: Layer) -> Markup:
        bits, verdict = layer.headroom, layer.verdict
        is_beyond = bits is not None and bits < 0
        parts = [
            bar("drift", drift(layer.drift), layer.drift == inf),
            bar("effect", effect(layer.effect), layer.effect == inf),
            bar("headroom", min(abs(bits or 0) / _MOST_BITS, 1) + 0.03 * is_beyond, is_beyond),
            tag("b", VERDICT_MARKS[verdict], style=f"color:{VERDICT_COLOURS[verdict]}")
            if verdict
            else tag("b"),
            tag("b", "▲" if layer is audit.blamed else ""),
            tag("small", layer.layer) if is_named else None,
        ]
        name = "div.layer" + (".chosen" if layer.layer == chosen else "")
        return tag(
            name,
            parts,
            data_tip=_reading(layer),
            data_layer=layer.layer,
            tabindex=0,
            role=chosen and "button",
            aria_label=layer.layer,
        )

    labels = [
        tag("div", term("drift"), tag("small", drift_top)),
        tag("div", term("effect"), tag("small", effect_top)),
        tag("div", term("headroom"), tag("small", f"full from {_MOST_BITS} bits")),
        tag("small", "verdict"),
        tag("small", "to blame"),
    ]
    ends = tag("div.ends", tag("small", layers[0].layer), tag("small", layers[-1].layer))
    return tag(
        "div.network",
        tag("div.labels", labels),
        tag(
            "div.grow",
            tag("div.scroll", tag("div.columns", map(column, layers))),
            None if is_named else ends,
        ),
    )


def layer_table(audit: Audit) -> Markup:
    headings = [
        "layer",
        "kind",
        "verdict",
        *map(term, ("local error", "drift", "effect")),
        [term("headroom"), " (bits)"],
        "underflow",
        "clamped",
    ]
    rows = (
        [
            one.layer,
            one.kind,
            badge(one.verdict) if one.verdict else "",
            *map(share_text, (one.local_error, one.drift, one.effect)),
            bits_text(one.headroom),
            *map(share_text, (one.underflow, one.clamped)),
        ]
        for one in audit.layers
    )
    kept = tag("p", "To keep in float32: ", ", ".join(audit.keep)) if audit.keep else None
    return tag(
        "details.secondary",
        tag("summary", f"All {len(audit.layers)} layers as a table"),
        kept,
        table(headings, rows),
    )


def draw_audit(audit: Audit, chosen: str | None = None) -> Html:
    first, blamed, *rest = audit.sentences()
    sentences = tag("p", first, " ", tag("b", blamed), " ", " ".join(rest))
    return page(
        joined([strip(audit, chosen), sentences, layer_table(audit)]),
        script="network" if chosen else None,
    )


class DisplayedAudit(Audit):
    """An audit that Jupyter draws."""

    def _repr_html_(self) -> str:
        return draw_audit(self)._repr_html_()
