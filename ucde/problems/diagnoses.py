"""Failures that both solvers meet. A message says what was seen, and names a cause only where that follows."""

import numpy as np

from ucde.errors import NOT_UNIQUE
from ucde.problems.compiled import evaluate
from ucde.problems.functions import Switch
from ucde.problems.initial import explicit_form, state_terms
from ucde.problems.linearity import is_linear
from ucde.problems.problem import Problem
from ucde.problems.symbols import terms_in

# A blow-up as weak as s^(-1/5), at the distance s, grows this much while the steps shrink this much.
GROWTH, SHRINKING = 5.0, 1e4
LOOK_AHEAD = 8  # times that growth again: a flame's radius grows as if without bound, until it levels off


def singular_linearisation(problem: Problem) -> str:
    """A nonlinear problem may have one solution all the same, as u'' = u³ has between two zero slopes."""
    if is_linear((*problem.equations, *problem.conditions)):
        return (
            f"{NOT_UNIQUE}: there are many or none, or a change far below any tolerance alters it entirely; "
            "change a condition or a parameter"
        )
    return (
        "the equations are singular when linearised at the curve that was found, so they do not determine its error or "
        "show that it is unique; give a `guess`, or change a condition"
    )


def kinked_flux(problem: Problem) -> str:
    """A further remedy, if the equations differentiate a kink in an unknown and so jump at a place that moves."""
    switches = (
        switch for equation in problem.equations for flux in equation.fluxes for switch in flux.content.atoms(Switch)
    )
    if not terms_in(switches):
        return ""
    return "; or avoid the derivative of a kink, with `between: smooth` for a table or an unknown such as q = k(T)*T'"


def blow_up(
    problem: Problem, parameters: np.ndarray, position: float, place: str, steps: np.ndarray, states: np.ndarray
) -> str:
    """Empty unless an unknown grew as the steps shrank, and the equations would go on driving it, however large.

    `states` holds the `state_terms` after each of the `steps`.
    """
    longer = np.flatnonzero(np.abs(steps) > SHRINKING * np.abs(steps[-1:]))
    if not len(longer) or (highest := explicit_form(problem)) is None:
        return ""
    terms, first, last = state_terms(problem), states[longer[-1]], states[-1]
    is_growing = (np.abs(last) > GROWTH * np.abs(first)) & (first * last > 0)
    growing = [i for i, term in enumerate(terms) if is_growing[i] and term.orders == (0,)]
    if not growing:
        return ""
    with np.errstate(all="ignore"):
        ahead = last[:, None] * np.where(is_growing, last / first, 1)[:, None] ** np.arange(1, LOOK_AHEAD + 1)
    symbols = [*problem.variable_symbols, *problem.parameter_symbols, *(term.symbol for term in terms)]
    index = max(growing, key=lambda i: abs(last[i]))
    unknown = terms[index].unknown
    outwards = np.sign(last[index]) * np.sign(steps[-1]) ** problem.orders[unknown, 0]

    def drive(time: float, state: np.ndarray) -> np.ndarray:
        return outwards * evaluate([highest[unknown]], symbols, [time, *parameters, *state])

    # An unknown that has only just left zero grows many times over too, under a drive that does not.
    earlier = drive(position - steps[longer[-1] + 1 :].sum(), first)
    if np.all(drive(position, last) < GROWTH * np.abs(earlier)) or not np.all(drive(position, ahead) > 0):
        return ""
    return (
        f"the solution blows up near {place}: {problem.unknowns[unknown]} has reached "
        f"{last[index]:.1e}, and the equations drive it on; end the domain before that, or check the signs"
    )
