import io

import numpy as np
import pytest

from ucde import InputError, SolveError, integrate
from ucde.evaluation.integral_figures import integral_figures, integral_scores
from ucde.problems.files import find_source, problem_files

UNIT, NORMAL = [0, 1], {"mean": 0, "std": 1}


class Counted:
    """sin(5x) + 2, which breaks down after some calls."""

    def __init__(self, working=np.inf, fault=None):
        self.calls, self.working, self.fault = [], working, fault

    def __call__(self, x):
        if len(self.calls) >= self.working:
            raise self.fault
        self.calls.append(x)
        return np.sin(5 * x) + 2


@pytest.mark.parametrize("name", problem_files("integral"))
def test_built_ins_hold_and_are_drawn(name):
    source = find_source(name, ("integral",))
    result = integrate(name, budget=60, rule="wsabi" if name in ("mixture", "evidence") else "bq")
    scores = integral_scores(result, source)
    assert scores["integral/error_over_std"] < 3 and scores["integral/relative_error"] < 0.02
    figures = integral_figures(result, source)
    assert set(figures) == {"integrand", "convergence"}
    assert len(figures["convergence"].axes[0].lines) == 3


@pytest.mark.parametrize("rule", ["bq", "mc"])
@pytest.mark.parametrize("entry", [{"integrand": 1}, {"log_integrand": "-x^2 - 3000"}, {"integrand": "1e300*x"}])
def test_extreme_results_can_be_drawn(rule, entry):
    source = {"domain": {"x": UNIT}, **entry}
    result = integrate(source, rule=rule, budget=20)
    assert integral_scores(result, source) == {}
    for figure in integral_figures(result, source).values():
        figure.savefig(io.BytesIO(), format="raw", dpi=30)
        assert np.isfinite(figure.axes[0].get_ylim()).all()


@pytest.mark.parametrize("power", [1, 3, 5])
def test_wiener_nodes_are_the_ends_and_then_a_regular_grid(power):
    result = integrate(np.exp, domain=[1, 3], kernel="wiener", budget=2**power + 1)
    x, grid = result.evaluations_table()["x"], np.linspace(1, 3, 2**power + 1)
    assert list(x[:2]) == [1, 3]
    assert np.sort(x) == pytest.approx(grid)
    assert result.mean == pytest.approx(np.trapezoid(np.exp(grid), grid))


@pytest.mark.parametrize("rule", ["bq", "wsabi"])
@pytest.mark.parametrize("kernel", ["wiener", "ou", "matern32", "matern52", "matern92", "se", "polynomial"])
def test_every_kernel_serves_both_measures(rule, kernel):
    result = integrate(lambda x: np.exp(x[0] + x[1] / 2), domain=[UNIT, NORMAL], rule=rule, kernel=kernel, budget=36)
    assert result.kernel == kernel
    assert abs(result.mean - (np.e - 1) * np.exp(1 / 8)) <= min(3 * result.std, 0.05)


def test_a_wrong_kernel_shows_in_the_mismatch():
    def report(function):
        return integrate(function, domain=UNIT, kernel="se", length_scale=0.1, budget=20).report

    fitting, wrong = report(lambda x: np.sin(15 * x)), report(lambda x: x > 0.3)
    assert fitting.metrics["integral/mismatch"] < 5 and not fitting.warnings
    assert wrong.metrics["integral/mismatch"] > 50 and "kernel=se" in wrong.warnings[0]


@pytest.mark.parametrize("rule", ["bq", "wsabi", "mc"])
@pytest.mark.parametrize("key", ["tolerance", "absolute_tolerance"])
def test_stops_at_the_tolerance(rule, key):
    result = integrate("wiggle", rule=rule, budget=2000, **{key: 0.05})
    assert result.std <= 0.05 * (result.mean if key == "tolerance" else 1)
    assert len(result.evaluations) < (1600 if rule == "mc" else 50) and not result.report.warnings


def test_says_so_when_the_budget_ends_first():
    assert "tolerance" in integrate("wiggle", budget=20, tolerance=1e-6).report.warnings[0]


def test_the_seed_fixes_the_run_and_exact_plays_no_part():
    source = find_source("rough", ("integral",))
    first, again = integrate(source, budget=40), integrate(source | {"exact": 99}, budget=40)
    assert (first.mean, first.std) == (again.mean, again.std)
    assert integrate(source, budget=40, seed=1).mean != first.mean


def test_the_observer_follows_the_run():
    steps = []
    result = integrate("wiggle", budget=30, observer=steps.append)
    assert [step.values["evaluations"] for step in steps] == result.report.curves["integral/evaluations"]
    assert steps[-1].values["mean"] == result.report.metrics["integral/mean"] == result.mean


def test_the_integrands_posterior_covers_it():
    x = np.linspace(2.01, 4.99, 50)
    mean, std = integrate(np.sin, domain=[2, 5], budget=12).integrand(x)
    assert (np.abs(mean - np.sin(x)) <= 3 * std).all() and std.max() < 1e-3


@pytest.mark.parametrize("rule", ["bq", "wsabi", "mc"])
@pytest.mark.parametrize("working", [0, 1, 7, 22])
def test_a_failed_run_keeps_its_evaluations_and_continues(rule, working):
    broken, mended = Counted(working, OSError("licence server")), Counted()
    with pytest.raises(SolveError, match=r"OSError at x=0\.\d+ \(licence server\)") as caught:
        integrate(broken, domain=UNIT, rule=rule, budget=30)
    assert list(caught.value.partial["x"]) == broken.calls
    result = integrate(mended, domain=UNIT, rule=rule, budget=30, resume=caught.value.partial)
    assert list(result.evaluations_table()["x"]) == broken.calls + mended.calls
    assert len(set(broken.calls + mended.calls)) == 30
    assert abs(result.mean - (2 + (1 - np.cos(5)) / 5)) <= 3 * result.std


def test_a_saved_table_is_resumed_to_the_last_digit(tmp_path):
    def log_likelihood(x):
        return -x if x > 0.3 else -np.inf

    options = {"domain": UNIT, "log": True, "rule": "wsabi", "budget": 16}
    first = integrate(log_likelihood, **options)
    first.evaluations_table().to_csv(tmp_path / "so far.csv")
    again = integrate(Counted(0, AssertionError()), resume=tmp_path / "so far.csv", **options)
    assert (again.mean, again.std) == (first.mean, first.std)


def test_an_interrupt_keeps_the_evaluations():
    with pytest.raises(KeyboardInterrupt) as caught:
        integrate(Counted(5, KeyboardInterrupt()), domain=UNIT)
    assert len(caught.value.partial) == 5


def test_a_table_with_rows_removed_is_filled_up_again():
    table = integrate(np.exp, domain=UNIT, budget=16).evaluations_table()
    assert len(integrate(np.exp, domain=UNIT, budget=16, resume=table[1:]).evaluations) == 16


def test_a_value_that_is_not_finite_names_its_point():
    with pytest.raises(SolveError, match=r"nan at x=0\.[0-4]\d+, y=") as caught:
        integrate({"domain": {"x": UNIT, "y": NORMAL}, "integrand": "y*sqrt(x - 0.5)"})
    assert len(caught.value.partial) == 10 and (caught.value.partial["x"] > 0.5).all()


@pytest.mark.parametrize("value", [None, "text", "1.5", 1j, np.complex128(1j), np.ones(2)])
def test_a_callable_must_return_one_real_number(value):
    with pytest.raises(SolveError, match="one real number"):
        integrate(lambda x: value, domain=UNIT)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.rename(columns={"x": "t"}), "no column 'x'"),
        (lambda table: table.assign(x=table["x"] + 1), "outside the domain"),
        (lambda table: table.assign(integrand=np.nan), "no finite value"),
        (lambda table: table.assign(integrand="high"), "must be a number"),
        (lambda table: table.assign(x=0.5), "twice"),
        (lambda table: table.to_numpy(), "DataFrame"),
        (lambda table: "missing.csv", "No such file"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(change, message):
    table = integrate(np.exp, domain=UNIT, budget=5).evaluations_table()
    with pytest.raises(InputError, match=message):
        integrate(np.exp, domain=UNIT, resume=change(table))


def test_monte_carlo_refuses_nodes_that_it_did_not_draw():
    table = integrate("wiggle", budget=5).evaluations_table()
    with pytest.raises(InputError, match="own draws"):
        integrate("wiggle", rule="mc", resume=table)


@pytest.mark.parametrize(
    ("problem", "settings", "message"),
    [
        ({"integrand": None}, {}, "exactly one"),
        ({"log_integrand": "x"}, {}, "exactly one"),
        ({"integrand": "x*z"}, {}, "z"),
        ({"intergand": "x"}, {}, "did you mean 'integrand'"),
        ({"domain": {"x": [1, 0]}}, {}, "low below high"),
        ({"domain": {"x": [0, "inf"]}}, {}, "must be finite"),
        ({"domain": {"x": {"mean": 0, "std": 0}}}, {}, "no width"),
        ({"domain": {f"x{i}": UNIT for i in range(51)}}, {}, "1 to 50"),
        ({"parameters": {"x": 1}}, {}, "twice"),
        ({"parameters": {"a": NORMAL}}, {}, "move it to `domain`"),
        ({"integrand": "x - 0.5"}, {"rule": "wsabi"}, "negative at x="),
        ({}, {"budget": 2001}, "at most 2000"),
        ({}, {"kernel": "rbf"}, "kernel"),
        ({}, {"proposal": {"x": UNIT}}, "rule=mc"),
        ({}, {"rule": "mc", "proposal": {"y": UNIT}}, "not a variable"),
        ({}, {"rule": "mc", "proposal": {"x": [2, 3]}}, "outside the domain"),
        ({}, {"domain": UNIT}, "callable"),
    ],
)
def test_bad_input_is_refused(problem, settings, message):
    with pytest.raises(InputError, match=message):
        integrate({"domain": {"x": UNIT}, "integrand": "x"} | problem, **settings)


def test_parameters_reach_the_bounds_and_the_integrand():
    problem = {"domain": {"x": [0, "pi/k"]}, "parameters": {"k": 2, "a": "3*k"}, "integrand": "a*sin(k*x)"}
    assert integrate(problem, budget=20).mean == pytest.approx(6, rel=1e-6)
