"""The unknown numbers of a steady PDE, and the conditions on integrals or at points that fix them.

An integral or a value at a point within an equation is one more such number. Each is a hidden unknown without
derivatives, whose equation only holds its place.
"""

from dataclasses import replace

import sympy

from ucde.errors import InputError
from ucde.problems.conditions import is_anchor
from ucde.problems.functionals import Functional, Integral, Reading, SpaceIntegral, Total, replaced, with_readings
from ucde.problems.problem import Problem, Relation
from ucde.problems.symbols import Term, variable_symbol
from ucde.problems.terms.declared import MAX_NUMBERS


def with_constraints(problem: Problem) -> Problem:
    """The last conditions on integrals or at points become `constraints`. Any others stay, as anchors."""
    rewriting, sought = _Rewriting(problem), len(problem.numbers)
    equations = [rewriting.equation(number, each) for number, each in enumerate(problem.equations, 1)]
    conditions = [rewriting.condition(number, each) for number, each in enumerate(problem.conditions, 1)]
    problem, candidates = rewriting.problem, [row for row, each in enumerate(conditions) if is_anchor(each)]
    if len(candidates) < sought:
        raise InputError(
            f"conditions: each number under `solve_for` takes one more, such as `integral({problem.shown[0]}^2) = 1` "
            "for an eigenvalue, or a value at a point"
        )
    if problem.hidden > MAX_NUMBERS:
        raise InputError(f"there are too many numbers, integrals and values at points; the limit is {MAX_NUMBERS}")
    if problem.hidden and (problem.priors or problem.data):
        raise InputError("a PDE with an unknown number or an integral cannot have uncertain parameters or data")
    chosen, numbers = candidates[len(candidates) - sought :], rewriting.numbers
    return replace(
        problem,
        equations=(*equations, *(Relation("", term.symbol, is_added=True) for term in numbers)),
        conditions=tuple(each for row, each in enumerate(conditions) if row not in chosen),
        numbers=tuple(term.unknown for term in numbers),
        constraints=(*(conditions[row] for row in chosen), *rewriting.constraints),
    )


class _Rewriting:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.text, self.where = problem, "", ""
        self.named, self.constraints = dict[sympy.Expr, Term](), list[Relation]()

    @property
    def numbers(self) -> list[Term]:
        problem = self.problem
        return [Term(each, (0,) * len(problem.variables)) for each in range(len(problem.shown), len(problem.unknowns))]

    def equation(self, number: int, equation: Relation) -> Relation:
        self.text, self.where = equation.text, f"equation {number}, `{equation.text:.70}`"
        if equation.places:
            raise InputError(f"{self.where}: an unknown on a side belongs under `conditions`; write a product with `*`")
        return equation.mapped(lambda form: replaced(form, Functional, self.as_number))

    def condition(self, number: int, condition: Relation) -> Relation:
        self.text, self.where = condition.text, f"condition {number}, `{condition.text:.70}`"
        if not condition.places:
            return replace(condition, residual=replaced(condition.residual, Functional, self.as_measure))
        residual = replaced(condition.residual, Functional, self.as_number)
        there = {term.symbol: term.moved(condition.places[0]).symbol for term in self.numbers}
        return replace(condition, residual=residual.xreplace(there))

    def as_measure(self, part: sympy.Expr) -> sympy.Expr:
        is_sought = isinstance(part, Reading) and part.term.unknown in self.problem.numbers
        return part.term.symbol if is_sought else _measure(self.problem, part, self.where)

    def as_number(self, part: sympy.Expr) -> sympy.Expr:
        if (measure := self.as_measure(part)).is_Symbol:
            return measure
        if measure not in self.named:
            self.problem, self.named[measure] = self.problem.with_hidden("value", self.text)
            self.constraints.append(Relation(self.text, self.named[measure].symbol - measure, is_added=True))
        return self.named[measure].symbol


def _measure(problem: Problem, part: sympy.Expr, where: str) -> sympy.Expr:
    """A `Reading` at a point, or a `Total` of terms."""
    axes = len(problem.variables)
    if isinstance(part, Reading):
        if all(position.is_number for position in part.coordinates):
            return part
        raise InputError(
            f"{where}: an unknown is read on a whole side, as in u({problem.variables[0]}=0), or at one fixed point; "
            "delays are not supported, and a product needs its `*`"
        )
    body, indices = (part.args[0] if isinstance(part, Total) else None), list[sympy.Symbol]()
    if isinstance(part, SpaceIntegral) and part.args[1] == -1:
        body, indices = part.args[0], list(part.args[2:])
    while isinstance(part, Integral) and not problem.boundaries and len(indices) < axes:
        if tuple(part.args[2:]) != tuple(map(sympy.Float, problem.domain[len(indices)])):
            break
        indices.append(part.args[1])
        part = part.args[0]
        body = part if len(indices) == axes and not part.has(*problem.variable_symbols) else None
    if body is not None:
        body = with_readings(body).xreplace({index: variable_symbol(axis) for axis, index in enumerate(indices)})
        local = [
            each
            for each in body.atoms(Reading)
            if each.term.unknown in problem.numbers or each == Reading.of(each.term)
        ]
        body = body.xreplace({reading: reading.term.symbol for reading in local})
    if body is None or body.has(Functional):
        raise InputError(
            f"{where}: in a steady PDE the only integral that is supported is integral(f), over the whole space; "
            "an extreme belongs under `quantities`"
        )
    return Total(body)
