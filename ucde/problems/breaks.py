"""Positions where the equations change abruptly, which no step or set of points may pass over unseen."""

from collections.abc import Callable, Iterable
from functools import lru_cache

import numpy as np
import sympy

from ucde.errors import InputError
from ucde.problems.compiled import evaluate
from ucde.problems.functions import Switch
from ucde.problems.problem import Problem

SCAN_POINTS = 20_001
MAX_BREAKS = 2_000
PULSE_WIDTHS = np.array([-6, -2, 0, 2, 6])


@lru_cache(maxsize=64)
def _forcing(problem: Problem, axis: int) -> tuple[list[sympy.Expr], list[tuple[sympy.Expr, sympy.Expr]]]:
    """The triggers of switches, and each (inner, enclosing function) pair, that depend on this variable alone."""
    variable = problem.variable_symbols[axis]
    allowed = {variable, *problem.parameter_symbols}
    triggers: dict[sympy.Expr, None] = {}
    pairs: dict[tuple[sympy.Expr, sympy.Expr], None] = {}
    for relation in (*problem.equations, *problem.conditions):
        for node in sympy.postorder_traversal(relation.residual) if relation.residual.has(variable) else ():
            if isinstance(node, Switch):
                if variable in node.trigger.free_symbols and node.trigger.free_symbols <= allowed:
                    triggers[node.trigger] = None
            elif (node.is_Function or node.is_Pow) and variable in node.free_symbols and node.free_symbols <= allowed:
                inner = [part.args[0] for part in sympy.preorder_traversal(node) if part.is_Function or part.is_Pow]
                pairs |= {(part, node): None for part in inner if part.has(variable)}
    return list(triggers), list(pairs)


def _along(
    problem: Problem, axis: int, expression: sympy.Expr, parameters: np.ndarray | None
) -> Callable[[np.ndarray], np.ndarray]:
    values = problem.parameter_values() if parameters is None else parameters
    symbols = [problem.variable_symbols[axis], *problem.parameter_symbols]
    return lambda x: evaluate([expression], symbols, [x, *values])[..., 0]


def _sign_changes(function: Callable[[np.ndarray], np.ndarray], grid: np.ndarray) -> np.ndarray:
    signs = np.sign(function(grid))
    nonzero = signs != 0
    # The edge of a stretch of zeros counts, as does a single zero.
    edges = ~nonzero & (np.r_[False, nonzero[:-1]] | np.r_[nonzero[1:], False])
    cells = np.flatnonzero(signs[:-1] * signs[1:] < 0)
    low, high = grid[cells], grid[cells + 1]
    for _ in range(64 if len(cells) else 0):
        middle = (low + high) / 2
        same = np.sign(function(middle)) == signs[cells]
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    return np.sort(np.r_[high, grid[edges]])


def _distinct(positions: Iterable[float], low: float, high: float) -> np.ndarray:
    gap = 1e-13 * max(abs(low), abs(high))
    inside = np.array(sorted(x for x in positions if low + gap < x < high - gap))
    return inside[np.diff(inside, prepend=-np.inf) > gap]


def jumps(problem: Problem, axis: int, low: float, high: float, parameters: np.ndarray | None = None) -> np.ndarray:
    """Steps and kinks at fixed positions strictly between `low` and `high`, in order."""
    found = np.empty(0)
    for trigger in _forcing(problem, axis)[0]:  # inner ones first: an outer one may change sign only near them
        grid = np.union1d(np.linspace(low, high, SCAN_POINTS), found)
        found = _distinct([*found, *_sign_changes(_along(problem, axis, trigger, parameters), grid)], low, high)
        if len(found) > MAX_BREAKS:
            raise InputError(f"equations: they switch more than {MAX_BREAKS:,} times; shorten the domain")
    return found


def pulses(problem: Problem, axis: int, low: float, high: float, parameters: np.ndarray | None = None) -> np.ndarray:
    """Positions across each smooth feature that is far narrower than its surroundings, such as exp(-((t - 1)/0.001)^2).

    Such a feature sits where an inner expression vanishes. Its width is how far from there the function has made
    half of its change.
    """
    found: list[float] = []
    for inner, outer in _forcing(problem, axis)[1]:
        centres = _sign_changes(_along(problem, axis, inner, parameters), np.linspace(low, high, SCAN_POINTS))
        if not 0 < len(centres) <= MAX_BREAKS:
            continue
        function = _along(problem, axis, outer, parameters)
        distances = (high - low) / (2 * len(centres)) * 2.0 ** -np.arange(40, -1, -1)
        sides = np.array([-1, 1])[:, None, None] * distances
        change = np.abs(function(centres[:, None] + sides) - function(centres)[:, None]).max(axis=0)
        reached = np.argmax(change >= change.max(axis=1, keepdims=True) / 2, axis=1)
        # A function that comes back, such as sin(50 t), is an oscillation and no pulse.
        with np.errstate(invalid="ignore"):
            settles = np.all(np.diff(change, axis=1) >= -1e-3 * change.max(axis=1, keepdims=True), axis=1)
        narrow = settles & (reached > 0) & (distances[reached] < distances[-1] / 20)
        found += list((centres[narrow, None] + distances[reached[narrow], None] * PULSE_WIDTHS).ravel())
    return _distinct(found, low, high)
