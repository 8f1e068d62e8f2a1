"""Kinds of noise, measured definitions, several experiments and narrow peaks, against dense grids."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import ucde
from ucde.evaluation.fit_figures import fit_figures
from ucde.inputs import scan
from ucde.inputs.chains import effective_sizes
from ucde.inputs.family import Solutions
from ucde.inputs.noise import DISTRIBUTIONS, POISSON
from ucde.problems.build import build_problem
from ucde.problems.symbols import Term
from ucde.settings.solve import SolveSettings

TIMES, RATES = np.linspace(0.2, 3, 15), np.linspace(0.3, 2.5, 1500)[:, None]
CURVES, TRUTH = 50 * np.exp(-RATES * TIMES), 50 * np.exp(-1.2 * TIMES)


@pytest.fixture(autouse=True)
def few_members(monkeypatch):
    monkeypatch.setattr(Solutions, "most_members", 128)


def fitted(problem, columns, job=ucde.solve, **data):
    return job({**problem, "data": {"file": pd.DataFrame(columns), **data}})


def assert_rate_matches(row, log_likelihoods):
    weights = special.softmax(log_likelihoods.sum(axis=1) + stats.norm.logpdf(RATES[:, 0], 1, 0.2))
    mean = weights @ RATES[:, 0]
    std = np.sqrt(weights @ (RATES[:, 0] - mean) ** 2)
    assert row["mean"] == pytest.approx(mean, abs=0.12 * std) and row["std"] == pytest.approx(std, rel=0.08)


@pytest.mark.parametrize(
    ("noise", "law"),
    [
        ({"distribution": "lognormal", "std": 0.2}, lambda mean: stats.lognorm(0.2, scale=mean)),
        ({"distribution": "poisson"}, stats.poisson),
        ({"distribution": "negative_binomial", "dispersion": 5}, lambda mean: stats.nbinom(5, 5 / (5 + mean))),
        ({"column": "sd"}, lambda mean: stats.norm(mean, 4 - TIMES)),
    ],
)
def test_each_noise_with_censored_values_matches_a_grid(decay, noise, law):
    values, model = law(TRUTH).rvs(random_state=1), law(CURVES)
    cells = np.where(values < 4, "<4", np.where(values > 30, ">30", values.astype(str)))
    posterior = fitted(
        decay(a=50), {"t": TIMES, "u": cells, **({"sd": 4 - TIMES} if "column" in noise else {})}, noise=noise
    )
    exact = (model.logpmf if hasattr(model.dist, "pmf") else model.logpdf)(values)
    expected = np.where(values < 4, model.logcdf(4 - 1e-9), np.where(values > 30, model.logsf(30), exact))
    assert_rate_matches(posterior.parameters().iloc[0], expected)
    assert posterior.log_likelihood(RATES[600, 0]) == pytest.approx(expected[600].sum(), abs=1e-3)
    assert not posterior.report.warnings


@pytest.mark.parametrize(("name", "level"), [("lognormal", 0.3), ("poisson", POISSON), ("negative_binomial", 3.0)])
def test_the_residuals_of_a_right_model_are_standard_normal(name, level):
    noise, mean = DISTRIBUTIONS[name], np.geomspace(10, 1e6, 4000)[:, None]
    scores = noise.scores(noise.draw(mean, level, np.random.default_rng(0)), mean, level, 0 * mean)
    assert stats.kstest(scores.ravel(), "norm").pvalue > 0.01


def test_a_definition_may_be_a_slope_or_reach_back_in_time(decay, normals):
    def both(rate):
        return np.hstack([50 * rate * np.exp(-rate * TIMES), 50 * np.exp(-rate * TIMES) * np.expm1(0.2 * rate)])

    values = both(1.2) + normals(30)
    problem = {**decay(a=50), "definitions": {"flux": "-u'", "lost": "u(t - 0.2) - u"}}
    posterior = fitted(problem, {"t": TIMES, "flux": values[:15], "lost": values[15:]}, noise=1)
    assert_rate_matches(posterior.parameters().iloc[0], stats.norm.logpdf(values, both(RATES)))


def test_growing_residuals_are_named_and_the_right_noise_is_inferred(decay, normals):
    times = np.linspace(0, 3, 60)
    columns = {"t": times, "u": 50 * np.exp(-1.2 * times + 0.12 * normals(60))}
    assert "distribution: lognormal" in " ".join(fitted(decay(a=50), columns).report.warnings)
    posterior = fitted(decay(a=50), columns, noise="lognormal")
    level = posterior.parameters().set_index("name").loc["noise.u"]
    assert level["lower"] < 0.12 < level["upper"] < 0.18 and not posterior.report.warnings
    new = posterior.predict_measurements([1.0]).iloc[0]
    assert np.log(new["new_upper"] / new["new_lower"]) == pytest.approx(2 * 2 * level["mean"], rel=0.06)
    assert new["new_lower"] < new["lower"] < 50 * np.exp(-1.2) < new["upper"] < new["new_upper"]
    assert posterior.fit()["residual"].std() == pytest.approx(1, abs=0.1)


def test_a_count_where_the_model_has_none_is_refused(decay):
    problem = {**decay(a=50), "definitions": {"gone": "a - u"}}
    with pytest.raises(ucde.InputError, match="line 2 has gone = 3 where the model gives 0"):
        fitted(problem, {"t": [0, 1, 2], "gone": [3, 35, 44]}, noise="poisson")


def test_an_undetermined_sum_is_written_out(decay):
    problem = {**decay(a=50, c={"mean": 0.1, "std": 0.2}), "equations": ["u' = -(k + c)*u"]}
    assert "k + c = 1.2 ± " in fitted(problem, {"t": TIMES, "u": TRUTH}, noise=0.5).report.warnings[0]


@pytest.mark.parametrize(("job", "count"), [(ucde.solve, 13), (ucde.train, 2)])
def test_experiments_share_one_parameter_and_have_their_own_of_another(job, count, decay, normals, tmp_path):
    """Thirteen take Markov chains. Given the shared factor they are independent, so each rate is summed out alone."""
    doses, factors = 20.0 + 5 * np.arange(count), np.linspace(0.7, 1.3, 201)[:, None, None]
    values = doses[:, None] * np.exp(-np.linspace(0.7, 1.4, count)[:, None] * TIMES[::3]) + 1.5 * normals((count, 5))
    columns = {
        "id": np.arange(count).repeat(5),
        "a": doses.repeat(5),
        "t": np.tile(TIMES[::3], count),
        "y": values.ravel(),
    }
    problem = {**decay(a=1, c={"mean": 1, "std": 0.1}), "definitions": {"y": "c*u"}, "quantities": {"end": "u(1)"}}
    fitted(problem, columns, job, by="id", each=["k"], noise=1.5).save(tmp_path)
    posterior = ucde.load(tmp_path)
    own = [
        stats.norm.logpdf(y, dose * factors * CURVES[:, ::3] / 50, 1.5).sum(axis=2) for y, dose in zip(values, doses)
    ]
    sums = [special.logsumexp(each + stats.norm.logpdf(RATES[:, 0], 1, 0.2), axis=1) for each in own]
    table = posterior.parameters().set_index("name")
    for number in (0, count - 1):
        others = sum(sums) - sums[number] + stats.norm.logpdf(factors.ravel(), 1, 0.1)
        assert_rate_matches(table.loc[f"k[{number}]"], special.logsumexp(own[number].T + others, axis=1)[:, None])
    at_start = posterior.predict({"t": 0, "id": [1, 0]})
    assert at_start["id"].tolist() == ["1", "0"] and at_start["mean"].tolist() == pytest.approx([25, 20], rel=1e-3)
    expected = 25 * np.exp(-posterior.draws()["k[1]"]).mean()
    assert posterior.quantities().set_index("name").at["end[1]", "mean"] == pytest.approx(expected, rel=0.01)
    assert posterior.draws_by_chain()["c"].mean() == pytest.approx(
        table.at["c", "mean"], abs=0.1 * table.at["c", "std"]
    )
    if count == 2:
        assert [axes.get_title() for axes in fit_figures(posterior)["fit"].axes] == ["id 0", "id 1", "", ""]


def test_effective_sizes_follow_the_autocorrelation_and_expose_chains_that_disagree(normals):
    draws = normals((4000, 8, 2))
    for sweep in range(1, len(draws)):
        draws[sweep, :, 0] += 0.8 * draws[sweep - 1, :, 0]
    draws[:, 0, 1] += 3
    correlated, apart = effective_sizes(draws)
    assert correlated == pytest.approx(32_000 * 0.2 / 1.8, rel=0.15) and apart < 30


def test_a_narrow_peak_is_found_and_an_unfinished_search_is_refused(decay, normals, monkeypatch):
    times = np.sort(np.random.default_rng(0).uniform(5, 10, 40))
    problem = decay(10, k={"low": 1, "high": 20}, a={"mean": 0, "std": 2})
    problem |= {"equations": ["u'' = -k^2*u"], "conditions": ["u(0) = a", "u'(0) = 0"]}
    noise = 0.5 * normals(40)
    rate = fitted(problem, {"t": times, "u": np.cos(17.3 * times) + noise}).parameters().iloc[0]
    assert rate["mean"] == pytest.approx(17.3, abs=3 * rate["std"]) and rate["std"] < 0.05
    monkeypatch.setattr(scan, "SOLVES_PER_POINT", 10_000)
    with pytest.raises(ucde.SolveError, match="prior of k could not be searched finely enough"):
        fitted(problem, {"t": times, "u": noise})


def test_batches_follow_the_closed_form_across_a_jump_and_leave_stiff_problems_to_the_filter(decay):
    problem = build_problem({**decay(), "equations": ["u' = -k*u + heaviside(t - a)"], "conditions": ["u(0) = 1"]})
    values = np.array([[0.5, 1.1], [1.4, 2.3]])
    k, since = values[:, :1], np.maximum(TIMES - values[:, 1:], 0)
    found = Solutions(problem, SolveSettings()).batches(TIMES, values, [Term(0, (0,))])[..., 0]
    assert found == pytest.approx(np.exp(-k * TIMES) - np.expm1(-k * since) / k, rel=1e-6)
    stiff = build_problem({**decay(), "equations": ["u' = -1e7*k*(u - cos(t))"]})
    assert Solutions(stiff, SolveSettings()).batches is None
