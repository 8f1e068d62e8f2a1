"""In an ODE, a bracket that jumps and is differentiated becomes an unknown, which every solver keeps continuous."""

from dataclasses import replace
from itertools import count

import sympy

from ucde.errors import InputError
from ucde.problems.divergence import Divergence, expanded, has_tabulated_coefficient, jump_triggers
from ucde.problems.problem import Relation
from ucde.problems.scope import Scope
from ucde.problems.symbols import Term, terms_in, total_derivative, variable_symbol

Relations = tuple[Relation, ...]


def with_flux_unknowns(scope: Scope, equations: Relations, conditions: Relations) -> tuple[Scope, Relations, Relations]:
    """They are named flux1, flux2, and so on, inner brackets first."""
    residuals = [each.residual if each.conservative is None else each.conservative for each in equations]
    texts, unknowns = [each.text for each in equations], list(scope.unknowns)
    names = (name for number in count(1) if (name := f"flux{number}") not in scope.names)
    solved: dict[Term, sympy.Expr] = {}
    while found := _innermost(residuals):
        row, bracket = found
        derivative = expanded(bracket)
        does_jump = any(total_derivative(trigger, 0) != 0 for trigger in jump_triggers(bracket))
        if does_jump or has_tabulated_coefficient(bracket.content):
            flux, text = Term(len(unknowns), (0,)), texts[row]
            term, value = _solved(bracket.content, flux, text)
            solved[term], derivative = value, flux.derivative(0).symbol
            residuals, texts = [*residuals, bracket.content - flux.symbol], [*texts, text]
            unknowns.append(next(names))
        residuals = [residual.xreplace({bracket: derivative}) for residual in residuals]
    for text, residual in zip(texts, residuals):
        if any(t.unknown == s.unknown and t.orders > s.orders for t in terms_in([residual]) for s in solved):
            raise InputError(
                f"equation `{text:.70}`: a derivative that jumps is differentiated outside its bracket; "
                "gather the highest derivatives in one bracket, as in (k*u')'"
            )
    if not solved:
        return scope, tuple(replace(each, conservative=None) for each in equations), conditions
    equations = tuple(Relation(text, residual) for text, residual in zip(texts, residuals))
    return replace(scope, unknowns=unknowns), equations, tuple(_in_fluxes(each, solved) for each in conditions)


def _innermost(residuals: list[sympy.Expr]) -> tuple[int, Divergence] | None:
    nodes = ((row, node) for row, residual in enumerate(residuals) for node in sympy.postorder_traversal(residual))
    return next(((row, node) for row, node in nodes if isinstance(node, Divergence)), None)


def _solved(content: sympy.Expr, flux: Term, text: str) -> tuple[Term, sympy.Expr | None]:
    """The bracket's highest derivative, and its value in terms of the flux if it is linear in that."""
    term = max(terms_in([content]), key=lambda each: (each.orders, each.unknown))
    if term.orders == (0,):
        raise InputError(
            f"equation `{text:.70}`: a coefficient jumps inside a derivative, so the unknown beside it would jump; "
            "solve for the whole bracket, as q in q' = f with u = q/k"
        )
    factor = content.diff(term.symbol)
    return term, None if factor.has(term.symbol) else (
        flux.symbol - content.xreplace({term.symbol: sympy.S.Zero})
    ) / factor


def _in_fluxes(condition: Relation, solved: dict[Term, sympy.Expr]) -> Relation:
    """Each derivative that is no longer part of the state, in terms of those that are."""
    replacements = {}
    for term in (term for term in condition.terms if term.at):
        assert term.at
        value = _of_state(term.moved(None), solved).xreplace({variable_symbol(0): sympy.Float(term.at.position)})
        replacements[term.symbol] = value.xreplace({t.symbol: t.moved(term.at).symbol for t in terms_in([value])})
    return replace(condition, residual=condition.residual.xreplace(replacements))


def _of_state(term: Term, solved: dict[Term, sympy.Expr]) -> sympy.Expr:
    lower = next((each for each in solved if each.unknown == term.unknown and each.orders <= term.orders), None)
    if lower is None or (value := solved[lower]) is None:
        return term.symbol
    for _ in range(term.orders[0] - lower.orders[0]):
        value = total_derivative(value, 0)
    rest = {each: other for each, other in solved.items() if each != lower}
    return value.xreplace({each.symbol: _of_state(each, rest) for each in terms_in([value])})
