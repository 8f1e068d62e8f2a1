import numpy as np
import pytest

from ucde import InputError
from ucde.problems.breaks import jumps, pulses
from ucde.problems.build import build_problem
from ucde.problems.compiled import evaluate
from ucde.problems.describe import describe
from ucde.problems.exact import exact_solution
from ucde.problems.files import find_source, problem_files, read_problem_file
from ucde.problems.initial import explicit_form, initial_state, state_terms

DECAY = {"unknowns": ["u"], "domain": {"t": [0, 2]}, "equations": ["u' = -u"], "conditions": ["u(0) = 1"]}
HEAT = {"unknowns": ["u"], "domain": {"t": [0, 1], "x": [0, 1]}, "equations": ["u_t = u_xx"]}
TEXT = "unknowns: [no]\ndomain: {t: [0, 2]}\nparameters: {on: 1e-3, k: -.5}\nequations:\n  - no' = k*no\n"


@pytest.mark.parametrize("name", [*problem_files("ode"), *problem_files("pde")])
def test_what_is_printed_back_can_be_read_again(name):
    source = find_source(name)
    problem = build_problem(source)
    assert "exact" not in problem.source
    lines = describe(problem)[1 : 1 + len(source["equations"])]
    for old, new in zip(problem.equations, build_problem({**source, "equations": lines}).equations):
        assert 0 in ((old.residual - new.residual).expand(), (old.residual + new.residual).expand())


@pytest.mark.parametrize(
    "data", [TEXT.encode("utf-8-sig"), TEXT.encode("utf-16"), TEXT.replace("\n", "\t# note\r\n\t\r\n").encode()]
)
def test_a_file_is_read_however_it_was_saved(tmp_path, data):
    (tmp_path / "mine.yaml").write_bytes(data)
    source = read_problem_file(tmp_path / "mine.yaml")
    assert (source["unknowns"], source["parameters"]) == (["no"], {"on": 0.001, "k": -0.5})


def test_a_users_file_wins_over_the_built_in(tmp_path, monkeypatch):
    (tmp_path / "conf" / "ode").mkdir(parents=True)
    (tmp_path / "conf" / "ode" / "duffing.yml").write_text(TEXT)
    monkeypatch.chdir(tmp_path)
    assert find_source("duffing")["unknowns"] == ["no"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\na: 2", "line 2: 'a' is given twice"),
        ("a: ${oc.env:HOME}", "no meaning"),
        ("a:\n\t- 1", "line 2"),
        ("a: " + "[" * 5000, "nested too deeply"),
        ("a: &a [*a]", "aliases"),
        ("- 1", "key: value"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_refused(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_problem_file(tmp_path / "mine.yaml")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({**DECAY, "equations": ["u'' = -u"]}, r"missing at t=0, such as `u'\(0\) = 0`"),
        ({**DECAY, "conditions": ["u(0) = 1", "u(1) = 0"]}, "need 1 and 2 given"),
        ({**DECAY, "conditions": ["u(3) = 1"]}, "outside"),
        ({**DECAY, "conditions": ["u = 1"]}, "say where"),
        ({**DECAY, "conditions": ["u'(0) = 1"]}, "lower derivative"),
        ({**DECAY, "conditons": []}, "did you mean 'conditions'"),
        ({**DECAY, "domain": {"t": [2, 0]}}, "low below high"),
        ({**DECAY, "domain": [0, 2]}, "expected a mapping"),
        ({**DECAY, "parameters": {"k": 2, "5": None}}, "decimal point"),
        ({**DECAY, "parameters": {"u": 1}}, "declared twice"),
        ({**DECAY, "parameters": {"a": "b", "b": "a"}}, "defined by each other"),
        ({**DECAY, "parameters": {"a": [1]}}, "expected a number"),
        ({**DECAY, "parameters": {"a": {"mean": 1}}}, "`std` is missing"),
        ({**DECAY, "unknowns": ["u", "v"]}, "one for each"),
        ({**HEAT, "conditions": ["u(t=0) = 1", "u(x=0) = 0"]}, "side x=1"),
        ({**HEAT, "conditions": ["u(x=1) = 1", "u(x=0) = 0"]}, "side t=0"),
        ({**HEAT, "conditions": ["u(t=0) = 1", "u(x=0) = 0", "u(x=0) = 1"]}, "contradict each other at x=0"),
        ({**HEAT, "conditions": ["u(t=0) = 1", "u(x=0) = 0", "u(x=0.5) = 1"]}, "not a side"),
    ],
)
def test_a_bad_problem_is_refused(source, cause):
    with pytest.raises(InputError, match=cause):
        build_problem(source)


def test_parameters_may_be_expressions_and_set_the_domain():
    problem = build_problem({**DECAY, "parameters": {"end": "2*pi/omega", "omega": 4}, "domain": {"t": [0, "end"]}})
    assert problem.domain == ((0, pytest.approx(np.pi / 2)),)


def test_a_lognormal_has_the_stated_moments():
    prior = build_problem({**DECAY, "parameters": {"k": {"mean": 2, "std": 1, "distribution": "lognormal"}}}).priors[
        "k"
    ]
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    moments = [weights @ prior.from_standard(nodes) ** n / weights.sum() for n in (1, 2)]
    assert moments == pytest.approx([2, 5])


def test_a_periodic_side_covers_the_derivatives():
    problem = build_problem({**HEAT, "conditions": ["u(t=0) = 1", "u(x=0) = u(x=1)"]})
    assert problem.conditions[-1].text == "u_x(x=0) = u_x(x=1)"


def test_coupled_equations_and_conditions_are_solved_for_the_state():
    equations, conditions = ["u' + v' = u", "u' - v' = v"], ["u(0) + v(0) = 5", "u(0)^2 = 4"]
    problem = build_problem({**DECAY, "unknowns": "u, v", "equations": equations, "conditions": conditions})
    state = initial_state(problem)
    assert state == pytest.approx([2, 3])
    assert evaluate(explicit_form(problem), [t.symbol for t in state_terms(problem)], state) == pytest.approx(
        [2.5, -0.5]
    )


def forced(forcing):
    return build_problem({**DECAY, "equations": [f"u' = {forcing}"]})


def test_jumps_are_found_however_close():
    found = jumps(forced("heaviside(1e-7 - abs(t - 0.3)) + floor(t)"), 0, 0, 2)
    assert found == pytest.approx([0.3 - 1e-7, 0.3, 0.3 + 1e-7, 1], abs=1e-13)


def test_a_narrow_pulse_is_bracketed_and_an_oscillation_is_not():
    found = pulses(forced("exp(-((t - 1.2345)/1e-6)^2) + sin(200*t)"), 0, 0, 2)
    assert 3e-6 < found[-1] - 1.2345 < 2e-5
    assert 3e-6 < 1.2345 - found[0] < 2e-5


def test_exact_may_hold_integrals_and_sums():
    source = {**DECAY, "exact": "integral(exp(z), z, 0, t) + sum(t^n, n, 0, 3)"}
    t = np.array([0.5, 2])
    assert exact_solution(source, build_problem(source))[0](t[:, None]) == pytest.approx(np.exp(t) + t + t**2 + t**3)


def test_both_roots_of_a_quadratic_trigger_are_found():
    assert jumps(forced("heaviside(1e-12 - (t - 0.33333)^2)"), 0, 0, 2) == pytest.approx([0.333329, 0.333331], abs=1e-9)


def test_a_dash_that_may_be_a_minus_is_refused():
    with pytest.raises(InputError, match="dash"):
        build_problem({**DECAY, "equations": "-u' = -u"})
