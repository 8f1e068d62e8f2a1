"""Singular points, such as corners. Several layers of patches go towards them at once, to save whole solves."""

from dataclasses import dataclass

import numpy as np

from ucde.neural.domain.cover import Cover
from ucde.neural.domain.mesh import Mesh

SINGULAR = 16.0  # a gain from halving: r² log r gives 8, and a smooth solution thousands
LEAST_GAIN = 1.4  # that is counted on
RESOLVED = 0.03  # a patch with a larger residual gains little from halving, singular or not
MOST_POINTS = 16  # more are a line or a layer, not points
MOST_LAYERS = 3  # a residual's peak tells the place no better


def halving_gains(
    cover: Cover, errors: np.ndarray, earlier: Cover, earlier_errors: np.ndarray, earlier_gains: np.ndarray
) -> np.ndarray:
    """By how much each patch's error fell when its box was last halved along every axis."""
    parents = earlier.locate(cover.centres)
    new, old = ((c.mesh.high - c.mesh.low)[c.leaves] for c in (cover, earlier))
    halvings = np.log2(old[parents] / new).mean(axis=1)
    with np.errstate(all="ignore"):
        return np.where(halvings > 0, (earlier_errors[parents] / errors) ** (1 / halvings), earlier_gains[parents])


def singular_patches(gains: np.ndarray, misfits: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Of those with more than an even share of the errors, or of the residuals."""
    stands_out = (errors**2 > np.mean(errors**2)) | (misfits**2 > np.mean(misfits**2))
    patches = np.flatnonzero(stands_out & (gains < SINGULAR) & (misfits < RESOLVED))
    return patches if len(patches) <= MOST_POINTS else patches[:0]


@dataclass(frozen=True)
class Singularities:
    positions: np.ndarray
    widths: np.ndarray  # of the boxes around them
    errors: np.ndarray  # in those
    gains: np.ndarray

    def graded(self, mesh: Mesh, smallest: np.ndarray, target: float | None) -> Mesh:
        """Until their errors together are expected to be half the target, or the boxes are as small as they may be.

        With no target, by all the layers: a singular point spreads an error that its own patch does not show.
        """
        excess = 2 * np.sqrt(len(self.errors)) * self.errors / target if target else np.inf
        layers = np.ceil(np.log(excess) / np.log(np.maximum(self.gains, LEAST_GAIN))).clip(0, MOST_LAYERS)
        wanted = np.maximum(self.widths / 2 ** layers[:, None], smallest)
        for _ in range(MOST_LAYERS):
            leaves, along = mesh.locate(self.positions), np.zeros(mesh.low.shape, bool)
            along[leaves] = (mesh.high - mesh.low)[leaves] > 1.5 * wanted
            mesh = mesh.split(along)
        return mesh
