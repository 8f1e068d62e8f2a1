"""Failures that both solvers meet. A message says what was seen, and names a cause only where that follows."""

import numpy as np

from ucde.errors import NOT_UNIQUE
from ucde.problems.linearity import is_linear
from ucde.problems.problem import Problem

# A blow-up as weak as s^(-1/5), at the distance s, grows this much while the steps shrink this much.
GROWTH, SHRINKING = 5.0, 1e4


def singular_linearisation(problem: Problem) -> str:
    """A nonlinear problem may have one solution all the same, as u'' = u³ has between two zero slopes."""
    if is_linear((*problem.equations, *problem.conditions)):
        return (
            f"{NOT_UNIQUE}: there are many or none, or a change far below any tolerance alters it entirely; "
            "change a condition or a parameter"
        )
    return (
        "the equations are singular when linearised at the curve that was found, so they do not determine its error or "
        "show that it is unique; give a `guess`, or change a condition"
    )


def blow_up(problem: Problem, place: str, lengths: np.ndarray, sizes: np.ndarray) -> str | None:
    """If an unknown grew without pause as the steps shrank to nothing. `sizes` is (steps, unknowns)."""
    longer = np.flatnonzero(np.abs(lengths) > SHRINKING * np.abs(lengths[-1:]))
    if not len(longer):
        return None
    first, middle, last = np.abs(sizes[[longer[-1], (longer[-1] + len(sizes)) // 2, -1]])
    is_growing = (last > GROWTH * first) & (last > GROWTH**0.25 * middle) & (last >= np.abs(sizes).max(axis=0))
    if not is_growing.any():
        return None
    unknown = int(np.argmax(last * is_growing))
    return (
        f"the solution blows up near {place}, as far as float64 can follow it: {problem.unknowns[unknown]} has reached "
        f"{last[unknown]:.1e} in size; end the domain before that, or check the signs"
    )
