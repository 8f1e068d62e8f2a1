"""What a trained first stage offers, whatever its networks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ucde.functions import value_terms
from ucde.neural.domain.sampling import box_points
from ucde.neural.focus import Focus
from ucde.neural.models.jets import jet_of
from ucde.neural.models.tanh import TanhNetwork
from ucde.neural.scaling import rms
from ucde.neural.window import Enforcement, Window, whole_domain
from ucde.posterior import State
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term

FRAME_POINTS = 256


class Model(ABC):
    windows: Sequence[Any]  # its networks, each on a box: windows, or patches

    @property
    @abstractmethod
    def plan(self) -> Enforcement: ...

    @property
    @abstractmethod
    def focus(self) -> Focus: ...

    @property
    @abstractmethod
    def device(self) -> torch.device: ...

    @abstractmethod
    def evaluate(self, points: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
        """As (terms, points)."""

    @abstractmethod
    def owners(self, points: np.ndarray) -> np.ndarray:
        """The index of the window that holds each point."""

    @abstractmethod
    def state(self) -> State: ...

    @property
    def problem(self) -> Problem:
        return self.plan.problem

    def values(self, points: np.ndarray) -> np.ndarray:
        """As (points, unknowns)."""
        return self.evaluate(points, value_terms(self.problem)).T

    def split(self, points: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """The index of each window that holds any of the points, and those points' rows."""
        return grouped(self.owners(points))

    @cached_property
    def _frame(self) -> Window:
        """The whole domain, with outputs scaled by how far this solution is from the starting curve."""
        network = TanhNetwork((len(self.problem.inputs), len(self.problem.unknowns)))
        weights = torch.zeros(network.size, dtype=torch.float64, device=self.device)
        whole = replace(whole_domain(self.plan, self.focus), network=network, weights=weights)
        points = box_points(whole, FRAME_POINTS, np.random.default_rng(0))
        departure = rms(self.values(points).T - whole.lift(points, whole.value_terms))
        return replace(whole, scales=departure) if self.plan.scaling else whole

    def enforced(self, points: np.ndarray) -> Callable[[Callable[[Tensor], Tensor]], Tensor]:
        """Turns any network on the whole domain into values (points, unknowns) that meet the conditions."""
        stencil = self._frame.stencil(points, self._frame.value_terms)

        def values(network: Callable[[Tensor], Tensor]) -> Tensor:
            part = stencil.linear_part(lambda reading: jet_of(network, reading.inputs, reading.streams))
            return (stencil.offset + part).T

        return values


def grouped(owners: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each owner, with its rows."""
    rows = np.argsort(owners, kind="stable")
    for group in np.split(rows, np.flatnonzero(np.diff(owners[rows])) + 1) if len(rows) else ():
        yield int(owners[group[0]]), group
