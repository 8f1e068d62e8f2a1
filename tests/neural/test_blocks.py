import numpy as np
import pytest

import ucde

WAVES = np.pi * np.arange(1, 2000)
RATES = WAVES**2 / 20


def wall(times, outside, sign=1):
    table = {"of": ["t"], "values": {"t": sign * times, "T_out": outside}}
    return {
        "unknowns": ["T"],
        "domain": {"t": sorted([0, sign * times[-1]]), "x": [0, 1]},
        "tables": {"T_out": table},
        "equations": [f"{sign}*T_t = T_xx/20"],
        "conditions": ["T(x=0) = T_out(t)", "T(x=1) = 20", "T(t=0) = T_out(0)*(1 - x) + 20*x"],
    }


def series_solution(times, outside, points):
    """Each sine lags behind the slope of the outside temperature."""
    slopes, values = np.diff(outside) / np.diff(times), []
    for t, x in points:
        lags = np.diff(np.exp(-np.outer(RATES, np.maximum(t - times, 0))), axis=1) @ slopes / RATES
        values.append(np.interp(t, times, outside) * (1 - x) + 20 * x - 2 * lags / WAVES @ np.sin(WAVES * x))
    return np.array(values)


def weather(rows, jitter=0.0):
    rng = np.random.default_rng(rows)
    times = np.r_[0, np.cumsum(1 + jitter * rng.uniform(-1, 1, rows))]
    return times, 5 + 6 * np.sin(times / 4) + rng.normal(0, 1.5, rows + 1)


@pytest.mark.parametrize(("jitter", "sign"), [(0, 1), (0.5, 1), (0, -1)])
def test_a_long_table_is_marched_in_blocks_and_the_band_holds(jitter, sign, tmp_path):
    times, outside = weather(40, jitter)
    ucde.train(wall(times, outside, sign), tolerance=1e-4).save(tmp_path / "wall.npz")
    posterior, points = ucde.load(tmp_path / "wall.npz"), np.random.default_rng(0).random((150, 2)) * [times[-1], 1]
    found, truth = posterior.predict(points * [sign, 1]), series_solution(times, outside, points)
    errors = found["mean"] - truth
    assert len(posterior.band.first.solution.fields) < 30
    assert np.linalg.norm(errors) < 1e-4 * np.linalg.norm(truth)
    assert np.mean(abs(errors) < 1.96 * found["std"]) > 0.95
    assert np.linalg.norm(found["std"]) < 5 * np.linalg.norm(errors)


def test_the_error_is_carried_on_past_a_march_in_blocks():
    times, outside = weather(40)
    source = wall(times, outside) | {"domain": {"t": [0, 37], "x": [0, 1]}, "extrapolate": {"t": [0, 40]}}
    points = np.array([[37.5, 0.1], [39.5, 0.3]])
    found = ucde.train(source, tolerance=1e-4).predict(points)
    errors = abs(found["mean"] - series_solution(times, outside, points))
    assert ((errors < 1.96 * found["std"]) & (found["std"] < 5 * errors)).all()
