"""What the posteriors built around one first stage share."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ucde.marginals import Array, Marginals, Samples
from ucde.neural.solution import Solution
from ucde.posterior import Posterior, State
from ucde.problems.problem import Problem

DRAWS = 256


@dataclass(eq=False)
class SecondStage(Posterior):
    """A subclass adds fields: plain values, tensors, or lists and dicts of those. They save themselves."""

    kind = "outside"

    solution: Solution

    def __post_init__(self) -> None:
        self.problem = self.solution.problem

    def first_stage(self, points: Array) -> Array:
        return self.solution.values(points)

    def marginals(self, points: Array) -> Marginals:
        """Those of drawn functions, unless a subclass knows better."""
        return Samples(self.draws(points, DRAWS, 0))

    def state(self) -> State:
        added = {field.name: _plain(getattr(self, field.name)) for field in fields(self)[1:]}
        return {"solution": self.solution.state(), "fields": added}

    @classmethod
    def from_state(cls, problem: Problem, state: State) -> Self:
        added = {name: _tensors(value) for name, value in state["fields"].items()}
        return cls(Solution.from_state(problem, state["solution"]), **added)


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
