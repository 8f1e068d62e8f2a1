"""Values of many solutions at a few places, without their errors: what the likelihood of measurements needs.

One compiled call serves a whole batch, at a hundredth of the cost of a filter and its check for each member.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ucde.filters.equations import Equations
from ucde.filters.kernels.dormand_prince import STAGES, solve_each
from ucde.filters.posterior import FilterPosterior
from ucde.filters.solver import Solver
from ucde.marginals import Array
from ucde.problems.crossings import has_crossings
from ucde.problems.initial import initial_states, state_terms
from ucde.problems.symbols import Term
from ucde.settings.solve import SolveSettings

STEP_SHARE, TIGHTEST = 0.03, 1e-14  # of the tolerance, for one step
FLOOR = 1e-6  # of a state's usual size: down to that it keeps its relative accuracy, as log-normal noise needs
STIFF = 30  # times the filter's steps, at which the filter is as quick
AGREEMENT = 100  # times the tolerance: a larger difference from the filter shows something that the steps miss


@dataclass(frozen=True)
class Batches:
    equations: Equations
    floors: Array
    tolerance: float
    most_steps: int

    @classmethod
    def like(cls, solver: Solver, central: FilterPosterior) -> Self | None:
        """None unless it reproduces this solution quickly, and the user has left the method of solving alone."""
        equations, problem, tolerance = solver.equations, solver.problem, solver.settings.tolerance
        chosen = solver.settings.model_dump(exclude={"tolerance", "seed", "max_steps"}).items()
        if not chosen <= SolveSettings().model_dump().items():
            return None
        if problem.start is None or not equations.is_explicit or has_crossings(problem):
            return None
        terms, mesh = state_terms(problem), central.path.mesh
        positions = np.linspace(problem.start, mesh[-1], 17)[1:]
        sizes = np.abs(central.derivatives(mesh[:, None], terms)).max(axis=0)
        sizes = np.maximum(sizes, FLOOR * sizes.max() or 1.0)
        floors = np.full(equations.top * equations.size, np.inf)  # the rest are integrals that nothing reads
        floors[list(map(equations.slot, terms))] = FLOOR * sizes
        step = max(STEP_SHARE * tolerance, TIGHTEST)
        trial = cls(equations, floors, step, STIFF * len(mesh))(positions, central.parameters[None], terms)[0]
        agrees = np.abs(trial - central.derivatives(positions[:, None], terms)) <= AGREEMENT * tolerance * sizes
        return cls(equations, floors, step, 2 * solver.settings.max_steps) if agrees.all() else None

    def __call__(self, positions: Array, parameters: Array, terms: Sequence[Term]) -> Array:
        """As (members, positions, terms), and NaN wherever the filter must be asked."""
        equations, problem = self.equations, self.equations.problem
        assert problem.start is not None
        slots = np.array(list(map(equations.slot, terms)))
        results = np.full((len(parameters), len(positions), len(terms)), np.nan)
        if slots.max() >= len(equations.inputs) or positions.min() < problem.start:
            return results
        states = np.zeros((len(parameters), len(self.floors)))
        states[:, list(map(equations.slot, state_terms(problem)))] = initial_states(problem, parameters)
        tape, slopes = equations.program.bind(parameters[0]), np.empty((STAGES, len(self.floors)))
        for rows in self._with_equal_breaks(parameters):
            stops = np.unique(np.r_[problem.start, positions, *equations.breaks(parameters[rows[0]])])
            stops = stops[(problem.start <= stops) & (stops <= positions.max())]
            found = np.full((len(rows), len(stops), len(terms)), np.nan)
            limits = self.floors, self.tolerance, self.most_steps
            solve_each(tape, parameters[rows], states[rows], stops, *limits, slots, slopes, found)
            results[rows] = found[:, stops.searchsorted(positions)]
        return results

    def _with_equal_breaks(self, parameters: Array) -> Array:
        timing, rows = parameters[:, self.equations.timing_parameters], np.arange(len(parameters))
        return rows[None] if (timing == timing[0]).all() else rows[:, None]
