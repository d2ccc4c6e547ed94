"""Solves the output-size formula for the padding."""

from convlab.problem.case import Case
from convlab.text.errors import ConvlabError, ImpossibleError

_MOST = 6


def paddings_for(case: Case, dim: int, out: int) -> list[tuple[tuple[int, int], int]]:
    """Returns the simplest few (padding, output_padding) that give axis `dim` the size `out`."""
    if case.out_size:
        raise ConvlabError("adaptive pooling takes its output size directly, as out_size")
    axis, size, transposed = case.axes[dim], case.size[dim], case.operator.windows == "transposed"
    solutions = []
    for more in range(min(axis.stride, 64)):
        if transposed:
            total, extra = (size - 1) * axis.stride + axis.span + more - out, more
        else:
            total = (out - 1) * axis.stride + axis.span - size + (-more if case.ceil else more)
            extra = 0
        before = max(total // 2, 0)
        pairs, extras = list(case.padding), list(case.output_padding)
        pairs[dim], extras[dim] = (before, total - before), extra
        try:
            if case.replace(padding=pairs, output_padding=extras).output_size[dim] == out:
                solutions.append((pairs[dim], extra))
        except ImpossibleError:
            continue
    solutions.sort(key=lambda s: (s[0][0] != s[0][1], s[0][1] < 0, abs(sum(s[0])), s[1]))
    return solutions[:_MOST]
