"""How much of a formula's mass lies where it is unlike anything that the nearest nodes have shown."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from ucde.problems.intervals import Bound
from ucde.problems.narrow import NEGLIGIBLE, SWITCHES
from ucde.quadrature.measure import Array
from ucde.quadrature.terms import Term

MOST_NODES = 2_000  # that the cells are compared with
SURPRISE = 3.0  # times its range at the nearest nodes, by which a part must leave that range to count as unseen
STEPS = (*SWITCHES, "tanh", "erf", "erfc", "atan")  # what turns from one side to another as its argument passes zero

Part = tuple[Bound, Array]  # with a bound on the derivative of the whole formula by it


@dataclass(frozen=True)
class Places:
    low: Array  # (cells, axes)
    high: Array
    log_volume: Array
    is_coarse: Array  # too wide for its centre to speak for it


def unseen_mass(term: Term, places: Places, nodes: Array) -> float:
    measure, axes, nodes = term.measure, term.axes, nodes[-MOST_NODES:]
    centres, count = (places.low + places.high) / 2, len(places.low)
    ranks = np.arange(min(2 * len(axes) + 2, len(nodes))) + 1
    tree = KDTree((nodes / measure.span)[:, axes])
    nearest, *at_corners = (
        count + tree.query((points / measure.span)[:, axes], ranks)[1].T
        for points in (centres, places.low, places.high)
    )
    whole = term.over(np.vstack([places.low, nodes]), np.vstack([places.high, nodes]))
    # A normal density may have fallen by much at the centre of a wide cell.
    log_midpoint = measure.log_density(centres) + np.log(places.high - places.low).sum(axis=1)
    falloff = np.exp(np.minimum(log_midpoint - measure.log_volume(places.low, places.high), 0))
    with np.errstate(all="ignore"):
        parts = list(_parts(whole, np.ones(len(whole.low))))
        # A part's own pole, as in sin(x)/x, counts only through the whole.
        inner = [part for part in parts[1:] if places.is_coarse.any() or not np.isinf(part[0].magnitude).any()]
        # The nodes on the far side of a switch may all be nearer to a corner than to the centre.
        switches = [_switches(part)[:count] for part, _ in parts if part.operation in SWITCHES]
        is_cut = np.any([np.full(count, False), *switches], axis=0) & ~places.is_coarse
        around = np.vstack([nearest, *(np.where(is_cut, corner[:2], nearest[:2]) for corner in at_corners)])
        heights = [_departure(part, around, places.is_coarse, falloff) for part in (parts[0], *inner)]
        within = np.fmax.reduce([*heights[1:], falloff * _between_steps(parts, nearest)])
        height = np.fmax(heights[0], np.minimum(within, whole.magnitude[:count]))
        return float(np.nansum(np.exp(places.log_volume) * height))


def _parts(bound: Bound, gain: Array) -> Iterator[Part]:
    yield bound, gain
    for operand, factor in zip(bound.operands, bound.gains):
        if operand.operands:
            yield from _parts(operand, gain * factor)


def _switches(bound: Bound) -> Array:
    return bound.width > 0 if bound.operation == "floor" else bound.operands[0].straddles_zero


def _departure(part: Part, nearest: Array, is_coarse: Array, falloff: Array) -> Array:
    """What a part adds to the formula on the cells where it is far outside its range at the nearest nodes."""
    (bound, gain), cells = part, slice(len(is_coarse))
    least, most = bound.centre[nearest].min(axis=0), bound.centre[nearest].max(axis=0)
    jumps = is_coarse | ~np.isfinite(bound.slack[:, cells]).all(axis=0)
    if bound.operation in SWITCHES:
        jumps = jumps | _switches(bound)[cells]
    lower, upper = (np.where(jumps, end[cells], bound.centre[cells]) for end in (bound.low, bound.high))
    departure = np.maximum(upper - most, least - lower)
    is_unseen = departure > SURPRISE * (most - least) + NEGLIGIBLE * np.abs(most)
    is_pole = jumps & ~is_coarse & np.isinf(departure)
    return np.where(is_unseen & ~is_pole, gain[cells] * departure * np.where(jumps, 1, falloff), 0)


def _between_steps(parts: list[Part], nearest: Array) -> Array:
    """What steps add on the cells whose sides of them no near node shares. Each step alone may well have been seen."""
    steps, cells = [part for part in parts if part[0].operation in STEPS], slice(nearest.shape[1])
    if len(steps) < 2:
        return np.zeros(nearest.shape[1])
    sides = np.array([step.centre if step.operation == "floor" else step.operands[0].centre > 0 for step, _ in steps])
    differs = sides[:, nearest] != sides[:, None, cells]
    changes = np.array([gain[cells] * np.abs(step.centre[nearest] - step.centre[cells]) for step, gain in steps])
    return np.where(differs, changes, 0).max(axis=0).min(axis=0)
