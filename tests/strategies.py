"""Random cases over every field, rank and direction."""

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

from convlab.problem.case import Case
from convlab.problem.fields import FIELDS
from convlab.problem.geometry import PADDINGS
from convlab.problem.operator import OPERATORS
from convlab.text.errors import ImpossibleError


@st.composite
def cases(draw, ops=tuple(OPERATORS), largest=9):
    op, rank = draw(st.sampled_from(ops)), draw(st.integers(1, 3))

    def each(values):
        return st.tuples(*[values] * rank)

    groups = draw(st.integers(1, 3)) if "groups" in OPERATORS[op].fields else 1
    side = st.integers(-2, 4)
    steps = st.integers(1, 1 if op == "winograd_output" else 3)
    choices = {
        "batch": st.integers(1, 2),
        "channels": st.integers(1, 2).map(lambda n: n * groups),
        "out_channels": st.integers(1, 2).map(lambda n: n * groups),
        "groups": st.just(groups),
        "size": each(st.integers(1, largest if rank < 3 else largest // 2 + 1)),
        "kernel": each(st.integers(1, 4 if rank < 3 else 3)),
        "stride": each(steps),
        "dilation": each(steps),
        "padding": st.integers(0, 2) | each(st.tuples(side, side)) | st.sampled_from(PADDINGS),
        "pad_mode": st.sampled_from(["zeros", "zeros", "reflect", "replicate", "circular"]),
        "output_padding": st.just(0) | each(st.integers(0, 1)),
        "out_size": each(st.integers(1, 7)),
        "activation": st.sampled_from(["none"] * 4 + list(FIELDS["activation"].choices)),
        "leaky_slope": st.sampled_from([0.01, 0.25, -2]),
        "lp_order": st.integers(1, 4),
        "tile": each(st.integers(1, 4)),
        **dict.fromkeys(["bias", "ceil", "count_pad", "indices"], st.booleans()),
        **dict.fromkeys(["channel_scale", "residual"], st.sampled_from([False, False, True])),
    }
    try:
        return Case(op=op, **{n: draw(choices[n]) for n in OPERATORS[op].fields if n in choices})
    except ImpossibleError:
        reject()


@st.composite
def runs(draw, **limits):
    """A case and a direction."""
    case = draw(cases(**limits))
    directions = ["forward", "backward_data"] + ["backward_weight"] * case.operator.has_weight
    directions += ["backward_bias"] * case.bias
    return case, draw(st.sampled_from(directions))


def corrupts_torch(case, direction):
    """Whether torch would write a gradient outside its buffer, as docs/faults.md describes."""
    if case.op != "max_pool" or direction == "forward" or not case.even_padding:
        return False
    windows = ((axis, axis.window(out)) for axis in case.axes for out in range(axis.out))
    return any(not set(taps) & set(axis.kept) for axis, taps in windows)


def tensors_for(case, direction="forward", seed=0):
    rng = np.random.default_rng(seed)
    shapes = case.tensor_shapes(direction)
    return {name: rng.uniform(-3, 3, shape) for name, shape in shapes.items()}
