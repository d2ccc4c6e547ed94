"""One spatial axis of an operator: its padding, its output size, and what each window reads."""

from typing import Any, NamedTuple

from convlab.text.errors import ConvlabError, ImpossibleError
from convlab.text.values import LARGEST, choice, spelled, whole

Shape = tuple[int, ...]

PAD_MODES = ("zeros", "reflect", "replicate", "circular")
PADDINGS = ("valid", "same", "same_lower", "causal", "full")


class Axis(NamedTuple):
    """`out` windows laid over `size` elements.

    A transposed convolution has the axes of the convolution whose gradient it is: there `size`
    is its output and `out` its input.
    """

    size: int
    out: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    adaptive: bool = False
    """Whether the windows are uneven, so that `kernel` is only the longest."""

    @property
    def span(self) -> int:
        return span(self.kernel, self.dilation)

    @property
    def kept(self) -> range:
        """The elements that negative padding does not crop."""
        return range(max(-self.before, 0), self.size + min(self.after, 0))

    @property
    def overrun(self) -> int:
        """How far the last window reaches past the input. Negative if it stops short."""
        return self.window(self.out - 1).stop - self.size

    @property
    def overhang(self) -> int:
        """The end padding that `ceil` adds. It is negative if no window reaches the padding's end."""
        return self.overrun - self.after

    @property
    def windows_per_element(self) -> int:
        """About how many windows read one element."""
        return min(self.kernel, -(-self.span // self.stride), self.out)

    def window(self, index: int) -> range:
        """Returns the positions of a window's taps. Those outside `kept` are padding."""
        if self.adaptive:
            return range(index * self.size // self.out, -(-(index + 1) * self.size // self.out))
        start = index * self.stride - self.before
        return range(start, start + self.span, self.dilation)

    def source(self, position: Any, pad_mode: str) -> Any:
        """Returns the element that a padded position copies. It also works on arrays of positions."""
        first, last = self.kept.start, self.kept.stop - 1
        if pad_mode == "circular":
            return first + (position - first) % len(self.kept)
        if pad_mode == "reflect":
            return last - abs(last - first - abs(position - first))
        return (first + last + abs(position - first) - abs(position - last)) // 2


def span(kernel: int, dilation: int) -> int:
    return (kernel - 1) * dilation + 1


def axis_names(rank: int) -> tuple[str, ...]:
    return ("depth", "height", "width")[-rank:]


def padding_pair(value: Any, size: int, reach: int, stride: int) -> tuple[int, int]:
    """Returns one axis's padding as (before, after), for a window that spans `reach`."""
    if not isinstance(value, str):
        return _given_pair(value)
    total = max((-(-size // stride) - 1) * stride + reach - size, 0)
    return _named_pair(value, reach, total, causal=(reach - 1, 0))


def crop_pair(value: Any, reach: int, stride: int, output_padding: int) -> tuple[int, int]:
    """Returns a transposed convolution's crop, under which `same` and `causal` give size * stride."""
    if not isinstance(value, str):
        return _given_pair(value)
    total = reach - stride + output_padding
    return _named_pair(value, reach, total, causal=(0, total))


def _given_pair(value: Any) -> tuple[int, int]:
    pair = value if isinstance(value, tuple) else (value, value)
    if len(pair) != 2:
        raise ConvlabError(
            f"an axis's padding is a number or a (before, after) pair, not {spelled(value)}"
        )
    return whole("padding", pair[0], -LARGEST), whole("padding", pair[1], -LARGEST)


def _named_pair(name: str, reach: int, total: int, causal: tuple[int, int]) -> tuple[int, int]:
    less, more = max(total // 2, 0), max(total - total // 2, 0)
    return {
        "valid": (0, 0),
        "same": (less, total - less),
        "same_lower": (more, total - more),
        "causal": causal,
        "full": (reach - 1, reach - 1),
    }[choice("named padding", name, PADDINGS)]


def sliding_axis(
    name: str, size: int, kernel: int, stride: int, dilation: int, padding: Any, ceil: bool
) -> Axis:
    reach = span(kernel, dilation)
    before, after = padding_pair(padding, size, reach, stride)
    padded = size + before + after
    out = (padded - reach + (stride - 1 if ceil else 0)) // stride + 1
    # torch's rule: the last window must start before the input ends.
    if ceil and (out - 1) * stride >= size + before + min(after, 0):
        out -= 1
    if out < 1 or padded < 1:
        raise ImpossibleError(
            f"kernel {kernel} with dilation {dilation} spans {reach}, the padded {name} is {padded}"
        )
    return Axis(size, out, kernel, stride, dilation, before, after)


def transposed_axis(
    name: str, size: int, kernel: int, stride: int, dilation: int, padding: Any, extra: int
) -> Axis:
    if extra >= max(stride, dilation):
        raise ImpossibleError(
            f"output_padding {extra} must be less than stride {stride} or dilation {dilation}"
        )
    reach = span(kernel, dilation)
    before, after = crop_pair(padding, reach, stride, extra)
    full = (size - 1) * stride + reach + extra
    if full - before - after < 1:
        raise ImpossibleError(
            f"padding ({before}, {after}) crops all of an output {name} of {full}"
        )
    return Axis(full - before - after, size, kernel, stride, dilation, before, after - extra)


def adaptive_axis(size: int, out: int) -> Axis:
    step, rest = divmod(size, out)
    if not rest:
        return Axis(size, out, step, step)
    return Axis(size, out, min(size, step + (1 if out % rest == 0 else 2)), adaptive=True)


def check_pad_mode(name: str, axis: Axis, pad_mode: str) -> None:
    if pad_mode == "zeros":
        return
    widest = max(axis.before, axis.after, 0)
    need = {"reflect": widest + 1, "circular": max(widest, 1), "replicate": 1}[pad_mode]
    if len(axis.kept) < need:
        raise ImpossibleError(
            f"{pad_mode} padding of {widest} needs a {name} of at least {need}, "
            f"not {len(axis.kept)}"
        )
