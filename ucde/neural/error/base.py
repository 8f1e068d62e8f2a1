"""What an estimate of a first stage's error offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from ucde.posterior import State
from ucde.problems.symbols import Term


class Estimate(ABC):
    """Values at points are (points, unknowns)."""

    relative: float  # the L2 error of the worst unknown, over that unknown's size
    sizes: np.ndarray

    @abstractmethod
    def deviation_at(self, points: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def error_at(self, points: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def draws(self, points: np.ndarray, terms: Sequence[Term], scores: np.ndarray) -> np.ndarray | None:
        """Of the error's terms, as (draws, points, terms). None if it has not kept the signed error."""

    @property
    @abstractmethod
    def joins(self) -> list[np.ndarray]:
        """Along each variable, the edges of cells that resolve the solution."""

    @abstractmethod
    def state(self) -> State: ...
