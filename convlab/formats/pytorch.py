"""Lowers a case to plain PyTorch code. The export prints this code, and the `torch` backend runs it.

Where torch refuses a valid case, the code pads, crops or composes explicitly.
"""

from collections.abc import Callable, Iterable
from math import prod
from typing import NamedTuple

from convlab.formats.code import kernel_function, keywords, short, writer_for
from convlab.problem.case import Case
from convlab.tiles.winograd import matrices

_IMPORTS = "import torch\nimport torch.nn.functional as F\n"


class Lowering(NamedTuple):
    lines: list[str]
    """Statements that compute `y`, and `indices` if the case has them."""
    notes: list[str]
    """Descriptions of what the statements run, for the row's `algorithm`."""
    rounds_repeatedly: bool = False
    """Whether the statements round several times in half precision, unlike a single operator."""


def _pad(name: str, pairs: Iterable[tuple[int, int]], options: str = "") -> list[str]:
    """Writes `F.pad` calls. Constant padding comes before a crop, and any other mode after it."""
    sides = [side for pair in reversed(list(pairs)) for side in pair]
    grow, crop = tuple([max(s, 0) for s in sides]), tuple([min(s, 0) for s in sides])
    steps = [f"{name} = F.pad({name}, {grow}{options})"] if any(grow) else []
    steps += [f"{name} = F.pad({name}, {crop})"] if any(crop) else []
    return steps[::-1] if "mode" in options else steps


def _pad_to_windows(name: str, case: Case, padding: str = "", overhang: str = "") -> list[str]:
    """Writes code that pads or crops a tensor to exactly the extent of its windows."""
    ends = [(0, axis.overhang) for axis in case.axes]
    return [*_pad(name, case.padding, padding), *_pad(name, ends, overhang)]


def _add_bias(case: Case) -> list[str]:
    return [f"y = y + bias.view(-1{', 1' * case.rank})"] if case.bias else []


def _convolve(case: Case, with_bias: bool, **more: tuple[object, object]) -> str:
    options = keywords(
        stride=(case.stride, 1),
        padding=(case.even_padding or 0, 0),
        dilation=(case.dilation, 1),
        groups=(case.groups, 1),
        **more,
    )
    return f"y = F.{case.op}{case.rank}d(x, weight{', bias' if with_bias else ''}{options})"


def _conv(case: Case) -> Lowering:
    if case.even_padding:
        return Lowering([_convolve(case, case.bias)], [])
    mode = "" if case.pad_mode == "zeros" else f', mode="{case.pad_mode}"'
    lines = [*_pad("x", case.padding, mode), _convolve(case, case.bias)]
    return Lowering(lines, ["padded explicitly"])


def _conv_transpose(case: Case) -> Lowering:
    if case.even_padding:
        return Lowering([_convolve(case, case.bias, output_padding=(case.output_padding, 0))], [])
    crop = _pad("y", [(-axis.before, -axis.after) for axis in case.axes])
    return Lowering([_convolve(case, False), *crop, *_add_bias(case)], ["cropped explicitly"])


def _torch_can_pad(case: Case) -> bool:
    return bool(case.even_padding) and all(2 * axis.before <= axis.kernel for axis in case.axes)


def _pool_arguments(case: Case, is_padded: bool) -> str:
    """Writes the arguments of a pooling, whose input may have been padded already."""
    padding, ceil = (0, False) if is_padded else (case.even_padding, case.ceil)
    options = keywords(stride=(case.stride, None), padding=(padding, 0), ceil_mode=(ceil, False))
    return f"{short(case.kernel)}{options}"


def _unfold(name: str, case: Case) -> tuple[str, tuple[int, ...]]:
    """Writes a view of a padded tensor's windows, and returns the axes of their taps too."""
    for dim, axis in enumerate(case.axes, 2):
        name += f".unfold({dim}, {axis.span}, {axis.stride})[..., ::{axis.dilation}]"
    return name, tuple(range(-case.rank, 0))


def _max_pool(case: Case) -> Lowering:
    name, is_padded = f"max_pool{case.rank}d", not _torch_can_pad(case)
    options = keywords(dilation=(case.dilation, 1), return_indices=(case.indices, False))
    results = "y, indices" if case.indices else "y"
    pool = f"{results} = F.{name}(x, {_pool_arguments(case, is_padded)}{options})"
    if not is_padded:
        return Lowering([pool], [name])
    fill = ", value=-torch.inf"
    lines = [*_pad_to_windows("x", case, fill, fill), pool]
    if case.indices:
        lines.append("places, indices = torch.unravel_index(indices, x.shape[2:]), 0")
        lines.append("# Where -inf ties with the padding before it, the first real tap is meant.")
    for dim, axis in enumerate(case.axes if case.indices else ()):
        place, first = f"(places[{dim}] - {axis.before})", axis.kept.start
        real = f"{place}.maximum({first} + ({place} - {first}) % {axis.dilation})"
        lines.append(f"indices = indices * {axis.size} + {real}")
    return Lowering(lines, [name, "padded explicitly"])


def _avg_pool(case: Case) -> Lowering:
    name, is_dilated = f"avg_pool{case.rank}d", max(case.dilation) > 1
    is_small = case.rank == 3 and any(axis.size < axis.kernel for axis in case.axes)
    if _torch_can_pad(case) and not is_dilated and not is_small:
        options = keywords(count_include_pad=(case.count_pad, True))
        return Lowering([f"y = F.{name}(x, {_pool_arguments(case, False)}{options})"], [name])
    mean = f"F.{name}(t, {_pool_arguments(case, True)})"
    if is_dilated:
        name, mean = "mean of unfolded windows", "{}.mean({})".format(*_unfold("t", case))
    lines = [
        f"counted = x.new_ones{(1, 1, *case.size)}",
        *_pad_to_windows("counted", case, ", value=1" if case.count_pad else ""),
        *_pad_to_windows("x", case),
        f"y, share = ({mean} for t in (x, counted))",
        "y = y / share.masked_fill(share == 0, 1)",
    ]
    return Lowering(lines, [name, "padded explicitly"], True)


def _lp_pool(case: Case) -> Lowering:
    name, order = f"lp_pool{case.rank}d", case.fields()["lp_order"]
    # Torch's operator has no padding, no dilation and no absolute value, and it scales up a window
    # that `ceil` has cut short.
    pool = f"F.{name}(x.abs(), {order}, {_pool_arguments(case, True)})"
    if max(case.dilation) > 1:
        view, taps = _unfold("x", case)
        name = "norm of unfolded windows"
        pool = f"torch.linalg.vector_norm({view}, {order}, {taps})"
    padding = _pad_to_windows("x", case)
    notes = [name, "padded explicitly"] if padding else [name]
    return Lowering([*padding, f"y = {pool}"], notes, True)


def _adaptive_pool(case: Case) -> Lowering:
    name = f"{case.op}{case.rank}d"
    return Lowering([f"y = F.{name}(x, {short(case.out_size)})"], [name])


def _winograd_output(case: Case) -> Lowering:
    rank, tile, counts = case.rank, case.winograd_tile, case.tile_counts
    lines = ["y = x"]
    for dim, matrix in enumerate(matrices(case, "AT")):
        rows = case.batch * prod(tile[:dim])
        lines.append(f"y = x.new_tensor({matrix}) @ y.reshape({rows}, {case.alphas[dim]}, -1)")
    order = (0, -1, *(dim for axis in range(rank) for dim in (1 + rank + axis, 1 + axis)))
    covered = (case.batch, -1, *(count * m for count, m in zip(counts, tile, strict=True)))
    lines += [
        "# Lay the tiles side by side, and drop what hangs over the edge.",
        f"y = y.reshape{(case.batch, *tile, *counts, -1)}.permute{order}.reshape{covered}",
        f"y = y[..., {', '.join(f':{size}' for size in case.output_size)}]",
    ]
    return Lowering([*lines, *_add_bias(case)], ["matmul per axis"], True)


LOWERINGS: dict[str, Callable[[Case], Lowering]] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "adaptive_avg_pool": _adaptive_pool,
    "adaptive_max_pool": _adaptive_pool,
    "lp_pool": _lp_pool,
    "winograd_output": _winograd_output,
}


def lower(case: Case) -> Lowering:
    """Returns the body of a function of the case's tensors, down to its return statement."""
    lowering = writer_for(LOWERINGS, case, "PyTorch")(case)
    result = "y" if case.activation == "none" else f"F.{case.activation}(y)"
    lowering.lines.append(f"return {result}, indices" if case.indices else f"return {result}")
    return lowering


def write(case: Case) -> str:
    """Writes a function `kernel`, which convlab can also run as a backend."""
    shapes = ", ".join(f"{name}: {shape}" for name, shape in case.tensor_shapes().items())
    return kernel_function(_IMPORTS, case, f"# {shapes}", *lower(case).lines)
