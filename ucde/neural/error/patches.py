"""A PDE's error as the difference from a finer solution on patches. It needs only the values of the model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ucde.errors import SolveError
from ucde.functions import value_terms
from ucde.neural.domain.space import Space
from ucde.neural.error.base import Estimate
from ucde.neural.focus import Focus
from ucde.neural.model import Model
from ucde.neural.optimizers.budget import Budget
from ucde.neural.optimizers.descent import finish
from ucde.neural.patches.adaptation import DEGREES, Adaptation
from ucde.neural.patches.basis import polynomials
from ucde.neural.patches.outcome import Outcome
from ucde.neural.patches.patch import taper
from ucde.neural.patches.sizes import AT_REST, Sample
from ucde.neural.patches.solution import PatchSolution
from ucde.neural.transforms.enforcement import plan_enforcement
from ucde.posterior import State
from ucde.problems.problem import Box
from ucde.problems.symbols import Term
from ucde.signed_error import SHIFTS, SignedError

FIRST_TOLERANCE, MARGIN = 1e-3, 0.1  # for a model of another kind; the second is a share of its error
BEYOND_TARGET = 1e-5  # past the end of the domain the model's own error soon is far larger
NEAR_SIDE = 1e-4  # of an axis: the band falls to zero this close to a prescribed value


@dataclass(frozen=True, eq=False)
class PatchEstimate(Estimate):
    """`finer` is for the model's whole range of uncertain parameters, or for one value of them."""

    model: Model
    finer: PatchSolution
    floors: np.ndarray  # (patches of `finer`, unknowns)
    stretch: float
    relative: float
    sizes: np.ndarray

    @classmethod
    def of(cls, model: Model, space: Space, outcome: Outcome) -> Self:
        finer = PatchSolution(
            plan_enforcement(space.problem, model.plan.transform), space, outcome.finer, outcome.sizes
        )
        return cls(model, finer, np.vstack(outcome.floors), outcome.stretch, outcome.relative, outcome.sizes)

    def measured(self, lengths: np.ndarray, uncertain: np.ndarray) -> Self:
        """With the figure for a model that is not the one which `finer` was made to check."""
        space, squares = self.finer.space, []
        units = np.maximum(self.sizes, AT_REST**3 * self.sizes.max()) + (not self.sizes.any())
        for field in self.finer.fields:
            sample = Sample.of(space, field.cover)
            values = self.model.values(_with(space.inputs(sample.positions), uncertain)).T
            squares.append(np.square(sample.rms(sample.values(field) - values) / units))
        error = np.nan_to_num(np.sqrt(lengths @ np.array(squares)).max(), nan=np.inf, posinf=np.inf)
        return replace(self, relative=float(np.hypot(self.stretch * error, self.relative)))

    def _own(self, points: np.ndarray) -> np.ndarray:
        return points[:, : len(self.finer.problem.inputs)]

    def _terms(self, points: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
        return (self.finer.evaluate(self._own(points), terms) - self.model.evaluate(points, terms)).T

    def error_at(self, points: np.ndarray) -> np.ndarray:
        return self._terms(points, value_terms(self.model.problem))

    def deviation_at(self, points: np.ndarray) -> np.ndarray:
        space, near = self.finer.space, taper(self.model.plan, points, NEAR_SIDE)
        deviations = np.hypot(
            self.stretch * self.error_at(points), near * self.floors[self.finer.owners(self._own(points))]
        )
        deviations = np.where(near > 0, np.nan_to_num(deviations, nan=np.inf, posinf=np.inf), 0)
        if space.time is not None:  # a march may have ended early
            last = self.finer.fields[-1].cover.span(space.time)[:: space.direction][1]
            deviations[space.direction * (points[:, space.time] - last) > 1e-12 * space.lengths[space.time]] = np.inf
        return deviations

    def draws(self, points: np.ndarray, terms: Sequence[Term], scores: np.ndarray) -> np.ndarray:
        return _OnPatches(self._terms, self.deviation_at, (), self.finer).draws(points, terms, scores)

    @property
    def joins(self) -> list[np.ndarray]:
        return [np.union1d(edges, (edges[1:] + edges[:-1]) / 2) for edges in self.finer.edges()]

    def beyond(self, box: Box, budget: Budget) -> Self:
        """Carried on in time to the end of the box, as far as it will go."""
        space, last = self.finer.space, self.finer.fields[-1]
        assert space.time is not None
        basis = polynomials(last.basis.axes, DEGREES[last.basis.axes][0], last.basis.device)
        adaptation = Adaptation(space, basis, budget, last.values)
        adaptation.target, adaptation.floors = BEYOND_TARGET, self.sizes
        with suppress(SolveError):
            finish(adaptation.march(space.duration[1], box[space.time][:: space.direction][1], last))
        if not adaptation.slabs:
            return self
        carried = self.of(self.model, space, Outcome.of(space, adaptation.slabs))
        return replace(carried, floors=carried.floors + self.floors[-len(last.cover) :].mean(axis=0))

    def state(self) -> State:
        fixed = self.finer.problem is not self.model.problem
        own = {key: getattr(self, key) for key in ("floors", "stretch", "relative", "sizes")}
        values = [self.finer.problem.parameters[name] for name in self.model.problem.priors if fixed]
        return {**own, "finer": self.finer.state(), "uncertain": values}

    @classmethod
    def from_state(cls, model: Model, state: State) -> Self:
        finer = PatchSolution.from_state(model.problem.given(state["uncertain"]), state["finer"], model.device)
        return cls(model, finer, state["floors"], state["stretch"], state["relative"], state["sizes"])


@dataclass(frozen=True)
class _OnPatches(SignedError):
    """A cell is the length over which a patch's error turns."""

    finer: PatchSolution

    def _boxes(self, points: np.ndarray) -> np.ndarray:
        covers, variables = [field.cover for field in self.finer.fields], self.finer.space.variables
        corners = np.concatenate([(cover.low, cover.high) for cover in covers], axis=1)
        return corners[:, self.finer.owners(points[:, : len(self.finer.problem.inputs)]), :variables]

    def _widths(self, points: np.ndarray) -> np.ndarray:
        return np.ptp(self._boxes(points), axis=0) / self.finer.fields[0].basis.degree

    def _moved(self, points: np.ndarray) -> list[np.ndarray]:
        (low, high), moved = self._boxes(points), np.tile(points, (len(SHIFTS), 1, 1))
        shifts = np.stack([np.roll(SHIFTS, 2 * axis) for axis in range(low.shape[1])], axis=1)[:, None]
        offsets = np.abs(points[:, : low.shape[1]] - low + shifts * self._widths(points))
        moved[..., : low.shape[1]] = high - np.abs(high - low - offsets)
        if self.finer.problem.geometry:  # its box holds more than a cut patch
            own = self.finer.owners(points[:, : len(self.finer.problem.inputs)])
            for there in moved:
                is_lost = self.finer.owners(there[:, : len(self.finer.problem.inputs)]) != own
                is_lost |= ~self.finer.problem.contains(there)
                there[is_lost] = points[is_lost]
        return list(moved)


def _with(points: np.ndarray, uncertain: np.ndarray) -> np.ndarray:
    return np.hstack([points, np.tile(uncertain, (len(points), 1))])


def estimate_on_patches(model: Model, uncertain: np.ndarray, budget: Budget) -> PatchEstimate:
    """Gauss-Newton steps from the model's values, on patches that adapt until their own error is small beside its."""
    problem = model.problem.given(uncertain)
    space, axes = Space(problem, Focus.of_priors(problem)), len(problem.variables)
    basis = polynomials(axes, DEGREES[axes][0], model.device)
    adaptation = Adaptation(space, basis, budget, lambda positions: model.values(_with(positions, uncertain)).T)
    tolerance = FIRST_TOLERANCE
    while True:
        outcome = finish(adaptation.run(tolerance))
        estimate = PatchEstimate.of(model, space, outcome).measured(outcome.lengths, uncertain)
        if outcome.relative <= 3 * MARGIN * estimate.relative or outcome.relative > tolerance or tolerance < 1e-10:
            return estimate
        tolerance = min(outcome.relative, tolerance) / 100
