"""A kernel's integral at many values of the variable, from the terms at the Gauss nodes of a mesh."""

import numpy as np

from ucde.neural.error.cells import gauss
from ucde.problems.compiled import evaluate
from ucde.problems.problem import Problem
from ucde.problems.terms.kernels import OFFSET, Kernel, X

SCHEME = gauss(7)
NODES = len(SCHEME.nodes)
TO_CARDINALS = np.linalg.inv(np.vander(2 * SCHEME.nodes - 1, increasing=True))


class Integrals:
    """Each target cuts the cells at its limits, at itself and at the kernel's own breaks, and takes Gauss's rule.

    A cell that is left whole has the mesh's own nodes. In the pieces of the others the terms are interpolated.
    With `parts` each piece is divided again, which shows the rule's error.
    """

    def __init__(
        self, problem: Problem, kernel: Kernel, targets: np.ndarray, edges: np.ndarray, parts: int = 1
    ) -> None:
        self.kernel, self.count, self.size = kernel, len(targets), NODES * (len(edges) - 1)
        limits = evaluate([kernel.low, kernel.high], [X], [targets])
        own = kernel.offsets(problem, parts)
        cuts = np.hstack([edges - targets[:, None], np.tile(own, (len(targets), 1)), limits])
        cuts = np.sort(cuts.clip(limits.min(axis=1, keepdims=True), limits.max(axis=1, keepdims=True)))
        rows, columns = np.nonzero(np.diff(cuts) > 0)
        starts, widths = cuts[rows, columns], np.diff(cuts)[rows, columns]
        cells = edges[1:-1].searchsorted(targets[rows] + starts + widths / 2)
        is_whole = np.isclose(widths, np.diff(edges)[cells], rtol=1e-12, atol=0) & (parts == 1)
        pieces = np.where(is_whole, 1, parts)
        within = np.arange(pieces.sum()) - np.repeat(pieces.cumsum() - pieces, pieces)
        rows, cells, is_whole, starts, widths = (
            np.repeat(each, pieces) for each in (rows, cells, is_whole, starts, widths / pieces)
        )
        self.rows, self.cells, self.cut = rows, cells, np.flatnonzero(~is_whole)
        self.x = targets[rows, None]
        self.offsets = (starts + within * widths)[:, None] + widths[:, None] * SCHEME.nodes
        self.weights = (widths * np.sign(limits[:, 1] - limits[:, 0])[rows])[:, None] * SCHEME.weights
        own_cells = cells[self.cut, None]
        local = (self.x[self.cut] + self.offsets[self.cut] - edges[own_cells]) / np.diff(edges)[own_cells]
        self.cardinals = (np.vander(2 * local.ravel() - 1, NODES, increasing=True) @ TO_CARDINALS).reshape(
            -1, NODES, NODES
        )

    def _weighted(self, expressions: list, terms: np.ndarray) -> np.ndarray:
        """As (pieces, nodes, expressions), given the kernel's terms at the mesh's nodes."""
        values = terms.reshape(len(terms), self.size // NODES, NODES)[:, self.cells]
        values[:, self.cut] = np.einsum("pij,tpj->tpi", self.cardinals, values[:, self.cut])
        symbols = [X, OFFSET, *(term.symbol for term in self.kernel.terms)]
        return self.weights[..., None] * evaluate(expressions, symbols, [self.x, self.offsets, *values])

    def values(self, terms: np.ndarray) -> np.ndarray:
        return np.bincount(self.rows, self._weighted([self.kernel.body], terms).sum(axis=(1, 2)), self.count)

    def slopes(self, terms: np.ndarray) -> list[np.ndarray]:
        """By each of the kernel's terms, as (targets, nodes of the mesh)."""
        parts = self._weighted(self.kernel.slopes, terms)
        parts[self.cut] = self.cardinals.mT @ parts[self.cut]
        places = ((self.rows * self.size + NODES * self.cells)[:, None] + np.arange(NODES)).ravel()
        sums = (np.bincount(places, own.ravel(), self.count * self.size) for own in np.moveaxis(parts, -1, 0))
        return [np.nan_to_num(each, posinf=0, neginf=0).reshape(self.count, self.size) for each in sums]
