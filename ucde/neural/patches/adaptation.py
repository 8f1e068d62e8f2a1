"""A PDE on patches: fit, estimate and adapt, in one piece if it is steady and else slab after slab."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ucde.errors import SolveError
from ucde.neural.domain.mesh import Mesh
from ucde.neural.domain.space import Space
from ucde.neural.loop import Adaptive
from ucde.neural.optimizers.budget import Budget
from ucde.neural.optimizers.descent import Training
from ucde.neural.patches.basis import Basis, polynomials
from ucde.neural.patches.blind import SHORTEST, Blindness
from ucde.neural.patches.blocks import TRIAL_ROWS, Blocks, rows_in_a_block
from ucde.neural.patches.checking import checked, probed
from ucde.neural.patches.continuation import continued
from ucde.neural.patches.field import Field, Values
from ucde.neural.patches.newton import NEAR
from ucde.neural.patches.outcome import Outcome, Slab
from ucde.neural.patches.pace import MAX_TARGET, OVERDRAFT, Pace, forms_shock, refuse_runaway_error, stalled
from ucde.neural.patches.pulses import pulse_floors
from ucde.neural.patches.resolving import (
    ASTRAY,
    ROUNDING,
    Fit,
    Fitter,
    asks_for_less_time,
    sighted,
    splits_for,
    with_splits,
)
from ucde.problems.breaks import jumps
from ucde.problems.slopes import slope
from ucde.problems.symbols import terms_in

# By the number of axes: the degree that the networks reach, and that of the polynomials behind the estimate.
DEGREES = {1: (11, 14), 2: (11, 14), 3: (9, 11), 4: (6, 8)}
FIRST_TARGET, LATER_AIM = 0.5, 0.4  # of the tolerance: the first pass's residual, and a later pass's error
COARSEN = 0.3  # of the target: what a larger patch or a longer slab must be expected to reach
EARLY = 30.0  # errors in the first 1/EARLY of the time after a start count for less, since singular starts fade
ROUGH = 1e-3  # the largest local residual where the solution steers its own fronts, and a jump may move wrongly
CHECK_COST = 2.5  # of the finer solution, over the networks'
COASTING, SETTLING = 4.0, 3  # times the target that a reused factorisation may miss by; slabs before a change
# Of the budget, on cut patches: for one fit, and for all the tries at one slab. A singular start would take it all.
SLAB_SHARE, HALVING_SHARE = 0.025, 0.12
CAPPED_TARGET = 0.1  # of such a slab's residual: later ones gain nothing by being far better
RESTARTS = 3  # of steps that do not settle, on patches that are fine enough for them to


@dataclass(frozen=True)
class TooLong:
    """A slab must be halved. The mesh is as far as it got."""

    mesh: Mesh


class Adaptation(Adaptive[Outcome]):
    patience = 1

    def __init__(
        self,
        space: Space,
        basis: Basis,
        budget: Budget,
        guess: Values,
        weight: float = 1.0,
        mesh: Mesh | None = None,
        fitter: Callable[..., Fitter] = Fitter,
    ) -> None:
        """`weight` is that of the conditions."""
        self.space, self.basis, self.budget, self.guess = space, basis, budget, guess
        self.first_mesh = mesh or space.first_mesh()
        self.fitter = fitter(space, basis, budget, weight)
        self.checker = fitter(space, polynomials(basis.axes, DEGREES[basis.axes][1], basis.device), budget, weight)
        self.slabs, self.target, self.asked, self.cost = list[Slab](), 0.0, 0.0, 0.0  # of the pass at hand
        self.is_capped = False  # whether the budget has limited a slab
        self.slab_began = 0.0  # what was spent before the slab at hand
        self.is_continued, self.is_unsized = False, True
        self.floors = pulse_floors(space)  # under the unknowns' sizes
        derivatives = [term.symbol for term in space.problem.terms if any(term.orders)]
        factors = [slope(equation.residual, symbol) for equation in space.problem.equations for symbol in derivatives]
        self.is_quasilinear = space.time is not None and bool(terms_in(factors))

    def run(self, tolerance: float) -> Training[Outcome]:
        self.target = FIRST_TARGET * tolerance
        return super().run(tolerance)

    def fit(self, best: Outcome | None) -> Training[Outcome]:
        began, self.asked, self.slab_began = self.budget.spent, self.target, self.budget.spent
        yield from self._steady() if self.space.time is None else self.march(*self.space.duration)
        self.cost = self.budget.spent - began
        return Outcome.of(self.space, self.slabs)

    def adapt(self, latest: Outcome, tolerance: float) -> bool:
        reached = min(self.target, max(slab.fit.error for slab in self.slabs))
        self.target = max(reached * max(LATER_AIM * tolerance / latest.relative, 1e-4), ROUNDING)
        if self.space.time is None:
            return self.asked > ROUNDING and self.budget.left > self.cost / 2
        # A march starts again, at a cost that grows about as the target to the power -axes/degree.
        affordable = reached * (max(self.budget.left, 1e-9) / self.cost / 1.3) ** (-self.basis.degree / self.basis.axes)
        self.target = max(self.target, affordable)
        return self.asked > ROUNDING and affordable <= reached / 2 and not self.is_capped

    def _steady(self) -> Training[None]:
        space = self.space
        start = (
            with_splits(space, self.slabs[0].fit)
            if self.slabs
            else Field.nearest(self.guess, space.cover(self.first_mesh), self.basis)
        )
        fit = yield from self.resolved(start, None, Blindness(space, self.target))
        assert isinstance(fit, Fit)
        self.fitter.system = None  # frees its memory
        self.slabs = checked(self.checker, fit, None)
        if fit.error < MAX_TARGET:
            self.slabs = [probed(self.checker, self.slabs[0])]

    def resolved(
        self, start: Field, before: Field | None, blindness: Blindness, discount: float = 1.0
    ) -> Training[Fit | TooLong]:
        space, fitter, restarts = self.space, self.fitter, 0
        while True:
            cover, is_short = sighted(space, start.cover, blindness, self.checker)
            if not is_short:
                return TooLong(start.cover.mesh)
            began, start = self.budget.spent, start if cover is start.cover else start.carried_to(cover)
            fit = yield from fitter.fit(start, before, self.floors, self.target, discount)
            if space.time is not None and self.is_unsized and fit.error < 1:
                # A solution that starts from rest has no size of its own yet.
                self.floors, self.is_unsized = np.maximum(self.floors, 0.1 * fit.own_sizes), not fit.own_sizes.any()
            is_settled = fit.is_settled or fit.remaining < NEAR or (fitter.is_linear and math.isfinite(fit.error))
            if space.time is None and not is_settled and fit.remaining > ASTRAY and not self.is_continued:
                self.is_continued = True
                start = (yield from continued(fitter, Field.nearest(self.guess, cover, self.basis))) or fit.field
                continue
            if space.time is not None and not is_settled:
                return TooLong(cover.mesh)
            along = self._splits(fit, blindness, is_first=before is None)
            if fit.error < MAX_TARGET and fitter.is_too_dear(along, SLAB_SHARE):
                self.is_capped, along = True, along & ~space.is_split
                if not along.any() or self.budget.spent - self.slab_began > HALVING_SHARE * self.budget.total:
                    self.target = max(self.target, CAPPED_TARGET * fit.error)
                    return fit
            if asks_for_less_time(space, along):
                return TooLong(cover.mesh.split(along & space.is_split))
            growth = (2.0 ** along.sum(axis=1))[cover.leaves].mean()
            reserve = (
                (1 + CHECK_COST) * growth * (self.budget.spent - began)
                if space.time is None
                else -OVERDRAFT * self.budget.total
            )
            restarts += not is_settled and (fit.error < ROUGH or not along.any())
            if self.budget.left < reserve or not self.checker.can_hold(cover, along):
                return fit
            if restarts > RESTARTS or (is_settled and not along.any()):
                return fit
            start = with_splits(space, fit, along, self.target)

    def _splits(self, fit: Fit, blindness: Blindness, is_first: bool) -> np.ndarray:
        space, cover = self.space, fit.field.cover
        along = blindness.of_solution(fit.field) if fit.error < MAX_TARGET else np.zeros(cover.mesh.low.shape, bool)
        if fit.error > self.target * (COASTING if self.fitter.is_coasting and self.fitter.reuses else 1):
            return along | splits_for(space, fit, self.target)
        if self.is_quasilinear and not is_first:  # the start, and a side, may have a jump that the data put there
            is_inner = ((cover.low > space.box[:, 0]) & (cover.high < space.box[:, 1]))[:, space.is_spatial].all(axis=1)
            rough, allowed = replace(fit, errors=fit.misfits * is_inner), max(ROUGH, self.target)
            if rough.errors.max() > allowed:
                return along | splits_for(space, rough, allowed * math.sqrt(len(cover)))
        return along

    def march(self, position: float, end: float, state: Field | None = None) -> Training[None]:
        """From the initial conditions, or from a `state`. The slabs so far stay if it fails."""
        space, time = self.space, self.space.time
        assert time is not None
        stops = [position, *jumps(space.problem, time, min(position, end), max(position, end))[:: space.direction], end]
        blindness, pace, self.slabs = Blindness(space, self.target), Pace(self.budget, position, end, self.target), []
        before, before_finer, ahead = state, state, state and state.in_basis(self.basis)
        mesh, length, row_began = self.first_mesh, abs(end - position), 0
        for row, (last_stop, stop) in enumerate(pairwise(stops)):
            if row == TRIAL_ROWS:  # the last row stays a plain slab, from which a march can be carried on
                position = yield from self._in_blocks(stops[row:-1], self.slabs[row_began:], blindness, pace)
                before, before_finer = self.slabs[-1].fit.field, self.slabs[-1].finer.field
            row_began = len(self.slabs)
            while space.direction * (stop - position) > 0:
                pieces = math.ceil(abs(stop - position) / length - 1e-9)
                reached = stop if pieces <= 1 else position + (stop - position) / pieces
                if ahead:
                    start = ahead.held(ahead.cover.spanning(time, (position, reached)), time, space.direction)
                else:
                    start = Field.nearest(self.guess, space.cover(mesh.spanning(time, (position, reached))), self.basis)
                discount = min(1, EARLY * abs((reached - last_stop) / (stop - last_stop)))
                fit = yield from self.resolved(start, before, blindness, discount)
                if isinstance(fit, TooLong):
                    mesh, length = fit.mesh, abs(reached - position) / 2
                    ahead = ahead and ahead.carried_to(space.cover(mesh.spanning(time, ahead.cover.span(time))))
                    if length < SHORTEST * space.lengths[time] or self.budget.left < -OVERDRAFT * self.budget.total:
                        raise SolveError(stalled(self, blindness, position, has_collapsed=self.budget.left > 0))
                    continue
                slabs = checked(self.checker, fit, before_finer, discount)
                before, before_finer = fit.field, slabs[-1].finer.field
                ahead, may_double = self._coarsened(fit)
                taken, position = abs(reached - position), reached
                length = max(taken * (1 + may_double), length if pieces <= 1 else 0)  # a stop may cut a slab short
                self._accept(slabs, position, blindness, pace)

    def _accept(self, slabs: list[Slab], position: float, blindness: Blindness, pace: Pace) -> None:
        """The march has come to this position. It ends there if it cannot go on."""
        self.slabs += slabs
        self.floors, self.slab_began = np.maximum(self.floors, slabs[-1].fit.own_sizes), self.budget.spent
        refuse_runaway_error(self.space, slabs[-1])
        if not (target := pace.target_at(position, self.target)) or (position != pace.end and forms_shock(self)):
            raise SolveError(stalled(self, blindness, position, has_collapsed=False))
        self.target = target

    def _in_blocks(self, stops: list[float], last_row: list[Slab], blindness: Blindness, pace: Pace) -> Training[float]:
        """Past as many of the stops as fill whole blocks. Returns the position reached."""
        if not (rows := rows_in_a_block(self, last_row, len(stops) - 1)):
            return stops[0]
        space = replace(self.space, cuts_time=True)
        within = Adaptation(space, self.basis, self.budget, self.guess, self.fitter.weight, self.first_mesh)
        blocks, position = Blocks(within, blindness), stops[0]
        for first in range(0, len(stops) - rows, rows):
            within.floors, within.is_unsized = self.floors, False
            slab = yield from blocks.following(self.slabs[-1], np.sort(stops[first : first + rows + 1]), self.target)
            if slab is None:
                break
            position = stops[first + rows]
            self._accept([slab], position, blindness, pace)
        return position

    def _coarsened(self, fit: Fit) -> tuple[Field, bool]:
        """The field with the twins merged that need not be apart, and whether the next slab may be twice as long."""
        space, cover, mesh, allowed = self.space, fit.field.cover, fit.field.cover.mesh, COARSEN * self.target
        if self.fitter.is_coasting and self.fitter.reuses < SETTLING:
            return fit.field, False
        expected = np.zeros(mesh.low.shape)
        np.maximum.at(expected, cover.leaves, fit.errors[:, None] * (1 + fit.wavenumbers) ** self.basis.degree)
        if np.linalg.norm(expected[:, space.time]) < allowed:
            return fit.field, True
        cuts = mesh.twins
        cuts = cuts[np.hypot(*(expected[cuts + n, mesh.axis[cuts]] for n in (0, 1))) < allowed / math.sqrt(len(mesh))]
        return fit.field.carried_to(space.cover(mesh.merged(cuts))) if len(cuts) else fit.field, False
