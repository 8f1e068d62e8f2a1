"""A PDE's conditions at a point or on an integral, which fix a level such as that of a pressure."""

import numpy as np
import sympy

from ucde.errors import InputError
from ucde.problems.definitions import END_SLACK
from ucde.problems.functionals import Functional, Reading, Total, replaced
from ucde.problems.problem import Anchor, Problem, Relation
from ucde.problems.symbols import has_normals, term_of, terms_in, variable_symbol


def read_anchor(problem: Problem, condition: Relation, number: int) -> Anchor:
    where = f"condition {number}, `{condition.text:.70}`"
    if condition.part is not None or has_normals(condition.residual, len(problem.variables)):
        raise InputError(f"{where}: a `where` or a normal belongs to a condition on a boundary")
    return (_on_integral if condition.residual.has(Total) else _at_point)(problem, condition, where)


def check_constraints(problem: Problem) -> None:
    for constraint in problem.constraints:
        where = f"`{constraint.text:.70}`"
        outside = replaced(constraint.residual, Functional, lambda _: sympy.Dummy())
        is_local = any(term.unknown not in problem.numbers for term in terms_in([outside]))
        if is_local or outside.has(*problem.variable_symbols) or has_normals(constraint.residual, len(problem.space)):
            raise InputError(f"{where}: outside its integrals and points, nothing in it may vary over the space")
        for reading in constraint.residual.atoms(Reading):
            _inside(problem, reading.coordinates, where)


def _inside(problem: Problem, coordinates: tuple[sympy.Expr, ...], where: str) -> np.ndarray:
    point = np.array([coordinates[axis] for axis in problem.space], float)
    box = np.array(problem.domain)[problem.space, :]
    on_box = np.clip(point, *box.T)
    is_in_box = (np.abs(point - on_box) <= END_SLACK * np.ptp(box, axis=1)).all()
    if not is_in_box or (problem.geometry and not problem.geometry.contains(on_box[None])[0]):
        raise InputError(f"{where}: the point is outside the {'shape' if is_in_box else 'domain'}; move it")
    return on_box


def _at_point(problem: Problem, condition: Relation, where: str) -> Anchor:
    readings = condition.residual.atoms(Reading)
    coordinates, *others = {reading.coordinates for reading in readings}
    is_fixed = [axis in problem.space for axis in range(len(coordinates))]
    if others or condition.terms or [each.is_number for each in coordinates] != is_fixed:
        name, low = (
            problem.unknowns[0],
            [f"{problem.variables[axis]}={problem.domain[axis][0]:g}" for axis in problem.space],
        )
        at_point = f", or at one point of space, as in {name}({', '.join(low)})" * (len(low) > 1)
        raise InputError(f"{where}: a condition holds along a whole side, as in {name}({low[0]}){at_point}")
    on_box = _inside(problem, coordinates, where)
    replacements = {variable_symbol(axis): sympy.Float(x) for axis, x in zip(problem.space, on_box)}
    replacements |= {reading: reading.term.symbol for reading in readings}
    return Anchor(Relation(condition.text, condition.residual.xreplace(replacements)), tuple(on_box.tolist()))


def _on_integral(problem: Problem, condition: Relation, where: str) -> Anchor:
    (total, *others), mark = condition.residual.atoms(Total), sympy.Dummy()
    term, linear = (
        term_of(total.args[0]) if total.args[0].is_Symbol else None,
        condition.residual.xreplace({total: mark}),
    )
    factor = linear.diff(mark)
    is_plain = term and not term.at and not any(term.orders) and not others and not factor.has(mark)
    if not is_plain or terms_in([linear]) or linear.has(Functional, *map(variable_symbol, problem.space)):
        raise InputError(
            f"{where}: the only integral that a condition supports is that of an unknown, "
            f"as in integral({problem.unknowns[-1]}) = 0"
        )
    if problem.priors:
        raise InputError(f"{where}: with uncertain parameters, fix the level at a point instead")
    return Anchor(Relation(condition.text, total.args[0] + linear.xreplace({mark: sympy.S.Zero}) / factor), None)
