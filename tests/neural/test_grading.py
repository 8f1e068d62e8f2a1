import numpy as np
import pytest

import ucde
from ucde.neural.domain.mesh import Mesh
from ucde.neural.patches.grading import Singularities

UNIT = Mesh.through([np.array([0.0, 1])] * 2)


@pytest.mark.parametrize(("target", "width"), [(None, 1 / 8), (1e-9, 1 / 8), (0.2, 1 / 4), (3, 1)])
def test_a_singular_point_gets_the_layers_that_its_error_needs(target, width):
    corner = Singularities(np.array([[0.99, 0.01]]), np.ones((1, 2)), errors=np.ones(1), gains=np.full(1, 4.0))
    mesh = corner.graded(UNIT, np.zeros(2), target)
    (leaf,) = mesh.locate(corner.positions)
    assert (mesh.high - mesh.low)[leaf].tolist() == [width, width]
    assert len(mesh) == 1 - 3 * np.log2(width)


def test_a_change_of_condition_takes_few_patches_and_the_band_holds_there():
    crack = "sqrt(sqrt((x - 0.3)^2 + y^2) + x - 0.3)"
    sides = [f"u({side}) = {crack}" for side in ("x=-1", "x=1", "y=1")]
    posterior = ucde.train(
        {
            "unknowns": ["u"],
            "domain": {"x": [-1, 1], "y": [0, 1]},
            "equations": ["u_xx + u_yy = 0"],
            "conditions": [*sides, "u(y=0) = 0 where x < 0.3", "u_y(y=0) = 0 where x > 0.3"],
        },
        tolerance=1e-5,
    )
    rng = np.random.default_rng(0)
    radii, angles = 0.6 * 10 ** rng.uniform(-4, 0, 400), rng.uniform(0, np.pi, 400)
    found = posterior.predict(np.column_stack([0.3 + radii * np.cos(angles), radii * np.sin(angles)]))
    errors = found["mean"] - np.sqrt(2 * radii) * np.cos(angles / 2)
    assert np.mean(abs(errors) < 1.96 * found["std"]) > 0.95
    assert posterior.report.metrics["stage1/estimated_error"] < 1e-5
    assert posterior.report.metrics["stage1/windows"] < 250


def test_a_loaded_bracket_does_not_leak_its_load_to_relieve_the_inner_corner():
    free = [f"{stress}({side}=0) = 0" for side, normal in (("x", "sxx"), ("y", "syy")) for stress in (normal, "sxy")]
    notch = ["sxx(notch)*n_x + sxy(notch)*n_y = 0", "sxy(notch)*n_x + syy(notch)*n_y = 0"]
    bracket = {
        "unknowns": ["u", "v"],
        "domain": {"x": [0, 0.1], "y": [0, 0.1]},
        "shape": {"notch": "x < 0.04 or y < 0.04"},
        "parameters": {"E": 2e11, "nu": 0.3},
        "definitions": {
            "sxx": "E/(1 - nu^2)*(u_x + nu*v_y)",
            "syy": "E/(1 - nu^2)*(v_y + nu*u_x)",
            "sxy": "E/(2 + 2*nu)*(u_y + v_x)",
        },
        "equations": ["(sxx)_x + (sxy)_y = 0", "(sxy)_x + (syy)_y = 0"],
        "conditions": ["u(y=0.1) = 0", "v(y=0.1) = 0", "sxx(x=0.1) = 0", "sxy(x=0.1) = -1e6", *free, *notch],
    }
    tip = ucde.train(bracket, tolerance=1e-3, budget=10).predict([[0.1, 0.02]])
    by_finite_elements = np.array([-1.004700e-5, -2.353013e-5])  # NGSolve, at degree 7 on a graded mesh
    assert tip["mean"].to_numpy() == pytest.approx(by_finite_elements, rel=2e-2)
    assert (abs(tip["mean"] - by_finite_elements) < 1.96 * tip["std"]).all()
