import subprocess
import sys

import numpy as np
import pytest

import ucde
from ucde.filters.solver import Solver
from ucde.problems.build import build_problem

FORCED = {
    "unknowns": ["u", "w"],
    "domain": {"t": [0, 3]},
    "parameters": {"k": 2.0, "a": 1.0, "on": 1.0},
    "equations": ["u'' + k^2*u = 0", "w' = u*heaviside(t - on)"],
    "conditions": ["u(0) = a", "u'(0) = 0", "w(0) = 0"],
}
PERIODIC = {**FORCED, "conditions": ["u(0) = a", "u'(0) = u(3) - cos(3*k)", "w(3) = 0"]}
POINTS = np.array([0.3, 1.2, 1.201, 2.9])
VARIANTS = [
    (FORCED, {}),
    (FORCED, {"linearization": "first"}),
    (FORCED, {"calibration": "local"}),
    (FORCED, {"calibration": "global", "linearization": "first"}),
    (FORCED, {"steps": 60}),
    (FORCED, {"scheme": "runge_kutta", "steps": 60, "calibration": "global"}),
    ({**FORCED, "equations": ["u'' + k^2*u = 0", "w' = 1 + heaviside(u)"]}, {"calibration": "local"}),
    (PERIODIC, {}),
    (PERIODIC, {"calibration": "global"}),
]


def test_a_prepared_solver_takes_new_parameters_everywhere():
    solver = Solver(build_problem(FORCED))
    for k, a, on in [(2.0, 1.0, 1.0), (0.5, -3.0, 1.0), (3.0, 2.0, 0.25)]:
        posterior, wave = solver(np.array([k, a, on])), a * np.cos(k * POINTS)
        gathered = a * (np.sin(k * np.maximum(POINTS, on)) - np.sin(k * on)) / k
        assert posterior.mean(POINTS) == pytest.approx(np.column_stack([wave, gathered]), abs=1e-5)
        assert posterior.mean(POINTS, derivative=1)[:, 0] == pytest.approx(-a * k * np.sin(k * POINTS), abs=1e-5)
        assert on in posterior.path.mesh


@pytest.mark.parametrize(("source", "settings"), VARIANTS)
def test_a_saved_posterior_predicts_the_same_and_samples_repeatably(source, settings, tmp_path):
    posterior = ucde.solve(source, **settings)
    posterior.save(tmp_path)
    loaded = ucde.load(tmp_path)
    before, after = posterior.marginals(POINTS[:, None]), loaded.marginals(POINTS[:, None])
    assert np.array_equal(after.mean, before.mean)
    assert after.std == pytest.approx(before.std, rel=0.02)
    assert np.array_equal(loaded.sample(POINTS, 3, seed=5), ucde.load(tmp_path).sample(POINTS, 3, seed=5))


@pytest.mark.parametrize(("source", "settings"), VARIANTS)
def test_samples_are_whole_paths_with_the_marginal_spread(source, settings):
    posterior = ucde.solve(source, **settings)
    found, draws = posterior.marginals(POINTS[:, None]), posterior.sample(POINTS, 1500, seed=3)
    assert draws.std(axis=0)[1:] == pytest.approx(found.std[1:], rel=0.1)
    assert np.all(np.abs(draws.mean(axis=0) - found.mean) <= 0.15 * found.std + 1e-14)
    assert np.corrcoef(draws[:, 1, 0], draws[:, 2, 0])[0, 1] > 0.95


@pytest.mark.parametrize("source", [FORCED, PERIODIC])
def test_the_band_is_zero_at_a_given_value_and_infinite_outside(source):
    posterior = ucde.solve(source)
    found = posterior.marginals(np.array([[0.0], [-0.01], [3.01]]))
    assert found.mean[0, 0] == pytest.approx(1, abs=1e-13)
    assert found.std[0, 0] == 0
    assert np.isinf(found.std[1:]).all()
    with pytest.raises(ucde.InputError, match="extrapolate"):
        posterior.sample([4.0])


def test_predicting_from_a_saved_run_loads_no_compiler(tmp_path):
    ucde.solve(FORCED).save(tmp_path)
    code = "import sys, ucde; ucde.load(sys.argv[1]).predict([1.0]); sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)


def test_the_observer_hears_each_measured_error():
    steps = []
    posterior = ucde.solve(FORCED, observer=steps.append)
    assert steps[-1].values["error"] == posterior.report.metrics["solve/error"] <= 1e-6
    assert posterior.report.metrics["time/solve"] > 0


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        (FORCED, {"order": 1}, "at least the equations' 2 derivatives"),
        (FORCED, {"order": 9}, "order"),
        (FORCED, {"scheme": "runge_kutta", "order": 4}, "orders 1, 2 and 3"),
        (PERIODIC, {"scheme": "runge_kutta"}, "several places"),
        ({**FORCED, "equations": ["u'' = -u", "exp(w') = 2"]}, {"linearization": "zeroth"}, "solved for their highest"),
        ("heat", {}, "use `train`"),
    ],
)
def test_settings_that_do_not_fit_are_refused(source, settings, message):
    with pytest.raises(ucde.InputError, match=message):
        ucde.solve(source, **settings)
