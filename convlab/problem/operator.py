"""`Operator` and `Epilogue`: all that the rest of convlab knows of what a case computes.

The operators themselves are in `convlab.operators`, which registers them here.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from math import prod, sqrt
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from convlab.problem import geometry
from convlab.problem.fields import Field, declare
from convlab.problem.geometry import Axis, Shape
from convlab.problem.settings import Format
from convlab.problem.spatial import SpatialFields
from convlab.problem.tensors import TensorSpec, image_axes

if TYPE_CHECKING:
    from convlab.problem.case import Case
    from convlab.reference.block import Block, Blocks, Tensors
    from convlab.reference.workspace import Array, Workspace

OPERATORS: dict[str, Operator] = {}
SHAPE_FIELDS = ("op", "batch", "channels", "size")
WINDOW_FIELDS = (*SHAPE_FIELDS, "kernel", "stride", "padding", "dilation")

# Result files have their columns in this order.
declare(
    Field("op", "choice", choices=OPERATORS),
    Field("size", "per_axis"),
    Field("kernel", "per_axis"),
    Field("batch", "count", 1),
    Field("channels", "count", 1),
    Field("out_channels", "count"),
    Field("groups", "count", 1),
    Field("stride", "per_axis", 1),
    Field("dilation", "per_axis", 1),
    Field("padding", "other", 0),
    Field("pad_mode", "choice", "zeros", geometry.PAD_MODES),
    Field("bias", "flag", False),
    Field("output_padding", "per_axis", 0),
    Field("ceil", "flag", False),
    Field("count_pad", "flag", True),
    Field("indices", "flag", False),
    Field("out_size", "per_axis"),
)


class Dependence(NamedTuple):
    """The windows that link a result to one of its operands."""

    axes: tuple[Axis, ...]
    source: str
    scatters: bool
    """Whether the windows lie over the result, and not over the source."""


class Epilogue(Protocol):
    """A step on each element of the output. It is applied if its field is not at its default."""

    field: str

    def operand_shapes(self, case: Case) -> dict[str, Shape]: ...

    def forward(self, ws: Workspace, case: Case, tensors: Tensors, block: Block) -> Block:
        """Returns a block of the reference after this step."""

    def gradient(
        self, ws: Workspace, case: Case, tensors: Tensors, dy: Array, inputs: Blocks
    ) -> Array:
        """Returns the gradient of the step's inputs, which are computed only if they are read."""


class Operator(ABC):
    """The defaults are those of a sum over sliding windows, one channel at a time."""

    name: str
    title: str
    """Its name within a sentence."""
    fields: tuple[str, ...]
    optional_fields: tuple[str, ...] = ()
    """Those of its fields that a file of rows holds only if they are set."""
    epilogues: tuple[Epilogue, ...] = ()
    bias_gradient: Operator | None = None
    """What stands in for it in the direction `backward_bias`, if it has a bias."""
    windows: Literal["sliding", "transposed", "adaptive", "tiled"] = "sliding"
    warm_up: tuple[dict[str, Any], ...] = ()
    """The fields of tiny cases that a worker checks before its first row."""

    # The judge chooses its inputs and its tolerances by these properties of the arithmetic.
    is_linear = True
    """Whether the output is linear in x. If it is not, the gradient depends on x."""
    has_weight = False
    """Whether a term is the product of two operands."""
    multiplies = False
    """Whether terms are products, so that a kernel may use a transform in place of a direct sum."""
    is_often_transformed = False
    """Whether common libraries do so."""
    has_signed_constants = False
    """Whether terms are multiplied by a few constants of both signs."""
    selects_largest = False
    """Whether each output is the largest of its inputs. It is then exact, and inputs can tie."""
    takes_powers = False
    """Whether inputs are raised to the power `degree`, and a root is taken of their sum."""
    averages = False
    """Whether each sum is divided by a count, which `divisors` gives."""
    has_integer_form = False
    """Whether it is defined on quantized tensors."""
    negation_factor: int | None = None
    """The factor on the result when every factor of its terms is negated, if there is one."""

    def geometry(self, given: SpatialFields) -> dict[str, Any]:
        """Returns the per-axis fields in stored form, with `axes` and `output_size`."""
        axes = tuple(map(geometry.sliding_axis, *given.windows(), given.for_each_axis("ceil")))
        for name, axis in zip(given.axis_names, axes, strict=True):
            geometry.check_pad_mode(name, axis, given.raw["pad_mode"])
        return given.stored(axes)

    def input_shape(self, case: Case) -> Shape:
        return (case.batch, case.channels, *case.size)

    def weight_shape(self, case: Case) -> Shape | None:
        return None

    def tensor_spec(self, name: str, shape: Shape, kind: Format) -> TensorSpec:
        """Describes an operand of a row whose dtype is `kind`."""
        return TensorSpec(name, shape, kind, image_axes(shape))

    def total_terms(self, case: Case) -> int:
        """Counts the terms that the whole forward pass sums or compares."""
        return case.batch * case.channels * prod([axis.out * axis.kernel for axis in case.axes])

    def terms(self, case: Case, direction: str) -> int:
        """Returns about how many terms one element of the result sums."""
        if direction == "forward":
            return prod([axis.kernel for axis in case.axes])
        return prod([axis.windows_per_element for axis in case.axes])

    def dependence(self, case: Case, direction: str) -> Dependence:
        is_forward = direction == "forward"
        return Dependence(case.axes, "input" if is_forward else "dy", not is_forward)

    @abstractmethod
    def reference(self, ws: Workspace, case: Case, direction: str, tensors: Tensors) -> Blocks:
        """Yields the true result in blocks, without the epilogues, which `dy` has passed already."""

    def factors(self, direction: str) -> tuple[str, ...]:
        """Names the operands whose elements are multiplied to make one term of the result."""
        return ("x",) if direction == "forward" else ("dy",)

    def has_sums(self, direction: str) -> bool:
        return not self.selects_largest or direction != "forward"

    def special_operand(self, direction: str) -> str:
        """Names the operand that gets NaN and infinity: one that no padding zero multiplies."""
        return self.factors(direction)[0]

    def independent_groups(self, case: Case) -> int:
        """Counts the groups of channels between which no correct kernel lets a NaN pass."""
        return case.channels

    def degree(self, case: Case) -> int:
        """Returns the power to which inputs are raised, which narrows their safe range."""
        return 1

    def peak(self, case: Case, direction: str) -> float:
        """Returns about the largest sum that inputs between -1 and 1 give."""
        terms = self.terms(case, direction)
        return min(terms, 2 * sqrt(terms)) + case.bias + case.residual

    def deviation(self, case: Case) -> float:
        """Returns the standard deviation of an output on inputs between -1 and 1."""
        return sqrt(self.terms(case, "forward")) / sqrt(3 ** len(self.factors("forward")))

    def probe_variance(self, case: Case, direction: str) -> float:
        """Returns the variance of a sum of random signs, in units of its smallest term."""
        return self.terms(case, direction)

    def probe_fills(self, draw: int) -> dict[str, str]:
        """Returns the fills of the operands that a probe does not fill with small integers."""
        return {}

    def patterns(self, direction: str) -> dict[str, dict[str, str]]:
        """Returns further sets of inputs by name, each as the fills that replace random values."""
        return {}

    def smallest_coefficient(self, case: Case) -> float:
        """Returns the smallest constant, other than 0, by which a term is multiplied."""
        return 1

    def formula(self, case: Case) -> tuple[str, str, str]:
        """Returns how a window is written out: a pattern for a term, a separator, and one for all."""
        return "{}", " + ", "{}"

    def divisors(self, case: Case) -> list[Array]:
        """Returns, for each axis of an average, how many taps each window counts."""
        return []

    def wrong_indices(
        self, ws: Workspace, case: Case, x: Array, block: Block, indices: Array
    ) -> Array:
        """Marks the wrong ones among a kernel's indices, if the operator has that field."""
        raise NotImplementedError
