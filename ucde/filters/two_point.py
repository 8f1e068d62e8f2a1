"""Problems with conditions at several places: the iterated smoother, on a mesh adapted to the solution."""

import numpy as np
from numpy.polynomial import polynomial
from scipy.interpolate import make_interp_spline

from ucde.errors import SolveError
from ucde.filters.attempt import Attempt, Spread
from ucde.filters.chain import Chain
from ucde.filters.conditions import Conditions
from ucde.filters.iterated import Smoother, TooFine, units_of
from ucde.filters.meshes import at_nodes, spread_nodes, subdivided
from ucde.filters.path import Path
from ucde.filters.prior import factorials
from ucde.marginals import Array
from ucde.problems.compiled import evaluate
from ucde.settings.solve import SolveSettings

FIRST_STEPS = 24
RETRIES = (1, 4, 16, 64)  # times the first mesh, where the iteration fails on it
MAX_NODES = 50_000
ADAPTATIONS = 40
TIGHTEST = 1e-14


class TwoPoint:
    def __init__(
        self,
        conditions: Conditions,
        settings: SolveSettings,
        parameters: Array,
        ends: tuple[float, float],
        start: Path | None,
    ) -> None:
        self.conditions, self.equations, self.settings = conditions, conditions.equations, settings
        self.parameters, self.ends, self.start = parameters, ends, start
        self.tapes = self.equations.program.bind(parameters), conditions.program.bind(parameters)
        self.order = settings.order or max(min(self.equations.top + 5, 8), self.equations.top + 3)
        jumps, self.pulses = self.equations.breaks(parameters)
        places = np.setdiff1d(np.append(conditions.positions, ends), jumps)
        self.fixed = np.sort(np.concatenate([places, jumps, jumps]))
        self.evaluations = 0

    def first(self, tolerance: float) -> Attempt:
        tolerance = np.inf if self.settings.steps else max(tolerance * 3, TIGHTEST)
        for start, density in [(self.start, 1)] * (self.start is not None) + [(None, n) for n in RETRIES]:
            mesh = self._even_mesh((self.settings.steps or FIRST_STEPS) * density)
            if attempt := self._adapt(mesh, start or self._guess(mesh), tolerance):
                return attempt
            if self.settings.steps and start is None:
                break
        raise self._no_convergence()

    def finer(self, attempt: Attempt, gain: float) -> Attempt:
        path, rate = attempt.path, self.order - self.equations.top + 1
        tolerance = max(attempt.tolerance * max(gain, 0.2**rate), TIGHTEST)
        mesh = subdivided(path.mesh, 2 if rate > 2 else 4)
        if finer := self._adapt(mesh, path, tolerance, may_coarsen=False):
            return finer
        raise self._no_convergence()

    def repeat(self, path: Path, recipe: dict) -> Spread:
        smoother, states = self._smoother(path.mesh), self._states_on(path.mesh, path)
        chain = smoother.chain(states, smoother.linearise(states), smoother.sizes(states))
        return Spread([chain], self.equations.shifts)

    def _no_convergence(self) -> SolveError:
        return SolveError(
            "the iteration did not converge: the problem may have no solution, or none near the starting curve; "
            "give a `guess` of its shape in the problem file"
        )

    def _smoother(self, mesh: Array) -> Smoother:
        if len(mesh) > min(MAX_NODES, self.settings.max_steps) + 1 and not self.settings.steps:
            densest = mesh[np.argmin(at_nodes(np.diff(mesh)))]
            raise TooFine(
                f"the mesh grew past its budget of {min(MAX_NODES, self.settings.max_steps):,} steps, most of all near "
                f"{self.equations.problem.variables[0]} = {densest:.6g}; the solution may be singular there, or oscillate"
            )
        return Smoother(self.conditions, self.tapes, mesh, self.order)

    def _even_mesh(self, steps: int) -> Array:
        mesh = np.sort(np.append(self.fixed, self.pulses))
        lengths = np.full(len(mesh), np.ptp(self.ends) / steps)
        if not self.settings.steps:
            mesh = subdivided(mesh, 2)
            lengths = np.minimum(lengths[0], 2 * at_nodes(np.diff(mesh)))
        return spread_nodes(mesh, lengths, self.fixed)

    def _guess(self, mesh: Array) -> Path:
        """The file's guess or zero, plus the simplest curve that makes it meet the conditions."""
        problem, conditions, size = self.equations.problem, self.conditions, self.equations.size
        units, levels, span = units_of(mesh), np.arange(self.order + 1), np.ptp(self.ends)
        states = np.zeros((len(mesh), self.order + 1, size))
        for unknown, guess in problem.guess.items():
            nodes = np.unique(mesh)
            values = evaluate(
                [guess], [*problem.variable_symbols, *problem.parameter_symbols], [nodes, *self.parameters]
            )
            if not np.isfinite(values).all():
                raise SolveError(f"guess.{problem.unknowns[unknown]}: it is not finite everywhere in the domain")
            spline = make_interp_spline(nodes, values[:, 0], min(5, len(nodes) - 1))
            for j in levels[: spline.k + 1]:
                states[:, j, unknown] = spline(mesh, j) * units**j / factorials(len(levels))[j]
        nodes, orders = (
            mesh.searchsorted(conditions.positions),
            conditions.levels - self.equations.shifts[conditions.unknowns],
        )
        offsets = states[nodes, orders, conditions.unknowns] * factorials(len(levels))[orders] / units[nodes] ** orders
        coefficients = conditions.simplest_curve(self.tapes[1], self.ends, offsets)
        for j in levels[: len(coefficients)]:
            states[:, j] += (
                polynomial.polyval((mesh - self.ends[0]) / span, coefficients).T * (units[:, None] / span) ** j
            )
            coefficients = polynomial.polyder(coefficients) / (j + 1)
        return Path(mesh, units, states)

    def _states_on(self, mesh: Array, path: Path) -> Array:
        """The held states at new nodes. An integral of an unknown starts at zero."""
        units, shifts, sizes = units_of(mesh), self.equations.shifts, factorials(self.order + 1)
        states = np.zeros((len(mesh), self.order + 1, len(shifts)))
        before_jump = np.append(np.diff(mesh) == 0, False)
        points = np.where(before_jump, np.nextafter(mesh, -np.inf), mesh)
        for j in range(min(self.equations.top + 1, path.states.shape[1])):
            kept = np.flatnonzero(j + shifts <= self.order)
            levels = j + shifts[kept]
            states[:, levels, kept] = path(points, j)[:, kept] * units[:, None] ** levels / sizes[levels]
        return states

    def _adapt(self, mesh: Array, path: Path, tolerance: float, may_coarsen: bool = True) -> Attempt | None:
        """Solve, and move the nodes until every step's error is about the tolerance."""
        for _ in range(ADAPTATIONS):
            smoother = self._smoother(mesh)
            solved = smoother.solve(
                self._states_on(mesh, path), min(1e-4, 0.1 * tolerance**0.5, 1e-6 if tolerance == np.inf else 1)
            )
            self.evaluations += smoother.evaluations
            if solved is None:
                return None
            states, chain = solved
            path = Path(mesh, smoother.units, states).lowered(self.equations.shifts)
            excess = self._step_errors(smoother, states) / tolerance
            if excess.max() < 4:
                spread = Spread([chain], self.equations.shifts)
                return Attempt(path, spread, {}, tolerance, is_finest=tolerance <= TIGHTEST)
            with np.errstate(divide="ignore"):
                factors = np.clip(0.9 * excess ** (-1 / (self.order + 1)), 0.25, 2.0 if may_coarsen else 1.0)
            lengths = np.minimum(at_nodes(np.diff(mesh) * factors), np.ptp(self.ends) / FIRST_STEPS)
            mesh = spread_nodes(mesh, lengths, self.fixed)
        return None

    def _step_errors(self, smoother: Smoother, states: Array) -> Array:
        """The change of the highest derivative over each step: the first term that the prior cannot represent."""
        changes = np.abs(states[1:, -1] - smoother.transitions[2:, -1, -1, None] * states[:-1, -1])
        sizes = smoother.sizes(states) * smoother.units[1:, None] ** self.equations.shifts
        return (changes / sizes).max(axis=1) * (np.diff(smoother.mesh) > 0)
