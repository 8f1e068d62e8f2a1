import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from ucde import InputError, SolveError
from ucde.neural.training import FirstStage

UNIT, STRIP = {"x": [0, 1]}, {"t": [0, 1], "x": [0, 1]}
ODES = {
    "long": (["u'' + u = 0"], ["u(0) = 1", "u'(0) = 0"], {"t": [-40, 100]}, np.cos),
    "tiny_seed": (["u' = u*(1 - u)"], ["u(0) = 1e-8"], {"t": [0, 30]}, lambda t: 1 / (1 + (1e8 - 1) * np.exp(-t))),
    "years": (["u' = 0.02*u"], ["u(1950) = 2.5e9"], {"t": [1950, 2050]}, lambda t: 2.5e9 * np.exp(0.02 * (t - 1950))),
    "step_from_rest": (
        ["u' + u = 1e-9*heaviside(t - 1)"],
        ["u(0) = 0"],
        {"t": [0, 3]},
        lambda t: -1e-9 * np.expm1(-np.maximum(t - 1, 0)),
    ),
    "narrow_pulse": (
        ["u' = exp(-((t - 0.61)/1e-5)^2)"],
        ["u(0) = 0"],
        {"t": [0, 1]},
        lambda t: 1e-5 * np.sqrt(np.pi) / 2 * special.erfc((0.61 - t) / 1e-5),
    ),
    "lane_emden": (["u'' + 2*u'/r + u = 0"], ["u(0) = 1", "u'(0) = 0"], {"r": [0, 8]}, lambda r: np.sin(r) / r),
    "implicit": (["u' + u'^3 = cos(t) + cos(t)^3"], ["u(0) = 0"], {"t": [0, 4]}, np.sin),
    "layer": (["1e-3*u'' + u' = 0"], ["u(0) = 1", "u(1) = 0"], UNIT, lambda x: np.exp(-1000 * x)),
    "nonlinear_end": (["u'' = 2*u^3"], ["u(0) = 1", "u'(1) + u(1)^2 = 0"], UNIT, lambda x: 1 / (1 + x)),
    "nearer_of_two": (["u'' = 1.5*u^2"], ["u(0) = 4", "u(1) = 1"], UNIT, lambda x: 4 / (1 + x) ** 2),
    "past_a_false_minimum": (["u''/400 = 2*u^3 - 2*u"], ["u(0) = 0", "u(1) = 1"], UNIT, lambda x: np.tanh(20 * x)),
    "fourth_order": (["u'''' = u"], ["u(0) = 1", "u'(0) = 0", "u''(0) = -1", "u'''(0) = 0"], {"t": [0, 10]}, np.cos),
    "partial_load": (
        ["u'' = heaviside(x - 0.3)"],
        ["u(0) = 0", "u(1) = 0"],
        UNIT,
        lambda x: np.maximum(x - 0.3, 0) ** 2 / 2 - 0.245 * x,
    ),
}


def check(first, truth, tolerance, widest=10):
    low, high = np.transpose(first.solution.problem.domain)
    points = np.random.default_rng(0).uniform(low, high, (1000, len(low)))
    exact = truth(*points.T)
    error, deviation = first.solution.values(points)[:, 0] - exact, first.estimate.deviation_at(points)[:, 0]
    rounding = 1e-13 * np.abs(exact).max()
    assert np.linalg.norm(error) <= 1.5 * tolerance * np.linalg.norm(exact)
    assert np.mean(np.abs(error) <= 1.96 * deviation + rounding) >= 0.95
    assert np.linalg.norm(deviation) <= widest * np.linalg.norm(np.abs(error) + rounding)


@pytest.mark.parametrize("name", ODES)
def test_an_ode_needs_no_tuning(problem, trained, name):
    check(trained(problem(*ODES[name][:3])), ODES[name][3], 1e-6)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-5, 1e-10])
def test_the_error_follows_the_tolerance(problem, trained, tolerance):
    first = trained(problem(["u' = u*cos(t)"], ["u(0) = 1"], {"t": [0, 10]}), tolerance=tolerance)
    check(first, lambda t: np.exp(np.sin(t)), tolerance)


@pytest.mark.parametrize(
    "options",
    [
        {"transform": "polynomial"},
        {"transform": "penalty"},
        {"optimizer": "adam", "budget": 2},
        {"optimizer": "lbfgs", "budget": 2},
        {"network": {"width": 10, "depth": 2}, "collocation": {"points": 30}},
    ],
    ids=str,
)
def test_every_option_trains(problem, trained, options):
    check(trained(problem(["u' = -u"], ["u(0) = 1"], UNIT), tolerance=1e-3, **options), lambda t: np.exp(-t), 1e-3)


@settings(max_examples=8)
@given(time=st.integers(-9, 12), first=st.integers(-30, 30), second=st.integers(-30, 30))
def test_units_change_the_answer_by_their_factor(problem, trained, time, first, second):
    def solve(s, a, b):
        equations, conditions = ["s*u' = u - u*v/b", "s*v' = -v + u*v/a"], ["u(0) = 1.5*a", "v(0) = b"]
        stage = trained(problem(equations, conditions, {"t": [0, 3 * s]}, "u v", parameters={"s": s, "a": a, "b": b}))
        points = np.linspace(0, 3 * s, 9)[:, None]
        return stage.solution.values(points) / [a, b], stage.estimate.relative

    (plain, plain_error), (scaled, scaled_error) = solve(1, 1, 1), solve(10.0**time, 10.0**first, 10.0**second)
    assert scaled == pytest.approx(plain, rel=1e-9)
    assert scaled_error == pytest.approx(plain_error, rel=0.05)


@pytest.mark.parametrize(
    ("force", "loss"),
    [("2*(heaviside(u - 3.3) - heaviside(u - 3.32))", 0.08), ("20*exp(-((u - 3.3)/0.002)^2)", 0.08 * np.sqrt(np.pi))],
)
def test_a_thin_barrier_slows_a_particle(problem, trained, force, loss):
    first = trained(problem([f"u'' = -{force}"], ["u(0) = 0", "u'(0) = 1"], {"t": [0, 10]}))
    before, after = first.solution.values(np.array([[9.0], [10.0]]))[:, 0]
    assert after - before == pytest.approx(np.sqrt(1 - loss), rel=1e-5)


def test_a_rectifier_charges(problem, trained):
    equation = "1e-4*u' = 1e-12*(exp((5*sin(100*pi*t) - u)/0.026) - 1) - u/1000"
    first = trained(problem([equation], ["u(0) = 0"], {"t": [0, 0.04]}))
    assert first.solution.values(np.array([[0.006], [0.021]]))[:, 0] == pytest.approx([4.38, 3.77], abs=0.005)


def test_a_guess_selects_the_solution(problem, trained):
    bratu = (["u'' + exp(u) = 0"], ["u(0) = 0", "u(1) = 0"], UNIT)
    heights = [
        trained(problem(*bratu, guess=guess)).solution.values(np.array([[0.5]])) for guess in (None, "4*sin(pi*x)")
    ]
    assert np.ravel(heights) == pytest.approx([0.14053921, 4.09146725], rel=1e-6)


def test_an_algebraic_unknown_follows_its_equation(problem, trained):
    first = trained(problem(["u' = -v", "v^3 = u^3"], ["u(0) = 1"], {"t": [0, 2]}, "u v", guess={"v": 1}))
    check(first, lambda t: np.exp(-t), 1e-6)


@pytest.mark.parametrize(
    ("text", "error", "cause"),
    [
        ((["u' = u^2"], ["u(0) = 1"], {"t": [0, 2]}), SolveError, "blows up.*t=1"),
        ((["u'' + pi^2*u = 0"], ["u(0) = 0", "u(1) = 0"], UNIT), SolveError, "unique"),
        ((["u'' = 1"], ["u'(0) = 0", "u'(1) = 1"], UNIT), SolveError, "unique"),
        (
            (["u'' + 4*exp(u) = 0"], ["u(0) = 0", "u(1) = 0"], UNIT),
            SolveError,
            "did not converge.*progress stopped.*`guess`",
        ),
        ((["u' = log(u)"], ["u(0) = -1"], UNIT), InputError, "equation 1.*not finite"),
        ((["u'' + 1e10*u = 0"], ["u(0) = 1", "u'(0) = 0"], UNIT), SolveError, "ucde solve"),
    ],
)
def test_no_answer_ends_in_its_cause(problem, trained, text, error, cause):
    with pytest.raises(error, match=cause):
        trained(problem(*text), budget=3)


def test_a_nonlinear_pde(problem, trained):
    front = "1 - tanh(2*(x - t))"
    conditions = [f"u({side}) = {front}" for side in ("t=0", "x=0", "x=1")]
    first = trained(problem(["u_t + u*u_x = u_xx/4"], conditions, STRIP), tolerance=1e-5)
    check(first, lambda t, x: 1 - np.tanh(2 * (x - t)), 1e-5)


def test_a_suddenly_heated_rod(problem, trained):
    first = trained(problem(["u_t = u_xx/100"], ["u(t=0) = 0", "u(x=0) = 1", "u(x=1) = 0"], STRIP), tolerance=2e-2)
    check(first, lambda t, x: special.erfc(5 * x / np.sqrt(t)), 2e-2, widest=20)
    corner, middle, side = first.estimate.deviation_at(np.array([[1e-4, 2e-3], [0.5, 0.5], [0.5, 0]]))[:, 0]
    assert side == 0
    assert corner > 10 * middle


def test_a_saved_stage_is_the_same_function(problem, trained):
    first = trained(problem(*ODES["long"][:3]))
    points = np.linspace(-50, 110, 99)[:, None]
    again = FirstStage.from_state(first.solution.problem, first.state())
    assert np.array_equal(again.solution.values(points), first.solution.values(points))
