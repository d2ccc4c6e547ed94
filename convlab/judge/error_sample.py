"""Holds the errors of one run as flat arrays, for statistics. A large result is sampled."""

from dataclasses import dataclass
from functools import cached_property
from math import sqrt
from typing import NamedTuple

import numpy as np

from convlab import reference
from convlab.epilogues.activations import ceiling
from convlab.judge.budget import narrowed
from convlab.judge.evidence import Run
from convlab.judge.grading import BlockErrors
from convlab.problem.settings import DTYPES, Format
from convlab.reference.block import Block
from convlab.reference.workspace import HOST, Array

_MOST_ELEMENTS = 1 << 16


def rms(values: np.ndarray) -> float:
    return sqrt(np.mean(np.square(values))) if values.size else 0.0


class Level(NamedTuple):
    """The size of some errors, relative to their elements' typical size."""

    rms: float
    worst: float

    @classmethod
    def of(cls, errors: np.ndarray) -> "Level":
        return cls(rms(errors), float(abs(errors).max(initial=0)))


@dataclass(frozen=True)
class ErrorSample:
    places: np.ndarray
    """The index of each element, as (axis, element)."""
    got: np.ndarray
    want: np.ndarray
    budget: np.ndarray
    norm: np.ndarray
    terms: int

    @classmethod
    def of(cls, run: Run, places: np.ndarray | None = None) -> "ErrorSample":
        """Samples a run at `places`. By default it takes all, or a random choice and the worst."""
        places = _chosen_places(run) if places is None else places
        columns, ws = np.zeros((4, places.shape[1])), run.ws

        terms, flattens = run.case.terms_per_element(run.direction), ceiling(run.case) is not None

        def norm(block: Block) -> Array:
            """Where sigmoid or tanh is flat, the size of the terms hardly reaches the result."""
            assert block.norm
            norms, share = block.norm(), 1 / (16 * sqrt(terms))
            return (
                block.activated_error(norms * share, 0) / share
                if block.activated_error and flattens
                else norms
            )

        def collect(graded: BlockErrors) -> None:
            block = graded.block
            bounds = np.array([(part.start, part.stop) for part in block.index])
            inside = ((places >= bounds[:, :1]) & (places < bounds[:, 1:])).all(0)
            local = tuple(map(ws.constant, places[:, inside] - bounds[:, :1]))
            arrays = [graded.got, graded.want]
            if block.norm is not None:
                arrays += [run.budget.left_after_activation(block, graded.want), norm(block)]
            for column, array in zip(columns, arrays, strict=False):
                column[inside] = ws.to_host(array[local])

        run.grade(on_block=collect)
        # NaN and infinity have checks of their own.
        columns[:, ~np.isfinite(columns).all(0)] = 0
        return cls(places, *columns, terms)  # type: ignore[arg-type, call-arg]

    @cached_property
    def error(self) -> np.ndarray:
        return self.got - self.want

    @property
    def channels(self) -> np.ndarray:
        """Each element's place along the second axis. A result with one axis counts as one channel."""
        return self.places[1] if len(self.places) > 1 else 0 * self.places[0]

    @cached_property
    def scale(self) -> np.ndarray:
        """The size that rounding errors are in proportion to, even where the terms cancel.

        The channel's mean is added, since a transform or a running sum carries errors between
        neighbours.
        """
        size, channels = abs(self.want) + self.norm / sqrt(self.terms), self.channels
        means = np.bincount(channels, size) / np.maximum(np.bincount(channels), 1)
        return size + np.where(means > 0, means, size.mean() or abs(self.got).max() or 1)[channels]

    @cached_property
    def relative(self) -> np.ndarray:
        return self._over_scale(self.error)

    def excess(self, budgets: float = 1, allowance: float = 0) -> np.ndarray:
        """Returns the relative error that is left beyond some budgets and an absolute allowance."""
        return self._over_scale((abs(self.error) - budgets * self.budget - allowance).clip(min=0))

    def _over_scale(self, errors: np.ndarray) -> np.ndarray:
        """Divides errors by the scale, and clips them so that their squares stay finite."""
        with np.errstate(over="ignore"):
            return (errors / self.scale).clip(-1e100, 1e100)

    @cached_property
    def distinct(self) -> np.ndarray:
        """A mask of one element from each set of equal ones, since repeats add no information."""
        marks = np.zeros(len(self.want), bool)
        marks[np.unique(self.want + 1j * self.got, return_index=True)[1]] = True
        return marks

    @property
    def float32_drift(self) -> float:
        """The share by which a float32 running sum of equal terms can be off."""
        return self.terms * DTYPES["float32"].roundoff / 2

    def fits(self, kind: Format) -> bool:
        """Says whether a format holds every value of the result exactly."""
        with reference.quiet():
            return bool((narrowed(HOST, self.got, kind) == self.got).all() and self.got.any())

    @cached_property
    def count(self) -> int:
        return int(self.distinct.sum())


def _chosen_places(run: Run) -> np.ndarray:
    shape = tuple(run.values.shape)
    if run.size <= _MOST_ELEMENTS:
        return np.indices(shape).reshape(len(shape), -1)
    chosen = [np.random.default_rng(0).integers(run.size, size=_MOST_ELEMENTS)]

    def add_worst(graded: BlockErrors) -> None:
        for scores in (graded.error, graded.used):
            corner = [part.start for part in graded.block.index]
            at = np.add(run.ws.argmax_index(scores), corner)
            chosen.append(np.ravel_multi_index(tuple(at[:, None]), shape))

    run.grade(on_block=add_worst)
    return np.array(np.unravel_index(np.unique(np.concatenate(chosen)), shape))
