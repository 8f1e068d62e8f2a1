"""A problem made ready to be solved at many values of its parameters."""

import time
from functools import cached_property, partial

import numpy as np

from ucde.errors import InputError, SolveError
from ucde.filters.attempt import Method, Spread
from ucde.filters.calibration import Measured, envelope, refine
from ucde.filters.conditions import Conditions
from ucde.filters.equations import Equations
from ucde.filters.guess import guessed_highest
from ucde.filters.initial_value import InitialValue
from ucde.filters.marching import Halted, IllConditioned
from ucde.filters.path import Path
from ucde.filters.posterior import FilterPosterior
from ucde.filters.runge_kutta import RungeKutta
from ucde.filters.two_point import NoConvergence, TwoPoint
from ucde.marginals import Array
from ucde.problems.initial import initial_state, state_terms
from ucde.problems.problem import Problem
from ucde.report import Observer, Report, Step
from ucde.settings.solve import SolveSettings


class Solver:
    """`Solver(problem, settings)(parameters)` is the posterior. Only the construction does symbolic work."""

    def __init__(self, problem: Problem, settings: SolveSettings | None = None) -> None:
        if not problem.is_ode:
            raise InputError("`solve` takes equations in one variable; use `train` for a PDE")
        if problem.kernels:
            raise InputError(
                f"equation `{problem.kernels[0].text:.70}`: `solve` takes no integral with a kernel of both variables, "
                "unless that is a sum of products, as exp(s - t) is; use `train`"
            )
        self.problem, self.settings = problem, settings or SolveSettings()
        self.equations = Equations(problem, solve_for_highest=problem.start is not None)
        is_filter = self.settings.scheme == "filter"
        if problem.start is None and (not is_filter or self.settings.linearization == "zeroth"):
            raise InputError(
                "conditions at several places need the first-order smoother; leave `scheme` and `linearization` unset"
            )
        if is_filter and self.settings.order is not None and self.settings.order < self.equations.top:
            raise InputError(f"order: the prior needs at least the equations' {self.equations.top} derivatives")
        self._initial: tuple[bytes, Array] | None = None

    def __call__(
        self,
        parameters: Array | None = None,
        *,
        tolerance: float | None = None,
        start: FilterPosterior | None = None,
        observer: Observer | None = None,
    ) -> FilterPosterior:
        """Solve with all of `problem.parameter_values()` replaced. A two-point problem may `start` from a solution."""
        began = time.perf_counter()
        values = self.problem.parameter_values() if parameters is None else np.array(parameters, float)
        if values.shape != (len(self.problem.parameters),):
            raise InputError(f"parameters: expected {len(self.problem.parameters)} values, received {values.shape}")
        ends, (low, high) = self.problem.extent[0], self.problem.domain[0]
        warnings: list[str] = []
        while True:
            try:
                posterior = self._solve(values, tolerance or self.settings.tolerance, start, observer, ends)
                break
            except SolveError as error:
                # What happens beyond the domain must not cost the answer inside it.
                position = error.position if isinstance(error, Halted) else None
                if ends == (low, high) or (position is not None and low <= position <= high):
                    raise
                if position is None or len(warnings) == 3:
                    ends = (low, high)
                elif position > high:
                    ends = (ends[0], high + 0.9 * (position - high))
                else:
                    ends = (low + 0.9 * (position - low), ends[1])
                warnings.append(f"solved on [{ends[0]:g}, {ends[1]:g}] only, since over the wider range {error}")
        posterior.report.warnings += warnings
        posterior.report.metrics["time/solve"] = time.perf_counter() - began
        return posterior

    def repeat(self, parameters: Array, path: Path, recipe: dict) -> Spread:
        return self._method(parameters, (path.mesh[0], path.mesh[-1]), None).repeat(path, recipe)

    def _solve(
        self,
        parameters: Array,
        tolerance: float,
        start: FilterPosterior | None,
        observer: Observer | None,
        ends: tuple[float, float],
    ) -> FilterPosterior:
        method, report, band = self._method(parameters, ends, start), Report(), None

        def tell(measured: Measured) -> None:
            errors = report.curves.setdefault("solve/error", [])
            errors.append(measured.worst)
            if observer is not None:
                observer(Step("solve", len(errors), {"error": measured.worst, "steps": measured.attempt.path.steps}))

        if self.settings.calibration == "error":
            run = partial(refine, method, tolerance, self.problem.domain[0], self.settings.steps is not None, tell)
            try:
                measured, cause = run()
            except IllConditioned:
                assert isinstance(method, InitialValue)
                method.dense_unknowns = 0
                measured, cause = run()
            except NoConvergence:
                if not (isinstance(method, TwoPoint) and method.has_started):
                    raise
                method.tries_directly = False
                measured, cause = run()
            levels = envelope(measured, self.problem.start if cause else None)
            floor = self.equations.switching_error(measured.attempt.path, parameters) * measured.peaks
            attempt, band = measured.attempt, (measured.mesh, np.maximum(levels, floor))
            report.metrics["solve/error"] = measured.worst
            if cause:
                name = self.problem.unknowns[measured.relative.argmax()]
                report.warnings.append(
                    f"the error of {name} is about {measured.worst:.0e}, over the tolerance of {tolerance:g}: {cause}"
                )
        else:
            attempt = method.first(tolerance)
        report.metrics |= {"solve/steps": attempt.path.steps, "solve/evaluations": method.evaluations}
        again = partial(self.repeat, parameters, attempt.path, attempt.recipe)
        posterior = FilterPosterior(self.problem, parameters, self.settings, attempt.path, attempt.recipe, band, again)
        posterior.report, posterior.check = report, measured.check if band else None
        if attempt.spread is not None:
            posterior.spread = attempt.spread
        return posterior

    def _method(self, parameters: Array, ends: tuple[float, float], start: FilterPosterior | None) -> Method:
        if self.problem.start is None:
            return TwoPoint(self._conditions, self.settings, parameters, ends, start.path if start else None)
        method = RungeKutta if self.settings.scheme == "runge_kutta" else InitialValue
        initial = self._initial_derivatives(parameters)
        if self.problem.guess and not self.equations.is_explicit:
            initial = np.vstack([initial[:-1], guessed_highest(self.problem, parameters)])
        return method(self.equations, self.settings, parameters, initial, ends)

    def _initial_derivatives(self, parameters: Array) -> Array:
        key = parameters[self._condition_parameters].tobytes()
        if self._initial is None or self._initial[0] != key:
            derivatives = np.zeros((self.equations.top + 1, self.equations.size))
            derivatives.flat[self._state_slots] = initial_state(self.problem, parameters)
            self._initial = key, derivatives
        return self._initial[1]

    @cached_property
    def _conditions(self) -> Conditions:
        return Conditions(self.equations)

    @cached_property
    def _state_slots(self) -> list[int]:
        return [self.equations.slot(term) for term in state_terms(self.problem)]

    @cached_property
    def _condition_parameters(self) -> list[int]:
        used = {symbol for condition in self.problem.conditions for symbol in condition.residual.free_symbols}
        return [i for i, symbol in enumerate(self.problem.parameter_symbols) if symbol in used]
