"""How far a fitted process's own variance can be believed."""

from collections.abc import Sequence

import numpy as np

from ucde.quadrature.kernels import LADDER
from ucde.quadrature.measure import Array
from ucde.quadrature.process import Process
from ucde.quadrature.rule import Estimate, effective_count

EDGES = 3.0
NODES_PER_CHOICE = 6.0  # the variance doubles at this many nodes for each hyperparameter
LONE_FEATURE = 6.0  # the variance added when one node holds all the surprise


def left_out_surprises(process: Process) -> Array:
    """Each value's squared error when predicted from all the others, over its predicted variance."""
    return process.coefficients**2 / np.abs(process.precision.diagonal()) / process.scale


def student_scale(process: Process) -> float:
    """The amplitude's posterior mean, under the prior 1/σ²."""
    return process.scale * process.freedom / max(process.freedom - 2, 1)


def inflation(process: Process) -> float:
    """A factor on the variance, for four ways in which a fit flatters itself.

    A kernel and lengths chosen on few nodes fit those nodes too well. When a few nodes hold all the surprise, as at a
    jump, the amplitude rests on those few values, however many there are. And when the later nodes surprise more than
    the earlier, finer scales are rougher still. Lastly, a product of rough kernels expects edges that run along the
    axes and on through the whole domain, which real edges seldom do.
    """
    count, dimension = process.nodes.shape
    overfitting = 1 + NODES_PER_CHOICE * (dimension + 2) / count
    concentration = 1 + LONE_FEATURE / max(effective_count(left_out_surprises(process)), 1)
    trend = max(np.mean(process.residuals[-max(count // 3, 1) :] ** 2) / process.scale, 1)
    edges = EDGES if dimension > 1 and process.kernel in LADDER[:2] else 1
    return float(overfitting * concentration * trend * edges)


def past_overconfidence(history: Sequence[tuple[int, Estimate]]) -> float:
    """A factor on the latest deviation: by how many of their own deviations the recent estimates missed the latest.

    This catches a bias that shrinks more slowly than the deviation. The cap is for a feature that has just been
    found, which makes the earlier estimates absurd and is in the latest fit already.
    """
    count, latest = history[-1]
    recent = [estimate.in_unit(latest.log_unit) for nodes, estimate in history[:-1] if 3 * nodes >= count]
    misses = [abs(mean - latest.mean) / std for mean, std in recent if 0 < std < np.inf]
    return float(np.clip(1.5 * max(misses, default=0), 1, 3))
