"""Splines along a spatial axis, for orthogonal collocation."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline


class SplineAxis:
    """Piecewise polynomials with `order` continuous terms, and so `order` more coefficients than collocation nodes."""

    def __init__(self, edges: np.ndarray, order: int, nodes_per_cell: int) -> None:
        self.degree = nodes_per_cell + order - 1
        self.knots = np.r_[[edges[0]] * order, np.repeat(edges, nodes_per_cell), [edges[-1]] * order]
        self.size = len(self.knots) - self.degree - 1

    @cached_property
    def interpolation_points(self) -> np.ndarray:
        """One for each coefficient: the Greville points, nudged off the knots at which the spline may jump."""
        windows = np.lib.stride_tricks.sliding_window_view(self.knots, self.degree + 2)
        return 0.999 * windows[:, 1:-1].mean(axis=1) + 0.001 * windows.mean(axis=1)

    def matrix(self, points: np.ndarray, derivative: int) -> sparse.csr_array:
        """From coefficients to a derivative at the points."""
        knots, degree, differences = self.knots, self.degree, sparse.eye_array(self.size, format="csr")
        for _ in range(derivative):
            spans = knots[degree + 1 : -1] - knots[1 : -degree - 1]
            rates = np.divide(degree, spans, out=np.zeros_like(spans), where=spans > 0)
            differences = sparse.diags_array(rates) @ (differences[1:] - differences[:-1])
            knots, degree = knots[1:-1], degree - 1
        return sparse.csr_array(BSpline.design_matrix(points, knots, degree, extrapolate=True) @ differences)
