"""Which eigenvalue of a PDE is the nearest to its starting value: block Arnoldi on the inverse of the patches' rows."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from ucde.errors import SolveError
from ucde.neural.domain.mesh import Mesh
from ucde.neural.domain.space import Space
from ucde.neural.optimizers.budget import Budget
from ucde.neural.patches.adaptation import Adaptation
from ucde.neural.patches.basis import Basis
from ucde.neural.patches.blind import Blindness
from ucde.neural.patches.constraints import Constraints
from ucde.neural.patches.field import Field, Values
from ucde.neural.patches.numbers import STEP, Mode, NumberFitter, NumberSystem, with_parameters
from ucde.neural.patches.resolving import Fit, Fitter, sighted, splits_for
from ucde.problems.terms.spectrum import AMPLITUDES, at_rest

BLOCK, DEPTH = 8, 3  # vectors that are kept, which bounds a multiplicity; and times that the inverse is applied
FRESH = 2  # of them are drawn anew in each round, for a mode that only finer patches show
SHIFT = 0.01  # of their spread: keeps the rows regular if the starting value is an eigenvalue itself
SURE = 0.03  # of a distance between eigenvalues: they are told apart once they move by less
ALIKE = 1e-6  # relative: eigenvalues that are this near count as one
ROUGH = 1e-2  # the residual that the nearest modes need, so that none near them is unresolved
MAX_ROUNDS, SHARE = 24, 0.35  # the second of the budget


def with_numbers(space: Space, basis: Basis, budget: Budget, guess: Values, weight: float, mesh: Mesh) -> Adaptation:
    """If zero solves the equations and their one number is an eigenvalue, it starts from the nearest mode."""
    problem, mode = space.problem, None
    relations = [each for each in (*problem.equations, *problem.conditions) if not each.is_added]
    if len(problem.source.get("solve_for") or ()) == 1 and all(at_rest(problem, each) for each in relations):
        mesh, guess, mode = _nearest_mode(space, basis, budget, guess, mesh)
    return Adaptation(space, basis, budget, guess, weight, mesh, partial(NumberFitter, mode=mode))


def _nearest_mode(whole: Space, basis: Basis, budget: Budget, guess: Values, mesh: Mesh) -> tuple[Mesh, Values, Mode]:
    """Patches are split until the nearest eigenvalues have stopped moving, or until the budget's share is spent."""
    space, count = Space(with_parameters(whole.problem), whole.focus), whole.problem.numbers[0]
    numbers = space.problem.parameter_values()[len(whole.problem.parameters) :]
    start, fitter, rng = numbers[0], Fitter(space, basis, budget, 1.0), np.random.default_rng(0)
    cover = sighted(space, space.cover(mesh.split(np.ones(mesh.low.shape, bool))), Blindness(space, ROUGH), fitter)[0]
    values, kept, shift = np.full(BLOCK, np.inf), list[Tensor](), start * (1 + SHIFT**2)
    for _ in range(MAX_ROUNDS):
        system, before = NumberSystem(space, cover, basis, None, budget, 1.0), values
        noise = rng.standard_normal((BLOCK, len(cover), count, basis.size)) / 2.0 ** basis.exponents.sum(axis=1)
        block = [*kept, *basis.tensor(noise)][:BLOCK]
        if not kept:  # only to learn how far apart the eigenvalues lie
            shift = start + SHIFT * np.abs(_ritz_pairs(system, block, numbers, shift, start)[0] - start).max()
        values, vectors = _ritz_pairs(system, block, numbers, shift, start)
        moved = np.abs(values[:, None] - before).min(axis=1)
        distances, scale = np.abs(values - values[0]), np.abs(values[:3] - shift).max() + abs(values[0])
        is_alike = distances <= np.maximum((moved + moved[0]) / SURE, ALIKE * scale)
        watched = min(is_alike.sum() + 1, BLOCK)
        fits = [_fit(system, vector, numbers, value) for vector, value in zip(vectors[:watched], values)]
        is_rough = max(fit.error for fit in fits) > ROUGH
        is_sure = not is_rough and not is_alike.all() and (is_alike.sum() == 1 or moved[is_alike].max() < ALIKE * scale)
        if is_sure or budget.spent > SHARE * budget.total:
            break
        aim = min(ROUGH, max(fit.error for fit in fits) / 10) if is_rough or np.isfinite(moved[0]) else np.inf
        along = np.any([splits_for(space, fit, aim) & (fit.error > aim) for fit in fits], axis=0)
        field = Field(cover, basis, torch.cat(vectors[:-FRESH], dim=1))
        cover = space.cover(cover.mesh.split(along))
        kept = list(field.carried_to(cover).coefficients.split(count, dim=1))
    if is_rough or is_alike.all():
        raise SolveError(
            f"the eigenvalues near {start:g} could not be told apart within the budget; start from a lower one, or "
            "raise `budget`"
        )
    if abs(values[0].imag) > max(moved[0] / SURE, ALIKE * scale):
        raise SolveError(
            f"the eigenvalue nearest to {start:g} is complex, near {values[0]:.4g}, which is not supported"
        )
    numbers[0], cover = values[0].real, fits[0].field.cover
    own, partners = _chosen(space, fits[0].field, [v for v, alike in zip(vectors, is_alike) if alike], guess, numbers)
    return (
        cover.mesh,
        lambda positions: np.vstack([own.values(positions), np.outer(numbers, np.ones(len(positions)))]),
        Mode(float(distances[~is_alike].min()), partners),
    )


def _with_first(numbers: np.ndarray, value: float) -> np.ndarray:
    return np.r_[value, numbers[1:]]


def _ritz_pairs(
    system: NumberSystem, block: list[Tensor], numbers: np.ndarray, shift: float, start: float
) -> tuple[np.ndarray, list[Tensor]]:
    """Those nearest to the start, of the equations linearised at zero. A vector is real, and of about unit size."""
    cover, basis, at_shift = system.cover, system.basis, _with_first(numbers, shift)
    roots = basis.tensor(np.sqrt(cover.shares))[:, None, None]
    system.linearise_at(0 * block[0], at_shift, np.ones(block[0].shape[1]))
    step = _with_first(0 * numbers, STEP * (abs(shift) or 1.0))

    def by_number(vector: Tensor, at: np.ndarray) -> list[Tensor]:
        return [part / STEP for part in system.by_number(STEP * vector, at, step)]

    def flat(vectors: Tensor) -> Tensor:
        return torch.stack([(Field(cover, basis, each).orthonormal * roots).flatten() for each in vectors])

    spanning, images = block[0].new_zeros(0, *block[0].shape), block[0].new_zeros(0, *block[0].shape)
    new = torch.stack([system.inverse(by_number(each, at_shift)) for each in block])
    for _ in range(DEPTH):
        for _ in range(2):
            new = new - torch.tensordot(flat(new) @ flat(spanning).T, spanning, 1) if len(spanning) else new
            new = torch.tensordot(torch.linalg.inv(torch.linalg.qr(flat(new).T).R).T, new, 1)
        spanning, new = torch.cat([spanning, new]), torch.stack([-system.inverse(by_number(v, at_shift)) for v in new])
        images = torch.cat([images, new])
    inverses, weights = np.linalg.eig((flat(spanning) @ flat(images).T).cpu().numpy())
    chosen = np.argsort(-np.abs(inverses))[:BLOCK]
    parts = np.where(inverses.imag >= 0, weights.real, weights.imag)[:, chosen]
    vectors = torch.tensordot(basis.tensor(parts.T.copy()), images, 1)
    vectors = vectors / flat(vectors).norm(dim=1)[:, None, None, None]
    values = shift + 1 / inverses[chosen].astype(complex)
    # If the number does not enter linearly, as k does in k^2*u, Newton's method finds where it has the same effect.
    for index, vector in enumerate(vectors):
        slopes, at_first = by_number(vector, at_shift), system.residuals_at(STEP * vector, at_shift)
        wanted, value = (values[index].real - shift) * _dot(slopes, slopes), shift
        for _ in range(MAX_ROUNDS):
            there = _with_first(numbers, value)
            effect = (_dot(slopes, system.residuals_at(STEP * vector, there)) - _dot(slopes, at_first)) / STEP
            if abs(effect - wanted) <= ALIKE * abs(wanted):
                break
            value += (wanted - effect) / _dot(slopes, by_number(vector, there))
        values[index] += value - values[index].real
    order = np.argsort(np.abs(values - start))
    return values[order], list(vectors[basis.tensor(order)])


def _dot(left: list[Tensor], right: list[Tensor]) -> float:
    return float(sum((a * b).sum() for a, b in zip(left, right)))


def _fit(system: NumberSystem, vector: Tensor, numbers: np.ndarray, value: complex) -> Fit:
    """Of a mode so small that the equations are linear."""
    system.set_numbers(_with_first(numbers, value.real))
    sizes = np.full(vector.shape[1], STEP)
    misfits, local = system.misfits(STEP * vector, sizes)
    misfits *= abs(value.imag) <= SURE * abs(value)  # the real part of a complex mode is none
    errors = misfits * np.sqrt(system.cover.shares)
    return Fit(Field(system.cover, system.basis, STEP * vector), sizes, local, misfits, errors, True, 0.0, None, None)


def _chosen(
    space: Space, like: Field, vectors: list[Tensor], guess: Values, numbers: np.ndarray
) -> tuple[Field, Field | None]:
    """The combination nearest to the guess, or else to a lopsided bump, at the size that the constraint asks for."""
    constraints, count = Constraints(space, like.cover, like.basis), vectors[0].shape[1]
    wanted = guess(constraints.positions)[:count]
    if not wanted.any():
        shares = (constraints.positions - space.box[:, 0]) / space.lengths
        wanted = wanted + np.exp(-shares @ np.sqrt(2 + 7 * np.arange(shares.shape[1])))
    orthonormal, triangle = np.linalg.qr(np.column_stack(list(map(constraints.weighted, vectors))))
    overlaps = (wanted * np.sqrt(constraints.volumes)).ravel() @ orthonormal
    turned = np.linalg.qr(overlaps[:, None], mode="complete").Q
    weights = np.linalg.solve(triangle, turned * np.copysign(1, overlaps @ turned[:, 0])) * abs(triangle[0, 0])
    own, *partners = torch.tensordot(like.basis.tensor(weights.T.copy()), torch.stack(vectors), 1)
    read = constraints.read(own)

    def miss(factor: float) -> float:
        return constraints.misses(factor * read, numbers)[0]

    factors = (sign * amplitude for sign in (1, -1) for amplitude in AMPLITUDES)
    beyond = next((each for each in factors if miss(each) * miss(0.0) <= 0 and miss(0.0)), None)
    if beyond is None:
        raise SolveError(
            f"condition `{space.problem.constraints[0].text:.70}`: no multiple of the eigenfunction near "
            f"{numbers[0]:.6g} meets it; let it fix the size, as `integral({space.problem.unknowns[0]}^2) = 1` does"
        )
    own = own * optimize.brentq(miss, 0, beyond, xtol=ALIKE * abs(beyond))
    return replace(like, coefficients=own), replace(like, coefficients=torch.cat(partners, dim=1)) if partners else None
