"""The geodesic equation on s in [0, 1], handed to the Gauss-Markov solver with its ends as parameters."""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
import sympy
from numpy.polynomial.legendre import leggauss
from scipy.fft import dst
from scipy.interpolate import PchipInterpolator, make_interp_spline
from scipy.linalg import block_diag

from ucde.errors import SolveError
from ucde.filters.iterated import units_of
from ucde.filters.meshes import at_nodes, spread_nodes, subdivided
from ucde.filters.path import Path
from ucde.filters.posterior import FilterPosterior
from ucde.filters.solver import Solver
from ucde.geometry.metric import Metric, norms
from ucde.geometry.polygons import Route, polished
from ucde.marginals import Array
from ucde.problems.problem import Problem, Relation
from ucde.problems.symbols import Place, Term, parameter_symbol, variable_symbol
from ucde.settings.solve import SolveSettings

SLACK = 1.01  # by which a geodesic may be longer than a polygon's estimated length
MAX_STEPS = 4_000
GRADED = 16  # the ratio of steps beyond which an even mesh would not do as a start
LAYERED = 200  # the same for the mesh of a solution, which is graded at its ends in any case
DENSITIES = (0.5, 3)  # of further meshes, against that of a polished polygon
WAVES = 31
ROUNDING = 1e-14
# Gauss's rules of four and of three nodes, each as weights on all seven.
NODES = np.r_[leggauss(4)[0], leggauss(3)[0]]
RULES = block_diag(leggauss(4)[1], leggauss(3)[1]) / 2
EVEN = np.linspace(0, 1, 33)  # values of s at which paths are compared


class GeodesicSolver:
    """A solve that is not `checked` skips the second, finer solve from which its error would be measured."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self._solvers: dict[tuple[Problem, bool, int], Solver] = {}

    def given(self, values: Array) -> "GeodesicSolver":
        """For other values of the metric's parameters, with all that has been prepared."""
        other = copy(self)
        other.metric = self.metric.given(values)
        return other

    def _problem(self, order: int, position: float) -> Problem:
        """The start is given, and either the end or the first velocity."""
        metric = self.metric
        terms = [Term(i, (n,), Place(0, s)) for n, s in ((0, 0.0), (order, position)) for i in range(metric.size)]
        symbols = [parameter_symbol(len(metric.parameters) + i) for i in range(len(terms))]
        return Problem(
            variables=("s",),
            unknowns=metric.coordinates,
            domain=((0.0, 1.0),),
            extent=((0.0, 1.0),),
            parameters=metric.parameters | {f"end {i}": 0.0 for i in range(len(terms))},
            priors=metric.priors,
            equations=tuple(Relation("the geodesic equation", residual) for residual in metric.equations),
            conditions=tuple(Relation("an end", term.symbol - symbol) for term, symbol in zip(terms, symbols)),
            guess={},
            data=None,
            source={},
        )

    @cached_property
    def _two_point(self) -> Problem:
        """Where the solver's first mesh is too coarse, it tries finer ones from the problem's `guess`.

        A straight guess would lead to some other geodesic, so it is a sine series whose coefficients are parameters.
        """
        problem, size, s = self._problem(0, 1.0), self.metric.size, variable_symbol(0)
        shapes = [1 - s, s, *(sympy.sin(k * sympy.pi * s) for k in range(1, WAVES + 1))]
        first = len(self.metric.parameters)
        guess = {
            i: sympy.Add(*(parameter_symbol(first + k * size + i) * shape for k, shape in enumerate(shapes)))
            for i in range(size)
        }
        return replace(
            problem, guess=guess, parameters={**problem.parameters, **{f"wave {i}": 0.0 for i in range(WAVES * size)}}
        )

    @cached_property
    def _initial_value(self) -> Problem:
        return self._problem(1, 0.0)

    def _solve(
        self, problem: Problem, parameters: Array, tolerance: float, checked: bool, guess: Path | None = None
    ) -> FilterPosterior:
        is_graded = guess is not None and guess.keeps_mesh
        limit = 25 * MAX_STEPS if guess is None else MAX_STEPS * (1 + is_graded)
        if (problem, checked, limit) not in self._solvers:
            # The roadmap has looked between two ends, and a learned metric is narrow only at its points.
            is_surveyed = self.metric.is_learned or (guess is not None and not is_graded)
            settings = SolveSettings(calibration="error" if checked else "global", max_steps=limit)
            self._solvers[problem, checked, limit] = Solver(replace(problem, is_surveyed=is_surveyed), settings)
        solver = self._solvers[problem, checked, limit]
        start = FilterPosterior(problem, parameters, solver.settings, guess, {}, None) if guess else None
        with np.errstate(all="ignore"):
            solved = solver(parameters, tolerance=tolerance, start=start)
        self.metric.evaluations += int(solved.report.metrics["solve/evaluations"])
        return solved

    def shoot(self, start: Array, velocity: Array, tolerance: float, checked: bool = True) -> FilterPosterior:
        return self._solve(self._initial_value, np.r_[self.metric.values, start, velocity], tolerance, checked)

    def _join(self, start: Array, end: Array, guess: Path, tolerance: float, checked: bool) -> FilterPosterior:
        s = np.arange(1, WAVES + 1) / (WAVES + 1)
        waves = dst(guess(s) - start - s[:, None] * (end - start), type=1, axis=0) / (WAVES + 1)
        values = np.r_[self.metric.values, start, end, waves.ravel()]
        return self._solve(self._two_point, values, tolerance, checked, guess)

    def _along(
        self, route: Route, tolerance: float, checked: bool, bound: float
    ) -> tuple[FilterPosterior, float] | None:
        """The geodesic that the route leads to and its length, unless the solver fails or that is over `bound`."""
        for guess in _guesses(self.metric, route):
            with suppress(SolveError):
                solved = self._join(route.nodes[0], route.nodes[-1], guess, tolerance, checked)
                length, doubt = self._rough_length(solved)
                if length - doubt <= SLACK * bound:
                    return solved, length
        return None

    def _rough_length(self, solved: FilterPosterior) -> tuple[float, float]:
        s = (solved.path.mesh[1:] + solved.path.mesh[:-1]) / 2
        points = solved.mean(s)
        matrices = self.metric(points)
        speeds = norms(matrices, solved.mean(s, 1))
        steps = np.diff(solved.path.mesh)
        length = float(steps @ speeds)
        return length, steps @ np.abs(speeds - length) + ROUNDING * norms(matrices, points).max()

    def moved(self, solved: FilterPosterior, start: Array, tolerance: float, checked: bool) -> FilterPosterior:
        """The geodesic next to this one, from a start that may have moved."""
        path, end = solved.path, solved.parameters[len(self.metric.values) :].reshape(WAVES + 2, -1)[1]
        states, shift = path.states.copy(), start - path.states[0, 0]
        states[:, 0] += (1 - path.mesh[:, None]) * shift
        states[:, 1] -= path.units[:, None] * shift
        guess = Path(path.mesh, path.units, states)
        if _is_graded(path.mesh, LAYERED):  # every other node, since a checked solve has halved its steps
            kept = np.union1d(path.mesh[::2], 1.0)
            guess = replace(_as_path(Route(guess(kept), kept, np.inf)), keeps_mesh=True)
        return self._join(start, end, guess, tolerance, checked)

    def shortest(self, routes: list[Route], tolerance: float, checked: bool = True) -> FilterPosterior:
        """The shortest of the geodesics that the routes lead to. It must not be longer than any of them."""
        best, least, bound = None, np.inf, routes[0].length
        for route in routes:
            if route.length > SLACK**2 * (bound if _is_graded(routes[0].places) else least):
                continue
            if best and not _is_graded(route.places) and route.runs_beside(Route.evenly(best.mean(EVEN), least)):
                continue
            if (found := self._along(route, tolerance, checked, bound)) and found[1] < least:
                best, least = found
        if best is None:
            way = f", although a way of length {bound:.4g} exists" if np.isfinite(bound) else ""
            raise SolveError(
                f"no shortest geodesic was found{way}: it may cross a jump of the metric or a singular point of the "
                "coordinates, such as a pole, or follow too thin a valley, or the ends may be joined by many such "
                "paths; smooth the metric, move an end, or declare an angle `periodic`"
            )
        return best

    def length(self, solved: FilterPosterior) -> tuple[float, float]:
        """With its deviation. Between fixed ends the length is stationary, so a path's error enters it squared.

        A geodesic's speed is constant, and how much it varies shows the size of that error.
        """
        mesh, metric = solved.path.mesh, self.metric.given(solved.parameters[: len(self.metric.values)])
        if solved.problem.start is not None:
            matrices = metric(solved.mean(mesh))
            speed = float(norms(matrices[0], solved.mean(mesh[:1], 1)[0]))
            return speed if np.isfinite(matrices).all() else np.nan, 0.0
        s = (mesh[:-1, None] + np.diff(mesh)[:, None] * (1 + NODES) / 2).ravel()
        points = solved.mean(s)
        matrices = metric(points)
        speeds = norms(matrices, solved.mean(s, 1)).reshape(-1, len(NODES))
        length, rough = np.diff(mesh) @ speeds @ RULES.T
        squared = np.mean((speeds - length) ** 2) / max(length, 1e-300)
        rounding = ROUNDING * (length + norms(matrices, points).mean())
        return float(length), float(abs(length - rough) + 10 * squared + rounding)


def _guesses(metric: Metric, route: Route) -> Iterator[Path]:
    """Ever closer to the geodesic. The solver rarely needs more than the first."""
    yield _as_path(route)
    if 0 < route.length < np.inf:
        closer = polished(metric, route)
        yield _as_path(closer)
        if _is_graded(closer.places):
            yield from (_as_path(closer, density) for density in DENSITIES)


def _as_path(route: Route, density: float = 1.0) -> Path:
    """Across a layer a spline would overshoot, and the solver needs steps that change gradually."""
    mesh = route.places
    if is_graded := _is_graded(mesh):
        mesh = subdivided(mesh, 4)
        mesh = spread_nodes(mesh, 4 * at_nodes(np.diff(mesh)) / density, mesh[[0, -1]], 1)
        with np.errstate(over="ignore"):
            curve = PchipInterpolator(route.places, route.nodes)
    else:
        curve = make_interp_spline(route.places, route.nodes, min(3, len(mesh) - 1))
    units = units_of(mesh)[:, None]
    states = np.stack([curve(mesh), curve(mesh, 1) * units, curve(mesh, 2) * units**2 / 2], axis=1)
    return Path(mesh, units[:, 0], states, is_graded)


def _is_graded(mesh: Array, ratio: float = GRADED) -> bool:
    steps = np.diff(mesh)
    return bool(steps.max() > ratio * steps.min())
