"""Positions where the equations change abruptly, which no step or set of points may pass over unseen."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import sympy

from ucde.errors import InputError
from ucde.problems.compiled import evaluate
from ucde.problems.functions import Switch
from ucde.problems.problem import Problem
from ucde.problems.symbols import terms_in

SCAN_POINTS = 20_001
MAX_BREAKS = 2_000
PULSE_WIDTHS = np.array([-6, -2, 0, 2, 6])
SATURATING = ("exp", "tanh", "erf", "erfc", "atan")  # with negative powers, these can make a pulse

Along = Callable[[sympy.Expr, np.ndarray], np.ndarray]  # an expression's values at positions on an axis
Curve = Callable[[np.ndarray], np.ndarray]  # an ODE's `problem.terms` at positions, as (terms, positions)


@dataclass(frozen=True)
class Features:
    triggers: list[sympy.Expr]  # of switches, inner ones first
    peaks: list[tuple[sympy.Expr, sympy.Expr]]  # an inner expression, and a function that may peak where it vanishes


@lru_cache(maxsize=64)
def features_of(problem: Problem) -> Features:
    triggers: dict[sympy.Expr, None] = {}
    peaks: dict[tuple[sympy.Expr, sympy.Expr], None] = {}
    for relation in (*problem.equations, *problem.conditions):
        for node in sympy.postorder_traversal(relation.residual):
            if isinstance(node, Switch):
                triggers[node.trigger] = None
            elif type(node).__name__ in SATURATING or (node.is_Pow and not _is_low_power(node.exp)):
                parts = (part for part in sympy.preorder_traversal(node) if part.is_Function or part.is_Pow)
                peaks |= {(part.args[0], node): None for part in parts}
    return Features(list(triggers), list(peaks))


def _is_low_power(exponent: sympy.Expr) -> bool:
    return bool(exponent.is_comparable and 0 < exponent < 20)


def _depends_only_on(problem: Problem, axis: int, expression: sympy.Expr) -> bool:
    return expression.free_symbols - set(problem.parameter_symbols) == {problem.variable_symbols[axis]}


def _on_axis(problem: Problem, axis: int, parameters: np.ndarray | None) -> Along:
    values = problem.parameter_values() if parameters is None else parameters
    symbols = [problem.variable_symbols[axis], *problem.parameter_symbols]
    return lambda expression, x: evaluate([expression], symbols, [x, *values])[..., 0]


def _sign_changes(along: Along, expression: sympy.Expr, grid: np.ndarray) -> np.ndarray:
    signs = np.sign(along(expression, grid))
    nonzero = signs != 0
    # The edge of a stretch of zeros counts, as does a single zero.
    edges = ~nonzero & (np.r_[False, nonzero[:-1]] | np.r_[nonzero[1:], False])
    cells = np.flatnonzero(signs[:-1] * signs[1:] < 0)[: 2 * MAX_BREAKS]
    low, high, rows = grid[cells], grid[cells + 1], np.arange(len(cells))
    for _ in range(11 if len(cells) else 0):
        cuts = np.linspace(low, high, 33, axis=1)
        changed = np.sign(along(expression, cuts[:, 1:])) != signs[cells, None]
        first = np.where(changed.any(axis=1), changed.argmax(axis=1), 31)
        low, high = cuts[rows, first], cuts[rows, first + 1]
    return np.sort(np.r_[high, grid[edges]])


def _distinct(positions: Iterable[float], low: float, high: float) -> np.ndarray:
    gap = 1e-13 * max(abs(low), abs(high))
    inside = np.array(sorted(x for x in positions if low + gap < x < high - gap))
    return inside[np.diff(inside, prepend=-np.inf) > gap]


def _across_peaks(along: Along, function: sympy.Expr, centres: np.ndarray, low: float, high: float) -> np.ndarray:
    """A peak's width is how far from its centre the function has made half of its change."""
    if not 0 < len(centres) <= MAX_BREAKS:
        return np.empty(0)
    distances = (high - low) / (2 * len(centres)) * 2.0 ** -np.arange(40, -1, -1)
    sides = np.array([-1, 1])[:, None, None] * distances
    with np.errstate(invalid="ignore"):
        change = np.abs(along(function, centres[:, None] + sides) - along(function, centres)[:, None]).max(axis=0)
        most = change.max(axis=1, keepdims=True)
        reached = np.argmax(change >= most / 2, axis=1)
        # A function that comes back is an oscillation and no pulse.
        settles = np.all(np.diff(change, axis=1) >= -1e-3 * most, axis=1)
    narrow = settles & (reached > 0) & (distances[reached] < distances[-1] / 20)
    return (centres[narrow, None] + distances[reached[narrow], None] * PULSE_WIDTHS).ravel()


def jumps(problem: Problem, axis: int, low: float, high: float, parameters: np.ndarray | None = None) -> np.ndarray:
    """Steps and kinks at fixed positions strictly between `low` and `high`, in order."""
    along, found = _on_axis(problem, axis, parameters), np.empty(0)
    for trigger in features_of(problem).triggers:
        if _depends_only_on(problem, axis, trigger):
            # Two sign changes may share a cell of the scan, on either side of a kink or a turning point.
            grid = np.union1d(np.linspace(low, high, SCAN_POINTS), found)
            grid = np.union1d(grid, _turning_points(along, trigger, problem.variable_symbols[axis], grid))
            found = _distinct([*found, *_sign_changes(along, trigger, grid)], low, high)
        if len(found) > MAX_BREAKS:
            raise InputError(f"equations: they switch more than {MAX_BREAKS:,} times; shorten the domain")
    return found


def _turning_points(along: Along, expression: sympy.Expr, variable: sympy.Symbol, grid: np.ndarray) -> np.ndarray:
    slope = expression.diff(variable)
    return _sign_changes(along, slope, grid) if slope.has(variable) else np.empty(0)


def _centres(
    problem: Problem, axis: int, inner: sympy.Expr, ends: tuple[float, float], parameters: np.ndarray | None
) -> np.ndarray:
    along, grid = _on_axis(problem, axis, parameters), np.linspace(*ends, SCAN_POINTS)
    turns = _turning_points(along, inner, problem.variable_symbols[axis], grid)
    return np.union1d(_sign_changes(along, inner, grid), turns)


def pulses(problem: Problem, axis: int, low: float, high: float, parameters: np.ndarray | None = None) -> np.ndarray:
    """Positions across each smooth feature that is far narrower than its surroundings, such as exp(-((t - 1)/0.001)^2).

    It sits where an inner expression vanishes or turns. A feature of several variables is cut through its centre.
    """
    peaks, found = features_of(problem).peaks, list[float]()
    for inner, function in peaks:
        if not _depends_only_on(problem, axis, inner) or terms_in([function]):
            continue
        for other, symbol in enumerate(problem.variable_symbols):
            if other != axis and function.has(symbol):
                parts = [part for part, _ in peaks if function.has(part) and _depends_only_on(problem, other, part)]
                through = [
                    x for part in parts for x in _centres(problem, other, part, problem.domain[other], parameters)
                ]
                function = function.xreplace({symbol: sympy.Float([*through, np.mean(problem.domain[other])][0])})
        centres = _centres(problem, axis, inner, (low, high), parameters)
        found += list(_across_peaks(_on_axis(problem, axis, parameters), function, centres, low, high))
    return _distinct(found, low, high)


def crossings(
    problem: Problem, curve: Curve, grid: np.ndarray, parameters: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The `jumps` and `pulses` that depend on an ODE's unknowns, along a curve that the ascending grid resolves.

    They can be found only once there is a curve, so a solver checks its answer against them.
    """
    features, (low, high) = features_of(problem), grid[[0, -1]]
    values = problem.parameter_values() if parameters is None else parameters
    symbols = [*problem.variable_symbols, *problem.parameter_symbols, *(term.symbol for term in problem.terms)]

    def along(expression: sympy.Expr, x: np.ndarray) -> np.ndarray:
        inside = np.clip(x, low, high).ravel()
        terms = on_grid() if x is grid else curve(inside)
        return evaluate([expression], symbols, [inside, *values, *terms])[:, 0].reshape(x.shape)

    def is_on_curve(expression: sympy.Expr) -> bool:
        return bool(terms := terms_in([expression])) and not any(term.at for term in terms)

    on_grid = lru_cache(lambda: curve(grid))
    steps = [x for trigger in filter(is_on_curve, features.triggers) for x in _sign_changes(along, trigger, grid)]
    peaks = [
        x
        for inner, function in features.peaks
        if is_on_curve(inner)
        for x in _across_peaks(along, function, _sign_changes(along, inner, grid), low, high)
    ]
    return _distinct(steps, low, high), _distinct(peaks, low, high)
