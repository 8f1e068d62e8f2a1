"""One slab, or a steady problem: fit, and split the patches with the largest residual, until it is small enough."""

import math
from dataclasses import dataclass

import numpy as np

from ucde.errors import SolveError
from ucde.neural.domain.cover import Cover
from ucde.neural.domain.space import Space
from ucde.neural.optimizers.budget import Budget
from ucde.neural.optimizers.descent import Training
from ucde.neural.patches.anchors import levelled
from ucde.neural.patches.basis import Basis
from ucde.neural.patches.blind import SHORTEST, Blindness
from ucde.neural.patches.field import Field
from ucde.neural.patches.grading import Convergence, Singularities
from ucde.neural.patches.newton import solve
from ucde.neural.patches.sizes import POINTLIKE, sizes_of
from ucde.neural.patches.system import System

ROUNDING = 1e-13  # of an unknown's size
SPLIT_SHARE = 0.05  # of the worst residual. Splitting only the worst patch would take too many rounds
RESCALED = 10.0  # a change of an unknown's size after which the rows are scaled again
TIME_HANDICAP = 1.3  # a slab is halved only if time has this much more of the wavenumber than any other axis
NOISE = 30.0  # times its residual: what a patch's coefficients are uncertain by
ASTRAY = 0.01  # of the unknowns' sizes: steps that end this far from their limit have not found it
MAX_ENTRIES = 4e8  # of a system's matrices: with their copies, about 8 GB


@dataclass(frozen=True)
class Fit:
    field: Field
    sizes: np.ndarray
    local_sizes: np.ndarray  # as (patches, unknowns)
    misfits: np.ndarray  # each patch's residual, as a relative error there
    errors: np.ndarray  # the same, as its part of the L2 error
    is_settled: bool
    remaining: float  # how far the last step left the coefficients from their limit
    convergence: Convergence | None
    singularities: Singularities | None

    @property
    def error(self) -> float:
        return float(np.linalg.norm(self.errors))

    @property
    def own_sizes(self) -> np.ndarray:
        """Zero for an unknown that is exactly at rest, whose size is only a stand-in."""
        return self.sizes * self.field.coefficients.any(dim=2).any(dim=0).cpu().numpy()

    @property
    def wavenumbers(self) -> np.ndarray:
        return self.field.cover.even_where_cut(self.field.wavenumbers(self.local_sizes, NOISE * self.misfits))


@dataclass
class Fitter:
    """It keeps its last system, whose factorisation may serve the next slab."""

    space: Space
    basis: Basis
    budget: Budget
    weight: float  # of the conditions
    stiffening: float = 1.0
    system: System | None = None
    reuses: int = 0  # of that system
    cost: float = 0.0  # of its first fit
    convergence: Convergence | None = None
    reached: Cover | None = None  # of its last fit

    def _system_for(self, cover: Cover, before: Field | None) -> System:
        last, time = self.system, self.space.time
        if last and before and time is not None and last.carried and cover.mesh.repeats(last.cover.mesh, time):
            last.move(cover, before)
            self.reuses += 1
            return last
        self.reuses = 0
        self.system = last = None  # frees its memory first
        self.system = System(self.space, cover, self.basis, before, self.budget, self.weight)
        self.system.stiffen(self.stiffening)
        return self.system

    def fit(
        self, start: Field, before: Field | None, floors: np.ndarray, target: float, discount: float = 1.0
    ) -> Training[Fit]:
        began = self.budget.spent
        space, system, field = self.space, self._system_for(start.cover, before), start
        field = levelled(space, field, system.anchors)
        sizes = sizes_of(space, field, floors)
        for _ in range(3):
            if system.factorisation and not _are_alike(sizes, system.sizes):
                system.factorisation = None
            coefficients, is_settled, remaining = yield from solve(system, field.coefficients, sizes, target)
            field = levelled(space, Field(start.cover, self.basis, coefficients), system.anchors)
            assumed, sizes = sizes, sizes_of(space, field, floors)
            if _are_alike(sizes, assumed):
                break
        self.cost = self.cost if self.reuses else self.budget.spent - began
        (misfits, local), shares = system.misfits(field.coefficients, sizes), field.cover.shares
        excess = (local / sizes).max(axis=1)
        excess = np.maximum(excess * np.sqrt(np.minimum(shares / POINTLIKE, 1)), 1)  # or a driven lid is never resolved
        errors = misfits * np.sqrt(discount * shares) * excess
        last, singularities = self.convergence, None
        is_comparable = space.time is None and self.stiffening == 1 and remaining < ASTRAY
        self.convergence = Convergence.of(field, misfits, errors, last) if is_comparable else None
        if self.convergence and last:
            errors, singularities = self.convergence.with_singularities(last, system)
        self.reached = field.cover
        return Fit(field, sizes, local, misfits, errors, is_settled, remaining, self.convergence, singularities)

    @property
    def is_linear(self) -> bool:
        return self.system is not None and self.system.is_exact

    @property
    def is_coasting(self) -> bool:
        """Whether a change of the patches would cost a dear factorisation that later slabs could have used."""
        return self.is_linear and (self.basis.axes > 2 or self.space.cuts_time)

    def is_too_dear(self, along: np.ndarray, share: float) -> bool:
        """Whether these splits would take more than a share of the budget for each slab, on patches that are cut."""
        assert self.system
        cover = self.system.cover
        growth = (2.0 ** (along & self.space.is_split).sum(axis=1))[cover.leaves].mean()
        is_dear = growth * self.cost > share * self.budget.total
        return bool(self.space.time is not None and cover.is_cut.any() and along.any() and is_dear)

    def can_hold(self, cover: Cover, along: np.ndarray) -> bool:
        """Whether the cover would fit in memory with these splits."""
        patches = (2 ** (along & self.space.is_split).sum(axis=1))[cover.leaves].sum()
        block = self.basis.size * len(self.space.problem.unknowns)
        return 4 * patches * block**2 <= MAX_ENTRIES


def _are_alike(sizes: np.ndarray, others: np.ndarray) -> bool:
    return bool(np.all((sizes < RESCALED * others) & (others < RESCALED * sizes)))


def splits_for(space: Space, fit: Fit, target: float) -> np.ndarray:
    """For each leaf and axis, whether to halve it. A marked patch halves its largest wavenumbers, as few as will do."""
    cover, worst = fit.field.cover, fit.errors.max()
    allowed = min(max(target / math.sqrt(len(cover)), SPLIT_SHARE * worst), worst)
    shares = np.where(cover.leaf_widths > SHORTEST * space.lengths, fit.wavenumbers, 0)
    # Halving a slab doubles every patch, so one that hardly matters may not ask for it.
    urgency = np.where(space.is_split, 1, (fit.errors > max(target, worst) / 3)[:, None] / TIME_HANDICAP)
    wanted, each = np.zeros(shares.shape, bool), np.arange(len(cover))
    is_open = fit.errors >= allowed
    for _ in space.box:
        axis = (shares * urgency).argmax(axis=1)
        is_open &= ~wanted[each, axis] & (shares[each, axis] > 0)
        wanted[each, axis] |= is_open
        shares[each, axis] /= 1 + is_open
        is_open &= fit.errors * shares.sum(axis=1) ** fit.field.basis.degree > target / math.sqrt(len(cover))
    along = np.zeros(cover.mesh.low.shape, bool)
    np.logical_or.at(along, cover.leaves, wanted)
    return along


def with_splits(space: Space, fit: Fit, along: np.ndarray | None = None, target: float | None = None) -> Field:
    """And graded towards its singular points."""
    mesh = old = fit.field.cover.mesh
    if along is not None:
        mesh = mesh.split(along & space.is_split)
    if fit.singularities:
        is_variable = np.arange(len(space.box)) < space.variables
        mesh = fit.singularities.graded(mesh, np.where(is_variable, SHORTEST * space.lengths, np.inf), target)
    return fit.field if len(mesh) == len(old) else fit.field.carried_to(space.cover(mesh))


def asks_for_less_time(space: Space, along: np.ndarray) -> bool:
    return bool((along & ~space.is_split).any())


def sighted(space: Space, cover: Cover, blindness: Blindness, fitter: Fitter) -> tuple[Cover, bool]:
    """The cover, split until its points see every known feature, or else until the slab proves too long."""
    while (along := blindness.of_problem(cover)).any():
        fitter.budget.spend(2e-3)
        if asks_for_less_time(space, along):
            blindness.has_shortened = True
            return cover, False
        if not fitter.can_hold(cover, along):
            raise SolveError(too_narrow(space, cover, along))
        cover = space.cover(cover.mesh.split(along))
    return cover, True


def place_of(space: Space, low: np.ndarray, high: np.ndarray) -> str:
    return ", ".join(f"{name}={x:.4g}" for name, x in zip(space.problem.variables, (low + high) / 2))


def too_narrow(space: Space, cover: Cover, along: np.ndarray) -> str:
    leaf = along.any(axis=1).argmax()
    return (
        f"the problem has a feature near {place_of(space, cover.mesh.low[leaf], cover.mesh.high[leaf])} that is too "
        "narrow, or too often repeated, to be resolved; widen it, or shorten the domain"
    )
