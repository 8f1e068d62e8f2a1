import numpy as np
import pytest
from scipy import special

from ucde.evaluation import first_order
from ucde.evaluation.reference import reference_solution


def ode(equations, conditions, domain, unknowns="y", **more):
    lists = {"equations": equations.split(";"), "conditions": conditions.split(";")}
    return {"unknowns": unknowns.split(), "domain": {"t": domain}, **lists, **more}


CASES = {
    "mid-range start": (ode("y'' = -y", "y(1) = sin(1); y'(1) = cos(1)", [-5, 9]), np.sin),
    "stiff": (ode("y' = -1e7*(y - cos(t)) - sin(t)", "y(0) = 1", [0, 3]), np.cos),
    "tiny seed": (ode("y' = y*(1 - y)", "y(0) = 1e-15", [0, 50]), lambda t: 1 / (1 + (1e15 - 1) * np.exp(-t))),
    "late step": (ode("y' = heaviside(t - 1975.3)", "y(1950) = 0", [1950, 2000]), lambda t: np.maximum(t - 1975.3, 0)),
    "pulse": (
        ode("y' = exp(-((t - 7.01)/0.001)^2)", "y(0) = 0", [0, 10]),
        lambda t: 0.0005 * np.sqrt(np.pi) * special.erfc((7.01 - t) / 0.001),
    ),
    "singular start": (ode("y'' + 2/t*y' + y^5 = 0", "y(0) = 1; y'(0) = 0", [0, 9]), lambda t: (1 + t**2 / 3) ** -0.5),
    "implicit, falling branch": (ode("y'^2 = y^2", "y(0) = 1", [0, 2]), lambda t: np.exp(-t)),
    "algebraic unknown": (ode("y' = -z; z^3 + z = y^3 + y", "y(0) = 1", [0, 2], "y z"), lambda t: [np.exp(-t)] * 2),
    "layer": (ode("0.001*y'' = y'", "y(0) = 0; y(1) = 1", [0, 1]), lambda t: np.exp((t - 1) / 0.001)),
    "singular end": (ode("y'' + y'/t = y", "y'(0) = 0; y(1) = 1", [0, 1]), lambda t: special.i0(t) / special.i0(1)),
    "three points": (
        ode("y''' = -y'", "y(0) = 0; y(1) = sin(1); y(1.5) = sin(1.5)", [0, 2], extrapolate={"t": [-1, 4]}),
        np.sin,
    ),
    "periodic": (ode("y'' - y = -2*sin(t)", "y(0) = y(2*pi); y'(0) = y'(2*pi)", [0, "2*pi"]), np.sin),
    "two-point step": (
        ode("y'' = heaviside(t - 0.3)", "y(0) = 0; y(1) = 0.245", [0, 1]),
        lambda t: np.maximum(t - 0.3, 0) ** 2 / 2,
    ),
    "two-point units": (
        ode("y'' = 1e12*y", "y(0) = 1e9; y'(1e-6) = 1e6*y(1e-6)", [0, 1e-6]),
        lambda t: 1e9 * np.exp(1e6 * t),
    ),
}


def reference_on_grid(source, posterior):
    times = np.linspace(*posterior.problem.extent[0], 301)
    return times, *reference_solution(source, posterior)(times[:, None])


@pytest.mark.parametrize("name", CASES)
def test_the_reference_matches_closed_forms_and_owes_nothing_to_the_posteriors_error(stated, name):
    source, truth = CASES[name]
    times, values, accuracy = reference_on_grid(source, stated(source, lambda t: 1.01 * np.array(truth(t))))
    expected = np.atleast_2d(truth(times)).T
    assert np.abs(values - expected).max() < 1e-9 * np.abs(expected).max()
    assert np.abs(values - expected).max() < 3 * accuracy.max() < 1e-7 * np.abs(expected).max()


def test_the_reference_ends_at_a_blow_up(stated):
    source = ode("y' = y^2", "y(0) = 1", [0, 0.5], extrapolate={"t": [0, 2]})
    times, values, _ = reference_on_grid(source, stated(source, np.exp))
    np.testing.assert_allclose(values[times < 0.99, 0], 1 / (1 - times[times < 0.99]), rtol=1e-9)
    assert np.isnan(values[times >= 1]).all()


def test_chaos_leaves_no_reference_where_digits_have_run_out(stated):
    source = ode("x' = 10*(y - x); y' = x*(28 - z) - y; z' = x*y - 8/3*z", "x(0)=1; y(0)=1; z(0)=1", [0, 50], "x y z")
    times, values, _ = reference_on_grid(source, stated(source, lambda t: [t, t, t]))
    assert np.isfinite(values[times < 10]).all() and np.isnan(values[times > 40]).all()


def test_there_is_no_reference_beyond_the_work_allowed(stated, monkeypatch):
    monkeypatch.setattr(first_order, "MAX_WORK", 1e6)
    source = ode("y'' = -y", "y(0) = 0; y'(0) = 1", [0, 1e6])
    assert np.isnan(reference_on_grid(source, stated(source, np.sin))[1][1:]).all()


def test_a_problem_without_a_solution_has_no_reference(stated):
    source = ode("y'' + 4*exp(y) = 0", "y(0) = 0; y(1) = 0", [0, 1])
    assert np.isnan(reference_on_grid(source, stated(source, lambda t: t * (1 - t)))[1]).all()


def test_uncertain_parameters_have_no_reference(stated):
    source = ode("y' = -k*y", "y(0) = 1", [0, 1], parameters={"k": {"mean": 1, "std": 0.1}}, exact={"y": "exp(-k*t)"})
    assert reference_solution(source, stated(source, np.exp)) is None
