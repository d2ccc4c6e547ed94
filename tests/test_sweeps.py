import base64
import json
import re
import zlib
from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convlab
from convlab import ConvlabError
from convlab.sweeps import statements
from convlab.sweeps.links import Link, read_link
from convlab.sweeps.presets import presets
from convlab.sweeps.sources import from_text
from convlab.sweeps.sweep import LeftOut, Sweep

BASE = "op = conv; size = 8; "
SUITES = {
    "megengine-group-conv": 288,
    "megengine-chanwise-conv3d": 12,
    "megengine-pooling": 47,
    "miopen-pooling3d": 168,
    "acl-winograd-output": 186,
}


@pytest.mark.parametrize(("name", "count"), SUITES.items())
def test_a_preset_gives_its_upstream_rows(name, count, shared):
    theirs = [json.loads(line) for line in (shared / "cases" / f"{name}.jsonl").open()]
    keys = sorted({key for row in theirs for key in row})
    ours = [
        row.record() | {"input_shape": list(row.case.input_shape)} for row in convlab.cases(name)
    ]

    def bag(rows):
        return Counter(repr([row.get(key) or None for key in keys]) for row in rows)

    assert len(ours) == count
    assert bag(ours) == bag(theirs)


@pytest.mark.parametrize(
    ("text", "kernels"),
    [
        ("kernel = [1, range(3, 8, 2)]", [1, 3, 5, 7]),
        ("k = [1, 2]; kernel = [k, k + 1]", [1, 2, 2, 3]),
        ("kernel = range(1, 9); where kernel % 2 and kernel not in [3, 5]", [1, 7]),
        ("kernel = range(1, 9); where 2 < kernel <= size / 2", [3, 4]),
        ("k = range(4); kernel = 6 / k", [6, 3, 2]),
        ("k = [2, 9]; kernel = min(k, size) if k > 2 else 2 ** k", [4, 8]),
        ("kernel, stride = [\r\n (1, 2), # a; comment\r\n (3, 4),\r\n]", [1, 3]),
        ("KERNEL = 3; Dtype = Float16;;\n\n", [3]),
        ("kernel = 2\n---\nop = max_pool; size = 4; kernel = 3", [2, 3]),
        ('kernel = 3; label = "a; b # c = ["', [3]),
    ],
)
def test_the_language(text, kernels):
    assert [row.case.kernel[0] for row in convlab.cases(BASE + text)] == kernels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kernel = 3; strid = 2", "Did you mean stride?"),
        ("kernel = 3; dtype = [float32, flaot16]", "Did you mean float16?"),
        ("kernel = 3; backend = troch", "Did you mean torch?"),
        ("kernel = [3, 5]; where kernal == 3", "Did you mean kernel?"),
        ("kernel = 3; kernel = 5", "already set on line 1"),
        ("kernel = 3, 5", "put it in [ ] or in ( )"),
        ("kernel = 3x3", "Write a size as (23, 24)"),
        ("kernel = [3", "never closed"),
        ("kernel = stride", "used before it is set"),
        ("kernel = [9, 10]", "no possible case"),
        ("kernel = 3\n---\nkernel = 3", "needs an op"),
        ("kernel = 3; count_pad = false", "conv has no count_pad"),
        ("kernel = __import__('os').getpid()", "not part of the sweep language"),
        ("kernel = (3).real", "not part of the sweep language"),
        ('kernel = 3; backend = "os:getcwd"', "names code"),
        ("kernel = 9**9**9", "a power must be"),
        ("kernel = range(10**12)", "more than 1,000,000"),
        ("kernel = 3; batch = range(1, 9999); seed = range(9999)", "more than 1,000,000"),
        ("kernel = " + "-" * 99 + "3", "nests more than"),
    ],
)
def test_a_bad_sweep_names_its_cause(text, message):
    with pytest.raises(ConvlabError, match=re.escape(message)):
        convlab.cases(BASE + text)


def test_impossible_combinations_are_counted_and_explained():
    left_out = LeftOut()
    assert len(list(Sweep(BASE + "kernel = range(7, 12)").rows(left_out))) == 2
    assert left_out.count == 3
    assert "spans 9, the padded width is 8" in str(left_out)


def test_a_field_applies_to_the_operators_that_have_it():
    rows = convlab.cases("op = [conv, max_pool]; size = 8; kernel = 3; out_channels = [2, 4]")
    assert [(r.case.op, r.case.out_channels) for r in rows] == [
        ("conv", 2),
        ("conv", 4),
        ("max_pool", 1),
    ]


def test_a_flag_replaces_an_axis():
    rows = convlab.cases(BASE + "kernel = 3; dtype = [float32, float64]", dtype="float16,bfloat16")
    assert [row.settings.dtype for row in rows] == ["float16", "bfloat16"]


def test_helpers_stay_and_division_is_exact():
    (row,) = convlab.cases(BASE + "kernel = 3; p = 1/3; points = (0, p, -p)")
    assert (row.vars, row.case.points[2]) == ({"p": Fraction(1, 3)}, Fraction(-1, 3))


def test_an_edit_keeps_the_rest_of_the_text():
    text = "op = conv; ih = 8; size = ih  # square\nkernel = 3\n"
    edited = statements.drop_unused_helpers(statements.assign(text, 0, "size", "9"), 0)
    assert (
        statements.assign(edited, 0, "stride", "2")
        == "op = conv; size = 9  # square\nkernel = 3\nstride = 2\n"
    )


@pytest.mark.parametrize("name", presets())
def test_a_link_gives_the_same_rows_whatever_its_base(name):
    for sweep in (name, presets()[name]):
        url = convlab.link(sweep, base="https://lab.example/a/b", seed=[1, 2])
        assert convlab.cases(url) == convlab.cases(name, seed=[1, 2])


def test_a_link_is_readable():
    url = convlab.link("op = conv; k = 2; size = (8, k + 6); kernel = 3", dtype="float16")
    assert url == (
        "http://localhost:8501/sweep?v=1&sweep=op+=+conv;+k+=+2;+size+=+(8,+k+%2B+6);+kernel+=+3"
        "&dtype=float16"
    )


@given(st.dictionaries(st.sampled_from(["sweep", "x", "filter"]), st.text(max_size=900)))
def test_any_text_survives_a_link(params):
    assert read_link(Link("sweep", params).url()) == Link("sweep", params)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://a/sweep?v=2&sweep=x", "has version '2'"),
        ("http://a/sweep?v=1", "holds no sweep"),
        ("http://a/sweep?v=1&z=!!abcd", "damaged"),
        (Link("sweep", {"sweep": presets()["acl-winograd-output"]}).url()[:-40], "damaged"),
        (
            "http://a/sweep?z="
            + base64.urlsafe_b64encode(zlib.compress(b"sweep=" + b"a" * 5_000_000)).decode(),
            "unpacks to more than",
        ),
    ],
    ids=range(5),
)
def test_a_damaged_link_says_so(url, message):
    with pytest.raises(ConvlabError, match=message):
        convlab.cases(url)


def test_a_link_or_the_app_reads_no_file(tmp_path):
    (path := tmp_path / "secret.sweep").write_text(BASE + "kernel = 3")
    assert len(convlab.cases(str(path))) == 1
    for sweep in (from_text(str(path)), from_text(Link("sweep", {"sweep": str(path)}).url())):
        with pytest.raises(ConvlabError, match="is no preset"):
            list(sweep.rows())


@pytest.mark.parametrize(
    "text",
    [
        'op,size,kernel,channels\nconv,"(23, 24)",3,4\n',
        "\ufeffMy layers\r\n\r\nOp;Size;Kernel_Size;In Channels;\r\nCONV;23x24;3;4.0;\r\n;;;;\r\n",
        "op\tsize\tkernel\tchannels\tverdict\nconv\t[23, 24]\t3×3\t4\twrong",
        '{"op": "conv", "size": "23x24", "kernel_size": [3, 3], "channels": 4}\r\n\r\n',
        '[\n {"op": "conv",\n "size": [23, 24], "kernel": 3, "channels": 4, "output_shape": [1]}\n]',
    ],
)
def test_files_as_people_save_them(text, tmp_path):
    (path := tmp_path / "rows").write_bytes(text.encode())
    assert convlab.cases(path) == convlab.cases(
        "op = conv; size = (23, 24); kernel = 3; channels = 4"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("op,size,kernel,strides\nconv,8,3,2", "the column 'strides'"),
        ("op,size,kernel\nconv,(8,8),3", "line 2 has 4 cells under 3 headings"),
        ('{"op": "conv", "size": 8, "kernel": 3}\n{"op": ', "line 2 is not JSON"),
        (
            '{"op": "conv", "size": 8, "kernel": 3, "label": "\\ud800"}',
            "line 1: .* is not valid text",
        ),
        ('{"op": "conv", "size": 8, "kernel": NaN}', "line 1: kernel must be a whole number"),
        ("in_channels,kernel_size\n4,3", "line 2: a case needs an op"),
        ("op,size,kernel\nconv,8,3\nconv,8,three", "line 3: kernel must be a whole number"),
    ],
)
def test_a_bad_file_names_its_line(text, message):
    with pytest.raises(ConvlabError, match=message):
        convlab.cases(text)


PIECES = (
    *[
        "op",
        "size",
        "kernel",
        "padding",
        "points",
        "dtype",
        "seed",
        "label",
        "k",
        "where",
        "conv",
        "same",
        "true",
        "range",
        "min",
        "if",
        "else",
        "in",
        "not",
    ],
    *[
        "=",
        "=",
        "=",
        ";",
        ",",
        "(",
        ")",
        "[",
        "]",
        "{",
        "}",
        ":",
        "+",
        "-",
        "*",
        "/",
        "//",
        "%",
        "**",
        "<",
        "==",
        '"',
        "'",
        "#",
        "\\",
        "0",
        "1",
        "3",
        "1e9",
        "0.5",
        "---",
        "x",
    ],
    *(
        "\n",
        " ",
        "\0",
        "op=conv;size=8;kernel=3;",
        "op,size,kernel\nconv,8,3",
        '{"op":"conv","size":',
        "http://a/?v=1&sweep=",
    ),
)


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(PIECES), max_size=14), st.sampled_from(["", " "]))
def test_any_text_gives_rows_or_one_message(pieces, gap):
    try:
        assert list(from_text(gap.join(pieces)).rows())
    except ConvlabError as error:
        assert str(error)
