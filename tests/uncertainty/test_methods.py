"""What every second stage owes, on every kind of first stage."""

from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ucde
from ucde import storage
from ucde.neural.training import FirstStage
from ucde.settings.train import TrainSettings

QUICK = {
    "bbb": {"steps": 60, "draws": 64},
    "flipout": {"steps": 60, "draws": 64},
    "nlm": {},
    "der": {"steps": 100},
    "laplace": {},
    "ensemble": {"members": 3},
    "hmc": {"warmup": 10, "draws": 16, "tree_depth": 2},
}
DRAWING = [name for name in QUICK if name != "der"]
KINDS = ["decay", "windows", "both_ways", "tied", "at_rest", "robin", "periodic", "heat", "patches", "bundle"]
PRESCRIBED = {"decay": [[0]], "windows": [[0]], "robin": [[0]], "heat": [[0, 0.3], [0.6, 1]], "bundle": [[0, 1.1]]}
PRESCRIBED["patches"] = PRESCRIBED["heat"]


@pytest.fixture(scope="module")
def fitted(second_stage):
    return cache(lambda kind, name: second_stage(kind, name, **QUICK[name]))


def inside(problem, count=40):
    return np.random.default_rng(0).uniform(
        *np.transpose([*problem.domain, *[(0.9, 1.1)] * len(problem.priors)]), (count, len(problem.inputs))
    )


def at_times(problem, times):
    return np.column_stack([times, np.full((len(times), len(problem.priors)), 1.05)])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", QUICK)
def test_the_band_is_narrow_around_the_first_stage_and_survives_saving(fitted, name, kind, tmp_path):
    posterior = fitted(kind, name)
    points = inside(posterior.problem)
    belief, values = posterior.marginals(points), posterior.first_stage(points)
    size = np.abs(values).max(axis=0)
    assert (belief.std[:, size > 0] > 0).all()
    assert (belief.std.mean(axis=0) <= 0.03 * size).all()
    assert (np.abs(belief.mean - values) <= 2 * belief.std).all()
    posterior.save(tmp_path)
    assert storage.load(tmp_path).predict(points).equals(posterior.predict(points))
    alone = posterior.marginals(points[7:8])
    np.testing.assert_allclose(alone.mean, belief.mean[7:8], atol=1e-10 * size.max())
    np.testing.assert_allclose(alone.std, belief.std[7:8], rtol=1e-4)


@pytest.mark.parametrize("kind", PRESCRIBED)
@pytest.mark.parametrize("name", QUICK)
def test_a_prescribed_value_has_no_spread(fitted, name, kind):
    posterior, points = fitted(kind, name), np.array(PRESCRIBED[kind], dtype=float)
    belief = posterior.marginals(points)
    assert not belief.std.any()
    assert np.array_equal(belief.quantile(0.975), posterior.first_stage(points))


@pytest.mark.parametrize("kind", ["windows", "both_ways", "tied", "bundle"])
@pytest.mark.parametrize("name", QUICK)
def test_the_band_runs_on_across_joins(fitted, first_stage, name, kind):
    posterior, joins = fitted(kind, name), first_stage(kind).solution.joins
    assert len(joins) >= 2
    if name in ("laplace", "ensemble"):  # under a penalty each direction misses the start by an error of its own
        joins = joins[joins != 0]
    before, after = (at_times(posterior.problem, joins + offset) for offset in (-1e-13, 1e-13))
    std = posterior.marginals(before).std
    assert (std > 0).all()
    np.testing.assert_allclose(posterior.marginals(after).std, std, rtol=1e-2)
    if name in DRAWING:
        jumps = np.diff(posterior.sample(np.vstack([before, after]), 5).reshape(5, 2, *std.shape), axis=1)
        assert (np.abs(jumps) < 1e-3 * std + 1e-11).all()


@pytest.mark.parametrize("name", DRAWING)
def test_drawn_curves_are_smooth_and_meet_a_robin_condition(fitted, name):
    step = 1e-4
    left, end, right = fitted("robin", name).sample([2 - step, 2, 2 + step], 8)[..., 0].T
    np.testing.assert_allclose((right - left) / (2 * step) + 2 * end, 1, atol=1e-6)
    assert np.abs(left - 2 * end + right).max() < 100 * step**2


@pytest.mark.parametrize("kind", ["windows", "tied"])
@pytest.mark.parametrize("name", DRAWING)
def test_draws_have_the_marginals_spread(fitted, name, kind):
    posterior = fitted(kind, name)
    points = inside(posterior.problem)
    ratios = posterior.sample(points, 600).std(axis=0) / posterior.marginals(points).std
    assert np.median(ratios) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("name", DRAWING)
@settings(max_examples=5)
@given(times=st.lists(st.floats(-1, 3), min_size=2, max_size=6), seed=st.integers(0, 2**32))
def test_a_draw_is_one_function_whatever_points_are_asked(fitted, name, times, seed):
    posterior = fitted("windows", name)
    together, alone = posterior.sample(times, 3, seed), posterior.sample(times[-1:], 3, seed)
    np.testing.assert_allclose(together[:, -1:], alone, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("name", QUICK)
def test_the_seed_is_the_only_randomness(fitted, second_stage, name):
    times, state = np.linspace(0, 4, 9), torch.get_rng_state()
    again, other = (second_stage("decay", name, seed, **QUICK[name]).predict(times) for seed in (0, 1))
    assert torch.equal(state, torch.get_rng_state())
    assert again.equals(fitted("decay", name).predict(times))
    assert name == "nlm" or not again.equals(other)


@pytest.mark.parametrize("name", ["bbb", "flipout", "nlm", "der"])
def test_the_defaults_cover_inside_and_widen_outside(name):
    times = np.linspace(0.01, 4, 200)
    table = ucde.train("exp_decay", method=name).predict(times)
    assert (table.lower < np.exp(-times))[times < 2].all()
    assert (table.upper > np.exp(-times))[times < 2].all()
    assert table["std"][times < 2].mean() < min(0.01, table["std"][times > 2].mean())


@pytest.mark.parametrize("name", ["bbb", "flipout", "nlm"])
def test_residual_noise_gives_a_band_of_the_errors_size(second_stage, name, tmp_path):
    times, posterior = np.linspace(0, 4, 101), second_stage("decay", name, noise="residual", **QUICK[name])
    table = posterior.predict(times)
    error, first_error = (
        np.abs(u - np.exp(-times)) for u in (table["mean"], posterior.first_stage(times[:, None]).T[0])
    )
    assert (error <= 2 * table["std"]).all()
    assert table["std"][0] == 0
    assert table["std"][times < 2].mean() < 10 * first_error[times < 2].mean()
    assert posterior.sample([1.0], 400).std() == pytest.approx(table["std"][25], rel=0.2)
    posterior.save(tmp_path)
    assert storage.load(tmp_path).predict(times).equals(table)


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ({"name": "nlm", "noise": "resid"}, "a number .* or `residual`"),
        ({"name": "bbb", "noise": 0}, "a number .* or `residual`"),
        ({"name": "der", "noise": "residual"}, "noise"),
        ({"name": "ensemble", "members": 1}, "members"),
        ({"name": "flipout", "step": 5}, "did you mean 'steps'"),
    ],
)
def test_a_bad_option_is_named(method, cause):
    with pytest.raises(ucde.InputError, match=cause):
        TrainSettings.of({"method": method})


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kind", ["windows", "robin", "heat", "bundle"])
@pytest.mark.parametrize("name", QUICK)
def test_a_gpu_agrees_with_the_cpu(fitted, first_stage, second_stage, name, kind, tmp_path):
    problem = first_stage(kind).solution.problem
    first = FirstStage.from_state(problem, first_stage(kind).state(), "cuda")
    posterior, points = second_stage(kind, name, first=first, **QUICK[name]), inside(problem)
    std = posterior.marginals(points).std
    posterior.save(tmp_path)
    np.testing.assert_allclose(storage.load(tmp_path).marginals(points).std, std, rtol=1e-3)
    if name not in ("hmc", "ensemble"):  # which draw on the device, or train until rounding matters
        np.testing.assert_allclose(fitted(kind, name).marginals(points).std, std, rtol=0.05)
