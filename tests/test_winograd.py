import json
import subprocess
from fractions import Fraction
from itertools import product
from shutil import which

import numpy as np
import pytest
from helpers import cli
from hypothesis import given
from hypothesis import strategies as st

from convlab.formats.matrices import write_matrices
from convlab.tiles.winograd import saving, transform, typed_points
from convlab.tiles.winograd_error import PUBLISHED, best_points, direct_error, mean_error


def is_exact(found, m, r):
    """Tap j of input k reaches output i once if k = i + j, and never otherwise."""
    return all(
        sum(a * g[j] * b[k] for a, g, b in zip(found.AT[i], found.G, found.BT, strict=True))
        == (k == i + j)
        for i, j, k in product(range(m), range(r), range(m + r - 1))
    )


def test_the_identity_holds_for_every_small_transform():
    assert all(is_exact(transform(m, r), m, r) for m in range(1, 12) for r in range(1, 13 - m))


@given(
    st.lists(st.fractions(-5, 5, max_denominator=7), min_size=1, max_size=7, unique=True), st.data()
)
def test_the_identity_holds_for_any_points(points, data):
    m = data.draw(st.integers(1, len(points) + 1))
    assert is_exact(transform(m, len(points) + 2 - m, tuple(points)), m, len(points) + 2 - m)


@pytest.mark.parametrize(
    ("m", "r", "last_row"),
    [
        (2, 3, (0, 1, -1, -1)),
        (4, 3, (0, 1, -1, 8, -8, 1)),
        (4, 5, (0, 1, -1, 8, -8, 1, -1, 1)),
        (2, 7, (0, -1, 1, -2, 2, -3, 3, 1)),
    ],
)
def test_the_defaults_are_arms(m, r, last_row):
    assert transform(m, r).AT[-1] == last_row


@pytest.mark.parametrize("m", PUBLISHED)
def test_errors_are_near_the_published_ones(m):
    points, published = PUBLISHED[m]
    ours = mean_error(m, 3, typed_points(points, m, 3)) if points else direct_error(3)
    assert ours == pytest.approx(published, rel=0.25)


def test_the_search_beats_the_default_points():
    assert mean_error(4, 3, best_points(4, 3)) < 0.95 * mean_error(4, 3)


def test_partial_tiles_take_the_saving_back():
    assert (saving(4, 3), saving(4, 3, size=5)) == (4, 15**2 / 12**2)


def test_the_command():
    found = json.loads(cli("winograd", 4, 3, "--points", "0,1,-1,1/2,-2", "--json").stdout)
    assert found["points"] == ["0", "1", "-1", "1/2", "-2"] and found["AT"][3][3] == "1/8"
    assert 2.5e-7 < found["mean_abs_error"] < 4.1e-7
    for points, words in (
        ("0,1,1", "repeated"),
        ("0,1", "needs 3 finite points"),
        ("0,1,x", "fractions such as"),
    ):
        done = cli("winograd", 2, 3, "--points", points)
        assert done.returncode == 2 and words in done.stderr


def test_the_exports_hold_the_same_numbers():
    found, names = transform(4, 3), {}
    exec(write_matrices(found, "numpy"), names)
    assert np.array_equal(names["G"], np.array(found.G, float)) and found.G[1][0] == Fraction(-1, 6)
    assert r"-\frac{1}{6} & -\frac{1}{6}" in write_matrices(found, "latex")
    if which("cc"):
        subprocess.run(
            ["cc", "-fsyntax-only", "-xc", "-"],
            input=write_matrices(found, "c"),
            text=True,
            check=True,
        )
