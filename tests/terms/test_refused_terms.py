import pytest

import ucde
from ucde.errors import UcdeError

DECAY = {"unknowns": "u", "domain": {"t": [0, 1]}, "equations": ["u' = -u"], "conditions": ["u(0) = 1"]}
STRING = DECAY | {"equations": ["u'' + E*u = 0"], "solve_for": {"E": 35}}
SHORT = {"K": {"of": ["age"], "values": {"age": [0, 0.5], "K": [1, 0]}}}
HEAT = DECAY | {"domain": {"t": [0, 1], "x": [0, 1]}, "conditions": ["u(t=0) = 0", "u(x=0) = 0", "u(x=1) = 0"]}
PLATE = DECAY | {"domain": {"x": [0, 1], "y": [0, 1]}, "conditions": [f"u({v}={e}) = 0" for v in "xy" for e in (0, 1)]}


@pytest.mark.parametrize(
    ("base", "equation", "cause"),
    [
        (DECAY, "u' = -u(t - 1)", "delays are not supported"),
        (DECAY, "u' = -integral(u(s), s, t - 1, t)", "delays are not supported"),
        (DECAY, "u' = -integral(u(s - 1), s, 0, t)", "delays are not supported"),
        (HEAT, "u_t = u_xx - u(t - 1, x)", "delays are not supported"),
        (DECAY, "D^0.5*u = -u", "fractional derivatives"),
        (DECAY, "caputo(u, 0.5) = -u", "fractional derivatives"),
        (DECAY, "integral(u'(s)/sqrt(t - s), s, 0, t) = -u", "fractional derivatives"),
        (DECAY, "du = -u*dt + 0.1*dW", "stochastic terms"),
        (DECAY, "u' = -u + noise(t)", "stochastic terms"),
        (DECAY, "u' = u(2)", "outside the domain"),
        (DECAY, "u' = integral(sin(u(s) - u), s, 0, t)", "must be a factor"),
        (DECAY, "u' = integral(where(s < t^2, u(s), 0), s, 0, 1)", "step or a narrow pulse"),
        (DECAY, "u' = u*dirac(t - 0.5)", "may jump itself"),
        (DECAY, "u' = dirac(u - 2)", "may not depend on an unknown"),
        (DECAY, "u' = dirac(t - 0.5)^2", "must be a factor"),
        (DECAY, "u' = dirac(t^2 - 0.5)", r"write dirac\(t - a\)"),
        (DECAY, "u' = (dirac(t - 0.5))'", "derivative of dirac"),
        (DECAY, "u' = where(i*u < 1, 1, 0)", "needs a real value"),
        (DECAY, "u' = erf(i*t)", "needs a real value"),
        (DECAY, "u' = j*u", "write i for the imaginary unit"),
        (HEAT, "u_t = u_xx + dirac(x - t)", "only on time, or only on space"),
        (HEAT, "u_t = u_xx + dirac(x - 1)", "does not change its sign"),
        (HEAT, "u_t = u_xx + dirac(abs(x - 0.5))", "does not change its sign"),
        (HEAT, "u_t = u_xx + u(t=1)", "solved forwards"),
        (PLATE, "u_xx + u_yy = dirac(x - 0.5)*dirac(y - 0.5)", "source at a point"),
        (PLATE, "u_xx + u_yy = dirac(mod(x, 0.3))", "may not jump"),
        (PLATE, "u_xx + u_yy = 1 + u(x=2, y=0.5)", "outside the domain"),
        (DECAY | {"tables": SHORT}, "u' = integral(K(t - s)*u(s), s, 0, t)", "outside|range"),
        (PLATE, "u_xx + u_yy = integral(u, x, 0, 1)", "over the whole space"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_term(base, equation, cause):
    with pytest.raises(ucde.InputError, match=cause):
        ucde.train(base | {"equations": [equation]})


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (STRING | {"conditions": ["u(0) = 0", "u(1) = 0"]}, "need 3 and 2 given; each number"),
        (STRING | {"conditions": ["u(0) = u(1)", "u'(0) = u'(1)", "integral(u^2) = 1"]}, "several eigenfunctions"),
        (STRING | {"conditions": ["u(0) = 0", "u'(1) = i*u(1)", "integral(abs(u)^2) = 1"]}, "phase"),
        (STRING | {"domain": {"t": [0, "E"]}}, "may stand only in equations"),
        (STRING | {"parameters": {"E": 1}}, "declared twice"),
        (
            DECAY | {"equations": ["u' = integral(u(s)/(1 + t - s), s, 0, t)"]},
            "`solve` takes no integral with a kernel",
        ),
        (DECAY | {"conditions": ["u(0) = dirac(t)"]}, "belongs in an equation"),
        (DECAY | {"quantities": {"kick": "dirac(t)"}}, "belongs in an equation"),
        (DECAY | {"guess": "i*t"}, "must be real"),
        (HEAT | {"equations": ["u_t = D*u_xx"], "solve_for": {"D": 1}}, "PDE in time"),
        (PLATE | {"equations": ["u_xx + u_yy = -E*u"], "solve_for": {"E": 1}}, "takes one more"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_problem(source, cause):
    with pytest.raises(UcdeError, match=cause):
        ucde.solve(source)


@pytest.mark.parametrize(("name", "cause"), [("memory", "kernel"), ("drum", "shape"), ("quantum_well", "guess")])
def test_another_network(name, cause):
    with pytest.raises(ucde.InputError, match=cause):
        ucde.train(name, network="mlp")
