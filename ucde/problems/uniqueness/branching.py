"""Starts from which solutions branch, as those of u' = sqrt(u) do from zero.

That takes a solution which stays where a root vanishes, and a deviation from it that feeds itself with a power below
one. Such a deviation grows from nothing in a finite time (Osgood's criterion).
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
import sympy

from ucde.errors import NOT_UNIQUE, SolveError
from ucde.problems.scalars import FLOATS, PRECISE, Scalar, Values
from ucde.problems.symbols import terms_in
from ucde.problems.uniqueness.invariant import on_invariant_set
from ucde.problems.uniqueness.start import Start

STEP = 1e-12  # of the domain: too short for any Lipschitz term to matter
LARGE, SMALL = 1e-100, 1e-200  # the deviations between which the power is measured
SUBLINEAR = 0.995  # u log(u), which does not branch, shows a power of 0.997 between those
MOST_SWEEPS = 16  # twice round an equation of the highest order
MOST_SEEDS = 32  # a large system repeats itself
MOST_CURVES = 4  # likewise
REST_POINTS = 33


def refuse_branching(start: Start) -> None:
    if not (roots := start.vanishing(start.roots)):
        return
    for reach in start.reaches:
        step = PRECISE.number(STEP * reach)
        for time in _times_at_rest(start, reach):
            for base in _bases(start, roots, start.stepped(time, step)):
                for seeds, sign in product(_seeds(roots, base), (1, -1)):
                    if _feeds_itself(start, base, step, seeds, sign):
                        raise SolveError(_message(start, time, seeds))


def _bases(start: Start, roots: list[sympy.Expr], stepped: Values) -> Iterator[Values]:
    """A step from the start, and the same on each curved solution along which a root stays zero."""
    yield stepped
    left = [root for root in roots if PRECISE.value(root, stepped) != 0]
    for root in left[:MOST_CURVES]:
        if (point := on_invariant_set(start, root, stepped)) is not None:
            yield point


def _message(start: Start, time: float, seeds: tuple[sympy.Symbol, ...]) -> str:
    names = " and ".join(map(start.problem.describe_term, terms_in(seeds)))
    where, remedy = ("near", "end the domain before it") if start.passing else ("at", "start slightly off that value")
    return (
        f"{NOT_UNIQUE}: solutions branch {where} {start.describe(time)}, where the equations have an infinite slope in "
        f"{names}; {remedy}"
    )


def _times_at_rest(start: Start, reach: float) -> Iterator[float]:
    """The start, and later times for as long as nothing has moved the state."""
    yield start.time
    if not any(slope.has(*start.problem.variable_symbols) for slope in start.highest):
        return
    for time in np.linspace(start.time, start.time + reach, REST_POINTS)[1:-1].tolist():
        point = start.point(time, FLOATS)
        if any(FLOATS.value(slope, point) != 0 for slope in start.slopes.values()):
            return
        yield time


def _seeds(roots: list[sympy.Expr], base: Values) -> list[tuple[sympy.Symbol, ...]]:
    """The components under each root that still vanishes: one by one, and all those of a kind together."""
    groups = [tuple(term.symbol for term in terms_in([root])) for root in roots if PRECISE.value(root, base) == 0]
    every = tuple(dict.fromkeys(symbol for group in groups for symbol in group))
    candidates = [*((symbol,) for symbol in every), *groups, every]
    return [seeds for seeds in dict.fromkeys(candidates) if seeds][:MOST_SEEDS]


def _feeds_itself(start: Start, base: Values, step: Scalar, seeds: tuple[sympy.Symbol, ...], sign: int) -> bool:
    responses = []
    for size in (LARGE, SMALL):
        response = _response(start, base, step, dict.fromkeys(seeds, PRECISE.number(sign * size)))
        responses.append([sign * response.get(seed, 0) for seed in seeds])
        if not all(value > 0 for value in responses[-1]):
            return False
    return all(small / large > (SMALL / LARGE) ** SUBLINEAR for large, small in zip(*responses))


def _response(start: Start, base: Values, step: Scalar, seeds: Values) -> Values:
    """What a lasting deviation adds to each component over the step, by Picard's iteration.

    A component that changes its sign on the way is being pulled back, and is held at the base from then on.
    """
    deviation = dict(seeds)
    held: set[sympy.Symbol] = set()
    at_base: dict[sympy.Symbol, Scalar] = {}
    for _ in range(min(2 * len(start.slopes), MOST_SWEEPS)):
        point = {**base, **{symbol: base[symbol] + change for symbol, change in deviation.items()}}
        response = {}
        for symbol in start.driven_by(deviation):
            if symbol not in at_base:
                slope = PRECISE.value(start.slopes[symbol], base)
                at_base[symbol] = slope if PRECISE.library.isfinite(slope) else 0  # as u/sqrt(|u|) is
            response[symbol] = step * (PRECISE.value(start.slopes[symbol], point) - at_base[symbol])
        updated = {symbol: response.get(symbol, 0) + seeds.get(symbol, 0) for symbol in response.keys() | seeds.keys()}
        held |= {symbol for symbol, change in deviation.items() if change * updated[symbol] < 0}
        if held & seeds.keys() or not all(map(PRECISE.library.isfinite, updated.values())):
            return {}
        deviation = {symbol: change for symbol, change in updated.items() if change and symbol not in held}
    return response
