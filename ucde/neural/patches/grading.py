"""Singular points, such as corners. Several layers of patches go towards them at once, to save whole solves."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ucde.neural.domain.mesh import Mesh
from ucde.neural.patches.field import Field
from ucde.neural.patches.sizes import Sample
from ucde.neural.patches.system import System

SINGULAR = 8.0  # what a residual gains from halving: r² log r gives 4, and a smooth solution thousands
RESOLVED = 0.03  # a patch with a larger residual gains little from halving, singular or not
SMALL = 1e-3  # of the domain: such a residual in so small a patch is a jump, as at the end of a driven lid
MOST_POINTS = 16  # more are a line or a layer
WEAKEST = 0.3  # of the largest residual: a patch with less adds little to the pollution
MOST_LAYERS = 3  # a residual's peak tells the place no better
POLLUTED = 10.0  # times the error that the residuals showed: a solution that moves this far had another
SLOW, SLOWEST = 0.1, 0.5  # of the last round's residuals: smooth solutions leave less, and more is not counted


@dataclass(frozen=True)
class Singularities:
    positions: np.ndarray
    widths: np.ndarray  # of the boxes around them
    errors: np.ndarray  # that they cause
    gains: np.ndarray  # of those errors, for each layer
    pollution: float = 0.0  # the part of them that is spread over the domain

    def graded(self, mesh: Mesh, smallest: np.ndarray, target: float | None) -> Mesh:
        """Until their errors together are expected to be half the target, or by all the layers if there is none."""
        excess = 2 * np.sqrt(len(self.errors)) * self.errors / target if target else np.inf
        layers = np.ceil(np.log(excess) / np.log(self.gains)).clip(0, MOST_LAYERS)
        wanted = np.maximum(self.widths / 2 ** layers[:, None], smallest)
        for _ in range(MOST_LAYERS):
            leaves, along = mesh.locate(self.positions), np.zeros(mesh.low.shape, bool)
            along[leaves] = (mesh.high - mesh.low)[leaves] > 1.5 * wanted
            mesh = mesh.split(along)
        return mesh


@dataclass(frozen=True)
class Convergence:
    """What the rounds of a steady problem have shown so far."""

    field: Field
    misfits: np.ndarray
    errors: np.ndarray  # as the residuals show them
    gains: np.ndarray  # of each patch's residual, when its box was last halved; infinite if that is not known

    @classmethod
    def of(cls, field: Field, misfits: np.ndarray, errors: np.ndarray, last: Self | None) -> Self:
        if last is None:
            return cls(field, misfits, errors, np.full(len(misfits), np.inf))
        parents = last.field.cover.locate(field.cover.centres)
        halvings = np.log2(last.field.cover.leaf_widths[parents] / field.cover.leaf_widths).mean(axis=1)
        with np.errstate(all="ignore"):
            gains = (last.misfits[parents] / misfits) ** (1 / halvings)
        return cls(field, misfits, errors, np.where(halvings > 0, gains, last.gains[parents]))

    def singular_patches(self, is_polluted: bool) -> np.ndarray:
        """Of those with more than an even share of the errors, or of the residuals."""
        misfits, errors, cover = self.misfits, self.errors, self.field.cover
        may_be_singular = (misfits < RESOLVED) | (cover.shares < SMALL)
        if is_polluted:  # every patch then has some of the residual, so gains tell nothing
            worst = np.argsort(-misfits)[:MOST_POINTS]
            return worst[(misfits[worst] > WEAKEST * misfits.max()) & may_be_singular[worst]]
        stands_out = (errors**2 > np.mean(errors**2)) | (misfits**2 > np.mean(misfits**2))
        patches = np.flatnonzero(stands_out & may_be_singular & (self.gains < SINGULAR))
        return patches if len(patches) <= MOST_POINTS else patches[:0]

    def pollution(self, last: Self, system: System) -> float:
        """The error that singular points spread, which no patch's residual shows.

        Least squares relieves a corner by leaking some of the load from every patch, the more the finer they are.
        The error is taken to fall as the residuals do, so the last move tells what remains.
        """
        ratio = min(float(np.linalg.norm(self.misfits) / (np.linalg.norm(last.misfits) + 1e-300)), SLOWEST)
        if not ratio > SLOW:
            return 0.0
        sample = Sample.of(system.space, self.field.cover)
        moved = (sample.rms(sample.values(self.field) - last.field.values(sample.positions)) / system.sizes).max()
        return float(moved * ratio / (1 - ratio)) if moved > POLLUTED * np.linalg.norm(last.errors) else 0.0

    def with_singularities(self, last: Self, system: System) -> tuple[np.ndarray, Singularities | None]:
        """The patches' errors, with the pollution laid on those that cause it."""
        pollution = self.pollution(last, system)
        if not len(patches := self.singular_patches(pollution > 0)):
            return self.errors, None
        cover, errors, squares = self.field.cover, self.errors.copy(), self.misfits[patches] ** 2
        errors[patches] += pollution * squares / np.linalg.norm(squares)
        widths = cover.leaf_widths[patches]
        gains = self.gains[patches].clip(1, SINGULAR) * 2 ** (system.space.variables / 2)  # the patch shrinks as well
        peaks = system.peaks(self.field.coefficients, patches)
        return errors, Singularities(peaks, widths, errors[patches], gains, pollution)
