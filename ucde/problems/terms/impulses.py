"""dirac(...) as the jump that it causes.

In an ODE, or in time, the highest derivative but one jumps by some J. It is written as q + J H, with a step H and a
hidden unknown q that is continuous. In a PDE's space the source becomes a jump of the flux, as between two materials.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
import sympy

from ucde.errors import InputError
from ucde.problems import breaks
from ucde.problems.compiled import evaluate
from ucde.problems.divergence import Divergence, jump_triggers
from ucde.problems.functions import Switch, dirac, floor, heaviside, positive
from ucde.problems.problem import Problem, Relation
from ucde.problems.symbols import Term, terms_in, total_derivative, variable_symbol, with_values
from ucde.problems.terms.kernels import require_local_orders

MAX_COUPLED = 6  # equations that share their highest derivatives: symbolic elimination swells beyond this
Fixed = Mapping[sympy.Symbol, float]


@dataclass(frozen=True)
class _Impulse:
    """At `position`, and again after each `period` if there is one. Its integral is `weight`."""

    position: sympy.Expr
    weight: sympy.Expr
    period: sympy.Expr | None = None

    def count(self, x: sympy.Expr, is_after: bool) -> sympy.Expr:
        """How many have struck by x. One at x itself counts if `is_after`."""
        offset = x - self.position
        if self.period is None:
            return 1 - positive(-offset) if is_after else positive(offset)
        return 1 + floor(offset / self.period) if is_after else -floor(-offset / self.period)


def without_impulses(problem: Problem, fixed: Fixed) -> Problem:
    for condition in (each for each in (*problem.conditions, *problem.constraints) if each.residual.has(dirac)):
        raise InputError(f"condition `{condition.text:.70}`: dirac(...) has no value, so it belongs in an equation")
    if not any(equation.residual.has(dirac) for equation in problem.equations):
        return problem
    axis = 0 if problem.is_ode else problem.time
    strengths, equations = dict[dirac, dict[int, sympy.Expr]](), []
    for row, equation in enumerate(problem.equations):
        sources = _strengths(equation)
        equation = equation.mapped(lambda form: form.xreplace(dict.fromkeys(form.atoms(dirac), sympy.S.Zero)))
        for source, strength in sources.items():
            if axis is not None and source.free_symbols & {*problem.variable_symbols} == {variable_symbol(axis)}:
                strengths.setdefault(source, {})[row] = strength
            else:
                equation = _with_sheet(problem, equation, source.args[0], strength, fixed)
        equations.append(equation)
    problem = replace(problem, equations=tuple(equations))
    return problem if axis is None or not strengths else _with_jumps(problem, axis, strengths, fixed)


def _fail(equation: Relation, cause: str) -> NoReturn:
    raise InputError(f"equation `{equation.text:.70}`: {cause}")


def _strengths(equation: Relation) -> dict[dirac, sympy.Expr]:
    """The factor of each in the residual."""
    marks = {each: sympy.Dummy() for each in sorted(equation.residual.atoms(dirac), key=sympy.default_sort_key)}
    linear = equation.residual.xreplace(marks)
    strengths = {source: linear.diff(mark) for source, mark in marks.items()}
    if any(part.has(*marks.values()) for part in (*strengths.values(), *linear.atoms(Switch))):
        _fail(
            equation,
            "dirac(...) must be a factor of a term, with no second one beside it; for a source at a point of a PDE "
            "write a narrow Gaussian",
        )
    if terms_in(marks):
        _fail(equation, "the place of dirac(...) may not depend on an unknown")
    return strengths


def _with_sheet(
    problem: Problem, equation: Relation, level: sympy.Expr, strength: sympy.Expr, fixed: Fixed
) -> Relation:
    """A source on the line or surface where `level` is zero. Only the part of its divergence that jumps is kept."""
    level, space = with_values(level, fixed), [variable_symbol(axis) for axis in problem.space]
    if not level.free_symbols or not level.free_symbols <= {*space}:
        _fail(equation, "the place of dirac(...) may depend only on time, or only on space and on fixed parameters")
    if any(
        sum(term.orders) >= problem.orders[term.unknown].max() - 1 and any(term.orders) for term in terms_in([strength])
    ):
        _fail(equation, "the factor of dirac(...) jumps at it, so their product has no meaning")
    if jump_triggers(level):
        _fail(equation, "in space, the argument of dirac(...) may not jump; write each dirac(x - a)")
    slopes = {axis: level.diff(x) for axis, x in zip(problem.space, space) if level.has(x)}
    step = strength * heaviside(level) / sympy.Add(*(slope**2 for slope in slopes.values()))
    sheet = sympy.Add(*(Divergence(step * slope, axis) for axis, slope in slopes.items()))
    return replace(equation, conservative=equation.form + sheet)


def check_sheets(problem: Problem, written: Sequence[Relation], fixed: Fixed) -> None:
    """A source in space acts by the jump across its surface, so that needs some of the domain on each side."""
    for equation in written:
        levels = (with_values(source.args[0], fixed) for source in equation.residual.atoms(dirac))
        for level in (each for each in levels if each.has(*map(variable_symbol, problem.space))):
            values = evaluate([level], *_cell_centres(problem))
            if not values.min() < 0 < values.max():
                _fail(
                    equation,
                    "the argument of dirac(...) does not change its sign inside the domain; on a boundary write a "
                    "condition on the flux, and at a point a narrow Gaussian",
                )


def _cell_centres(problem: Problem) -> tuple[list[sympy.Symbol], list[np.ndarray]]:
    """The variables of space, and their values in each of the cells that no step crosses."""
    symbols = list(map(variable_symbol, problem.space))
    if problem.geometry:
        return symbols, list(problem.geometry.whole[0].pieces.centres.T)
    edges = (np.union1d(problem.domain[a], breaks.jumps(problem, a, *problem.domain[a])) for a in problem.space)
    return symbols, list(np.meshgrid(*((each[1:] + each[:-1]) / 2 for each in edges), sparse=True))


def _impulse(equation: Relation, argument: sympy.Expr, x: sympy.Symbol) -> _Impulse:
    """The argument is a straight line in x, or mod of one."""
    line = argument.xreplace(dict.fromkeys(argument.atoms(floor), sympy.S.Zero))
    slope = line.diff(x)
    if slope != 0 and not slope.has(x) and not line.has(Switch):
        position, weight = -line.xreplace({x: sympy.S.Zero}) / slope, (slope**2) ** -sympy.S.Half
        if line == argument:
            return _Impulse(position, weight)
        for stairs in argument.atoms(floor):
            period = sympy.cancel(line / stairs.args[0])
            if slope == 1 and not period.has(x) and sympy.expand(line - period * stairs - argument) == 0:
                return _Impulse(position, weight, period)
    _fail(equation, "write dirac(t - a) for one impulse, or dirac(mod(t - a, period)) for a train of them")


def _jumps(problem: Problem, axis: int, strengths: dict[int, sympy.Expr]) -> dict[Term, sympy.Expr]:
    """By the term that jumps. The highest derivatives must balance the strengths, in every equation that has them."""
    equations, first = problem.equations, problem.equations[next(iter(strengths))]
    highest = [
        {term for term in equation.terms if 0 < term.orders[axis] == problem.orders[term.unknown, axis]}
        for equation in equations
    ]
    rows, terms = {*strengths}, set[Term]()
    while terms != (terms := set().union(*(highest[row] for row in rows))):
        rows |= {row for row, own in enumerate(highest) if own & terms}
    if len(rows) != len(terms) or any(sum(term.orders) > term.orders[axis] for term in terms):
        _fail(first, "no derivative alone takes up dirac(...), so an unknown would be infinite there")
    if len(rows) > MAX_COUPLED:
        _fail(first, f"dirac(...) is supported where at most {MAX_COUPLED} equations share their highest derivatives")
    ordered = sorted(terms, key=lambda term: term.unknown)
    matrix = sympy.Matrix([equations[row].residual for row in rows]).jacobian([term.symbol for term in ordered])
    if (determinant := matrix.det(method="laplace")) == 0:
        _fail(first, "no derivative alone takes up dirac(...), so an unknown would be infinite there")
    sizes = matrix.adjugate(method="laplace") * sympy.Matrix([-strengths.get(row, 0) for row in rows]) / determinant
    return {term.derivative(axis, -1): size for term, size in zip(ordered, sizes) if size != 0}


def _with_jumps(problem: Problem, axis: int, strengths: dict[dirac, dict[int, sympy.Expr]], fixed: Fixed) -> Problem:
    x, jumps = variable_symbol(axis), dict[Term, list[tuple[_Impulse, sympy.Expr]]]()
    for source, by_row in strengths.items():
        equation = problem.equations[next(iter(by_row))]
        impulse = _impulse(equation, source.args[0], x)
        for term, size in _jumps(problem, axis, by_row).items():
            size = size if impulse.period else size.xreplace({x: impulse.position})
            if any(trigger.has(x) for trigger in jump_triggers(size)):
                _fail(equation, "a train of impulses cannot have a step as a factor; write each dirac(t - a)")
            jumps.setdefault(term, []).append((impulse, size * impulse.weight))
    lowest = problem.orders[:, axis].copy()  # of the derivatives that may jump
    lowest[[term.unknown for term in jumps]] -= 1
    for term in terms_in(size for own in jumps.values() for _, size in own):
        if term.orders[axis] >= lowest[term.unknown]:
            _fail(equation, f"the jump at dirac(...) depends on {problem.describe_term(term)}, which may jump itself")
    rewritten = _Jumps(problem, axis, jumps, fixed, equation.text).result()
    require_local_orders(rewritten)
    return rewritten


class _Jumps:
    """Each term that jumps, as its continuous part plus the steps."""

    def __init__(
        self, problem: Problem, axis: int, jumps: dict[Term, list[tuple[_Impulse, sympy.Expr]]], fixed: Fixed, text: str
    ) -> None:
        self.axis, self.jumps, self.fixed, self.continuous = axis, jumps, fixed, dict[Term, sympy.Expr]()
        (low, high), x = problem.domain[axis], variable_symbol(axis)
        for term, ((_, size), *_) in jumps.items():
            problem, hidden = problem.with_hidden("smooth", text)
            # Balanced loads leave the continuous part zero, which is no size to judge errors by. So it is tilted.
            is_tilted = problem.is_ode and problem.start is None and not terms_in([size])
            self.continuous[term] = hidden.symbol - (size * (x - low) / (high - low) if is_tilted else 0)
        self.problem, self.text = problem, text

    def result(self) -> Problem:
        problem, added = self.problem, [Relation(self.text, term.symbol - self.value(term)) for term in self.jumps]
        equations, conditions = (
            [each.mapped(self.rewritten) for each in part] for part in (problem.equations, problem.conditions)
        )
        return replace(problem, equations=(*equations, *added), conditions=tuple(conditions))

    def value(self, term: Term, position: float | None = None) -> sympy.Expr:
        """Within the domain, or for a condition at that position."""
        steps = (size * _count(self.problem, self.axis, each, position, self.fixed) for each, size in self.jumps[term])
        return sympy.Add(self.continuous[term], *steps)

    def rewritten(self, expression: sympy.Expr) -> sympy.Expr:
        pairs = (
            (read, term)
            for read in terms_in([expression])
            for term in self.jumps
            if term.unknown == read.unknown and read.orders[self.axis] >= term.orders[self.axis]
        )
        return expression.xreplace({read.symbol: self.derivative(read, term) for read, term in pairs})

    def derivative(self, read: Term, term: Term) -> sympy.Expr:
        """The value of `read`, which is the term that jumps or a derivative of it."""
        result = self.value(term, read.at.position if read.at and read.at.axis == self.axis else None)
        for axis, (wanted, own) in enumerate(zip(read.orders, term.orders)):
            for _ in range(wanted - own):
                result = total_derivative(result, axis)
        result = self.rewritten(result)
        if read.at is None:
            return result
        there = {each.symbol: each.moved(read.at).symbol for each in terms_in([result])}
        return result.xreplace(there | {variable_symbol(read.at.axis): sympy.Float(read.at.position)})


def _count(problem: Problem, axis: int, impulse: _Impulse, position: float | None, fixed: Fixed) -> sympy.Expr:
    """A condition holds just outside the domain, so an impulse at an end counts in full."""
    low, high = problem.domain[axis]
    place = with_values(impulse.position, fixed)
    if position is not None:
        period = impulse.period and with_values(impulse.period, fixed)
        return _Impulse(place, impulse.weight, period).count(sympy.Float(position), is_after=position == high)
    if impulse.period is None and place.is_number and float(place) in problem.extent[axis]:
        return sympy.Integer(float(place) == problem.extent[axis][0])
    return impulse.count(variable_symbol(axis), is_after=True)
