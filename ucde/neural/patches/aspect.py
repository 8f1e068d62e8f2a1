"""How much thinner a patch is than the distance over which a flux through it is felt.

Scaled to its own width, a thin patch's rows would hardly resist such a flux, and the solution would leak through it.
"""

import numpy as np
import torch
from torch import Tensor

from ucde.neural.domain.cover import Cover
from ucde.neural.patches.rows import WAVENUMBER, Rows

STOUT = 8.0  # a ratio of those lengths that the weights of the moments already make up for


def thinness(cover: Cover, equations: list[Rows], slopes: list[Tensor]) -> np.ndarray:
    """As (patches, variables), and at least 1. The distance is where an equation's other terms match this axis's."""
    space = equations[0].space
    ratios = np.ones((len(cover), space.variables))
    for rows, own in zip(equations, slopes):
        relations, (patches,) = rows.relations, rows.points.patches
        orders = np.array([term.orders for term in relations.terms])[relations.columns]
        strengths = torch.nan_to_num(own.abs().mean(dim=-1)).cpu().numpy() * WAVENUMBER ** orders.sum(axis=1)[:, None]
        unknowns = relations.unknowns[relations.columns]
        for axis in np.flatnonzero(space.is_spatial[: space.variables]):
            highest = space.problem.orders[unknowns, axis]
            for pair in np.flatnonzero((orders[:, axis] == highest) & (highest > 1)):
                is_alike = (relations.rows == relations.rows[pair]) & (unknowns == unknowns[pair])
                lower = np.flatnonzero(is_alike & (orders[:, axis] < highest))
                with np.errstate(all="ignore"):
                    balances = (strengths[pair] / strengths[lower]) ** (1 / (highest[pair] - orders[lower, axis, None]))
                reach = np.fmin(
                    np.fmin.reduce(balances, initial=np.inf), space.lengths[axis] / 2 / cover.half_widths[patches, axis]
                )
                ratios[patches, axis] = np.maximum(ratios[patches, axis], reach * (strengths[pair] > 0) / STOUT)
    return ratios
