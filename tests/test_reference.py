import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import loops, torch_float64
from strategies import cases, runs, tensors_for

from convlab import Case, reference
from convlab.reference.workspace import Workspace, on_torch

chunks = st.sampled_from([1, 7, 60, 1 << 16])
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-11, atol=1e-10, strict=True)


@settings(max_examples=200)
@given(cases(largest=6), chunks)
def test_forward_equals_nested_loops(case, chunk):
    tensors = tensors_for(case)
    close(reference.assembled(case, "forward", tensors, Workspace(chunk)), loops(case, **tensors))


@settings(max_examples=800)
@given(runs(), chunks)
def test_every_direction_equals_torch_in_float64(run, chunk):
    tensors = tensors_for(*run)
    close(reference.assembled(*run, tensors, Workspace(chunk)), torch_float64(*run, **tensors))


@settings(max_examples=100)
@given(cases(largest=6))
def test_nan_and_infinity_reach_only_their_windows(case):
    tensors = tensors_for(case)
    flat = tensors["x"].reshape(-1)
    flat[0], flat[flat.size // 2], flat[-1] = np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        close(reference.assembled(case, "forward", tensors), loops(case, **tensors))


@settings(max_examples=100)
@given(cases(ops=["max_pool", "adaptive_max_pool"]), chunks)
def test_a_tie_sends_the_gradient_to_the_first_maximum(case, chunk):
    tensors = tensors_for(case, "backward_data")
    tensors["x"] = tensors["x"].round()
    ours = reference.assembled(case, "backward_data", tensors, Workspace(chunk))
    close(ours, torch_float64(case, "backward_data", **tensors))


def _values_and_norms(run, tensors, ws):
    found = np.zeros((2, *run[0].result_shape(run[1])))
    with reference.quiet():
        for block in reference.blocks(*run, tensors, ws):
            found[0][block.index] = ws.to_host(block.value)
            if block.norm is not None:
                found[1][block.index] = ws.to_host(block.norm())
    return found


@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=200)
@given(runs(), chunks)
def test_on_a_torch_device_it_equals_numpy_however_it_is_cut(device, run, chunk):
    tensors = tensors_for(*run)
    on_device = {name: torch.tensor(t, device=device) for name, t in tensors.items()}
    theirs = _values_and_norms(run, tensors, Workspace())
    close(_values_and_norms(run, on_device, on_torch(device, chunk)), theirs)


@pytest.mark.parametrize("op", ["max_pool", "avg_pool"])
@pytest.mark.parametrize("direction", ["forward", "backward_data"])
def test_windows_much_longer_than_the_output(op, direction):
    case = Case(op=op, size=(60, 70), kernel=(29, 68), stride=3, dilation=(2, 1), padding=2)
    tensors = tensors_for(case, direction)
    close(reference.assembled(case, direction, tensors), torch_float64(case, direction, **tensors))


@pytest.mark.parametrize("chunk", [60, 1 << 17])
@pytest.mark.parametrize("count_pad", [False, True])
@pytest.mark.parametrize("size", [(40,), (9, 21), (6, 7, 19)])
def test_a_sliding_average_over_long_rows(size, count_pad, chunk):
    padding = [(2, -1), (0, 1), (3, 3)][-len(size) :]
    case = Case(
        op="avg_pool",
        channels=2,
        size=size,
        kernel=2,
        dilation=2,
        padding=padding,
        count_pad=count_pad,
    )
    x = tensors_for(case)["x"]
    values, norms = _values_and_norms((case, "forward"), {"x": x}, Workspace(chunk))
    close(values, loops(case, x=x))
    close(norms, loops(case, x=abs(x)))


@settings(max_examples=100)
@given(cases(ops=["conv"], largest=7), chunks)
def test_a_convolutions_norm_is_that_of_its_window_times_that_of_its_filter(case, chunk):
    case = case.linear_part.replace(channel_scale=False)
    tensors = tensors_for(case)
    x, weight = tensors["x"], tensors["weight"]
    windows = loops(case, x=x**2, weight=np.ones_like(weight))
    typical = (x**2).reshape(case.batch, case.groups, -1).mean(2) * (weight[0].size + 8)
    floor = np.repeat(typical, case.out_channels // case.groups, 1)
    filters = (weight**2).reshape(1, case.out_channels, -1).sum(2)
    spread = (..., *[None] * case.rank)
    norms = _values_and_norms((case, "forward"), tensors, Workspace(chunk))[1]
    close(norms, np.sqrt((windows + floor[spread]) * filters[spread]))


@pytest.mark.parametrize("chunk", [60, 1 << 17])
@pytest.mark.parametrize(
    "window",
    [
        {"size": (11, 9), "kernel": (5, 7), "padding": 2, "stride": (1, 2)},
        {"size": (12, 9), "kernel": 3, "dilation": (2, 3), "padding": 3, "pad_mode": "reflect"},
        {"size": (6, 5, 4), "kernel": 3, "padding": "same"},
    ],
)
def test_few_filters_to_a_group_with_nan_and_infinity(window, chunk):
    case = Case(op="conv", batch=2, channels=4, groups=2, **window)
    tensors = tensors_for(case)
    tensors["x"].flat[[0, 77, -1]] = np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        close(
            reference.assembled(case, "forward", tensors, Workspace(chunk)), loops(case, **tensors)
        )
