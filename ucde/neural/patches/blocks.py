"""Many rows of a table in one slab, whose patches are also split in time.

A linear problem in two axes spends its time on calls, not on arithmetic. A block shares those among its rows, and hands
its patches and its factorisation on to the next block.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ucde.neural.domain.cover import Cover
from ucde.neural.domain.mesh import Mesh
from ucde.neural.optimizers.descent import Training
from ucde.neural.patches.blind import Blindness
from ucde.neural.patches.checking import checked
from ucde.neural.patches.field import Field
from ucde.neural.patches.outcome import Slab
from ucde.neural.patches.resolving import Fit

if TYPE_CHECKING:
    from ucde.neural.patches.adaptation import Adaptation

TRIAL_ROWS = 4  # are marched one by one. A singular start fades in them, and the last shows what a row costs
PATCHES = 200  # that such rows would take for one block. More gain little, and make each change of the patches dearer
FEWEST_ROWS = 4  # in a block. Rows that take more patches have enough arithmetic by themselves
OVERGROWN = 3.0  # times the first block's patches: they are laid out afresh, since none are ever merged


def rows_in_a_block(trial: "Adaptation", last_row: list[Slab], rows_left: int) -> int:
    """0 if blocks would not serve."""
    problem = trial.space.problem
    if not trial.fitter.is_linear or trial.basis.axes > 2 or problem.geometry or problem.anchors:
        return 0
    patches = sum(len(field.cover) for field in {slab.fit.field for slab in last_row})
    rows = min(PATCHES // patches, rows_left // 4)  # the first block costs several
    return rows if rows >= FEWEST_ROWS else 0


class Blocks:
    """`adaptation` is on a space that cuts time."""

    def __init__(self, adaptation: "Adaptation", blindness: Blindness) -> None:
        self.adaptation, self.blindness = adaptation, blindness
        self.stops, self.first_patches = np.empty(0), 0  # of the last block; of the first since they were laid out

    def following(self, last: Slab, stops: np.ndarray, target: float) -> Training[Slab | None]:
        """None if its steps are not finite."""
        adaptation = self.adaptation
        is_kept = target == adaptation.target and len(last.fit.field.cover) < OVERGROWN * self.first_patches
        adaptation.target = target
        start = self._moved(last.fit.field, stops) if is_kept else self._laid_out(stops)
        fit = yield from adaptation.resolved(start, last.fit.field, self.blindness)
        if not isinstance(fit, Fit):
            return None
        finer = self._moved(last.finer.field, stops) if is_kept and fit.field.cover is start.cover else None
        (slab,) = checked(adaptation.checker, fit, last.finer.field, start=finer)
        self.stops, self.first_patches = stops, self.first_patches if is_kept else len(fit.field.cover)
        return slab

    def _laid_out(self, stops: np.ndarray) -> Field:
        adaptation, mesh = self.adaptation, self.adaptation.first_mesh
        edges = [np.union1d(low, high) for low, high in zip(mesh.low.T, mesh.high.T)]
        edges = [own if is_spatial else stops for own, is_spatial in zip(edges, adaptation.space.is_spatial)]
        return Field.nearest(adaptation.guess, Cover(Mesh.through(edges)), adaptation.basis)

    def _moved(self, field: Field, stops: np.ndarray) -> Field:
        time, mesh = self.adaptation.space.time, field.cover.mesh
        low, high = mesh.low.copy(), mesh.high.copy()
        for corners in (low, high):
            corners[:, time] = np.interp(corners[:, time], self.stops, stops)
        return replace(field, cover=Cover(replace(mesh, low=low, high=high)))
