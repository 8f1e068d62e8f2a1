"""The functions that a patch combines, in its own coordinates, which run from -1 to 1."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import product

import numpy as np
import torch
from numpy.polynomial import legendre, polynomial
from torch import Tensor

from ucde.neural.domain.quadrature import gauss_grid
from ucde.neural.models.jets import Orders

VALUES_PER_CHUNK = {"cpu": 2**17, "cuda": 2**25}  # what fits a core's cache, and what fills a GPU
UNITS_PER_MODE = 2.0  # fewer leave the lowest modes inexact, and that error does not shrink with the patch
SLOPE = 0.6  # flatter units are too nearly dependent for float64, and steeper ones too rough


class Basis(ABC):
    """Its modes are, or are close to, the orthonormal polynomials up to a total degree, lowest first."""

    def __init__(self, axes: int, degree: int, device: torch.device) -> None:
        self.axes, self.degree, self.device = axes, degree, device
        self.exponents = exponents_up_to(axes, degree)
        self.size = len(self.exponents)
        self.nodes_per_axis = degree + 2  # so that no equation is merely interpolated
        self._at_nodes: dict[tuple[tuple[Orders, ...], int | None], Tensor] = {}

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    @abstractmethod
    def _fill(self, table: Tensor, local: Tensor, orders: Sequence[Orders]) -> None: ...

    def table(self, local: Tensor, orders: Sequence[Orders]) -> Tensor:
        """Derivatives of the modes at points ([pieces,] points, axes), as ([pieces,] orders, points, modes)."""
        table = local.new_empty(*local.shape[:-2], len(orders), local.shape[-2], self.size)
        together = VALUES_PER_CHUNK[self.device.type] // max(local.shape[-2] * self.size, 1) + 1
        for part, points in zip(table.split(together), local.split(together)) if local.dim() == 3 else [(table, local)]:
            self._fill(part, points, orders)
        return table

    def combined(self, local: Tensor, orders: Sequence[Orders], coefficients: Tensor, patches: Tensor) -> Tensor:
        """Each point's own patch's functions, as (orders, points, unknowns)."""
        return torch.einsum("opm,pum->opu", self.table(local, orders), coefficients[patches])

    def at_nodes(self, orders: tuple[Orders, ...], count: int | None = None) -> Tensor:
        """The table on a whole patch's Gauss points: its own, or `count` along each axis."""
        if (orders, count) not in self._at_nodes:
            nodes = gauss_grid(self.axes, count or self.nodes_per_axis)[0]
            self._at_nodes[orders, count] = self.table(self.tensor(nodes), orders)
        return self._at_nodes[orders, count]

    @cached_property
    def projection(self) -> Tensor:
        """From values at those points to the nearest coefficients, as (points, modes)."""
        roots = self.tensor(np.sqrt(gauss_grid(self.axes, self.nodes_per_axis)[1]))[:, None]
        return roots * torch.linalg.pinv(roots * self.at_nodes(((0,) * self.axes,))[0]).T


@cache
def exponents_up_to(axes: int, degree: int) -> np.ndarray:
    every = (powers for powers in product(range(degree + 1), repeat=axes) if sum(powers) <= degree)
    return np.array(sorted(every, key=lambda powers: (sum(powers), powers)))


class Polynomials(Basis):
    """Legendre's, which reach any degree. The error is worked out in them."""

    @cache  # noqa: B019
    def _derivative(self, order: int) -> Tensor:
        """From Legendre's polynomials to the derivatives of the orthonormal ones."""
        scaled = np.diag(np.sqrt(2 * np.arange(self.degree + 1) + 1.0))
        derived = legendre.legder(scaled, order) if order <= self.degree else np.zeros((1, len(scaled)))
        return self.tensor(np.pad(derived, [(0, len(scaled) - len(derived)), (0, 0)]))

    def _fill(self, table: Tensor, local: Tensor, orders: Sequence[Orders]) -> None:
        plain = torch.special.legendre_polynomial_p(local[..., None], local.new_tensor(np.arange(self.degree + 1)))

        @cache
        def along(axis: int, order: int) -> Tensor:
            return plain[..., axis, :] @ self._derivative(order)[:, self.exponents[:, axis]]

        for part, alpha in zip(table.unbind(-3), orders):
            part.copy_(along(0, alpha[0]))
            for axis in range(1, self.axes):
                part.mul_(along(axis, alpha[axis]))


@cache
def _tanh_derivative(order: int) -> np.ndarray:
    """As a polynomial in tanh itself."""
    return polynomial.polymul(polynomial.polyder(_tanh_derivative(order - 1)), [1, 0, -1]) if order else np.r_[0.0, 1]


class Units(Basis):
    """One layer of tanh units, shared by all patches. Each patch trains its own output layer.

    The units are nearly dependent. So an output layer is held in the combinations `modes` of them that come nearest
    to orthonormal polynomials, in which the normal equations are safe.
    """

    def __init__(self, degree: int, hidden: Tensor, modes: Tensor) -> None:
        super().__init__(len(hidden) - 1, degree, hidden.device)
        self.hidden, self.modes = hidden, modes  # (axes + 1, units) and (units + 1, modes), each with its bias last

    @classmethod
    def drawn(cls, axes: int, degree: int, rng: np.random.Generator, device: torch.device) -> "Units":
        target = polynomials(axes, degree, torch.device("cpu"))
        count = int(UNITS_PER_MODE * target.size)
        slopes = rng.standard_normal((axes, count))
        slopes *= SLOPE * rng.uniform(0.6, 1, count) / np.sqrt(np.abs(slopes).sum(0) * np.linalg.norm(slopes, axis=0))
        hidden = torch.tensor(np.vstack([slopes, rng.uniform(-1, 1, count)]))
        nodes, weights = map(torch.tensor, gauss_grid(axes, degree + (5 if axes == 2 else 3)))
        features = torch.nn.functional.pad(torch.tanh(nodes @ hidden[:-1] + hidden[-1]), (0, 1), value=1.0)
        features, wanted = (
            weights.sqrt()[:, None] * part for part in (features, target.table(nodes, [(0,) * axes])[0])
        )
        # A ridge at the level of rounding keeps the combinations no larger than they need be.
        ridge = torch.eye(count + 1, count + 1 + target.size, dtype=torch.float64) * 1e-15 * count**0.5
        upper = torch.linalg.qr(torch.vstack([torch.hstack([features, wanted]), ridge]), mode="r").R[: count + 1]
        modes = torch.linalg.solve_triangular(upper[:, : count + 1], upper[:, count + 1 :], upper=True)
        return cls(degree, hidden.to(device), modes.contiguous().to(device))

    def _derivatives(self, local: Tensor, orders: Sequence[Orders]) -> Iterator[tuple[Tensor, Tensor]]:
        """For each order: tanh's derivative at the units, as (..., points, units), and their factors of the slopes."""
        values = (
            torch.nn.functional.linear(local, 2 * self.hidden[:-1].T, 2 * self.hidden[-1]).sigmoid_().mul_(2).sub_(1)
        )

        @cache
        def derivative(order: int) -> Tensor:
            if not order:
                return values
            *lower, highest = _tanh_derivative(order)
            result = values * highest
            for coefficient in reversed(lower[1:]):
                result = (result.add_(coefficient) if coefficient else result).mul_(values)
            return result.add_(lower[0]) if lower[0] else result

        for alpha in orders:
            yield derivative(sum(alpha)), (self.hidden[:-1] ** self.hidden.new_tensor(alpha)[:, None]).prod(dim=0)

    def _fill(self, table: Tensor, local: Tensor, orders: Sequence[Orders]) -> None:
        for part, alpha, (units, factors) in zip(table.unbind(-3), orders, self._derivatives(local, orders)):
            part.copy_(units @ (factors[:, None] * self.modes[:-1]))
            if not any(alpha):
                part.add_(self.modes[-1])

    def output_layers(self, coefficients: Tensor) -> Tensor:
        """As (patches, unknowns, units + 1)."""
        return coefficients @ self.modes.T

    def combined(self, local: Tensor, orders: Sequence[Orders], coefficients: Tensor, patches: Tensor) -> Tensor:
        layers = self.output_layers(coefficients)[patches]
        parts = [
            (layers[..., :-1] @ (units * factors)[..., None])[..., 0]
            for units, factors in self._derivatives(local, orders)
        ]
        values = torch.stack(parts)
        return values + layers[..., -1] * local.new_tensor([not any(alpha) for alpha in orders])[:, None, None]


@cache
def polynomials(axes: int, degree: int, device: torch.device) -> Polynomials:
    return Polynomials(axes, degree, device)
