"""Normal equations whose blocks couple neighbouring patches, solved by nested dissection along the mesh's tree.

A row between patches a and b is J_a c_a + J_b c_b. With C = [J_a, -J_b] the normal matrix is H = D - CᵀC, where D has
a block for each patch: its own rows' Gram matrix plus twice J_aᵀJ_a for each shared row. By Woodbury's identity,

    H⁻¹ = D⁻¹ + D⁻¹Cᵀ S⁻¹ C D⁻¹,    S = I - C D⁻¹Cᵀ.

The blocks of D are one batch. S has a row for each shared row only, and is eliminated one cut of the mesh at a time.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ucde.neural.domain.cover import Cover

SMALL_FRONT = 300  # rows. A subtree with no more is eliminated at once, which saves calls
SHIFTS = (1e-14, 1e-11, 1e-8, 1e-5)  # of the diagonal: the least that lets a factorisation succeed


class NotPositive(Exception):
    """The matrix is not finite, or too far from positive for any small shift."""


def shifted_cholesky(matrix: Tensor, diagonal: Tensor | float) -> Tensor:
    """A shift slows the iteration in directions that the rows hardly determine, but does not move its limit."""
    for shift in SHIFTS:
        matrix.diagonal(dim1=-2, dim2=-1).add_(shift * diagonal)
        lower, failures = torch.linalg.cholesky_ex(matrix)
        if not failures.any():
            return lower
    raise NotPositive


def inverse_triangle(lower: Tensor) -> Tensor:
    identity = torch.eye(lower.shape[-1], dtype=lower.dtype, device=lower.device)
    return torch.linalg.solve_triangular(lower, identity, upper=False)


@dataclass(frozen=True)
class _Front:
    """The rows that one subtree touches: those within it come first, and are eliminated."""

    rows: Tensor
    inner: int
    patches: list[tuple[slice, Tensor]]  # the halves of rows that each of its own patches holds, and their places
    children: list[Tensor]  # the places of each child's remaining rows


class Dissection:
    """For shared rows between the patches `first` and `second`. Each row has two halves, which are kept by patch."""

    def __init__(self, cover: Cover, first: np.ndarray, second: np.ndarray, device: torch.device) -> None:
        self.count, self.device, self.fronts = len(first), device, list[_Front]()
        owners = np.r_[first, second]
        order = np.argsort(owners, kind="stable")
        self.places = self._tensor(np.argsort(order).reshape(2, -1))  # of each row's halves
        self.owners, self.row_of = self._tensor(owners[order]), self._tensor(order % max(self.count, 1))
        self._rows, self._starts = order % max(self.count, 1), np.searchsorted(owners[order], np.arange(len(cover) + 1))
        self._patches_from = np.searchsorted(cover.leaves, np.arange(len(cover.mesh) + 1))
        self._slots = np.empty(self.count, dtype=int)
        if self.count:
            self._add_subtree(cover, 0, len(cover.mesh) - 1)
        self.flops = sum(2.0 * front.inner * len(front.rows) ** 2 for front in self.fronts)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def _add_subtree(self, cover: Cover, first: int, last: int) -> np.ndarray:
        """Returns the rows that lead out of these leaves."""
        starts = self._starts[self._patches_from[first] : self._patches_from[last + 1] + 1]
        is_whole = first == last or starts[-1] - starts[0] <= 2 * SMALL_FRONT
        halves = [slice(a, b) for a, b in zip(starts, starts[1:]) if is_whole and b > a]
        cut = 0 if is_whole else cover.mesh.cut_between(first, last)
        children = [] if is_whole else [self._add_subtree(cover, first, cut), self._add_subtree(cover, cut + 1, last)]
        rows, counts = np.unique(
            np.concatenate([self._rows[:0], *children, *(self._rows[h] for h in halves)]), return_counts=True
        )
        rows, inner = np.r_[rows[counts == 2], rows[counts == 1]], int((counts == 2).sum())
        self._slots[rows] = np.arange(len(rows))
        patches = [(half, self._tensor(self._slots[self._rows[half]])) for half in halves]
        self.fronts.append(_Front(self._tensor(rows), inner, patches, [self._tensor(self._slots[c]) for c in children]))
        return rows[inner:]


class Factorisation:
    """`inverses` are L⁻¹ for each block L Lᵀ of D, and `halves` the rows of C L⁻ᵀ, by patch."""

    def __init__(self, dissection: Dissection, inverses: Tensor, halves: Tensor) -> None:
        self.dissection, self.inverses, self.halves = dissection, inverses, halves
        self.steps: list[tuple[Tensor, Tensor, Tensor, Tensor]] = []
        updates: list[Tensor] = []
        for front in dissection.fronts:
            matrix, inner = halves.new_zeros(len(front.rows), len(front.rows)), front.inner
            parts = [(places, (halves[own] @ halves[own].T).neg_()) for own, places in front.patches]
            for places, part in [*parts, *((places, updates.pop()) for places in reversed(front.children))]:
                matrix.index_add_(0, places, part.new_zeros(len(part), len(matrix)).index_copy_(1, places, part))
            if inner:
                matrix.diagonal()[:inner] += 1
                inverse = inverse_triangle(shifted_cholesky(matrix[:inner, :inner], 1.0))
                coupling = inverse @ matrix[:inner, inner:]
                matrix = torch.addmm(matrix[inner:, inner:], coupling.T, coupling, alpha=-1)
                self.steps.append((front.rows[:inner], front.rows[inner:], inverse, coupling))
            updates.append(matrix)

    def solve(self, right: Tensor) -> Tensor:
        """H⁻¹ right, both as (patches, coefficients)."""
        owners, row_of = self.dissection.owners, self.dissection.row_of
        half = (self.inverses @ right[..., None])[..., 0]
        shared = right.new_zeros(self.dissection.count).index_add_(
            0, row_of, torch.linalg.vecdot(self.halves, half[owners])
        )
        eliminated = []
        for inner, outer, inverse, coupling in self.steps:
            eliminated.append(inverse @ shared[inner])
            shared.index_add_(0, outer, eliminated[-1] @ coupling, alpha=-1)
        for inner, outer, inverse, coupling in reversed(self.steps):
            shared[inner] = torch.addmv(eliminated.pop(), coupling, shared[outer], alpha=-1) @ inverse
        half.index_add_(0, owners, self.halves * shared[row_of, None])
        return (half[:, None] @ self.inverses)[:, 0]
