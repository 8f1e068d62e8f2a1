"""Meshes. A jump of the equations is a repeated node."""

import numpy as np
from scipy.ndimage import minimum_filter1d

from ucde.marginals import Array

GRADING = 0.15  # how much longer a step may be than its neighbour
AT_ENDS = 0.3


def adapted_lengths(mesh: Array, excess: Array, order: int, most_growth: float) -> Array:
    """For each node, a step length that would remove the `excess`, which is each step's error over the tolerance.

    Near an end or a jump the smoother has data on one side only. It errs more there, and shows less of its error.
    """
    steps = np.diff(mesh)
    wanted = at_nodes(steps * np.maximum(0.9 * (excess + 1e-30) ** (-1 / (order + 1)), 0.25))
    lengths, present = minimum_filter1d(wanted, 5), at_nodes(steps)
    ends = np.append(steps == 0, True) | np.append(True, steps == 0)
    lengths[ends] = AT_ENDS * minimum_filter1d(wanted, 2 * order + 1)[ends]
    return np.clip(lengths, present / 4, present * most_growth)


def spread_nodes(mesh: Array, lengths: Array, fixed: Array, fewest: int) -> Array:
    """A mesh through the `fixed` nodes, with steps of about `lengths` at the nodes of `mesh`, or shorter to be smooth.

    Each length is first lowered to the least of lengths[k] + GRADING |x - mesh[k]|, and is linear between nodes.
    Two fixed nodes have at least `fewest` steps between them.
    """
    ramp = GRADING * (mesh - mesh[0])
    rising, falling = (
        np.minimum.accumulate(lengths - ramp) + ramp,
        np.minimum.accumulate((lengths + ramp)[::-1])[::-1] - ramp,
    )
    lengths = np.maximum(np.minimum(rising, falling), lengths.min())
    # With a linear length, nodes are evenly spaced in its logarithm.
    rates = np.log(lengths[1:] / lengths[:-1]) + 1e-12
    counts = np.append(0, np.cumsum(np.diff(mesh) / lengths[:-1] * rates / np.expm1(rates)))
    marks = counts[mesh.searchsorted(fixed)]
    parts = np.where(np.diff(fixed) > 0, np.maximum(np.ceil(np.diff(marks) - 1e-6), fewest), 1).astype(int)
    firsts = np.append(0, np.cumsum(parts))
    wanted = np.interp(np.arange(firsts[-1] + 1), firsts, marks)
    cells = np.clip(counts.searchsorted(wanted, "right") - 1, 0, len(mesh) - 2)
    shares = (wanted - counts[cells]) / np.maximum(np.diff(counts)[cells], 1e-300)
    nodes = mesh[cells] + np.diff(mesh)[cells] * np.expm1(rates[cells] * shares) / np.expm1(rates[cells])
    nodes[firsts] = fixed
    return nodes


def at_nodes(lengths: Array) -> Array:
    """For each node, the shorter of its two steps' lengths. A repeated node has no step between."""
    lengths = np.where(lengths > 0, lengths, np.inf)
    return np.minimum(np.append(lengths, np.inf), np.append(np.inf, lengths))


def subdivided(mesh: Array, parts: int) -> Array:
    steps = np.diff(mesh)
    nodes = mesh[:-1, None] + steps[:, None] * (np.arange(parts) / parts)
    return np.append(nodes[(steps[:, None] > 0) | (np.arange(parts) == 0)], mesh[-1])


def between(positions: Array, direction: float, low: float, high: float) -> Array:
    """Those of the ascending positions that lie strictly between `low` and `high`, all times the direction."""
    first, last = sorted((low * direction, high * direction))
    chosen = positions[positions.searchsorted(first, "right") : positions.searchsorted(last)]
    return (chosen * direction)[:: int(direction)]
