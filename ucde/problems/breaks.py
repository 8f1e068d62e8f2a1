"""Positions on an axis where the equations change abruptly, which no step or set of points may pass over unseen."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import sympy

from ucde.errors import InputError, SolveError
from ucde.problems.functions import Switch
from ucde.problems.interpolation import KinkedLookup
from ucde.problems.intervals import Array
from ucde.problems.narrow import (
    NEGLIGIBLE,
    STEEP,
    TAIL_ORDER,
    Cells,
    Formula,
    bracketed_zeros,
    may_be_narrow,
    refine,
    sign_changes,
)
from ucde.problems.problem import Problem
from ucde.problems.symbols import terms_in

MAX_BREAKS = 2_000
FIRST_CELLS = 16  # every solver takes at least this many steps, so it sees what is smooth on them
HIDDEN_PEAK = 10.0  # times the effect at both ends of a cell
UNRESOLVED_SHARE = 1e-8  # of a term's integral, which may hide in cells as short as rounding


@dataclass(frozen=True)
class Features:
    triggers: list[sympy.Expr]  # of switches, inner ones first
    known: list[sympy.Expr]  # parts that hold no unknown and may be narrow
    moving: list[sympy.Expr]  # terms of the equations in which a function of the unknowns may be narrow
    lookups: list[KinkedLookup]


@lru_cache(maxsize=64)
def features_of(problem: Problem) -> Features:
    residuals = [relation.residual for relation in (*problem.equations, *problem.conditions, *problem.integrands)]
    residuals += [step for equation in problem.equations for step in equation.sheets]
    residuals = list(filter(may_be_narrow, residuals))
    switches = [node for part in residuals for node in sympy.postorder_traversal(part) if isinstance(node, Switch)]
    terms = (term for equation in problem.equations for term in sympy.Add.make_args(equation.residual))
    return Features(
        list(dict.fromkeys(trigger for switch in switches for trigger in switch.triggers)),
        list(dict.fromkeys(part for residual in residuals for part in known_parts(residual))),
        list(dict.fromkeys(filter(_is_narrow_in_unknowns, terms))),
        list(dict.fromkeys(switch for switch in switches if isinstance(switch, KinkedLookup))),
    )


def known_parts(expression: sympy.Expr) -> Iterator[sympy.Expr]:
    if not may_be_narrow(expression):
        return
    if not expression.is_Add and not terms_in([expression]):
        yield expression
        return
    parts = expression.args
    if expression.is_Mul:  # one factor may lift another's tail, so they stay together
        known = [factor for factor in parts if not terms_in([factor])]
        parts = (sympy.Mul(*known), *(factor for factor in parts if factor not in known))
    for part in parts:
        yield from known_parts(part)


def _is_narrow_in_unknowns(expression: sympy.Expr) -> bool:
    if not may_be_narrow(expression) or not terms_in([expression]):
        return False
    return not (expression.is_Add or expression.is_Mul) or any(map(_is_narrow_in_unknowns, expression.args))


def constants_of(problem: Problem, parameters: Array | None) -> dict[sympy.Symbol, float]:
    return dict(zip(problem.parameter_symbols, problem.parameter_values() if parameters is None else parameters))


def _on_axis(problem: Problem, axis: int, expressions: list[sympy.Expr], parameters: Array | None) -> list[Formula]:
    variable, fixed = problem.variable_symbols[axis], set(problem.parameter_symbols)
    chosen = (expression for expression in expressions if expression.free_symbols - fixed == {variable})
    return [Formula(expression, [variable], constants_of(problem, parameters)) for expression in chosen]


def inside(low: Array | float, high: Array | float) -> tuple[Array, Array]:
    """The ends of a piece between jumps, moved in just far enough for every switch to be on that side."""
    margin = 1e-12 * np.subtract(high, low) + 1e-14 * np.maximum(np.abs(low), np.abs(high))
    return low + margin, high - margin


def cells_between(edges: Array, steps: Array) -> tuple[Array, Array]:
    """The ends of the cells between all these positions, in order. No cell touches one of the `steps`."""
    edges = np.union1d(edges, steps)
    if not len(steps):
        return edges[:-1], edges[1:]
    low, high = inside(edges[:-1], edges[1:])
    is_step = np.isin(edges, steps)
    low, high = np.where(is_step[:-1], low, edges[:-1]), np.where(is_step[1:], high, edges[1:])
    return low[low < high], high[low < high]


def distinct(positions: Iterable[float], low: float, high: float) -> Array:
    """Those strictly between `low` and `high`, in order, and more than rounding apart."""
    ordered = np.sort(np.fromiter(positions, float))
    gaps = 1e-13 * np.abs(ordered)
    is_new = np.diff(ordered, prepend=-np.inf) > gaps
    return ordered[is_new & (low + gaps < ordered) & (ordered < high - gaps)]


def jumps(problem: Problem, axis: int, low: float, high: float, parameters: Array | None = None) -> Array:
    """Steps and kinks at fixed positions strictly between `low` and `high`, in order."""
    return _jumps(problem, axis, low, high, None if parameters is None else tuple(parameters))


@lru_cache(maxsize=64)
def _jumps(problem: Problem, axis: int, low: float, high: float, parameters: tuple[float, ...] | None) -> Array:
    values = None if parameters is None else np.array(parameters)
    found = _knots(problem, axis, low, high, values)
    allowed = MAX_BREAKS + sum(map(len, found.values()))
    for trigger in _on_axis(problem, axis, features_of(problem).triggers, values):
        if trigger.expression in found:
            continue
        inner = [
            found.get(each, np.empty(0)) for switch in trigger.expression.atoms(Switch) for each in switch.triggers
        ]
        cells = cells_between(np.linspace(low, high, FIRST_CELLS + 1), np.concatenate([[], *inner]))
        brackets = sign_changes(trigger, *cells)
        if brackets is not None and len(brackets[0]) <= 2 * MAX_BREAKS:
            found[trigger.expression] = bracketed_zeros(trigger, *brackets)
        if trigger.expression not in found or len(found[trigger.expression]) > 2 * MAX_BREAKS:
            raise _too_many("switch")
    positions = np.concatenate([[], *found.values()])
    # A zero at the origin is bracketed from its side, to within the rounding of the whole range.
    positions = distinct(np.where(np.abs(positions) < 1e-17 * (high - low), 0.0, positions), low, high)
    if len(positions) > allowed:
        raise _too_many("switch")
    return positions


def _knots(problem: Problem, axis: int, low: float, high: float, parameters: Array | None) -> dict[sympy.Expr, Array]:
    """By trigger, the knots of each table whose argument is a straight line in this variable. They need no search."""
    variable, found = problem.variable_symbols[axis], {}
    for lookup in features_of(problem).lookups:
        for trigger, argument, starts in zip(lookup.triggers, lookup.args, lookup.table.starts):
            if argument.has(Switch) or argument.diff(variable).has(variable):
                continue
            for line in _on_axis(problem, axis, [argument], parameters):
                offset, slope = (replace(line, expression=part) for part in (argument, argument.diff(variable)))
                with np.errstate(all="ignore"):
                    positions = (starts[1:] - offset.at(np.zeros((1, 1)))) / slope.at(np.zeros((1, 1)))
                found[trigger] = positions[(low < positions) & (positions < high)]
    return found


def _too_many(verb: str) -> InputError:
    return InputError(f"equations: they {verb} more than {MAX_BREAKS:,} times; shorten the domain")


def pulses(problem: Problem, axis: int, low: float, high: float, parameters: Array | None = None) -> Array:
    """Positions across each smooth feature of this variable that is far narrower than the range."""
    return _pulses(problem, axis, low, high, None if parameters is None else tuple(parameters))


@lru_cache(maxsize=64)
def _pulses(problem: Problem, axis: int, low: float, high: float, parameters: tuple[float, ...] | None) -> Array:
    values = None if parameters is None else np.array(parameters)
    found = [problem.sketch.stops if problem.sketch else np.empty(0)]
    steps = _jumps(problem, axis, low, high, parameters)
    for part in _on_axis(problem, axis, features_of(problem).known, values):
        own_steps = steps if part.expression.has(Switch) else steps[:0]
        starts, ends = cells_between(np.linspace(low, high, FIRST_CELLS + 1), own_steps)
        cells = refine(part, starts[None], ends[None], switches=False)
        if len(cells) > len(starts):
            require_resolved(problem, cells, [axis])
            found.append(stops_across(cells))
    positions = distinct(np.concatenate(found), low, high)
    if len(steps) and len(positions):  # the edge of a cell beside a step stands for that step
        bounds = np.r_[low, steps, high]
        piece = bounds.searchsorted(positions)
        margins = 2 * (inside(bounds[piece - 1], bounds[piece])[0] - bounds[piece - 1])
        positions = positions[np.minimum(positions - bounds[piece - 1], bounds[piece] - positions) > margins]
    return positions


def require_resolved(problem: Problem, cells: Cells, axes: Iterable[int], share: float = UNRESOLVED_SHARE) -> None:
    if cells.unresolved_share > share:
        worst = np.where(cells.is_unresolved, cells.effect.max(axis=0), -1).argmax()
        centre = (cells.low[:, worst] + cells.high[:, worst]) / 2
        place = ", ".join(f"{problem.variables[axis]}={value:.7g}" for axis, value in zip(axes, centre))
        raise SolveError(
            f"the problem has a feature near {place} that is too narrow, or too often repeated, to be resolved; "
            "widen it, or shorten the domain"
        )


def stops_across(cells: Cells) -> Array:
    """Positions on a line that cut up each feature which the starting cells were too wide for."""
    cells = cells[np.argsort(cells.low[0])]
    firsts = np.flatnonzero(np.diff(cells.parent, prepend=-1))
    counts = np.diff(firsts, append=len(cells))
    found = [np.empty(0)]
    for steepness, effect, is_singular, peak in zip(cells.steepness, cells.effect, cells.is_singular, cells.peaks):
        # Cells that close in on a pole resolve nothing: it is the solver's to meet.
        is_split = (counts > 1) & ~np.logical_or.reduceat(is_singular, firsts)
        counted = np.repeat(is_split, counts) & (effect > NEGLIGIBLE * peak)
        with np.errstate(all="ignore"):
            height = np.where(counted, np.fmin(effect / peak, 1), 0)
        e_folds = np.minimum(steepness, STEEP)
        is_steep = np.add.reduceat(e_folds * height ** (1 / TAIL_ORDER), firsts) > 0.75 * STEEP
        at_ends = np.maximum(effect[firsts], effect[firsts + counts - 1]) / np.maximum(peak, 1e-300)
        if not (is_steep | (np.maximum.reduceat(height, firsts) > HIDDEN_PEAK * at_ends)).any():
            continue
        # Half as many e-folds as are allowed, and tails that count for more, leave room for a curve to move.
        pieces = np.cumsum(e_folds * height ** (0.5 / TAIL_ORDER)) // (STEEP / 2)
        is_last = (np.diff(pieces, prepend=0) > 0) | (counted & ~np.r_[counted[1:], False])
        found += [cells.high[0, is_last], cells.low[0, counted & ~np.r_[False, counted[:-1]]]]
    return np.unique(np.concatenate(found))
