"""Judges one call of a convolution, a pooling or a linear layer on its own tensors."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from convlab.findings.kinds import Remark
from convlab.judge.compare import judge_user_tensors
from convlab.judge.verdict import WORST_FIRST, Judgement
from convlab.networks.network import Judged
from convlab.problem.case import Case
from convlab.problem.row import Row
from convlab.problem.settings import Settings
from convlab.reference.workspace import HOST, Array


def judged(
    case: Case,
    settings: Settings,
    tensors: dict[str, Array],
    got: tuple[Array, Array],
    quant: Any = None,
) -> Judged | None:
    """Returns None if an input has overflowed already, since any result may then follow."""
    if not all(np.isfinite(HOST.peek(tensor)).all() for tensor in tensors.values()):
        return None
    judgement, run = judge_user_tensors(case, settings, got, tensors, quant)
    findings = tuple(one for one in judgement.findings if one.kind is not Remark.SINGLE_RESULT)
    return Judged(replace(judgement, findings=findings), Row(case, settings).text, run)


def judged_linear(
    settings: Settings,
    tensors: dict[str, Array],
    got: Array,
    quant: Any = None,
    activation: str = "none",
) -> Judged | None:
    """Judges x · weightᵀ + bias as a convolution with one tap, whose batch is all the rows of x."""
    x, weight = tensors["x"], tensors["weight"]
    (features, channels), rows = weight.shape, prod(x.shape[:-1])
    case = Case(
        "conv",
        batch=rows,
        channels=channels,
        out_channels=features,
        size=1,
        kernel=1,
        bias="bias" in tensors,
        activation=activation,
    )
    shaped = {name: tensors[name].reshape(shape) for name, shape in case.tensor_shapes().items()}
    found = judged(case, settings, shaped, (got.reshape(case.output_shape), None), quant)
    return found and found._replace(run=None)


def without_result(judgement: Judgement, case: Case, settings: Settings) -> Judged:
    return Judged(judgement, Row(case, settings).text)


def worst(found: list[Judged]) -> Judged | None:
    return min(found, key=lambda one: WORST_FIRST.index(one.judgement.verdict), default=None)
