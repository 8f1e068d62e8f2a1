"""Where a PDE's source is too narrow for the mesh, the residual is integrated on finer cells."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np
from scipy.interpolate import BarycentricInterpolator

from ucde.neural.error.cells import Scheme
from ucde.neural.solution import Solution
from ucde.neural.window import Enforcement
from ucde.problems.breaks import (
    FIRST_CELLS,
    cells_between,
    constants_of,
    features_of,
    jumps,
    known_parts,
    require_resolved,
)
from ucde.problems.narrow import Formula, refine
from ucde.problems.problem import Problem
from ucde.problems.symbols import terms_in

MAX_POINTS = 1_000_000  # at which the network is evaluated for one term on one mesh: a few seconds
USELESS_SHARE = 0.1  # of a term's integral that may hide unresolved. Less than this widens the band


def _cells(problem: Problem, edges: list[np.ndarray], parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Corners as (axes, cells), with the last axis fastest."""
    ends = [cells_between(e, jumps(problem, axis, e.min(), e.max(), parameters)) for axis, e in enumerate(edges)]
    low, high = (np.reshape(np.meshgrid(*side, indexing="ij"), (len(edges), -1)) for side in zip(*ends))
    return low, high


def _known_formulas(problem: Problem, parameters: np.ndarray) -> list[Formula]:
    constants = constants_of(problem, parameters)
    return [Formula(part, problem.variable_symbols, constants) for part in features_of(problem).known]


def check_sources(plan: Enforcement) -> None:
    """Refuse a term that no mesh could resolve, before any training."""
    problem, parameters = plan.problem, plan.problem.parameter_values()
    if not (formulas := _known_formulas(problem, parameters)):
        return
    axes = range(len(problem.domain))
    count = FIRST_CELLS if len(axes) == 2 else FIRST_CELLS // 2
    corners = _cells(problem, [np.linspace(*ends, count + 1) for ends in problem.domain], parameters)
    penalised = [part for condition in plan.soft for part in known_parts(condition.residual)]
    for formula in formulas:
        # A side's mesh follows features of one variable, and is not refined for others.
        is_on_mesh = formula.expression in penalised and len(formula.expression.free_symbols & {*formula.variables}) > 1
        cells = refine(formula, *corners, limit=0 if is_on_mesh else MAX_POINTS // 10)
        require_resolved(problem, cells, axes, USELESS_SHARE)


def _formulas(solution: Solution, uncertain: np.ndarray) -> Iterator[Formula]:
    problem = solution.problem
    parameters = problem.parameter_values(uncertain)
    yield from _known_formulas(problem, parameters)
    for part in features_of(problem).moving:
        terms = terms_in([part])

        def terms_at(points: np.ndarray, terms: tuple = terms) -> np.ndarray:
            return solution.evaluate(np.column_stack([*points, np.tile(uncertain, (points.shape[1], 1))]), terms)

        symbols = [term.symbol for term in terms]
        yield Formula(part, problem.variable_symbols, constants_of(problem, parameters), symbols, terms_at)


def resolve_sources(
    solution: Solution,
    uncertain: np.ndarray,
    edges: list[np.ndarray],
    schemes: list[Scheme],
    residuals_at: Callable[[np.ndarray], np.ndarray],
    residuals: np.ndarray,
) -> float:
    """In each cell that needs it, replace the `residuals` (equations, *grid) by the true residual's projection.

    Returns the share of any term that stays unresolved inside the domain.
    """
    problem, nodes = solution.problem, np.array([len(scheme.nodes) for scheme in schemes])
    formulas = list(_formulas(solution, uncertain))
    if not formulas:
        return 0.0
    low, high = _cells(problem, edges, problem.parameter_values(uncertain))
    is_split, share = np.zeros(low.shape[1], bool), 0.0
    for formula in formulas:  # each goes on from the cells of those before it
        cells = refine(formula, low, high, MAX_POINTS // nodes.prod())
        require_resolved(problem, cells, range(len(edges)), USELESS_SHARE)
        is_split = (is_split | (np.bincount(cells.parent) > 1))[cells.parent]
        low, high, share = cells.low, cells.high, max(share, cells.unresolved_share)
    if is_split.any():
        _project(low[:, is_split], high[:, is_split], edges, schemes, residuals_at, residuals)
    return share


def _project(
    low: np.ndarray,
    high: np.ndarray,
    edges: list[np.ndarray],
    schemes: list[Scheme],
    residuals_at: Callable[[np.ndarray], np.ndarray],
    residuals: np.ndarray,
) -> None:
    """A node's value becomes the integral of the residual times its Lagrange polynomial, over its weight."""
    positions, transfers, nodes = [], [], []
    for a, b, mesh, scheme in zip(low, high, edges, schemes):
        count, direction = len(scheme.nodes), np.sign(mesh[-1] - mesh[0])
        cell = (direction * mesh).searchsorted(direction * (a + b) / 2) - 1
        widths = np.diff(mesh)[cell]
        positions.append(a[:, None] + (b - a)[:, None] * scheme.nodes)
        local = (positions[-1] - mesh[cell, None]) / widths[:, None]
        lagrange = BarycentricInterpolator(scheme.nodes, np.eye(count))(local)
        transfers.append(
            lagrange * ((b - a) / np.abs(widths))[:, None, None] * scheme.weights[:, None] / scheme.weights
        )
        nodes.append(count * cell[:, None] + np.arange(count))

    def lattice(arrays: list[np.ndarray]) -> list[np.ndarray]:
        axes = range(1, len(arrays) + 1)
        shaped = (np.expand_dims(array, [a for a in axes if a != own]) for own, array in zip(axes, arrays))
        return list(np.broadcast_arrays(*shaped))

    points = np.stack(lattice(positions), axis=-1)
    values = residuals_at(points.reshape(-1, len(edges))).reshape(-1, *points.shape[:-1])
    values = reduce(lambda v, transfer: np.einsum("rci...,cij->rc...j", v, transfer), transfers, values)
    index: Any = (slice(None), *lattice(nodes))
    residuals[index] = 0
    np.add.at(residuals, index, np.nan_to_num(values, posinf=0, neginf=0))
