"""A slab solved for once more, by Gauss-Newton steps from its networks, in polynomials of a higher degree."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from ucde.errors import SolveError
from ucde.neural.optimizers.descent import finish
from ucde.neural.patches.field import Field
from ucde.neural.patches.outcome import Slab
from ucde.neural.patches.resolving import ROUNDING, Fit, Fitter, asks_for_less_time, splits_for, with_splits
from ucde.neural.patches.sizes import Sample
from ucde.neural.patches.system import System
from ucde.problems.diagnoses import singular_linearisation

FINER = 0.1  # its residual, over the networks'
ROUNDS, HALVINGS = 8, 5  # of splitting patches, and of halving a slab, to get there
SLAB_SHARE = 0.07  # of the budget, for one fit on cut patches
NEARLY = 2.0  # times that: close enough, if another round would be dear
RUNAWAY = 10.0  # times the networks' solution: finer patches would only make it larger
FREE = 1e-3  # of a change, what survives the steps if no row resists it


def checked(
    checker: Fitter, fit: Fit, before: Field | None, discount: float = 1.0, start: Field | None = None
) -> list[Slab]:
    """At a singular point a higher degree gains little, so its patches and its slab are split as well."""
    start = start or with_splits(checker.space, fit).in_basis(checker.basis)
    checker.convergence = fit.convergence
    return _checked(checker, fit, start, before, discount, 0 if checker.space.is_split.all() else HALVINGS)


def _checked(
    checker: Fitter, fit: Fit, start: Field, before: Field | None, discount: float, halvings: int
) -> list[Slab]:
    space, budget, target = checker.space, checker.budget, max(FINER * fit.error, 100 * ROUNDING)
    for rounds_left in reversed(range(1 + (ROUNDS if space.is_split.all() else 1))):
        began = budget.spent
        finer = finish(checker.fit(start, before, fit.own_sizes, target, discount))
        along = splits_for(space, finer, target)
        if checker.is_too_dear(along, SLAB_SHARE):
            along &= ~space.is_split
        is_affordable = budget.left > 2 * (budget.spent - began) and checker.can_hold(start.cover, along)
        is_dear = budget.spent - began > SLAB_SHARE * budget.total or (checker.is_coasting and checker.reuses > 0)
        is_affordable &= finer.error > NEARLY * target or not is_dear
        has_run_away = (finer.own_sizes > RUNAWAY * fit.sizes).any()
        if finer.error <= target or has_run_away or not along.any() or not is_affordable:
            break
        start = with_splits(space, finer, along, target)
        if halvings and (asks_for_less_time(space, along) or not rounds_left):
            return _checked_in_halves(checker, fit, start, before, discount, halvings - 1)
    return [Slab(fit, finer, 1.0 if space.time is None else float(np.ptp(finer.field.cover.span(space.time))))]


def _checked_in_halves(
    checker: Fitter, fit: Fit, start: Field, before: Field | None, discount: float, halvings: int
) -> list[Slab]:
    time, slabs = checker.space.time, list[Slab]()
    assert time is not None
    for ends in pairwise(np.linspace(*start.cover.span(time), 3)[:: checker.space.direction]):
        half = start.carried_to(start.cover.spanning(time, ends))
        slabs += _checked(checker, fit, half, slabs[-1].finer.field if slabs else before, discount / 2, halvings)
    return slabs


def probed(checker: Fitter, slab: Slab) -> Slab:
    """Both solutions would leave alone a mode that no row resists, and agree.

    If a few even patches have one too, it is the problem's. If not it is lost in rounding, and the band must say so.
    """
    space, system, finer = checker.space, checker.system, slab.finer
    if not (system and system.factorisation and (share := _surviving_share(system)) > FREE):
        return slab
    mesh = space.first_mesh()
    for _ in range(2 if len(space.box) == 2 else 1):
        mesh = mesh.split(np.ones(mesh.low.shape, bool))
    field = finer.field.carried_to(space.cover(mesh))
    system = System(space, field.cover, checker.basis, None, checker.budget, checker.weight)
    system.weigh(field.coefficients, finer.sizes)
    system.factorise()
    if _surviving_share(system) > FREE:
        raise SolveError(singular_linearisation(space.problem))
    return replace(slab, finer=replace(finer, is_settled=False, remaining=max(share, finer.remaining)))


def _surviving_share(system: System) -> float:
    space, sizes = system.space, system.basis.tensor(system.sizes)[:, None]

    def wave(positions: np.ndarray) -> np.ndarray:
        phases = (positions - space.box[:, 0]) / space.lengths @ np.sqrt(7 + 11 * np.arange(len(space.box)))
        return np.cos(phases**1.5 + np.arange(len(sizes))[:, None])

    change = Field.nearest(wave, system.cover, system.basis).coefficients * sizes
    for _ in range(4):
        change -= system.solve(system.gradient(system.product(change)))
    sample = Sample.of(space, system.cover)
    survivor = sample.values(Field(system.cover, system.basis, change / sizes))
    return float(np.linalg.norm(sample.rms_by_patch(survivor))) / len(change) ** 0.5
