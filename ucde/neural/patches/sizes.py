"""How large each unknown is, so that units never matter."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ucde.neural.domain.cover import Cover
from ucde.neural.domain.space import Space
from ucde.neural.patches.field import Field
from ucde.neural.relations import compiled

NODES = {2: 7, 3: 5, 4: 3}  # along each axis of a patch: enough for a root mean square
AT_REST = 1e-3  # of what the others could drive an unknown to. Below it, that unknown needs no relative accuracy
# Of the domain. At the corner of a driven lid the pressure has no finite norm, and such a patch would rule every size.
POINTLIKE = 1e-10
MOST_POINTS = 512  # at which the equations are linearised


@dataclass(frozen=True)
class Sample:
    """Points in each patch, with weights that sum to one."""

    patches: np.ndarray
    positions: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, space: Space, cover: Cover) -> Self:
        parts = []
        for points in cover.insides(NODES[len(space.box)]):
            volumes = (cover.half_widths / space.lengths).prod(axis=1)[points.patches[0], None]
            weights = points.weights * volumes * space.importance(points.positions[0])
            patches = np.broadcast_to(points.patches[0][:, None], weights.shape)
            parts.append([array[points.weights > 0] for array in (patches, points.positions[0], weights)])
        patches, positions, weights = map(np.concatenate, zip(*parts))
        return cls(patches, positions, weights / weights.sum())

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


def driven_sizes(space: Space, field: Field, sample: Sample, sizes: np.ndarray) -> np.ndarray:
    """How large the other unknowns could make each one, through the equations that lead with it. 0 if they cannot."""
    problem = space.problem
    if len(sizes) == 1:
        return np.zeros(1)
    equations, some = compiled(problem, problem.equations), slice(None, None, len(sample.patches) // MOST_POINTS + 1)
    terms = field.evaluate(sample.positions[some], equations.terms, sample.patches[some])
    slopes = np.nan_to_num(equations.linearise(space.inputs(sample.positions[some]), terms)[1], posinf=0, neginf=0)
    per_unit = equations.term_sizes(np.ones(len(sizes)), space.lengths[: space.variables])[equations.columns]
    owners, orders = (
        equations.unknowns[equations.columns],
        np.array([sum(t.orders) for t in equations.terms])[equations.columns],
    )
    weights = sample.weights[some]
    coupling, highest = np.zeros((2, equations.count, len(sizes)))
    np.add.at(coupling, (equations.rows, owners), np.abs(slopes) @ weights / weights.sum() * per_unit)
    np.maximum.at(highest, (equations.rows, owners), orders + 1)
    others = (coupling * sizes) @ (1 - np.eye(len(sizes)))
    does_drive = (highest == highest.max(axis=0)) & (others > 0) & (coupling > 0)
    driven = np.where(does_drive, others / np.where(does_drive, coupling, 1), np.inf).min(axis=0)
    return np.where(np.isfinite(driven), driven, 0)


def sizes_of(space: Space, field: Field, floors: np.ndarray) -> np.ndarray:
    """Never zero. Before anything has a size, the first unknown's is 1 and the others follow from the equations."""
    sample = Sample.of(space, field.cover)
    sizes = np.fmax(sample.rms(field.values(sample.positions, sample.patches)), floors)
    sizes = np.where(np.isfinite(sizes), sizes, 0)
    sizes[0] += not sizes.any()
    for _ in sizes[1:]:
        driven = driven_sizes(space, field, sample, sizes)
        sizes = np.where(sizes > 0, np.maximum(sizes, AT_REST * driven), driven)
        if sizes.all():
            break
    return np.where(sizes > 0, sizes, sizes.max())
