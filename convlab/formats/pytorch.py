"""A case as plain PyTorch code, with an explicit pad or crop where torch cannot say it directly."""

from typing import Any

from convlab.case import Case, shortest
from convlab.tiles.winograd import matrices

IMPORTS = "import torch\nimport torch.nn.functional as F\n"


def _sides(pairs: Any) -> tuple[int, ...]:
    return tuple(side for pair in reversed(list(pairs)) for side in pair)


def _pad(name: str, pairs: Any, how: str = "") -> list[str]:
    """Zeros or a constant are added before the crop, and any other padding after it."""
    sides = _sides(pairs)
    grow, crop = tuple(max(s, 0) for s in sides), tuple(min(s, 0) for s in sides)
    steps = [f"{name} = F.pad({name}, {grow}{how})"] * any(grow) + [
        f"{name} = F.pad({name}, {crop})"
    ] * any(crop)
    return steps[::-1] if "mode" in how else steps


def _options(**values: tuple[Any, Any]) -> str:
    """Keyword arguments from (value, default) pairs, without those at their default."""
    short = {name: (shortest("", value), default) for name, (value, default) in values.items()}
    return "".join(
        f", {name}={value}" for name, (value, default) in short.items() if value != default
    )


def _convolution(case: Case) -> list[str]:
    even, bias = case.even_padding, ", bias" * case.bias
    options = _options(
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
        return [f"{call}{bias}{options}{_options(output_padding=(case.output_padding, 0))})"]
    return [
        f"{call}{options})",
        *_pad("y", [(-a.before, -a.after) for a in case.axes]),
        *_bias(case),
    ]


def _bias(case: Case) -> list[str]:
    return [f"y = y + bias.view(-1{', 1' * case.rank})"] * case.bias


def _pooling(case: Case) -> list[str]:
    direct, kernel = case.torch_pooling, shortest("", case.kernel)
    options = _options(
        stride=(case.stride, None),
        padding=(case.even_padding if direct else 0, 0),
        ceil_mode=(case.ceil and direct, False),
    )
    overhang = [(0, a.overrun - a.after if case.ceil else 0) for a in case.axes]
    if case.is_max:
        options += _options(dilation=(case.dilation, 1), return_indices=(case.indices, False))
        pads = (
            []
            if direct
            else [
                *_pad("x", case.padding, ", value=-torch.inf"),
                *_pad("x", overhang, ", value=-torch.inf"),
            ]
        )
        lines = [
            *pads,
            f"{'y, indices' if case.indices else 'y'} = F.max_pool{case.rank}d(x, {kernel}{options})",
        ]
        if case.indices and not direct:
            places = f"places = torch.arange({' * '.join(map(str, case.size))}, device=x.device).view{case.size}"
            lines += [
                places,
                *_pad("places", case.padding),
                *_pad("places", overhang),
                "indices = places.take(indices)",
            ]
        return lines
    if direct:
        return [
            f"y = F.avg_pool{case.rank}d(x, {kernel}{options}{_options(count_include_pad=(case.count_pad, True))})"
        ]
    window = _options(
        stride=(case.stride, 1), dilation=(case.dilation, 1), groups=(case.channels, 1)
    )
    return [
        "counted = torch.ones_like(x)",
        *_pad("counted", case.padding, ", value=1" * case.count_pad),
        *_pad("counted", overhang),
        *_pad("x", case.padding),
        *_pad("x", overhang),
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
        lines = [f"y = F.{case.op}{case.rank}d(x, {shortest('', case.out_size)})"]
    else:
        lines = _winograd_output(case) if case.op == "winograd_output" else _pooling(case)
    result = (
        "y, indices"
        if case.indices
        else "y"
        if case.activation == "none"
        else f"F.{case.activation}(y)"
    )
    shapes = case.tensor_shapes()
    note = "# " + ", ".join(f"{name}: {shape}" for name, shape in shapes.items())
    body = "".join(f"    {line}\n" for line in (note, *lines, f"return {result}"))
    return f"{IMPORTS}\n\ndef kernel({', '.join(shapes)}):\n{body}"
