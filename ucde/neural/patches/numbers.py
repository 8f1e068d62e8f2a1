"""A steady PDE with unknown numbers: Gauss-Newton on the patches, bordered by the numbers and their constraints.

The rows know the numbers as parameters. A fitted field holds each as a further unknown that is constant, so that it is
saved, checked against the finer solution and drawn from like any other.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from ucde.errors import SolveError
from ucde.neural.domain.cover import Cover
from ucde.neural.domain.space import Space
from ucde.neural.optimizers.descent import Training
from ucde.neural.patches.anchors import levelled
from ucde.neural.patches.constraints import Constraints
from ucde.neural.patches.dissection import NotPositive
from ucde.neural.patches.field import Field
from ucde.neural.patches.newton import ENOUGH, ROUNDING, SETTLED
from ucde.neural.patches.resolving import Fit, Fitter
from ucde.neural.patches.sizes import AT_REST, sizes_of
from ucde.neural.patches.system import System
from ucde.problems.problem import Problem, Relation
from ucde.problems.symbols import parameter_symbol

MAX_STEPS = 30
STEP = 1e-6  # of a number or a field, for a slope by differences
FRESH = 1e-3  # after a relative change this large, the rows are linearised again
BESIDE = 0.15  # of the gap. Nearer, the residual would bias the eigenvalue; farther, each step would gain less
RENEWED = 3  # steps after which the numbers' effects are worked out again in any case
STALLED = 0.7  # of the step before: one that is no shorter shows rounding
LONGEST = 0.5  # of a step, relative to the unknowns, where the equations are not linear


@lru_cache(maxsize=16)
def with_parameters(problem: Problem) -> Problem:
    """Without its numbers' unknowns, which are its last parameters instead."""
    first, count = problem.numbers[0], len(problem.parameters)

    def rewritten(relations: Sequence[Relation]) -> tuple[Relation, ...]:
        terms = {term for relation in relations for term in relation.terms if term.unknown >= first}
        symbols = {term.symbol: parameter_symbol(count + term.unknown - first) for term in terms}
        return tuple(each.mapped(lambda form: form.xreplace(symbols)) for each in relations)

    starts = {name: float(problem.guess.get(each, 0)) for each, name in enumerate(problem.unknowns) if each >= first}
    return replace(
        problem,
        unknowns=problem.unknowns[:first],
        parameters={**problem.parameters, **{f"sought {name}": start for name, start in starts.items()}},
        equations=rewritten(problem.equations[:first]),
        conditions=rewritten(problem.conditions),
        constraints=rewritten(problem.constraints),
        hidden=problem.hidden - len(starts),
        numbers=(),
    )


class NumberSystem(System):
    """Its rows can be taken at any values of the numbers."""

    def set_numbers(self, numbers: np.ndarray) -> None:
        end = self.space.variables + len(self.space.problem.parameters)
        for rows in self.groups:
            rows.arguments[end - len(numbers) : end] = [self.basis.tensor(np.array(value)) for value in numbers]

    def linearise_at(self, coefficients: Tensor, numbers: np.ndarray, sizes: np.ndarray) -> None:
        self.set_numbers(numbers)
        self.weigh(coefficients, sizes)
        try:
            self.factorise()
        except NotPositive:
            raise SolveError(
                "the equations are not finite at the values that the numbers reached; start from others, or give a "
                "`guess`"
            ) from None

    def residuals_at(self, coefficients: Tensor, numbers: np.ndarray) -> list[Tensor]:
        self.set_numbers(numbers)
        return self.residuals(coefficients)

    def inverse(self, residuals: list[Tensor]) -> Tensor:
        """The change that would cause these residuals. A second step makes up for the factorisation's rounding."""
        change = self.solve(self.gradient(residuals))
        return change + self.solve(self.gradient([r - p for r, p in zip(residuals, self.product(change))]))

    def by_number(self, coefficients: Tensor, numbers: np.ndarray, step: np.ndarray) -> list[Tensor]:
        """The residuals' slope along a step of the numbers."""
        ahead, behind = (self.residuals_at(coefficients, numbers + sign * step) for sign in (1, -1))
        return [(a - b) / (2 * np.abs(step).max()) for a, b in zip(ahead, behind)]


@dataclass(frozen=True)
class Mode:
    """What is known of the eigenvalue that is sought."""

    gap: float  # to the nearest other one
    partners: Field | None = None  # the other eigenfunctions of a multiple one, as a field's unknowns in turn

    @property
    def offset(self) -> float:
        """The rows are singular at the eigenvalue, so they are factorised beside it."""
        return BESIDE * self.gap


@dataclass
class NumberFitter(Fitter):
    """Its `space` is that of the whole problem. With a `mode` the one number is an eigenvalue."""

    mode: Mode | None = None

    @cached_property
    def inner(self) -> "_Polisher":
        return _Polisher(
            Space(with_parameters(self.space.problem), self.space.focus), self.basis, self.budget, self.weight
        )

    def fit(
        self, start: Field, before: Field | None, floors: np.ndarray, target: float, discount: float = 1.0
    ) -> Training[Fit]:
        space, cover, count = self.inner.space, start.cover, self.space.problem.numbers[0]
        numbers = start.values(cover.centres)[count:].mean(axis=1)
        self.inner.system = self.system = None  # frees its memory
        system = NumberSystem(space, cover, self.basis, None, self.budget, self.weight)
        system.stiffen(self.stiffening)
        field = levelled(space, Field(cover, self.basis, start.coefficients[:, :count]), system.anchors)
        field, numbers, units, remaining = self._bordered(system, field, numbers, floors[:count], target)
        if self.mode:  # the rows beside the eigenvalue, with the difference as a source
            at_mode = _raw(system, field, numbers)
            for rows, beside, own in zip(system.groups, _raw(system, field, numbers + self.mode.offset), at_mode):
                rows.given = rows.given + beside - own
        else:
            system.set_numbers(numbers)
        self.inner.system = self.system = system
        self.inner.convergence, self.inner.stiffening = self.convergence, self.stiffening
        fit = yield from self.inner.fit(field, None, floors[:count], target)
        self.convergence, self.reached = fit.convergence, cover
        if self.mode:  # rows beside an eigenvalue are nearly singular, which must not be probed as a free mode
            system.factorisation = None
        level = Field.nearest(lambda positions: np.outer(numbers, np.ones(len(positions))), cover, self.basis)
        coefficients = torch.cat([fit.field.coefficients, level.coefficients], dim=1)
        is_settled = remaining <= max(SETTLED * fit.error, ENOUGH * target, 100 * ROUNDING)
        return replace(
            fit,
            field=Field(cover, self.basis, coefficients),
            sizes=np.r_[fit.sizes, units],
            local_sizes=np.hstack([fit.local_sizes, np.tile(units, (len(cover), 1))]),
            is_settled=fit.is_settled and is_settled,
            remaining=max(fit.remaining, remaining),
        )

    def _bordered(
        self, system: NumberSystem, field: Field, numbers: np.ndarray, floors: np.ndarray, target: float
    ) -> tuple[Field, np.ndarray, np.ndarray, float]:
        """Returns also the numbers' sizes, and the last step's. A step is the rows' own, plus one for each number."""
        space, mode, change = system.space, self.mode, math.inf
        constraints = Constraints(space, field.cover, self.basis, mode.partners if mode else None)
        roots = self.basis.tensor(np.sqrt(field.cover.shares))[:, None, None]
        starts = np.abs(space.problem.parameter_values()[-len(numbers) :])
        usual = np.full(len(numbers), mode.gap) if mode else np.where(starts > 0, starts, 1.0)

        def size_of(step: Tensor) -> float:
            modes = Field(field.cover, self.basis, step).orthonormal
            return float((modes * roots / step.new_tensor(system.sizes)[:, None]).norm())

        for number in range(MAX_STEPS):
            point, steps = field.coefficients, STEP * np.maximum(np.abs(numbers), usual)
            if change > FRESH and not (mode and system.is_exact and number > 1):
                system.linearise_at(point, numbers + (mode.offset if mode else 0), sizes_of(space, field, floors))
            if change > FRESH or number % RENEWED == 0:
                sources = [system.by_number(point, numbers, step) for step in np.diag(steps)]
                sources += [system.by_number(each, numbers, steps) for each in constraints.partners]
                borders = torch.stack([system.inverse(source) for source in sources])
            newton = system.inverse(system.residuals_at(point, numbers))
            weights = constraints.weights(point, numbers, newton, borders, steps)
            step, moves = newton + torch.tensordot(point.new_tensor(weights), borders, 1), weights[: len(numbers)]
            # A number that is about zero is judged by the value at which it would matter.
            effects = np.array([size_of(border) for border in borders[: len(numbers)]])
            least = usual if mode else np.divide(AT_REST, effects, out=usual.copy(), where=effects > 0)
            units = np.maximum(np.abs(numbers + moves), least)
            before, change = change, max(size_of(step), np.abs(moves / units).max())
            share = 1.0 if system.is_exact or not number else min(1.0, LONGEST / change)
            field = levelled(space, replace(field, coefficients=point - share * step), system.anchors)
            numbers = numbers + share * moves
            if change <= max(ENOUGH * target, ROUNDING) or FRESH > change > STALLED * before:
                break
        return field, numbers, units, change


def _raw(system: NumberSystem, field: Field, numbers: np.ndarray) -> list[Tensor]:
    system.set_numbers(numbers)
    return [rows.residuals(rows.terms(field.coefficients)) for rows in system.groups]


class _Polisher(Fitter):
    """Trains the patches with the numbers held, on a system that is ready."""

    def _system_for(self, cover: Cover, before: Field | None) -> System:
        assert self.system
        return self.system
