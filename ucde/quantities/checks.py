"""What a solver owes once it has a solution: its tables read within their ranges, and its quantities accurate."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import sympy

from ucde.errors import InputError, SolveError
from ucde.functions import NoFunctions
from ucde.marginals import Array
from ucde.posterior import Posterior
from ucde.problems.functionals import (
    Integral,
    OverSpace,
    Reading,
    Reduction,
    free_axes,
    reduced,
    with_readings,
)
from ucde.problems.functions import absolute
from ucde.problems.ranges import arguments_of
from ucde.problems.symbols import terms_in
from ucde.quantities.estimates import TAIL, Estimate, Quantities
from ucde.quantities.evaluator import Evaluator
from ucde.report import QUANTITIES, QUANTITY_COLUMNS

ROUNDS = 3  # of solving again
AIM = 0.3  # of the tolerance, so that one more solve is usually enough
MOST_TIGHTENING = 1e-3  # in one round
TIGHTEST = 1e-13
PROBES = 1024  # points at which a field is judged
SPACE_PROBES = 8  # the same for one that sums over a shape at each
SMALL = 1e-2  # of its usual size: a value below that cannot be had to the same relative accuracy
UNRESOLVED = 0.1  # a deviation of this share of the value says that the solver does not know it
RANGE_DRAWS = 128
SOLVED_SLACK = 1e-3  # of a table's range: a solution that rests on its end strays past it by the solver's error


@dataclass(frozen=True)
class _Judged:
    posterior: Posterior
    errors: dict[str, float]  # each quantity's deviation, relative to its size
    notes: list[str]

    @property
    def worst(self) -> float:
        return max(self.errors.values(), default=0.0)


def with_quantities_checked(
    posterior: Posterior,
    tolerance: float | None,
    solve_again: Callable[[float], Posterior] | None = None,
    reached: float = 0.0,
) -> Posterior:
    """Solved again more tightly while a listed quantity misses the `tolerance`. What remains amiss is a warning.

    `reached` is the solution's own relative error. If that is over the tolerance, solving again would not help.
    """
    require_tables_in_range(posterior)
    if not posterior.problem.quantities:
        return posterior
    try:
        best = _judged(posterior)
    except NoFunctions as error:
        posterior.report.warnings.append(f"the quantities are left out, since {error}")
        return posterior
    if tolerance is not None and not posterior.problem.priors:
        if solve_again and reached <= tolerance:
            best = _tightened(best, tolerance, solve_again, max(reached, AIM * tolerance))
        best.notes.extend(_missed(name, error, tolerance) for name, error in best.errors.items() if error > tolerance)
    report, quantities = best.posterior.report, best.posterior.estimates
    report.warnings += best.notes
    for name, expression in quantities.numbers.items():
        if np.isfinite((found := quantities.number(expression)).std[0]):
            report.metrics |= {f"{QUANTITIES}{name}/{key}": float(getattr(found, key)[0]) for key in QUANTITY_COLUMNS}
    return best.posterior


def _tightened(best: _Judged, tolerance: float, solve_again: Callable[[float], Posterior], tighter: float) -> _Judged:
    """A tighter solve has served its purpose even if it misses its own tolerance, so its warnings are dropped."""
    for _ in range(ROUNDS):
        if best.worst <= tolerance or tighter <= TIGHTEST:
            break
        tighter = max(tighter * max(AIM * tolerance / best.worst, MOST_TIGHTENING), TIGHTEST)
        earlier = best
        with suppress(SolveError):
            best = min(earlier, _judged(solve_again(tighter)), key=lambda judged: judged.worst)
        has_missed = best.posterior.report.warnings != earlier.posterior.report.warnings
        best.posterior.report.warnings = earlier.posterior.report.warnings
        if best is earlier or has_missed:
            break
    return best


def _missed(name: str, error: float, tolerance: float) -> str:
    message = f"the deviation of {name} is {error:.0e} of its size, over the tolerance of {tolerance:g}"
    return message + "; it may have no finite or unique value" * (error > UNRESOLVED)


def _judged(posterior: Posterior) -> _Judged:
    quantities, errors, notes = posterior.estimates, {}, []
    low, high = np.transpose(posterior.problem.domain)
    points = np.random.default_rng(0).uniform(
        low, high, (PROBES if posterior.problem.is_ode else PROBES // 4, len(low))
    )
    points = posterior.problem.on_shape(points)
    for name, expression in posterior.problem.quantities.items():
        probes = points[:SPACE_PROBES] if expression.has(OverSpace) else points
        found = quantities.at(expression, probes)
        if found.note:
            notes.append(f"{name} has no finite value{' in places' * (name in quantities.fields)}: {found.note}")
        # The solver has judged an unknown number that is zero by a size of its own.
        is_sought = isinstance(expression, Reading) and expression.term.unknown in posterior.problem.numbers
        if is_sought and abs(found.mean[0]) < 3 * found.std[0]:
            continue
        if np.isfinite(found.std).any() and not posterior.problem.priors:
            errors[name] = _relative(found, _usual_size(quantities, expression, probes))
    return _Judged(posterior, errors, notes)


def _relative(found: Estimate, usual: float) -> float:
    """A value that cannot be told from zero is judged by the size of its parts."""
    is_known = np.isfinite(found.std)
    size, deviation = _rms(found.mean[is_known]), _rms(found.std[is_known])
    size = max(size, usual if size < 3 * deviation else SMALL * usual)
    return deviation / size if size else 0.0


def _usual_size(quantities: Quantities, expression: sympy.Expr, points: Array) -> float:
    """That of its largest term, with every reading free to run over the domain."""
    problem = quantities.problem

    def freed(part: sympy.Expr) -> sympy.Expr:
        if isinstance(part, Reading):
            return Reading.of(part.term)
        if isinstance(part, OverSpace):
            return part.func(absolute(part.args[0]), *part.args[1:])
        if not isinstance(part, Reduction):
            return part.func(*map(freed, part.args)) if part.args else part
        body, index, low, high = map(freed, part.args)
        body = body.xreplace({index: low + (high - low) / sympy.pi})
        return high - low if part.gives_position else body * (high - low) if isinstance(part, Integral) else body

    terms = [term for term in sympy.Add.make_args(freed(expression)) if term.is_finite is not False]
    with np.errstate(all="ignore"), suppress(InputError):  # a table may not reach all those values
        values = quantities.evaluator.central.values(terms, dict(zip(problem.variable_symbols, points.T)))
        return max((_rms(np.nan_to_num(row[0], posinf=0, neginf=0)) for row in values), default=0.0)
    return 0.0


def _rms(values: Array) -> float:
    return float(np.abs(np.hypot.reduce(values)) / np.sqrt(len(values)))


def require_tables_in_range(posterior: Posterior) -> None:
    """Those arguments that only a solution, or a draw of the parameters, could show."""
    problem = posterior.problem
    arguments = [each for each in arguments_of(problem) if problem.priors or terms_in([each.expression])]
    if not arguments:
        return
    evaluator = Evaluator(posterior, RANGE_DRAWS if problem.priors else 0, seed=0)
    # A filter's solution reaches beyond the domain. A network's is only extrapolated there.
    solved = [
        (min(joins[0], low), max(joins[-1], high))
        for joins, (low, high) in zip(evaluator.functions.joins, problem.domain)
    ]
    for argument in arguments:
        for name, level in (("minimum", TAIL), ("maximum", 1 - TAIL)):
            with np.errstate(all="ignore"):
                values = _extremes(evaluator, name, with_readings(argument.expression), solved)
            value = np.quantile(
                np.where(np.isnan(values), np.mean(argument.table.ranges[argument.axis]), values), level
            )
            argument.require_in_range(value, slack=SOLVED_SLACK)


def _extremes(evaluator: Evaluator, name: str, expression: sympy.Expr, solved: list[tuple[float, float]]) -> Array:
    """Of each function. A shape is only sampled, since a search of it at every time would cost minutes."""
    problem = evaluator.problem
    if problem.boundaries:
        low, high = np.transpose(solved)
        points = np.random.default_rng(0).uniform(low, high, (PROBES, len(solved)))
        (values,) = evaluator.values([expression], dict(zip(problem.variable_symbols, problem.on_shape(points).T)))
        return (np.fmax if name == "maximum" else np.fmin).reduce(values, axis=1)
    for axis in free_axes(expression, len(problem.variables)):
        expression = reduced(name, expression, problem.variable_symbols[axis], *map(sympy.Float, solved[axis]))
    return evaluator.values([expression], {})[0]
