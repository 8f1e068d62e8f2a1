import numpy as np
import pytest
from scipy import special

import ucde
from ucde.evaluation.parameter_figures import corner_plot
from ucde.inputs.family import Solutions
from ucde.inputs.importance import WANTED_SIZE
from ucde.inputs.rounds import CHEAP_DRAWS
from ucde.problems.build import build_problem

TIMES = np.linspace(0.1, 3, 20)
SIGNAL = 2.05 * np.exp(-1.15 * TIMES)


def on_grid(axes, log_density):
    """Each axis's mean and deviation, and the logarithm of the density's integral."""
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    logs = log_density(*points.T[..., None])
    weights = special.softmax(logs)
    mean, cell = weights @ points, np.prod([axis[1] - axis[0] for axis in axes])
    return mean, np.sqrt(weights @ (points - mean) ** 2), special.logsumexp(logs) + np.log(cell)


def log_normal(value, mean, std):
    return (-(((value - mean) / std) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * std)).sum(axis=-1)


def assert_matches(posterior, mean, std):
    table = posterior.parameters()[: len(mean)]
    assert ((table["mean"] - mean) / std).to_numpy() == pytest.approx(0, abs=0.1)
    assert table["std"].to_numpy() == pytest.approx(std, rel=0.06)


@pytest.mark.parametrize("job", ["solve", "train"])
def test_the_posterior_and_the_evidence_match_a_dense_grid(job, decay, measured, normals, tmp_path):
    observed = SIGNAL + 0.02 * normals(20)
    getattr(ucde, job)(measured(decay(), 0.02, t=TIMES, u=observed)).save(tmp_path)
    (tmp_path / "observed.csv").unlink()
    posterior = ucde.load(tmp_path)

    def log_joint(k, a):
        return log_normal(observed, a * np.exp(-k * TIMES), 0.02) + log_normal(k, 1, 0.2) + log_normal(a, 2, 0.1)

    mean, std, log_evidence = on_grid([np.linspace(1, 1.3, 100), np.linspace(1.9, 2.2, 100)], log_joint)
    assert_matches(posterior, mean, std)
    assert posterior.report.metrics["inference/log_evidence"] == pytest.approx(log_evidence, abs=0.02)
    assert posterior.log_likelihood(1.15, 2.05) == pytest.approx(log_normal(observed, SIGNAL, 0.02), abs=0.05)
    assert posterior.predict([0.0])["std"][0] == pytest.approx(std[1], rel=0.06)
    assert not posterior.report.warnings
    assert [axes.get_xlabel() for axes in corner_plot(posterior).axes] == ["k", "k", "a"]


def test_unknown_noise_and_parameters_of_any_size(decay, measured, normals):
    observed = 1e9 * (SIGNAL + 0.02 * normals(20))
    problem = decay(3e10, k={"low": 0, "high": 1e-9}, a=2.05e9)
    posterior = ucde.solve(measured(problem, None, t=1e10 * TIMES, u=observed))
    grid = [np.linspace(1e-10, 1.3e-10, 300)]
    mean, std, _ = on_grid(grid, lambda k: -10 * np.log(((2.05e9 * np.exp(-k * 1e10 * TIMES) - observed) ** 2).sum(1)))
    assert_matches(posterior, mean, std)
    noise = posterior.parameters().set_index("name").loc["noise.u"]
    assert noise["lower"] < 2e7 < noise["upper"] < 4e7


def test_an_unmeasured_unknown_leaves_its_parameter_at_the_prior(decay, measured, normals):
    problem = decay(a=2.05, c={"mean": 3, "std": 0.5})
    problem |= {"unknowns": ["u", "v"], "equations": ["u' = -k*u", "v' = c*u"], "conditions": ["u(0) = a", "v(0) = 0"]}
    observed = np.where(np.arange(20) % 3, SIGNAL + 0.02 * normals(20), np.nan)
    posterior = ucde.solve(measured(problem, 0.02, t=TIMES, u=observed, v=np.nan))
    table = posterior.parameters().set_index("name")
    assert table["determined"].to_dict() == {"k": True, "c": False}
    assert table.loc["c", ["mean", "std"]].tolist() == pytest.approx([3, 0.5], rel=0.03)
    assert posterior.report.warnings == ["the measurements do not determine c: it keeps its prior"]


def test_a_product_that_alone_is_determined_gives_a_curved_ridge(decay, measured):
    problem = {**decay(a=2.05, c={"mean": 1, "std": 0.2}), "equations": ["u' = -k*c*u"]}
    posterior = ucde.solve(measured(problem, 0.02, t=TIMES, u=SIGNAL))

    def log_joint(k, c):
        return log_normal(SIGNAL, 2.05 * np.exp(-k * c * TIMES), 0.02) + log_normal(k, 1, 0.2) + log_normal(c, 1, 0.2)

    assert_matches(posterior, *on_grid([np.linspace(0.5, 2, 300)] * 2, log_joint)[:2])
    assert "only a combination of k, c" in posterior.report.warnings[0]


def test_a_skewed_posterior_is_sampled_only_until_it_is_well_known(decay, measured):
    problem = {**decay(4, a=5, c={"mean": 120, "std": 20}), "equations": ["u' = k*u*(1 - u/c)"]}
    t = np.linspace(0.25, 4, 16)
    observed = 100 / (1 + 19 * np.exp(-0.9 * t)) + np.random.default_rng(0).normal(0, 4, 16)
    posterior = ucde.solve(measured(problem, 4, t=t, u=observed))

    def log_joint(k, c):
        signal = c / (1 + (c / 5 - 1) * np.exp(-k * t))
        return log_normal(observed, signal, 4) + log_normal(k, 1, 0.2) + log_normal(c, 120, 20)

    assert_matches(posterior, *on_grid([np.linspace(0.6, 1.3, 150), np.linspace(40, 220, 150)], log_joint)[:2])
    assert posterior.report.metrics["inference/effective_draws"] < 3 * CHEAP_DRAWS * WANTED_SIZE


def test_both_signs_of_a_frequency_are_found_among_its_false_peaks(decay, measured, normals):
    problem = decay(6, k={"mean": 0, "std": 3}, a=1)
    problem |= {"equations": ["u'' = -k^2*u"], "conditions": ["u(0) = a", "u'(0) = 0"]}
    posterior = ucde.solve(measured(problem, 0.1, t=2 * TIMES, u=np.cos(3.3 * 2 * TIMES) + 0.1 * normals(20)))
    samples, weights = posterior.parameter_samples()
    assert weights @ (samples["k"] > 0) == pytest.approx(0.5, abs=0.03)
    assert weights @ samples["k"].abs() == pytest.approx(3.3, abs=0.03)
    assert posterior.parameters()["determined"][0] and "different values fit" in posterior.report.warnings[0]


def test_a_coarse_solver_widens_the_posterior_instead_of_missing_the_truth(decay, measured):
    posterior = ucde.solve(measured(decay(a=2.05), 1e-7, t=TIMES, u=SIGNAL), steps=8, order=2)
    k = posterior.parameters().iloc[0]
    assert abs(k["mean"] - 1.15) > 1e-6 and k["lower"] < 1.15 < k["upper"]
    assert any("the solver's error widens" in warning for warning in posterior.report.warnings)


def test_the_diffusivity_of_a_pde(measured, normals):
    t, x = np.random.default_rng(0).random((2, 25))
    observed = np.exp(-0.3 * np.pi**2 * t) * np.sin(np.pi * x) + 0.01 * normals(25)
    problem = {
        "unknowns": ["u"],
        "domain": {"t": [0, 1], "x": [0, 1]},
        "parameters": {"k": {"low": 0.1, "high": 0.5}},
        "equations": ["u_t = k*u_xx"],
        "conditions": ["u(t=0) = sin(pi*x)", "u(x=0) = 0", "u(x=1) = 0"],
    }
    mean, std, _ = on_grid(
        [np.linspace(0.25, 0.35, 300)],
        lambda k: log_normal(observed, np.exp(-k * np.pi**2 * t) * np.sin(np.pi * x), 0.01),
    )
    assert_matches(ucde.train(measured(problem, 0.01, t=t, x=x, u=observed)), mean, std)


def test_measurements_that_the_model_cannot_fit_do_not_pass(decay, measured):
    wavy = SIGNAL + 0.3 * np.sin(4 * TIMES)
    with pytest.raises(ucde.SolveError, match="cannot fit .* times the stated noise"):
        ucde.solve(measured(decay(a=2.05), 0.02, t=TIMES, u=wavy))
    assert "follow a pattern" in ucde.solve(measured(decay(a=2.05), None, t=TIMES, u=wavy)).report.warnings[0]


@pytest.mark.parametrize(
    ("parameters", "noise", "columns", "cause"),
    [
        ({"k": 1, "a": 2}, 0.1, {"t": TIMES, "u": SIGNAL}, "no parameter is uncertain"),
        ({}, 0.1, {"t": TIMES, "height": SIGNAL}, "'height' matches no name"),
        ({}, 0.1, {"t": TIMES, "u": np.nan}, "holds no measurement"),
        ({}, 0.1, {"t": 2 * TIMES, "u": SIGNAL}, r"line 12 has t = 3.25\d*, outside \[0, 3\]"),
        ({}, None, {"t": TIMES[:3], "u": SIGNAL[:3]}, "too few measurements"),
    ],
)
def test_unusable_data_is_refused(parameters, noise, columns, cause, decay, measured):
    with pytest.raises(ucde.InputError, match=cause):
        ucde.solve(build_problem(measured(decay(**parameters), noise, **columns)))


def test_many_measurements_are_searched_on_a_few_and_weighed_in_full(decay, measured, normals, monkeypatch):
    times = np.linspace(0, 3, 20_000)
    observed = 2.05 * np.exp(-1.15 * times) + 0.02 * normals(len(times))
    sizes, means = [], Solutions.quick

    def counted(family, points, values, terms):
        sizes.extend([len(points)] * len(values))
        return means(family, points, values, terms)

    monkeypatch.setattr(Solutions, "quick", counted)
    posterior = ucde.solve(measured(decay(a=2.05), 0.02, t=times, u=observed))
    mean, std, _ = on_grid(
        [np.linspace(1.147, 1.153, 60)], lambda k: log_normal(observed, 2.05 * np.exp(-k * times), 0.02)
    )
    assert_matches(posterior, mean, std)
    # Beyond the draws, a few dozen solutions are compared with every measurement.
    assert sizes.count(len(times)) < len(posterior.inferred.weights) + 50


def test_a_measured_formula_is_computed_and_not_learned(measured, normals, tmp_path):
    def level(times, ke, volume):
        return np.log(4 * 1.5 / (1.5 - ke) * (np.exp(-ke * times) - np.exp(-1.5 * times)) / volume + 0.001)

    times = np.geomspace(0.25, 24, 10)
    observed = level(times, 0.06, 0.4) + 0.1 * normals(10)
    problem = {
        "unknowns": ["G", "L", "A"],
        "domain": {"t": [0, 25]},
        "parameters": {"ke": {"mean": 0.07, "std": 0.015}, "V": {"mean": 0.45, "std": 0.08}},
        "equations": ["L = log(A/V + 0.001)", "G' = -1.5*G", "A' = 1.5*G - ke*A"],
        "conditions": ["G(0) = 4", "A(0) = 0"],
    }
    ucde.train(measured(problem, 0.1, t=times, L=observed)).save(tmp_path)
    posterior = ucde.load(tmp_path)

    def log_joint(ke, volume):
        prior = log_normal(ke, 0.07, 0.015) + log_normal(volume, 0.45, 0.08)
        return log_normal(observed, level(times, ke, volume), 0.1) + prior

    assert_matches(posterior, *on_grid([np.linspace(0.03, 0.09, 100), np.linspace(0.3, 0.5, 100)], log_joint)[:2])
    rows = posterior.predict({"t": times, "ke": 0.06, "V": 0.4}).query("unknown == 'L'")
    errors = np.abs(rows["mean"] - level(times, 0.06, 0.4))
    assert (errors < 3 * rows["std"]).all() and rows["std"].max() < 0.02
    assert posterior.family.network.network.problem.unknowns == ("G", "A") and not posterior.report.warnings
