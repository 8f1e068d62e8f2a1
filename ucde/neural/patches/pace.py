"""Whether a march will reach its end within the budget, and what to say if not."""

from typing import TYPE_CHECKING

import numpy as np

from ucde.errors import SolveError
from ucde.neural.domain.space import Space
from ucde.neural.optimizers.budget import Budget
from ucde.neural.patches.blind import Blindness
from ucde.neural.patches.outcome import Slab
from ucde.neural.patches.resolving import place_of
from ucde.problems.symbols import Term

if TYPE_CHECKING:
    from ucde.neural.patches.adaptation import Adaptation

MAX_TARGET = 3e-2  # beyond it a residual says little about the error
SLABS = 12  # over which the pace is judged
RESERVE = 0.1  # of the budget, which a march may always count on. Half of it is spent between two judgements
AMPLE = 0.3  # of the budget that is left: needing less, a loosened target is tightened again
HOPELESS, PATIENCE = 300.0, 8.0  # times the budget, still needed after so many nominal seconds
OVERDRAFT = 0.25  # of the budget: a march that is nearly done may take this much more
SHOCK = 200.0  # times the first slope, in equations with nothing to smooth a front
STEEPER, LARGER = 30.0, 1e3  # than at the start: a slope that has formed a front, and values that run away


class Pace:
    def __init__(self, budget: Budget, position: float, end: float, asked: float) -> None:
        self.budget, self.end, self.asked = budget, end, asked
        self.start = position, budget.spent
        self.marks = [self.start]

    def target_at(self, position: float, target: float) -> float | None:
        """Looser if the budget will not reach the end, stricter again if it easily will. None if hopeless."""
        budget, (first, began) = self.budget, self.start
        self.marks.append((position, budget.spent))
        if len(self.marks) < SLABS / 2 or budget.spent - began < RESERVE * budget.total / 2:
            return target
        times, totals = np.transpose(self.marks[-SLABS - 1 :])
        # A new factorisation now and then is no sign of the pace, and neither is a short hard stretch.
        recent = np.quantile(np.diff(totals) / np.abs(np.diff(times)), 0.25)
        overall = (budget.spent - began) / abs(position - first)
        per_rate = abs(self.end - position) / max(budget.left, RESERVE * budget.total)
        if recent * per_rate > HOPELESS and budget.spent - began > min(PATIENCE, budget.total):
            return None
        shortfall = min(recent, overall) * per_rate
        if budget.left < -OVERDRAFT * budget.total:
            return None
        if shortfall > 1 and budget.spent - self.marks[0][1] > RESERVE * budget.total / 2:
            self.marks = self.marks[-1:]
            return min(target * float(np.clip(shortfall**2, 3, 300)), MAX_TARGET)
        if recent * per_rate < AMPLE and target > self.asked:
            self.marks = self.marks[-1:]
            return max(target / 3, self.asked)
        return target


def stalled(adaptation: "Adaptation", blindness: Blindness, position: float, has_collapsed: bool) -> str:
    space, slabs = adaptation.space, adaptation.slabs
    assert space.time is not None
    time = space.problem.variables[space.time]
    if slabs:
        (_, first_size, first_slope), (patch, size, slope) = (_steepest(adaptation, index) for index in (0, -1))
        cover = slabs[-1].fit.field.cover
        where = place_of(space, cover.low[patch], cover.high[patch])
        if size > LARGER * first_size:
            return (
                f"the solution grew {size / first_size:.0e} times near {where}, as at a blow-up, and the patches "
                "cannot follow it; stop before it"
            )
        if adaptation.is_quasilinear and slope > STEEPER * first_slope:
            return (
                f"the solution steepens into a front near {where}, as at a shock: its slope grew "
                f"{slope / first_slope:.0f} times, and the patches cannot follow it; stop before it, or add diffusion"
            )
    if blindness.has_shortened:
        return (
            f"the problem has a feature that is too narrow to follow: the slabs came only to {time}={position:.4g}; "
            "widen it, or shorten the domain"
        )
    if has_collapsed:
        return (
            f"training did not converge on any slab from {time}={position:.4g}, however short; "
            "look for a singular point there, and check the signs"
        )
    return (
        f"the budget will not reach the end: {len(slabs)} slabs came only to {time}={position:.4g}; "
        "raise `budget`, or shorten the domain"
    )


def refuse_runaway_error(space: Space, slab: Slab) -> None:
    assert space.time is not None
    if (slab.finer.own_sizes > LARGER * slab.fit.sizes).any():
        time, (_, end) = (
            space.problem.variables[space.time],
            slab.finer.field.cover.span(space.time)[:: space.direction],
        )
        raise SolveError(
            f"training did not converge: by {time}={end:.4g} the estimated error is {LARGER:.0f} times the solution, "
            "so the equations amplify fine ripples; check the signs and each condition's side"
        )


def forms_shock(adaptation: "Adaptation") -> bool:
    space = adaptation.space
    if not adaptation.is_quasilinear or max(sum(term.orders) for term in space.problem.terms) > 1:
        return False
    return _steepest(adaptation, -1)[2] > SHOCK * _steepest(adaptation, 0)[2]


def _steepest(adaptation: "Adaptation", index: int) -> tuple[int, float, float]:
    """In a slab: the patch with the largest slope in space, the largest size, and that slope over the size."""
    space, fit = adaptation.space, adaptation.slabs[index].fit
    cover, zero = fit.field.cover, (0,) * space.variables
    axes = np.flatnonzero(space.is_spatial[: space.variables]).tolist()
    terms = [Term(unknown, zero).derivative(axis) for unknown in range(len(fit.sizes)) for axis in axes]
    units = np.outer(fit.sizes, 1 / space.lengths[axes]).reshape(-1, 1)
    centres = (cover.low + cover.high) / 2
    slopes = np.abs(fit.field.evaluate(centres, terms, np.arange(len(cover))) / units).max(axis=0)
    peak = max(np.abs(fit.field.values(centres)).max(), fit.sizes.max())
    return int(slopes.argmax()), float(peak), max(float(slopes.max()), 1.0)
