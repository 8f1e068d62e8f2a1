"""The signed error and its derivatives at any point, from their values at the nodes of a mesh's cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.polynomial import legendre

from ucde.problems.symbols import Term

# For each order, over a whole cell. A network's residual peaks at the sides, about as the next mode of a cell does.
RIM_GROWTH = 10.0


@dataclass(frozen=True)
class CellPolynomials:
    """Along each axis, every cell has the same nodes. Beyond the mesh it is level."""

    edges: list[np.ndarray]
    grid: list[np.ndarray]
    terms: np.ndarray  # those that are held, as rows of an unknown and its orders
    values: np.ndarray  # (terms, *grid)

    @cached_property
    def _series(self) -> list[np.ndarray]:
        """For each axis, the matrix from a cell's values to their Legendre series."""
        matrices = []
        for edges, nodes in zip(self.edges, self.grid):
            widest = np.diff(edges).argmax()
            local = 2 * (nodes.reshape(len(edges) - 1, -1)[widest] - edges[widest]) / np.diff(edges)[widest] - 1
            matrices.append(np.linalg.inv(legendre.legvander(local, len(local) - 1)))
        return matrices

    def _weights(self, axis: int, positions: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
        """The first node of each position's cell, and the weights (nodes, positions) that give a derivative."""
        edges, series = self.edges[axis], self._series[axis]
        cells = edges[1:-1].searchsorted(positions, "right")
        halves = (edges[cells + 1] - edges[cells]) / 2
        local = np.clip((positions - edges[cells]) / halves - 1, -1, 1)
        return cells * len(series), legendre.legval(local, legendre.legder(series, order)) / halves**order

    def rim_factors(self, points: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
        """How much less sure a derivative is beyond the outermost nodes, where no equation was met. At least 1."""
        factors = np.ones((len(points), len(terms)))
        for axis, (edges, nodes, x) in enumerate(zip(self.edges, self.grid, points.T)):
            cells_out = np.maximum((nodes[0] - x) / (edges[1] - edges[0]), (x - nodes[-1]) / (edges[-1] - edges[-2]))
            factors += RIM_GROWTH * np.outer(np.maximum(cells_out, 0), [term.orders[axis] for term in terms])
        return factors

    def at(self, points: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
        """As (points, terms). A derivative that is not held is that of the nearest one that is."""
        result = np.zeros((len(terms), len(points)))
        known: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}
        for total, term in zip(result, terms):
            remaining = np.subtract(term.orders, self.terms[:, 1:])
            serves = (self.terms[:, 0] == term.unknown) & (remaining >= 0).all(axis=1)
            held = np.where(serves, remaining.sum(axis=1), np.inf).argmin()
            keys = list(enumerate(remaining[held].tolist()))
            known |= {(axis, n): self._weights(axis, points[:, axis], n) for axis, n in keys if (axis, n) not in known}
            firsts, weights = zip(*(known[key] for key in keys))
            for nodes in product(*(range(len(rows)) for rows in weights)):
                share = np.prod([rows[node] for rows, node in zip(weights, nodes)], axis=0)
                total += share * self.values[held][tuple(map(np.add, firsts, nodes))]
        return result.T
