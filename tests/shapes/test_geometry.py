"""Quadrature on shapes, against closed forms and the divergence theorem."""

import numpy as np
import pytest

from ucde.neural.domain.space import Space
from ucde.neural.focus import Focus
from ucde.problems.build import build_problem


def on_shape(text, variables="xy", **more):
    sides = [f"u({name}={end}) = 0" for name in variables for end in (-1, 1)]
    source = {
        "unknowns": "u",
        "domain": {name: [-1, 1] for name in variables},
        "shape": {"edge": text},
        "equations": [" + ".join(f"u_{name}{name}" for name in variables) + " = 1"],
        "conditions": [*sides, "u(edge) = 0"],
    }
    return build_problem(source | more)


def measures(problem):
    solids, boundary, _ = problem.geometry.whole
    return solids.pieces.rule(12)[1].sum(), problem.geometry.rule_on(boundary, 12)[1].sum()


@pytest.mark.parametrize(
    ("text", "area", "perimeter"),
    [
        ("x^2 + y^2 < 1", np.pi, 2 * np.pi),
        ("(x - 0.3137)^2 + (y + 0.271)^2 > 1e-8", 4 - 1e-8 * np.pi, 8 + 2e-4 * np.pi),
        ("0.899^2 < x^2 + y^2 < 0.9^2", np.pi * (0.9**2 - 0.899**2), 2 * np.pi * 1.799),
        ("abs(x) + abs(y) < 0.7", 0.98, 2.8 * 2**0.5),
        ("max(abs(x), abs(y)) > 0.5", 3, 12),
        ("x > 0 or y > 0", 3, 8),
        ("x^2 + y^2 < 0.81 and y > x", 0.405 * np.pi, 0.9 * np.pi + 1.8),
        ("not polygon((0, 0), (0.6, 0), (0, 0.8))", 3.76, 10.4),
        ("x + y < 2 - 1e-6", 4 - 5e-13, 8 - (2 - 2**0.5) * 1e-6),
    ],
)
def test_area_and_perimeter(text, area, perimeter):
    assert measures(on_shape(text)) == pytest.approx((area, perimeter), rel=1e-9)


def test_a_narrow_spike_is_seen():
    area, _ = measures(on_shape("y < 0.5*exp(-((x - 0.123)/0.001)^2)"))
    assert area == pytest.approx(2 + 5e-4 * np.pi**0.5, rel=1e-9)


def test_a_ball():
    assert measures(on_shape("x^2 + y^2 + z^2 < 0.81", "xyz")) == pytest.approx((0.972 * np.pi, 3.24 * np.pi), rel=1e-5)


def random_shape(rng):
    angles = 2 * np.pi * (np.arange(7) + rng.uniform(0, 0.9, 7)) / 7
    corners = rng.uniform(0.4, 1.2, 7)[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    polygon = f"polygon({', '.join(f'({x}, {y})' for x, y in corners)})"
    holes = (
        f"(x - ({x}))^2 + {rng.uniform(0.5, 2)}*(y - ({y}))^2 > {rng.uniform(0.01, 0.1)}"
        for x, y in rng.uniform(-0.7, 0.7, (3, 2))
    )
    return " and ".join([polygon, *holes])


@pytest.mark.parametrize("seed", range(8))
def test_the_divergence_theorem(seed):
    geometry = on_shape(random_shape(np.random.default_rng(seed))).geometry
    solids, boundary, _ = geometry.whole
    (inside, volumes), (edge, lengths, normals) = solids.pieces.rule(12), geometry.rule_on(boundary, 12)
    rates = np.array([1.0, -2.0])
    outflow = (np.exp(edge @ rates) * normals.sum(axis=-1) * lengths).sum()
    assert outflow == pytest.approx(rates.sum() * (np.exp(inside @ rates) * volumes).sum(), rel=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_patches_tile_the_shape_and_hold_their_own_points(seed):
    rng = np.random.default_rng(seed)
    problem = on_shape(random_shape(rng), equations=["u_xx + u_yy = where(x^2 + y < 0.1, 1, 0)"])
    space = Space(problem, Focus.of_priors(problem))
    mesh = space.first_mesh()
    cover, area = space.cover(mesh.split(rng.random(mesh.low.shape) < 0.4)), 0
    for points in cover.insides(8, is_exact=True):
        (patches,), (positions,) = points.patches, points.positions
        area += points.weights.sum(axis=1) @ (2 * cover.half_widths[patches]).prod(axis=1)
        assert np.array_equal(cover.locate(positions.reshape(-1, 2)), patches.repeat(positions.shape[1]))
    assert area == pytest.approx(measures(problem)[0], rel=1e-8)


def test_the_boundary_counts_as_inside():
    problem = on_shape("polygon((0, 0), (0.9, 0), (0.9, 0.1))")
    points = np.array([[0, 0], [0.9, 0.1], [0.45, 0.05], [0.9, 0.05], [0.45, 0.0501], [-1e-6, 0]])
    assert problem.contains(points).tolist() == [True, True, True, True, False, False]
