"""The work that the Network page hands to a worker: an audit, and one layer's feature maps."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np

from convlab import reference
from convlab.judge.budget import Budget
from convlab.judge.evidence import Run
from convlab.judge.grading import BlockErrors, ErrorStats, OnBlock
from convlab.judge.verdict import Judgement
from convlab.networks.measure import measure
from convlab.networks.network import Network, ValueRange
from convlab.networks.result import Audit
from convlab.networks.subject import Subject
from convlab.problem.case import Case
from convlab.problem.row import Row
from convlab.problem.settings import DTYPES, Settings
from convlab.reference.block import Block
from convlab.reference.workspace import HOST
from convlab.text.errors import ConvlabError
from convlab.views.heatmap_data import Selection
from convlab.views.planes import JudgedResult, elements_of


@dataclass(frozen=True)
class NetworkRequest[T](ABC):
    subject: Subject
    example: str = ""
    """The variant of the built-in network that stands for the subject's model, if it has none."""

    def __call__(self) -> T | ConvlabError:
        subject = self.subject
        if subject.model is None:
            from convlab.networks.examples import example_network

            subject = replace(subject, model=example_network(self.example, subject.inputs[0]))
        try:
            with subject.opened() as network:
                return self.run(network)
        except ConvlabError as error:
            return ConvlabError(str(error))

    @abstractmethod
    def run(self, network: Network) -> T: ...


class WholeAudit(NetworkRequest[Audit]):
    def run(self, network: Network) -> Audit:
        return measure(network)


class FeatureMaps(NamedTuple):
    row: Row
    result: JudgedResult
    has_budget: bool

    @property
    def nbytes(self) -> int:
        return self.result.nbytes


class _Difference(Run):
    """A layer's output beside the true one, `x`. No budget applies, so only an overflow is marked."""

    def grade(
        self, budget: Budget | None = None, on_block: OnBlock = None, blocks: Iterable[Block] = ()
    ) -> ErrorStats:
        for block in self.reference():
            got, want = HOST.read(self.values, block.index), block.value
            with np.errstate(invalid="ignore"):
                error = np.where(
                    got == want, 0, np.nan_to_num(abs(got - want), nan=np.inf, posinf=np.inf)
                )
            if on_block:
                on_block(BlockErrors(block, got, want, error, np.where(np.isinf(error), np.inf, 0)))
        return ErrorStats()


def _as_planes(values: np.ndarray) -> np.ndarray:
    """Gives an output the 3 to 5 axes that a case has."""
    shape = (1,) * (3 - values.ndim) + values.shape
    return values.reshape(shape if len(shape) <= 5 else (prod(shape[:-4]), *shape[-4:]))


def _difference(got: np.ndarray, exact: np.ndarray, dtype: str) -> Run:
    tensors = {"x": _as_planes(exact)}
    batch, channels, *size = tensors["x"].shape
    case = Case("max_pool", batch=batch, channels=channels, size=size, kernel=1)
    settings = Settings(dtype=dtype if dtype in DTYPES else "float32")

    def blocks() -> Iterable[Block]:
        return reference.blocks(case, "forward", tensors)

    return _Difference(
        case, settings, HOST, Budget(0, 0, 0), tensors, _as_planes(got), None, blocks
    )


@dataclass(frozen=True, kw_only=True)
class LayerMaps(NetworkRequest[FeatureMaps]):
    layer: int
    is_alone: bool
    """Whether only this layer is narrow, or all of them."""
    selection: Selection | None
    """The planes to keep, or None for every element."""

    def run(self, network: Network) -> FeatureMaps:
        network.record()
        seen: dict[int, np.ndarray] = {}

        def observe(layer: int, values: np.ndarray, held: ValueRange) -> None:
            if layer == self.layer:
                seen[layer] = values.copy()

        network.run_narrow(observe)
        judged = None
        if self.is_alone:
            seen[self.layer], judged, *_ = network.run_alone(self.layer)
        exact = network.exact(self.layer)
        if self.layer not in seen or seen[self.layer].shape != exact.shape:
            raise ConvlabError("the narrow model does not compute this layer")
        if judged and judged.run:
            run, names = judged.run, None
        else:
            run = _difference(seen[self.layer], exact, network.type_name)
            names = network.wide_name, network.type_name
        judgement = judged.judgement if judged else Judgement("rounding")
        result = JudgedResult(
            judgement, run.settings, elements_of(run, self.selection), type_names=names
        )
        return FeatureMaps(Row(run.case, run.settings), result, not names)
