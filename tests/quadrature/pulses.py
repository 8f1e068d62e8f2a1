"""Seeded integrands with a closed-form integral, in which pulses of many shapes and widths are hidden."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

ROOT_PI = np.sqrt(np.pi)
# A pulse of u, and its antiderivative.
SHAPES = {
    "gaussian": ("exp(-(U)^2)", lambda u: ROOT_PI / 2 * special.erf(u)),
    "box": ("heaviside(U + 1)*heaviside(1 - (U))", lambda u: np.clip(u, -1, 1)),
    "two steps": ("(heaviside(U + 1) - heaviside(U - 1))", lambda u: np.clip(u, -1, 1)),
    "window": ("heaviside(1 - (U)^2)", lambda u: np.clip(u, -1, 1)),
    "hat": ("max(0, 1 - abs(U))", lambda u: np.clip(u, -1, 1) * (1 - min(abs(u), 1) / 2)),
    "three kinks": ("(abs(U + 1) - 2*abs(U) + abs(U - 1))/2", lambda u: np.clip(u, -1, 1) * (1 - min(abs(u), 1) / 2)),
    "cusp": ("exp(-abs(U))", lambda u: -np.sign(u) * np.expm1(-abs(u))),
    "lorentzian": ("1/(1 + (U)^2)", np.arctan),
    "soliton": ("(1 - tanh(U)^2)", np.tanh),
    "plateau": (
        "(tanh(U + 3) - tanh(U - 3))",
        lambda u: np.logaddexp(u + 3, -u - 3) - np.logaddexp(u - 3, 3 - u),
    ),
    "two humps": ("(U)^2*exp(-(U)^2)", lambda u: ROOT_PI / 4 * special.erf(u) - u * np.exp(-(u**2)) / 2),
    "flat top": ("exp(-(U)^8)", lambda u: np.sign(u) * special.gamma(9 / 8) * special.gammainc(1 / 8, u**8)),
}
NORMAL = {"mean": 0, "std": 1}


@dataclass
class Hidden:
    problem: dict
    truth: float


def number(value):
    return f"({float(value)!r})"


def pulse(shape, argument):
    return SHAPES[shape][0].replace("U", argument)


def on_a_line(rng):
    """One to three pulses, at the ends too, on a constant, a wave, a kink or a step."""
    low, span = rng.choice([0, -3, 100]), 10 ** rng.uniform(-1, 3)
    t = f"((x - {number(low)})/{number(span)})"
    backgrounds = [
        ("0", 0),
        ("1", 1),
        (f"2 + sin(7*{t})", 2 + (1 - np.cos(7)) / 7),
        (f"exp(-4*{t})", -np.expm1(-4) / 4),
    ]
    backgrounds += [(f"abs({t} - 0.3)", 0.29), (f"1 + {t}*heaviside({t} - 0.6)", 1.32)]
    text, truth = backgrounds[rng.integers(len(backgrounds))]
    for shape in rng.choice(list(SHAPES), rng.integers(1, 4)):
        place = rng.choice([rng.random(), rng.choice([0, 0.5, 1])], p=[0.8, 0.2])
        width = 10 ** rng.uniform(-7, -1.5)
        height, antiderivative = 10 ** rng.uniform(-4, 0.5) / width, SHAPES[shape][1]
        text += f" + {number(height)}*{pulse(shape, f'({t} - {number(place)})/{number(width)}')}"
        truth += height * width * (antiderivative((1 - place) / width) - antiderivative(-place / width))
    return Hidden({"domain": {"x": [float(low), float(low + span)]}, "integrand": text}, truth * span)


def inside_a_function(rng):
    """A box under a square root, a logarithm or a maximum, where it is no term of a sum."""
    place, width, height = rng.uniform(0.05, 0.9), 10 ** rng.uniform(-6, -2), 10 ** rng.uniform(-1, 4)
    outer, antiderivative = [
        ("sqrt(V)", lambda v: v**1.5 / 1.5),
        ("log(V)", lambda v: v * np.log(v) - v),
        ("1/(V)", np.log),
        ("max(V, 0.5)", lambda v: v**2 / 2),
    ][rng.integers(4)]
    box = pulse(rng.choice(["box", "two steps", "window"]), f"(x - {number(place)})/{number(width)}")
    ends = 1 + place + np.array([-width, width])
    truth = antiderivative(2) - antiderivative(1) + np.diff(antiderivative(ends + height) - antiderivative(ends))[0]
    return Hidden({"domain": {"x": [0, 1]}, "integrand": outer.replace("V", f"1 + x + {number(height)}*{box}")}, truth)


def slanted(rng):
    """A ridge that crosses the unit square from side to side, straight or curved."""
    shape = rng.choice(["gaussian", "box", "two steps", "hat", "cusp", "soliton", "two humps"])
    width = 10 ** rng.uniform(-6, -2)
    course = f"{number(rng.uniform(-0.2, 0.2))}*" + rng.choice(["(2*x - 1)", "sin(4*x)"])
    height, antiderivative = 10 ** rng.uniform(-2, 0) / width, SHAPES[shape][1]
    ridge = pulse(shape, f"(y - {number(rng.uniform(0.45, 0.55))} - {course})/{number(width)}")
    truth = 1.25 + height * width * (antiderivative(50.0) - antiderivative(-50.0))
    return Hidden({"domain": {"x": [0, 1], "y": [0, 1]}, "integrand": f"1 + x*y + {number(height)}*{ridge}"}, truth)


def in_a_box(rng):
    """A product of pulses along turned axes, well inside a cube of two to four variables."""
    names = "xyzw"[: rng.integers(2, 5)]
    turn = np.linalg.qr(rng.standard_normal((len(names),) * 2))[0] if rng.random() < 0.5 else np.eye(len(names))
    centre, size = rng.uniform(0.2, 0.8, len(names)), 10 ** rng.uniform(-5, -2.3)
    factors, mass = [], 1.0
    for row in turn:
        shape, width = rng.choice(["gaussian", "box", "hat", "soliton"]), size * rng.uniform(0.3, 3)
        along = " + ".join(f"{number(a)}*({x} - {number(c)})" for a, x, c in zip(row, names, centre))
        factors.append(pulse(shape, f"({along})/{number(width)}"))
        mass *= width * (SHAPES[shape][1](50.0) - SHAPES[shape][1](-50.0))
    share = 10 ** rng.uniform(-2, 0.5)
    text = f"exp(x*0.5 + y) + {number(share / mass)}*{'*'.join(factors)}"
    return Hidden({"domain": {x: [0, 1] for x in names}, "integrand": text}, 2 * np.expm1(0.5) * np.expm1(1) + share)


def under_a_normal(rng):
    """A box or a spike of a slanted coordinate, out to five deviations."""
    names = "xy"[: rng.integers(1, 3)]
    angle = rng.uniform(0, np.pi)
    along = "x" if len(names) == 1 else f"{number(np.cos(angle))}*x + {number(np.sin(angle))}*y"
    place, width, share = rng.uniform(-5, 5), 10 ** rng.uniform(-5, -1), 10 ** rng.uniform(-3, 0.5)
    shape, mass = [
        ("box", special.ndtr(width - abs(place)) - special.ndtr(-width - abs(place))),
        ("gaussian", width * ROOT_PI * stats.norm.pdf(place, scale=np.sqrt(1 + width**2 / 2))),
    ][rng.integers(2)]
    text = f"1 + x^2 + {number(share / mass)}*{pulse(shape, f'({along} - {number(place)})/{number(width)}')}"
    return Hidden({"domain": dict.fromkeys(names, NORMAL), "integrand": text}, 2 + share)


def modes(rng):
    """Two or three Gaussian modes of different widths against a normal prior, sometimes as a logarithm."""
    names, terms, truth = "xyzwv"[: rng.integers(1, 6)], [], 0.0
    for _ in range(rng.integers(2, 4)):
        centre, width, share = rng.uniform(-2.5, 2.5, len(names)), 10 ** rng.uniform(-1.7, -0.3), rng.uniform(0.05, 1)
        mass = np.prod(width * np.sqrt(2 * np.pi) * stats.norm.pdf(centre, scale=np.sqrt(1 + width**2)))
        square = " + ".join(f"({x} - {number(c)})^2" for x, c in zip(names, centre))
        terms.append(f"{number(share / mass)}*exp(-({square})/{number(2 * width**2)})")
        truth += share
    entry = {"integrand": " + ".join(terms)} if rng.random() < 0.7 else {"log_integrand": f"log({' + '.join(terms)})"}
    return Hidden({"domain": dict.fromkeys(names, NORMAL), **entry}, truth)


KINDS = (on_a_line, inside_a_function, slanted, in_a_box, under_a_normal, modes)
