import numpy as np
import pytest

import ucde


def test_a_false_solution_that_refinement_exposes_is_replaced():
    equations = ["x'' = 2*x'*y'/y", "y'' = (y'^2 - x'^2)/y"]
    conditions = ["x(-2) = -tanh(2)", "y(-2) = sech(2)", "x(2) = tanh(2)", "y(2) = sech(2)"]
    posterior = ucde.solve(
        {"unknowns": "x y", "domain": {"s": [-2, 2]}, "equations": equations, "conditions": conditions}
    )
    s = np.linspace(-2, 2, 9)
    assert posterior.marginals(s[:, None]).mean == pytest.approx(np.c_[np.tanh(s), 1 / np.cosh(s)], abs=1e-5)


def test_the_band_covers_many_bounces_at_a_tight_tolerance():
    """Between walls at 0 and 1 that push back with a constant force, which takes 0.002 to turn the particle."""
    equation = "x'' = 1000*(heaviside(-x) - heaviside(x - 1))"
    problem = {
        "unknowns": "x",
        "domain": {"t": [0, 20]},
        "equations": equation,
        "conditions": ["x(0) = 0.5", "x'(0) = 1"],
    }
    middles = 1.002 * np.arange(1, 20)
    belief = ucde.solve(problem, tolerance=1e-10).marginals(middles[:, None])
    assert np.all(np.abs(belief.mean - 0.5) <= 2 * belief.std)
    assert belief.std.max() < 1e-6
