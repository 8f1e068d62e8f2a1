import numpy as np
import pytest

import ucde


def test_on_the_sphere_across_the_seam_it_matches_a_descent_in_closed_form(sphere, embedded):
    rng = np.random.default_rng(0)
    points = np.c_[rng.uniform(0.6, 1.9, 8), rng.uniform(-1, 1, 8) % (2 * np.pi)]
    vectors = embedded(points)
    mean = vectors[0]
    for _ in range(100):
        tangents = vectors - np.outer(vectors @ mean, mean)
        pull = (tangents / np.sinc(np.arccos(np.minimum(vectors @ mean, 1)) / np.pi)[:, None]).mean(axis=0)
        mean = np.cos(np.linalg.norm(pull)) * mean + np.sinc(np.linalg.norm(pull) / np.pi) * pull
    found = sphere.karcher_mean(points).point
    assert np.linalg.norm(embedded(found.mean) - mean) < 3 * np.linalg.norm(found.std) < 1e-6


def test_two_far_points_of_the_hyperbolic_plane_have_their_midpoint_as_mean(half_plane):
    found = half_plane.karcher_mean([[-4, 0.5], [4, 0.5]])
    assert found.point.mean == pytest.approx([0, np.hypot(4, 0.5)], abs=1e-6)
    assert found.spread == pytest.approx(np.arcsinh(8))


def test_one_point_is_its_own_mean(half_plane):
    assert half_plane.karcher_mean([[1, 2]] * 2).point.mean == pytest.approx([1, 2])


def test_loose_inner_solves_halve_the_work_for_the_same_answer(half_plane_source):
    rng = np.random.default_rng(0)
    points = np.c_[rng.normal(0, 1.5, 30), np.exp(rng.normal(0, 0.8, 30))]
    loose, tight = (ucde.geodesic(half_plane_source, adaptive=flag).karcher_mean(points) for flag in (True, False))
    assert loose.point.mean == pytest.approx(tight.point.mean, abs=1e-7)
    assert loose.evaluations <= tight.evaluations / 2


def test_an_uncertain_metric_reaches_the_mean(half_plane_source):
    metric = [["c/y^2", 0], [0, "1/y^2"]]
    manifold = ucde.geodesic({**half_plane_source, "metric": metric, "parameters": {"c": {"mean": 1, "std": 0.1}}})
    point = manifold.karcher_mean([[-1, 1], [1, 1]]).point  # at the height √(1 + c)
    assert point.std == pytest.approx([0, 0.05 / np.sqrt(2)], abs=2e-3)
