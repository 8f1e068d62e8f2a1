"""Where to evaluate next."""

import numpy as np
from scipy.spatial.distance import cdist

from ucde.quadrature.kernels import LADDER
from ucde.quadrature.measure import Array, Measure
from ucde.quadrature.process import Process

EIGHTHS = np.arange(1, 8) / 8


def first_nodes(measure: Measure, budget: int, rng: np.random.Generator) -> Array:
    """A Latin hypercube, since lengths need values to be fitted to. Its jitter keeps oscillations from aliasing."""
    dimension = measure.dimension
    count = min(budget, max(12 + 4 * dimension, budget // 8) if dimension > 1 else 16)
    if measure.is_interval:
        levels = (np.arange(count) + rng.uniform(-0.06, 0.06, count)) / (count - 1)
        # Close to the ends, where mass can hide, but not on them, where the integrand may be singular.
        levels[[0, -1]] = 0.05 / budget, 1 - 0.05 / budget
        return rng.permutation(levels)[:, None]
    cells = rng.permuted(np.tile(np.arange(count), (dimension, 1)), axis=1).T
    widening = np.where(measure.bounded, 1, 1 + 0.8 / dimension)  # a normal's tails may hold most of the integral
    return widening * measure.quantile((cells + rng.uniform(0.3, 0.7, cells.shape)) / count)


def candidates(measure: Measure, nodes: Array, rng: np.random.Generator, wanted: int) -> Array:
    """On one axis the eighths of each gap, or its middle if gaps are many. On more, random points, half far out."""
    if measure.dimension == 1:
        low, high = max(measure.low[0], min(nodes.min(), 0) - 2), min(measure.high[0], max(nodes.max(), 0) + 2)
        edges = np.unique(np.append(nodes, [low, high]))
        shares = EIGHTHS if len(nodes) <= 200 else 0.5
        return measure.inside(np.unique(edges[:-1, None] + np.diff(edges)[:, None] * shares)[:, None])
    levels = rng.random((2, 300 + 2 * wanted, measure.dimension))
    outward = np.where(measure.bounded, np.sin(np.pi / 2 * levels[1]) ** 2, 2 * measure.quantile(levels[1]))
    return measure.inside(np.vstack([measure.quantile(levels[0]), outward]))


def spread_out(measure: Measure, nodes: Array, pool: Array, count: int) -> Array:
    """From the pool, each time the point farthest from all nodes, with the tails of a normal counting for less."""
    nodes, places = (np.where(measure.bounded, x, measure.cdf(x / 2)) for x in (nodes, pool))
    distance, chosen = cdist(places, nodes).min(axis=1), []
    for _ in range(count):
        chosen.append(distance.argmax())
        distance = np.minimum(distance, np.linalg.norm(places - places[chosen[-1]], axis=1))
    return pool[chosen]


def most_disputed(process: Process, pool: Array, count: int) -> Array:
    """From the pool, the points where a rough prior most disagrees with this one, over the most unexplored mass.

    Left to itself a smooth prior bridges the gap that holds a jump or a spike, and is never put to the test there.
    """
    measure = process.sample.measure
    rough = Process(process.sample, LADDER[0], np.maximum(process.lengths, measure.span)).at(pool)
    dispute, chosen = np.abs(rough.mean - process.mean(pool)) * np.exp(measure.log_density(pool)), []
    for _ in range(count):
        chosen.append(int((dispute * rough.variance).argmax()))
        rough.observe(chosen[-1])
        dispute[chosen] = -1
    return pool[chosen]


def most_informative(process: Process, pool: Array, count: int, given: Array) -> Array:
    """`given`, then each time the pool's point that shrinks the integral's variance most: by cov(f(x), Z)² / var f(x).

    Once that is lost in rounding, the remaining nodes fill the gaps, where only a wrong prior could hide anything.
    """
    pool = np.vstack([given, pool])
    prediction, chosen = process.at(pool), list[int]()
    covariance = prediction.covariance_with_integral()
    while len(chosen) < count:
        gain = covariance**2 / (prediction.variance + prediction.noise)
        gain[chosen] = 0
        best = len(chosen) if len(chosen) < len(given) else int(gain.argmax())
        if len(chosen) >= len(given) and gain[best] <= process.rounding / len(process.nodes):
            break
        share = covariance[best] / prediction.deviation(best)
        covariance = covariance - share * prediction.observe(best)
        chosen.append(best)
    taken = np.vstack([process.nodes, pool[chosen]])
    return np.vstack([pool[chosen], spread_out(process.sample.measure, taken, pool, count - len(chosen))])
