"""Tables as forcings, boundary values and coefficients, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import cumulative_trapezoid

import ucde
from ucde.problems.build import build_problem
from ucde.problems.tabulated import read_tables

SOLVERS = [ucde.solve, ucde.train]


def table(name, of, *columns, between="linear"):
    return {name: {"of": of.split(), "between": between, "values": dict(zip([*of.split(), name], columns))}}


def ode(equation, conditions, end, tables, **more):
    keys = {"domain": {"t": [0, end]}, "equations": [equation], "conditions": conditions.split(";"), "tables": tables}
    return {"unknowns": ["u"], **keys, **more}


def assert_holds(posterior, t, truth):
    found = posterior.predict(t)
    assert found["mean"].to_numpy() == pytest.approx(truth, abs=1e-5 * np.abs(truth).max())
    assert np.mean(np.abs(found["mean"] - truth) <= 1.96 * found["std"] + 1e-12 * np.abs(truth).max()) >= 0.9


def room(hours, weather, lag):
    """u' = (weather - u)/lag from u = 20, at each hour."""
    levels, decay = [20.0], np.exp(-np.diff(hours) / lag)
    for start, slope, width, kept in zip(weather, np.diff(weather) / np.diff(hours), np.diff(hours), decay):
        levels.append(start + slope * (width - lag) + (levels[-1] - start + slope * lag) * kept)
    return np.array(levels)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("seed", range(2))
def test_a_room_follows_uneven_weather_with_a_brief_spike(solver, seed):
    rng = np.random.default_rng(seed)
    hours = np.sort(np.r_[0, rng.uniform(0, 30, 12), 30, 17 + 1e-3 * np.arange(3)])
    weather = rng.normal(5, 3, len(hours)) + 1e4 * (hours == 17.001)
    posterior = solver(ode("u' = (f - u)/4", "u(0) = 20", 30, table("f", "t", hours, weather)))
    assert_holds(posterior, hours, room(hours, weather, 4))


@pytest.mark.parametrize("lag", [8, 1e-3])
def test_thousands_of_rows_are_ordinary(lag):
    hours = np.arange(2501.0)
    weather = np.random.default_rng(0).normal(5, 3, len(hours))
    source = ode(f"u' = (f(t) - u)/{lag}", "u(0) = 20", 2500, table("f", "t", hours, weather))
    assert_holds(ucde.solve(source), hours, room(hours, weather, lag))


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_daily_schedule_of_steps_repeats(solver):
    schedule = table("f", "hour", [0, 8, 17, 24], [0, 2, 1, 0], between="step")
    t = np.linspace(0, 72, 145)
    truth = 25 * (t // 24) + np.interp(t % 24, [0, 8, 17, 24], [0, 0, 18, 25])
    assert_holds(solver(ode("u' = f(mod(t, 24))", "u(0) = 0", 72, schedule)), t, truth)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_conductivity_depends_on_the_temperature(solver):
    """The integral of k over the temperature is a straight line in position."""
    knots, k, u = [300, 330, 380, 400], [15, 16, 18, 18.5], np.linspace(300, 400, 101)
    conductivity = np.interp(u, knots, k)
    potential = np.r_[0, np.cumsum(conductivity[1:] + conductivity[:-1]) / 2]
    source = ode("(k(u)*u')' = 0", "u(0) = 300;u(1) = 400", 1, table("k", "u", knots, k))
    found = solver(source).predict(potential / potential[-1])
    assert found["mean"].to_numpy() == pytest.approx(u, rel=1e-4)
    assert np.mean(np.abs(found["mean"] - u) <= 1.96 * found["std"] + 1e-10) >= 0.9


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_narrow_spike_in_a_table_of_the_unknown_is_not_passed_over(solver):
    knots, capacity = [0, 2, 2.001, 2.002, 9], [1, 1, 1001, 1, 1]
    t = np.array([0.5, 1.5, 3.5, 5])
    assert_holds(solver(ode("c(u)*u' = 1", "u(0) = 0", 5, table("c", "u", knots, capacity))), t, t - (t > 2))


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_table_of_two_arguments(solver):
    a, b = (axis.ravel() for axis in np.meshgrid([0, 1, 2], [0, 0.4, 1]))
    t = np.linspace(0, 2, 30)
    source = ode("u' = -rate(t, u)", "u(0) = 1", 2, table("rate", "a b", a, b, np.abs(a - 1) * b))
    assert_holds(solver(source), t, np.exp(-(1 + (t - 1) * np.abs(t - 1)) / 2))


def test_a_saved_run_needs_no_file(tmp_path):
    path = tmp_path / "weather.csv"
    path.write_text("when;remark;temp [C]\n13.03.2024 06:00;fog;1,5\n12.03.2024 18:00;;4,5\n13.03.2024 18:00;;2\n")
    dates = {"origin": "2024-03-12 18:00", "unit": "hours"}
    entry = {"file": path.name, "of": ["t"], "columns": {"t": "when", "f": "temp"}, "dates": dates}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        ucde.solve(ode("u' = f(t)", "u(0) = 0", 24, {"f": entry})).save(tmp_path)
    path.unlink()
    found = ucde.load(tmp_path).quantities(["u(24)", "f(6)", "integral(f)"])
    assert found["mean"].tolist() == pytest.approx([57, 3, 57])


def hours_of(tmp_path, stamps, **dates):
    pd.DataFrame({"t": stamps, "f": 1}).to_csv(tmp_path / "f.csv", index=False)
    entry = {"file": str(tmp_path / "f.csv"), "of": ["t"], "dates": {"unit": "hour", **dates}}
    return build_problem(ode("u' = 1", "u(0) = 0", 1, {"f": entry})).source["tables"]["f"]["values"]["t"]


def test_dates_count_across_a_change_of_the_clocks(tmp_path):
    assert hours_of(tmp_path, ["2024-03-31T01:00+01:00", "2024-03-31T03:00+02:00"], origin="2024-03-31") == [1, 2]


def test_the_order_of_day_and_month_is_never_guessed(tmp_path):
    with pytest.raises(ucde.InputError, match="line 3: '02/01/2024' could begin with the day or with the month"):
        hours_of(tmp_path, ["01/01/2024", "02/01/2024"])
    assert hours_of(tmp_path, ["01/01/2024", "02/01/2024"], format="%d/%m/%Y") == [0, 24]
    assert hours_of(tmp_path, ["01/12/2024", "01/13/2024"]) == [0, 24]


SHORT = table("f", "a", [0, 1], [1, 2])


@pytest.mark.parametrize(
    ("source", "value"),
    [
        (ode("u' = f(t)", "u(0) = 0", 2, SHORT), "a = 2,"),
        (ode("u' = f(t)", "u(0) = 0", 1, SHORT, extrapolate={"t": [0, 3]}), "a = 3,"),
        (ode("u' = 1", "u(0) = f(-1)", 1, SHORT), "a = -1,"),
        (ode("u' = f(u)", "u(0) = 0", 1, SHORT), "a = 1.718"),
        (ode("u' = f(u)", "u(0) = 0", 0.5, SHORT, extrapolate={"t": [0, 1]}), "a = 1.718"),
        (ode("u' = f(k*t)", "u(0) = 0", 1, SHORT, parameters={"k": {"mean": 0.9, "std": 0.2}}), "a = 1.2"),
        (ode("u' = 2", "u(0) = 0", 1, SHORT, quantities={"last": "f(u(1))"}), "a = 2,"),
    ],
)
def test_leaving_the_range_is_an_error_that_names_the_value(source, value):
    with pytest.raises(ucde.InputError, match=rf"the table f is needed at {value}.* outside its range \[0, 1\]"):
        ucde.solve(source)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_table_is_not_read_where_a_choice_leaves_it_out(solver):
    assert_holds(solver(ode("u' = where(t < 1, f(t), 0)", "u(0) = 0", 2, SHORT)), [0.5, 2], np.array([0.625, 1.5]))


def test_no_prediction_rests_on_a_table_beyond_its_range():
    with pytest.raises(ucde.InputError, match="needed at a = 1.5"):
        ucde.train(ode("u' = f(t)", "u(0) = 0", 1, SHORT)).predict([1.5])


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        (table("f", "a", [0], [1]), "at least two values of a"),
        (table("f", "a", [0, 1, 1], [1, 2, 3]), "a = 1 is given twice"),
        (table("f", "a", [0, 1], [1, "x"]), "finite numbers"),
        (table("f", "a", [0, 1], [1, 2], between="cubic"), "choose from step, linear, smooth"),
        (table("f", "a b", [0, 0, 1], [0, 1, 1], [1, 2, 3]), "no row for a = 1, b = 0"),
        (table("f", "a b c", [0], [0], [0], [0]), "one or two arguments"),
        ({"f": {"of": ["a"]}}, "either `file` or `values`"),
    ],
)
def test_a_faulty_table_is_refused(tables, cause):
    with pytest.raises(ucde.InputError, match=cause):
        read_tables(tables)


ROD = {"domain": {"x": [0, 1]}, "equations": ["(k(T)*T')' = 0"], "conditions": ["T(0) = 5", "T(1) = 95"]}
SETTLING_ROD = {
    "domain": {"t": [0, 2], "x": [0, 1]},
    "equations": ["T_t = (k(T)*T_x)_x"],
    "conditions": ["T(x=0) = 5", "T(x=1) = 95", "T(t=0) = 5 + 90*x"],
}


@pytest.mark.parametrize(("solver", "rod"), [(ucde.solve, ROD), (ucde.train, ROD), (ucde.train, SETTLING_ROD)])
def test_a_kinked_conductivity_of_the_temperature_follows_kirchhoffs_transform(solver, rod):
    rows = [0, 30, 60, 100], [1, 1.5, 1.2, 2.5]
    posterior = solver({"unknowns": ["T"], "tables": table("k", "T", *rows), **rod}, tolerance=1e-4)
    temperatures = np.linspace(5, 95, 90_001)
    potential = cumulative_trapezoid(np.interp(temperatures, *rows), temperatures, initial=0)
    x, truth = potential[1000::2000] / potential[-1], temperatures[1000::2000]
    found = posterior.predict(x if rod is ROD else np.column_stack([2 + 0 * x, x]))
    assert found["mean"].to_numpy() == pytest.approx(truth, abs=2e-2)
    assert np.mean(abs(found["mean"] - truth) < 1.96 * found["std"] + 1e-9) > 0.9


def test_a_condition_on_the_flux_binds_kirchhoffs_potential():
    conditions = ["k(T(x=0))*T_x(x=0) = 150", *SETTLING_ROD["conditions"][1:]]
    tables = table("k", "T", [0, 30, 100], [1, 1.5, 2.5])
    problem = build_problem({"unknowns": ["T"], "tables": tables, **SETTLING_ROD, "conditions": conditions})
    (term,) = problem.conditions[0].terms
    assert (problem.unknowns[term.unknown], term.orders) == ("potential1", (0, 1))
