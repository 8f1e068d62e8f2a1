"""Problems with conditions at several places: the iterated smoother, on a mesh adapted to the solution."""

from functools import partial

import numpy as np

from ucde.errors import SolveError
from ucde.filters.attempt import Attempt, Spread
from ucde.filters.chain import Chain
from ucde.filters.conditions import Conditions
from ucde.filters.guess import first_guess
from ucde.filters.iterated import Smoother, TooFine, magnification, units_of
from ucde.filters.meshes import adapted_lengths, at_nodes, between, spread_nodes, subdivided
from ucde.filters.path import Path, terms_on
from ucde.filters.prior import factorials
from ucde.marginals import Array
from ucde.problems.crossings import unsettled
from ucde.problems.diagnoses import kinked_flux, singular_linearisation
from ucde.problems.layers import boundary_layers
from ucde.problems.poles import crosses_pole
from ucde.problems.problem import Problem
from ucde.settings.solve import SolveSettings

FIRST_STEPS = (10, 24)  # for a loose tolerance and a tight one
RETRIES = (4, 16, 64)  # times the first mesh, where the iteration fails on it
STEPS_PER_LAYER = 8
SKETCH_PARTS = 4  # of each first step: on a coarser mesh an eigenfunction shrinks to zero between the nodes
MAX_NODES = 50_000
ADAPTATIONS = 24
TIGHTEST, LOOSEST = 1e-14, 1e-4  # of a step's error
UNRESOLVED, CAREFUL = 1e-2, 1e-6  # a step's error that reveals a hard problem, and the loosest that is safe for one
REACHABLE = 1e-8  # a step's error that rounding does not hide
UNDETERMINED = 1e8  # a magnification of the noise


class NoConvergence(SolveError):
    """On the first mesh, or on a finer one that a false solution did not survive."""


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
        jumps, self.pulses = (between(found, 1.0, *ends) for found in self.equations.breaks(parameters))
        places = np.setdiff1d(np.append(conditions.positions, ends), jumps)
        self.fixed = np.sort(np.concatenate([places, jumps, jumps]))
        self.tries_directly, self.has_started = True, False
        self.evaluations, self.fewest_steps = 0, FIRST_STEPS[1]

    def first(self, tolerance: float) -> Attempt:
        if self.settings.calibration == "error":  # so that there is an answer, should the tolerance be out of reach
            tolerance = max(tolerance, REACHABLE)
        self.fewest_steps = round(min(max(3.3 * tolerance ** (-1 / 7), FIRST_STEPS[0]), FIRST_STEPS[1]))
        tolerance = np.inf if self.settings.steps else min(max(tolerance, TIGHTEST), LOOSEST)
        mesh = self._even_mesh(self.settings.steps or self.fewest_steps)
        if self.equations.problem.sketch and not self.settings.steps:
            mesh = subdivided(mesh, SKETCH_PARTS)
        attempt = self.start and self._adapt(
            self.start.mesh if self.start.keeps_mesh else mesh, self.start, None, tolerance
        )
        if not attempt and self.start and self.start.keeps_mesh:
            raise NoConvergence("the iteration did not converge from the given start")
        if not attempt and self.tries_directly:
            attempt = self._adapt(mesh, self._guess(mesh), None, tolerance)
        if not attempt and not self.settings.steps:
            attempt = self._from_layers(mesh, tolerance)
        if not attempt and not self.equations.problem.guess:
            attempt = self._by_continuation(mesh, tolerance)
        for density in () if self.settings.steps else RETRIES:
            if not attempt:
                mesh = self._even_mesh(self.fewest_steps * density)
                attempt = self._adapt(mesh, self._guess(mesh), None, tolerance)
        if not attempt:
            raise NoConvergence(
                "the iteration did not converge from any starting curve that was tried; if there is a solution, give a "
                f"`guess` of its shape in the problem file{kinked_flux(self.equations.problem)}"
            )
        self._require_one_solution(attempt)
        self.has_started = True
        return attempt

    def _require_one_solution(self, attempt: Attempt) -> None:
        """Halve the steps for as long as that makes the posterior magnify its noise much more."""
        path, sizes = attempt.path, np.array(attempt.recipe["sizes"])
        mesh, previous, amplification = path.mesh, 0.0, magnification(self._latest, self.conditions)
        while max(3 * previous, 0.5) < amplification < UNDETERMINED and 2 * len(mesh) < MAX_NODES:
            mesh = subdivided(mesh, 2)
            previous, amplification = amplification, magnification(self._chain(mesh, path, sizes), self.conditions)
        if not amplification < UNDETERMINED:
            raise SolveError(singular_linearisation(self.equations.problem))

    def _crosses_pole(self, path: Path) -> bool:
        problem, terms_at = self.equations.problem, partial(terms_on, path)
        # A warm start lies near a solution that has been checked.
        return self.start is None and crosses_pole(problem, self.parameters, path.mesh, terms_at)

    def _from_layers(self, mesh: Array, tolerance: float) -> Attempt | None:
        problem = self.equations.problem
        if (layers := boundary_layers(problem, self.parameters)) is None:
            return None
        lengths = at_nodes(np.diff(mesh))
        ends = mesh.searchsorted(problem.domain[0])
        lengths[ends] = np.minimum(lengths[ends], layers.widths / STEPS_PER_LAYER)
        mesh = spread_nodes(mesh, lengths, self.fixed, self.order + 1)
        return self._adapt(mesh, self._guess(mesh, layers.problem), None, tolerance)

    def _by_continuation(self, mesh: Array, tolerance: float) -> Attempt | None:
        """With the highest derivatives weighted heavily, the solution is the simplest curve. Follow it from there."""
        rough = max(tolerance, 1e-5)
        for inertia in 30.0 ** np.arange(1, 6):
            if attempt := self._adapt(mesh, self._guess(mesh), None, rough, inertia):
                break
        ratio = 4.0
        while attempt and inertia > 1 and ratio > 1.02:
            path, lighter = attempt.path, max(inertia / ratio, 1.0)
            if moved := self._adapt(path.mesh, path, np.array(attempt.recipe["sizes"]), rough, lighter):
                attempt, inertia, ratio = moved, lighter, min(ratio**1.5, 4.0)
            else:
                ratio **= 0.4
        return self._adapt(attempt.path.mesh, attempt.path, None, tolerance) if attempt and inertia == 1 else None

    def finer(self, attempt: Attempt, gain: float) -> Attempt:
        path, rate = attempt.path, self.order - self.equations.top + 1
        tolerance = CAREFUL if self.settings.steps else max(attempt.tolerance * max(gain, 0.2**rate), TIGHTEST)
        mesh = subdivided(path.mesh, 2 if rate > 2 else 4)
        sizes = np.array(attempt.recipe["sizes"])
        try:
            finer = self._adapt(mesh, path, sizes, tolerance, coarsenings=0)
        except TooFine:
            if tolerance > REACHABLE:
                raise
            finer = self._adapt(mesh, path, sizes, REACHABLE, coarsenings=0)
        if finer is None:
            raise NoConvergence(
                "the iteration did not converge once its mesh was refined; if there is a solution, give a `guess` of "
                f"its shape in the problem file{kinked_flux(self.equations.problem)}"
            )
        return finer

    def repeat(self, path: Path, recipe: dict) -> Spread:
        return Spread([self._chain(path.mesh, path, np.array(recipe["sizes"]))], self.equations.shifts)

    def _chain(self, mesh: Array, path: Path, sizes: Array) -> Chain:
        """The posterior of the problem linearised at a path."""
        smoother, states = Smoother(self.conditions, self.tapes, mesh, self.order), self._states_on(mesh, path)
        smoother.sizes = sizes
        self.evaluations += len(mesh)
        return smoother.chain(states, smoother.linearise(states))

    def _smoother(self, mesh: Array, inertia: float = 1.0) -> Smoother:
        budget = max(min(MAX_NODES, self.settings.max_steps), 5 * (self.settings.steps or 0))
        if len(mesh) > budget + 1:
            densest = mesh[np.argmin(at_nodes(np.diff(mesh)))]
            raise TooFine(
                f"the mesh grew past its budget of {budget:,} steps, most of all near "
                f"{self.equations.problem.variables[0]} = {densest:.6g}; look for a singular point there, or loosen "
                "`tolerance`"
            )
        return Smoother(self.conditions, self.tapes, mesh, self.order, inertia)

    def _even_mesh(self, steps: int) -> Array:
        mesh = np.sort(np.append(self.fixed, self.pulses))
        lengths = np.full(len(mesh), np.ptp(self.ends) / steps)
        if not self.settings.steps:
            mesh = subdivided(mesh, 2)
            lengths = np.minimum(lengths[0], 2 * at_nodes(np.diff(mesh)))
        return spread_nodes(mesh, lengths, self.fixed, self.order + 1)

    def _guess(self, mesh: Array, problem: Problem | None = None) -> Path:
        return first_guess(
            problem or self.equations.problem, self.conditions, self.tapes[1], self.parameters, mesh, self.order
        )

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

    def _adapt(
        self,
        mesh: Array,
        path: Path,
        sizes: Array | None,
        tolerance: float,
        inertia: float = 1.0,
        coarsenings: int = ADAPTATIONS // 2,
    ) -> Attempt | None:
        """Solve, and move the nodes until every step's error is about the tolerance."""
        accuracy = 1e-7 if self.settings.steps else min(1e-4, 0.1 * tolerance**0.5)
        for adaptation in range(ADAPTATIONS):
            smoother = self._smoother(mesh, inertia)
            states = smoother.solve(self._states_on(mesh, path), sizes, accuracy)
            self.evaluations += smoother.evaluations
            if states is None:
                return None
            path, sizes = Path(mesh, smoother.units, states).lowered(self.equations.shifts), smoother.sizes
            errors = self._step_errors(smoother, states)
            if errors.max() > UNRESOLVED and not self.settings.steps:
                tolerance = min(tolerance, CAREFUL)
            excess = errors / tolerance
            missed = self.equations.missed(path, self.parameters) if tolerance < np.inf else np.empty(0)
            if len(missed):
                if adaptation == ADAPTATIONS - 1:
                    raise unsettled(self.equations.problem, missed)
                mesh, coarsenings = np.sort(np.append(mesh, np.setdiff1d(missed, mesh))), 0
                mesh = spread_nodes(mesh, at_nodes(np.diff(mesh)) / 2, self.fixed, self.order + 1)
                continue
            if excess.max() < 4:
                break
            lengths = adapted_lengths(mesh, excess, self.order, 1.5 if adaptation < coarsenings else 1.0)
            mesh = spread_nodes(
                mesh, np.minimum(lengths, np.ptp(self.ends) / self.fewest_steps), self.fixed, self.order + 1
            )
        if self._crosses_pole(path):
            return None
        self._latest = smoother.last
        return Attempt(path, None, {"sizes": smoother.sizes.tolist()}, tolerance, is_finest=tolerance <= TIGHTEST)

    def _step_errors(self, smoother: Smoother, states: Array) -> Array:
        """The change of the highest derivative over each step: the first term that the prior cannot represent."""
        changes = np.abs(states[1:, -1] - smoother.transitions[2:, -1, -1, None] * states[:-1, -1])
        sizes = smoother.sizes * smoother.units[1:, None] ** self.equations.shifts
        return (changes / sizes).max(axis=1) * (np.diff(smoother.mesh) > 0)
