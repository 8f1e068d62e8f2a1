"""Solutions that pass through a point from which others branch, as that of u' = sqrt(|u|) does from -1."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import sympy

from ucde.problems.compiled import evaluate
from ucde.problems.functions import absolute
from ucde.problems.problem import Problem
from ucde.problems.symbols import terms_in
from ucde.problems.uniqueness.branching import refuse_branching
from ucde.problems.uniqueness.start import Start, starts_of

Mean = Callable[[np.ndarray], np.ndarray]  # from (points, 1) to (points, unknowns)

POINTS = 401
NOISE = 1e-9  # of a root's largest argument: a smaller one has no sign
MOST_PASSAGES = 4  # an oscillation repeats itself
DIGITS = 14  # to which a polynomial's zero is the number that was typed


def refuse_branching_on_the_way(problem: Problem, mean: Mean) -> None:
    """For first-order equations, where a polynomial in one unknown changes sign under an even root."""
    if problem.start is None or problem.priors or np.any(problem.orders != 1):
        return
    for start in starts_of(problem):
        for root in start.roots:
            is_even = isinstance(root, absolute) or (root.is_Pow and root.exp.is_even)
            if is_even and len(terms_in([root])) == 1 and not root.has(*problem.variable_symbols):
                for reach in start.reaches:
                    _check_passages(start, root.args[0], reach, mean)


def _check_passages(start: Start, argument: sympy.Expr, reach: float, mean: Mean) -> None:
    problem, (term,) = start.problem, terms_in([argument])
    argument = argument.xreplace(dict(zip(problem.parameter_symbols, map(sympy.Float, problem.parameters.values()))))
    times = np.linspace(start.time, start.time + reach, POINTS)
    states = mean(times[:, None])
    values = evaluate([argument], [term.symbol], [states[:, term.unknown]])[:, 0]
    signed = np.flatnonzero(np.abs(values) > NOISE * np.abs(values).max())
    passages = np.flatnonzero(np.diff(np.sign(values[signed])))[:MOST_PASSAGES]
    if not len(passages) or not argument.is_polynomial(term.symbol):
        return
    zeros = np.roots([float(factor) for factor in sympy.Poly(argument, term.symbol).all_coeffs()]).real
    for index in (signed[passages] + signed[passages + 1]) // 2:
        state = states[index].tolist()
        zero = zeros[np.abs(zeros - state[term.unknown]).argmin()]
        state[term.unknown] = float(f"{zero:.{DIGITS}g}")
        time = float(times[index])
        refuse_branching(replace(start, time=time, reaches=[times[-1] - time], passing=state))
