"""The Tiles and Winograd pages' numbers, against counts by brute force."""

import re
from collections import Counter
from itertools import product
from math import prod

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import cases
from view_helpers import visible_text

import convlab
from convlab import Case
from convlab.tiles.halo import Tiling
from convlab.tiles.winograd import transform
from convlab.tiles.winograd_error import PUBLISHED

LAYER = "op = conv; channels = 256; size = (14, 14); kernel = 3; padding = 1"


def dependence_matrix(case):
    """Marks, for each output and each input of one plane, whether the one reads the other."""
    plane = case.linear_part.one_plane(slice(None), channel_scale=False)
    units = torch.eye(prod(plane.size)).reshape(-1, 1, *plane.size)
    ones = torch.ones(plane.weight_shape) if plane.weight_shape else None
    outputs = convlab.expected(plane.replace(batch=len(units)), units, ones)
    return torch.tensor(outputs).flatten(1).T > 0


@settings(max_examples=80)
@given(
    cases(largest=6).filter(lambda case: case.op != "winograd_output"),
    st.integers(1, 7),
    st.booleans(),
)
def test_tiles_load_what_their_taps_meet(case, side, is_backward):
    case = case.replace(indices=False)
    reads = dependence_matrix(case)
    reads, size = (reads.T, case.size) if is_backward else (reads, case.output_size)
    tiles = {}
    for row, place in zip(reads, product(*map(range, size)), strict=True):
        tiles.setdefault(tuple(at // side for at in place), set()).update(
            row.nonzero().ravel().tolist()
        )
    loads = Counter(element for tile in tiles.values() for element in tile)
    costs = Tiling(case, "backward_data" if is_backward else "forward").costs(side)
    assert costs.times_read == pytest.approx(loads.total() / reads.shape[1])
    assert costs.halo_share == pytest.approx(
        sum(n for n in loads.values() if n > 1) / (loads.total() or 1)
    )


def test_the_halo_chart_counts_no_padding_or_gap_and_reaches_the_whole_plane():
    sweep = "op = conv; size = (33, 33); kernel = 3; dilation = 12; padding = 12"
    # Of 3 · 33 taps along an axis, 2 · 12 lie on padding.
    assert convlab.view("halo", sweep=sweep).data[0].y[0] == pytest.approx((75 / 33) ** 2)
    figure = convlab.view("halo", sweep="op = conv; size = (224, 224); kernel = 3; padding = 1")
    times, halo, _ = figure.data
    assert (times.x[-1], times.y[-1], halo.y[-1]) == (
        224,
        1,
        0,
    ) and "Times read is" in figure.layout.meta[0]
    assert Tiling(Case(op="conv", channels=2, size=10, kernel=3), "forward").costs(
        4
    ).elements == 2 * (6 + 4)


@pytest.mark.parametrize("batch", [1, 32, 500, 3000])
def test_waves_shows_every_peak_in_its_range_and_names_them(batch):
    figure = convlab.view("waves", sweep=f"{LAYER}; batch = {batch}")
    x = figure.data[0].x

    def waves(n):
        return -(-2 * -(-196 * n // 256) // 108)

    peaks = [n for n in range(x[0], x[-1]) if waves(n + 1) > waves(n)]
    assert len(peaks) >= 3 and {*peaks, *(n + 1 for n in peaks), batch} <= set(x)
    named = list(map(int, re.findall(r"\d+", figure.layout.meta[0].partition(" at batch")[2])))
    assert set(named) <= set(peaks) and (batch > 70 or named == [70, 141, 211])


def test_waves_names_only_batches_that_nearly_fill_their_last_wave():
    stem = "op=conv; batch=32; channels=3; out_channels=64; size=(224,224); kernel=7; stride=2; padding=3"
    note = convlab.view("waves", sweep=stem, tile="128x128").layout.meta[0]
    percent, *named = map(int, re.findall(r"\d+", note))
    # Each image is 98 tiles, and an A100 has 108 multiprocessors.
    assert 33 in named and percent >= 90
    assert all((98 * batch - 1) % 108 + 1 >= 1.08 * percent for batch in named)


def test_gemm_draws_resnets_stem_and_gives_its_sizes():
    stem = "op=conv; batch=32; channels=3; out_channels=64; size=(224,224); kernel=7; stride=2; padding=3"
    picture = convlab.view("gemm", sweep=stem, tile="256x128")
    text = visible_text(picture)
    assert all(
        size in text
        for size in ("M = 401,408", "N = 64", "K = 147", "the first 4,096 of 401,408 rows")
    )
    assert picture.data["shown"] == (4096, 64)
    huge = visible_text(convlab.view("gemm", sweep="op = conv; size = (2000, 2000); kernel = 1"))
    assert "M = 4,000,000" in huge and "One image" in huge


def test_g_evaluates_the_filter_at_the_points_and_bt_does_not_evaluate_the_tile():
    found = transform(4, 3)

    def evaluates(matrix):
        rows = zip(found.points, matrix, strict=False)
        return all(
            row[0] and list(row) == [row[0] * p**n for n in range(len(row))] for p, row in rows
        )

    assert evaluates(found.G) and not evaluates(found.BT)
    captions = [visible_text(convlab.view("steps", step=step)) for step in (1, 2)]
    assert "evaluat" not in captions[0] and "evaluates the filter" in captions[1]


@pytest.mark.parametrize(("m", "dtype"), list(product([2, 3, 4, 6], ["float32", "float16"])))
def test_the_best_set_found_ranks_first(m, dtype):
    text = visible_text(convlab.view("points", m=m, dtype=dtype))
    assert "against direct best found" in text and "order of the points matters" in text


def test_one_bad_set_of_points_leaves_the_table():
    text = visible_text(convlab.view("points", points="0, 1", sets="0,1,-1,2,x; 0,1,-1,3,-3"))
    assert (
        "yours is left out" in text
        and "set 1 is left out" in text
        and "set 2 0, 1, −1, 3, −3" in text
    )


def test_error_by_tile_size_spans_few_decades_and_shows_the_published_figures():
    *curves, published = convlab.view("growth").data
    assert all(
        curve.y[0] == 1 and 100 < curve.y[-1] < 1000 for curve in curves if curve.name != "float16"
    )
    assert published.y == pytest.approx(
        [error / PUBLISHED[1][1] for _, error in PUBLISHED.values()]
    )
    assert published.marker.size > 2 * curves[0].marker.size
