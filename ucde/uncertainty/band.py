"""The first stage's estimated error at any point, inside the domain or beyond it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache

import numpy as np

from ucde.errors import SolveError
from ucde.neural.domain.space import reachable
from ucde.neural.error.base import Estimate
from ucde.neural.error.estimate import carried_on, estimate_error, saved_estimate, serves_all_parameters
from ucde.neural.training import FirstStage
from ucde.posterior import State
from ucde.problems.problem import Box
from ucde.problems.symbols import Term

WIDENINGS = (1, 4)  # of the extent, in its own lengths on each side. Beyond them the band is infinite.


class ResidualBand:
    """The error is worked out on nested boxes when first needed, and each point reads the smallest that holds it."""

    def __init__(self, first: FirstStage, state: State | None = None) -> None:
        self.first, self.problem = first, first.solution.problem
        self._plain = {int(level): saved_estimate(first.solution, saved) for level, saved in (state or {}).items()}
        self.is_conditional = bool(self.problem.priors) and not serves_all_parameters(first.estimate)
        self._conditional: Callable[[int, tuple[float, ...]], Estimate | None] = lru_cache(512)(self._work_out)

    @cached_property
    def boxes(self) -> list[Box]:
        extent = self.problem.extent
        wider = [tuple((low - n * (high - low), high + n * (high - low)) for low, high in extent) for n in WIDENINGS]
        return list(dict.fromkeys(reachable(self.problem, box) for box in (self.problem.domain, extent, *wider)))

    def _work_out(self, level: int, uncertain: tuple[float, ...]) -> Estimate | None:
        try:
            if level and serves_all_parameters(self.first.estimate):
                return carried_on(self.first.estimate, self.boxes[level])
            return estimate_error(self.first.solution, self.boxes[level], np.array(uncertain))
        except SolveError:
            return None

    def estimate(self, level: int, uncertain: tuple[float, ...] = ()) -> Estimate | None:
        if uncertain:
            return self._conditional(level, uncertain)
        if level and level not in self._plain and (estimate := self._conditional(level, ())):
            self._plain[level] = estimate
        return self._plain.get(level) if level else self.first.estimate

    def prepare(self) -> None:
        """Work out the band on the whole extent now, so that it is saved with the run."""
        if not self.is_conditional:
            self.estimate(self.boxes.index(reachable(self.problem, self.problem.extent)))

    def _groups(self, points: np.ndarray) -> Iterator[tuple[tuple[int, tuple[float, ...]], Estimate, np.ndarray]]:
        """The level and parameters of each estimate that is needed, that estimate, and the rows that read it."""
        axes = len(self.problem.variables)
        waiting = np.ones(len(points), dtype=bool)
        for level, box in enumerate(self.boxes):
            low, high = np.transpose(box)
            slack = 1e-12 * (high - low)
            rows = np.flatnonzero(
                waiting & ((low - slack <= points[:, :axes]) & (points[:, :axes] <= high + slack)).all(axis=1)
            )
            waiting[rows] = False
            if not len(rows):
                continue
            values, group = np.empty((1, 0)), np.zeros(len(rows), dtype=int)
            if self.is_conditional:
                values, group = np.unique(points[rows, axes:], axis=0, return_inverse=True)
            for index, uncertain in enumerate(values):
                if estimate := self.estimate(level, tuple(uncertain)):
                    yield (level, tuple(uncertain)), estimate, rows[group == index]

    def deviation(self, points: np.ndarray) -> np.ndarray:
        """As (points, unknowns)."""
        result = np.full((len(points), len(self.problem.unknowns)), np.inf)
        for _, estimate, rows in self._groups(points):
            result[rows] = estimate.deviation_at(points[rows])
        return result

    @property
    def joins(self) -> list[np.ndarray]:
        return self.first.estimate.joins

    def errors(self, points: np.ndarray, terms: Sequence[Term], scores: np.ndarray) -> np.ndarray:
        """Draws of the error, as (draws, points, terms), and NaN where the band is infinite."""
        result = np.full((len(scores), len(points), len(terms)), np.nan)
        for key, estimate, rows in self._groups(points):
            draws = estimate.draws(points[rows], terms, scores)
            if draws is None and (again := self._conditional(*key)):
                draws = again.draws(points[rows], terms, scores)
            result[:, rows] = np.nan if draws is None else draws
        return result

    def state(self) -> State:
        return {str(level): estimate.state() for level, estimate in self._plain.items()}
