import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import cli, judge_text
from torch.nn import functional as F

import convlab
from convlab.judge.verdict import PASSING
from convlab.kernels.source import Source

EXAMPLES = Path(__file__).parents[1] / "examples"
CASE = "op = conv; batch = 2; channels = 3; size = (7, 9); kernel = 3; device = cpu"


def modifies(x, weight):
    y = F.conv2d(x, weight)
    x[0, 0, 0, 0] = 0
    return y


def leaves_a_gap(x, weight, out):
    out[..., :-1] = F.conv2d(x, weight)[..., :-1]


def writes_past_the_end(x, weight, out):
    out.copy_(F.conv2d(x, weight))
    out.as_strided((out.numel() + 2,), (1,))[-2:] = 0


def reads_past_the_end(x, weight):
    return F.conv2d(x, weight) + 0 * x.as_strided((x.numel() + 1,), (1,))[-1]


def races(x, weight):
    y = F.conv2d(x, weight)
    y.view(-1)[torch.randperm(y.numel())[:3]] = 0
    return y


def shuffles_its_sum(x, weight):
    order = torch.randperm(x.shape[1])
    return F.conv2d(x[:, order], weight[:, order])


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (modifies, "modified its input x"),
        (leaves_a_gap, "left 30 elements of out unwritten"),
        (writes_past_the_end, "wrote 2 elements past the end of out"),
        (reads_past_the_end, "reads outside its inputs"),
        (races, "changes from run to run"),
        (lambda x, weight: F.conv2d(x, weight)[0], "another shape"),
        (lambda x, weight: F.conv2d(x, weight).double(), "another dtype"),
        (lambda x: None, "returned NoneType"),
    ],
)
def test_a_guard_names_what_the_kernel_did(kernel, words):
    found = judge_text(CASE, kernel)
    assert (found.verdict, words in found.message) == ("wrong", True), found


def test_an_order_of_summing_that_changes_from_run_to_run_is_rounding():
    assert judge_text(CASE, shuffles_its_sum).verdict == "rounding"


def test_gradients_come_from_autograd_unless_the_kernel_takes_dy():
    def by_hand(case, x, weight, dy, direction):
        assert direction == "backward_data"
        return F.conv_transpose2d(dy, weight)

    def in_numpy(x, weight):
        return F.conv2d(torch.from_numpy(x.numpy()), weight).numpy()

    back = {"direction": "backward_data"}
    assert (
        judge_text(CASE, by_hand, **back).passed
        and judge_text(CASE, shuffles_its_sum, **back).passed
    )
    assert judge_text(CASE, in_numpy).passed
    assert convlab.run(CASE, backend=in_numpy, **back).counts == {"crashed": 1}


def test_assert_correct():
    convlab.assert_correct(shuffles_its_sum, CASE)
    with pytest.raises(AssertionError, match="imprecise"):
        convlab.assert_correct(lambda x, weight: F.conv2d(x, weight).half().float(), CASE)
    with pytest.raises(AssertionError, match="nothing could be checked"):
        convlab.assert_correct(f"{EXAMPLES / 'numpy_kernel.py'}:max_pool", CASE)
    with pytest.raises(convlab.ConvlabError, match="takes w, but"):
        convlab.assert_correct(lambda x, w: x, CASE)


def test_a_kernel_may_be_annotated_with_a_name_that_only_a_type_checker_imports(tmp_path):
    (tmp_path / "k.py").write_text(
        "import torch\ndef k(x: Tensor, weight: Tensor) -> Tensor: return torch.conv1d(x, weight)"
    )
    assert convlab.run("op = conv; size = 5; kernel = 3", backend=f"{tmp_path}/k.py:k").passed


def test_a_fault_that_shows_on_zeros_is_given_in_ordinary_budgets():
    found = judge_text(
        CASE + "; bias = true", lambda x, weight, bias: F.conv2d(x, weight, bias.flip(0))
    )
    # An error of about 1 is millions of float32's roundoffs.
    assert found.finding_name == "wrong_on_zeros" and found.budget_used > 100_000


def test_an_edited_file_is_picked_up(tmp_path):
    verdicts = []
    for scale in "12":
        (tmp_path / "k.py").write_text(
            f"import torch\ndef f(x, weight): return {scale} * torch.conv2d(x, weight)"
        )
        verdicts += [row["verdict"] for row in convlab.run(CASE, backend=f"{tmp_path / 'k.py'}:f")]
    assert verdicts == ["rounding", "wrong"]


def test_a_library_that_was_built_again_is_picked_up(tmp_path):
    (tmp_path / "k.py").write_text(
        "import pathlib, torch\n"
        "SCALE = int(pathlib.Path(__file__).with_name('scale.so').read_text())\n"
        "def f(x, weight): return SCALE * torch.conv2d(x, weight)"
    )
    name, verdicts, stamps = f"{tmp_path / 'k.py'}:f", [], set()
    for scale in "112":
        (tmp_path / "scale.so").write_text(scale)
        (tmp_path / "generated.c").write_text("the same each time")
        verdicts += [row["verdict"] for row in convlab.run(CASE, backend=name)]
        stamps.add(Source.named(name).files_hash())
    assert (verdicts, len(stamps)) == (["rounding", "rounding", "wrong"], 2)


def test_an_explanation_of_rows_that_pass_does_not_quote_one_that_was_declined():
    found = convlab.explain(
        "op = [max_pool, conv]; size = 8; kernel = 2; fill = ones", backend="im2col"
    )
    assert (found.verdict, found.message) == ("exact", None)


@pytest.mark.parametrize(
    ("kernel", "preset"),
    [
        ("torch_kernel.py:conv", "edge-cases-conv"),
        ("numpy_kernel.py:max_pool", "edge-cases-max-pool"),
    ],
)
def test_the_examples_are_right(kernel, preset):
    counts = convlab.run(preset, backend=str(EXAMPLES / kernel), device="cpu").counts
    assert counts.pop("unsupported") < sum(counts.values()) and set(counts) <= set(PASSING)


@pytest.mark.cuda
def test_the_triton_example_is_right():
    pytest.importorskip("triton")
    convlab.assert_correct(
        str(EXAMPLES / "triton_kernel.py:depthwise"), "edge-cases-conv", device="cuda"
    )


def test_torch_passes_the_edge_cases():
    assert set(convlab.run("edge-cases").counts) <= set(PASSING)


@pytest.mark.parametrize(
    ("fault", "sweep", "where", "when", "cause"),
    [
        pytest.param(
            "partial_tile",
            "edge-cases-conv",
            "last partial tile along the width, with tiles of 4",
            "not a multiple of 4",
            "zeros",
            marks=pytest.mark.slow,
        ),
        (
            "channel_tail",
            "edge-cases-max-pool",
            "channel tail, past the last full block of 4",
            "channels is not a multiple of 4",
            "zeros",
        ),
        (
            "odd_stride",
            "edge-cases-avg-pool",
            "right border",
            "exactly when stride > 1 and the output width is odd",
            "neighbour",
        ),
        (
            "other_divisor",
            "edge-cases-avg-pool",
            "border, on every side",
            "exactly when padding > 0",
            "other divisor",
        ),
        (
            "zero_padding_max",
            "edge-cases-max-pool",
            "border",
            "exactly when padding > 0",
            "pads with zero",
        ),
        (
            "tile_seam",
            "op = conv; size = (6, 20); kernel = 3",
            "a period of 8",
            None,
            "last tap along the width",
        ),
        ("batch_stride", CASE, "last batch element", None, "first batch element's input"),
        ("flipped_kernel", CASE + "; dtype = bfloat16", "Everywhere", None, "flipped kernel"),
        ("flipped_kernel", CASE + "; direction = backward_weight", "", None, "flipped kernel"),
        (
            "input_channel_tail",
            CASE.replace("3;", "6;", 1),
            "Everywhere",
            None,
            "input channel tail",
        ),
        ("padding_side", CASE + "; padding = ((0, 1), 0)", "Everywhere", None, "other side"),
        ("no_dilation", CASE + "; dilation = 2", "Everywhere", None, "ignores the dilation"),
        (
            "no_bias",
            CASE + "; bias = [false, true]",
            "Everywhere",
            "bias is true",
            "ignores the bias",
        ),
        ("swapped_groups", CASE + "; groups = 3", "", None, "groups are swapped"),
        ("shifted", CASE, "Everywhere", None, "shifted by one along the width"),
        (
            "window_index",
            "op = max_pool; size = (9, 9); kernel = 3; indices = true",
            "",
            None,
            "within the window",
        ),
        ("half_sum", CASE, "Everywhere", None, "sums in float16"),
        ("tf32_inputs", CASE, "Everywhere", None, "behaves like TF32"),
    ],
)
def test_explain(fault, sweep, where, when, cause):
    found = convlab.explain(sweep, backend=f"fault_{fault}")
    assert where in found.where and cause in found.cause, found
    assert when in found.when if when else found.when is None, found
    (smallest,) = convlab.cases([found.smallest])
    assert np.prod(smallest.case.input_shape) <= 12
    assert convlab.run([found.smallest])[0]["verdict"] == found.verdict


def test_a_maximum_that_starts_from_the_smallest_positive_number_is_named():
    found = convlab.explain(
        "op = max_pool; size = (7, 9); kernel = 2; device = cpu",
        backend=lambda x: F.max_pool2d(x, 2, 1).clamp(min=2.0**-126),
    )
    assert "Its maximum starts from 1.175e-38" in found.cause


def test_scattered_errors_get_no_guess():
    def scattered(x, weight):
        y = F.conv2d(x, weight)
        return y + 3 * x[..., 1:-1, 1:-1] ** 2 * (
            torch.rand(y.shape, generator=torch.Generator().manual_seed(1)) < 0.1
        )

    found = convlab.explain(CASE, backend=scattered)
    assert (found.verdict, found.where, found.cause) == ("wrong", None, None)
    assert "No pattern found" in repr(found)


def run_without_convlab(script):
    code = f"import runpy, sys; sys.modules['convlab'] = None; runpy.run_path({str(script)!r}, run_name='__main__')"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("sweep", "faulty", "mended"),
    [
        (CASE, "F.conv2d(x, weight.flip(3))", "F.conv2d(x, weight)"),
        pytest.param(
            CASE + "; direction = backward_weight; dtype = bfloat16; layout = channels_last",
            "F.conv2d(x.flip(2), weight)",
            "F.conv2d(x, weight)",
            marks=pytest.mark.slow,
        ),
        (
            "op = max_pool; size = 9; kernel = 3; indices = true",
            "(y := F.max_pool1d(x, case.kernel, 1, return_indices=True))[0], y[1] * 0",
            "F.max_pool1d(x, case.kernel, 1, return_indices=True)",
        ),
    ],
)
def test_the_script_fails_until_the_kernel_is_mended(sweep, faulty, mended, tmp_path):
    kernel, script = tmp_path / "k.py", tmp_path / "test_smallest.py"
    text = "import torch.nn.functional as F\ndef f(case, x, weight):\n    return "
    kernel.write_text(text + faulty)
    done = cli("explain", sweep, "--backend", f"{kernel}:f", "--json", "--script", script)
    assert (
        done.returncode == 1
        and {"verdict", "where", "when", "cause", "smallest"} <= json.loads(done.stdout).keys()
    )
    assert "AssertionError" in run_without_convlab(script).stderr
    kernel.write_text(text + mended)
    assert run_without_convlab(script).stdout == "passed\n"


def test_the_script_carries_a_function_that_has_no_file_of_its_own(tmp_path):
    def local(x, weight):
        return 2 * F.conv2d(x, weight)

    found = convlab.explain(CASE, backend=local)
    (script := tmp_path / "s.py").write_text(found.script)
    assert (
        "times 2" in found.cause
        and "AssertionError: [0, 0, 0, 0] is" in run_without_convlab(script).stderr
    )


@pytest.mark.slow
def test_a_hunt_is_seeded_and_ends_in_a_shrunk_failure():
    hunts = [
        cli("hunt", "op = avg_pool", "--backend", "fault_ceil_overhang", "--count", 400, "--json")
        for _ in "12"
    ]
    assert hunts[0].returncode == 1 and hunts[0].stdout == hunts[1].stdout
    assert np.prod(json.loads(hunts[0].stdout)["smallest"]["size"]) <= 3
    clean = cli(
        "hunt", "op = avg_pool; ceil = false", "--backend", "fault_ceil_overhang", "--count", 50
    )
    assert clean.returncode == 0 and clean.stdout.startswith("50 rows")


@pytest.mark.slow
def test_dump_and_compare(tmp_path):
    sweep = CASE + "; dtype = [float32, bfloat16]; layout = [channels_first, channels_last]"
    folder = tmp_path / "dump"
    assert cli("dump", sweep, folder).returncode == 0
    assert "is not empty" in cli("dump", sweep, folder).stderr
    assert "4 crashed" in cli("compare", folder).stdout

    def answer(kernel):
        for place in folder.glob("*/*"):
            last = int(place.parent.name) % 2
            x, weight = (
                torch.from_numpy(np.load(place / f"{n}.npy")).movedim(-1, 1 if last else -1)
                for n in ("x", "weight")
            )
            np.save(place / "out.npy", kernel(x, weight).movedim(1, -1 if last else 1).numpy())
        cli("compare", folder, "--out", out := tmp_path / "out.jsonl")
        return [json.loads(line)["verdict"] for line in out.open()]

    assert set(answer(F.conv2d)) <= set(PASSING)
    assert answer(lambda x, w: F.conv2d(x, w).half().float())[:2] == ["imprecise"] * 2
    assert (
        answer(lambda x, w: F.conv2d(x, w * (torch.arange(27).view(3, 3, 3) != 4))) == ["wrong"] * 4
    )
    answer(F.conv2d)
    shutil.rmtree(folder / "0000" / "positive")
    assert "there is no out.npy in positive" in cli("compare", folder).stdout


def stores_overlaps(case, x, weight):
    y = x.new_zeros(case.output_shape)
    for i in range(x.shape[2]):
        y[..., 2 * i : 2 * i + 3] = torch.einsum("nc,ckt->nkt", x[..., i], weight)
    return y


@pytest.mark.parametrize(
    ("sweep", "kernel", "cause"),
    [
        (
            "op = conv_transpose; channels = 2; size = 9; kernel = 3; stride = 2",
            stores_overlaps,
            "stores where it should add",
        ),
        (CASE, lambda x, weight: F.conv2d(x, weight).cumsum(0), "wrong batch elements"),
        (
            CASE,
            lambda x, weight: F.conv2d(x, weight[torch.arange(len(weight)) % 2]),
            "indexes weight wrongly",
        ),
        (
            CASE + "; padding = 1",
            lambda case, x, weight: F.conv2d(F.pad(x, [case.padding[0][0]] * 4, value=2), weight),
            "pads with 2",
        ),
        (
            CASE + "; bias = true",
            lambda x, weight, bias: F.conv2d(x, weight, bias.roll(1)),
            "indexes the bias wrongly",
        ),
    ],
)
def test_a_fault_that_is_no_known_neighbour_is_read_off_the_kernel(sweep, kernel, cause):
    assert cause in convlab.explain(sweep, backend=kernel).cause


def test_a_rule_that_fits_a_small_sweep_by_chance_is_not_given():
    def wide(x, weight):
        y = F.conv1d(x, weight)
        return y * (y.shape[-1] <= 16)

    found = convlab.explain("op = conv; size = [14, 19, 21]; kernel = 3", backend=wide)
    assert "the output width > 16" in found.when


@pytest.mark.parametrize("fill", ["uniform", "ones", "integers"])
def test_a_maximum_through_half_precision_is_imprecise(fill):
    text = "op = max_pool; channels = 2; size = (9, 10); kernel = 2"
    assert (
        judge_text(text, lambda x: F.max_pool2d(x.half(), 2, 1).float(), fill=fill).verdict
        == "imprecise"
    )


def test_a_bare_assert_cannot_pass_by_mistake():
    case = convlab.Case(op="avg_pool", size=40, kernel=2)
    x = np.linspace(0, 1, 40).reshape(1, 1, 40)
    narrow = F.avg_pool1d(torch.tensor(x).half(), 2, 1)
    assert convlab.compare(case, narrow, x=x) and not convlab.compare(case, 0 * narrow, x=x)
    assert not convlab.run(CASE, backend="fault_last_tap")
    with pytest.raises(convlab.ConvlabError, match="must be a function"):
        convlab.assert_correct(None, CASE)


@pytest.mark.parametrize("direction", ["forward", "backward_data"])
@pytest.mark.parametrize("seed", range(4))
def test_a_long_window_that_reads_one_too_far_is_wrong_on_every_seed(direction, seed):
    def overlong(x):
        return torch.stack([x[..., :33].amax(2), x[..., 32:].amax(2)], 2)

    text = f"op = adaptive_max_pool; size = 64; out_size = 2; seed = {seed}"
    assert judge_text(text, overlong, direction=direction).verdict == "wrong"


def test_kernels_with_helpers_of_one_name_are_kept_apart(tmp_path):
    for folder, scale in (("old", 2), ("new", 1)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "aid.py").write_text(f"SCALE = {scale}")
        (tmp_path / folder / "k.py").write_text(
            "import torch, aid\ndef f(x, weight): return aid.SCALE * torch.conv2d(x, weight)"
        )
    rows = convlab.run(
        CASE, backend=[f"{tmp_path / folder / 'k.py'}:f" for folder in ("old", "new")]
    )
    assert [row.verdict for row in rows] == ["wrong", "rounding"]


def test_a_kernel_with_a_stale_cache_or_a_bad_first_call_is_wrong():
    cache, calls = {}, []

    def stale(x, weight):
        return F.conv2d(x, cache.setdefault("weight", weight.clone()))

    def cold(x, weight):
        calls.append(1)
        return F.conv2d(x, weight) * (len(calls) > 1)

    for kernel in (stale, cold):
        assert convlab.run(CASE, backend=["torch", kernel])[1].verdict == "wrong"


def test_a_failure_is_not_lost_when_the_kernel_then_declines_or_raises():
    def fickle(x, weight):
        if (x == x.round()).all():
            raise NotImplementedError
        return F.conv2d(x, weight) * 1.001

    assert judge_text(CASE, fickle).verdict == "wrong"
    (row,) = convlab.run(CASE, backend=lambda case: case.replace(kernel=99))
    assert row.verdict == "crashed" and "spans 99" in row.message


@pytest.mark.parametrize("direction", ["forward", "backward_data"])
@pytest.mark.parametrize(
    ("convert", "form"), [(torch.Tensor.to_sparse, "sparse_coo"), (lambda y: y.to("meta"), "meta")]
)
def test_a_result_that_is_not_dense_is_wrong(convert, form, direction):
    found = judge_text(CASE, lambda x, weight: convert(F.conv2d(x, weight)), direction=direction)
    assert (found.verdict, f"returned a {form} tensor" in found.message) == ("wrong", True), found


def test_only_the_kernels_own_call_can_decline():
    class Unreadable(torch.Tensor):
        def detach(self):
            raise NotImplementedError("no such operator")

    def kernel(x, weight):
        if x.shape[0] == 1:
            raise NotImplementedError("no batch of one")
        return F.conv2d(x, weight).as_subclass(Unreadable)

    rows = convlab.run(CASE.replace("batch = 2", "batch = [1, 2]"), backend=kernel)
    assert [row["verdict"] for row in rows] == ["unsupported", "crashed"]


@pytest.mark.parametrize("convert", [torch.Tensor.to_sparse, lambda tensor: tensor.to("meta")])
def test_compare_and_expected_refuse_a_tensor_that_is_not_dense(convert):
    (row,) = convlab.cases("op = max_pool; size = 4; kernel = 1")
    x = torch.ones(row.case.input_shape)
    with pytest.raises(convlab.ConvlabError, match=r"^got is a \w+ tensor: give a dense one"):
        convlab.compare(row.case, convert(x), x)
    with pytest.raises(convlab.ConvlabError, match=r"^x is a \w+ tensor: give a dense one"):
        convlab.expected(row.case, convert(x))


@pytest.mark.parametrize(
    ("roles", "settings"),
    [
        (("weight",), {}),
        (("weight",), {"dtype": "bfloat16", "fill": "normal"}),
        (("weight",), {"direction": "backward_data"}),
        (("bias",), {}),
        (("weight", "bias"), {}),
        (("x", "weight", "bias"), {}),
    ],
)
def test_a_kernel_that_keeps_inputs_of_an_earlier_call_is_told_so(roles, settings):
    kept = {}

    def kernel(x, weight, bias):
        given = {"x": x, "weight": weight, "bias": bias}
        given |= {role: kept.setdefault((role, x.dtype), given[role].clone()) for role in roles}
        return F.conv2d(*given.values())

    found = judge_text(CASE + "; bias = True", kernel, **settings)
    assert (found.verdict, found.finding_name) == ("wrong", "uses_earlier_call"), found
    assert found.findings[0].numbers["tensors"] == roles


@pytest.mark.parametrize(
    ("kernel", "fill"),
    [
        (lambda x, weight, bias: F.conv2d(x, weight, bias.clamp(-8, 8)), "uniform"),
        (lambda x, weight, bias: F.conv2d(x, weight.abs(), bias), "positive"),
        (lambda x, weight, bias: F.conv2d(x, torch.ones_like(weight), bias), "ones"),
    ],
)
def test_a_kernel_that_keeps_nothing_is_not_said_to(kernel, fill):
    found = judge_text(CASE + "; bias = True", kernel, fill=fill)
    assert found.verdict == "wrong" and found.finding_name != "uses_earlier_call", found


def test_explain_names_a_cache_and_its_script_fails_by_it(tmp_path):
    cache = {}

    def caches(x, weight):
        return F.conv2d(x, cache.setdefault(weight.shape, weight.clone()))

    found = convlab.explain(CASE, backend=caches)
    cause = "The kernel uses the weight of an earlier call."
    assert (found.message, found.cause, found.smallest_message) == (cause,) * 3
    assert (found.where, found.when) == (None, None)
    (script := tmp_path / "smallest.py").write_text(found.script)
    ran = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert ran.stderr.splitlines()[-1].startswith("AssertionError: [0, 0, 0, 0] is"), ran.stderr
