"""Pulses found by sampling alone, so that the reference does not share every blind spot of the solvers' finder."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.ndimage import median_filter

from ucde.marginals import Array

MAX_PROBES = 2**17
TOWARDS_ENDS = np.geomspace(1e-12, 1e-5, 60)  # shares of the range. Pulses gather where a problem starts or ends
WINDOW = 129  # probes. Their median follows slopes and steps, and cuts off a pulse
HEIGHT = 0.01  # of the slope's usual range: below it the median only rounds off a smooth peak
MAX_PULSES = 32  # more than this are an oscillation, which the steps will see


def probed_pulses(slope: Callable[[Array], Array], places: Array, count: int) -> list[Array]:
    """The start, peak and end of each pulse in `slope`, which gives (components, times). `places` include both ends."""
    low, high = places.min(), places.max()
    even = np.linspace(low, high, min(count, MAX_PROBES))
    near = places[:, None] + (high - low) * np.r_[-TOWARDS_ENDS, TOWARDS_ENDS]
    times = np.union1d(even[1:-1], near[(low < near) & (near < high)])
    excess = np.zeros(len(times))
    for values in np.nan_to_num(slope(times), posinf=0, neginf=0):
        usual = np.ptp(np.quantile(values[:: WINDOW // 2], [0.01, 0.99])) + 1e-6 * np.abs(values).max()
        excess = np.fmax(excess, np.abs(values - median_filter(values, WINDOW, mode="nearest")) / usual)
    raised = np.flatnonzero(excess > HEIGHT)
    runs = np.split(raised, np.flatnonzero(np.diff(raised) > WINDOW) + 1) if len(raised) else []
    if len(runs) > MAX_PULSES:
        return []
    return [times.take([run[0] - 1, run[excess[run].argmax()], run[-1] + 1], mode="clip") for run in runs]
