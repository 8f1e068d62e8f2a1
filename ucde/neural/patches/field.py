"""The unknowns on one cover of patches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ucde.neural.domain.cover import Cover
from ucde.neural.domain.quadrature import gauss_points
from ucde.neural.models.jets import Orders
from ucde.neural.patches.basis import VALUES_PER_CHUNK, Basis, polynomials
from ucde.problems.symbols import Term

WITHIN = 0.01  # of a half-width: a bounding box is found from nodes, so a part's may stick out of the whole's
Values = Callable[[np.ndarray], np.ndarray]  # from positions to the unknowns, as (unknowns, points)


def padded(orders: Orders, axes: int) -> Orders:
    """No derivative is taken along a parameter."""
    return orders + (0,) * (axes - len(orders))


def _nearest(values: Values, cover: Cover, basis: Basis, is_chosen: np.ndarray) -> Tensor:
    """The coefficients of some patches. A cut one is fitted on its own part, since values beyond it mean nothing."""
    chosen, parts = np.flatnonzero(is_chosen), []
    for points in (points[is_chosen[points.patches[0]]] for points in cover.insides(basis.nodes_per_axis)):
        if len(points):
            (patches,), (positions,) = points.patches, points.positions
            finite = np.nan_to_num(values(positions.reshape(-1, basis.axes)), posinf=0, neginf=0)
            found = basis.tensor(finite).reshape(-1, *positions.shape[:2]).transpose(0, 1)
            if points.fills_patches:
                parts.append((patches, found @ basis.projection))
                continue
            table = polynomials(basis.axes, basis.degree, basis.device).table(
                basis.tensor(cover.local(patches[:, None], positions)), [(0,) * basis.axes]
            )
            parts.append((patches, found @ (basis.tensor(points.weights)[..., None] * table[:, 0])))
    coefficients = parts[0][1].new_zeros(len(chosen), *parts[0][1].shape[1:])
    for patches, part in parts:
        coefficients.index_add_(0, basis.tensor(chosen.searchsorted(patches)), part)
    if (is_cut := cover.is_cut[chosen]).any():
        norms = basis.tensor(cover.norms(basis.exponents)[is_chosen[cover.is_cut]])
        moments = coefficients[basis.tensor(is_cut)]
        coefficients[basis.tensor(is_cut)] = torch.cholesky_solve(moments.mT, norms, upper=True).mT
    return coefficients


@dataclass(frozen=True, eq=False)
class Field:
    cover: Cover
    basis: Basis
    coefficients: Tensor  # (patches, unknowns, modes)

    @classmethod
    def nearest(cls, values: Values, cover: Cover, basis: Basis) -> "Field":
        return cls(cover, basis, _nearest(values, cover, basis, np.ones(len(cover), bool)))

    @property
    def orthonormal(self) -> Tensor:
        """The coefficients in modes that are orthonormal on each patch's own part of its box."""
        if not self.cover.is_cut.any():
            return self.coefficients
        own, is_cut = self.coefficients.clone(), self.basis.tensor(self.cover.is_cut)
        own[is_cut] = own[is_cut] @ self.basis.tensor(self.cover.norms(self.basis.exponents)).mT
        return own

    def evaluate(self, positions: np.ndarray, terms: Sequence[Term], patches: np.ndarray | None = None) -> np.ndarray:
        """As (terms, points), in the patches that hold the points or in those given."""
        basis, patches = self.basis, self.cover.locate(positions) if patches is None else patches
        alphas = [padded(term.orders, basis.axes) for term in terms]
        orders = list(dict.fromkeys(alphas))
        rows, unknowns = list(map(orders.index, alphas)), [term.unknown for term in terms]
        used, index = np.unique(patches, return_inverse=True)
        local, coefficients = basis.tensor(self.cover.local(patches, positions)), self.coefficients[basis.tensor(used)]
        together = VALUES_PER_CHUNK[basis.device.type] // (basis.size * self.coefficients.shape[1]) + 1
        chunks = zip(local.split(together), basis.tensor(index).split(together))
        values = torch.cat([basis.combined(part, orders, coefficients, own) for part, own in chunks], dim=1)
        factors = np.prod(self.cover.half_widths[used] ** -np.array(alphas, float)[:, None], axis=-1)
        return values[rows, :, unknowns].cpu().numpy() * factors[:, index]

    def values(self, positions: np.ndarray, patches: np.ndarray | None = None) -> np.ndarray:
        terms = [Term(unknown, ()) for unknown in range(self.coefficients.shape[1])]
        return self.evaluate(positions, terms, patches)

    def in_basis(self, basis: Basis) -> "Field":
        """Nearly the same functions, since every basis has nearly the same modes."""
        return Field(self.cover, basis, torch.nn.functional.pad(self.coefficients, (0, basis.size - self.basis.size)))

    def carried_to(self, cover: Cover) -> "Field":
        """On another cover of the same box. A patch that both have keeps its functions."""
        sources = self.cover.locate(cover.centres)
        low, high, slack = self.cover.low[sources], self.cover.high[sources], WITHIN * cover.half_widths
        is_within = ((low - slack <= cover.low) & (cover.high <= high + slack)).all(axis=1)
        is_part = is_within & ((low != cover.low) | (high != cover.high)).any(axis=1)
        basis, coefficients = self.basis, self.coefficients[self.basis.tensor(sources)]
        if is_part.any():
            positions = gauss_points(cover.low[is_part], cover.high[is_part], basis.nodes_per_axis)[0]
            at_nodes = self.values(positions.reshape(-1, basis.axes), sources[is_part].repeat(positions.shape[1]))
            at_nodes = at_nodes.reshape(-1, *positions.shape[:2])
            coefficients[basis.tensor(is_part)] = basis.tensor(at_nodes).transpose(0, 1) @ basis.projection
        if not is_within.all():
            coefficients[basis.tensor(~is_within)] = _nearest(self.values, cover, basis, ~is_within)
        return Field(cover, basis, coefficients)

    def held(self, cover: Cover, axis: int, end: int) -> "Field":
        """On the next slab, with nearly the values that it has at its end, which is -1 or 1."""
        exponents = self.basis.exponents
        steady = np.where(np.arange(self.basis.axes) == axis, 0, exponents)
        at_end = np.sqrt(2 * exponents[:, axis] + 1) * float(end) ** exponents[:, axis]
        holding = (steady[:, None] == exponents).all(axis=-1) * at_end[:, None]
        return Field(cover, self.basis, self.coefficients @ self.basis.tensor(holding))

    def wavenumbers(self, sizes: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Each axis's share of each patch's wavenumber. The error goes as their sum to the power of the degree.

        They are read from the two highest degrees that stand above the patch's `noise`: one may vanish by symmetry.
        """
        exponents, degrees = self.basis.exponents[1:], self.basis.exponents[1:].sum(axis=1)
        squares = np.square(self.orthonormal.cpu().numpy()[..., 1:] / sizes[..., None]).sum(axis=1) + 1e-300
        by_degree = squares @ (degrees[:, None] == np.arange(self.basis.degree + 1))
        highest = np.where(by_degree > np.square(noise)[:, None], np.arange(self.basis.degree + 1), 0).max(axis=1)
        highest = np.where(highest > 2, highest, self.basis.degree)[:, None]  # nothing is resolved yet
        shares = (squares * ((degrees == highest) | (degrees == highest - 1))) @ exponents
        return shares / shares.sum(axis=1, keepdims=True)
