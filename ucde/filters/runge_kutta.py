"""Gauss-Markov methods whose mean is a Runge-Kutta step (Schober, Duvenaud and Hennig, 2014).

Each step starts from a diffuse integrated Wiener prior, observes the value at its start, and then the slope at each
node, evaluated at the mean so far. No tableau is written down here: the weights follow from the conditioning.
"""

from dataclasses import dataclass
from math import comb

import numpy as np
from numpy.polynomial import polynomial

from ucde.errors import InputError, SolveError
from ucde.filters.attempt import Attempt, Process, Spread
from ucde.filters.equations import Equations
from ucde.filters.initial_value import Stretches
from ucde.filters.kernels.stages import take_steps
from ucde.filters.marching import affordable_steps
from ucde.filters.path import Path, locate
from ucde.filters.prior import binomials
from ucde.marginals import Array
from ucde.problems.breaks import inside
from ucde.problems.crossings import unsettled
from ucde.settings.solve import SolveSettings

# Euler's method, the midpoint rule and Heun's third-order method. At order 3 the identity needs a last node of 2/3.
NODES = {1: (0.0,), 2: (0.0, 1 / 2), 3: (0.0, 1 / 3, 2 / 3)}
DRAWN_FRACTIONS = (1 - np.cos(np.linspace(0, np.pi, 7)[1:])) / 2
STEPS_PER_BLOCK = 256


def coefficient_weights(nodes: tuple[float, ...]) -> Array:
    """The coefficients of s, s^2, ... in the mean over a unit step, per observed slope.

    As the prior's start recedes, each derivative's variance outgrows the next one's without bound. The mean then tends
    to the polynomial of the least degree that fits the observations, whatever the prior's scale.
    """
    powers = np.arange(1, len(nodes) + 1)
    return np.linalg.inv(powers * np.array(nodes)[:, None] ** (powers - 1))


def mean_weights(nodes: tuple[float, ...], fractions: Array) -> Array:
    """What each slope adds to the mean at these fractions of the step."""
    return fractions[:, None] ** np.arange(1, len(nodes) + 1) @ coefficient_weights(nodes)


def step_covariance(nodes: tuple[float, ...], fractions: Array, scale: float = 1.0) -> Array:
    """That of the driving noise's integral minus the mean's weights on its slopes: the diffuse part cancels."""
    order, weights = len(nodes), mean_weights(nodes, fractions)
    rows, at = fractions[:, None], np.array(nodes)
    cross = _wiener(order, rows, 0, at, 1) @ weights.T
    observed = weights @ _wiener(order, at[:, None], 1, at, 1) @ weights.T
    return scale**2 * (_wiener(order, rows, 0, fractions, 0) - cross - cross.T + observed)


def _wiener(order: int, s: Array, i: int, t: Array, j: int) -> Array:
    """Cov(y^(i)(s), y^(j)(t)), for i, j <= 1 and y(s) the integral of (s - r)^order dW(r) from 0."""
    a, b, least = order - i, order - j, np.minimum(s, t)
    terms = (
        comb(a, k) * comb(b, m) * (s - least) ** (a - k) * (t - least) ** (b - m) * least ** (k + m + 1) / (k + m + 1)
        for k in range(a + 1)
        for m in range(b + 1)
    )
    return order ** (i + j) * sum(terms, np.zeros_like(least))


@dataclass
class Steps:
    """Independent steps, each of which hands its error on to the next."""

    nodes: tuple[float, ...]
    times: Array
    direction: float
    scales: Array  # (steps, unknowns)

    def std(self, points: Array, shift: int) -> Array:
        steps, fractions = locate(self.times, points * self.direction)
        groups = np.array_split(np.append(fractions, 1), len(points) // 64 + 1)
        variances = np.concatenate([np.diag(step_covariance(self.nodes, group)) for group in groups])
        squares = self.scales**2
        before = (np.cumsum(squares, axis=0) - squares) * variances[-1]
        return np.sqrt(np.maximum(before[steps] + squares[steps] * variances[:-1, None], 0))

    def deviations(self, points: Array, shift: int, count: int, seed: list[int]) -> Array:
        """Each step is drawn at the same fractions, whatever the points, and a polynomial joins those."""
        rng, (steps, fractions) = np.random.default_rng(seed), locate(self.times, points * self.direction)
        values, vectors = np.linalg.eigh(step_covariance(self.nodes, DRAWN_FRACTIONS))
        factor = vectors * np.sqrt(np.maximum(values, 0))
        series = polynomial.polyfit(np.r_[0, DRAWN_FRACTIONS], np.vstack([0 * values, factor]), len(values))
        widths = np.diff(self.times)[steps] * self.direction
        weights = polynomial.polyval(fractions, polynomial.polyder(series, shift)) / widths**shift
        result, level = np.empty((count, len(points), self.scales.shape[1])), np.zeros((count, 1, self.scales.shape[1]))
        for first in range(0, steps.max() + 1, STEPS_PER_BLOCK):
            scales = self.scales[first : first + STEPS_PER_BLOCK]
            shocks = rng.standard_normal((len(values), count, *scales.shape)) * scales
            levels = np.cumsum(np.concatenate([level, np.tensordot(factor[-1], shocks, axes=1)], axis=1), axis=1)
            held = np.flatnonzero(steps // STEPS_PER_BLOCK == first // STEPS_PER_BLOCK)
            local, level = steps[held] - first, levels[:, -1:]
            own = np.einsum("kp,kcpu->cpu", weights[:, held], shocks[:, :, local])
            result[:, held] = own if shift else own + levels[:, local]
        return result


class RungeKutta:
    """With equal steps. An equation of a higher order is taken as a system of the first."""

    def __init__(
        self,
        equations: Equations,
        settings: SolveSettings,
        parameters: Array,
        initial: Array,
        ends: tuple[float, float],
    ) -> None:
        if not equations.is_explicit or equations.shifts.max() == equations.top:
            raise InputError("scheme: runge_kutta needs explicit differential equations; leave `scheme` unset")
        self.equations, self.settings, self.initial = equations, settings, initial
        self.tape, self.stretches = equations.program.bind(parameters), Stretches(equations, parameters, ends)
        self.order = settings.order or max(NODES)
        self.parameters, self.evaluations = parameters, 0

    def first(self, tolerance: float) -> Attempt:
        wanted = min(max(int(tolerance ** (-1 / self.order)), 1000), self.settings.max_steps // 16 + 1)
        return self._run(self.settings.steps or wanted)

    def finer(self, attempt: Attempt, gain: float) -> Attempt:
        parts = min(int(np.ceil(gain ** (-1 / self.order))), 6)
        check = self._run(attempt.recipe["steps"] * parts)
        if len(missed := self.equations.missed(check.path, self.parameters)):
            raise unsettled(self.equations.problem, missed, "leave `scheme` unset")
        return check

    def repeat(self, path: Path, recipe: dict) -> Spread:
        spread = self._run(recipe["steps"]).spread
        assert spread is not None
        return spread

    def _run(self, count: int) -> Attempt:
        equations, nodes, order = self.equations, NODES[self.order], self.order
        budget = affordable_steps(4 * self.initial[:-1].size, order)
        if count > (budget := budget if self.settings.steps else min(budget, self.settings.max_steps)):
            raise SolveError(f"{count:,} steps are past the budget of {budget:,}; raise `order` or loosen `tolerance`")
        weights, fractions = np.zeros((order + 1, order)), np.append(nodes, 1)
        for stage in range(1, order + 1):
            weights[stage, :stage] = mean_weights(nodes[:stage], fractions[[stage]])
        slots = equations.shifts * equations.size + np.arange(equations.size)
        paths: list[Path] = []
        pieces: list[Process] = []
        for direction, low, high in self.stretches:
            if low == self.stretches.origin * direction:
                state = self.initial[:-1].flatten()
            mesh = self.stretches.equal_steps(count, low, high)
            stages = mesh[:-1, None] * (1 - fractions) + mesh[1:, None] * fractions
            slopes, starts = np.empty((len(stages), order, len(state))), np.empty((len(stages), len(state)))
            clocks = np.clip(stages, *inside(low, high)) * direction
            take_steps(self.tape, stages * direction, clocks, weights, state, slopes, starts)
            self.evaluations += len(stages) * order
            if (lost := ~(np.abs(slopes) < 1e140).all(axis=(1, 2))).any():
                place = f"{equations.problem.variables[0]} = {mesh[lost.argmax()] * direction:.7g}"
                raise SolveError(
                    f"these steps diverge near {place}; leave `scheme` unset, to see whether the solution does"
                )
            left = np.concatenate([starts[:, None, slots], coefficient_weights(nodes) @ slopes[..., slots]], axis=1)
            states = np.stack([left, binomials(order) @ left], axis=1).reshape(-1, order + 1, equations.size)
            ascending = slice(None, None, int(direction))
            ends, units = np.repeat(mesh, 2)[1:-1] * direction, np.repeat(np.diff(mesh), 2) * direction
            paths.append(Path(ends[ascending], units[ascending], states[ascending]))
            pieces.append(Steps(nodes, mesh, direction, self._scales(left[:, -1])))
        return Attempt(Path.joined(paths), Spread(pieces, np.zeros(equations.size, int)), {"steps": count})

    def _scales(self, highest: Array) -> Array:
        """One step from a diffuse prior says nothing of the noise. The top coefficient's increments are it."""
        changes = np.abs(np.gradient(highest, axis=0) if len(highest) > 1 else highest)
        if self.settings.calibration == "global":
            changes[:] = np.sqrt(np.mean(changes**2, axis=0))
        return changes + np.finfo(float).eps * np.abs(highest).max(axis=0)
