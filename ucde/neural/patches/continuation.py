"""A steady problem whose steps do not settle from a cold start, reached through more viscous ones."""

import numpy as np

from ucde.neural.optimizers.descent import Training
from ucde.neural.patches.field import Field
from ucde.neural.patches.resolving import ASTRAY, Fitter, splits_for, with_splits

STIFFEST = 64.0  # times the highest derivatives: a Reynolds number of 1,000 becomes one at which any start will do
STRIDE, SHORTEST_STRIDE = 2.0, 1.1  # by which that factor falls
LOOSE = 1e-3  # the residual that the solutions on the way need
SHARE = 0.3  # of the budget that is left


def continued(fitter: Fitter, start: Field) -> Training[Field | None]:
    """A start for the problem itself, or None if the path is lost. Patches are split along the way."""
    space, budget, floors = fitter.space, fitter.budget, np.zeros(len(fitter.space.problem.unknowns))
    reserve, stride, reached = (1 - SHARE) * budget.left, STRIDE, None
    fitter.stiffening = STIFFEST
    while fitter.stiffening > 1 and stride >= SHORTEST_STRIDE and budget.left > reserve:
        fit = yield from fitter.fit(start, None, floors, LOOSE)
        if fit.remaining <= ASTRAY:
            along = splits_for(space, fit, LOOSE) & (fit.error > LOOSE)
            start, reached = with_splits(space, fit, along, LOOSE), fitter.stiffening
        elif reached is None:
            break
        else:
            stride **= 0.5
        fitter.stiffening = max(reached / stride, 1)
    has_arrived, fitter.stiffening = fitter.stiffening == 1, 1.0
    return start if has_arrived else None
