"""Shapes, materials and flows against closed forms. The band must hold the truth."""

import meshio
import numpy as np
import pytest

import ucde
from ucde.evaluation.figures import solution_figures
from ucde.evaluation.survey import survey_solution
from ucde.evaluation.vtk import write_vtk
from ucde.storage import load

SQUARE = {"x": [-1, 1], "y": [-1, 1]}
LAPLACE = {"unknowns": "u", "domain": SQUARE, "equations": ["u_xx + u_yy = 0"]}
DISC = LAPLACE | {"shape": {"rim": "x^2 + y^2 < 1"}}
TRIANGLE = {"rim": "polygon((-1, -1), (1, -1), (0, 1))"}


def on_sides(value, unknown="u"):
    return [f"{unknown}({name}={end}) = {value}" for name in "xy" for end in (-1, 1)]


def error_of(posterior, truth, allowed):
    """The worst unknown's, once the band is seen to hold it."""
    problem = posterior.problem
    points = np.random.default_rng(1).uniform(*np.transpose(problem.domain), (600, len(problem.domain)))
    points = problem.on_shape(points)
    true = np.atleast_2d(truth(*points.T)).T
    belief, size = posterior.marginals(points), np.sqrt(np.mean(true**2, axis=0))
    errors = np.abs(belief.mean[:, : true.shape[1]] - true) / size
    assert ((errors <= 1.96 * belief.std[:, : true.shape[1]] / size + 1e-11).mean(axis=0) >= 0.9).all()
    assert np.sqrt(np.mean(errors**2, axis=0)).max() <= allowed
    return np.sqrt(np.mean(errors**2, axis=0)).max()


@pytest.fixture(scope="module")
def ring():
    shape = {"bore": "x^2 + y^2 > r^2", "skin": "x^2 + y^2 < 1"}
    conditions = ["u(bore) = log(r)", "u_n(skin) + u(skin) = 1"]
    return ucde.train(LAPLACE | {"shape": shape, "parameters": {"r": 0.4}, "conditions": conditions})


def test_a_ring(ring):
    error_of(ring, lambda x, y: np.log(np.hypot(x, y)), 1e-6)


def test_points_outside_are_empty(ring):
    means = ring.predict([[0, 0], [0.4, 0], [0, -1], [0.9, 0.9]])["mean"]
    assert np.allclose(means, [np.nan, np.log(0.4), 0, np.nan], atol=1e-5, equal_nan=True)


def test_quantities_on_a_shape(ring):
    truths = {
        "integral(1)": 0.84 * np.pi,
        "integral(u)": -np.pi * (0.42 + 0.16 * np.log(0.4)),
        "integral(u_n, bore)": -2 * np.pi,
        "integral(x*n_x, skin)": np.pi,
        "minimum(u)": np.log(0.4),
        "maximum(u_x, bore)": 2.5,
    }
    for row, truth in zip(ring.quantities(list(truths)).itertuples(), truths.values()):
        assert row.mean == pytest.approx(truth, rel=1e-4)
        assert abs(row.mean - truth) <= 3 * row.std <= 1e-3 * abs(truth)


def test_figures_and_vtk(ring, tmp_path):
    assert {"shape", "maps"} <= set(solution_figures(ring, None, survey_solution(ring, None)))
    write_vtk(ring, tmp_path / "ring.vtu")
    mesh = meshio.read(tmp_path / "ring.vtu")
    assert np.allclose(mesh.point_data["u"], np.log(np.hypot(*mesh.points.T[:2])), atol=1e-5)
    x, y = np.moveaxis(mesh.points[mesh.cells_dict["quad"], :2], -1, 0)
    areas = (x * np.roll(y, -1, axis=1) - y * np.roll(x, -1, axis=1)).sum(axis=1) / 2
    assert areas.min() >= 0
    assert areas.sum() == pytest.approx(0.84 * np.pi, rel=1e-3)


def test_a_polygon_in_a_file_is_saved_with_the_run(tmp_path):
    (tmp_path / "my outline.csv").write_text(f"x,y\n0,0\n1,0\n0.5,{0.75**0.5}\n0,0\n")
    shape = {"outline": f"polygon({tmp_path / 'my outline.csv'})"}
    changes = {"shape": shape, "equations": ["u_xx + u_yy = -2"], "conditions": ["u(outline) = 0"]}
    ucde.train(LAPLACE | changes).save(tmp_path)
    (tmp_path / "my outline.csv").unlink()
    assert load(tmp_path).quantities("2*integral(u)")["mean"][0] == pytest.approx(3**0.5 / 80, rel=1e-6)


def test_the_error_at_an_inner_corner_follows_the_tolerance():
    corner = "(x^2 + y^2)^(1/3)*cos(2/3*atan2(y - x, x + y))"
    problem = LAPLACE | {"shape": {"notch": "x > 0 or y > 0"}, "conditions": [*on_sides(corner), "u(notch) = 0"]}

    def truth(x, y):
        return np.hypot(x, y) ** (2 / 3) * np.cos(2 / 3 * np.arctan2(y - x, x + y))

    coarse, fine = (error_of(ucde.train(problem, tolerance=each), truth, 2 * each) for each in (1e-3, 1e-5))
    assert fine < coarse / 10


def test_conditions_on_parts_of_a_boundary():
    conditions = ["u(rim) = exp(x)*cos(y) where y < x", "u_n(rim) = exp(x)*(n_x*cos(y) - n_y*sin(y)) where y >= x"]
    error_of(ucde.train(DISC | {"conditions": conditions}), lambda x, y: np.exp(x) * np.cos(y), 1e-6)


@pytest.mark.parametrize("anchor", ["integral(u) = 3*pi", "u(x=0.5, y=0.5) = 3.25"])
def test_a_level_is_fixed(anchor):
    posterior = ucde.train(DISC | {"conditions": ["u_n(rim) = 2*x*y", anchor]})
    error_of(posterior, lambda x, y: 3 + x * y, 1e-6)


def test_a_nonlinear_equation_that_is_undefined_at_zero():
    changes = {"equations": ["u_xx + u_yy = (u_x^2 + u_y^2)/u"], "conditions": ["u(rim) = 300*exp(x*y)"]}
    error_of(ucde.train(DISC | changes), lambda x, y: 300 * np.exp(x * y), 1e-6)


def test_a_shape_in_time():
    problem = DISC | {
        "domain": {"t": [0, 0.5], **SQUARE},
        "shape": TRIANGLE,
        "equations": ["u_t = u_xx + u_yy"],
        "conditions": ["u(t=0) = cos(x)", "u(rim) = exp(-t)*cos(x)"],
    }
    error_of(ucde.train(problem), lambda t, x, y: np.exp(-t) * np.cos(x), 2e-6)


@pytest.mark.parametrize("contrast", [1e-4, 1e4])
def test_a_round_inclusion(contrast):
    share = (contrast - 1) / (contrast + 1)
    problem = LAPLACE | {
        "definitions": {"k": f"where(x^2 + y^2 < 0.25, {contrast}, 1)"},
        "equations": ["(k*u_x)_x + (k*u_y)_y = 0"],
        "conditions": on_sides(f"x*(1 - {share}/4/(x^2 + y^2))"),
    }
    error_of(ucde.train(problem), lambda x, y: x * (1 - share / np.maximum(4 * (x**2 + y**2), 1)), 2e-6)


def test_darcy_flow_keeps_only_its_normal_component():
    problem = {
        "unknowns": "p u v",
        "domain": SQUARE,
        "definitions": {"k": "where(x + y < 0.2, 1, 5)"},
        "equations": ["u = -k*p_x", "v = -k*p_y", "u_x + v_y = 0"],
        "conditions": on_sides("x - y + (x + y - 0.2)/k", "p"),
    }

    def truth(x, y):
        k = np.where(x + y < 0.2, 1, 5)
        return [x - y + (x + y - 0.2) / k, -k - 1, k - 1]

    error_of(ucde.train(problem), truth, 1e-6)


def test_layers_whose_capacity_jumps_too():
    problem = {
        "unknowns": "T",
        "domain": {"t": [0, 1], "x": [-1, 1]},
        "definitions": {"k": "where(x < 0, 1, 10)"},
        "equations": ["T_t = (k*T_x)_x/k"],
        "conditions": ["T(t=0) = sin(pi*x)/k", "T(x=-1) = 0", "T(x=1) = 0"],
    }
    error_of(
        ucde.train(problem), lambda t, x: np.exp(-(np.pi**2) * t) * np.sin(np.pi * x) / np.where(x < 0, 1, 10), 1e-5
    )


@pytest.mark.parametrize("solver", [ucde.train, ucde.solve])
def test_a_layered_rod(solver):
    problem = {
        "unknowns": "T",
        "domain": {"x": [0, 1]},
        "definitions": {"k": "where(x < 0.5, 1, 1e-4)"},
        "equations": ["(k*T')' + 1 = 0"],
        "conditions": ["T(0) = 0", "T'(1) = 1e4"],
    }

    def truth(x):
        return [np.where(x < 0.5, 2 * x - x**2 / 2, 0.875 + 1e4 * (2 * x - x**2 / 2 - 0.875)), 2 - x]

    posterior = solver(problem)
    assert list(posterior.predict([0.5])["unknown"]) == ["T"]
    error_of(posterior, truth, 1e-6)


def test_a_stepped_cantilever():
    problem = {
        "unknowns": "w",
        "domain": {"x": [0, 2]},
        "equations": ["(where(x < 1, 2, 1)*w'')'' = 0"],
        "conditions": ["w(0) = 0", "w'(0) = 0", "w''(2) = 0", "w'''(2) = -1"],
    }
    assert ucde.solve(problem).predict([2.0])["mean"][0] == pytest.approx(1.5, rel=1e-6)


def test_flow_between_turning_cylinders():
    problem = {
        "unknowns": "u v p",
        "domain": SQUARE,
        "shape": {"rotor": "x^2 + y^2 > 0.25", "case": "x^2 + y^2 < 1"},
        "equations": [
            "u*u_x + v*u_y + p_x = (u_xx + u_yy)/10",
            "u*v_x + v*v_y + p_y = (v_xx + v_yy)/10",
            "u_x + v_y = 0",
        ],
        "conditions": ["u(rotor) = -4*y", "v(rotor) = 4*x", "u(case) = -y", "v(case) = x", "p(x=0, y=1) = -0.5"],
    }
    posterior = ucde.train(problem, tolerance=1e-4)
    error_of(posterior, lambda x, y: np.array([-y, x, -0.5 + 0 * x]) / (x**2 + y**2), 2e-4)
    assert "streamlines" in solution_figures(posterior, None, survey_solution(posterior, None))


def test_an_uncertain_source_on_a_shape():
    changes = {"shape": TRIANGLE, "equations": ["u_xx + u_yy = 4*q"], "conditions": ["u(rim) = q*(x^2 + y^2)"]}
    posterior = ucde.train(LAPLACE | changes | {"parameters": {"q": {"mean": 2, "std": 0.1}}})
    table = posterior.predict([[0, 0.5], [0.9, 0.9]])
    assert np.allclose(table[["mean", "std"]], [[0.5, 0.025], [np.nan, np.nan]], rtol=1e-2, equal_nan=True)
    assert not posterior.report.warnings


def test_an_ensemble_on_a_shape():
    problem = LAPLACE | {"shape": TRIANGLE, "conditions": ["u(rim) = exp(x)*cos(y)"]}
    means = ucde.train(problem, method="ensemble").predict([[0.2, 0], [0.9, 0.9]])["mean"]
    assert np.allclose(means, [np.exp(0.2), np.nan], rtol=1e-5, equal_nan=True)
