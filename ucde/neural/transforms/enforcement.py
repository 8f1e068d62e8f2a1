"""Which conditions the transform can make exact, and which are left to a penalty."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import sympy

from ucde.errors import InputError
from ucde.neural.domain.sampling import box_points
from ucde.neural.domain.space import time_axis
from ucde.neural.relations import compiled
from ucde.neural.scaling import lifted_terms
from ucde.neural.window import Enforcement, LinearCondition, whole_domain
from ucde.problems.functions import Switch
from ucde.problems.initial import initial_state, state_terms
from ucde.problems.problem import Problem, Relation
from ucde.problems.slopes import slope
from ucde.problems.symbols import Place

# The transform's cost triples with each axis: in the data if values are prescribed, and else in the network too.
ALL_EXACT, VALUES_EXACT = 4, 6  # variables


@dataclass(frozen=True)
class _Candidate:
    relation: Relation
    linear: LinearCondition


@lru_cache(maxsize=16)
def plan_enforcement(problem: Problem, transform: str, scaling: bool = True) -> Enforcement:
    if any(expression.has(Switch) for expression in problem.guess.values()):
        raise InputError("guess: it must be smooth; write it without abs, min, max or steps")
    candidates = [_Candidate(c, linear) for c in problem.conditions if (linear := _as_linear(problem, c))]
    if len(problem.variables) > ALL_EXACT:
        candidates = [candidate for candidate in candidates if _is_cheap(problem, candidate.linear)]
    plan = Enforcement(problem, transform, tuple(candidate.linear for candidate in candidates), (), scaling)
    if problem.start is not None and not problem.priors and len(candidates) < len(problem.conditions):
        start = Place(0, problem.start)
        values = zip(state_terms(problem), initial_state(problem))
        plan = replace(plan, linear=tuple(LinearCondition(((t.moved(start), 1.0),), sympy.Float(v)) for t, v in values))
        exact = problem.conditions
    else:
        if not problem.is_ode and not _all_hold(plan, candidates):
            candidates = _agreeing_at_corners(plan, candidates)
            plan = replace(plan, linear=tuple(candidate.linear for candidate in candidates))
        exact = tuple(candidate.relation for candidate in candidates)
    return replace(plan, soft=tuple(c for c in problem.conditions if transform == "penalty" or c not in exact))


def _is_cheap(problem: Problem, condition: LinearCondition) -> bool:
    (term, _), *others = condition.coefficients
    is_value = not others and not any(term.orders)
    return condition.axis == time_axis(problem) or (is_value and len(problem.variables) <= VALUES_EXACT)


def _as_linear(problem: Problem, condition: Relation) -> LinearCondition | None:
    """The condition, if it has constant coefficients, smooth data and no derivative along its side."""
    axis = condition.places[0].axis
    if problem.geometry and axis != problem.time:  # a line across a patch may leave its part of the shape
        return None
    named = zip(problem.parameter_symbols, problem.parameters.items())
    fixed = {symbol: sympy.Float(value) for symbol, (name, value) in named if name not in problem.priors}
    slopes = [sympy.sympify(slope(condition.residual, term.symbol).xreplace(fixed)) for term in condition.terms]
    switches = condition.residual.atoms(Switch)
    if not all(s.is_number for s in slopes) or any(s.free_symbols - set(problem.parameter_symbols) for s in switches):
        return None
    if not all(s.is_finite and s.is_real for s in slopes) or all(s.is_zero for s in slopes):
        raise InputError(f"condition `{condition.text:.70}`: it is empty or not finite for these parameters")
    # Transforms along different axes commute only if each keeps the unknowns apart.
    coupled = len({term.unknown for term in condition.terms}) > 1
    if not problem.is_ode and (coupled or any(sum(term.orders) > term.orders[axis] for term in condition.terms)):
        return None
    data = -condition.residual.xreplace({term.symbol: sympy.S.Zero for term in condition.terms})
    return LinearCondition(tuple((t, float(s)) for t, s in zip(condition.terms, slopes) if not s.is_zero), data)


def _agreeing_at_corners(plan: Enforcement, candidates: list[_Candidate]) -> list[_Candidate]:
    """No smooth function meets two conditions that disagree where their sides touch. Initial values give way first."""
    kept: list[_Candidate] = []
    for candidate in sorted(
        candidates, key=lambda c: (plan.problem.origin(c.linear.axis) is not None, c.linear.data != 0)
    ):
        if _all_hold(plan, [*kept, candidate]):
            kept.append(candidate)
    return kept


def _all_hold(plan: Enforcement, candidates: list[_Candidate]) -> bool:
    problem = plan.problem
    window = whole_domain(replace(plan, linear=tuple(candidate.linear for candidate in candidates)))
    points = box_points(window, 32, np.random.default_rng(0))
    values = window.lift(points, window.value_terms)
    if not np.isfinite(values).all():
        return False
    for candidate in candidates:
        relations = compiled(problem, (candidate.relation,))
        terms = lifted_terms(window, relations, points)
        residuals, slopes = relations.linearise(points, terms)
        if not np.all(
            np.abs(residuals) <= 1e-11 * relations.magnitudes(slopes, np.abs(values).max(axis=1), window.length)
        ):
            return False
    return True
