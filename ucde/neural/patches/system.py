"""All the rows of one cover: the equations, the conditions, and the jumps between patches."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from ucde.neural.domain.cover import Cover
from ucde.neural.domain.space import Space
from ucde.neural.optimizers.budget import Budget
from ucde.neural.patches.anchors import anchor_rows
from ucde.neural.patches.aspect import thinness
from ucde.neural.patches.basis import Basis
from ucde.neural.patches.dissection import Dissection, Factorisation, inverse_triangle, shifted_cholesky
from ucde.neural.patches.field import Field
from ucde.neural.patches.rows import Rows
from ucde.neural.relations import Relations, compiled
from ucde.problems.materials import continuity
from ucde.problems.problem import Problem, Relation
from ucde.problems.symbols import Place, Term

DAMPING = 1e-18  # of a typical mode's weight: the weight of a cut patch's coefficients on its whole box
# Of the rows that join a slab to the last. At full weight it extrapolates ripples, and waves grow.
CARRIED_WEIGHT = 0.15
SECONDS_PER_GROUP, SECONDS_PER_FRONT = 2e-4, 1.5e-4  # of calls into torch


def state_along(problem: Problem, axis: int) -> list[Term]:
    """What a solution hands on across a face: each unknown's derivatives below the highest."""
    zero = (0,) * len(problem.variables)
    return [
        Term(u, zero).derivative(axis, n)
        for u, order in enumerate(problem.orders[:, axis].tolist())
        for n in range(order)
    ]


@lru_cache(maxsize=64)
def _state(problem: Problem, axis: int) -> Relations:
    return Relations(problem, [Relation("", term.symbol) for term in state_along(problem, axis)])


class System:
    """A slab after the first starts from the state that the field `before` it ends in."""

    def __init__(
        self, space: Space, cover: Cover, basis: Basis, before: Field | None, budget: Budget, weight: float
    ) -> None:
        self.space, self.cover, self.basis, self.budget = space, cover, basis, budget
        self.unknowns, self.start = len(space.problem.unknowns), self._start_of(cover)
        self.equations = self._rows(
            compiled(space.problem, space.problem.equations), cover.insides(basis.nodes_per_axis)
        )
        self.conditions, self.carried = list(self._conditions(is_first=before is None)), list[Rows]()
        for rows in self.conditions:
            rows.weight = weight**0.5
        if before and space.time is not None:
            side = cover.side(Place(space.time, self.start), basis.nodes_per_axis)
            self.carried = self._rows(_state(space.problem, space.time), side)
        self.anchors = [anchor_rows(space, cover, basis, anchor) for anchor in space.problem.anchors]
        self.groups = [*self.equations, *self.conditions, *self.anchors, *self.carried, *self._faces()]
        self.is_exact = all(rows.relations.is_linear for rows in self.groups)  # one Jacobian serves all coefficients
        self.entries = (
            sum(
                len(rows.points) * table[..., 0].numel() / (len(table) if table.dim() == 4 else 1)
                for rows in self.groups
                for table in rows.tables
            )
            * basis.size
        )
        self.factorisation: Factorisation | None = None
        self.scales, self.slopes = list[Tensor](), list[Tensor]()  # as they were when it was made
        budget.spend(
            3 * SECONDS_PER_GROUP * len(self.groups),
            values=sum(10 * t.numel() for rows in self.groups for t in rows.tables if t.dim() == 4),
        )
        self._carry(before)

    def _start_of(self, cover: Cover) -> float:
        time = self.space.time
        return 0.0 if time is None else float(cover.span(time)[:: self.space.direction][0])

    def _rows(self, relations: Relations, sets: Sequence) -> list[Rows]:
        # In two variables a face's tables are too small to be worth sharing.
        alike = [part for points in sets for part in (self.cover.by_shape(points) if self.basis.axes > 2 else [points])]
        return [Rows(self.space, self.cover, self.basis, relations, points) for points in alike if len(points)]

    def _conditions(self, is_first: bool) -> Iterator[Rows]:
        problem, count = self.space.problem, self.basis.nodes_per_axis
        together = defaultdict(list)
        for condition in problem.conditions:
            if is_first or condition.places[0].axis != self.space.time:
                together[condition.places, condition.part].append(condition)
        for conditions in together.values():
            yield from self._rows(compiled(problem, tuple(conditions)), self.cover.boundary(conditions[0], count))

    def _faces(self) -> Iterator[Rows]:
        problem, count = self.space.problem, self.basis.nodes_per_axis
        for axis in np.unique(self.cover.mesh.axis[self.cover.mesh.axis < self.space.variables]).tolist():
            yield from self._rows(compiled(problem, continuity(problem, axis)), self.cover.faces(axis, count))
        if interfaces := self.cover.interfaces(count):
            yield from self._rows(compiled(problem, continuity(problem, None)), interfaces)

    def _carry(self, before: Field | None) -> None:
        for rows in self.carried:
            assert before and self.space.time is not None
            state = before.evaluate(rows.positions, state_along(self.space.problem, self.space.time))
            rows.given = self.basis.tensor(state).view(len(state), *rows.roots.shape)

    def move(self, cover: Cover, before: Field) -> None:
        """To a later slab of the same shape. The factorisation still serves unless a coefficient changes with time."""
        assert self.space.time is not None
        self.cover, clock = cover, self.space.problem.variable_symbols[self.space.time]
        if any(slope.has(clock) for rows in self.groups for slope in rows.relations.slopes):
            self.factorisation = None
        for rows in self.groups:
            rows.move(self._start_of(cover) - self.start)
        self._carry(before)

    def pose(self, space: Space, before: Field | None) -> None:
        """For other values of the fixed parameters."""
        for rows in self.groups:
            rows.space = space
            rows.move(0.0)
        self._carry(before)

    def stiffen(self, factor: float) -> None:
        """Multiply the equations' highest derivatives, which makes the solution simpler."""
        self.factorisation = None
        for rows in self.equations:
            orders = np.array([sum(term.orders) for term in rows.relations.terms])
            rows.stiffening = self.basis.tensor(np.where(orders == orders.max(), factor, 1.0))[:, None, None]

    def _spend_on_pass(self) -> None:
        self.budget.spend(SECONDS_PER_GROUP * len(self.groups), flops=8 * self.entries * self.unknowns)

    def _local_sizes(self, slopes: list[Tensor], sizes: np.ndarray) -> Tensor:
        """As (patches, unknowns). Near a corner a pressure and its error grow as the velocity's gradient does."""
        local = self.basis.tensor(sizes).repeat(len(self.cover), 1)
        for rows, own in zip(self.equations, slopes):
            for unknown, driven in rows.driven(own, sizes).items():
                local[:, unknown].scatter_reduce_(0, rows.patches[0], driven, "amax")
        return local

    def weigh(self, coefficients: Tensor, sizes: np.ndarray) -> None:
        """Linearise, and scale the rows, without factorising."""
        self._spend_on_pass()
        slopes = [rows.slopes(rows.terms(coefficients)) for rows in self.groups]
        self._widen(slopes)
        weights = [CARRIED_WEIGHT if rows in self.carried else 1.0 for rows in self.groups]
        self.local_sizes = local = self._local_sizes(slopes, sizes)
        self.scales = [w * rows.scales(own, local) for w, rows, own in zip(weights, self.groups, slopes)]
        self.slopes = [own * scales[rows.rows] for rows, own, scales in zip(self.groups, slopes, self.scales)]
        self.sizes, self.factorisation = sizes, None

    def _widen(self, slopes: list[Tensor]) -> None:
        ratios = thinness(self.cover, self.equations, slopes)
        for rows in self.groups:
            rows.widen(ratios)

    def linearise(self, coefficients: Tensor) -> None:
        """Again, with the rows scaled as they were."""
        self._spend_on_pass()
        parts = zip(self.groups, self.scales)
        self.slopes = [rows.slopes(rows.terms(coefficients)) * scales[rows.rows] for rows, scales in parts]

    def residuals(self, coefficients: Tensor) -> list[Tensor]:
        self._spend_on_pass()
        parts = zip(self.groups, self.scales)
        return [rows.tested(rows.residuals(rows.terms(coefficients)) * scales) for rows, scales in parts]

    def product(self, direction: Tensor) -> list[Tensor]:
        """The Jacobian times a change of the coefficients."""
        self._spend_on_pass()
        return [rows.product(slopes, direction) for rows, slopes in zip(self.groups, self.slopes)]

    def gradient(self, residuals: list[Tensor]) -> Tensor:
        self._spend_on_pass()
        gradient = residuals[0].new_zeros(len(self.cover), self.unknowns, self.basis.size)
        for rows, slopes, own in zip(self.groups, self.slopes, residuals):
            rows.add_gradient(slopes, own, gradient)
        return gradient

    def misfits(self, coefficients: Tensor, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each patch's residuals, as the relative error that would cause them there; and the local sizes."""
        self._spend_on_pass()
        squares = coefficients.new_zeros(len(self.cover))
        terms = [rows.terms(coefficients) for rows in self.groups]
        slopes = [rows.slopes(own) for rows, own in zip(self.groups, terms)]
        self._widen(slopes)
        local = self._local_sizes(slopes, sizes)
        for rows, its_terms, its_slopes in zip(self.groups, terms, slopes):
            own = (rows.residuals(its_terms) * rows.scales(its_slopes, local)).square().sum(dim=(0, 2))
            for patches in rows.patches:
                squares.index_add_(0, patches, own / len(rows.patches))
        return squares.sqrt().nan_to_num(np.inf, np.inf).cpu().numpy(), local.cpu().numpy()

    def peaks(self, coefficients: Tensor, patches: np.ndarray) -> np.ndarray:
        """Where the equations' residuals are largest in each of some patches."""
        heights, positions = np.full(len(patches), -1.0), self.cover.centres[patches]
        for rows, scales in zip(self.equations, self.scales):
            scaled = (rows.residuals(rows.terms(coefficients)) * scales / rows.roots).square().sum(dim=0)
            squares = scaled.nan_to_num(0.0, 0.0).cpu().numpy()
            for index, piece in zip(*np.nonzero(patches[:, None] == rows.points.patches[0])):
                if squares[piece].max() > heights[index]:
                    heights[index] = squares[piece].max()
                    positions[index] = rows.points.positions[0][piece, squares[piece].argmax()]
        return positions

    @cached_property
    def _dissection(self) -> Dissection:
        shared = [rows for rows in self.groups if len(rows.patches) == 2]
        first, second = (
            np.concatenate(
                [
                    np.empty(0, int),
                    *(np.tile(r.points.patches[side].repeat(r.count), r.relations.count) for r in shared),
                ]
            )
            for side in (0, 1)
        )
        return Dissection(self.cover, first, second, self.basis.device)

    def _own_modes(self) -> Tensor | None:
        """For each patch, combinations of its modes that are orthonormal on it. Without them a cut one loses digits."""
        if not self.cover.is_cut.any():
            return None
        norms = self.basis.tensor(self.cover.norms(self.basis.exponents))
        modes = torch.eye(self.basis.size, dtype=norms.dtype, device=norms.device).repeat(len(self.cover), 1, 1)
        modes[self.basis.tensor(self.cover.is_cut)] = inverse_triangle(norms.mT).mT
        return modes

    def _damp(self, gram: Tensor, own_modes: Tensor) -> None:
        """Keep rounding out of the combinations that vanish on a cut patch. It slows only their steps."""
        is_cut = self.basis.tensor(self.cover.is_cut)
        ridge = DAMPING * own_modes[is_cut].mT @ own_modes[is_cut]
        for unknown in range(self.unknowns):
            block = gram[is_cut, unknown, :, unknown]
            gram[is_cut, unknown, :, unknown] = (
                block + block.diagonal(dim1=1, dim2=2).median(dim=1).values[:, None, None] * ridge
            )

    def factorise(self) -> None:
        size, count, dissection = self.basis.size, self.unknowns, self._dissection
        gram = self.slopes[0].new_zeros(len(self.cover), count, size, count, size)
        shared, first_row, flops, own_modes = [], 0, 0.0, self._own_modes()
        for rows, slopes in zip(self.groups, self.slopes):
            is_shared = len(rows.patches) == 2
            for relation in range(rows.relations.count):
                for pieces, blocks in rows.blocks(slopes, relation):
                    blocks = (
                        [replace(b, matrix=b.matrix @ own_modes[rows.patches[b.side][pieces]]) for b in blocks]
                        if rows.points.is_cut and own_modes is not None
                        else blocks
                    )
                    for left in blocks:
                        patches = rows.patches[left.side][pieces]
                        for right in (b for b in blocks if b.side == left.side and b.unknown <= left.unknown):
                            part = left.matrix.mT @ right.matrix
                            gram[:, left.unknown, :, right.unknown].index_add_(0, patches, part, alpha=1 + is_shared)
                            flops += 3 * left.matrix.numel() * size
                        if is_shared:
                            shared.append((first_row + pieces.start * rows.count, patches, left))
                first_row += is_shared * len(rows.points) * rows.count
        if own_modes is not None:
            self._damp(gram, own_modes)
        gram = gram.view(len(gram), count * size, -1)
        diagonal = gram.diagonal(dim1=1, dim2=2)
        floor = self.local_sizes.pow(-2).repeat_interleave(size, dim=1) * 1e-4
        inverses = inverse_triangle(shifted_cholesky(gram, diagonal + floor))
        halves = gram.new_zeros(2 * dissection.count, count * size)
        for start, patches, block in shared:
            columns = inverses[:, :, block.unknown * size : (block.unknown + 1) * size]
            part = (block.matrix @ columns[patches].mT).flatten(0, 1)
            halves.index_add_(
                0, dissection.places[block.side, start : start + len(part)], part, alpha=1 - 2 * block.side
            )
        if own_modes is not None:
            is_cut = self.basis.tensor(self.cover.is_cut)
            inverses[is_cut] = (inverses[is_cut].reshape(-1, count * count * size, size) @ own_modes[is_cut].mT).view(
                -1, *inverses.shape[1:]
            )
        self.factorisation = Factorisation(dissection, inverses, halves)
        flops += 2.5 * gram.numel() * count * size + 6 * halves.numel() * size + dissection.flops
        self.budget.spend(
            3 * SECONDS_PER_GROUP * len(self.groups) + SECONDS_PER_FRONT * (len(dissection.fronts) + len(gram) / 2),
            flops,
        )

    def solve(self, gradient: Tensor) -> Tensor:
        assert self.factorisation
        factors = self.factorisation
        self.budget.spend(
            SECONDS_PER_FRONT / 4 * len(factors.steps), values=factors.inverses.numel() + 2 * factors.halves.numel()
        )
        return factors.solve(gradient.flatten(1)).view_as(gradient)
