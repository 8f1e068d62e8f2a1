"""The sizes of the unknowns, found from the problem itself so that units never matter."""

from dataclasses import replace

import numpy as np

from ucde.errors import InputError
from ucde.neural.domain.sampling import placed
from ucde.neural.relations import Relations, compiled
from ucde.neural.window import Window
from ucde.problems.symbols import Term


def rms(values: np.ndarray) -> np.ndarray:
    """Along the last axis, without overflow or underflow."""
    peak = np.abs(values).max(axis=-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        return peak[..., 0] * np.sqrt(np.mean((values / np.where(peak > 0, peak, 1)) ** 2, axis=-1))


def lifted_terms(window: Window, relations: Relations, points: np.ndarray) -> np.ndarray:
    if not relations.terms[0].at:
        return window.lift(points, relations.terms)
    return np.concatenate([window.lift(placed(points, term.at), [term.moved(None)]) for term in relations.terms])


def natural_scales(window: Window, points: np.ndarray) -> np.ndarray:
    """How far each unknown must move from the lift to balance the relations that lead with it.

    An unknown that nothing drives yet is driven by the others once they move. One that nothing ever drives gets 0.
    """
    problem = window.problem
    if not window.plan.scaling:
        return np.ones(len(problem.unknowns))
    groups = [compiled(problem, problem.equations), *(compiled(problem, (c,)) for c in window.soft_conditions)]
    lifts = [lifted_terms(window, relations, points) for relations in groups]
    scales = np.zeros(len(problem.unknowns))
    for sweep in range(len(scales) + 1):
        moves = np.max([_moves(window, *pair, points, scales) for pair in zip(groups, lifts)], axis=0)
        updated = np.maximum(scales, moves) if sweep < 2 else np.where(scales > 0, scales, moves)
        if sweep and (updated.all() or np.array_equal(updated, scales)) or len(scales) == 1:
            return updated
        scales = updated
    return scales


def _moves(
    window: Window, relations: Relations, lift: np.ndarray, points: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    # Uneven shares keep the probes of different terms from cancelling.
    shares = 0.8 + 0.15 * np.sin(np.arange(len(lift)) + 1.0)
    probe = lift + (shares * relations.term_sizes(scales, window.length))[:, None]
    residuals, slopes = (np.nan_to_num(part, posinf=0, neginf=0) for part in relations.linearise(points, probe))
    count = len(scales)
    per_unit = relations.term_sizes(np.ones(count), window.length)[relations.columns]
    owners = relations.unknowns[relations.columns]
    pairs, pair_of = np.unique(relations.rows * count + owners, return_inverse=True)
    stiffness = np.zeros((len(pairs), len(points)))
    np.add.at(stiffness, pair_of, np.abs(slopes) * per_unit[:, None])
    orders = np.array([sum(term.orders) for term in relations.terms])[relations.columns]
    highest = np.zeros(count, dtype=int)
    np.maximum.at(highest, owners, orders)
    # An unknown with no condition of its own is there to let the others meet theirs.
    problem = window.problem
    conditioned = [term.unknown for condition in problem.conditions for term in condition.terms]
    leads = (orders == highest[owners]) | (~np.isin(owners, conditioned) & (problem.start is None))
    rows, unknowns = relations.rows[leads], owners[leads]
    # Point by point, as Newton's method would: an exponential's residual is vast just where its slope is.
    local = stiffness[pair_of[leads]]
    local = np.maximum(local, np.median(local, axis=1, keepdims=True))
    with np.errstate(all="ignore"):
        needed = rms(np.where(local > 0, residuals[rows] / local, residuals[rows] != 0))
    moves = np.full(count, np.inf)
    np.minimum.at(moves, unknowns, np.where(needed > 0, needed, np.inf))
    return np.where(np.isfinite(moves), moves, 0)


def rescaled(window: Window, scales: np.ndarray) -> Window:
    """The same function, with the factor moved between the scales and the last layer, if that is linear."""
    if not (window.network.has_linear_output and window.plan.scaling):
        return window
    weights = window.weights.clone()
    ratio = weights.new_tensor(np.divide(window.scales, scales, out=np.zeros_like(scales), where=scales > 0))
    for part in window.network.layers(weights)[-1]:
        part.mul_(ratio)
    return replace(window, scales=scales, weights=weights)


def measured(window: Window, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each unknown's size, and the size of the network's part in it."""
    stencil = window.stencil(points, window.value_terms)
    values = stencil.terms(window.network, window.network.layers(window.weights)).cpu().numpy()
    weights = np.sqrt(window.importance(points))
    sizes = window.problem.pooled(rms(weights * values))
    return sizes, np.maximum(rms(weights * (values - stencil.offset.cpu().numpy())), 1e-3 * sizes)


def strictest_sizes(window: Window, points: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """An ODE hands on its derivatives too, and over a short window the highest of them is the first to suffer."""
    orders = np.maximum(window.problem.orders[:, 0] - 1, 0)
    if not orders.any():
        return sizes
    highest = window.evaluate(points, [Term(unknown, (order,)) for unknown, order in enumerate(orders.tolist())])
    return np.minimum(sizes, np.maximum(rms(highest) * np.abs(window.length[0]) ** orders, window.scales))


def check_finite(window: Window, points: np.ndarray) -> None:
    problem = window.problem
    equations = compiled(problem, problem.equations)
    lift = lifted_terms(window, equations, points)
    if len(faults := np.argwhere(~np.isfinite(equations.linearise(points, lift)[0]))):
        row, column = faults[0]
        where = ", ".join(f"{name}={value:.6g}" for name, value in zip(problem.inputs, points[column]))
        remedy = "look for an overflow, a division by zero, or a root or logarithm of a negative number"
        raise InputError(
            f"equation {row + 1}, `{problem.equations[row].text:.70}`: it is not finite on the starting curve at "
            f"{where}; {remedy}" + ("" if problem.start is not None else ", or give a `guess` at which it is")
        )
