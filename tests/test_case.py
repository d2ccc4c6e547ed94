import pickle
import re

import pytest
from hypothesis import given
from strategies import cases

import convlab
from convlab import Case, ConvlabError
from convlab.problem.row import Row


@pytest.mark.parametrize(
    ("fields", "padding", "size"),
    [
        ("op=conv; size=8; kernel=3; stride=2; padding=same", ((0, 1),), (4,)),
        ("op=conv; size=8; kernel=3; stride=2; padding=same_lower", ((1, 0),), (4,)),
        ("op=conv; size=8; kernel=1; stride=4; padding=same", ((0, 0),), (2,)),
        ("op=conv; size=8; kernel=3; dilation=2; padding=causal", ((4, 0),), (8,)),
        ("op=conv; size=8; kernel=3; padding=full", ((2, 2),), (10,)),
        ("op=conv; size=(8, 9); kernel=3; padding=(1, 2)", ((1, 1), (2, 2)), (8, 11)),
        ("op=conv; size=(8, 9); kernel=3; padding=((1, -2), 0)", ((1, -2), (0, 0)), (5, 7)),
        ("op=max_pool; size=6; kernel=3; stride=2; ceil=true", ((0, 0),), (3,)),
        ("op=max_pool; size=5; kernel=2; stride=2; padding=1; ceil=true", ((1, 1),), (3,)),
        ("op=conv_transpose; size=4; kernel=3; stride=2; padding=same", ((0, 1),), (8,)),
        ("op=conv_transpose; size=3; kernel=1; stride=2; padding=same", ((0, -1),), (6,)),
        (
            "op=conv_transpose; size=4; kernel=3; stride=2; padding=1; output_padding=1",
            ((1, 1),),
            (8,),
        ),
    ],
)
def test_padding_and_output_size(fields, padding, size):
    (row,) = convlab.cases(fields)
    assert (row.case.padding, row.case.output_shape[2:]) == (padding, size)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"size": (11, 20), "kernel": 7, "dilation": 2},
            "kernel 7 with dilation 2 spans 13, the padded height is 11",
        ),
        ({"channels": 4, "groups": 3}, "channels 4 cannot be parted into 3 groups"),
        ({"op": "max_pool", "groups": 2}, "max_pool has no groups"),
        ({"ceil": True}, "conv has no ceil"),
        ({"padding": (1, 2)}, "has 2 values, but size has 1"),
        ({"size": (2, 2, 2, 2)}, "has 4 axes"),
        ({"kernel": None}, "conv needs a kernel"),
        ({"kernel": True}, "must be a whole number"),
        ({"kernel": 2.5}, "must be a whole number"),
        ({"stride": 0}, "at least 1"),
        ({"strides": 2}, "Did you mean stride?"),
        ({"padding": 8, "pad_mode": "reflect"}, "needs a width of at least 9"),
        ({"op": "conv_transpose", "output_padding": 1}, "must be less than stride 1"),
        ({"op": "winograd_output", "points": (0, 1, 1)}, "the point 1 is repeated"),
        ({"op": "winograd_output", "tile": 4, "points": (0, 1)}, "needs 5 finite points"),
    ],
)
def test_a_bad_case_says_what_clashes(fields, message):
    with pytest.raises(ConvlabError, match=re.escape(message)):
        Case(**{"op": "conv", "size": 8, "kernel": 3} | fields)


def test_spellings_of_one_case_are_equal():
    short = Case(op="max_pool", channels=3, size=(8, 8), kernel=3, padding="same")
    long = Case(
        "MAX_POOL",
        channels=3,
        out_channels=3,
        groups=1,
        size=[8, 8],
        kernel=[3, 3],
        padding=[[1, 1], [1, 1]],
    )
    assert len({short, long}) == 1


@given(cases())
def test_a_case_survives_text_repr_and_pickle(case):
    assert convlab.cases(Row(case).text)[0].case == case
    assert eval(repr(case)) == case
    assert pickle.loads(pickle.dumps(case)).output_shape == case.output_shape
