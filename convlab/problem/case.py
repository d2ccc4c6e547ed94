"""`Case`: one operator on one shape, validated, with the shapes that follow from it."""

import dataclasses
from dataclasses import dataclass
from fractions import Fraction
from math import prod
from typing import Any

from convlab.problem import geometry
from convlab.problem.geometry import Axis
from convlab.problem.spatial import SPATIAL, Key, Shape, default_tile, spatial_fields
from convlab.text.errors import ConvlabError, ImpossibleError, hint, shown
from convlab.text.units import shape_text
from convlab.text.values import choice, flag, frozen, spelled, whole

_ALL = ("op", "batch", "channels", "size")
_WINDOWED = (*_ALL, "kernel", "stride", "padding", "dilation")
_CONV = (*_WINDOWED, "out_channels", "groups", "bias")
OPERATORS: dict[str, tuple[str, ...]] = {
    "conv": (*_CONV, "pad_mode", "activation", "tile", "points"),
    "conv_transpose": (*_CONV, "output_padding"),
    "max_pool": (*_WINDOWED, "ceil", "indices"),
    "avg_pool": (*_WINDOWED, "ceil", "count_pad"),
    "adaptive_avg_pool": (*_ALL, "out_size"),
    "adaptive_max_pool": (*_ALL, "out_size"),
    "winograd_output": (*_WINDOWED, "bias", "activation", "tile", "points"),
}
"""Each operator's fields."""

DEFAULTS: dict[str, Any] = {
    "kernel": None,
    "batch": 1,
    "channels": 1,
    "out_channels": None,
    "groups": 1,
    "stride": 1,
    "dilation": 1,
    "padding": 0,
    "pad_mode": "zeros",
    "bias": False,
    "output_padding": 0,
    "ceil": False,
    "count_pad": True,
    "indices": False,
    "out_size": None,
    "activation": "none",
    "tile": None,
    "points": None,
}
FIELDS = ("op", "size", *DEFAULTS)
FLAGS = ("bias", "ceil", "count_pad", "indices")
FIELD_CHOICES = {
    "op": tuple(OPERATORS),
    "pad_mode": ("zeros", "reflect", "replicate", "circular"),
    "activation": ("none", "relu", "relu6"),
}
WORDS = frozenset(geometry.PADDINGS).union(*FIELD_CHOICES.values())
_CODED = frozenset((*FLAGS, *FIELD_CHOICES))


@dataclass(frozen=True, init=False, repr=False)
class Case:
    """An operator and its shapes. Per-axis values go outermost first; one number stands for all.

    >>> Case(op="conv", channels=4, out_channels=8, size=(23, 24), kernel=3).output_shape
    (1, 8, 21, 22)
    """

    op: str
    size: Shape
    kernel: Shape
    batch: int
    channels: int
    out_channels: int
    groups: int
    stride: Shape
    dilation: Shape
    padding: tuple[tuple[int, int], ...]
    pad_mode: str
    bias: bool
    output_padding: Shape
    ceil: bool
    count_pad: bool
    indices: bool
    out_size: Shape | None
    activation: str
    tile: Shape | None
    points: tuple[Fraction, ...] | None
    axes: tuple[Axis, ...] = dataclasses.field(init=False, compare=False)
    output_size: Shape = dataclasses.field(init=False, compare=False)

    def __init__(self, op: Any = None, **given: Any) -> None:
        if op is None or given.get("size") is None:
            raise ConvlabError(f"a case needs {'an op' if op is None else 'a size'}")
        op = choice("op", op, OPERATORS)
        own = OPERATORS[op]
        held = {**DEFAULTS, "op": op}
        for name, value in given.items():
            if type(value) is int and name in own and name not in _CODED:
                held[name] = value
            elif name not in FIELDS:
                raise ConvlabError(f"a case has no field {shown(name)}.{hint(name, FIELDS)}")
            elif value is not None:
                value = _decoded(name, value)
                if name in own:
                    held[name] = value
                elif not _is_default(name, value, given.get("channels", 1)):
                    raise ConvlabError(f"{op} has no {name}, but it is set to {spelled(value)}")
        if held["out_channels"] is None:
            held["out_channels"] = held["channels"]
        for name in ("batch", "channels", "out_channels", "groups"):
            held[name] = whole(name, held[name])
        spatial = [held[name] for name in SPATIAL]
        # The key tells 1 from True, which compare equal.
        held |= spatial_fields(op, held["ceil"], held["pad_mode"], Key(spatial))
        for name in ("channels", "out_channels"):
            if held[name] % held["groups"]:
                raise ImpossibleError(
                    f"{name} {held[name]} cannot be parted into {held['groups']} groups"
                )
        self.__dict__.update(held)

    def fields(self) -> dict[str, Any]:
        """The operator's own fields, those left unset aside."""
        held = self.__dict__
        return {name: held[name] for name in OPERATORS[self.op] if held[name] is not None}

    def brief(self) -> dict[str, Any]:
        """The fewest and shortest fields that give this case."""
        short = {
            name: value if name == "points" else shortest(name, value)
            for name, value in self.fields().items()
        }
        return {
            name: value
            for name, value in short.items()
            if name in ("op", "size") or not _is_default(name, value, self.channels)
        }

    def replace(self, **changes: Any) -> "Case":
        return Case(**self.fields() | changes)

    def one_plane(self, axes: slice, **changes: Any) -> "Case":
        """Cut down to some of its axes, one batch element and one filter, for a drawing."""
        held = {n: v for n, v in self.fields().items() if n not in ("tile", "points")}
        fields = {n: v[axes] if isinstance(v, tuple) else v for n, v in held.items()}
        ones = dict.fromkeys(("batch", "channels", "out_channels", "groups"), 1)
        return Case(**fields | ones | changes)

    def __repr__(self) -> str:
        return f"Case({', '.join(f'{name}={value!r}' for name, value in self.brief().items())})"

    def _repr_html_(self) -> str:
        """For Jupyter. No field holds free text, so there is nothing to escape."""
        shapes = self.tensor_shapes() | {"output": self.output_shape}
        rows = "".join(f"<tr><th>{n}</th><td>{shape_text(s)}</td></tr>" for n, s in shapes.items())
        return f"<code>{self!r}</code><table>{rows}</table>"

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def is_conv(self) -> bool:
        return self.op in ("conv", "conv_transpose")

    @property
    def is_max(self) -> bool:
        return self.op in ("max_pool", "adaptive_max_pool")

    @property
    def is_average(self) -> bool:
        return self.op in ("avg_pool", "adaptive_avg_pool")

    @property
    def even_padding(self) -> Shape | None:
        """One number of zeros for each axis, as most libraries take it, if that says it."""
        even = self.pad_mode == "zeros" and all(a == b >= 0 for a, b in self.padding)
        return tuple([before for before, _ in self.padding]) if even else None

    @property
    def torch_pooling(self) -> bool:
        """Whether torch's pooling takes this case as it stands."""
        if not self.even_padding or any(2 * a.before > a.kernel for a in self.axes):
            return False
        if self.is_max:
            return True
        small = self.rank == 3 and any(axis.size < axis.kernel for axis in self.axes)
        return max(self.dilation) == 1 and not small

    @property
    def winograd_tile(self) -> Shape:
        return self.tile or default_tile(self.kernel)

    @property
    def tile_counts(self) -> Shape:
        """How many Winograd tiles cover each axis of the output."""
        return tuple(-(-o // m) for o, m in zip(self.output_size, self.winograd_tile, strict=True))

    @property
    def alphas(self) -> Shape:
        """The size of a transformed Winograd tile."""
        return tuple(m + r - 1 for m, r in zip(self.winograd_tile, self.kernel, strict=True))

    @property
    def input_shape(self) -> Shape:
        if self.op == "winograd_output":
            return (self.batch, prod(self.alphas), prod(self.tile_counts), self.channels)
        return (self.batch, self.channels, *self.size)

    @property
    def weight_shape(self) -> Shape | None:
        if self.op == "conv":
            return (self.out_channels, self.channels // self.groups, *self.kernel)
        if self.op == "conv_transpose":
            return (self.channels, self.out_channels // self.groups, *self.kernel)
        return None

    @property
    def output_shape(self) -> Shape:
        return (self.batch, self.out_channels, *self.output_size)

    def tensor_shapes(self, direction: str = "forward") -> dict[str, Shape]:
        """The tensors that a kernel is handed, by name."""
        shapes = {"x": self.input_shape}
        if weight := self.weight_shape:
            shapes["weight"] = weight
        if self.bias:
            shapes["bias"] = (self.out_channels,)
        if direction != "forward":
            shapes["dy"] = self.output_shape
        return shapes

    def adds_bias(self, direction: str) -> bool:
        """Whether the bias is a term of the result. It is none of a gradient."""
        return self.bias and direction == "forward"

    def result_shape(self, direction: str = "forward") -> Shape:
        """The shape of what a kernel returns: the output, or a gradient."""
        if direction == "forward":
            return self.output_shape
        shape = self.input_shape if direction == "backward_data" else self.weight_shape
        if shape is None:
            raise ImpossibleError(f"{self.op} has no weight, so no backward_weight")
        return shape

    @property
    def terms(self) -> int:
        """How many terms the whole forward pass sums or compares."""
        if self.op == "winograd_output":
            return prod(self.output_shape) * prod(self.alphas)
        taps = prod([axis.out * axis.kernel for axis in self.axes])
        return (
            self.batch
            * self.channels
            * taps
            * (self.out_channels // self.groups if self.is_conv else 1)
        )

    @property
    def flops(self) -> int:
        return self.terms * (2 if self.is_conv or self.op == "winograd_output" else 1)


def _decoded(name: str, value: Any) -> Any:
    if name in FIELD_CHOICES:
        return choice(name, value, FIELD_CHOICES[name])
    return flag(name, frozen(value)) if name in FLAGS else frozen(value)


def _is_default(name: str, value: Any, channels: Any) -> bool:
    if name == "out_channels":
        return bool(value == channels)
    if isinstance(value, tuple):
        return all(_is_default(name, item, channels) for item in value)
    return bool(value == DEFAULTS[name] or (name, value) == ("padding", "valid"))


def shortest(name: str, value: Any) -> Any:
    if not isinstance(value, tuple):
        return value
    if name == "padding" and all(before == after for before, after in value):
        value = tuple(before for before, _ in value)
    uniform = len(set(value)) == 1 and not isinstance(value[0], tuple)
    return value[0] if uniform and (name != "size" or len(value) == 1) else value
