"""A PDE on patches. Each slab is fitted and refined, and then solved for once more in a richer space, for its error."""

import math
from itertools import pairwise
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ucde.errors import SolveError
from ucde.neural.domain.space import Space
from ucde.neural.optimizers.budget import Budget
from ucde.neural.optimizers.descent import Training, finish
from ucde.neural.patches.basis import Basis, polynomials
from ucde.neural.patches.blind import SHORTEST, Blindness
from ucde.neural.patches.field import Field, Values
from ucde.neural.patches.resolving import Fit, Fitter, asks_for_less_time, place_of, sighted, splits_for, with_splits
from ucde.neural.patches.sizes import Sample, sizes_of
from ucde.problems.breaks import jumps
from ucde.problems.symbols import terms_in

import os
DEBUG = os.environ.get("DEBUG")
# By the number of axes: the degree that the networks reach, and that of the polynomials behind the estimate.
DEGREES = {2: (11, 14), 3: (9, 11), 4: (6, 8)}
FIRST_TARGET = 0.5  # of the tolerance
MIN_TARGET, MAX_TARGET = 1e-13, 3e-2
FINER = 0.1  # the estimate's residual, over the networks'
FINER_ROUNDS = {False: 8, True: 1}  # of splitting to get there: when steady, and in each slab
FINER_HALVINGS = 5  # of a slab
UNSEEN = 0.8  # the largest share of the error that the estimate is taken to have in common with the networks
COARSEN = 0.3  # of the target: what a larger patch or a longer slab must be expected to reach
EARLY = 30.0  # errors in the first 1/EARLY of the time after a start count for less, since singular starts fade
ROUGH = 1e-3  # the largest local residual where the solution steers its own fronts
PACE_SLABS = 12
ROUND_GROWTH = 2.0  # what the next round of a steady problem may cost, over the last


@dataclass(frozen=True)
class Slab:
    fit: Fit
    finer: Fit
    length: float  # its share of the domain

    def differences(self, space: Space) -> tuple[np.ndarray, np.ndarray]:
        """The error's root mean square in each patch of the finer cover, and in all of them."""
        sample = Sample.of(space, self.finer.field.cover)
        errors = self.finer.field.values(sample.positions, sample.patches) - self.fit.field.values(sample.positions)
        return sample.rms_by_patch(errors), sample.rms(errors)


@dataclass(frozen=True)
class Outcome:
    """The true solution is expected within `stretch` |finer - fields| + `floors` of the fields."""

    fields: list[Field]
    finer: list[Field]
    floors: list[np.ndarray]  # for each patch of the finer fields, and each unknown
    stretch: float
    sizes: np.ndarray
    relative: float

    @classmethod
    def of(cls, space: Space, slabs: Sequence[Slab], least_sizes: np.ndarray) -> "Outcome":
        lengths = np.array([slab.length for slab in slabs])
        lengths = lengths / lengths.sum()
        coarse, fine = (np.sqrt(lengths @ np.square([getattr(s, key).error for s in slabs])) for key in ("fit", "finer"))
        unseen = min(fine / coarse, UNSEEN) if coarse > 10 * MIN_TARGET else 0.0
        floors, errors, squares = [], [], []
        for slab in slabs:
            by_patch, overall = slab.differences(space)
            finer, sample = slab.finer, Sample.of(space, slab.finer.field.cover)
            own = np.minimum(finer.misfits, 1)[:, None] * finer.sizes
            floors.append((by_patch + own) / 2 + unseen * overall + MIN_TARGET * finer.sizes)
            errors.append(overall / (1 - unseen) + finer.error * finer.sizes / 2)
            squares.append(sample.rms(finer.field.values(sample.positions, sample.patches)))
            if not finer.is_settled:  # it may have stopped anywhere
                floors[-1], errors[-1] = floors[-1] + finer.remaining * finer.sizes, errors[-1] + finer.remaining * finer.sizes
        units = np.max([slab.finer.sizes for slab in slabs], axis=0)
        sizes, error = (units * np.sqrt(lengths @ np.square(np.array(part) / units)) for part in (squares, errors))
        relative = np.nan_to_num(error / np.maximum(sizes, least_sizes), nan=np.inf, posinf=np.inf).max()
        fields, finers = ([getattr(slab, key).field for slab in slabs] for key in ("fit", "finer"))
        return cls(list(dict.fromkeys(fields)), finers, floors, 1 / (1 - unseen), sizes, float(relative))


@dataclass
class Adaptation:
    space: Space
    basis: Basis
    budget: Budget
    start: Values  # a first guess
    weight: float = 1.0  # of the conditions
    slabs: list[Slab] = field(default_factory=list)  # of the pass at hand

    def __post_init__(self) -> None:
        space, basis = self.space, self.basis
        self.fitter = Fitter(space, basis, self.budget, self.weight)
        self.checker = Fitter(space, polynomials(basis.axes, DEGREES[basis.axes][1], basis.device), self.budget, self.weight)
        self.floors = np.zeros(len(space.problem.unknowns))
        derivatives = [t.symbol for t in space.problem.terms if any(t.orders)]
        slopes = [e.residual.diff(s) for e in space.problem.equations for s in derivatives]
        self.is_quasilinear = space.time is not None and bool(terms_in(slopes))

    def run(self, tolerance: float) -> Training[Outcome]:
        """Residuals cannot show how errors grow, so the estimate decides whether to go again, stricter."""
        self.target, best = FIRST_TARGET * tolerance, None
        while True:
            began, asked = self.budget.spent, self.target
            try:
                yield from self.march(*self.space.duration) if self.space.time is not None else self._steady()
            except SolveError:
                if best is None:
                    raise
                return best
            outcome, cost = self.outcome(), self.budget.spent - began
            if DEBUG: print(f"PASS target {asked:.1e}->{self.target:.1e} rel {outcome.relative:.1e} stretch {outcome.stretch:.2f} slabs {len(self.slabs)} spent {self.budget.spent:.1f}")
            has_gained = best is None or outcome.relative < best.relative / 1.5
            best = outcome if best is None or outcome.relative < best.relative else best
            reached = min(self.target, max(slab.fit.error for slab in self.slabs))
            wanted = max(reached * max(0.4 * tolerance / outcome.relative, 1e-4), MIN_TARGET) if outcome.relative else 0
            # The cost grows about as the target to the power -axes/degree.
            affordable = reached * (max(self.budget.left, 1e-9) / cost / 1.3) ** (-self.basis.degree / self.basis.axes)
            is_spent = self.target > asked or (affordable > reached / 2 if self.space.time is not None else self.budget.left < cost / 2)
            if best.relative <= tolerance or is_spent or not has_gained or asked <= MIN_TARGET:
                return best
            self.target = max(wanted, affordable) if self.space.time is not None else wanted

    def outcome(self) -> Outcome:
        least = np.max([slab.finer.sizes for slab in self.slabs], axis=0) * (1.0 if self.space.time is None else 1e-3)
        return Outcome.of(self.space, self.slabs, least)

    def _steady(self) -> Training[None]:
        space, blindness = self.space, Blindness(self.space, self.target)
        start = self.slabs[0].fit.field if self.slabs else Field.nearest(self.start, space.cover(space.first_mesh()), self.basis)
        fit = yield from self._resolved(self.fitter, start, None, self.target, blindness)
        assert fit
        self.slabs = self._checked(fit, fit.field.in_basis(self.checker.basis), None, 1.0, 0)

    def _resolved(self, fitter: Fitter, start: Field, before: Field | None, target: float, blindness: Blindness, discount: float = 1.0) -> Training[Fit | None]:
        """None if the slab is too long."""
        space, unsettled = self.space, 0
        while True:
            cover, is_short = sighted(space, start.cover, blindness, fitter)
            if not is_short:
                return None
            began = self.budget.spent
            fit = yield from fitter.fit(start if cover is start.cover else start.carried_to(cover), before, self.floors, target, discount)
            if not self.floors.any() and space.time is not None and fit.field.coefficients.any() and fit.error < 1:
                self.floors = 0.1 * fit.sizes  # a solution that starts from rest has no size of its own yet
            is_exact = fitter.system and fitter.system.is_exact
            if space.time is not None and not (fit.is_settled or is_exact):
                return None
            along = blindness.of_solution(fit.field) if fit.error < MAX_TARGET else np.zeros(cover.mesh.low.shape, bool)
            if fit.error > target:
                along |= splits_for(space, fit, target)
            elif self.is_quasilinear and before and (rough := replace(fit, errors=fit.misfits * _is_inner(space, fit))).errors.max() > ROUGH:
                along |= splits_for(space, rough, ROUGH * math.sqrt(len(cover)))
            self.worst = fit
            if asks_for_less_time(space, along):
                self.split_mesh = cover.mesh.split(along & space.is_spatial)
                return None
            growth = 1 + (2.0 ** along.sum(axis=1) - 1).sum() / len(along)
            reserve = 0 if space.time is not None else (1 + 2.5) * growth * (self.budget.spent - began)
            if self.budget.left < reserve or not self.checker.can_hold(int(growth * len(cover))):
                return fit
            if not along.any():
                unsettled += 1
                if fit.is_settled or is_exact or unsettled > 3:
                    return fit
            start = with_splits(space, fit.field, along) if along.any() else fit.field

    def _checked(self, fit: Fit, start: Field, before: Field | None, discount: float, halvings: int) -> list[Slab]:
        """From the networks' own solution. At a singular point a higher degree gains little, so patches are split too."""
        space, target = self.space, max(FINER * fit.error, 100 * MIN_TARGET)
        for rounds_left in reversed(range(1 + FINER_ROUNDS[space.time is not None])):
            began = self.budget.spent
            finer = finish(self.checker.fit(start, before, fit.sizes, target, discount))
            along = splits_for(space, finer, target)
            is_affordable = self.budget.left > 2 * (self.budget.spent - began) and self.checker.can_hold(len(along) + 3 * along.any(axis=1).sum())
            if finer.error <= target or not along.any() or not is_affordable:
                break
            start = with_splits(space, finer.field, along)
            if halvings and (asks_for_less_time(space, along) or not rounds_left):
                return self._checked_in_halves(fit, start, before, discount, halvings - 1)
        length = 1.0 if space.time is None else 2 * finer.field.cover.half_widths[0, space.time]
        return [Slab(fit, finer, length)]

    def _checked_in_halves(self, fit: Fit, start: Field, before: Field | None, discount: float, halvings: int) -> list[Slab]:
        time, mesh, slabs = self.space.time, start.cover.mesh, list[Slab]()
        assert time is not None
        times = np.linspace(mesh.low[0, time], mesh.high[0, time], 3)[:: self.space.direction]
        for ends in pairwise(times):
            half = start.carried_to(start.cover.spanning(time, ends))
            slabs += self._checked(fit, half, slabs[-1].finer.field if slabs else before, discount / 2, halvings)
        return slabs

    def march(self, position: float, end: float, state: Field | None = None) -> Training[None]:
        """From the initial conditions, or from a `state`."""
        space, time, direction = self.space, self.space.time, math.copysign(1, end - position)
        assert time is not None
        stops = [position, *jumps(space.problem, time, *sorted((position, end)))[:: int(direction)], end]
        blindness, self.slabs, costs = Blindness(space, self.target), [], [(position, self.budget.spent)]
        before = state and Field.nearest(state.values, state.cover, self.basis)
        before_finer, length, ahead = state, abs(end - position), before
        mesh = state.cover.mesh if state else space.first_mesh()
        self.worst = None
        for last_stop, stop in zip(stops, stops[1:]):
            while position != stop:
                pieces = math.ceil(abs(stop - position) / length - 1e-9)
                reached = stop if pieces <= 1 else position + (stop - position) / pieces
                if ahead:
                    start = ahead.held(ahead.cover.spanning(time, (position, reached)), time, int(direction))
                else:
                    start = Field.nearest(self.start, space.cover(mesh.spanning(time, (position, reached))), self.basis)
                discount = min(1, EARLY * abs((reached - last_stop) / (stop - last_stop)))
                self.split_mesh = None
                fit = yield from self._resolved(self.fitter, start, before, self.target, blindness, discount)
                if fit is None:
                    if self.split_mesh and ahead:
                        ahead = ahead.carried_to(space.cover(self.split_mesh.spanning(time, ahead.cover.span(time))))
                    mesh = self.split_mesh or mesh
                    length = abs(reached - position) / 2
                    if length < SHORTEST * space.lengths[time] or self.budget.left < -self.budget.total / 2:
                        raise SolveError(self._stalled(position))
                    continue
                self.slabs += self._checked(fit, fit.field.in_basis(self.checker.basis), before_finer, discount, FINER_HALVINGS)
                before, before_finer = fit.field, self.slabs[-1].finer.field
                ahead, may_double = self._coarsened(fit)
                if pieces > 1 or may_double:
                    length = max(abs(reached - position) * (1 + may_double), length * (pieces <= 1))
                position = reached
                self.floors = np.maximum(self.floors, fit.sizes)
                costs.append((position, self.budget.spent))
                self._keep_pace(costs, end)

    def _coarsened(self, fit: Fit) -> tuple[Field, bool]:
        """The field with the twins merged that need not be apart, and whether the next slab may be twice as long."""
        space, cover, mesh = self.space, fit.field.cover, fit.field.cover.mesh
        growths = (1 + fit.wavenumbers) ** self.basis.degree
        expected = np.zeros(mesh.low.shape)
        np.maximum.at(expected, cover.leaves, fit.errors[:, None] * growths)
        if np.linalg.norm(expected[:, space.time]) < COARSEN * self.target:
            return fit.field, True
        cuts = mesh.twins
        cuts = cuts[np.hypot(expected[cuts, mesh.axis[cuts]], expected[cuts + 1, mesh.axis[cuts]]) < COARSEN * self.target / math.sqrt(len(mesh))]
        return fit.field.carried_to(space.cover(mesh.merged(cuts))) if len(cuts) else fit.field, False

    def _keep_pace(self, costs: list[tuple[float, float]], end: float) -> None:
        """Loosen the target if the budget will not reach the end."""
        (first, spent), (position, now) = costs[max(len(costs) - PACE_SLABS, 0)], costs[-1]
        # A new factorisation now and then is no sign of the pace.
        times, totals = np.transpose(costs[-PACE_SLABS - 1 :])
        needed = np.median(np.diff(totals) / np.abs(np.diff(times))) * abs(end - position)
        if len(costs) < 4 or now - costs[0][1] < self.budget.total / 10 or needed <= max(self.budget.left, self.budget.total / 10):
            return
        if self.target >= MAX_TARGET:
            raise SolveError(self._stalled(position))
        shortfall = needed / max(self.budget.left, self.budget.total / 10)
        self.target = min(self.target * float(np.clip(shortfall**2, 3, 100)), MAX_TARGET)
        costs[:] = [(position, now - self.budget.total / 15)]

    def _stalled(self, position: float) -> str:
        return f"stalled at {position}"


def _is_inner(space: Space, fit: Fit) -> np.ndarray:
    cover = fit.field.cover
    return ((cover.low > space.box[:, 0]) & (cover.high < space.box[:, 1]))[:, space.is_spatial].all(axis=1)
