"""Whatever is typed gives a result or a `ConvlabError`. Sweep text and logs are fuzzed with their own tests."""

import json
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from convlab import Case, ConvlabError
from convlab.notebook.cells import read_notebook, write_notebook
from convlab.problem.fields import FIELDS
from convlab.problem.row import NAMES, RESULT_COLUMNS
from convlab.runner.result_files.diff import diff
from convlab.sweeps.sources import from_text
from convlab.views.lab import Lab
from convlab.views.registry import views

atoms = st.sampled_from(
    [0, 1, 2, 3, -1, 10**30, 1.5, True, None, "", "same", "SAME_UPPER", "conv", "x", "1/0", "2x2"]
)
junk = st.recursive(
    atoms,
    lambda inner: st.lists(inner, max_size=4) | st.fixed_dictionaries({"a": inner}),
    max_leaves=5,
)
ROW = {"op": "conv", "size": [8, 8], "kernel": 3}
LAYERS = [
    "Conv2D",
    "Conv2DTranspose",
    "DepthwiseConv2D",
    "MaxPooling2D",
    "Conv2d",
    "AvgPool2d",
    "AdaptiveAvgPool2d",
    "Conv",
    "ConvTranspose",
    "MaxPool",
]
KEYWORDS = [
    "strides",
    "padding",
    "output_padding",
    "kernel_shape",
    "pads",
    "auto_pad",
    "weight",
    "group",
    "output_shape",
    "stride",
    "activation",
]


@settings(max_examples=1000)
@given(st.dictionaries(st.sampled_from([*NAMES, "vars"]), junk, max_size=2))
def test_rows_with_any_values(changes):
    with suppress(ConvlabError):
        assert all(row.text and row.record() for row in from_text(json.dumps(ROW | changes)).rows())
    with suppress(ConvlabError):
        assert Case(
            **ROW | {name: value for name, value in changes.items() if name in FIELDS}
        ).output_shape


@settings(max_examples=1500)
@given(
    st.sampled_from(LAYERS),
    st.lists(st.just(3) | junk, max_size=3),
    st.dictionaries(st.sampled_from(KEYWORDS), junk, max_size=3),
)
def test_layers_with_any_arguments(name, args, named):
    words = [*map(repr, args), *(f"{key}={value!r}" for key, value in named.items())]
    with suppress(ConvlabError):
        assert views()["pitfalls"].draw({"layer": f"{name}({', '.join(words)})"}, LAB).body


@settings(max_examples=400)
@given(st.dictionaries(st.sampled_from([*RESULT_COLUMNS, "dtype", "backend"]), junk, max_size=2))
def test_result_files_with_any_values(changes):
    good = ROW | {"row": 0, "verdict": "exact"}
    with suppress(ConvlabError):
        assert list(
            diff(
                *(
                    (name, json.dumps(row).encode())
                    for name, row in (("a", good), ("b", good | changes))
                )
            ).summary()
        )


@given(st.text("%% viewtx:\n\\1", max_size=40))
def test_notebooks_with_any_text(text):
    with suppress(ConvlabError):
        cells = read_notebook("%% convlab notebook 1\n" + text)
        assert read_notebook(write_notebook(cells)) == cells


LAB = Lab(allow_slow=False)
TYPED = [
    "",
    "0",
    "1",
    "-1",
    "2x3",
    "1,1,1,1",
    "((1,2),)",
    "9" * 19,
    "true",
    "a",
    "1/0",
    "<b>",
    "op=conv",
    "size",
    "float16",
]


@settings(max_examples=400)
@given(
    st.sampled_from(
        [view for view in views().values() if view.name not in ("explain", "diagnosis", "causes")]
    ),
    st.data(),
)
def test_views_with_any_parameters(view, data):
    params = data.draw(
        st.dictionaries(st.sampled_from(view.names), st.sampled_from(TYPED), min_size=1, max_size=2)
    )
    with suppress(ConvlabError):
        assert view.draw({"sweep": "op = conv; size = (5, 5); kernel = 3"} | params, LAB)
