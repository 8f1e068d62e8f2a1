"""A metric as a weighted blend of matrices, and the geodesic equation that follows from it."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property

import numpy as np
import sympy

from ucde.errors import InputError
from ucde.marginals import Array
from ucde.problems.compiled import evaluate
from ucde.problems.manifold import coordinate_symbols
from ucde.problems.priors import Prior
from ucde.problems.symbols import parameter_symbol

Part = tuple[sympy.Expr, sympy.ImmutableMatrix]


class Metric:
    """g = Σ w_r M_r / Σ w_r. A matrix of expressions is a blend of one."""

    def __init__(
        self, coordinates: Sequence[str], parts: Sequence[Part], parameters: dict[str, float], priors: dict[str, Prior]
    ) -> None:
        self.coordinates, self.parts, self.parameters, self.priors = tuple(coordinates), parts, parameters, priors
        self.size, self.values = len(coordinates), np.array(list(parameters.values()), dtype=float)
        self.evaluations = 0  # points at which it has been evaluated, with or without derivatives
        self._x, self._v, self._a = (sympy.Matrix(coordinate_symbols(self.size, order)) for order in range(3))
        self._symbols = [parameter_symbol(i) for i in range(len(parameters))]
        self._total = sympy.Add(*(weight for weight, _ in parts))

    @property
    def is_learned(self) -> bool:
        return len(self.parts) > 1

    def given(self, values: Array) -> "Metric":
        """The same expressions, with these values of all the parameters."""
        other = copy(self)
        other.values = values
        return other

    def _gradient(self, expression: sympy.Expr) -> sympy.Matrix:
        return sympy.Matrix([expression.diff(x) for x in self._x])

    @cached_property
    def _forces(self) -> tuple[sympy.Matrix, sympy.Matrix]:
        """∂_k (g_ij) vⁱ vʲ, and d/ds (g_kj vʲ). The blend is differentiated by parts, which keeps them short."""
        v, total = self._v, self._total
        rates = [self._gradient(weight) for weight, _ in self.parts]
        drift = sum(rates, sympy.zeros(self.size, 1)) / total
        push, change, momentum = (sympy.zeros(self.size, 1) for _ in range(3))
        square = sympy.S.Zero
        for (weight, matrix), rate in zip(self.parts, rates):
            own = matrix * v
            push += rate * own.dot(v) + weight * self._gradient(own.dot(v))
            change += own * rate.dot(v) + weight * (own.jacobian(self._x) * v + matrix * self._a)
            momentum, square = momentum + weight * own, square + weight * own.dot(v)
        return (push - drift * square) / total, (change - momentum * drift.dot(v)) / total

    @property
    def equations(self) -> list[sympy.Expr]:
        """g_kj ẍʲ + Γ_kij ẋⁱ ẋʲ, with the full symbols Γ_kij = (∂_i g_kj + ∂_j g_ki - ∂_k g_ij) / 2.

        Summed over i and j, the first two are equal, and join the acceleration to make d/ds (g_kj ẋʲ).
        """
        push, change = self._forces
        return list(change - push / 2)

    @cached_property
    def _entries(self) -> list[sympy.Expr]:
        return [weight / self._total for weight, _ in self.parts] + [
            cell for _, matrix in self.parts for cell in matrix
        ]

    def __call__(self, points: Array) -> Array:
        """As (points, size, size), and NaN where it is not positive definite."""
        self.evaluations += len(points)
        values, count = evaluate(self._entries, [*self._x, *self._symbols], [*points.T, *self.values]), len(self.parts)
        with np.errstate(all="ignore"):
            parts = values[:, count:].reshape(len(points), count, self.size, self.size)
            matrices = np.einsum("nr,nrij->nij", values[:, :count], parts)
            roots = np.sqrt(np.einsum("nii->ni", matrices))
            correlations = np.nan_to_num(matrices / roots[:, None] / roots[..., None], nan=0, posinf=0, neginf=0)
        is_valid = np.isfinite(matrices).all(axis=(1, 2)) & (np.linalg.eigvalsh(correlations)[:, 0] > 1e-14)
        return np.where(is_valid[:, None, None], matrices, np.nan)

    def push(self, points: Array, vectors: Array) -> Array:
        """The gradient of vᵀ g v with respect to the point. The caller has evaluated the metric there already."""
        arguments = [*np.moveaxis(points, -1, 0), *np.moveaxis(vectors, -1, 0), *self.values]
        return evaluate(list(self._forces[0]), [*self._x, *self._v, *self._symbols], arguments)

    def require_valid(self, points: Array, where: str) -> None:
        for point in points[np.isnan(self(points)[:, 0, 0])][:1]:
            place = ", ".join(f"{name} = {value:g}" for name, value in zip(self.coordinates, point))
            raise InputError(
                f"{where}: the metric is not finite and positive definite at {place}; "
                "move the point, or use coordinates that cover it"
            )


def norms(matrices: Array, vectors: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.sqrt(np.einsum("...i,...ij,...j->...", vectors, matrices, vectors))
