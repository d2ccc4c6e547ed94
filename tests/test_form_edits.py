"""A form's typed values and choices become the sweep that the user means."""

from itertools import permutations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import runs

import convlab
from convlab import ConvlabError
from convlab.problem.operator import OPERATORS
from convlab.problem.row import Row
from convlab.sweeps import statements
from convlab.sweeps.case_edits import with_operator, with_rank
from convlab.sweeps.links import Link, read_link
from convlab.sweeps.typed_lists import source_at_rank, to_source, to_typed

SQUARES = [(n, n) for n in range(8, 13)]


@pytest.mark.parametrize(
    ("name", "typed", "values"),
    [
        ("kernel", "2, 3, 5", [(2, 2), (3, 3), (5, 5)]),
        ("kernel", "2 3 5", [(2, 2), (3, 3), (5, 5)]),
        ("kernel", "[2,3]", [(2, 2), (3, 3)]),
        ("kernel", "(2, 3)", [(2, 3)]),
        ("kernel", "3X5, 1 × 2,", [(3, 5), (1, 2)]),
        ("kernel", "1..3, 7", [(1, 1), (2, 2), (3, 3), (7, 7)]),
        ("kernel", "1-2", [(1, 1), (2, 2)]),
        ("kernel", "size[0] // 2, 1", [(8, 8), (1, 1)]),
        ("channels", "8 to 24 step 8", [8, 16, 24]),
        ("size", "8..12", SQUARES),
        ("size", "6x9..11", [(6, 9), (6, 10), (6, 11)]),
        ("size", "7", [(7, 7)]),
        ("padding", "-1, same", [((-1, -1),) * 2, ((1, 1),) * 2]),
        ("points", "0, 1, -1/2", [(0, 1, -0.5)]),
    ],
)
def test_typed_values(name, typed, values):
    source = to_source(name, typed, 2)
    for again in (source, to_source(name, to_typed(name, source), 2)):
        text = statements.assign("op = conv; size = (16, 16); kernel = 3", 0, name, again)
        assert [getattr(row.case, name) for row in convlab.cases(text)] == values


@given(st.text("0123, .x-[]();#\"'=a", max_size=9))
def test_no_typo_spoils_another_field(typed):
    source = to_source("kernel", typed, 2)
    text = statements.assign("op = conv; kernel = 3; stride = 2", 0, "kernel", source)
    (block,) = statements.split(text)
    assert [s.source for s in block] == ["conv", *filter(None, [source]), "2"]


def test_a_typo_is_shown_as_it_was_typed():
    assert to_typed("kernel", to_source("kernel", "[2,3", 2)) == "[2,3"
    assert to_typed("size", to_source("size", "8..12", 2)) == "8..12"


def test_sizes_follow_the_number_of_axes():
    assert source_at_rank("size", "[(8, 9), (4, 4)]", 3) == "[(8, 8, 9), (4, 4, 4)]"
    assert source_at_rank("size", "(8, 9)", 1) == "9" and source_at_rank("size", "9", 2) == "(9, 9)"
    assert source_at_rank("kernel", "[2, (3, 5)]", 1) == "[2, 5]"


def test_where_can_use_a_field_at_its_default():
    base = "op = conv; size = 9; channels = [1, 2]; kernel = [1, 2]"
    assert len(convlab.cases(f"{base}; where kernel > stride")) == 2
    assert (
        len(convlab.cases(f"{base}; where out_channels == 2 and not bias and dilation[0] == 1"))
        == 2
    )
    with pytest.raises(ConvlabError, match="stride is used before it is set"):
        convlab.cases(f"{base}; where kernel > stride; stride = 2")
    text = statements.assign(
        statements.assign(base, 0, "where", "kernel > stride"), 0, "stride", "[1, 2]"
    )
    assert [(row.case.kernel, row.case.stride) for row in convlab.cases(text)] == [((2,), (1,))] * 2


@settings(max_examples=150)
@given(runs(), st.sampled_from(list(OPERATORS)), st.integers(1, 3))
def test_any_operator_and_rank_can_be_chosen_for_any_case(run, op, rank):
    values = run[0].brief() | {"direction": run[1]}
    case = Row.of(with_rank(with_operator(values, op), rank)).case
    assert (case.op, case.rank) == (op, rank)


def test_a_choice_gives_up_only_what_clashes():
    values = {
        "op": "conv",
        "size": (9, 9),
        "kernel": 3,
        "stride": 2,
        "padding": 1,
        "direction": "backward_weight",
    }
    assert with_operator(values, "winograd_output") == {
        "op": "winograd_output",
        "size": (9, 9),
        "kernel": 3,
        "padding": 1,
    }
    for (first, second), rank in product(permutations(OPERATORS, 2), (1, 3)):
        assert (
            Row.of(with_operator(with_rank(with_operator(values, first), rank), second)).case.op
            == second
        )


def test_what_is_left_of_a_cut_link_never_passes_for_the_whole():
    with pytest.raises(ConvlabError, match="cut short"):
        read_link(Link("sweep", {"sweep": "op = conv; size = 8; kernel = 3", "cut": "1"}).url())
