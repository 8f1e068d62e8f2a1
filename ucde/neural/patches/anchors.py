"""Rows that fix a level. An integral would couple all patches, so its unknown is pinned and then shifted."""

from dataclasses import replace

import numpy as np
import torch

from ucde.neural.domain.cover import Cover
from ucde.neural.domain.quadrature import Points, gauss_grid
from ucde.neural.domain.space import Space
from ucde.neural.patches.basis import Basis
from ucde.neural.patches.field import Field
from ucde.neural.patches.rows import Rows
from ucde.neural.relations import at_points, compiled
from ucde.problems.problem import Anchor


def anchor_rows(space: Space, cover: Cover, basis: Basis, anchor: Anchor) -> Rows:
    axes, places = list(space.problem.space), cover.centres
    places[:, axes] = anchor.point or places[cover.half_widths[:, axes].min(axis=1).argmax(), axes]
    patches = np.unique(cover.locate(places))  # several, if the range of a parameter is split
    others = [axis for axis in range(basis.axes) if axis not in axes]
    nodes, weights = gauss_grid(len(others), basis.nodes_per_axis) if others else (np.empty((1, 0)), np.ones(1))
    positions = places[patches, None].repeat(len(nodes), axis=1)
    positions[..., others] += cover.half_widths[patches][:, None, others] * nodes
    points = Points((patches,), (positions,), np.tile(weights, (len(patches), 1)), is_cut=True, normals=0 * positions)
    return Rows(space, cover, basis, compiled(space.problem, (anchor.relation,)), points)


def levelled(space: Space, field: Field, anchors: list[Rows]) -> Field:
    """With each integral as it must be, and its pin moved to where the unknown then is."""
    for anchor, rows in zip(space.problem.anchors, anchors):
        if anchor.point is None:
            field = _shifted(space, field, anchor)
            rows.given = rows.given + rows.residuals(rows.terms(field.coefficients))
    return field


def _shifted(space: Space, field: Field, anchor: Anchor) -> Field:
    cover, basis, time, (term,) = field.cover, field.basis, space.problem.time, anchor.relation.terms
    moments = gauss_grid(1, basis.nodes_per_axis)[0][:, 0]

    def moment_of(local: np.ndarray) -> np.ndarray:
        return (
            np.zeros(len(local), int)
            if time is None
            else ((moments[1:] + moments[:-1]) / 2).searchsorted(local[:, time])
        )

    totals, volumes = np.zeros((2, len(moments)))
    for points in cover.insides(basis.nodes_per_axis, is_exact=True):
        patches, positions = (
            points.patches[0].repeat(points.weights.shape[1]),
            points.positions[0].reshape(-1, basis.axes),
        )
        weights = points.weights.ravel() * (2 * cover.half_widths[patches][:, space.problem.space]).prod(axis=1)
        index = moment_of(cover.local(patches, positions))
        totals += np.bincount(index, weights * field.evaluate(positions, [term], patches)[0], len(moments))
        volumes += np.bincount(index, weights, len(moments))
    nodes = gauss_grid(basis.axes, basis.nodes_per_axis)[0]
    positions, index = cover.low[0] + cover.half_widths[0] * (nodes + 1), moment_of(nodes)
    wanted = at_points(space.problem, [term.symbol - anchor.relation.residual], positions)[0]
    shift = torch.zeros_like(field.coefficients[0])
    shift[term.unknown] = basis.tensor(wanted / volumes.sum() - totals[index] / volumes[index]) @ basis.projection
    return replace(field, coefficients=field.coefficients + shift)
