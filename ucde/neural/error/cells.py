"""Collocation on one cell of a mesh."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import legendre


@dataclass(frozen=True)
class Scheme:
    """Nodes and weights on [0, 1]. `integrate` maps a function's values there to those of its integral from 0."""

    nodes: np.ndarray
    weights: np.ndarray
    integrate: np.ndarray
    roughness: np.ndarray  # picks the two highest Legendre coefficients out of values at the nodes

    def points(self, edges: np.ndarray) -> np.ndarray:
        return (edges[:-1, None] + np.diff(edges)[:, None] * self.nodes).ravel()

    def derivatives(self, order: int) -> tuple[np.ndarray, np.ndarray]:
        """How an unknown of this order follows from its state at 0 and its highest derivative at the nodes.

        Returns matrices to its derivatives at the nodes (order + 1, nodes, ...) and to its state at 1 (order, ...).
        Integrating one order at a time keeps the stability that the scheme has for first-order systems.
        """
        count = len(self.nodes)
        identity = np.eye(order + count)
        stages = [identity[order:]]
        for lower in reversed(range(order)):
            stages.insert(0, identity[lower] + self.integrate @ stages[0])
        stacked = np.array(stages)
        return stacked, identity[:order] + self.weights @ stacked[1:]


def _scheme(nodes: np.ndarray) -> Scheme:
    """From nodes on [-1, 1]."""
    coefficients = np.linalg.inv(legendre.legvander(nodes, len(nodes) - 1))
    integrals = legendre.legint(coefficients, lbnd=-1) / 2
    return Scheme((nodes + 1) / 2, integrals.sum(axis=0), legendre.legval(nodes, integrals).T, coefficients[-2:])


@cache
def gauss(count: int) -> Scheme:
    """Symmetric, so it serves conditions at either end."""
    return _scheme(legendre.leggauss(count)[0])
