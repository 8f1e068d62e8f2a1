"""Mass that a stationary process cannot foresee: a peak seen only from its flank, a step, or a singular end."""

import numpy as np
from scipy.spatial.distance import cdist

from ucde.quadrature.fitting import Fitter
from ucde.quadrature.kernels import LADDER
from ucde.quadrature.measure import Array, Measure
from ucde.quadrature.process import Sample
from ucde.quadrature.rule import Values, effective_count

LEAST_RISE = 0.7  # in the logarithm: a summit lower than twice the best node is no surprise
STEP = 10  # times the slope beside it
FLANK = 1.5  # the fall in the logarithm at which a node shows a peak's width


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


def peak_nodes(measure: Measure, values: Values, rng: np.random.Generator) -> tuple[Array, bool]:
    """Nodes for a peak: its summit if that is likely far above every node (True), or else its flanks.

    A peak's logarithm still slopes where the peak itself has vanished, so a process on the logarithm leads there.
    """
    dimension, nothing = measure.dimension, (values.nodes[:0], False)
    logs = log_heights(values) + measure.log_density(values.nodes)
    order = np.argsort(-logs)[: min(np.isfinite(logs).sum(), 4 + 10 * dimension)]
    if not len(order):
        return nothing
    nodes, logs = values.nodes[order], logs[order] - logs[order[0]]
    tallest = nodes[logs > -LEAST_RISE]
    if len(measure.inside(tallest)) < len(tallest):  # one is on a cut, and the high ground is the next piece's
        return nothing
    if len(order) < dimension + 3 or logs[-1] == 0:
        return (_beside(measure, values.nodes, order[0], rng)[None], True) if len(tallest) < 3 else nothing
    process = Fitter(LADDER[-3:]).fit(Sample(measure, nodes, logs / -logs[-1]))[0].process

    def height(x: Array) -> Array:
        return process.mean(x) * -logs[-1]

    best = summit = nodes[0]
    reach = np.abs(nodes - best).max(axis=0)
    for shrink in 0.7 ** np.arange(24):  # a random search that closes in
        pool = np.vstack([summit, _within_limits(measure, best, summit + _steps(shrink * reach, rng))])
        summit = pool[height(pool).argmax()]
    if height(summit[None])[0] > LEAST_RISE:
        return summit[None], True
    if (logs > -2 * FLANK - dimension / 2).sum() > dimension + 1:
        return nothing
    directions = np.linalg.qr(rng.standard_normal((dimension, dimension)))[0]
    rays = np.vstack([directions, -directions])[:, None] * reach * 0.8 ** np.arange(40)[:, None]
    rays = _within_limits(measure, best, best + rays)
    flanks = np.array([ray[np.abs(height(ray) + FLANK + dimension / 4).argmin()] for ray in rays])
    return flanks[height(flanks) < -FLANK / 2], False


def _steps(spread: Array, rng: np.random.Generator) -> Array:
    return spread * rng.standard_normal((30 * len(spread), len(spread)))


def _within_limits(measure: Measure, start: Array, x: Array) -> Array:
    """At most nine tenths of the way from `start` to a limit."""
    return np.clip(x, 0.9 * measure.low + 0.1 * start, 0.9 * measure.high + 0.1 * start)


def _beside(measure: Measure, nodes: Array, best: int, rng: np.random.Generator) -> Array:
    """The least explored point among those that are nearer to the best node than to any other."""
    gaps = np.sort(cdist(nodes[[best]] / measure.span, nodes / measure.span)[0])[1 : 2 * measure.dimension + 1]
    spreads = gaps[[0, -1]] / (2 * np.sqrt(measure.dimension))
    steps = np.vstack([_steps(spread * measure.span, rng) for spread in spreads])
    pool = _within_limits(measure, nodes[best], nodes[best] + steps)
    distances = cdist(pool / measure.span, nodes / measure.span)
    return pool[np.where(distances.argmin(axis=1) == best, distances[:, best], -distances[:, best]).argmax()]


def principal_axes(measure: Measure, values: Values) -> Array | None:
    """The axes of a quadratic fitted to the highest logarithms, if there are enough of them."""
    dimension = measure.dimension
    rows, columns = np.triu_indices(dimension)
    terms, logs = 1 + dimension + len(rows), log_heights(values)
    order = np.argsort(-logs - measure.log_density(values.nodes))[: min(np.isfinite(logs).sum(), 2 * terms)]
    if len(order) < terms + 2:
        return None
    x = values.nodes[order] - values.nodes[order].mean(axis=0)
    x /= np.abs(x).max()
    design = np.column_stack([x[:, rows] * x[:, columns], x, np.ones(len(x))])
    curvature = np.zeros((dimension, dimension))
    curvature[rows, columns] = np.linalg.lstsq(design, logs[order] - logs[order[0]])[0][: len(rows)]
    return np.linalg.eigh(curvature + curvature.T)[1]


def has_step(x: Array, values: Array) -> bool:
    """Whether one gap between nodes on a line is far steeper than the two gaps on either side of it."""
    order = np.argsort(x)
    x, slopes = x[order], np.abs(np.diff(values[order]) / np.diff(x[order]))
    beyond = np.where([x[0] == 0, x[-1] == 1], 0, np.inf)  # an outermost gap is judged only where it ends at a cut
    padded = np.r_[0, beyond[0], slopes, beyond[1], 0]
    beside = np.max([padded[:-4], padded[1:-3], padded[3:-1], padded[4:]], axis=0)
    return bool(((slopes > STEP * beside) & (slopes * np.diff(x) > 1e-3 * np.ptp(values))).any())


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
