"""The error on a grid, and the band that it supports."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from ucde.neural.domain.sampling import placed
from ucde.neural.relations import Relations
from ucde.neural.solution import Solution
from ucde.problems.symbols import Term

SINGULAR_RESPONSE = 1e7  # to a forcing of natural size: beyond it the conditions leave a mode free


@dataclass(frozen=True)
class ErrorField:
    """Arrays are (unknowns, *grid)."""

    grid: list[np.ndarray]
    weights: list[np.ndarray]  # of quadrature, per axis
    values: np.ndarray  # of the approximation
    error: np.ndarray
    second_order: np.ndarray  # what the linearisation left out, carried through the same equation
    doubt: np.ndarray | float  # what the mesh may have missed
    response: float
    edges: list[np.ndarray]  # of the cells, in any direction
    terms: list[Term]
    derivatives: np.ndarray  # those terms of the error and its second-order part together

    def rms(self, values: np.ndarray) -> np.ndarray:
        peak = np.abs(values).reshape(len(values), -1).max(axis=1)
        with np.errstate(invalid="ignore"):
            squares = (values.T / np.where(peak > 0, peak, 1)).T ** 2
        for weights in reversed(self.weights):
            squares = squares @ (weights / weights.sum())
        return peak * np.sqrt(squares)


def grid_points(grid: list[np.ndarray], uncertain: np.ndarray) -> np.ndarray:
    mesh = [axis.ravel() for axis in np.meshgrid(*grid, indexing="ij")]
    return np.column_stack([*mesh, np.broadcast_to(uncertain, (len(mesh[0]), len(uncertain)))])


def terms_at(solution: Solution, relations: Relations, points: np.ndarray) -> np.ndarray:
    terms = np.empty((len(relations.terms), len(points)))
    for place in dict.fromkeys(term.at for term in relations.terms):
        rows = [row for row, term in enumerate(relations.terms) if term.at == place]
        terms[rows] = solution.evaluate(placed(points, place), [relations.terms[row].moved(None) for row in rows])
    return terms


def interpolate(grid: list[np.ndarray], values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Multilinear, and level beyond the grid, as (unknowns, points). Infinity spoils only the cells it touches."""
    brackets = []
    for axis, x in zip(grid, points.T):
        cell = np.clip(np.searchsorted(axis, x) - 1, 0, len(axis) - 2)
        fraction = np.clip((x - axis[cell]) / (axis[cell + 1] - axis[cell]), 0, 1)
        brackets.append([(cell, 1 - fraction), (cell + 1, fraction)])
    total = np.zeros((len(values), len(points)))
    for corner in product(*brackets):
        cells, shares = zip(*corner)
        share = np.prod(shares, axis=0)
        total += np.where(share > 0, values[(slice(None), *cells)], 0) * share
    return total
