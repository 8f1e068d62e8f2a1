"""What the posteriors built around one first stage share."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ucde.functions import Functions, NoFunctions
from ucde.marginals import Array, Marginals, Samples
from ucde.neural.model import Model
from ucde.neural.training import saved_model
from ucde.posterior import Posterior, State
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term
from ucde.uncertainty.differences import differences

CELLS_PER_WINDOW = 16
DRAWS = 256


@dataclass(eq=False)
class SecondStage(Posterior):
    """A subclass adds fields: plain values, tensors, or lists and dicts of those. They save themselves."""

    kind = "outside"

    solution: Model

    def __post_init__(self) -> None:
        self.problem = self.solution.problem

    def first_stage(self, points: Array) -> Array:
        return self.solution.values(points)

    def marginals(self, points: Array) -> Marginals:
        """Those of drawn functions, unless a subclass knows better."""
        return Samples(self.draws(points, DRAWS, 0))

    def draws(self, points: Array, count: int, seed: int) -> Array:
        """The values of whole functions, as (count, points, unknowns). Each must be the same function in every call."""
        raise NoFunctions(self.kind)

    def functions(self, count: int, seed: int) -> Functions:
        """The first stage is the central function. Only the small departures from it are differenced."""
        lengths = np.median([np.abs(window.length) for window in self.solution.windows], axis=0)

        def departures(points: Array) -> Array:
            return self.draws(points, count, seed) - self.solution.values(points)

        def derivatives(points: Array, terms: Sequence[Term]) -> Array:
            first = self.solution.evaluate(points, terms).T[None]
            if not count:
                return first
            return np.concatenate([first, first + differences(departures, points, terms, self.problem.extent, lengths)])

        return Functions(derivatives, joins_of(self.solution), self.problem.parameter_values()[None])

    def state(self) -> State:
        added = {field.name: _plain(getattr(self, field.name)) for field in fields(self)[1:]}
        return {"solution": self.solution.state(), "fields": added}

    @classmethod
    def from_state(cls, problem: Problem, state: State) -> Self:
        added = {name: _tensors(value) for name, value in state["fields"].items()}
        return cls(saved_model(problem, state["solution"]), **added)


def joins_of(solution: Model) -> list[Array]:
    """Each window cut evenly, since a network turns a few times within one."""
    cuts = np.linspace(0, 1, CELLS_PER_WINDOW + 1)[:, None]
    return list(map(np.unique, np.concatenate([each.origin + cuts * each.length for each in solution.windows]).T))


def _plain(value: object) -> object:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.detach().cpu().numpy() if isinstance(value, Tensor) else value


def _tensors(value: object) -> object:
    if isinstance(value, list):
        return list(map(_tensors, value))
    if isinstance(value, dict):
        return {key: _tensors(item) for key, item in value.items()}
    return torch.tensor(value) if isinstance(value, np.ndarray) else value


def in_order(by_window: dict[int, Tensor]) -> list[Tensor]:
    """Copied out of their batch: BLAS rounds by memory alignment, and a reloaded run must give the same digits."""
    return [by_window[index].clone(memory_format=torch.contiguous_format) for index in range(len(by_window))]
