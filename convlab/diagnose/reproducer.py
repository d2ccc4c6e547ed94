"""A failing case as a script that needs only NumPy, torch and the kernel. Pytest can run it too."""

import pprint
from math import prod
from typing import Any

import numpy as np

from convlab import reference
from convlab.formats import pytorch
from convlab.judge.budget import Budget, budget_for
from convlab.judge.trial import Inputs, Trial
from convlab.kernels.load import wanted_arguments
from convlab.kernels.source import Source
from convlab.problem.case import FIELDS
from convlab.problem.row import Row
from convlab.reference.workspace import HOST
from convlab.text.values import plain

MOST_ELEMENTS = 200_000

_HELPERS = '''

def fenced(values, channels_last):
    """A tensor inside a larger buffer of POISON, and that buffer."""
    values = torch.tensor(values, dtype=torch.float64).to(DEVICE, DTYPE)
    moved = channels_last and values.ndim > 2
    values = values.movedim(1, -1) if moved else values
    buffer = values.new_full((values.numel() + 2048,), POISON)
    inside = buffer[1024:-1024].view(values.shape).copy_(values).detach()
    return (inside.movedim(-1, 1) if moved else inside), buffer


def host(tensor):
    return torch.as_tensor(tensor).detach().cpu().double().numpy().copy()


def run(inputs=INPUTS):
    held = {name: fenced(values, name in CHANNELS_LAST) for name, values in inputs.items()}
    before = {name: host(buffer) for name, (_, buffer) in held.items()}
    given = dict(case=CASE, direction=DIRECTION, weight=None, bias=None, dy=None)
    given |= {name: tensor for name, (tensor, _) in held.items()}
    if "out" in ARGUMENTS:
        given["out"], fence = fenced(np.full(OUT_SHAPE, nan), "out" in CHANNELS_LAST)
    if LEAF:
        given[LEAF].requires_grad_()
    answer = kernel(**{name: given[name] for name in ARGUMENTS})
    got, indices = answer if isinstance(answer, tuple) else (answer, None)
    if "out" in ARGUMENTS:
        got, sides = given["out"], np.r_[host(fence[:1024]), host(fence[-1024:])]
        np.testing.assert_array_equal(sides, POISON, "it wrote outside out")
    if LEAF:
        (got,) = torch.autograd.grad(got, given[LEAF], given["dy"])
    for name, (_, buffer) in held.items():
        np.testing.assert_array_equal(host(buffer), before[name], f"it modified {name}")
    assert torch.as_tensor(got).dtype == DTYPE, f"the result is {got.dtype}"
    return host(got), indices


def test_kernel():
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = TF32
    expected, budget = np.array(EXPECTED), np.array(BUDGET)
    for _ in range(3):  # a result may change from run to run
        got, indices = run()
        assert got.shape == expected.shape, f"shape {got.shape}, not {expected.shape}"
        with np.errstate(invalid="ignore"):
            right = (abs(got - expected) <= budget) | (got == expected)
        for at in map(tuple, np.argwhere(~(right | np.isnan(got) & np.isnan(expected)))):
            where = list(map(int, at))
            raise AssertionError(f"{where} is {got[at]}, not {expected[at]} +- {budget[at]:.2g}")
'''
_INDICES = """        assert indices is not None, "the indices are missing"
        for index, allowed in zip(host(indices).ravel(), MAXIMA, strict=True):
            assert not allowed or index in allowed, f"index {index:.0f} is not among {allowed}"
"""
_TIES = """        sums = got.reshape(*got.shape[:2], -1).sum(2)
        np.testing.assert_allclose(sums, PLANE_SUMS, 0.1, 0.1, err_msg="a tie's gradient is not shared")
"""
_EARLIER_CALL = """
run(EARLIER_INPUTS)  # the kernel keeps something from this call, and uses it in later ones
"""
_MAIN = """

if __name__ == "__main__":
    test_kernel()
    print("passed")
"""
_SWITCHES = {
    "torch_native": "torch.backends.cudnn.enabled = torch.backends.mkldnn.enabled = False\n",
    "torch_tuned": "torch.backends.cudnn.benchmark = True\n",
}
_OWN_BACKEND = """import convlab
from convlab.kernels.call import Call
from convlab.backends._load import load


def kernel(x, weight, bias):
    (row,) = convlab.cases({text!r})
    return load({backend!r}).run(Call(row.case, row.settings, x, weight, bias))
"""


def _kernel(trial: Trial, source: Source | None) -> tuple[str, tuple[str, ...]]:
    """The lines that define `kernel`, and the arguments that it takes."""
    backend = trial.settings.backend
    if source is None and backend.startswith("torch"):
        code = pytorch.write(trial.case).removeprefix("import torch\n")
        return code + "\n\n" + _SWITCHES.get(backend, ""), tuple(trial.case.tensor_shapes())
    if source is None:
        text = Row(trial.case, trial.settings).text
        return _OWN_BACKEND.format(text=text, backend=backend), ("x", "weight", "bias")
    if source.text:
        code = source.text
    elif source.path:
        code = (
            f"import runpy\nimport sys\n\nsys.path.insert(0, {str(source.path.parent)!r})\n"
            f"kernel = runpy.run_path({str(source.path)!r})[{source.function!r}]\n"
        )
    else:
        code = f"from {source.module} import {source.function} as kernel\n"
    return code, wanted_arguments(source)


def _answer(trial: Trial, tensors: dict[str, np.ndarray], allowed: Budget) -> dict[str, Any]:
    case = trial.case
    want, budget = (np.zeros(case.result_shape(trial.direction)) for _ in range(2))
    with reference.quiet():
        for block in reference.blocks(case, trial.direction, tensors):
            want[block.index] = block.value
            if block.norm is not None:
                budget[block.index] = np.nan_to_num(
                    allowed.left_after_activation(block, block.value), posinf=0
                )
        facts: dict[str, Any] = {}
        if case.is_max and trial.direction != "forward":
            facts["PLANE_SUMS"] = want.reshape(*want.shape[:2], -1).sum(2)
            # Any share of a tie is right: the budget spans them all.
            for block in reference.blocks(case, trial.direction, tensors):
                if block.nearest:
                    low, high = (
                        block.nearest(np.full_like(block.value, end)) for end in (-1e300, 1e300)
                    )
                    want[block.index] = (low + high) / 2
                    budget[block.index] += (high - low) * (0.5 + allowed.per_value)
    if case.indices and trial.direction == "forward":
        facts["MAXIMA"] = [_maxima(trial, tensors["x"], want, at) for at in np.ndindex(want.shape)]
    # Three digits of a budget are enough, if they are rounded up.
    budget = np.vectorize(lambda value: float(f"{value * 1.005:.3g}"))(budget)
    return {"EXPECTED": want, "BUDGET": budget, **facts}


def _maxima(trial: Trial, x: np.ndarray, want: np.ndarray, at: tuple[int, ...]) -> list[int]:
    taps = [
        [p for p in a.window(o) if p in a.kept]
        for a, o in zip(trial.case.axes, at[2:], strict=True)
    ]
    places = np.arange(prod(trial.case.size)).reshape(trial.case.size)[np.ix_(*taps)].ravel()
    values = x[at[:2]].ravel()[places]
    return [int(place) for place in places[(values == want[at]) | np.isnan(values)]]


def _literal(name: str, value: Any) -> str:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    text = pprint.pformat(value, width=96 - len(name), compact=True, sort_dicts=False)
    return f"{name} = " + text.replace("\n", "\n" + " " * (len(name) + 3)) + "\n"


def reproducer(
    trial: Trial, inputs: Inputs, source: Source | None, earlier: Inputs | None = None
) -> str | None:
    """None for a case too large to write out. The script calls the kernel on `earlier` first."""
    case, settings, direction = trial.case, trial.settings, trial.direction
    if sum(map(prod, [*case.tensor_shapes(direction).values(), case.output_shape])) > MOST_ELEMENTS:
        return None
    code, arguments = _kernel(trial, source)
    tensors = {role: HOST.read(tensor) for role, tensor in inputs.tensors.items()}
    derived = ("rank", "input_shape", "weight_shape", "output_shape", "output_size")
    fields = {name: getattr(case, name) for name in (*FIELDS, *derived)} | {
        "points": plain(case.points)
    }
    leaf = (
        None
        if "dy" in arguments
        else {"backward_data": "x", "backward_weight": "weight"}.get(direction)
    )
    laid_out = (
        [*tensors, "out"][case.op == "winograd_output" :]
        if settings.layout == "channels_last"
        else []
    )
    facts = {
        "DEVICE": str(trial.device),
        "TF32": settings.dtype == "tf32",
        "DIRECTION": direction,
        "ARGUMENTS": arguments,
        "LEAF": leaf,
        "CHANNELS_LAST": laid_out,
        "POISON": np.inf if case.is_max else np.nan,
        "OUT_SHAPE": case.result_shape("forward" if leaf else direction),
        "INPUTS": {role: tensor.tolist() for role, tensor in tensors.items()},
        **_answer(trial, tensors, budget_for(case, settings, inputs.drawn_from)),
    }
    if earlier:
        facts["EARLIER_INPUTS"] = {role: one.tolist() for role, one in earlier.tensors.items()}
    text = Row(case, Row.of(case.brief() | vars(settings) | {"backend": "torch"}).settings).text
    return "".join(
        [
            f"# The smallest failing case that convlab found. Run this file, or hand it to pytest.\n# {text}\n",
            "from math import inf, nan\nfrom types import SimpleNamespace\n\nimport numpy as np\nimport torch\n",
            code,
            f"\nDTYPE = {trial.dtype}\n",
            _literal("FIELDS", fields),
            "CASE = SimpleNamespace(**FIELDS)\n",
            *(_literal(name, value) for name, value in facts.items()),
            _HELPERS,
            _INDICES * ("MAXIMA" in facts),
            _TIES * ("PLANE_SUMS" in facts),
            f"\n{_EARLIER_CALL}" if earlier else "",
            _MAIN,
        ]
    )
