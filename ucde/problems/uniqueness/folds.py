"""One equation D(t, u) u' = N(t, u) that starts where D changes its sign with u, as u u' = t does from zero.

Its solutions are the orbits of the field (D, N) that are graphs over t, and that field is smooth at the start.
"""

from ucde.errors import NOT_UNIQUE, SolveError
from ucde.problems.functions import Switch
from ucde.problems.scalars import FLOATS
from ucde.problems.uniqueness.start import Start


def refuse_fold(start: Start) -> None:
    """A `guess` would choose among the solutions."""
    problem = start.problem
    if len(start.terms) != 1 or problem.guess or start.highest[0].has(Switch):
        return
    if not start.vanishing(start.denominators):
        return
    counts = [_solutions_leaving(start, reach) for reach in start.reaches]
    seen = f"the factor of {problem.describe_term(start.terms[0].derivative(0))} changes its sign with "
    seen += f"{problem.unknowns[0]} at {start.describe(start.time)}"
    if 0 in counts:
        raise SolveError(f"no solution meets the conditions: {seen}, and none goes on from there; change them")
    if 2 in counts:
        raise SolveError(f"{NOT_UNIQUE}: {seen}, and two solutions leave from there; start slightly off that value")


def _solutions_leaving(start: Start, reach: float) -> int | None:
    """0, or 2 for two or more. None where the field's value and linearisation do not tell."""
    (t,), u = start.problem.variable_symbols, start.terms[0].symbol
    numerator, denominator = start.highest[0].as_numer_denom()
    point = start.point(start.time, FLOATS)
    n, n_t, n_u = (FLOATS.value(part, point) for part in (numerator, numerator.diff(t), numerator.diff(u)))
    d, d_t, d_u = (FLOATS.value(part, point) for part in (denominator, denominator.diff(t), denominator.diff(u)))
    if d != 0 or not abs(d_u) > 0:
        return None
    if abs(n) > 0:  # the orbit is a parabola, which opens to one side
        return 2 if n * d_u * reach > 0 else 0
    # A slope m of a solution meets m (D_t + D_u m) = N_t + N_u m.
    discriminant = (d_t - n_u) ** 2 + 4 * d_u * n_t
    if n != 0 or d_t * n_u == d_u * n_t or not abs(discriminant) > 0:
        return None
    return 2 if discriminant > 0 else 0
