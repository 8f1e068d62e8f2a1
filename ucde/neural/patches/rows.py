"""Relations at the points of some pieces, as rows of a least-squares problem in the patches' coefficients."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ucde.neural.domain.cover import Cover
from ucde.neural.domain.quadrature import Points, gauss_grid
from ucde.neural.domain.space import Space
from ucde.neural.patches.basis import Basis, polynomials
from ucde.neural.patches.field import padded
from ucde.neural.relations import Relations, coordinates

WAVENUMBER = 4.0  # per half-width, of the errors that a patch makes
# Plain least squares lets mass and flux leak between patches. So a residual's moment of degree j counts for this
# much more for each order of derivative above j, which is about how much longer its effect lasts.
EMPHASIS = 6.0
TIME_DEGREES = 2  # count as one in space
ENTRIES_PER_CHUNK = 2**21


@dataclass(frozen=True)
class Block:
    """How one relation's rows on some pieces depend on one unknown of the patches on one side."""

    side: int
    unknown: int
    matrix: Tensor  # (pieces, rows, modes)


def _in_own_box(positions: np.ndarray) -> np.ndarray:
    low, high = positions.min(axis=1, keepdims=True), positions.max(axis=1, keepdims=True)
    return (2 * positions - low - high) / np.maximum(high - low, 1e-300)


def _times(values: Tensor, matrices: Tensor) -> Tensor:
    """Values (..., pieces, n) times one matrix, or each piece's own."""
    return values @ matrices if matrices.dim() == 2 else (values[..., None, :] @ matrices)[..., 0, :]


class Rows:
    """Arrays are (relations or terms, pieces, points). Of two places in the relations, the higher is the first side."""

    def __init__(self, space: Space, cover: Cover, basis: Basis, relations: Relations, points: Points) -> None:
        self.space, self.basis, self.relations, self.points = space, basis, relations, points
        terms, self.weight = relations.terms, 1.0
        places = sorted({term.at for term in terms if term.at}, reverse=True)
        self.sides = [places.index(term.at) if term.at and len(points.patches) > 1 else 0 for term in terms]
        alphas = [padded(term.orders, basis.axes) for term in terms]
        self.orders = tuple(dict.fromkeys(alphas))
        self.order_of = list(map(self.orders.index, alphas))
        self.patches = [basis.tensor(patches) for patches in points.patches]
        self.tables = [self._table(cover, *side) for side in zip(points.patches, points.positions)]
        half_widths = np.array([cover.half_widths[points.patches[side]] for side in self.sides])
        self.factors = basis.tensor(np.prod(half_widths ** -np.array(alphas, float)[:, None], axis=-1))[..., None]
        self.wavenumbers = basis.tensor(WAVENUMBER ** np.sum(alphas, axis=1))[:, None, None]
        self.roots = basis.tensor(np.sqrt(points.weights * space.importance(points.positions[0])))
        self.moments, self.emphasis = self._moments(cover)
        self.modes = self._face_modes()
        self.count = self.roots.shape[1] if self.modes is None else self.modes.shape[-1]  # rows for each piece
        self.rows, self.columns = basis.tensor(relations.rows), basis.tensor(relations.columns)
        self.stiffening = torch.ones_like(self.wavenumbers)
        self.given: Tensor | float = 0.0  # subtracted from the residuals
        self.move(0.0)

    def _table(self, cover: Cover, patches: np.ndarray, positions: np.ndarray) -> Tensor:
        """As (pieces, orders, points, modes), without the first axis if all have the same."""
        if self.points.fills_patches:
            return self.basis.at_nodes(self.orders)
        if self.points.is_alike:
            return self.basis.table(self.basis.tensor(cover.local(patches[0], positions[0])), self.orders)
        return self.basis.table(self.basis.tensor(cover.local(patches[:, None], positions)), self.orders)

    def _moments(self, cover: Cover) -> tuple[Tensor, Tensor]:
        """Orthonormal polynomials of low degree on each piece, and for each relation their weights less one."""
        points, basis, relations = self.points, self.basis, self.relations
        orders = np.zeros(relations.count)
        np.maximum.at(orders, relations.rows, [sum(relations.terms[column].orders) for column in relations.columns])
        orders += points.flat is not None or points.normals is not None
        low = polynomials(basis.axes, int(min(orders.max() * TIME_DEGREES - 1, basis.degree)), basis.device)
        degrees = low.exponents @ np.where(self.space.is_spatial, 1, 1 / TIME_DEGREES)
        is_used = (degrees < orders.max()) & (low.exponents[:, points.flat] == 0 if points.flat is not None else True)
        some = slice(None) if points.is_cut or self.space.problem.priors else slice(1)
        local = _in_own_box(points.positions[0][some])
        values = low.table(basis.tensor(local), [(0,) * basis.axes])[:, 0][..., is_used]
        moments = torch.linalg.qr(self.roots[some, :, None] * values).Q
        emphasis = EMPHASIS ** np.maximum(orders[:, None] - degrees[is_used][: moments.shape[-1]], 0) - 1
        return moments if some.stop is None else moments[0], basis.tensor(emphasis)

    def _face_modes(self) -> Tensor | None:
        """A jump across a face is nearly a polynomial, which has fewer coefficients than the face has points."""
        basis = self.basis
        if len(self.patches) == 1 or self.points.flat is None or (basis.axes <= 2 and not self.points.is_cut):
            return None
        if self.points.is_cut:
            on_face = polynomials(basis.axes - 1, basis.degree, basis.device)
            local = basis.tensor(np.delete(_in_own_box(self.points.positions[0]), self.points.flat, axis=-1))
            return torch.linalg.qr(self.roots[..., None] * on_face.table(local, [(0,) * on_face.axes])[:, 0]).Q
        nodes, weights = map(basis.tensor, gauss_grid(basis.axes - 1, basis.nodes_per_axis))
        on_face = polynomials(basis.axes - 1, basis.degree, basis.device)
        return weights.sqrt()[:, None] * on_face.table(nodes, [(0,) * on_face.axes])[0]

    def widen(self, thinness: np.ndarray) -> None:
        """Judge derivatives across a thin patch by the longer distance. Inside it, one of them integrates away."""
        points, orders = self.points, np.array([term.orders for term in self.relations.terms])
        is_across = (np.arange(orders.shape[1]) == points.flat) | (points.normals is not None)
        powers = np.where(is_across, orders, np.maximum(orders - 1, 0))[:, None]
        ratios = np.array([thinness[points.patches[side]] for side in self.sides])
        wavenumbers = WAVENUMBER ** orders.sum(axis=1)[:, None] / np.prod(ratios**powers, axis=-1)
        self.wavenumbers = self.basis.tensor(wavenumbers)[..., None]

    def move(self, elapsed: float) -> None:
        """To the same points that much later."""
        self.positions = self.points.positions[0].reshape(-1, self.basis.axes).copy()
        if elapsed:
            self.positions[:, self.space.time] += elapsed
        arguments = coordinates(self.space.problem, self.space.inputs(self.positions))
        if self.points.normals is not None:
            arguments += [self.points.normals[..., axis].ravel() for axis in self.relations.normal_axes]
        self.arguments = [self.basis.tensor(np.array(value)) for value in arguments]

    def terms(self, coefficients: Tensor) -> Tensor:
        return self._local_terms(coefficients) * (self.factors * self.stiffening)

    def product(self, scaled_slopes: Tensor, direction: Tensor) -> Tensor:
        parts = scaled_slopes * self._local_terms(direction)[self.columns]
        return self.tested(parts.new_zeros(self.relations.count, *parts.shape[1:]).index_add_(0, self.rows, parts))

    def _local_terms(self, coefficients: Tensor) -> Tensor:
        by_side = [
            (coefficients[patches] @ table.flatten(-3, -2).mT).unflatten(-1, (len(self.orders), -1))
            for patches, table in zip(self.patches, self.tables)
        ]
        places = zip(self.sides, self.relations.terms, self.order_of)
        return torch.stack([by_side[side][:, term.unknown, order] for side, term, order in places])

    def residuals(self, terms: Tensor) -> Tensor:
        residuals = self.relations.torch_residuals(self.arguments, terms.flatten(1)).view(-1, *terms.shape[1:])
        return residuals - self.given

    def slopes(self, terms: Tensor) -> Tensor:
        """By each patch's own derivatives, as (pairs, pieces, points)."""
        slopes = self.relations.torch_slopes(self.arguments, terms.flatten(1)).view(-1, *terms.shape[1:])
        return slopes * (self.factors * self.stiffening)[self.columns]

    def scales(self, slopes: Tensor, sizes: Tensor) -> Tensor:
        """What turns residuals into the relative errors that would cause them, times the roots of the weights."""
        own = torch.stack(
            [sizes[self.patches[side], term.unknown] for side, term in zip(self.sides, self.relations.terms)]
        )
        reach = self.wavenumbers * own[..., None]
        magnitudes = slopes.new_zeros(self.relations.count, *slopes.shape[1:])
        magnitudes.index_add_(0, self.rows, slopes.abs() * reach[self.columns])
        magnitudes = torch.maximum(magnitudes, magnitudes.median(dim=-1, keepdim=True).values)
        magnitudes = torch.where(magnitudes > 0, magnitudes, magnitudes.amax(dim=(1, 2), keepdim=True))
        return self.weight * self.roots / torch.where(magnitudes > 0, magnitudes, 1)

    def driven(self, slopes: Tensor, sizes: np.ndarray) -> dict[int, Tensor]:
        """For each unknown of a lower order, such as a pressure: what the highest derivatives drive it to, by piece."""
        relations, space, found = self.relations, self.space.problem.space, dict[int, Tensor]()
        orders = np.array([sum(term.orders[axis] for axis in space) for term in relations.terms])[relations.columns]
        unknowns = relations.unknowns[relations.columns]
        for pair in np.flatnonzero((orders > 0) & (orders < orders.max())):
            unknown, leading = int(unknowns[pair]), (relations.rows == relations.rows[pair]) & (orders == orders.max())
            if orders[unknowns == unknown].max() == orders[pair] and leading.any():
                strengths = (slopes.abs() * self.wavenumbers[self.columns]).mean(dim=-1)
                size = (self.basis.tensor(sizes[unknowns] * leading) @ strengths / strengths[pair]).nan_to_num(0.0, 0.0)
                found[unknown] = torch.minimum(found.get(unknown, size), size)
        return found

    def tested(self, scaled: Tensor) -> Tensor:
        """From scaled residuals (..., pieces, points) to rows."""
        rows = self._emphasised(scaled)
        return rows if self.modes is None else _times(rows, self.modes)

    def _emphasised(self, values: Tensor) -> Tensor:
        moments = (values[..., None, :] @ self.moments) * self.emphasis[:, None, None]
        return values + (moments @ self.moments.mT)[..., 0, :]

    def add_gradient(self, scaled_slopes: Tensor, rows: Tensor, gradient: Tensor) -> None:
        """Add Jᵀ rows to a gradient (patches, unknowns, modes)."""
        at_points = self._emphasised(rows if self.modes is None else _times(rows, self.modes.mT))
        by_terms = at_points.new_zeros(len(self.sides), *at_points.shape[1:])
        by_terms.index_add_(0, self.columns, scaled_slopes * at_points[self.rows])
        seeds = by_terms.new_zeros(
            len(self.tables), len(self.points), gradient.shape[1], len(self.orders), by_terms.shape[-1]
        )
        for values, side, term, order in zip(by_terms, self.sides, self.relations.terms, self.order_of):
            seeds[side, :, term.unknown, order] = values
        for patches, table, seed in zip(self.patches, self.tables, seeds):
            gradient.index_add_(0, patches, seed.flatten(-2) @ table.flatten(-3, -2))

    def blocks(self, scaled_slopes: Tensor, relation: int) -> Iterator[tuple[slice, list[Block]]]:
        """The Jacobian of one relation, a few pieces at a time."""
        pairs = [(pair, int(self.relations.columns[pair])) for pair in np.flatnonzero(self.relations.rows == relation)]
        together = (
            len(self.points)
            if self.roots.is_cuda
            else ENTRIES_PER_CHUNK // (self.roots.shape[1] * self.basis.size) // 8 + 1
        )
        for start in range(0, len(self.points), together):
            pieces, matrices = slice(start, start + together), dict[tuple[int, int], Tensor]()
            for pair, column in pairs:
                key, table = (self.sides[column], self.relations.terms[column].unknown), self.tables[self.sides[column]]
                part = (table if table.dim() == 3 else table[pieces]).select(-3, self.order_of[column])
                slopes = scaled_slopes[pair, pieces, :, None]
                matrices[key] = matrices[key].addcmul_(slopes, part) if key in matrices else slopes * part
            moments = self.moments if self.moments.dim() == 2 else self.moments[pieces]
            for matrix in matrices.values():
                matrix.add_((moments * self.emphasis[relation]) @ (moments.mT @ matrix))
            modes = self.modes if self.modes is None or self.modes.dim() == 2 else self.modes[pieces]
            yield pieces, [Block(*key, m if modes is None else modes.mT @ m) for key, m in matrices.items()]
