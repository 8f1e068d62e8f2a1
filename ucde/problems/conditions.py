"""Whether a problem has the right conditions, in the right places."""

from collections import Counter
from dataclasses import replace

import numpy as np
import sympy
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from ucde.errors import InputError
from ucde.problems.complex_values import complex_names
from ucde.problems.divergence import Divergence, jump_triggers
from ucde.problems.functionals import Functional
from ucde.problems.problem import Problem, Relation
from ucde.problems.symbols import Place, Term, has_normals, normal_of_side, variable_symbol


def is_anchor(condition: Relation) -> bool:
    return bool(condition.residual.has(Functional))


def settle_conditions(problem: Problem) -> tuple[Relation, ...]:
    """The conditions with their places checked, and a PDE's periodic sides extended to the derivatives. No anchors."""
    conditions = [_settled(problem, c, number) for number, c in enumerate(problem.conditions, 1) if not is_anchor(c)]
    if not problem.is_ode:
        conditions += _implied_by_periodicity(problem, conditions)
    return tuple(conditions)


def _settled(problem: Problem, condition: Relation, number: int) -> Relation:
    where = f"condition {number}, `{condition.text:.70}`"
    example = f"{problem.unknowns[0]}({problem.describe_place(Place(0, problem.domain[0][0]))})"
    if not condition.terms or any(term.at is None for term in condition.terms):
        raise InputError(f"{where}: say where each unknown is taken, as in {example}")
    if condition.part is not None and len(condition.places) > 1:
        raise InputError(f"{where}: a condition that joins two sides holds on all of them; remove its `where`")
    if len(condition.places) == 1 and condition.places[0].is_named:
        return condition
    if len({place.axis for place in condition.places}) > 1 or condition.places[0].is_named:
        sides = " and ".join(map(problem.describe_place, condition.places))
        raise InputError(f"{where}: it joins the sides {sides}; a condition may join only opposite sides")
    axis = condition.places[0].axis
    ends, replacements = problem.domain[axis], {}
    for term in condition.terms:
        assert term.at is not None
        # A place such as pi/2 may have been typed with fewer digits than the domain's end.
        near = [end for end in ends if abs(end - term.at.position) <= 1e-9 * (ends[1] - ends[0])]
        if not near and not (problem.is_ode and ends[0] < term.at.position < ends[1]):
            raise InputError(
                f"{where}: {problem.describe_place(term.at)} is {'outside' if problem.is_ode else 'not a side of'} "
                f"the domain [{ends[0]:g}, {ends[1]:g}]; move the condition or change the domain"
            )
        replacements[term.symbol] = term.moved(Place(axis, near[0]) if near else term.at).symbol
    if len(condition.places) == 1:
        replacements |= normal_of_side(condition.places[0], problem.domain)
    settled = replace(condition, residual=condition.residual.xreplace(replacements))
    if has_normals(settled.residual, len(problem.variables)):
        raise InputError(f"{where}: the normal could be that of either side; write its value")
    if settled.part is not None:
        settled = replace(
            settled, part=settled.part.xreplace({variable_symbol(axis): sympy.Float(settled.places[0].position)})
        )
    if settled.residual.has(variable_symbol(axis)):
        if len(settled.places) > 1:
            raise InputError(f"{where}: {problem.variables[axis]} could be either place; write its value")
        position = sympy.Float(settled.places[0].position)
        settled = replace(settled, residual=settled.residual.xreplace({variable_symbol(axis): position}))
    if not settled.terms:
        raise InputError(f"{where}: no unknown is left in it; check its terms")
    return settled


def _implied_by_periodicity(problem: Problem, conditions: list[Relation]) -> list[Relation]:
    implied = []
    for condition in conditions:
        if len(condition.terms) != 2 or len(condition.places) != 2:
            continue
        first, second = condition.terms
        axis, unknown = condition.places[0].axis, first.unknown
        difference = first.symbol - second.symbol
        if (
            first.moved(None) != second.moved(None)
            or any(first.orders)
            or condition.residual not in (difference, -difference)
        ):
            continue
        given = [c for c in conditions if c.places[0].axis == axis and any(t.unknown == unknown for t in c.terms)]
        present = {term.orders[axis] for c in given for term in c.terms}
        missing = [order for order in range(problem.orders[unknown, axis]) if order not in present]
        for order in missing[: max(problem.orders[unknown, axis] - len(given), 0)]:
            if any(each.axis == axis for equation in problem.equations for each in _brackets(equation)):
                raise InputError(
                    f"condition `{condition.text:.70}`: a coefficient jumps inside a derivative, so the slope need "
                    "not be periodic; join the fluxes too, as in q(x=0) = q(x=1) with the definition q: k*u_x"
                )
            left, right = first.derivative(axis, order), second.derivative(axis, order)
            text = f"{problem.describe_term(left)} = {problem.describe_term(right)}"
            implied.append(Relation(text, left.symbol - right.symbol))
    return implied


def _brackets(equation: Relation) -> list[Divergence]:
    """Those that jump along the axis of their derivative."""
    brackets = () if equation.conservative is None else equation.conservative.atoms(Divergence)
    return [each for each in brackets if any(step.has(variable_symbol(each.axis)) for step in jump_triggers(each))]


def structural_order(problem: Problem, axis: int) -> int:
    """How many conditions an axis takes: the largest sum of orders over pairings of equations with unknowns."""
    highest: dict[tuple[int, int], int] = {}
    for row, equation in enumerate(problem.equations):
        for term in equation.terms:
            highest[row, term.unknown] = max(highest.get((row, term.unknown), 0), term.orders[axis])
    size, orders = len(problem.unknowns), problem.orders[:, axis].tolist()
    if [highest.get((i, i)) for i in range(size)] == orders:  # as usually written, and no pairing can do better
        return sum(orders)
    return sum(highest[pair] for pair in enumerate(pairing(highest, size)))


def pairing(highest: dict[tuple[int, int], int], size: int) -> list[int]:
    """The unknown that each equation determines, given the highest order of each (equation, unknown) that occurs."""
    places = np.array(list(highest), dtype=np.int32).reshape(-1, 2).T
    weights = csr_array((np.array(list(highest.values())) + 1, places), (size, size))
    try:
        return min_weight_full_bipartite_matching(weights, maximize=True)[1].tolist()
    except ValueError:
        raise InputError("equations: they cannot determine every unknown; look for a repeated equation") from None


def is_whole(problem: Problem, axis: int) -> bool:
    """Whether the shape leaves both its sides, and each of their conditions holds on all of a side."""
    return axis not in problem.shaped and all(condition.part is None for condition in problem.conditions_on(axis))


def check_conditions(problem: Problem) -> None:
    """On the axes whose sides are whole."""
    for axis in (axis for axis in range(len(problem.variables)) if is_whole(problem, axis)):
        given = problem.conditions_on(axis)
        check_repeats(problem, given)
        most = int(problem.orders[:, axis].sum())
        fewest = most if problem.is_ode else structural_order(problem, axis)
        if problem.is_ode and structural_order(problem, axis) < most:
            raise InputError(
                "equations: they tie together values that are also differentiated, so the conditions cannot be "
                "chosen freely; differentiate that equation, or eliminate an unknown"
            )
        if not fewest <= len(given) <= most:
            raise InputError(_miscount(problem, axis, fewest if len(given) < fewest else most))
        for condition in given:
            for term in condition.terms:
                order = problem.orders[term.unknown, axis]
                if problem.is_ode and term.orders[axis] >= order:
                    raise InputError(
                        f"condition `{condition.text:.70}`: the equations already fix {problem.describe_term(term)}; "
                        "give a condition on a lower derivative"
                    )


def check_repeats(problem: Problem, given: tuple[Relation, ...]) -> None:
    """More conditions on a set of terms than there are terms must repeat or contradict each other."""
    for terms, count in Counter(condition.terms for condition in given).items():
        if count > len(terms):
            texts = " and ".join(f"`{condition.text:.50}`" for condition in given if condition.terms == terms)
            assert terms[0].at is not None
            place = problem.describe_place(terms[0].at)
            raise InputError(f"conditions: {texts} repeat or contradict each other at {place}; keep one")


def _miscount(problem: Problem, axis: int, needed: int) -> str:
    given, name = [each for each in problem.conditions_on(axis) if not each.is_added], problem.variables[axis]
    needed -= len(problem.conditions_on(axis)) - len(given)
    sides = [Place(axis, end) for end in problem.domain[axis]]
    counts = [sum(side in condition.places for condition in given) for side in sides]
    cause = f"conditions: the equations need {needed}{'' if problem.is_ode else f' in {name}'} and {len(given)} given"
    if complex_names(problem.unknowns):
        cause += ", where a complex one counts as two"
    if problem.is_ode and problem.numbers and len(given) < needed:
        example = f"integral({problem.shown[0]}^2) = 1"
        return f"{cause}; each number under `solve_for` takes one more, such as `{example}` for an eigenvalue"
    if len(given) > needed:
        crowded = sides[0] if counts[0] > counts[1] else sides[1]
        if problem.is_ode:
            return f"{cause}; remove {len(given) - needed}, or check the orders: in single quotes YAML reads '' as '"
        return f"{cause}; remove {len(given) - needed} on {problem.describe_place(crowded)}"
    # Time runs from its low end, and comes first; other axes take conditions at both ends.
    evolves = (problem.is_ode or name in ("t", "time") or problem.orders[:, axis].max() == 1) and not counts[1]
    side = sides[0] if evolves or counts[0] <= counts[1] else sides[1]
    if problem.is_ode and given and problem.start is not None:
        side = Place(0, problem.start)
    zero = (0,) * len(problem.variables)
    wanted = [
        Term(unknown, zero, side).derivative(axis, order)
        for order in range(problem.orders[:, axis].max())
        for unknown in range(len(problem.unknowns))
        if order < problem.orders[unknown, axis]
    ]
    stated = {term for condition in given for term in condition.terms}
    example = problem.describe_term(next((term for term in wanted if term not in stated), wanted[0]))
    place = f"{'at' if problem.is_ode else 'on the side'} {problem.describe_place(side)}"
    if not given and not evolves:
        place += f" and {problem.describe_place(sides[1])}"
    return f"{cause}; add what is missing {place}, such as `{example} = 0`"
