import numpy as np
import pytest
from scipy.integrate import solve_ivp

import ucde

FITZHUGH = {
    "unknowns": "u v",
    "domain": {"t": [0, 8]},
    "extrapolate": {"t": [0, 12]},
    "equations": ["u' = 3*(u - u^3/3 + v)", "v' = -(u - 0.2 + 0.2*v)/3"],
    "conditions": ["u(0) = -1", "v(0) = 1"],
}


def integrated(slope, start, t):
    return solve_ivp(lambda _, y: slope(*y), (0, t[-1]), start, "DOP853", t, rtol=1e-13, atol=1e-14).y.T


def coverage(belief, truth):
    return np.mean(np.abs(belief.mean - truth) <= 1.96 * belief.std + 1e-11, axis=0).min()


@pytest.mark.parametrize("options", [{}, {"tolerance": 1e-2}, {"optimizer": "lbfgs", "budget": 0.3}], ids=str)
def test_the_band_holds_inside_and_outside(options):
    posterior = ucde.train("lotka_volterra", **options)
    t = np.linspace(0, 9, 451)
    truth = integrated(lambda u, v: [u - u * v, u * v - v], [1.5, 1], t)
    for region in (t <= 6, t > 6):
        belief = posterior.marginals(t[region, None])
        assert coverage(belief, truth[region]) >= 0.95
        assert np.linalg.norm(belief.std) < 10 * np.linalg.norm(belief.mean - truth[region])
    assert ("missed the tolerance" in " ".join(posterior.report.warnings)) == ("budget" in options)


def test_far_outside_the_band_is_never_falsely_narrow():
    t = np.linspace(8, 200, 800)
    truth = integrated(lambda u, v: [3 * (u - u**3 / 3 + v), -(u - 0.2 + 0.2 * v) / 3], [-1, 1], t)
    belief = ucde.train(FITZHUGH).marginals(t[:, None])
    assert coverage(belief, truth) >= 0.95
    assert np.isinf(belief.std[-1]).all()


def test_the_band_leaves_room_for_a_neurons_next_spike():
    def slope(v, w):
        return [10 * (v - v**3 / 3 - w + 0.5), 0.8 * (v + 0.7 - 0.8 * w)]

    equations = ["u' = 10*(u - u^3/3 - v + 0.5)", "v' = 0.8*(u + 0.7 - 0.8*v)"]
    t = np.linspace(8, 12, 400)
    belief = ucde.train({**FITZHUGH, "equations": equations}).marginals(t[:, None])
    assert coverage(belief, integrated(slope, [-1, 1], t)) >= 0.95


def test_past_a_blow_up_the_band_is_unbounded():
    problem = {"unknowns": "u", "domain": {"t": [0, 0.5]}, "equations": "u' = u^2", "conditions": "u(0) = 1"}
    t = np.array([[0.7], [0.9], [0.99], [0.9999]])
    assert coverage(ucde.train(problem).marginals(t), 1 / (1 - t)) == 1


def test_draws_are_smooth_functions_with_the_bands_spread():
    posterior, t = ucde.train("duffing"), np.linspace(0, 9, 300)
    draws, belief = posterior.sample(t, 2000), posterior.marginals(t[:, None])
    assert np.all(draws[:, 0] == 1)
    assert draws.std(axis=0)[1:] == pytest.approx(belief.std[1:], rel=0.1)
    assert np.corrcoef(posterior.sample([4.5, 4.503], 2000)[..., 0].T)[0, 1] > 0.99


def test_a_saved_run_predicts_the_same(tmp_path):
    posterior, t = ucde.train("van_der_pol"), np.linspace(-3, 30, 50)
    posterior.save(tmp_path)
    assert ucde.load(tmp_path).predict(t).equals(posterior.predict(t))


@pytest.mark.parametrize("seed", range(5))
def test_an_error_aware_band_covers_wherever_the_first_stages_does(seed):
    t = np.linspace(2, 3, 50)[:, None]
    posterior = ucde.train("squared_exp", method={"name": "nlm", "noise": "residual"}, seed=seed)
    assert coverage(posterior.marginals(t), np.exp(-(t**2))) == 1
