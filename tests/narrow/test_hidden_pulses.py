"""Seeded pulses of many shapes and widths, hidden anywhere. HIDDEN_PULSES sets how many of each kind are tried."""

import os

import numpy as np
import pytest
from scipy import special

import ucde
from ucde.evaluation import first_order
from ucde.evaluation.reference import reference_solution
from ucde.filters import equations
from ucde.problems.breaks import jumps, pulses
from ucde.problems.build import build_problem

COUNT = int(os.environ.get("HIDDEN_PULSES", 0))


def ramp(z):
    return np.maximum(z, 0)


# A pulse of unit area in z, and its integral from far behind.
SHAPES = [
    ("exp(-Z^2)/sqrt(pi)", lambda z: special.erfc(-z) / 2),
    ("sech(Z)^2/2", lambda z: (1 + np.tanh(z)) / 2),
    ("1/(pi*(1 + Z^2))", lambda z: 0.5 + np.arctan(z) / np.pi),
    ("exp(-abs(Z))/2", lambda z: 0.5 - np.sign(z) * np.expm1(-np.abs(z)) / 2),
    ("heaviside(Z)*heaviside(1 - Z)", lambda z: np.clip(z, 0, 1)),
    ("0.75*max(0, 1 - Z^2)", lambda z: 0.5 + 0.75 * np.clip(z, -1, 1) - np.clip(z, -1, 1) ** 3 / 4),
    ("(erf(Z + 2) - erf(Z - 2))/8", lambda z: 0.5 + (erf_integral(z + 2) - erf_integral(z - 2)) / 8),
    ("max(Z, 0)^5*exp(-max(Z, 0))/120", lambda z: special.gammainc(6, ramp(z))),
    ("2*(exp(-max(Z, 0)) - exp(-2*max(Z, 0)))", lambda z: np.expm1(-ramp(z)) ** 2),
    ("2^(-Z^2)*sqrt(log(2)/pi)", lambda z: special.erfc(-z * np.log(2) ** 0.5) / 2),
    ("(1 + Z^2)^(-1.5)/2", lambda z: (1 + z / np.hypot(1, z)) / 2),
    ("exp(-Z^4)/1.8128049541109541", lambda z: (1 + np.sign(z) * special.gammainc(0.25, z**4)) / 2),
    ("-Z*exp(-Z^2) + exp(-Z^2)/sqrt(pi)", lambda z: (np.exp(-(z**2)) + special.erfc(-z)) / 2),
]


def erf_integral(z):
    return z * special.erf(z) + np.exp(-(z**2)) / np.sqrt(np.pi)


class Pulse:
    def __init__(self, seed, variable, length, narrowest):
        rng = np.random.default_rng(seed)
        shape, self.integral = SHAPES[seed % len(SHAPES)]
        self.width = float(length * narrowest ** rng.uniform(0.25, 1))
        self.centre = float(rng.choice([*rng.uniform(0, length, 3), 0, length - 3 * self.width]))
        self.area = float(rng.choice([-1, 1]) * 10 ** rng.uniform(-3, 0))
        self.text = f"({self.area / self.width!r})*({shape})".replace(
            "Z", f"(({variable} - {self.centre!r})/{self.width!r})"
        )

    def since_zero(self, x):
        with np.errstate(over="ignore"):
            return self.area * (
                self.integral((x - self.centre) / self.width) - self.integral(-self.centre / self.width)
            )

    def around(self, length):
        return np.clip(np.r_[np.linspace(0, length, 101), self.centre + self.width * np.arange(-3, 4)], 0, length)


def assert_covers(table, truth, error):
    misses = np.abs(table["mean"] - truth) > 1.96 * table["std"] + 1e-9
    assert misses.mean() <= 0.05
    assert np.abs(table["mean"] - truth).max() <= error


def ode(unknowns, length, equations, conditions):
    return {"unknowns": unknowns, "domain": {"t": [0, length]}, "equations": equations, "conditions": conditions}


@pytest.mark.parametrize("job", ["train", "solve"])
@pytest.mark.parametrize("seed", range(COUNT) if COUNT else [*range(len(SHAPES)), 30, 1358])
def test_a_pulse_in_time_is_resolved(job, seed):
    length = 10.0 ** (seed % 4 - 1)
    pulse = Pulse(seed, "t", length, 1e-7)
    source = ode("u", length, [f"u' = u*(cos(t/{length})/{length} + {pulse.text})"], ["u(0) = 1"])
    t = pulse.around(length)
    assert_covers(getattr(ucde, job)(source).predict(t), np.exp(np.sin(t / length) + pulse.since_zero(t)), 1e-3)


@pytest.mark.parametrize("job", ["train", "solve"])
@pytest.mark.parametrize("seed", range(104, 104 + (COUNT or 3)))
def test_a_pulse_in_a_two_point_problem_is_resolved(job, seed):
    pulse = Pulse(seed, "t", 1.0, 1e-6)
    source = ode("u v", 1, [f"u' = 1 + {pulse.text}", "v' = u'"], ["u(0) = 1", "v(1) = 0"])
    t = pulse.around(1)
    u = 1 + t + pulse.since_zero(t)
    assert_covers(getattr(ucde, job)(source).predict(t), np.r_[u, u - u[100]], 1e-3)


@pytest.mark.parametrize("job", ["train", "solve"])
@pytest.mark.parametrize("seed", range(200, 200 + (COUNT or 6)))
def test_a_pulse_in_an_unknown_is_resolved(job, seed):
    pulse = Pulse(seed, "x", 1.0, 1e-5)
    source = ode("u x", 4, [f"u' = x'*(1 + {pulse.text})", "x' = 1 - x"], ["u(0) = 1", "x(0) = 0"])
    t = np.linspace(0, 4, 101)
    x = -np.expm1(-t)
    assert_covers(getattr(ucde, job)(source).predict(t), np.r_[1 + x + pulse.since_zero(x), x], 1e-3)


def test_a_switch_that_is_only_grazed_is_counted_every_time():
    source = ode("u x", 1, ["u' = heaviside(sin(200*x) - 0.99999)", "x' = 1"], ["u(0) = 0", "x(0) = 0"])
    assert_covers(ucde.solve(source).predict([1])[:1], 32 * 2 * np.arccos(0.99999) / 200, 1e-8)


@pytest.mark.parametrize("forcing", ["1e8*exp(-(t/1e-8 - 20)^2)/sqrt(pi)", "1e4/sqrt(pi)*exp(-((t - 3.3)/1e-4)^2)"])
def test_the_reference_catches_a_pulse_that_the_finder_misses(monkeypatch, forcing):
    for module in (equations, first_order):
        monkeypatch.setattr(module, "pulses", lambda *_: np.empty(0))
    source = ode("u", 10, [f"u' = {forcing}"], ["u(0) = 1"])
    fooled, points = ucde.solve(source), np.linspace(0, 10, 11)[:, None]
    assert fooled.predict([10])["mean"][0] == pytest.approx(1)
    assert reference_solution(source, fooled)(points)[0][-1, 0] == pytest.approx(2, rel=1e-8)


@pytest.mark.parametrize(
    "forcing", ["sin(200*t)", "exp(-t)", "exp(-(t - 1)^2)", "2/t", "sqrt(t)", "1/(4 - t^2)", "log(t)"]
)
def test_ordinary_forcing_gets_no_stops(forcing):
    problem = build_problem(ode("u", 2, [f"u' = {forcing}"], ["u(1) = 1"]))
    assert not len(jumps(problem, 0, 0, 2)) + len(pulses(problem, 0, 0, 2))


def test_a_pulse_narrower_than_rounding_is_refused():
    with pytest.raises(ucde.SolveError, match=r"near t=3\b.*too narrow"):
        ucde.solve(ode("u", 10, ["u' = 1e17*exp(-((t - 3)/1e-17)^2)"], ["u(0) = 1"]))
