"""Mass that a stationary process cannot foresee: a peak seen only from its flank, or a singular end."""

import numpy as np
from scipy.spatial.distance import cdist

from ucde.quadrature.fitting import Fitter
from ucde.quadrature.kernels import LADDER
from ucde.quadrature.measure import Array, Measure
from ucde.quadrature.process import Sample
from ucde.quadrature.rule import Values, effective_count

LEAST_RISE = 0.7  # in the logarithm: a summit lower than twice the best node is no surprise


def log_heights(values: Values) -> Array:
    """The logarithm of each value's distance from the baseline, upwards or downwards as the extreme lies."""
    if values.logarithmic:
        return values.raw
    scaled, _ = values.scaled()
    middle = np.median(scaled)
    heights = scaled if scaled.max() - middle >= middle - scaled.min() else -scaled
    with np.errstate(divide="ignore"):
        return np.log(heights - heights.min())


def carriers(measure: Measure, values: Values) -> float:
    """How many nodes carry the weighted integrand's departure from its median."""
    scaled, _ = values.scaled()
    log_density = measure.log_density(values.nodes)
    return effective_count(np.abs(scaled - np.median(scaled)) * np.exp(log_density - log_density.max()))


def higher_ground(measure: Measure, values: Values, rng: np.random.Generator) -> Array | None:
    """Where the weighted integrand is likely to be far above every node, if few nodes carry it and there is such a place.

    A peak's logarithm is informative long after the peak itself has vanished, so a process on the logarithm leads there.
    """
    dimension = measure.dimension
    if carriers(measure, values) > max(3, 0.1 * len(values)):
        return None
    logs = log_heights(values) + measure.log_density(values.nodes)
    order = np.argsort(-logs)[: min(np.isfinite(logs).sum(), 4 + 10 * dimension)]
    if not len(order) or not len(measure.inside(values.nodes[order[:1]])):
        return None
    nodes, logs = values.nodes[order], logs[order] - logs[order[0]]
    if len(order) < dimension + 3 or logs[-1] == 0:
        return _beside(measure, values.nodes, order[0], rng) if (logs > -LEAST_RISE).sum() < 3 else None
    process = Fitter(LADDER[-3:]).fit(Sample(measure, nodes, logs / -logs[-1]))[0].process
    summit, reach = nodes[0], np.abs(nodes - nodes[0]).max(axis=0)
    for shrink in 0.6 ** np.arange(14):  # a random search that closes in
        pool = np.vstack([summit, _within_limits(measure, summit, shrink * reach, rng)])
        heights = process.mean(pool) * -logs[-1]
        summit = pool[heights.argmax()]
    return summit if heights.max() > LEAST_RISE else None


def _within_limits(measure: Measure, centre: Array, spread: Array, rng: np.random.Generator) -> Array:
    """Normal draws, each at most nine tenths of the way to a limit."""
    draws = centre + spread * rng.standard_normal((30 * measure.dimension, measure.dimension))
    return np.clip(draws, 0.9 * measure.low + 0.1 * centre, 0.9 * measure.high + 0.1 * centre)


def _beside(measure: Measure, nodes: Array, best: int, rng: np.random.Generator) -> Array:
    """The least explored point among those that are nearer to the best node than to any other."""
    gaps = np.sort(cdist(nodes[[best]] / measure.span, nodes / measure.span)[0])[1 : 2 * measure.dimension + 1]
    spreads = gaps[[0, -1]] / (2 * np.sqrt(measure.dimension))
    pool = np.vstack([_within_limits(measure, nodes[best], spread * measure.span, rng) for spread in spreads])
    distances = cdist(pool / measure.span, nodes / measure.span)
    return pool[np.where(distances.argmin(axis=1) == best, distances[:, best], -distances[:, best]).argmax()]


def singular_mass(distances: Array, values: Array) -> float:
    """The mass that a power law a + c·x⁻ᵖ through the four nodes nearest to an end adds before the first of them."""
    nearest = np.argsort(distances)[:4]
    x, drops = distances[nearest], -np.diff(values[nearest])
    if len(x) < 4 or x[0] <= 0 or not (drops[:-1] * np.sign(drops[1:]) > 0).all():
        return 0.0
    powers = np.arange(-0.295, 1.01, 0.01)
    law = -np.diff((x / x[0]) ** -powers[:, None], axis=1)
    # Both triples must be as steep as the law, which a smooth function that turns near the end is not.
    steep = (np.abs(drops[:-1]) >= np.abs(drops[1:]) * law[:, :-1] / law[:, 1:]).all(axis=1)
    if not steep[0]:
        return 0.0
    index = min(int(steep.sum()), len(powers) - 1)
    power = powers[index]
    return float(abs(drops[0] / law[index, 0] * x[0] * power / (1 - power))) if power < 1 else np.inf
