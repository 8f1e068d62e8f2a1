"""How far a fitted process's own variance can be believed."""

import numpy as np

from ucde.quadrature.measure import Array
from ucde.quadrature.process import Process
from ucde.quadrature.rule import effective_count

LONE_FEATURE = 6.0  # the variance added when one node holds all the surprise


def left_out_surprises(process: Process) -> Array:
    """Each value's squared error when predicted from all the others, over its predicted variance."""
    return process.coefficients**2 / np.abs(process.precision.diagonal()) / process.scale


def student_scale(process: Process) -> float:
    """The amplitude's posterior mean, under the prior 1/σ²."""
    return process.scale * process.freedom / max(process.freedom - 2, 1)


def inflation(process: Process) -> float:
    """A factor on the variance, for two signs that one amplitude does not describe the integrand.

    When a few nodes hold all the surprise, as at a jump, the amplitude rests on those few values, whatever
    the number of nodes. And when the later nodes surprise more than the earlier, finer scales are rougher still.
    """
    late = process.residuals[-max(len(process.nodes) // 3, 1) :]
    return (1 + LONE_FEATURE / max(effective_count(left_out_surprises(process)), 1)) * max(
        np.mean(late**2) / process.scale, 1
    )
