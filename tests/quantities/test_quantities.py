"""Quantities against closed forms."""

from functools import cache

import numpy as np
import pytest
from scipy import special, stats

import ucde
from ucde.storage import FILE_NAME, read_state, write_state

PI = np.pi
SINE = {"unknowns": ["u"], "domain": {"t": [0, 10]}, "equations": ["u'' = -u"], "conditions": ["u(0) = 0", "u'(0) = 1"]}
DECAY = {"unknowns": ["u"], "domain": {"t": [0, 3]}, "equations": ["u' = -k*u"], "conditions": ["u(0) = 2"]}
UNCERTAIN = {**DECAY, "parameters": {"k": {"mean": 1, "std": 0.2, "distribution": "lognormal"}}}
RATE = stats.lognorm(np.sqrt(np.log(1.04)), scale=1.04**-0.5)
NUMBERS = {
    "u'(3)": np.cos(3),
    "u'''(3)": -np.cos(3),
    "integral(u)": 1 - np.cos(10),
    "maximum(u*exp(-t/10))": np.sin(np.arctan(10)) * np.exp(-np.arctan(10) / 10),
    "argmax(u*exp(-t/10))": np.arctan(10),
    "minimum(u, t, 0, 4)": np.sin(4),
    "argmin(u)": 1.5 * PI,
    "first(u < 0)": PI,
    "first(u > 0)": 0,
    "first(u > 0.5 and t > 4)": 13 * PI / 6,
    "first(u > 0.999)": np.arcsin(0.999),
    "u'(first(u < 0))": -1,
    "integral(u, t, 0, first(u < 0))": 2,
    "integral(u, t, pi, 0)": -2,
    "maximum(u, t, first(u < 0), 7)": np.sin(7),
    "integral(where(u > 0.999, 1, 0))": 4 * np.arccos(0.999),
    "integral(u/t)": special.sici(10)[0],
    "integral(u'/sqrt(t), t, 0, pi/2)": np.sqrt(2 * PI) * special.fresnel(1)[1],
    "integral(u*exp(-((t - 2)/1e-4)^2))*1e4": np.sin(2) * np.sqrt(PI) * np.exp(-2.5e-9),
    "maximum(integral(u(s), s, 0, t))": 2,
    "integral((u - integral(u)/10)^2)": 5 - np.sin(20) / 4 - (1 - np.cos(10)) ** 2 / 10,
    "integral(t)": 50,
}


@cache
def sine(command):
    return getattr(ucde, command)(SINE)


@cache
def heat():
    return ucde.train("heat")


def assert_holds(found, truth, deviation):
    slack = 1e-12 * (1 + np.abs(truth))
    assert np.mean((found["lower"] - slack <= truth) & (truth <= found["upper"] + slack)) >= 0.9
    assert found["std"].max() <= deviation


@pytest.mark.parametrize("command", ["solve", "train"])
@pytest.mark.parametrize("text", NUMBERS)
def test_a_number_lies_in_its_sharp_interval(command, text):
    assert_holds(sine(command).quantities(text), NUMBERS[text], 1e-3 if "0.999" in text or "'''" in text else 3e-5)


@pytest.mark.parametrize("command", ["solve", "train"])
def test_fields_may_run_up_to_their_own_variable(command):
    t = np.linspace(0, 10, 41)
    fields = {
        "integral(u(s), s, 0, t)": 1 - np.cos(t),
        "maximum(u(s), s, 0, t)": np.sin(np.minimum(t, PI / 2)),
        "integral(u(s)*u(t - s), s, 0, t)": (np.sin(t) - t * np.cos(t)) / 2,
        "integral(1e6*exp(1e6*(s - t))*u(s), s, 0, t)": (np.sin(t) - 1e-6 * (np.cos(t) - (t == 0))) / (1 + 1e-12),
        "where(t > 1, u(t - 1), 0)": np.sin(np.maximum(t - 1, 0)),
    }
    for text, truth in fields.items():
        assert_holds(sine(command).predict(t, text), truth, 1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_peaks_and_crossings_of_random_damped_oscillators(seed):
    rng = np.random.default_rng(seed)
    w, size, tolerance = 10 ** rng.uniform(-3, 3), 10 ** rng.uniform(-8, 8), 10 ** rng.uniform(-9, -3)
    a, end = w * rng.uniform(0.02, 0.5), rng.uniform(5, 40) / w
    source = {
        **SINE,
        "domain": {"t": [0, end]},
        "equations": [f"u'' + {2 * a}*u' + {a**2 + w**2}*u = 0"],
        "conditions": ["u(0) = 0", f"u'(0) = {size * w}"],
    }
    peak = np.arctan(w / a) / w
    truths = {
        "argmax(u)": peak,
        "maximum(u)": size * np.exp(-a * peak) * np.sin(w * peak),
        "first(u < 0)": PI / w,
        "integral(u)": size * ((np.exp((1j * w - a) * end) - 1) / (1j * w - a)).imag,
    }
    found = (ucde.train if seed % 3 == 0 else ucde.solve)(source, tolerance=tolerance).quantities(list(truths))
    truth = np.array(list(truths.values()))
    assert np.all(np.abs(found["mean"] - truth) <= 1.96 * found["std"] + 1e-14 * truth)
    assert np.all(found["std"] <= 30 * tolerance * truth)


@pytest.mark.parametrize("side", [{"t": 0}, {"t": 1}, {"x": 0}, {"x": 1}], ids=str)
def test_derivatives_hold_on_the_sides_of_a_pde(side):
    points = dict.fromkeys("tx", np.linspace(0, 1, 200)) | side
    decay, phase = np.exp(-0.4 * PI**2 * points["t"]), PI * points["x"]
    truths = {"u_x": PI * decay * np.cos(phase), "u_t": -0.4 * PI**2 * decay * np.sin(phase)}
    for text, truth in {**truths, "u_xx": truths["u_t"] / 0.4}.items():
        assert_holds(heat().predict(points, text), truth, 1e-2)


def test_a_small_spot_is_not_passed_over():
    weighed = "integral(integral(u*exp(-((t - 0.313)^2 + (x - 0.537)^2)/1e-8)), t, 0, 1)/(1e-8*pi)"
    value = np.exp(-0.4 * PI**2 * 0.313) * np.sin(PI * 0.537) * (1 - (PI**2 - (0.4 * PI**2) ** 2) * 2.5e-9)
    assert_holds(heat().quantities(weighed), value, 1e-5)
    disc = heat().quantities("integral(integral(where((t - 0.313)^2 + (x - 0.537)^2 < 1e-6, 1, 0)), t, 0, 1)")
    assert_holds(disc, PI * 1e-6, 1e-9)
    warm = heat().predict({"t": [0.01, 0.02], "x": 0}, "integral(where(u > 0.99999*exp(-0.4*pi^2*t), 1, 0))")
    assert_holds(warm, 2 * np.arccos(0.99999) / PI, 1e-3)


def test_the_quantities_of_a_pde():
    problem = heat().problem
    rate, end = problem.parameters["kappa"] * PI**2, problem.domain[0][1]
    truths = {
        "u(t=0.5, x=0.25)": np.exp(-rate / 2) * np.sin(PI / 4),
        f"integral(u_x(x=0), t, 0, {end})": -PI * np.expm1(-rate * end) / rate,
        "integral(u(t=0.5))": 2 / PI * np.exp(-rate / 2),
        "argmax(u(t=0.5))": 0.5,
        "minimum(u_t)": -rate,
        "first(integral(u) < 0.5)": np.log(4 / PI) / rate,
        "first(maximum(u, x, 0, 1) < 0.5)": np.log(2) / rate,
    }
    found = heat().quantities(list(truths))
    for row, truth in enumerate(truths.values()):
        assert_holds(found[row : row + 1], truth, 1e-3)
    t = np.linspace(0, end, 20)
    assert_holds(heat().predict({"t": t, "x": 0.1}, "integral(u)"), 2 / PI * np.exp(-rate * t), 1e-5)


@pytest.mark.parametrize("command", ["solve", "train"])
def test_uncertain_parameters_reach_the_quantities_jointly(command):
    quantities = {"half": "first(u < 1)", "slope": "u'(1)", "balance": "k*integral(u) + u(3)", "rate": "-u'/u"}
    posterior = getattr(ucde, command)({**UNCERTAIN, "quantities": quantities})
    half, slope, balance = (row for _, row in posterior.quantities().iterrows())
    assert [half["lower"], half["upper"]] == pytest.approx(np.log(2) / RATE.ppf([0.975, 0.025]), rel=0.02)
    assert slope["mean"] == pytest.approx(RATE.expect(lambda k: -2 * k * np.exp(-k)), rel=3e-3)
    assert abs(balance["mean"] - 2) <= 2 * balance["std"] <= 0.02
    assert posterior.predict([1.5]).set_index("unknown").loc["rate", "std"] == pytest.approx(0.2, rel=0.05)
    at_one_rate = posterior.predict({"t": [1.5, 2], "k": [0.9, 1.2]}).query("unknown == 'rate'")
    assert at_one_rate["mean"].tolist() == pytest.approx([0.9, 1.2], rel=0.02)
    assert posterior.predict({"t": 1, "k": 1.1}, "k*u(0)")["mean"][0] == pytest.approx(2.2)


@pytest.mark.parametrize(
    "method", ["nlm", "flipout", "laplace", "ensemble", {"name": "nlm", "noise": "residual"}], ids=str
)
def test_every_method_that_draws_functions_gives_intervals_that_hold(method):
    posterior = ucde.train({**DECAY, "parameters": {"k": 1}}, method=method)
    truths = {"u'(1)": -2 / np.e, "u''(1)": 2 / np.e, "integral(u)": 2 - 2 * np.exp(-3), "first(u < 1)": np.log(2)}
    found = posterior.quantities([*truths, "u(1)"])
    assert_holds(found[:-1], np.array(list(truths.values())), 1)
    assert found["std"].iloc[-1] == pytest.approx(posterior.predict([1])["std"][0], rel=0.3)


def test_a_method_that_draws_no_functions_leaves_the_quantities_out():
    source = {**DECAY, "parameters": {"k": 1}, "quantities": {"slope": "u'"}}
    with pytest.warns(ucde.UcdeWarning, match="quantities are left out"):
        posterior = ucde.train(source, method={"name": "der", "steps": 1})
    assert posterior.predict([1])["unknown"].tolist() == ["u"]


def test_measurements_narrow_a_quantity_as_they_do_its_parameter(tmp_path):
    t = np.linspace(0.2, 3, 12)
    np.savetxt(tmp_path / "u.csv", np.c_[t, 2 * np.exp(-1.1 * t)], delimiter=",", header="t,u", comments="")
    posterior = ucde.solve({**UNCERTAIN, "data": {"file": str(tmp_path / "u.csv"), "noise": 0.02}})
    rate, found = posterior.parameters().iloc[0], posterior.quantities("log(2)/first(u < 1)").iloc[0]
    assert found["mean"] == pytest.approx(rate["mean"], abs=0.1 * rate["std"])
    assert found["std"] == pytest.approx(rate["std"], rel=0.1)


@pytest.mark.parametrize("command", ["solve", "train"])
def test_the_tolerance_covers_a_quantity_that_magnifies_the_error(command):
    posterior = getattr(ucde, command)({**SINE, "quantities": {"power": "u(8)^300", "zero": "u(pi)"}}, tolerance=1e-5)
    found = posterior.quantities().iloc[0]
    assert abs(found["mean"] - np.sin(8) ** 300) <= 2 * found["std"] <= 2e-5 * found["mean"]
    assert posterior.report.warnings == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("first(u > 2)", "the comparison never becomes true$"),
        ("u(first(u > 2))", "the comparison never becomes true$"),
        ("integral(u'/t)", "it grows without bound near t = 0"),
        ("maximum(u'/abs(t - 1))", "it grows without bound near t = 1"),
        ("log(u(4))", "it is undefined"),
    ],
)
def test_a_quantity_without_a_finite_value_says_so(text, cause):
    with pytest.warns(ucde.UcdeWarning, match=f"odd has no finite value: {cause}"):
        posterior = ucde.solve({**SINE, "quantities": {"odd": text, "fine": "u(1)"}})
    odd, fine = (row for _, row in posterior.quantities().iterrows())
    assert np.isnan(odd["mean"]) and odd["std"] == np.inf and np.isfinite(fine["std"])
    assert "quantities/odd/mean" not in posterior.report.metrics


def test_a_crossing_that_some_parameters_never_reach_has_no_upper_end():
    posterior = ucde.solve({**UNCERTAIN, "quantities": {"gone": "first(u < 2*exp(-3))"}})
    found = posterior.quantities().iloc[0]
    assert found["lower"] == pytest.approx(3 / RATE.ppf(0.975), rel=0.02) and found["upper"] == np.inf
    assert f"never becomes true in {RATE.cdf(1):.0%}" in posterior.report.warnings[-1]


def test_a_slope_that_is_infinite_at_the_start_gets_no_sharp_interval():
    source = {**DECAY, "equations": ["u' = 1/sqrt(t)"], "quantities": {"steepest": "maximum(u')"}}
    posterior = ucde.solve(source)
    found = posterior.quantities().iloc[0]
    assert not found["std"] < 0.1 * found["mean"]
    assert "no finite" in posterior.report.warnings[-1]


@pytest.mark.parametrize("command", ["solve", "train"])
def test_a_saved_run_gives_the_same_answers(command, tmp_path):
    sine(command).save(tmp_path)
    asked = ["integral(u)", "argmin(u)", "u''(1)"]
    assert ucde.load(tmp_path).quantities(asked).equals(sine(command).quantities(asked))


@pytest.mark.parametrize("command", ["solve", "train"])
def test_a_run_saved_without_its_signed_error_works_it_out_again(command, tmp_path):
    sine(command).save(tmp_path)
    saved = read_state(tmp_path / FILE_NAME)
    del (saved["state"] if command == "solve" else saved["state"]["first"]["estimate"])[
        "check" if command == "solve" else "signed"
    ]
    write_state(saved, tmp_path / FILE_NAME)
    then, now = (each.quantities("u'(3)")["std"][0] for each in (sine(command), ucde.load(tmp_path)))
    assert now == pytest.approx(then, rel=1e-3)


@pytest.mark.parametrize(
    "settings",
    [{"calibration": "local"}, {"steps": 40}, {"scheme": "runge_kutta", "steps": 200, "calibration": "global"}],
    ids=str,
)
def test_other_calibrations_draw_slopes_that_match_their_values(settings):
    change, slopes = (
        row for _, row in ucde.solve(SINE, **settings).quantities(["u(7) - u(2)", "integral(u', t, 2, 7)"]).iterrows()
    )
    assert slopes["mean"] == pytest.approx(change["mean"], abs=change["std"])
    assert 0.2 < slopes["std"] / change["std"] < 5


@pytest.mark.parametrize(
    ("asked", "cause"),
    [("u'", "varies with t"), (3, "expected 1 to"), ("u(20)", "outside"), ("u''''''''(1)", "holds no")],
)
def test_a_question_that_has_no_answer_is_refused(asked, cause):
    with pytest.raises(ucde.InputError, match=cause):
        sine("solve").quantities(asked)
