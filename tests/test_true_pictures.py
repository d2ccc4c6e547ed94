"""What a view draws and says is true of the result that it names."""

import io
import re
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional as F
from view_helpers import upload_view, visible_text

import convlab
from convlab import Case, ConvlabError
from convlab.judge.compare import dtype_of, judge_user_tensors
from convlab.problem.settings import Settings
from convlab.views import heatmap_data
from convlab.views.catalog.picture import read_picture
from convlab.views.catalog.rows import RowParams, matching_rows
from convlab.views.catalog.walk import _adaptive_sizes
from convlab.views.heatmap_data import Selection, WholeResult, streamed_planes
from convlab.views.lab import Lab, python_lab
from convlab.views.registry import find
from convlab.views.tensor_files import fitted_case
from convlab.views.uploads import Upload

CONV = "op = conv; batch = 2; channels = 6; size = (12, 19); kernel = 3; padding = 1"


def identity_run(want, got):
    """Judges `got` as an average over windows of one element, whose true result is its input."""
    batch, channels, *size = want.shape
    case = Case(op="avg_pool", batch=batch, channels=channels, size=size, kernel=1)
    return judge_user_tensors(case, Settings(dtype=dtype_of(got)), (got, None), {"x": want})[1]


@settings(max_examples=60)
@given(
    st.lists(st.integers(1, 3), min_size=1, max_size=3),
    st.tuples(st.integers(1, 40), st.integers(1, 40)),
    st.sampled_from(["absolute", "relative", "ulps"]),
    st.sampled_from([7, 64, 10_000]),
    st.integers(0, 99),
)
def test_every_cell_holds_its_blocks_worst_element_and_where_that_is(
    leading, plane, measure, most, seed
):
    rng = np.random.default_rng(seed)
    want = rng.uniform(0.1, 9, (*leading, *plane)).astype(np.float32)
    got = (want + rng.uniform(0.01, 1, want.shape) * (rng.random(want.shape) < 0.3)).astype(
        np.float32
    )
    unit = {"absolute": 1, "relative": want, "ulps": np.spacing(want)}[measure]
    errors, run = abs(got.astype(float) - want) / unit, identity_run(want, got)
    worst = np.unravel_index(errors.argmax(), errors.shape)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(heatmap_data, "MOST_CELLS", most)
        patch.setattr(heatmap_data, "_BLOCK_ELEMENTS", 50)
        both = WholeResult(run).planes(Selection(measure)), streamed_planes(run, Selection(measure))
    for found in both:
        assert (*found.at, *found.plane.worst()) == worst and found.plane.layers[0].size <= most
        projected = errors.reshape(-1, *plane).max(0)
        for sheet, true in (
            (found.plane, errors[found.at]),
            (found.overview.projection, projected),
        ):
            tall, wide = sheet.step
            for row, column in np.ndindex(sheet.layers.shape[1:]):
                block = true[row * tall :, column * wide :][:tall, :wide]
                assert -sheet.layers[0, row, column] == pytest.approx(block.max(), rel=1e-5)
                assert true[sheet.element(row, column)] == pytest.approx(block.max(), rel=1e-5)
        cell = tuple(at // step for at, step in zip(worst[-2:], found.plane.step, strict=True))
        assert found.plane.layers[1:3, *cell].tolist() == [want[worst], got[worst]]


def test_a_part_of_a_very_large_plane_has_every_element():
    want = np.ones((1, 1, 1100, 1500), np.float32)
    got = want.copy()
    got[0, 0, 1077, 1301] = 3
    whole = WholeResult(identity_run(want, got))
    reduced, part = (
        whole.planes(Selection("absolute", part=at)).plane for at in (None, (1077, 1301))
    )
    assert reduced.is_reduced and not part.is_reduced and part.shape == (1024, 1024)
    assert reduced.worst() == part.worst() == (1077, 1301)


def test_the_worst_slice_the_ring_and_the_caption_follow_one_measure():
    x = np.ones((1, 2, 3, 3), np.float32)
    x[0, 0] = 1000
    out = x.copy()
    out[0, 0, 1, 2] += 5
    out[0, 1, 2, 0] += 1
    sweep = "op = avg_pool; channels = 2; size = (3, 3); kernel = 1"
    for measure, worst in (
        ("absolute", [0, 0, 1, 2]),
        ("budget", [0, 1, 2, 0]),
        ("ulps", [0, 1, 2, 0]),
    ):
        picture = upload_view("errors", sweep, {"x": x, "out": out}, measure=measure)
        assert f"The ring is on output{worst}" in visible_text(picture)
        assert picture.data["panels"][0]["ring"] == tuple(worst[2:])


def test_an_upload_with_wider_inputs_has_one_verdict_and_heatmap():
    case, rng = Case(op="conv", channels=4, size=(9, 9), kernel=3), np.random.default_rng(0)
    wide = {name: rng.uniform(-1, 1, shape) for name, shape in case.tensor_shapes().items()}
    out = convlab.expected(case, **{name: t.astype(np.float16) for name, t in wide.items()})
    arrays, sweep = wide | {"out": out.astype(np.float16)}, "op=conv;channels=4;size=(9,9);kernel=3"
    assert "= exact mine.npz · float16 · forward" in visible_text(
        upload_view("verdict", sweep, arrays)
    )
    scale = upload_view("errors", sweep, arrays).data["panels"][0]["scale"]
    assert "over" not in scale and 0.5 < scale["within"][1] <= 1


def test_a_rival_that_is_wrong_in_another_slice_does_not_look_clean():
    params = {"sweep": CONV, "against": "fault_batch_stride"}
    own, rival = (plane["layers"][0] for plane in convlab.view("compare", **params).data["planes"])
    assert own.min() >= 0 > rival.max()
    text = visible_text(convlab.view("compare", slice="0,0", **params))
    assert "They are in other slices, such as output[1, " in text


def test_a_slice_tile_or_axis_that_an_edit_has_left_behind_is_no_error():
    text = visible_text(convlab.view("errors", sweep=CONV, slice="1,9", tile="2x3x5"))
    assert "There is no slice [1,9] among these 2×6" in text and "with the largest share" in text
    assert "tiles of 3×5" in visible_text(convlab.view("tiles", sweep=CONV, tile="2x3x5"))
    axes = convlab.view("heatmap", sweep="op=max_pool;size=[4,5];kernel=2", x="groups").data[
        "panels"
    ][0]["axes"]
    assert axes[1] == ("size", ["4", "5"])


def test_explain_outlines_the_region_and_lights_the_term():
    picture = convlab.view("explain", sweep=f"{CONV}; backend = fault_tile_seam")
    outline = picture.data["panels"][0]["outline"]
    assert outline.all(0).nonzero()[0].tolist() == [7, 15] and outline.sum() == 2 * 12
    x, weight, got = map(float, re.findall(r'class="lit strong">([^<]*)', picture.body))
    assert got == 0 and f"the true value is {x * weight:g} ." in visible_text(picture)
    by_channel = convlab.view("explain", sweep=f"{CONV}; backend = fault_channel_tail").data[
        "panels"
    ]
    assert (
        by_channel[0]["outline"] is None
        and by_channel[1]["outline"].tolist() == [[0, 0, 0, 0, 1, 1]] * 2
    )


@pytest.mark.parametrize(
    ("compute", "words"),
    [
        (
            lambda x, w: F.conv2d(F.pad(x, [1] * 4, "replicate"), w),
            ["border", "pad_mode = replicate"],
        ),
        (lambda x, w: F.conv2d(x, w.flip(2, 3), padding=1), ["Everywhere", "flip"]),
        (
            lambda x, w: F.pad(F.conv2d(x, w, padding=1)[..., :16], (0, 3)),
            ["right border, 3 deep", "zeros"],
        ),
    ],
)
def test_explain_works_on_an_upload(compute, words):
    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.randn(s, generator=generator) for s in ((2, 6, 12, 19), (6, 6, 3, 3)))
    text = visible_text(
        upload_view("explain", CONV, {"x": x, "weight": weight, "out": compute(x, weight)})
    )
    assert [word for word in words if word not in text] == [] and "one result" in text


def test_rows_that_have_not_run_are_not_reported_as_passing_or_failing():
    lab, sweep = (
        Lab(waits=False),
        {"sweep": "op = conv; size = [8, 9]; kernel = 3; dtype = [float32, float16]"},
    )
    assert "2 cases: not run yet 2." in visible_text(find("fastest").draw(sweep, lab))
    table = lab.sweep_table(find("counts").read(sweep).read())
    table._add_result(convlab.run(sweep["sweep"]).rows[0])
    text = {
        name: visible_text(find(name).draw(sweep, lab)) for name in ("fastest", "diagnosis", "rows")
    }
    assert "not run yet 2" in text["fastest"] and text["rows"].count("not run") == 3
    assert (
        text["diagnosis"] == "Only 1 of 4 rows have run. None of those fails, and the others may."
    )
    assert (
        sum(
            "so far" in cell
            for cell in find("heatmap").draw(sweep | {"y": "op"}, lab).data["panels"][0]["texts"]
        )
        == 1
    )


def test_fastest_has_every_column_that_tells_its_cases_apart():
    names = ("batch", "channels", "size", "kernel", "stride", "dilation", "padding", "seed")
    sweep = "op = max_pool; " + "; ".join(
        f"{n} = [{4 if n == 'size' else 1}, {5 if n == 'size' else 2}]" for n in names
    )
    rows = re.findall(r"<tr><td>(.*?)<td><b>", convlab.view("fastest", sweep=sweep).body)
    assert len(set(rows)) == len(rows) == 2 ** len(names)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("wrong", [1, 2, 3]),
        ("verdict=wrong", [1, 2, 3]),
        ("Verdict = Exact", [0]),
        ("wrong size=9", [1]),
        ("row=2", [2]),
    ],
)
def test_the_filter_finds_verdicts(words, expected):
    params = RowParams(
        "op = max_pool; size = range(8, 12); kernel = 1; backend = fault_partial_tile", filter=words
    )
    assert matching_rows(python_lab().results(params), params).tolist() == expected


def test_the_gradient_of_winograds_transform_reads_one_tile_of_dy():
    sweep = "op = winograd_output; size = (9, 12); kernel = 3; tile = 4; direction = backward_data"
    picture = convlab.view("tiles", sweep=sweep)
    assert "6 tiles of 6×6" in visible_text(picture) and "dy 7×10" in visible_text(picture)
    assert [(a["size"], a["kernel"], a["repeat"]) for a in picture.data["axes"]] == [
        (12, 6, 4),
        (18, 6, 4),
    ]


def test_a_walk_of_adaptive_pooling_keeps_its_ratio():
    assert "8×8 → 2×2" in visible_text(
        convlab.view("walk", sweep="op=adaptive_avg_pool;size=(56,56);out_size=14")
    )
    for size, out in product(range(1, 70), repeat=2):
        small, few = _adaptive_sizes(size, out, 7)
        assert (
            np.sign(small - few) == np.sign(size - out) and 0.66 < small / few / (size / out) < 1.51
        )


@pytest.mark.parametrize(
    ("sweep", "forward"),
    [
        ("op=conv;stride=2;padding=1", lambda x, w: F.conv2d(x, w, None, 2, 1)),
        (
            "op=conv;padding=1;pad_mode=reflect",
            lambda x, w: F.conv2d(F.pad(x, [1] * 4, "reflect"), w),
        ),
        ("op=conv_transpose;stride=2;padding=1", lambda x, w: F.conv_transpose2d(x, w, None, 2, 1)),
        ("op=avg_pool;stride=2;padding=1", lambda x, _: F.avg_pool2d(x, 3, 2, 1)),
        ("op=max_pool", lambda x, _: F.max_pool2d(x, 3, 1)),
    ],
)
def test_a_backward_case_is_walked_backward(sweep, forward):
    for direction in ("backward_data", "backward_weight")[: 1 + ("conv" in sweep)]:
        data = convlab.view("walk", sweep=f"{sweep};size=(4,4);kernel=3;direction={direction}").data
        *given, result = data["planes"]
        tensors = {
            "x": torch.zeros(1, 1, 4, 4).double(),
            "weight": torch.zeros(1, 1, 3, 3).double(),
        }
        tensors |= {plane["name"]: torch.tensor(plane["values"]) for plane in given}
        wanted = tensors["x" if direction == "backward_data" else "weight"].requires_grad_()
        forward(tensors["x"], tensors["weight"]).backward(tensors["dy"])
        for step, true in zip(data["steps"], wanted.grad.ravel().tolist(), strict=True):
            terms = step["text"].split("=")[1].partition(":")[0].replace("·", "*").replace("−", "-")
            assert eval(terms) == pytest.approx(true, abs=0.01)
        np.testing.assert_allclose(result["values"], wanted.grad)


@pytest.mark.parametrize("name", ["sobel-x", "gaussian", "bilinear"])
def test_same_keeps_a_pictures_size_under_any_filter(name):
    planes = convlab.view(
        "picture", sweep="op=conv;size=(9,9);kernel=2;padding=same", filter=name
    ).data["planes"]
    assert planes[0]["shape"] == planes[1]["shape"]


def saved(image, kind):
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.mark.parametrize("ink", [0, 255])
def test_a_transparent_picture_keeps_its_drawing(ink):
    image = Image.new("RGBA", (40, 40), (ink, ink, ink, 0))
    image.paste((ink, ink, ink, 255), (10, 10, 30, 30))
    pixels = read_picture(saved(image, "PNG"))
    assert (pixels[0, 0], pixels[20, 20]) == (128, ink)


def test_large_and_thin_pictures_are_read():
    assert read_picture(saved(Image.new("L", (8000, 6000), 77), "JPEG")).shape == (120, 160)
    assert read_picture(saved(Image.new("L", (4000, 2), 77), "PNG")).shape == (1, 160)


def test_a_stack_takes_no_list_for_its_first_value():
    with pytest.raises(ConvlabError, match=r"layer 2: kernel is a list .* \(3, 5\)"):
        convlab.view("stack", layers="op = conv; kernel = [3,5]")
    text = visible_text(
        convlab.view("stack", layers="op = conv; kernel = 3\nop = conv; kernel = 30")
    )
    assert "2×8×9×12" in text and "does not fit. In layer 3" in text


def test_shapes_says_why_same_gives_its_padding_and_lists_what_it_draws():
    picture = convlab.view(
        "shapes", sweep="op = conv; size = (8, 9); kernel = 4; stride = 2; padding = same"
    )
    text = visible_text(picture)
    assert (
        "⌈9 / 2⌉ = 5 windows. They cover (5 − 1) · 2 + 4 = 12, which is 3 more than 9: 1 before and 2 after"
        in text
    )
    assert "data-padding" in picture.body and "by no window" not in text
    plain = convlab.view("shapes", sweep="op = conv; size = 8; kernel = 3; stride = 2")
    assert "data-padding" not in plain.body and "input read by no window" in visible_text(plain)


def test_a_case_is_fitted_to_an_upload_by_its_values_too():
    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.randn(s, generator=generator) for s in ((2, 4, 21, 21), (6, 2, 3, 3)))
    np.savez(file := io.BytesIO(), x=x, weight=weight, out=F.conv2d(x, weight, None, 2, 2, 2, 2))
    given = {"op": "conv", "size": (9, 9), "kernel": 5, "padding": 1}
    case = Case(**fitted_case(given, Upload("mine.npz", file.getvalue())))
    assert (case.stride, case.dilation, case.even_padding, case.groups) == (
        (2, 2),
        (2, 2),
        (2, 2),
        2,
    )
