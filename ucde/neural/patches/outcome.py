"""From two solutions of a PDE, the second far better, to the band around the first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ucde.neural.domain.space import Space
from ucde.neural.patches.blind import SHORTEST
from ucde.neural.patches.field import Field
from ucde.neural.patches.resolving import ROUNDING, Fit
from ucde.neural.patches.sizes import AT_REST, Sample

UNSEEN = 0.8  # the largest share of their error that the two are taken to have in common


def _unsplit(space: Space, field: Field) -> np.ndarray:
    """In a patch as small as any may be, the finer solution is no finer: all that it varies by is in doubt."""
    is_smallest = (field.cover.half_widths < SHORTEST * space.lengths).any(axis=1)
    return is_smallest[:, None] * field.orthonormal[..., 1:].norm(dim=-1).cpu().numpy()


@dataclass(frozen=True)
class Slab:
    fit: Fit
    finer: Fit  # on all of that slab, or on a part of its time
    length: float  # of that time


@dataclass(frozen=True)
class Outcome:
    """The error's deviation is the hypotenuse of `stretch` (finer - fields) and `floors`."""

    fields: list[Field]
    finer: list[Field]
    floors: list[np.ndarray]  # for each patch of the finer fields, and each unknown
    lengths: np.ndarray  # each finer field's share of the domain
    stretch: float
    sizes: np.ndarray
    relative: float  # the L2 error of the worst unknown

    @classmethod
    def of(cls, space: Space, slabs: Sequence[Slab]) -> Self:
        """The finer solution's own error is judged by its residual, beside that of the first."""
        lengths = np.array([slab.length for slab in slabs]) / sum(slab.length for slab in slabs)
        coarse, fine = np.sqrt(lengths @ np.square([(slab.fit.error, slab.finer.error) for slab in slabs]))
        unseen = min(fine / coarse, UNSEEN) if coarse > 10 * ROUNDING else 0.0
        floors, errors, sizes = [], [], []
        for slab in slabs:
            finer, sample = slab.finer, Sample.of(space, slab.finer.field.cover)
            values = sample.values(finer.field)
            differences = values - slab.fit.field.values(sample.positions)
            overall = sample.rms(differences)
            moving = (0 if finer.is_settled else finer.remaining) * finer.local_sizes * (finer.own_sizes > 0)
            unsure = ROUNDING * finer.own_sizes + moving
            pollution = finer.singularities.pollution if finer.singularities else 0.0
            own = (np.minimum(finer.misfits, 1)[:, None] + pollution) * finer.own_sizes
            floors.append(
                sample.rms_by_patch(differences) + own + _unsplit(space, finer.field) + unseen * overall + unsure
            )
            errors.append(
                overall / (1 - unseen) + finer.error * finer.own_sizes / 2 + sample.rms(unsure[sample.patches].T)
            )
            sizes.append(sample.rms(values))
        units = np.max([slab.finer.own_sizes for slab in slabs], axis=0)
        units = np.where(units > 0, units, 1.0)
        size, error = (units * np.sqrt(lengths @ np.square(np.array(part) / units)) for part in (sizes, errors))
        is_resting = np.max(sizes, axis=0) < units / 2  # its unit is a floor, and was never reached
        is_zero = is_resting & (size < error)  # so it is judged by the size that it could have had
        least = np.select([is_zero, is_resting], [units / AT_REST, units], AT_REST * units)
        relative = np.nan_to_num(error / np.maximum(size, least), nan=np.inf, posinf=np.inf).max()
        fields = list(dict.fromkeys(slab.fit.field for slab in slabs))
        return cls(
            fields, [slab.finer.field for slab in slabs], floors, lengths, 1 / (1 - unseen), size, float(relative)
        )
