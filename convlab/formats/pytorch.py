"""A case as plain PyTorch code, with an explicit pad or crop where torch cannot say it directly."""

from typing import Any

from convlab.formats.code import kernel_function, keywords, overhang, short
from convlab.problem.case import Case
from convlab.tiles.winograd import matrices

_IMPORTS = "import torch\nimport torch.nn.functional as F\n"


def _sides(pairs: Any) -> tuple[int, ...]:
    return tuple(side for pair in reversed(list(pairs)) for side in pair)


def _pad(name: str, pairs: Any, how: str = "") -> list[str]:
    """Zeros or a constant are added before the crop, and any other padding after it."""
    sides = _sides(pairs)
    grow, crop = tuple(max(s, 0) for s in sides), tuple(min(s, 0) for s in sides)
    steps = [f"{name} = F.pad({name}, {grow}{how})"] if any(grow) else []
    steps += [f"{name} = F.pad({name}, {crop})"] if any(crop) else []
    return steps[::-1] if "mode" in how else steps


def _convolution(case: Case) -> list[str]:
    even, bias = case.even_padding, ", bias" * case.bias
    options = keywords(
        stride=(case.stride, 1),
        padding=(even or 0, 0),
        dilation=(case.dilation, 1),
        groups=(case.groups, 1),
    )
    call = f"y = F.{case.op}{case.rank}d(x, weight"
    if case.op == "conv":
        mode = "" if case.pad_mode == "zeros" else f', mode="{case.pad_mode}"'
        return [*([] if even else _pad("x", case.padding, mode)), f"{call}{bias}{options})"]
    if even:
        return [f"{call}{bias}{options}{keywords(output_padding=(case.output_padding, 0))})"]
    return [
        f"{call}{options})",
        *_pad("y", [(-a.before, -a.after) for a in case.axes]),
        *_bias(case),
    ]


def _bias(case: Case) -> list[str]:
    return [f"y = y + bias.view(-1{', 1' * case.rank})"] * case.bias


def _pooling(case: Case) -> list[str]:
    direct, kernel = case.torch_pooling, short(case.kernel)
    options = keywords(
        stride=(case.stride, None),
        padding=(case.even_padding if direct else 0, 0),
        ceil_mode=(case.ceil and direct, False),
    )
    if case.is_max:
        options += keywords(dilation=(case.dilation, 1), return_indices=(case.indices, False))
        sides = () if direct else (case.padding, overhang(case))
        lines = [line for pairs in sides for line in _pad("x", pairs, ", value=-torch.inf")]
        result = "y, indices" if case.indices else "y"
        lines.append(f"{result} = F.max_pool{case.rank}d(x, {kernel}{options})")
        if case.indices and not direct:
            places = f"places = torch.arange({' * '.join(map(str, case.size))}, device=x.device).view{case.size}"
            lines += [
                places,
                *_pad("places", case.padding),
                *_pad("places", overhang(case)),
                "indices = places.take(indices)",
            ]
        return lines
    if direct:
        return [
            f"y = F.avg_pool{case.rank}d(x, {kernel}{options}{keywords(count_include_pad=(case.count_pad, True))})"
        ]
    window = keywords(
        stride=(case.stride, 1), dilation=(case.dilation, 1), groups=(case.channels, 1)
    )
    return [
        "counted = torch.ones_like(x)",
        *_pad("counted", case.padding, ", value=1" * case.count_pad),
        *_pad("counted", overhang(case)),
        *_pad("x", case.padding),
        *_pad("x", overhang(case)),
        f"box = x.new_ones{(case.channels, 1, *case.kernel)}",
        f"total, count = (F.conv{case.rank}d(t, box{window}) for t in (x, counted))",
        "y = total / count.clamp(min=1)",
    ]


def _winograd_output(case: Case) -> list[str]:
    values, outs, tiles = "abc"[: case.rank], "ijk"[: case.rank], "tuv"[: case.rank]
    inputs = ",".join(map(str.__add__, outs, values))
    covered = tuple(n * m for n, m in zip(case.tile_counts, case.winograd_tile, strict=True))
    return [
        f"AT = [x.new_tensor(matrix) for matrix in {matrices(case, 'AT')}]",
        f"m = x.reshape{(case.batch, *case.alphas, *case.tile_counts, case.channels)}",
        f'y = torch.einsum("n{values}{tiles}z,{inputs}->nz{"".join(map(str.__add__, tiles, outs))}", m, *AT)',
        f"y = y.reshape{(case.batch, case.channels, *covered)}[..., {', '.join(f':{n}' for n in case.output_size)}]",
        *_bias(case),
    ]


def write(case: Case) -> str:
    """A function `kernel`, which convlab can also run as a backend."""
    if case.is_conv:
        lines = _convolution(case)
    elif case.out_size:
        lines = [f"y = F.{case.op}{case.rank}d(x, {short(case.out_size)})"]
    else:
        lines = _winograd_output(case) if case.op == "winograd_output" else _pooling(case)
    result = "y" if case.activation == "none" else f"F.{case.activation}(y)"
    note = "# " + ", ".join(f"{name}: {shape}" for name, shape in case.tensor_shapes().items())
    return kernel_function(
        _IMPORTS, case, note, *lines, f"return {result}{', indices' * case.indices}"
    )
