import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ucde import InputError
from ucde.neural.domain.sampling import box_points
from ucde.neural.models.jets import streams_for
from ucde.neural.optimizers.objective import Collocation, objective_for
from ucde.neural.relations import compiled
from ucde.problems.symbols import Term

LINE, STRIP = {"x": [-1, 2]}, {"t": [0, 2], "x": [0, 1]}
CASES = {
    "initial": (["u''' = u^2"], ["u(-1) = 1", "u'(-1) = 2", "u''(-1) = 3"], LINE),
    "final": (["u'' = u"], ["u(2) = 1", "u'(2) = 2"], LINE),
    "neumann": (["u'' = u + heaviside(x)"], ["u'(-1) = 1", "u'(2) = 2"], LINE),
    "robin": (["u'' = u"], ["u'(-1) + u(-1)/3 = 1", "u(2) = 2"], LINE),
    "periodic": (["u'' = u"], ["u(-1) = u(2)", "u'(-1) = u'(2)"], LINE),
    "beam": (["u'''' = 1"], ["u(-1) = 0", "u''(-1) = 1", "u(0.5) = 1", "u'''(2) = 2"], LINE),
    "coupled": (["u' = v", "v'' = u*v"], ["u(-1) + v(2) = 1", "v'(0) = u(1)", "v(-1) = 3"], LINE, "u v"),
    "wave": (["u_tt = u_xx"], ["u(t=0) = x^2", "u_t(t=0) = 1", "u_x(x=0) = t^2", "u_x(x=1) + u(x=1) = 3 + t"], STRIP),
    "ring": (["u_t + u*u_x = u_xx"], ["u(t=0) = sin(2*pi*x)", "u(x=0) = u(x=1)"], STRIP),
    "plate": (
        ["u_t = u_xx + u_xy + u_yy"],
        ["u(t=0) = x*y", "u(x=0) = t*y", "u_x(x=1) = y", "u_y(y=0) = x + t", "u(y=1) = x + t"],
        {**STRIP, "y": [0, 1]},
    ),
}


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=3)
@given(transform=st.sampled_from(["exp", "polynomial"]), seed=st.integers(0, 99))
def test_conditions_hold_for_any_weights(problem, untrained, name, transform, seed):
    window = untrained(problem(*CASES[name]), transform, seed)
    assert not window.plan.soft
    points = box_points(window, 7, np.random.default_rng(seed))
    for condition in window.problem.conditions:
        relations = compiled(window.problem, (condition,))
        assert np.abs(relations.linearise(points, window.evaluate(points, relations.terms))[0]).max() < 1e-11


@pytest.mark.parametrize("name", CASES)
def test_each_derivative_is_the_slope_of_the_one_below(problem, untrained, name):
    window = untrained(problem(*CASES[name]))
    points = box_points(window, 6, np.random.default_rng(0))
    for term in window.problem.terms:
        for axis in np.flatnonzero(term.orders):
            shift, lower = 1e-5 * np.eye(points.shape[1])[axis], [term.derivative(axis, -1)]
            slope = (window.evaluate(points + shift, lower) - window.evaluate(points - shift, lower)) / 2e-5
            assert window.evaluate(points, [term]) == pytest.approx(slope, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("transform", ["exp", "penalty"])
@pytest.mark.parametrize("name", CASES)
def test_the_jacobian_is_autograds(problem, untrained, name, transform):
    window = untrained(problem(*CASES[name]), transform)
    side = box_points(window, 3, np.random.default_rng(0)), np.ones(3)
    objective = objective_for(window, Collocation(*side, (side,) * len(window.soft_conditions)), window.scales)
    residuals, jacobian = objective.linearise(window.weights)
    torch.testing.assert_close(residuals, objective.residuals(window.weights))
    torch.testing.assert_close(jacobian, torch.autograd.functional.jacobian(objective.residuals, window.weights))


def test_exp_is_the_textbook_transform(problem, untrained):
    window = untrained(problem(["u' = -u"], ["u(1) = 3"], {"t": [1, 3]}))
    t, streams = np.array([[1.0], [1.5], [7.0]]), streams_for([(0,)])
    output = window.network.forward(window.network.layers(window.weights), torch.tensor(t - 2)[None], streams)
    assert pytest.approx(3 + (1 - np.exp(1 - t)) * output[0].numpy()) == window.evaluate(t, [Term(0, (0,))]).T


@pytest.mark.parametrize("initial", ["u(t=0) = 1", "u(t=0) = min(x, 1 - x)"])
def test_an_initial_value_that_no_smooth_function_meets_is_penalised(problem, untrained, initial):
    window = untrained(problem(["u_t = u_xx"], [initial, "u(x=0) = 0", "u(x=1) = 0"], STRIP))
    assert [condition.text for condition in window.plan.soft] == [initial]


def test_dependent_conditions_are_refused(problem, untrained):
    window = untrained(problem(["u'' = u"], ["u(-1) + u(2) = 1", "2*u(-1) + 2*u(2) = 3"], LINE))
    with pytest.raises(InputError, match="contradicts"):
        window.evaluate(np.zeros((1, 1)), window.value_terms)
