"""A starting curve for two-point problems on which a polynomial would be a hopeless one.

The parabola with f'(0) = -8 and f'(30) = 0 falls to -120, where sinh(f) is 1e51. The solution meets its conditions
within a thin layer, and so can the starting curve: a level, plus an exponential that decays from each end.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ucde.problems.build import build_problem
from ucde.problems.compiled import evaluate
from ucde.problems.linearity import is_linear
from ucde.problems.problem import Problem
from ucde.problems.scalars import FLOATS
from ucde.problems.symbols import Term

WIDTHS = 2.0 ** -np.arange(0, 30, 0.25)  # of the domain; the widest stands for the polynomial
DISTANCES = np.geomspace(1e-10, 0.5, 50)  # from an end, at which the residual is summed
LEVELS = np.geomspace(1e-6, 1e6, 1000)  # 3% apart, since a level may stand in an exponent
SLACK = 2  # a layer that is too thin for its source to matter misses by no more than its own flux
DECISIVE = 1e3  # a smaller gain is no reason to leave the simplest curve, which decides among several solutions
ROUNDING = 1e-12


@dataclass(frozen=True)
class Layers:
    problem: Problem  # with the curve as its `guess`
    widths: np.ndarray  # at each end


def boundary_layers(problem: Problem, parameters: np.ndarray) -> Layers | None:
    """At each end, the widest layer that leaves about the least residual. None if layers gain little."""
    if not _may_need_layers(problem):
        return None
    widths = np.ptp(problem.domain[0]) * np.column_stack([WIDTHS, WIDTHS])
    with np.errstate(all="ignore"):
        levels = _levels(problem, parameters)
        if levels == [0.0] and not _heights(problem, parameters, 0.0, widths[:1]).any():  # zero meets the conditions
            return None
        misfits = {level: _misfits(problem, parameters, level, widths) for level in levels}
        level = min(misfits, key=lambda level: misfits[level].min(axis=0).sum())
        least = misfits[level].min(axis=0)
        if not DECISIVE * least.sum() < misfits[0.0][0].sum():
            return None
        chosen = widths[(misfits[level] <= SLACK * least + ROUNDING * least.sum()).argmax(axis=0), 0]
        (heights,) = _heights(problem, parameters, level, chosen[None])
    guess = {name: _text(problem, level, pair, chosen) for name, pair in zip(problem.shown, heights)}
    return Layers(build_problem({**problem.source, "guess": guess}), chosen)


def _may_need_layers(problem: Problem) -> bool:
    if not problem.is_ode or problem.start is not None or problem.guess:
        return False
    positions = {place.position for condition in problem.conditions for place in condition.places}
    return positions == set(problem.domain[0]) and not is_linear(problem.equations)


def _text(problem: Problem, level: float, heights: np.ndarray, widths: np.ndarray) -> str:
    parts = [repr(level)]
    for height, rate, end in zip(heights.tolist(), ([-1, 1] / widths).tolist(), problem.domain[0]):
        if abs(height) > ROUNDING * np.abs(heights).max():
            parts.append(f"({height!r})*exp(({rate!r})*({problem.variables[0]} - ({end!r})))")
    return " + ".join(parts)


def _residuals(problem: Problem, parameters: np.ndarray, x: np.ndarray, terms: Sequence[np.ndarray]) -> np.ndarray:
    symbols = [*problem.variable_symbols, *problem.parameter_symbols, *(term.symbol for term in problem.terms)]
    return evaluate([equation.residual for equation in problem.equations], symbols, [x, *parameters, *terms])


def _levels(problem: Problem, parameters: np.ndarray) -> list[float]:
    """Zero, and for a single equation the nearest constant on each side that solves it in the middle of the domain."""
    found = [0.0]
    for levels in (LEVELS, -LEVELS) if len(problem.equations) == 1 else ():
        terms = [levels * (term.orders == (0,)) for term in problem.terms]
        signs = np.sign(_residuals(problem, parameters, np.mean(problem.domain, axis=1), terms)[:, 0])
        found += levels[1:][signs[1:] * signs[:-1] < 0][:1].tolist()
    return found


def _shapes(problem: Problem, term: Term, x: np.ndarray | float, widths: np.ndarray) -> np.ndarray:
    """The term of a layer of height 1 at each end, as (pairs of widths, points, ends)."""
    rates = np.array([-1, 1]) / widths[:, None]
    return rates ** term.orders[0] * np.exp(rates * (np.reshape(x, (-1, 1)) - problem.domain[0]))


def _heights(problem: Problem, parameters: np.ndarray, level: float, widths: np.ndarray) -> np.ndarray:
    """The least that meet the conditions, linearised at the level, as (pairs of widths, unknowns, ends)."""
    residuals = [condition.residual for condition in problem.conditions]
    pairs = [(row, term) for row, condition in enumerate(problem.conditions) for term in condition.terms]
    slopes = [residuals[row].diff(term.symbol) for row, term in pairs]
    flat = {term.symbol: level * (term.orders == (0,)) for _, term in pairs}
    point = flat | dict(zip(problem.parameter_symbols, parameters.tolist()))
    values = [FLOATS.value(expression, point) for expression in (*residuals, *slopes)]
    misses, factors = np.split(np.nan_to_num(values), [len(residuals)])
    matrix = np.zeros((len(widths), len(residuals), len(problem.unknowns), 2))
    for (row, term), factor in zip(pairs, factors):
        assert term.at is not None
        matrix[:, row, term.unknown] += factor * _shapes(problem, term, term.at.position, widths)[:, 0]
    rows = matrix.reshape(len(widths), len(residuals), -1)
    norms = np.abs(rows).max(axis=2, keepdims=True)
    norms[norms == 0] = 1
    return -(np.linalg.pinv(rows / norms) @ (misses[:, None] / norms)).reshape(len(widths), -1, 2)


def _misfits(problem: Problem, parameters: np.ndarray, level: float, widths: np.ndarray) -> np.ndarray:
    """The integral of the residuals' size over each half of the domain, as (pairs of widths, ends)."""
    (low, high), heights = problem.domain[0], _heights(problem, parameters, level, widths)
    distances = (high - low) * DISTANCES
    x = np.r_[low + distances, high - distances]
    terms = [
        level * (term.orders == (0,)) + (_shapes(problem, term, x, widths) * heights[:, None, term.unknown]).sum(axis=2)
        for term in problem.terms
    ]
    sizes = np.abs(_residuals(problem, parameters, x, terms)).sum(axis=2).reshape(len(widths), 2, -1)
    return np.nan_to_num(np.trapezoid(sizes, distances), nan=np.inf, posinf=np.inf)
