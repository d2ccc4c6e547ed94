"""Makes runs, and the expected result, of a user's own quantized tensors."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from convlab.judge.integers.given import biases, checked_quantization, integer_tensor
from convlab.judge.integers.grading import IntegerRun, integer_run
from convlab.problem.case import Case
from convlab.problem.settings import Settings
from convlab.reference.block import Tensors
from convlab.reference.workspace import Array


def integer_runs(
    case: Case,
    settings: Settings,
    tensors: Tensors,
    quant: Any,
    values: Array,
    indices: Array = None,
) -> Iterator[IntegerRun]:
    """Yields a run for each way in which a kernel may have read the bias."""
    quant = checked_quantization(case, settings, quant)
    factors = {
        name: integer_tensor(name, tensors[name], settings.operand_format(name))
        for name in case.operator.factors("forward")
    }
    result = integer_tensor("got", values, settings.result_format), indices
    for bias in biases(tensors["bias"], quant, settings) if case.bias else [None]:
        yield integer_run(
            case, settings, quant, factors | ({"bias": bias} if case.bias else {}), result
        )


def expected_integers(case: Case, settings: Settings, tensors: Tensors, quant: Any) -> Array:
    """Returns the outputs of the row's scheme, or else the nearest integers with ties to even."""
    result = np.zeros(case.output_shape, settings.result_format.storage)
    run = next(integer_runs(case, settings, tensors, quant, result))
    for block in run.reference():
        result[block.index] = run.steps.allowed_in(block).want
    return result
