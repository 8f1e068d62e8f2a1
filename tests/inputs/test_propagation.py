import io

import numpy as np
import pandas as pd
import pytest
from scipy import special

import ucde
from ucde.app.predict import predict

TIMES = np.linspace(0.25, 3, 12)
Z = special.ndtri(0.975)


@pytest.fixture(scope="module", params=["solve", "train"])
def wide_decay(request, decay):
    return getattr(ucde, request.param)(decay(k={"mean": 1, "std": 0.3}, a=2))


def test_a_skewed_solution_has_its_true_moments_and_quantiles(wide_decay):
    table, spread = wide_decay.predict(TIMES), 0.3 * TIMES
    mean = 2 * np.exp(-TIMES + spread**2 / 2)
    assert table["mean"].to_numpy() == pytest.approx(mean, rel=0.005)
    assert table["std"].to_numpy() == pytest.approx(mean * np.sqrt(np.expm1(spread**2)), rel=0.02)
    assert table["lower"].to_numpy() == pytest.approx(2 * np.exp(-TIMES - Z * spread), rel=0.03)
    assert table["upper"].to_numpy() == pytest.approx(2 * np.exp(-TIMES + Z * spread), rel=0.02)


def test_a_prescribed_value_stays_certain(wide_decay):
    assert wide_decay.predict([0.0]).iloc[0, 2:].tolist() == [2, 0, 2, 2]


def test_the_variance_splits_into_inputs_and_far_smaller_numerics(wide_decay):
    split, total = wide_decay.variance_split(TIMES), wide_decay.predict(TIMES)["std"] ** 2
    assert (split["variance_inputs"] + split["variance_numerics"]).to_numpy() == pytest.approx(total)
    assert (split["variance_numerics"] > 0).all() and (split["variance_numerics"] < 0.01 * total).all()


def test_it_can_be_queried_at_given_values(wide_decay):
    table, truth = wide_decay.predict({"t": TIMES, "k": 1.37}), 2 * np.exp(-1.37 * TIMES)
    assert table["mean"].to_numpy() == pytest.approx(truth, abs=2e-3)
    assert (np.abs(table["mean"] - truth) <= 3 * table["std"]).all() and table["std"].max() < 3e-3


def test_draws_are_whole_solutions(wide_decay):
    rates = -np.log(wide_decay.sample([0.5, 1.0], 200)[..., 0] / 2) / [0.5, 1.0]
    assert rates[:, 0] == pytest.approx(rates[:, 1], abs=0.02)
    assert rates.std() == pytest.approx(0.3, rel=0.15)


def test_a_saved_run_answers_alike_and_takes_parameter_columns(wide_decay, tmp_path, capsys):
    wide_decay.save(tmp_path)
    pd.testing.assert_frame_equal(ucde.load(tmp_path).predict(TIMES), wide_decay.predict(TIMES))
    (tmp_path / "points.csv").write_text("k,t\n0.8,1\n1.2,1\n")
    predict(str(tmp_path), tmp_path / "points.csv")
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert printed["mean"].to_numpy() == pytest.approx(2 * np.exp([-0.8, -1.2]), abs=2e-3)


def test_a_variance_that_comes_from_the_far_tail_is_found(decay):
    table = ucde.solve(decay(k={"mean": 1, "std": 0.6}, a=1)).predict([3.0])
    assert table["std"][0] == pytest.approx(np.exp(-3 + 1.62) * np.sqrt(np.expm1(3.24)), rel=0.05)


def test_units_do_not_matter(decay):
    problem = decay(3e10, k={"low": 1e-10, "high": 2e-10}, a=2e9)
    table = ucde.solve(problem).predict([1e10])
    assert table["mean"][0] == pytest.approx(2e9 * (np.exp(-1) - np.exp(-2)), rel=1e-3)
    assert table["upper"][0] == pytest.approx(2e9 * np.exp(-1.025), rel=1e-3)


def test_a_bundle_follows_an_oscillator_out_of_phase_over_several_windows():
    problem = {
        "unknowns": ["u"],
        "domain": {"t": [0, 8]},
        "parameters": {"w": {"mean": 2, "std": 0.3}},
        "equations": ["u'' + w^2*u = 0"],
        "conditions": ["u(0) = 1", "u'(0) = 0"],
    }
    posterior, t = ucde.train(problem), np.linspace(1, 8, 15)
    mean, square = np.cos(2 * t) * np.exp(-0.045 * t**2), (1 + np.cos(4 * t) * np.exp(-0.18 * t**2)) / 2
    table = posterior.predict(t)
    assert posterior.report.metrics["stage1/windows"] > 1
    assert table["mean"].to_numpy() == pytest.approx(mean, abs=0.01)
    assert table["std"].to_numpy() == pytest.approx(np.sqrt(square - mean**2), rel=0.03)


def test_priors_under_which_the_solution_often_blows_up_are_refused(decay):
    with pytest.raises(ucde.SolveError, match="no solution for about .* of the parameters' range"):
        ucde.solve({**decay(0.8, a=1), "equations": ["u' = k*u^2"]})


def test_a_blow_up_beyond_the_domain_leaves_an_infinite_band_there(decay):
    table = ucde.solve({**decay(0.4, a=1), "equations": ["u' = k*u^2"], "extrapolate": {"t": [0, 1]}}).predict([0.4, 1])
    assert table["upper"].tolist() == [pytest.approx(1 / (1 - 0.4 * (1 + 0.2 * Z)), rel=0.01), np.inf]
