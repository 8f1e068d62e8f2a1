"""Whether a solution stays where a root vanishes, as t² does under u' = 2t + sqrt(|u - t²|).

No step of finite order stays on a curve exactly. So the step's end is moved back onto the set where the root's argument
vanishes, then where its rate does too, and so on. The set holds a solution if the next rate is zero there unasked.
"""

import sympy

from ucde.problems.functions import absolute, maximum
from ucde.problems.scalars import FLOATS, PRECISE, Values
from ucde.problems.symbols import terms_in
from ucde.problems.uniqueness.start import Start

MOST_RATES = 4  # their formulas swell
NEWTON_STEPS = 8  # each doubles the digits, from those of a squared step to all


def on_invariant_set(start: Start, root: sympy.Expr, near: Values) -> Values | None:
    """A point beside `near` that a solution from the start reaches with the root at zero, if one was found."""
    constraints = [_smooth_core(root)]
    at_start = start.point(start.time, FLOATS)
    for _ in range(MOST_RATES):
        if (point := _projected(constraints, near)) is None:
            return None
        rate = _rate(start, constraints[-1]).xreplace({root: sympy.S.Zero})
        if FLOATS.value(rate, at_start) != 0:
            return None
        if PRECISE.value(rate, point) == 0:
            return point
        constraints.append(rate)
    return None


def _smooth_core(root: sympy.Expr) -> sympy.Expr:
    """Without the magnitudes, ramps and powers around it, which have no slope to follow at zero."""
    if isinstance(root, absolute) or (root.is_Pow and root.exp.is_positive):
        return _smooth_core(root.args[0])
    if isinstance(root, maximum) and sympy.S.Zero in root.args:
        return _smooth_core(root.trigger)
    return root


def _rate(start: Start, expression: sympy.Expr) -> sympy.Expr:
    (variable,) = start.problem.variable_symbols
    symbols = [term.symbol for term in terms_in([expression])]
    return expression.diff(variable) + sympy.Add(*(expression.diff(y) * start.slopes[y] for y in symbols))


def _projected(constraints: list[sympy.Expr], near: Values) -> Values | None:
    """By Newton's method, with the shortest steps."""
    library, point = PRECISE.library, dict(near)
    symbols = [term.symbol for term in terms_in(constraints)]
    slopes = [[constraint.diff(symbol) for symbol in symbols] for constraint in constraints]
    for _ in range(NEWTON_STEPS):
        values = [PRECISE.value(constraint, point) for constraint in constraints]
        if not any(values):
            return point
        jacobian = library.matrix([[PRECISE.value(slope, point) for slope in row] for row in slopes])
        if not all(map(library.isfinite, [*values, *jacobian])):
            return None
        try:
            step = jacobian.T * library.lu_solve(jacobian * jacobian.T, values)
        except (ZeroDivisionError, TypeError):  # mpmath's two ways of meeting a singular matrix
            return None
        point |= {symbol: point[symbol] - change for symbol, change in zip(symbols, step)}
    return None
