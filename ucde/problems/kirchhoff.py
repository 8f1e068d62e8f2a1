"""Kirchhoff's transform of a PDE with a tabulated k(T): a hidden potential whose gradient is k(T) times that of T.

The derivative of k(T)*T_x would jump along curves that move with the solution. The potential's own does not.
"""

from dataclasses import replace

import sympy

from ucde.problems.divergence import expanded, has_tabulated_coefficient, outermost
from ucde.problems.interpolation import KinkedLookup
from ucde.problems.problem import Problem, Relation
from ucde.problems.symbols import terms_in


def with_potentials(problem: Problem) -> Problem:
    brackets = [(each, bracket) for each in problem.equations for bracket in outermost(each.form)]
    lookups = {
        lookup: equation.text
        for equation, bracket in brackets
        if has_tabulated_coefficient(bracket.content)
        for lookup in sorted(bracket.atoms(KinkedLookup), key=sympy.default_sort_key)
    }
    for lookup, text in lookups.items():
        problem = _transformed(problem, lookup, text) or problem
    return problem


def _transformed(problem: Problem, lookup: KinkedLookup, text: str) -> Problem | None:
    """None unless it is a positive table of one unknown, which the transform takes out of every bracket."""
    terms, table = terms_in([lookup]), lookup.table
    if len(lookup.args) > 1 or len(terms) != 1 or any(terms[0].orders) or lookup.has(*problem.variable_symbols):
        return None
    (term,), (argument,) = terms, lookup.args
    if not (slope := argument.diff(term.symbol)).is_number or table.at(*table.starts).min() <= 0:
        return None
    problem, potential = problem.with_hidden("potential", text)

    def in_potential(form: sympy.Expr) -> sympy.Expr:
        """In the conditions too: the unknown keeps no derivative in space, so one on a side would bind nothing."""
        gradient = {
            term.derivative(axis).moved(at).symbol: potential.derivative(axis).moved(at).symbol
            / lookup.xreplace({term.symbol: term.moved(at).symbol})
            for at in {each.at for each in terms_in([form])}
            for axis in problem.space
        }
        return form.xreplace(gradient)

    forms = [in_potential(equation.form) for equation in problem.equations]
    conditions = [condition.mapped(in_potential) for condition in problem.conditions]
    is_left = any(bracket.has(lookup) for form in forms for bracket in outermost(form) if bracket.axis != problem.time)
    others = terms_in([*map(expanded, forms), *(condition.residual for condition in conditions)])
    if is_left or any(each.orders[axis] for each in others if each.unknown == term.unknown for axis in problem.space):
        return None
    equations = [
        replace(equation, residual=expanded(form), conservative=None if equation.conservative is None else form)
        for equation, form in zip(problem.equations, forms)
    ]
    relation = Relation(text, potential.symbol - table.integral.function(argument) / slope, is_added=True)
    return replace(problem, equations=(*equations, relation), conditions=tuple(conditions))
