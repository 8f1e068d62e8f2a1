"""Slopes and integrals of drawn functions cover the truth on the built-ins, and are not idle."""

from functools import cache

import numpy as np
import pytest
from scipy import integrate

import ucde
from ucde.evaluation.reference import reference_solution
from ucde.problems.files import find_source

ODES = ["exp_decay", "squared_exp", "logistic", "lcdm", "duffing", "van_der_pol", "lotka_volterra", "epidemic"]
ODES += ["rlc_pulse", "cantilever", "boundary_layer", "bratu", "lane_emden", "projectile", "room"]
RUNS = [*((command, name) for name in ODES for command in ("solve", "train")), ("train", "heat"), ("train", "poisson")]
RUNS += [("train", "wave")]
POINTS, STRETCHES = 4001, 20


@cache
def errors_along_a_line(command, name):
    """Those of the mean, and the draws' departures from it, along the first variable."""
    source = find_source(name)
    posterior = getattr(ucde, command)({**source, "quantities": None}, tolerance=1e-4)
    low, high = np.transpose(posterior.problem.domain)
    points = np.tile(low + 0.37 * (high - low), (POINTS, 1))
    points[:, 0] = np.linspace(low[0], high[0], POINTS)
    mean, (truth, accuracy) = posterior.marginals(points).mean, reference_solution(source, posterior)(points)
    return truth - mean, posterior.sample(points, 200) - mean, accuracy.max(axis=0)


def coverage_and_width(errors, draws, resolution):
    std = draws.std(axis=0)
    width = np.linalg.norm(std, axis=0) / np.linalg.norm(np.abs(errors) + resolution, axis=0)
    return (np.abs(errors) <= 1.96 * std + resolution).mean(axis=0).min(), width.max()


def slopes(command, name):
    errors, draws, accuracy = errors_along_a_line(command, name)
    return coverage_and_width(np.diff(errors, axis=0), np.diff(draws, axis=1), 0.1 * accuracy)


def integrals(command, name):
    """From the start to each of some ends."""
    errors, draws, accuracy = errors_along_a_line(command, name)
    every = slice(POINTS // STRETCHES - 1, None, POINTS // STRETCHES)
    totals = (integrate.cumulative_trapezoid(part, dx=1 / POINTS, axis=-2)[..., every, :] for part in (errors, draws))
    return coverage_and_width(*totals, accuracy)


@pytest.mark.parametrize("measure", [slopes, integrals])
@pytest.mark.parametrize(("command", "name"), RUNS)
def test_drawn_functions_cover_the_truth(measure, command, name):
    coverage, width = measure(command, name)
    assert coverage >= 0.9
    assert width <= 10


@pytest.mark.parametrize("measure", [slopes, integrals])
def test_they_cover_beside_a_front(measure):
    """There the band rests on its floor, far above the error, so an integral is not sharp."""
    assert measure("train", "burgers")[0] >= 0.9


@pytest.mark.parametrize("command", ["solve", "train"])
def test_a_draw_is_one_function_whatever_else_is_asked(command):
    posterior, t = getattr(ucde, command)("duffing"), np.linspace(0, 6, 50)
    together, alone = posterior.sample(t, 5, seed=3), posterior.sample(t[20:21], 5, seed=3)
    assert alone[:, 0] == pytest.approx(together[:, 20], abs=1e-14)
    assert np.ptp(alone) > 1e-10
