"""What stays continuous where a PDE's coefficients jump: the flux of each equation, and the derivatives below it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import sympy

from ucde.errors import InputError
from ucde.problems.divergence import Divergence, expanded, jump_triggers, outermost
from ucde.problems.functions import Switch
from ucde.problems.problem import Problem, Relation
from ucde.problems.symbols import Place, Term, normal_symbol, terms_in, total_derivative, variable_symbol

BESIDE = 1e-12  # of the largest coordinate: how far from an interface a step is read, to be on one side of it
Normal = Mapping[int, sympy.Expr]  # by axis, the components that are not zero


def with_materials(problem: Problem) -> Problem:
    """Only the brackets that jump in space are kept, and those are checked."""
    problem = replace(problem, equations=tuple(_checked(problem, equation) for equation in problem.equations))
    for axis in problem.space if problem.has_materials else ():
        continuity(problem, axis)
    return problem


def _checked(problem: Problem, equation: Relation) -> Relation:
    if equation.conservative is None:
        return equation
    space = {variable_symbol(axis) for axis in problem.space}
    fixed = {
        symbol for symbol, name in zip(problem.parameter_symbols, problem.parameters) if name not in problem.priors
    }

    def settled(bracket: Divergence) -> sympy.Expr:
        content = bracket.content.xreplace({inner: settled(inner) for inner in outermost(bracket.content)})
        triggers = jump_triggers(content)
        crossed = [trigger for trigger in triggers if total_derivative(expanded(trigger), bracket.axis) != 0]
        if any(not trigger.free_symbols <= space | fixed for trigger in crossed):
            raise _refusal(equation, "its place may depend only on space and on fixed parameters")
        if bracket.axis == problem.time and content.has(Divergence):
            raise _refusal(equation, "the derivative in time must stand inside the bracket")
        if bracket.axis == problem.time or not any(trigger.free_symbols & space for trigger in triggers):
            return total_derivative(content, bracket.axis)
        if content.has(Divergence) and len(space) > 1:
            raise _refusal(equation, "it may be differentiated twice only with one variable of space")
        return Divergence(content, bracket.axis)

    form = equation.conservative.xreplace({each: settled(each) for each in outermost(equation.conservative)})
    return replace(equation, conservative=form if form.has(Divergence) else None)


def _refusal(equation: Relation, rule: str) -> InputError:
    return InputError(f"equation `{equation.text:.70}`: a coefficient jumps inside a derivative, and {rule}")


@lru_cache(maxsize=64)
def continuity(problem: Problem, axis: int | None) -> tuple[Relation, ...]:
    """Across a plane along an axis, or with None across any surface. The normal points away from the higher place."""
    normal = {each: normal_symbol(each) for each in problem.space} if axis is None else {axis: sympy.S.One}
    highest = [0] * len(problem.unknowns)
    for term in problem.terms:
        highest[term.unknown] = max(highest[term.unknown], _order(term, normal))
    counts, continuous = list(highest), []
    for equation in problem.equations:
        for flux, lowest in _fluxes(problem, equation, normal, highest):
            continuous.append(flux)
            for unknown, order in lowest.items():
                counts[unknown] = min(counts[unknown], order)
    for unknown, count in enumerate(counts):
        derivative = Term(unknown, (0,) * len(problem.variables)).symbol
        for _ in range(count):
            continuous.append(derivative)
            derivative = sympy.Add(*(n * total_derivative(derivative, each) for each, n in normal.items()))
    return tuple(
        Relation("", _beside(problem, each, normal, -1) - _beside(problem, each, normal, 1)) for each in continuous
    )


def _order(term: Term, normal: Normal) -> int:
    return sum(term.orders[axis] for axis in normal)


def _fluxes(
    problem: Problem, equation: Relation, normal: Normal, highest: list[int]
) -> list[tuple[sympy.Expr, dict[int, int]]]:
    """The equation integrated across the surface. With each flux, the order from which it lets an unknown jump."""
    brackets = {each: sympy.Dummy() for each in outermost(equation.form) if each.axis in normal}
    form = expanded(equation.form.xreplace(brackets))
    leading = [term for term in terms_in([form]) if 0 < _order(term, normal) == highest[term.unknown]]
    # An unknown such as a component of Darcy's velocity is continuous across some surfaces only.
    is_uneven = any(problem.orders[term.unknown, axis] < highest[term.unknown] for term in leading for axis in normal)
    if not brackets and not is_uneven:
        return []
    parts = [(form.diff(mark), each.axis, expanded(each.content)) for each, mark in brackets.items()]
    for term in leading:
        axis = next(axis for axis in normal if term.orders[axis])
        parts.append((form.diff(term.symbol), axis, term.derivative(axis, -1).symbol))
    ratios = [sympy.cancel(factor / parts[0][0]) for factor, _, _ in parts]
    singular, crossed = [*brackets.values(), *(term.symbol for term in leading)], list(map(variable_symbol, normal))
    if any(ratio.has(*singular) or any(each.has(*crossed) for each in jump_triggers(ratio)) for ratio in ratios):
        raise _refusal(equation, "the flux is not clear; write all the highest derivatives as in (k*u_x)_x")
    total = sympy.Add(*(ratio * normal[axis] * content for ratio, (_, axis, content) in zip(ratios, parts)))
    fluxes, inner, depth = [(total, 1)], list(brackets), 1
    while inner := [each for bracket in inner for each in outermost(bracket.content)]:
        depth += 1
        fluxes += [(expanded(each.content), depth) for each in inner]
    return [(flux, _carried(flux, normal, highest, depth)) for flux, depth in fluxes]


def _carried(flux: sympy.Expr, normal: Normal, highest: list[int], depth: int) -> dict[int, int]:
    """The unknowns whose highest derivative comes from this flux, `depth` derivatives down, with their order in it."""
    orders = ((term.unknown, _order(term, normal)) for term in terms_in([flux]))
    return {unknown: order for unknown, order in orders if order + depth == highest[unknown]}


def _beside(problem: Problem, expression: sympy.Expr, normal: Normal, side: int) -> sympy.Expr:
    """Behind the surface for -1, and ahead of it for 1."""
    step = side * BESIDE * max(abs(end) for axis in normal for end in problem.domain[axis])
    moved = {variable_symbol(axis): variable_symbol(axis) + step * component for axis, component in normal.items()}
    steps = {switch: switch.xreplace(moved) for switch in expression.atoms(Switch) if switch.jump_triggers}
    place = Place(min(normal), float(side < 0))
    return expression.xreplace(steps).xreplace(
        {term.symbol: term.moved(place).symbol for term in terms_in([expression])}
    )
