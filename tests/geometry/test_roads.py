"""Fast roads and thin walls, against Snell's law in a layered medium."""

import numpy as np
import pytest
from scipy import integrate

import ucde


def conformal(slowness, names="xy", periodic=None, **settings):
    metric = [[f"({slowness})^2" if row == column else 0 for column in names] for row in names]
    return ucde.geodesic({"coordinates": list(names), "metric": metric, "periodic": periodic}, **settings)


def head_wave(depth, offset, width, distance):
    """The length by a Gaussian road: p·distance + 2∫√(n² - p²), where p is the slowness on its floor."""

    def excess(y):
        return np.sqrt((1 - depth * np.exp(-((y / width) ** 2))) ** 2 - (1 - depth) ** 2)

    ramp = integrate.quad(excess, 0, offset, points=[min(5 * width, offset / 2)], epsabs=1e-11)[0]
    return (1 - depth) * distance + 2 * ramp


@pytest.mark.parametrize(
    ("depth", "offset", "width", "across", "end"),
    [
        (0.99, 3, 0.5, "(y - 3)^2", [10, 0]),
        (0.5, 2, 0.003, "(y + 2)^2", [10, 0]),
        (0.9, 4, 0.02, "(0.6*y - 0.8*x - 4)^2", [6, 8]),
        (0.8, 2.5, 0.1, "(y - 1.5)^2 + (z - 2)^2", [10, 0, 0]),
    ],
)
def test_a_fast_road_is_taken(depth, offset, width, across, end):
    manifold = conformal(f"1 - {depth}*exp(-({across})/{width}^2)", "xyz"[: len(end)])
    length = manifold.path(np.zeros(len(end)), end).length
    assert length.mean == pytest.approx(head_wave(depth, offset, width, 10), rel=1e-7)


def test_a_road_is_followed_far_beyond_the_ends():
    manifold = conformal("1 - 0.99*exp(-((sqrt((x - 5)^2 + (y - 20)^2) - 21)/0.5)^2) + 50*exp(-(x - 5)^2 - (y/6)^8)")
    path = manifold.path([0, 0], [10, 0])
    assert path.length.mean < 2 and path.predict([0.5])["mean"].iloc[1] > 40


def test_a_thin_wall_counts_towards_the_length():
    length = conformal("1 + 30*exp(-((x - 4.3)/0.01)^2)").path([0, 0], [10, 0]).length
    assert length.mean == pytest.approx(10 + 0.3 * np.sqrt(np.pi), rel=1e-8)


def test_the_long_way_round_a_cylinder_is_taken_where_it_is_quicker():
    path = conformal("0.1 + 3*sin(x/2)^16", periodic={"x": "2*pi"}).path([np.pi - 0.7, 0], [np.pi + 0.7, 0])
    truth = integrate.quad(lambda x: 0.1 + 3 * np.sin(x / 2) ** 16, 0.7 - np.pi, np.pi - 0.7)[0]
    assert path.length.mean == pytest.approx(truth, rel=1e-8)


def test_a_shorter_way_that_no_geodesic_follows_is_named():
    with pytest.raises(ucde.SolveError, match=r"a way of length 4\.9"):
        conformal("1 - 0.9*heaviside(y - 2)*heaviside(2.1 - y)").path([0, 0], [10, 0])


def test_the_mean_of_two_points_lies_on_the_road_between_them():
    manifold = conformal("1 - 0.5*exp(-((y - 2)/0.5)^2)", tolerance=1e-3)
    mean = manifold.karcher_mean([[0, 0], [10, 0]])
    assert (np.abs(mean.point.mean - [5, 2]) < 3 * mean.point.std).all()
    assert mean.spread == pytest.approx(head_wave(0.5, 2, 0.5, 10) / 2, rel=1e-4)
