"""The unknown numbers of a steady PDE, and the conditions on integrals or at points that fix them.

An integral or a value at a point within an equation is one more such number. Each is a hidden unknown without
derivatives, whose equation only holds its place.
"""

from dataclasses import replace

import sympy

from ucde.errors import InputError
from ucde.problems.functionals import Functional, Integral, Reading, SpaceIntegral, Total, replaced, with_readings
from ucde.problems.problem import Problem, Relation
from ucde.problems.symbols import Term, variable_symbol

MAX_NUMBERS = 20


def with_constraints(problem: Problem) -> Problem:
    """The last conditions on integrals or at points become `constraints`. Any others stay, as anchors."""
    sought, zero, named = problem.numbers, (0,) * len(problem.variables), dict[sympy.Expr, Term]()

    def is_number(part: sympy.Expr) -> bool:
        return isinstance(part, Reading) and part.term.unknown in sought

    def as_term(part: sympy.Expr, where: str) -> sympy.Expr:
        nonlocal problem
        if is_number(part):
            return part.term.symbol
        if (measure := _measure(problem, part, where)) not in named:
            problem, named[measure] = problem.with_hidden("value")
        return named[measure].symbol

    equations, conditions, candidates = [], [], []
    for number, equation in enumerate(problem.equations, 1):
        where = f"equation {number}, `{equation.text:.70}`"
        if equation.places:
            raise InputError(f"{where}: an unknown on a side belongs under `conditions`; write a product with `*`")
        equations.append(equation.mapped(lambda form: replaced(form, Functional, lambda part: as_term(part, where))))  # noqa: B023
    for number, condition in enumerate(problem.conditions, 1):
        where = f"condition {number}, `{condition.text:.70}`"
        if condition.places:
            residual = replaced(condition.residual, Functional, lambda part: as_term(part, where))  # noqa: B023
            numbers = [Term(each, zero) for each in range(len(problem.shown), len(problem.unknowns))]
            there = {term.symbol: term.moved(condition.places[0]).symbol for term in numbers}
            condition = replace(condition, residual=residual.xreplace(there))
        elif condition.residual.has(Functional):
            residual = replaced(
                condition.residual,
                Functional,
                lambda part: part if is_number(part) else _measure(problem, part, where),  # noqa: B023
            )
            candidates.append(condition := replace(condition, residual=residual))
        conditions.append(condition)
    if len(candidates) < len(sought):
        raise InputError(
            f"conditions: each number under `solve_for` takes one more, such as `integral({problem.shown[0]}^2) = 1` "
            "for an eigenvalue, or a value at a point"
        )
    chosen = candidates[len(candidates) - len(sought) :]
    numbers = [Term(each, zero) for each in range(len(problem.shown), len(problem.unknowns))]
    if len(numbers) > MAX_NUMBERS:
        raise InputError(f"there are too many numbers, integrals and values at points; the limit is {MAX_NUMBERS}")
    if numbers and (problem.priors or problem.data):
        raise InputError("a PDE with an unknown number or an integral cannot have uncertain parameters or data")
    constraints = [
        each.mapped(lambda form: replaced(form, Reading, lambda part: part.term.symbol if is_number(part) else part))
        for each in chosen
    ]
    constraints += [Relation("", term.symbol - measure, is_added=True) for measure, term in named.items()]
    return replace(
        problem,
        equations=(*equations, *(Relation("", term.symbol, is_added=True) for term in numbers)),
        conditions=tuple(each for each in conditions if not any(each is other for other in chosen)),
        numbers=tuple(term.unknown for term in numbers),
        constraints=tuple(constraints),
    )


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
