"""PDEs that hold just as well once a level, a tilt or a rotation is added to their unknowns."""

import numpy as np
from scipy.linalg import null_space

from ucde.errors import NOT_UNIQUE, InputError, SolveError
from ucde.problems.functions import Switch
from ucde.problems.problem import Anchor, Problem, Relation
from ucde.problems.scalars import FLOATS, Values, random_point
from ucde.problems.shapes.checks import holds_on
from ucde.problems.symbols import Term, normal_symbol, terms_in

SPARE_POINTS = 4  # for each relation, beyond one for each variable: more than an affine function has coefficients
ROUNDING = 1e-12
PRESENT = 1e-6  # of an entry of a unit null vector


def refuse_free_modes(problem: Problem) -> None:
    """An affine mode is free if it changes no equation and no condition, whatever the unknowns' values are."""
    rng = np.random.default_rng(0)
    changes = np.vstack([_changes(problem, relation, rng) for relation in (*problem.equations, *problem.conditions)])
    held = [_changes(problem, anchor.relation, rng, anchor) for anchor in problem.anchors]
    anchored = np.vstack([changes, *held])
    if names := _free_unknowns(problem, anchored[..., :1]):
        raise SolveError(
            f"{NOT_UNIQUE}: the level of {' and '.join(names)} is free, since adding a constant changes no equation "
            f"and no condition; {_remedy(problem, names[0])}"
        )
    if names := _free_unknowns(problem, anchored):
        raise SolveError(
            f"{NOT_UNIQUE}: adding a tilt or a rotation to {' and '.join(names)} changes no equation and no "
            "condition; let a condition hold it"
        )
    for anchor, own in zip(problem.anchors, held):
        relation, before = anchor.relation, changes
        changes = np.vstack([changes, own])
        is_shiftable = anchor.point or not before[:, relation.terms[0].unknown, 0].any()
        if _free_modes(before).shape[1] == _free_modes(changes).shape[1] or not is_shiftable:
            raise InputError(
                f"condition `{relation.text:.70}`: a condition at a point or on an integral can only fix a level "
                "that is otherwise free, and this one is not; remove it"
            )


def _remedy(problem: Problem, name: str) -> str:
    if len(problem.space) == 1:
        return f"let a condition give the value of {name} on a side, or add `integral({name}) = 0`"
    point = (
        problem.geometry.whole[0].pieces.centres[0] if problem.geometry else np.array(problem.domain)[problem.space, 0]
    )
    place = ", ".join(f"{problem.variables[axis]}={x:.6g}" for axis, x in zip(problem.space, point))
    return f"add the condition `integral({name}) = 0`, or `{name}({place}) = 0`"


def _place(problem: Problem, relation: Relation, anchor: Anchor | None, rng: np.random.Generator) -> Values:
    """Where in space a relation is tried, and the normal there, unless anywhere will do."""
    variables, geometry = [problem.variable_symbols[axis] for axis in problem.space], problem.geometry
    if anchor:
        return dict(zip(variables, anchor.point or np.mean(problem.domain, axis=1)[list(problem.space)].tolist()))
    if not geometry or not relation.places or not relation.places[0].is_named:
        return {}
    boundary = geometry.whole[1]
    facets = boundary[rng.choice(np.flatnonzero(holds_on(geometry, boundary, relation)), 1)]
    position, normal = (
        part.ravel().tolist() for part in geometry.onto(facets, facets.pieces.at(rng.uniform(-1, 1, 1)))
    )
    return dict(zip(variables, position)) | dict(zip(map(normal_symbol, problem.space), normal))


def _changes(
    problem: Problem, relation: Relation, rng: np.random.Generator, anchor: Anchor | None = None
) -> np.ndarray:
    """What each mode changes, as (rows, unknowns, 1 + axes)."""
    symbols = [term.symbol for term in relation.terms]
    slopes = [relation.residual.diff(symbol) for symbol in symbols]
    switched = terms_in(relation.residual.atoms(Switch))
    rows = []
    for _ in range((SPARE_POINTS + len(problem.variables)) * (1 + len(problem.boundaries))):
        point = {**random_point(problem, symbols, rng), **_place(problem, relation, anchor, rng)}
        total = np.zeros((len(problem.unknowns), 1 + len(problem.variables)))
        sizes = np.zeros_like(total)
        for term, slope in zip(relation.terms, slopes):
            modes, value = _modes(problem, term, point), FLOATS.value(slope, point)
            # A slope that shows nothing here may be large elsewhere, so the mode must leave that term alone.
            is_off_here = value == 0 and slope.has(*problem.variable_symbols, *symbols)
            if is_off_here or np.isnan(value) or term in switched:
                rows.append(modes)
            else:
                total += value * modes
                sizes += np.abs(value * modes)
        rows.append(np.where(np.abs(total) > ROUNDING * sizes, total, 0))
    return np.array(rows)


def _modes(problem: Problem, term: Term, point: Values) -> np.ndarray:
    """The term's value for the modes 1, x, y, ... of each unknown, with each variable running from 0 to 1."""
    low, high = np.transpose(problem.domain)
    modes = np.zeros((len(problem.unknowns), 1 + len(low)))
    if sum(term.orders) == 1:
        modes[term.unknown, 1:] = term.orders / (high - low)
    elif not any(term.orders):
        position = np.array([point[variable] for variable in problem.variable_symbols])
        if term.at and not term.at.is_named:
            position[term.at.axis] = term.at.position
        modes[term.unknown] = [1, *(position - low) / (high - low)]
    return modes


def _free_modes(changes: np.ndarray) -> np.ndarray:
    matrix = changes.reshape(len(changes), -1)
    for axis in (1, 0):
        norms = np.abs(matrix).max(axis=axis, keepdims=True)
        matrix = matrix / np.where(norms > 0, norms, 1)
    return null_space(np.linalg.qr(matrix, mode="r"), ROUNDING)


def _free_unknowns(problem: Problem, changes: np.ndarray) -> list[str]:
    shares = np.abs(_free_modes(changes)).max(axis=1, initial=0).reshape(changes.shape[1:]).max(axis=1)
    return [name for name, share in zip(problem.unknowns, shares) if share > PRESENT]
