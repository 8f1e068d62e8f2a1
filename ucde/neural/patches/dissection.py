"""Normal equations whose blocks couple neighbouring patches, solved by nested dissection.

A row between patches a and b is J_a c_a + J_b c_b. With C = [J_a, -J_b] the normal matrix is H = D - CᵀC, where D has
a block for each patch: its own rows' Gram matrix plus twice J_aᵀJ_a for each shared row. By Woodbury's identity,

    H⁻¹ = D⁻¹ + D⁻¹Cᵀ S⁻¹ C D⁻¹,    S = I - C D⁻¹Cᵀ.

The blocks of D are one batch. S has a row for each shared row only, and is eliminated as groups of patches are joined.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ucde.neural.domain.cover import Cover
from ucde.neural.patches.ordering import Join, joins_of

SMALL_FRONT = 300  # rows. A group with no more is eliminated at once, which saves calls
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
    """The rows that one group of patches touches: those within it come first, and are eliminated."""

    rows: Tensor
    inner: int
    patches: list[tuple[slice, Tensor]]  # the halves of rows that each of its own patches holds, and their places
    children: list[tuple[int, Tensor]]  # earlier fronts, and the places of their remaining rows


class Dissection:
    """For shared rows between the patches `first` and `second`. Each row has two halves, which are kept by patch."""

    def __init__(self, cover: Cover, first: np.ndarray, second: np.ndarray, device: torch.device) -> None:
        self.count, self.device, self.fronts = len(first), device, list[_Front]()
        owners = np.r_[first, second]
        order = np.argsort(owners, kind="stable")
        self.places = self._tensor(np.argsort(order).reshape(2, -1))  # of each row's halves
        self.owners, self.row_of = self._tensor(owners[order]), self._tensor(order % max(self.count, 1))
        self._rows, self._starts = order % max(self.count, 1), np.searchsorted(owners[order], np.arange(len(cover) + 1))
        self._slots, self._outer = np.empty(self.count, dtype=int), list[np.ndarray]()
        if self.count:
            self._add_fronts(len(cover), joins_of(cover, first, second))
        self.flops = sum(2.0 * front.inner * len(front.rows) ** 2 for front in self.fronts)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def _add_fronts(self, patches: int, joins: list[Join]) -> None:
        """A small group stays a list of its patches. A larger one is the number of its front."""
        groups: dict[int, list[int] | int] = {patch: [patch] for patch in range(patches)}
        halves = np.diff(self._starts).tolist()
        for a, b in joins:
            parts = groups.pop(a), groups.pop(b)
            halves.append(halves[a] + halves[b])
            if isinstance(parts[0], list) and isinstance(parts[1], list) and halves[-1] <= 2 * SMALL_FRONT:
                groups[len(halves) - 1] = parts[0] + parts[1]
            else:
                children = [self._add_front(part, []) if isinstance(part, list) else part for part in parts]
                groups[len(halves) - 1] = self._add_front([], children)
        for group in groups.values():
            if isinstance(group, list):
                self._add_front(group, [])

    def _add_front(self, patches: list[int], children: list[int]) -> int:
        halves = [slice(self._starts[patch], self._starts[patch + 1]) for patch in patches]
        touched = [*(self._outer[child] for child in children), *(self._rows[half] for half in halves)]
        rows, counts = np.unique(np.concatenate(touched), return_counts=True)
        rows, inner = np.r_[rows[counts == 2], rows[counts == 1]], int((counts == 2).sum())
        self._slots[rows] = np.arange(len(rows))
        own = [(half, self._tensor(self._slots[self._rows[half]])) for half in halves if half.stop > half.start]
        handed = [(child, self._tensor(self._slots[self._outer[child]])) for child in children]
        self.fronts.append(_Front(self._tensor(rows), inner, own, handed))
        self._outer.append(rows[inner:])
        return len(self.fronts) - 1


class Factorisation:
    """`inverses` are L⁻¹ for each block L Lᵀ of D, and `halves` the rows of C L⁻ᵀ, by patch."""

    def __init__(self, dissection: Dissection, inverses: Tensor, halves: Tensor) -> None:
        self.dissection, self.inverses, self.halves = dissection, inverses, halves
        self.steps: list[tuple[Tensor, Tensor, Tensor, Tensor]] = []
        updates: dict[int, Tensor] = {}
        for number, front in enumerate(dissection.fronts):
            matrix, inner = halves.new_zeros(len(front.rows), len(front.rows)), front.inner
            parts = [(places, (halves[own] @ halves[own].T).neg_()) for own, places in front.patches]
            for places, part in [*parts, *((places, updates.pop(child)) for child, places in front.children)]:
                matrix.index_add_(0, places, part.new_zeros(len(part), len(matrix)).index_copy_(1, places, part))
            if inner:
                matrix.diagonal()[:inner] += 1
                inverse = inverse_triangle(shifted_cholesky(matrix[:inner, :inner], 1.0))
                coupling = inverse @ matrix[:inner, inner:]
                matrix = torch.addmm(matrix[inner:, inner:], coupling.T, coupling, alpha=-1)
                self.steps.append((front.rows[:inner], front.rows[inner:], inverse, coupling))
            updates[number] = matrix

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
