import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from ucde.inputs.ensemble import SCORES, Ensemble, Tabulated, even_points, moments, prior_ensemble, quantiles
from ucde.marginals import Normal
from ucde.neural.focus import Focus


@pytest.mark.parametrize("size", [1, 2, 6])
def test_a_shifted_focus_still_stands_for_the_prior(size):
    ensemble = prior_ensemble(Focus(np.full(size, 0.2), 1.1 * np.eye(size)), 2048, np.random.default_rng(0))
    assert ensemble.mean == pytest.approx(0, abs=0.02)
    assert ensemble.covariance == pytest.approx(np.eye(size), abs=0.04)


def test_thinning_sobol_points_keeps_their_moments():
    points = special.ndtri(even_points(1024, 2, np.random.default_rng(0)))
    thinned = Ensemble.of(points, np.zeros(1024)).thinned(512)
    assert len(thinned.weights) == 512
    assert thinned.mean == pytest.approx(0, abs=0.02)
    assert thinned.covariance == pytest.approx(np.eye(2), abs=0.05)


@given(st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=30))
def test_equal_weights_give_the_plain_statistics_and_lost_members_are_ignored(numbers):
    values, weights, levels = np.r_[numbers, np.nan], np.ones(len(numbers) + 1), np.array([0.025, 0.5, 0.9])
    assert moments(values, weights) == pytest.approx((np.mean(numbers), np.var(numbers)), rel=1e-9, abs=1e-6)
    assert quantiles(values, weights, levels) == pytest.approx(np.quantile(numbers, levels, method="hazen"), abs=1e-6)


@given(st.floats(-5, 5))
def test_a_table_of_a_normal_scores_as_that_normal(value):
    normal, values = Normal(np.full((1, 1), 1.0), np.full((1, 1), 2.0)), np.full((1, 1), value)
    table = Tabulated(normal.mean, normal.std, normal.mean + normal.std * SCORES[:, None, None])
    assert table.quantile(0.01) == pytest.approx(normal.quantile(0.01))
    for score in ("cdf", "log_density", "crps"):
        assert getattr(table, score)(values) == pytest.approx(getattr(normal, score)(values), rel=2e-3)
