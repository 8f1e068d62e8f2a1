"""How large each unknown is, so that units never matter."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from ucde.neural.domain.cover import Cover
from ucde.neural.domain.space import Space
from ucde.neural.patches.field import Field
from ucde.neural.relations import compiled

NODES = {1: 7, 2: 7, 3: 5, 4: 3}  # along each axis of a patch: enough for a root mean square
AT_REST = 1e-3  # of what the others could drive an unknown to. Below it, that unknown needs no relative accuracy
# Of the domain. At the corner of a driven lid the pressure has no finite norm, and such a patch would rule every size.
POINTLIKE = 1e-8
MOST_POINTS = 512  # at which the equations are linearised


@dataclass(frozen=True)
class Sample:
    """Points in each patch, with weights that sum to one."""

    patches: np.ndarray
    positions: np.ndarray
    weights: np.ndarray
    whole: np.ndarray  # the patches that are not cut. Their points come first, and lie alike in each

    @classmethod
    def of(cls, space: Space, cover: Cover) -> Self:
        parts = []
        for points in cover.insides(NODES[len(space.box)]):
            volumes = (cover.half_widths / space.lengths).prod(axis=1)[points.patches[0], None]
            weights = points.weights * volumes * space.importance(points.positions[0])
            patches = np.broadcast_to(points.patches[0][:, None], weights.shape)
            parts.append([array[points.weights > 0] for array in (patches, points.positions[0], weights)])
        patches, positions, weights = map(np.concatenate, zip(*parts))
        return cls(patches, positions, weights / weights.sum(), np.flatnonzero(~cover.is_cut))

    def values(self, field: Field) -> np.ndarray:
        """Of a field on the same cover, as (unknowns, points)."""
        basis = field.basis
        table = basis.at_nodes(((0,) * basis.axes,), NODES[basis.axes])[0]
        in_whole = (field.coefficients[basis.tensor(self.whole)] @ table.T).transpose(0, 1).flatten(1).cpu().numpy()
        if (first := in_whole.shape[1]) == len(self.patches):
            return in_whole
        return np.hstack([in_whole, field.values(self.positions[first:], self.patches[first:])])

    @cached_property
    def counted(self) -> np.ndarray:
        """The weights, less those of patches that are mere points."""
        return self.weights * (np.bincount(self.patches, self.weights) > POINTLIKE)[self.patches]

    def rms(self, values: np.ndarray) -> np.ndarray:
        peaks = np.abs(values).max(axis=1, keepdims=True)
        return peaks[:, 0] * np.sqrt(np.square(values / np.where(peaks > 0, peaks, 1)) @ self.counted)

    def rms_by_patch(self, values: np.ndarray) -> np.ndarray:
        """As (patches, unknowns)."""
        peaks = np.maximum(np.abs(values).max(axis=1), 1e-300)
        squares = [np.bincount(self.patches, self.weights * np.square(row / peak)) for row, peak in zip(values, peaks)]
        return peaks * np.sqrt(
            np.transpose(squares) / np.maximum(np.bincount(self.patches, self.weights), 1e-300)[:, None]
        )


def _gains(space: Space, field: Field, sample: Sample) -> np.ndarray:
    """As (unknowns, unknowns): how large one unit of the second could make the first, through the first's equation.

    Equations go to unknowns so that the product of their couplings is largest. Then no loop has a gain above one.
    """
    problem, count = space.problem, len(space.problem.unknowns)
    equations, some = compiled(problem, problem.equations), slice(None, None, len(sample.patches) // MOST_POINTS + 1)
    terms = field.evaluate(sample.positions[some], equations.terms, sample.patches[some])
    slopes = np.nan_to_num(equations.linearise(space.inputs(sample.positions[some]), terms)[1], posinf=0, neginf=0)
    per_unit = equations.term_sizes(np.ones(count), space.lengths[: space.variables])[equations.columns]
    strengths = np.average(np.abs(slopes), axis=1, weights=sample.weights[some]) * per_unit
    couplings = np.zeros((equations.count, count))
    np.add.at(couplings, (equations.rows, equations.unknowns[equations.columns]), strengths)
    _, own = linear_sum_assignment(np.log(couplings.T.clip(1e-300, 1e300)), maximize=True)
    leading = couplings[own].diagonal()[:, None]
    return np.divide(couplings[own], leading, out=np.eye(count), where=leading > 0)


def sizes_of(space: Space, field: Field, floors: np.ndarray) -> np.ndarray:
    """Never zero. Before anything has a size, the first unknown's is 1 and the others follow from the equations."""
    sample = Sample.of(space, field.cover)
    sizes = np.fmax(sample.rms(sample.values(field)), floors)
    sizes = np.where(np.isfinite(sizes), sizes, 0)
    sizes[0] += not sizes.any()
    if len(sizes) == 1:
        return sizes
    gains, driven = _gains(space, field, sample), sizes
    for _ in sizes[1:]:  # along chains of any length
        driven = (gains * driven).max(axis=1)
    sizes = np.where(sizes > 0, np.maximum(sizes, AT_REST * driven), driven)
    return np.where(sizes > 0, sizes, sizes.max())
