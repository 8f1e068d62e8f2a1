import numpy as np
import pandas as pd
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

import ucde
from ucde.app.jobs import job_named
from ucde.evaluation.geodesic_figures import geodesic_figures
from ucde.geometry.metric import Metric
from ucde.problems.manifold import coordinate_symbols

S = np.linspace(0, 1, 21)
FLAT = {"coordinates": ["x", "y"], "metric": [[1, 0], [0, 1]]}


def column(path, name):
    return path.predict(S)[name].to_numpy().reshape(-1, len(S)).T


def test_the_equations_are_those_of_the_full_christoffel_symbols():
    (x, y), v, a = (sympy.Matrix(coordinate_symbols(2, order)) for order in range(3))
    parts = [
        (1 + x**2, sympy.ImmutableMatrix([[2 + y**2, x * y / 3], [x * y / 3, 1 + sympy.exp(x)]])),
        (sympy.exp(y), sympy.ImmutableMatrix([[3, 1], [1, 2]])),
    ]
    g, at = sum((w * m for w, m in parts), sympy.zeros(2)) / sum(w for w, _ in parts), (x, y)
    values = dict(zip([x, y, *v, *a], [0.3, -0.7, 1.1, 0.4, -0.2, 0.9]))
    for k, equation in enumerate(Metric("xy", parts, {}, {}).equations):
        symbols = sympy.Matrix(2, 2, lambda i, j, k=k: g[k, j].diff(at[i]) + g[k, i].diff(at[j]) - g[i, j].diff(at[k]))
        assert float(equation.subs(values)) == pytest.approx(float(((g * a)[k] + v.dot(symbols * v) / 2).subs(values)))


@pytest.mark.parametrize(
    ("start", "end"),
    [([1, 0], [2, 1.5]), ([1, 0.2], [0.8, 6]), ([1, 0], [1, 3]), ([0.5, 1], [2.5, 1]), ([2.2, -1.4], [1.1, 1.4])],
)
def test_great_circles(sphere, embedded, start, end):
    path, a, b = sphere.path(start, end), embedded(start), embedded(end)
    angle = np.arccos(a @ b)
    assert abs(path.length.mean - angle) <= 3 * path.length.std < 1e-7
    arc = (np.sin((1 - S[:, None]) * angle) * a + np.sin(S[:, None] * angle) * b) / np.sin(angle)
    assert embedded(column(path, "mean")) == pytest.approx(arc, abs=1e-6)


@settings(max_examples=20)
@given(st.floats(-4, 4), st.floats(0.1, 5), st.floats(0.1, 5))
def test_hyperbolic_distances_and_the_maps_that_undo_each_other(half_plane, x, low, high):
    path = half_plane.path([0, low], [x, high])
    distance = 2 * np.arcsinh(np.hypot(x, high - low) / (2 * np.sqrt(low * high)))
    assert path.length.mean == pytest.approx(distance, abs=1e-9)
    assert half_plane.exp([0, low], path.velocity.mean).mean == pytest.approx([x, high], abs=1e-4)


@pytest.mark.parametrize("tolerance", [1e-3, 1e-8])
def test_the_band_holds_the_semicircle_and_its_slope(half_plane_source, tolerance):
    u = 4 * S - 2
    truth = np.c_[np.tanh(u), 1 / np.cosh(u)]
    path = ucde.geodesic(half_plane_source, tolerance=tolerance).path(truth[0], truth[-1])
    assert (np.abs(column(path, "mean") - truth) <= 2.5 * column(path, "std"))[1:-1].all()
    assert column(path, "std").max() < 10 * tolerance
    assert (
        np.abs(path.velocity.mean - 4 * truth[0, 1] * np.array([truth[0, 1], -truth[0, 0]])) < 3 * path.velocity.std
    ).all()


def test_the_way_round_a_hill_is_taken_although_the_line_over_it_is_a_geodesic_too():
    slowness = "1 + 30*exp(-x^2 - y^2)"
    path = ucde.geodesic({**FLAT, "metric": [[slowness, 0], [0, slowness]]}).path([-3, 0], [3, 0])
    x = np.linspace(-3, 3, 1001)
    assert path.length.mean < 0.6 * np.trapezoid(np.sqrt(1 + 30 * np.exp(-(x**2))), x)
    assert abs(column(path, "mean")[10, 1]) > 1.5


def test_an_uncertain_entry_reaches_the_length():
    path = ucde.geodesic({**FLAT, "metric": [[{"mean": 4, "std": 0.5}, 0], [0, 1]]}, members=128).path([0, 0], [1, 1])
    assert [path.length.lower, path.length.upper] == pytest.approx(np.sqrt([5 - 0.98, 5 + 0.98]), rel=2e-3)


def test_an_uncertain_metric_reaches_the_path():
    source = {**FLAT, "parameters": {"c": {"low": 0.5, "high": 2}}, "metric": [["c/y^2", 0], [0, "1/y^2"]]}
    path = ucde.geodesic(source, members=128).path([-1, 1], [1, 1])
    tops = np.sqrt(1 + 0.5 + 1.5 * np.array([0.025, 0.975]))
    assert [column(path, "lower")[10, 1], column(path, "upper")[10, 1]] == pytest.approx(tops, rel=3e-3)
    assert path.sample(S, 50)[:, 10, 1].std() == pytest.approx(column(path, "std")[10, 1], rel=0.3)


def test_every_draw_of_a_learned_metric_follows_the_points():
    manifold = ucde.geodesic("horseshoe", members=32)
    assert np.linalg.norm(manifold.paths[0].sample(S, 100), axis=-1).min() > 0.7
    assert len(geodesic_figures(manifold)["geodesics"].axes[0].collections[0].get_paths()) == 20


def test_a_learned_metric_from_a_file_does_not_depend_on_units(tmp_path):
    rng = np.random.default_rng(0)
    angles, lengths = rng.uniform(0, 3, 90), []
    points = np.c_[np.cos(angles), np.sin(angles)] + 0.05 * rng.standard_normal((90, 2))
    for scale in ([1, 1], [1e6, 1e-4]):
        pd.DataFrame(points * scale, columns=["x", "y"]).to_csv(tmp_path / "points.csv", index=False)
        source = {**FLAT, "metric": {"components": 4}, "points": {"file": str(tmp_path / "points.csv")}, "mean": False}
        lengths.append(ucde.geodesic(source).path(points[0] * scale, points[1] * scale).length.mean)
    assert lengths[0] == pytest.approx(lengths[1], rel=1e-7)


def test_the_job_writes_its_tables(half_plane_source, tmp_path):
    paths = [{"from": [0, 1], "to": [0, 4]}, {"from": [0, 1], "velocity": [0, 1]}]
    source = {**half_plane_source, "paths": paths, "points": [[0, 1], [0, 4]], "mean": "true"}
    job_named("geodesic").compute(source, {}, lambda step: None, tmp_path)
    found = pd.read_csv(tmp_path / "geodesics.csv")["mean"].to_numpy().reshape(2, 5)
    assert found == pytest.approx(np.array([[np.log(4), 0, np.log(4), 0, 4], [1, 0, 1, 0, np.e]]), abs=1e-7)
    assert pd.read_csv(tmp_path / "mean.csv")["mean"].tolist() == pytest.approx([0, 2], abs=1e-7)
    assert len(pd.read_csv(tmp_path / "paths.csv")) == 2 * 2 * 101


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"metric": [[1, 0]]}, "2 rows of 2"),
        ({"metric": [[1, "x"], [0, 1]]}, "mirror image"),
        ({"metric": [[1, 0], [0, "z"]]}, "z"),
        ({"metric": "learned"}, "at least 4 different"),
        ({"metric": [[1, 0], [0, "x"]], "paths": [{"from": [1, 0], "to": [-1, 0]}]}, "path 1: to: .* x = -1"),
        ({"paths": [{"from": [0, 0]}]}, "one of `to` and `velocity`"),
        ({"paths": [{"from": [0, 0], "to": [1]}]}, r"expected \[x, y\]"),
        ({"mean": "true"}, "`points`"),
    ],
)
def test_a_faulty_manifold_is_refused(change, cause):
    with pytest.raises(ucde.InputError, match=cause):
        ucde.geodesic({**FLAT, **change})
