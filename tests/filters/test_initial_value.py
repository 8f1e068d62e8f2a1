import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special

import ucde


def ode(unknowns, ends, equations, conditions, **more):
    return {"unknowns": unknowns, "domain": {"t": ends}, "equations": equations, "conditions": conditions, **more}


def assert_calibrated(posterior, truth, tolerance=1e-6):
    points = np.linspace(*posterior.problem.extent[0], 403)[1:-1]
    found, expected = posterior.marginals(points[:, None]), np.atleast_2d(truth(points)).T
    size, errors = np.sqrt(np.mean(expected**2, axis=0)), np.abs(found.mean - expected)
    assert not posterior.report.warnings
    assert np.all(np.sqrt(np.mean(errors**2, axis=0)) <= 2 * tolerance * size)
    assert np.mean(errors <= 1.96 * found.std + 1e-12 * size) >= 0.95
    assert np.linalg.norm(found.std / size) <= 30 * np.linalg.norm(errors / size + 1e-12)


def kepler(t, eccentricity=0.6):
    anomaly = t.copy()
    for _ in range(100):
        anomaly = t + eccentricity * np.sin(anomaly)
    return [np.cos(anomaly) - eccentricity, 0.8 * np.sin(anomaly)]


def kinetics(t):
    def slope(_, y):
        return [-0.04 * y[0] + 1e4 * y[1] * y[2], 0.04 * y[0] - 1e4 * y[1] * y[2] - 3e7 * y[1] ** 2, 3e7 * y[1] ** 2]

    return integrate.solve_ivp(slope, (0, t[-1]), [1, 0, 0], "LSODA", t, rtol=1e-13, atol=1e-20).y


LOGISTIC = ode("u", [0, 4], ["u' = u*(1 - u)"], ["u(0) = 0.2"])
ORBIT = ode(
    "x y",
    [0, 30],
    ["x'' = -x/(x^2 + y^2)^1.5", "y'' = -y/(x^2 + y^2)^1.5"],
    ["x(0) = 0.4", "x'(0) = 0", "y(0) = 0", "y'(0) = 2"],
)
KNOWN = {
    "long horizon": (ode("u", [0, 2000], ["u'' + u = 0"], ["u(0) = 0", "u'(0) = 1"]), np.sin),
    "start in the middle": (ode("u", [-2, 3], ["u' = -2*t*u"], ["u(1) = exp(-1)"]), lambda t: np.exp(-(t**2))),
    "fourth order": (ode("u", [0, 6], ["u'''' = u"], ["u(0) = 1", "u'(0) = 0", "u''(0) = -1", "u'''(0) = 0"]), np.cos),
    "mixed orders": (
        ode("x w", [0, 9], ["x'' = -x", "w' = x"], ["x(0) = 1", "x'(0) = 0", "w(0) = 0"]),
        lambda t: [np.cos(t), np.sin(t)],
    ),
    "stiff": (ode("u", [0, 10], ["u' = -1e7*(u - cos(t)) - sin(t)"], ["u(0) = 1"]), np.cos),
    "stiff kinetics": (
        ode(
            "a b c",
            [0, 1e6],
            ["a' = -0.04*a + 1e4*b*c", "b' = 0.04*a - 1e4*b*c - 3e7*b^2", "c' = 3e7*b^2"],
            ["a(0) = 1", "b(0) = 0", "c(0) = 0"],
        ),
        kinetics,
    ),
    "step from rest": (
        ode("u", [0, 9], ["u'' + u = heaviside(t - 2)"], ["u(0) = 0", "u'(0) = 0"]),
        lambda t: (t > 2) * (1 - np.cos(t - 2)),
    ),
    "narrow pulse": (
        ode("u", [0, 10], ["u' = 1000*exp(-((t - 4)/0.001)^2)"], ["u(0) = 0"]),
        lambda t: np.sqrt(np.pi) / 2 * special.erfc((4 - t) / 0.001),
    ),
    "relay": (
        ode("u", [0, 2.5], ["u'' = -sign(u)"], ["u(0) = 0.5", "u'(0) = 0"]),
        lambda t: np.where(t < 1, 1 - t**2, (t - 2) ** 2 - 1) / 2,
    ),
    "dry friction": (
        ode("u", [0, 9], ["u'' + u = -0.1*sign(u')"], ["u(0) = 1", "u'(0) = 0"]),
        lambda t: 0.1 * (-1) ** (t // np.pi) + (0.9 - 0.2 * (t // np.pi)) * np.cos(t),
    ),
    "singular start": (
        ode("u", [0, 8], ["u'' + 2*u'/t + u^5 = 0"], ["u(0) = 1", "u'(0) = 0"]),
        lambda t: (1 + t**2 / 3) ** -0.5,
    ),
    "infinite slope": (ode("u", [0, 1], ["u' = 1/sqrt(t)"], ["u(0) = 0"]), lambda t: 2 * np.sqrt(t)),
    "implicit": (ode("u", [0, 5], ["u' + (u')^3 = cos(t) + cos(t)^3"], ["u(0) = 0"]), np.sin),
    "algebraic": (ode("u v", [0, 3], ["u' = -v", "v + v^3 = u + u^3"], ["u(0) = 1"]), lambda t: [np.exp(-t)] * 2),
    "guessed branch": (ode("u", [0, 1], ["u'^2 = 1 + u^2"], ["u(0) = 0"], guess={"u": "-t"}), lambda t: -np.sinh(t)),
    "decay from a year": (
        ode("u", [2020, 2050], ["u' = exp(-0.5*(t - 2020))"], ["u(2020) = 1"]),
        lambda t: 3 - 2 * np.exp(1010 - t / 2),
    ),
    "overflowing sigmoid": (
        ode("u", [0, 10], ["u' = 1/(1 + exp(-(t - 5)/0.005))"], ["u(0) = 0"]),
        lambda t: 0.005 * np.logaddexp(0, (t - 5) / 0.005),
    ),
    "deep valley": (ode("u", [0, 24], ["u' = (t - 12)*u"], ["u(0) = 1"]), lambda t: np.exp(t * (t / 2 - 12))),
    "late start": (ode("u", [1950, 2050], ["u' = u/50"], ["u(1950) = 2.5e9"]), lambda t: 2.5e9 * np.exp(t / 50 - 39)),
}


@pytest.mark.parametrize("name", KNOWN)
def test_the_default_band_covers_the_error_and_is_not_much_wider(name):
    source, truth = KNOWN[name]
    assert_calibrated(ucde.solve(source), truth)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-7, 1e-10])
@pytest.mark.parametrize("linearization", ["zeroth", "first"])
def test_the_tolerance_is_the_error_of_the_result(tolerance, linearization):
    assert_calibrated(ucde.solve(ORBIT, tolerance=tolerance, linearization=linearization), kepler, tolerance)


@pytest.mark.parametrize("linearization", ["zeroth", "first"])
@pytest.mark.parametrize("order", range(1, 9))
def test_each_prior_converges_at_its_order(order, linearization):
    source = ode("x y", [0, 20], ["x' = y", "y' = -x"], ["x(0) = 0", "y(0) = 1"])
    counts = np.array([1, 1.2, 1.5]) * (4000 if order == 1 else 300 if order < 7 or linearization == "zeroth" else 120)
    errors = []
    for steps in counts.astype(int).tolist():
        path = ucde.solve(source, order=order, steps=steps, linearization=linearization, calibration="global").path
        errors.append(np.abs(path.states[:, 0, 0] - np.sin(path.mesh)).max())
    assert order - 0.3 < -np.polyfit(np.log(counts), np.log(errors), 1)[0] < order + 2.5


def test_extreme_stiffness_falls_back_on_newtons_method():
    posterior = ucde.solve({**KNOWN["stiff kinetics"][0], "domain": {"t": [0, 1e14]}})
    points = np.logspace(-3, 14, 18)
    found = posterior.marginals(points[:, None])
    assert posterior.recipe["structure"] == "banded"
    assert np.all(np.abs(found.mean - kinetics(points).T)[:, 0] <= 1.96 * found.std[:, 0] + 1e-13)


def test_a_relaxation_oscillator_meets_every_tolerance():
    source = ode("x v", [0, 1.7], ["x' = v", "v' = 1e6*((1 - x^2)*v - x)"], ["x(0) = 2", "v(0) = 0"])
    points = np.linspace(0.1, 1.7, 9)
    reference = ucde.solve(source, tolerance=1e-7, order=5).mean(points)
    for tolerance in np.logspace(-2, -6, 5):
        posterior = ucde.solve(source, tolerance=tolerance, max_steps=20_000)
        assert not posterior.report.warnings
        assert posterior.mean(points) == pytest.approx(reference, rel=tolerance)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(-15, 15), st.integers(-20, 20), st.integers(-20, 20), st.sampled_from(["zeroth", "first"]))
def test_units_scale_the_answer_and_nothing_else(time, prey, predators, linearization):
    def solved(T, A, B):
        equations = ["T*a' = a - a*b/B", "T*b' = -b + a*b/A"]
        source = ode("a b", [0, 9 * T], equations, ["a(0) = 2*A", "b(0) = B/2"], parameters={"T": T, "A": A, "B": B})
        found = ucde.solve(source, linearization=linearization).marginals(np.linspace(0.1, 9, 20)[:, None] * T)
        return found.mean / [A, B], found.std / [A, B]

    (mean, std), (plain_mean, plain_std) = solved(10.0**time, 10.0**prey, 10.0**predators), solved(1, 1, 1)
    assert mean == pytest.approx(plain_mean, rel=1e-8)
    assert np.linalg.norm(std) == pytest.approx(np.linalg.norm(plain_std), rel=0.2)


def test_a_large_stiff_system_needs_no_joint_covariance():
    size = 199  # odd, so that the middle unknown is pure rounding
    places, names = np.arange(1, size + 1) / (size + 1), ["0", *(f"u{i}" for i in range(size)), "0"]
    equations = [f"{b}' = {(size + 1) ** 2}*({a} - 2*{b} + {c})" for a, b, c in zip(names, names[1:], names[2:])]
    start, rate = np.sin(2 * np.pi * places), (2 * (size + 1) * np.sin(np.pi / (size + 1))) ** 2
    conditions = [f"{name}(0) = {value!r}" for name, value in zip(names[1:], start.tolist())]
    posterior = ucde.solve(ode(names[1:-1], [0, 0.1], equations[::-1], conditions))
    points = np.linspace(0.01, 0.1, 10)
    found = posterior.marginals(points[:, None])
    errors = np.abs(found.mean - np.outer(np.exp(-rate * points), start))
    assert posterior.recipe["structure"] == "banded"
    assert errors.max() < 1e-6
    assert np.all(errors <= 1.96 * found.std + 1e-14)
    assert posterior.sample(points, 300).std(axis=0)[:, 7] == pytest.approx(found.std[:, 7], rel=0.2)


@pytest.mark.parametrize("steps", [10, 300, 3000])
def test_the_band_covers_the_error_of_given_steps_however_few(steps):
    posterior = ucde.solve(ode("u", [0, 200], ["u'' + u = 0"], ["u(0) = 0", "u'(0) = 1"]), steps=steps)
    points = np.linspace(0, 200, 500)
    found = posterior.marginals(points[:, None])
    assert posterior.report.metrics["solve/steps"] == steps
    assert np.all(np.abs(found.mean[:, 0] - np.sin(points)) <= 1.96 * found.std[:, 0])
    assert bool(posterior.report.warnings) == (steps == 10)


def test_chaos_widens_the_band_and_warns():
    equations = ["x' = 10*(y - x)", "y' = x*(28 - z) - y", "z' = x*y - 8*z/3"]
    posterior = ucde.solve(ode("x y z", [0, 70], equations, ["x(0) = 1", "y(0) = 1", "z(0) = 1"]))
    std = posterior.marginals(np.array([[5.0], [68.0], [70.0]])).std
    assert "over the tolerance" in posterior.report.warnings[0]
    assert std[0].max() < 1e-8
    assert std[1:].min() > 10


@pytest.mark.parametrize(
    ("equation", "more", "message"),
    [
        ("u' = 1 + u^2", {}, r"blows up .* t = 0\.78539"),
        ("u' = sqrt(1 - t)", {}, r"undefined just past t = 1\b"),
        ("u' = -sign(u)", {}, r"switches back and forth.* t = 1\b"),
        ("u' = cos(1e5*t)", {"max_steps": 1000}, "budget of 1,000 steps"),
        ("u' = -1e5*u", {"steps": 100, "linearization": "zeroth"}, "diverges"),
        ("(u')^2 + u^2 = 0", {}, "could not be solved"),
    ],
)
def test_a_failure_says_what_happened_and_where(equation, more, message):
    with pytest.raises(ucde.SolveError, match=message):
        ucde.solve(ode("u", [0, 2], [equation], ["u(0) = 1"]), **more)


def test_a_blow_up_beyond_the_domain_leaves_the_rest():
    posterior = ucde.solve(ode("u", [0, 0.5], ["u' = u^2"], ["u(0) = 1"], extrapolate={"t": [0, 2]}))
    found = posterior.marginals(np.array([[0.8], [1.5]]))
    assert found.mean[0, 0] == pytest.approx(5, rel=1e-5)
    assert found.std[1, 0] == np.inf
    assert "blows up" in posterior.report.warnings[0]


@pytest.mark.parametrize("calibration", ["global", "local"])
def test_maximum_likelihood_bands_carry_on_across_a_jump(calibration):
    source = ode("u", [0, 4], ["u' = sin(3*t)*heaviside(2 - t)"], ["u(0) = 0"])
    std = ucde.solve(source, calibration=calibration, order=3).marginals(np.array([[0.5], [1.99], [3.0]])).std[:, 0]
    assert 0 < std[0] < std[1] <= std[2] < 1e-4
