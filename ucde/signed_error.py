"""Draws of a solver's error, from its signed estimate e and the band σ around the solution.

A draw is z e + r, with a standard normal z. So the deviation of any slope or integral is at least that of e itself.
The remainder r has the variance σ² - e². It stands for the estimate's own error, above all in where its zeros lie,
and is made of copies of e that are moved by a cell or two. Each derivative of e is treated as e is.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ucde.functions import Derivatives
from ucde.marginals import Array
from ucde.problems.symbols import Term

# In cells. They are uneven, so that an error which repeats in every cell is met in several phases.
SHIFTS = np.array([-1.9, -1.15, -0.3, 0.45, 0.8, 1.65])
MARGIN = 2.0  # a derivative's deviation over its estimated error nearby
EXPLAINED = 8.0  # a band up to this many times the error nearby is its envelope; any more has another source
UNEXPLAINED_CELLS = 8  # a band is an envelope, so it shows no shorter length
COHERENT = 0.03  # of the band moves as one, since the estimate may be off where its own integral cancels
OVERSHOOT = 1.1  # of the band, by an estimate that peaks between nodes: cutting it off there would lose its slope
MODES = len(SHIFTS) + 1


@dataclass(frozen=True)
class SignedError:
    estimate: Derivatives  # of the true solution less the computed one, as (points, terms)
    deviation: Callable[[Array], Array]  # the band, as (points, unknowns)
    meshes: Sequence[Array]  # the ascending edges of the estimate's cells, along each variable

    def draws(self, points: Array, terms: Sequence[Term], scores: Array) -> Array:
        """As (draws, points, terms), for the `error_scores`."""
        values = [Term(term.unknown, (0,) * len(term.orders)) for term in terms]
        needed = list(dict.fromkeys([*terms, *values]))
        copies = self.estimate(np.vstack([points, *self._moved(points)]), needed).reshape(MODES, len(points), -1)
        copies = np.nan_to_num(copies, posinf=0, neginf=0)
        # The point itself counts for half: at the end of a domain a derivative errs far more than a node away.
        nearby = np.hypot(copies[0], np.hypot.reduce(copies[1:]) / np.sqrt(len(SHIFTS))) / np.sqrt(2)
        own, of_values = ([needed.index(term) for term in group] for group in (terms, values))
        unknowns, orders = [term.unknown for term in terms], np.array([term.orders for term in terms])
        band = self.deviation(points)[:, unknowns]
        with np.errstate(all="ignore"):
            unexplained = np.maximum(band - EXPLAINED * nearby[:, of_values], 0)
            unexplained /= np.prod((UNEXPLAINED_CELLS * self._widths(points)[:, None]) ** orders, axis=-1)
            band = np.where(orders.any(axis=1), MARGIN * nearby[:, own] + unexplained, band)
            unit = np.where(band > 0, band, 1)
            signed = np.clip(copies[0][:, own] / unit, -OVERSHOOT, OVERSHOOT)
            rest = np.concatenate([copies[1:, :, own] / np.sqrt(len(SHIFTS)), [COHERENT * unit + unexplained]]) / unit
            rest *= np.sqrt(np.maximum(1 - signed**2, 0)) / np.hypot.reduce(rest)
            shared = np.tensordot(scores[:, :MODES], np.concatenate([[signed], rest[:-1]]), axes=1)
            draws = (shared + scores[:, None, MODES:][..., unknowns] * rest[-1]) * band
        return np.where(np.isfinite(band), draws, np.copysign(np.inf, scores[:, :1, None]))

    def _moved(self, points: Array) -> list[Array]:
        """Reflected at the ends. Each axis takes the shifts in another order."""
        moved = np.tile(points, (len(SHIFTS), 1, 1))
        for axis, mesh in enumerate(self.meshes):
            cells = np.arange(len(mesh))
            places = np.abs(np.interp(points[:, axis], mesh, cells) + np.roll(SHIFTS, 2 * axis)[:, None])
            moved[..., axis] = np.interp(cells[-1] - np.abs(cells[-1] - places), cells, mesh)
        return list(moved)

    def _widths(self, points: Array) -> Array:
        """The mean width of the cells around each point, as (points, variables)."""
        lengths = []
        for x, mesh in zip(points.T, self.meshes):
            cells = np.arange(len(mesh))
            around = np.interp(x, mesh, cells) + np.array([[-0.5], [0.5]]) * UNEXPLAINED_CELLS
            lengths.append(np.ptp(np.interp(around, cells, mesh), axis=0))
        return np.column_stack(lengths) / UNEXPLAINED_CELLS


def error_scores(count: int, unknowns: int, seed: int) -> Array:
    """The standard normals that fix each draw. The unknowns share the estimate, as they share the true error."""
    return np.random.default_rng([seed, 5]).standard_normal((count, MODES + unknowns))
