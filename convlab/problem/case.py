"""`Case`: one operator on one shape, validated, with the shapes that follow from it."""

from fractions import Fraction
from functools import lru_cache
from typing import Any, NoReturn

from convlab.problem.fields import DEFAULTS, FIELDS, of_kind
from convlab.problem.geometry import Axis, Shape
from convlab.problem.operator import OPERATORS, Epilogue, Operator
from convlab.problem.settings import Settings
from convlab.problem.spatial import SpatialFields, default_tile
from convlab.problem.tensors import RESULT_NAMES, SHAPED_LIKE, TensorSpec
from convlab.text.errors import ConvlabError, ImpossibleError, hint, shown
from convlab.text.values import choice, flag, frozen, real, spelled, whole


class Case:
    """An operator and its shapes. Per-axis values go outermost first; one number stands for all.

    >>> Case(op="conv", channels=4, out_channels=8, size=(23, 24), kernel=3).output_shape
    (1, 8, 21, 22)

    A case is immutable. Every declared field is an attribute, at its default if the operator lacks it.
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
    leaky_slope: float
    channel_scale: bool
    residual: bool
    tile: Shape | None
    points: tuple[Fraction, ...] | None
    axes: tuple[Axis, ...]
    output_size: Shape

    def __init__(self, op: Any = None, **given: Any) -> None:
        if op is None or given.get("size") is None:
            raise ConvlabError(f"a case needs {'an op' if op is None else 'a size'}")
        op = choice("op", op, OPERATORS)
        names, values = OPERATORS[op].fields, {**DEFAULTS, "op": op}
        counts, others = _counts_and_others(op)
        for name, value in given.items():
            if type(value) is int and name in names and name in counts:
                values[name] = value
                continue
            if name not in FIELDS:
                raise ConvlabError(f"a case has no field {shown(name)}.{hint(name, FIELDS)}")
            if value is None:
                continue
            value = _decoded(name, value)
            if name in names:
                values[name] = value
            elif not _is_default(name, value, given.get("channels", 1)):
                raise ConvlabError(f"{op} has no {name}, but it is set to {spelled(value)}")
        if values["out_channels"] is None:
            values["out_channels"] = values["channels"]
        for name in counts:
            values[name] = whole(name, values[name], 1, FIELDS[name].most)
        values |= _geometry(op, _Key([values[name] for name in others]))
        for name in ("channels", "out_channels"):
            if values[name] % (groups := values["groups"]):
                raise ImpossibleError(
                    f"{name} {values[name]} cannot be parted into {groups} groups"
                )
        self.__dict__.update(values)

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"a case cannot be changed: use case.replace({name}=...)")

    __delattr__ = __setattr__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Case) and self.__dict__ == other.__dict__

    def __hash__(self) -> int:
        return hash(tuple(map(self.__dict__.get, OPERATORS[self.op].fields)))

    def fields(self) -> dict[str, Any]:
        """Returns the fields that the operator has, except those that are unset."""
        values = self.__dict__
        return {name: values[name] for name in self.operator.fields if values[name] is not None}

    def brief(self) -> dict[str, Any]:
        """Returns the fewest and shortest fields that give this case."""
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
        """Returns the case with only some axes, one batch element and one filter, for a drawing."""
        kept = {n: v for n, v in self.fields().items() if n not in ("tile", "points")}
        fields = {n: v[axes] if isinstance(v, tuple) else v for n, v in kept.items()}
        ones = dict.fromkeys(("batch", "channels", "out_channels", "groups"), 1)
        return Case(**fields | ones | changes)

    def __repr__(self) -> str:
        return f"Case({', '.join(f'{name}={value!r}' for name, value in self.brief().items())})"

    @property
    def operator(self) -> Operator:
        return OPERATORS[self.op]

    def operator_in(self, direction: str) -> Operator:
        """Returns the operator whose arithmetic gives the result of a direction."""
        operator = OPERATORS[self.op]
        return (direction == "backward_bias" and operator.bias_gradient) or operator

    @property
    def linear_part(self) -> "Case":
        """The case without what is added to its sums, and without its activation."""
        return self.replace(bias=False, residual=False, activation="none")

    @property
    def epilogues(self) -> list[Epilogue]:
        """The epilogues that this case applies, in order."""
        return [e for e in self.operator.epilogues if self.__dict__[e.field] != DEFAULTS[e.field]]

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def even_padding(self) -> Shape | None:
        """The padding as one number for each axis, if it is zeros and the same on both sides."""
        even = self.pad_mode == "zeros" and all(a == b >= 0 for a, b in self.padding)
        return tuple([before for before, _ in self.padding]) if even else None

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
        return self.operator.input_shape(self)

    @property
    def weight_shape(self) -> Shape | None:
        return self.operator.weight_shape(self)

    @property
    def output_shape(self) -> Shape:
        return (self.batch, self.out_channels, *self.output_size)

    def tensor_shapes(self, direction: str = "forward") -> dict[str, Shape]:
        """Returns the shapes of the tensors that a kernel is handed, by name."""
        shapes = {"x": self.input_shape}
        if weight := self.weight_shape:
            shapes["weight"] = weight
        for epilogue in self.epilogues:
            shapes |= epilogue.operand_shapes(self)
        if direction != "forward":
            shapes["dy"] = self.output_shape
        return shapes

    def operands(self, settings: Settings) -> dict[str, TensorSpec]:
        """Describes the tensors that a kernel is handed, by name."""
        describe, format_of = self.operator.tensor_spec, settings.operand_format
        shapes = self.tensor_shapes(settings.direction).items()
        specs = {name: describe(name, shape, format_of(name)) for name, shape in shapes}
        if not settings.is_quantized:
            return specs
        # An integer has no NaN, so its largest value stands in.
        return {name: spec._replace(poison=spec.format.largest) for name, spec in specs.items()}

    def result(self, settings: Settings) -> TensorSpec:
        """Describes what a kernel returns: the output, or a gradient."""
        direction = settings.direction
        shape = self.result_shape(direction)
        spec = self.operator.tensor_spec(SHAPED_LIKE[direction], shape, settings.result_format)
        return TensorSpec(RESULT_NAMES[direction], *spec[1:])

    def is_gated(self, direction: str) -> bool:
        """Says whether the result is a gradient that the forward pass routes, stops or scales."""
        return direction != "forward" and (self.activation != "none" or not self.operator.is_linear)

    def adds_bias(self, direction: str) -> bool:
        """Says whether the bias is a term of the result, which it never is of a gradient."""
        return self.bias and direction == "forward"

    def result_shape(self, direction: str = "forward") -> Shape:
        if direction == "forward":
            return self.output_shape
        if direction == "backward_bias":
            if not self.bias:
                lacks = (
                    "needs bias = true"
                    if "bias" in self.operator.fields
                    else f"needs a bias, and {self.op} has none"
                )
                raise ImpossibleError(f"backward_bias {lacks}")
            return (self.out_channels,)
        shape = self.input_shape if direction == "backward_data" else self.weight_shape
        if shape is None:
            raise ImpossibleError(f"{self.op} has no weight, so no backward_weight")
        return shape

    @property
    def terms(self) -> int:
        """How many terms the whole forward pass sums or compares."""
        return self.operator.total_terms(self)

    def terms_per_element(self, direction: str) -> int:
        return self.operator_in(direction).terms(self, direction)

    @property
    def flops(self) -> int:
        return self.terms * (2 if self.operator.multiplies else 1)


class _Key(str):
    """Raw values as a cache key. Unlike a tuple, it tells 1 from True."""

    values: list[Any]

    def __new__(cls, values: list[Any]) -> "_Key":
        key = super().__new__(cls, repr(values))
        key.values = values
        return key


@lru_cache
def _counts_and_others(op: str) -> tuple[list[str], list[str]]:
    """Names an operator's counts, and its other fields, which may shape its windows."""
    names = OPERATORS[op].fields
    counts = of_kind("count", {*names, "out_channels"})
    return counts, [name for name in names if name not in counts]


@lru_cache(maxsize=4096)
def _geometry(op: str, key: _Key) -> dict[str, Any]:
    """Returns the per-axis fields in stored form, and the axes. The rows of a sweep mostly share them."""
    given = SpatialFields(DEFAULTS | dict(zip(_counts_and_others(op)[1], key.values, strict=True)))
    return OPERATORS[op].geometry(given)


def _decoded(name: str, value: Any) -> Any:
    field = FIELDS[name]
    if field.kind == "choice":
        return choice(name, value, field.choices)
    if field.kind == "number":
        return real(name, value, field.most)
    value = value if type(value) is int else frozen(value)
    return flag(name, value) if field.kind == "flag" else value


def _is_default(name: str, value: Any, channels: Any) -> bool:
    if name == "out_channels":
        return bool(value == channels)
    if isinstance(value, tuple):
        return all(_is_default(name, item, channels) for item in value)
    return bool(value == DEFAULTS[name] or (name, value) == ("padding", "valid"))


def shortest(name: str, value: Any) -> Any:
    """Returns a per-axis value as one number, if that means the same."""
    if not isinstance(value, tuple):
        return value
    if name == "padding" and all(before == after for before, after in value):
        value = tuple(before for before, _ in value)
    uniform = len(set(value)) == 1 and not isinstance(value[0], tuple)
    return value[0] if uniform and (name != "size" or len(value) == 1) else value
