"""Whether a shape has an inside, and every piece of its boundary the right number of conditions."""

import numpy as np

from ucde.errors import InputError
from ucde.problems.compiled import evaluate
from ucde.problems.conditions import check_repeats, is_whole, structural_order
from ucde.problems.problem import Problem, Relation
from ucde.problems.shapes.geometry import INNER, Facets, Geometry
from ucde.problems.symbols import NAMED, Place


def holds_on(geometry: Geometry, boundary: Facets, condition: Relation) -> np.ndarray:
    """For each facet, whether the condition holds there."""
    is_there = np.any([geometry.lies_on(boundary, place) for place in condition.places], axis=0)
    if condition.part is None:
        return is_there
    return is_there & (evaluate([condition.part], geometry.symbols, list(boundary.pieces.centres.T))[:, 0] > 0)


def check_boundary(problem: Problem) -> None:
    if not (geometry := problem.geometry):
        return
    solids, boundary, _ = geometry.whole
    if not len(solids.pieces):
        raise InputError("shape: it is empty, since no point of the domain meets all its entries; check their signs")
    conditions = [condition for condition in problem.conditions if condition.places[0].axis != problem.time]
    holds = np.array([holds_on(geometry, boundary, each) for each in conditions], bool).reshape(-1, len(boundary))
    for condition, where in zip(conditions, holds):
        if not where.any() and (condition.part is not None or condition.places[0].is_named):
            raise InputError(f"condition `{condition.text:.70}`: no part of the boundary is there; remove or move it")
    names = np.where(boundary.sides == INNER, boundary.ahead, boundary.sides)
    for facet in np.unique(np.vstack([names, holds]), axis=1, return_index=True)[1]:
        place = _place_of(geometry, int(names[facet]))
        if place.is_named or not is_whole(problem, place.axis):
            given = tuple(condition for condition, where in zip(conditions, holds) if where[facet])
            is_all = (holds[:, names == names[facet]] == holds[:, [facet]]).all()
            _check_count(problem, place, given, None if is_all else boundary.pieces.centres[facet])


def _place_of(geometry: Geometry, name: int) -> Place:
    return Place(NAMED, ~name) if name < 0 else Place(geometry.axes[name // 2], float(geometry.box[divmod(name, 2)]))


def _check_count(problem: Problem, place: Place, given: tuple[Relation, ...], near: np.ndarray | None) -> None:
    """Half the order of the equations, as for every elliptic operator. A periodic condition serves two sides."""
    orders = {structural_order(problem, axis) for axis in (problem.shaped if place.is_named else [place.axis])}
    if len(orders) > 1 or min(orders) % 2:
        raise InputError(
            "equations: on a shape or part of a side they must have the same even order in each variable of space, "
            "as diffusion, elasticity and viscous flow have; pure transport is not supported there"
        )
    check_repeats(problem, given)
    needed, count = min(orders) // 2, sum(1 / len(condition.places) for condition in given)
    if needed <= count < needed + 1:
        return
    name = problem.describe_place(place)
    where = f"the {'boundary' if place.is_named else 'side'} {name}"
    if near is not None:
        where += " near " + ", ".join(f"{problem.variables[axis]}={x:.4g}" for axis, x in zip(problem.space, near))
    stated = {term.unknown for condition in given for term in condition.terms}
    missing = next((each for index, each in enumerate(problem.unknowns) if index not in stated), problem.unknowns[0])
    remedy = f"add what is missing, such as `{missing}({name}) = 0`" if count < needed else f"remove {count - needed:g}"
    raise InputError(f"conditions: {where} needs {needed} and has {count:g}; {remedy}")
