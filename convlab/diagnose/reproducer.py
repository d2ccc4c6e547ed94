"""Writes a failing case as a script, for Python or pytest, that needs only NumPy, torch and the kernel."""

import inspect
import pprint
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from convlab import reference
from convlab.formats import pytorch
from convlab.judge.budget import Budget, stored
from convlab.judge.inputs import Inputs
from convlab.judge.integers.grading import integer_run
from convlab.judge.trial import Trial
from convlab.kernels import arrays, fence
from convlab.kernels.execute import working_type
from convlab.kernels.layout import placement, torch_dtype
from convlab.kernels.load import setting_arguments, wanted_arguments
from convlab.kernels.source import Source
from convlab.problem.case import Case
from convlab.problem.fields import FIELDS
from convlab.problem.quantization import Quantization
from convlab.problem.row import Row
from convlab.problem.tensors import SHAPED_LIKE
from convlab.reference.workspace import HOST
from convlab.text.values import plain

_MOST_ELEMENTS = 200_000

_HELPERS = """

def host(tensor):
    return torch.as_tensor(tensor).detach().cpu().double().numpy().copy()


def quant():
    per_channel = [name for name, value in QUANT.items() if isinstance(value, list)]
    tensors = {name: torch.tensor(QUANT[name], device=DEVICE) for name in per_channel}
    return SimpleNamespace(**QUANT | tensors) if QUANT else None


def run(inputs=INPUTS, poison=POISON):
    exact = {name: torch.tensor(inputs[name], dtype=torch.float64) for name in inputs}
    exact = {name: tensor.to(DEVICE, DTYPES[name]) for name, tensor in exact.items()}
    fenced = {name: Fenced(SHAPES[name], *PLACES[name], DTYPES[name], DEVICE) for name in SHAPES}
    given = dict(SETTINGS, case=CASE, quant=quant(), out=fenced["out"].as_output().tensor)
    given |= {name: fenced[name].as_input(exact[name], poison[name]).tensor for name in exact}
    if LEAF:
        given[LEAF].requires_grad_()
    answer = call_kernel(kernel, {name: given.get(name) for name in ARGUMENTS})
    got, indices = answer if isinstance(answer, tuple) else (answer, None)
    if "out" in ARGUMENTS:
        got = given["out"]
    if LEAF:
        (got,) = torch.autograd.grad(got, given[LEAF], given["dy"])
    for name in fenced:
        assert name == "out" or same_bits(given[name], exact[name]), f"it modified {name}"
        assert not fenced[name].written_outside().any(), f"it wrote outside {name}"
        assert not fenced[name].written_in_gaps(), f"it wrote between the rows of {name}"
    if CONVERTS:
        got = got.to(DTYPES["out"])
    assert torch.as_tensor(got).dtype == DTYPES["out"], f"the result is {got.dtype}"
    return host(got), indices


def test_kernel():
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = TF32
    expected, budget = np.array(EXPECTED), np.array(BUDGET)
    for poison in (POISON, dict.fromkeys(POISON, 0), POISON):  # a result may change from run to run
        got, indices = run(poison=poison)
        assert got.shape == expected.shape, f"shape {got.shape}, not {expected.shape}"
        with np.errstate(invalid="ignore"):
            right = (abs(got - expected) <= budget) | (got == expected)
        for at in map(tuple, np.argwhere(~(right | np.isnan(got) & np.isnan(expected)))):
            where = list(map(int, at))
            raise AssertionError(f"{where} is {got[at]}, not {expected[at]} +- {budget[at]:.2g}")
"""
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
_BUILT_IN_BACKEND = """import convlab
from convlab.kernels.call import Call
from convlab.backends._load import load
from convlab.judge.integers.given import checked_quantization


def kernel(**tensors):
    (row,) = convlab.cases({text!r})
    quant = checked_quantization(row.case, row.settings, QUANT) if QUANT else None
    call = Call(row.case, row.settings, tensors, quant=quant)
    return load({backend!r}).for_settings(row.settings).run(call)
"""


def _kernel(trial: Trial, source: Source | None) -> tuple[str, tuple[str, ...]]:
    """Returns the lines that define `kernel`, and the arguments that it takes."""
    case, backend = trial.case, trial.settings.backend
    if source is None:
        if backend.startswith("torch") and not trial.settings.is_quantized:
            code = pytorch.write(case).removeprefix("import torch\n")
            code += "\n\n" + _SWITCHES.get(backend, "")
        else:
            code = _BUILT_IN_BACKEND.format(text=Row(case, trial.settings).text, backend=backend)
        return code, tuple(case.tensor_shapes())
    if source.program:
        code = f"from convlab.kernels.c.program import Program\n\nkernel = Program(*{source.program!r})\n"
    elif source.text:
        code = source.text
    elif source.path:
        code = (
            f"import runpy\nimport sys\n\nsys.path.insert(0, {str(source.path.parent)!r})\n"
            f"kernel = runpy.run_path({str(source.path)!r})[{source.function!r}]\n"
        )
    else:
        code = f"from {source.module} import {source.function} as kernel\n"
    return code, wanted_arguments(source, case, trial.settings)


def _expectations(trial: Trial, tensors: dict[str, np.ndarray], allowed: Budget) -> dict[str, Any]:
    """Returns the script's constants that say what the kernel should give."""
    case, direction = trial.case, trial.direction
    want, budget = np.zeros((2, *case.result_shape(direction)))
    with reference.quiet():
        for block in reference.blocks(case, direction, tensors):
            want[block.index] = block.value
            if block.norm is None:
                want[block.index] = stored(HOST, block.value, trial.settings.result_format)
            else:
                left = allowed.left_after_activation(block, block.value)
                budget[block.index] = np.nan_to_num(left, posinf=0)
        constants: dict[str, Any] = {}
        if not case.operator.is_linear and direction != "forward":
            if case.operator.selects_largest:
                constants["PLANE_SUMS"] = want.reshape(*want.shape[:2], -1).sum(2)
            # Any share of a tie is correct: the budget spans them all.
            for block in reference.blocks(case, direction, tensors):
                if block.nearest:
                    ends = (np.full_like(block.value, end) for end in (-1e300, 1e300))
                    low, high = map(block.nearest, ends)
                    want[block.index] = (low + high) / 2
                    budget[block.index] += (high - low) * (0.5 + allowed.per_value)
    if direction == "forward":
        constants |= _valid_maxima(case, tensors)
    # Three digits of a budget are enough, if they are rounded up.
    budget = np.vectorize(lambda value: float(f"{value * 1.005:.3g}"))(budget)
    return {"EXPECTED": want, "BUDGET": budget, **constants}


def _integer_expectations(
    trial: Trial, tensors: dict[str, np.ndarray], quant: Quantization
) -> dict[str, Any]:
    """Returns the middle of the integers that each output may be, and half of their range."""
    case = trial.case
    low, high = np.zeros((2, *case.output_shape))
    run = integer_run(case, trial.settings, quant, tensors, (low, None))
    with reference.quiet():
        for block in run.reference():
            _, low[block.index], high[block.index] = run.steps.allowed_in(block)
    constants: dict[str, Any] = {"EXPECTED": (low + high) / 2, "BUDGET": (high - low) / 2}
    return constants | _valid_maxima(case, tensors)


def _valid_maxima(case: Case, tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    if not case.indices:
        return {}
    x, maxima = tensors["x"], reference.assembled(case, "forward", tensors)
    return {"MAXIMA": [_valid_indices(case, x, maxima, at) for at in np.ndindex(maxima.shape)]}


def _valid_indices(case: Case, x: np.ndarray, want: np.ndarray, at: tuple[int, ...]) -> list[int]:
    """Lists the indices that a kernel may give for the maximum `want[at]`."""
    axes = zip(case.axes, at[2:], strict=True)
    taps = [[p for p in axis.window(out) if p in axis.kept] for axis, out in axes]
    places = np.arange(prod(case.size)).reshape(case.size)[np.ix_(*taps)].ravel()
    values = x[at[:2]].ravel()[places]
    return [int(place) for place in places[(values == want[at]) | np.isnan(values)]]


def _literal(name: str, value: Any) -> str:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    text = pprint.pformat(value, width=96 - len(name), compact=True, sort_dicts=False)
    return f"{name} = " + text.replace("\n", "\n" + " " * (len(name) + 3)) + "\n"


def reproducer(
    trial: Trial, inputs: Inputs, source: Source | None, earlier: Inputs | None = None
) -> str | None:
    """Returns the script, which calls the kernel on `earlier` first, or None if it is too long."""
    case, settings, direction = trial.case, trial.settings, trial.direction
    shapes = [*case.tensor_shapes(direction).values(), case.output_shape]
    if sum(map(prod, shapes)) > _MOST_ELEMENTS:
        return None
    code, arguments = _kernel(trial, source)
    tensors = {operand: HOST.read(tensor) for operand, tensor in inputs.tensors.items()}
    derived = ("rank", "input_shape", "weight_shape", "output_shape", "output_size")
    fields = {name: getattr(case, name) for name in (*FIELDS, *derived)}
    fields["points"] = plain(case.points)
    leaf = None if "dy" in arguments or direction == "forward" else SHAPED_LIKE[direction]
    out = case.result(replace(settings, direction="forward") if leaf else settings)
    specs = trial.inputs.specs | {"out": out}
    wide = working_type(settings) if trial.kernel.has_one_type else None
    if inputs.quant:
        quant = {
            n: np.asarray(v).tolist() for n, v in inputs.quant.for_kernel(case.activation).items()
        }
        expectations = _integer_expectations(trial, tensors, inputs.quant)
    else:
        budget = trial.references.budget(inputs.drawn_from, tensors, HOST)
        quant, expectations = {}, _expectations(trial, tensors, budget)
    constants = {
        "DEVICE": str(trial.device),
        "TF32": settings.dtype == "tf32",
        "SETTINGS": setting_arguments(settings),
        "CONVERTS": bool(wide),
        "ARGUMENTS": arguments,
        "LEAF": leaf,
        "SHAPES": {name: spec.shape for name, spec in specs.items()},
        "PLACES": {name: placement(spec, settings) for name, spec in specs.items()},
        "DTYPES": {name: wide or torch_dtype(spec) for name, spec in specs.items()}
        | {"out": torch_dtype(out)},
        "POISON": {name: spec.poison for name, spec in trial.inputs.specs.items()},
        "QUANT": quant,
        "INPUTS": {operand: tensor.tolist() for operand, tensor in inputs.tensors.items()},
        **expectations,
    }
    if earlier:
        constants["EARLIER_INPUTS"] = {
            operand: one.tolist() for operand, one in earlier.tensors.items()
        }
    text = Row(case, Row.of(case.brief() | vars(settings) | {"backend": "torch"}).settings).text
    parts = [
        f"# The smallest failing case that convlab found. Run this file, or hand it to pytest.\n# {text}\n",
        "from math import inf, nan\nfrom types import SimpleNamespace\n\nimport numpy as np\nimport torch\n",
        code + "\n",
        _literal("FIELDS", fields),
        "CASE = SimpleNamespace(**FIELDS)\n",
        *(_literal(name, value) for name, value in constants.items()),
        # The script gets the source of convlab's guards and conversions, without their docstrings.
        *("\n" + inspect.getsource(one).split('"""\n', 1)[1] for one in (fence, arrays)),
        _HELPERS,
        _INDICES if "MAXIMA" in constants else "",
        _TIES if "PLANE_SUMS" in constants else "",
        f"\n{_EARLIER_CALL}" if earlier else "",
        _MAIN,
    ]
    return "".join(parts)
