import io

import numpy as np
import pytest
from scipy import stats

from ucde.evaluation.figures import solution_figures
from ucde.evaluation.reference import reference_solution
from ucde.evaluation.scores import band_warnings, scores
from ucde.evaluation.survey import survey_on, survey_solution

LEVEL = {
    "unknowns": ["u"],
    "domain": {"t": [0, 1]},
    "extrapolate": {"t": [0, 2]},
    "equations": ["u' = 0"],
    "conditions": ["u(0) = 5"],
    "exact": {"u": 5},
}
PLATE = {
    "unknowns": ["u"],
    "domain": {"t": [0, 1], "x": [0, 1], "y": [0, 1]},
    "extrapolate": {"t": [0, 2]},
    "equations": ["u_t = u_xx + u_yy"],
    "conditions": ["u(t=0) = sin(pi*x)*sin(2*pi*y)", "u(x=0) = 0", "u(x=1) = 0", "u(y=0) = 0", "u(y=1) = 0"],
}


def assessed(source, posterior):
    reference = reference_solution(source, posterior)
    survey = survey_solution(posterior, reference)
    return scores(survey), survey, lambda: solution_figures(posterior, reference, survey)


def test_each_region_is_scored_by_the_closed_forms(stated):
    found, *_ = assessed(LEVEL, stated(LEVEL, lambda t: 5 + np.where(t <= 1, 0.1, 0.5), lambda t: 0.2 + 0 * t))
    for region, error in (("train", 0.1), ("extrapolation", 0.5)):
        z = error / 0.2
        level = 2 * stats.norm.cdf(z) - 1
        expected = {
            "rel_l2": error / 5,
            "coverage": float(z < 1.96),
            "mean_std": 0.2,
            "width_ratio": 1 / z,
            "nll": -stats.norm.logpdf(error, scale=0.2),
            "crps": 0.2 * (z * level + 2 * stats.norm.pdf(z) - np.pi**-0.5),
        }
        assert {name: found[f"{region}/{name}"] for name in expected} == pytest.approx(expected)
        assert found[f"{region}/miscalibration_area"] == pytest.approx((level**2 + (1 - level) ** 2) / 2, abs=0.01)


def test_a_calibrated_band_has_no_miscalibration(stated):
    posterior = stated(LEVEL, lambda t: 5 + stats.norm.ppf(np.clip(t % 1, 1e-3, 1 - 1e-3)), lambda t: 1 + 0 * t)
    found, *_ = assessed(LEVEL, posterior)
    assert found["train/miscalibration_area"] < 0.01 and found["train/coverage"] == pytest.approx(0.95, abs=0.01)


def test_prescribed_values_are_left_out_but_false_certainty_is_not(stated):
    pinned, *_ = assessed(LEVEL, stated(LEVEL, lambda t: 5 + t, lambda t: t))
    assert np.isfinite(pinned["train/nll"]) and pinned["train/coverage"] == 1
    certain, *_ = assessed(LEVEL, stated(LEVEL, lambda t: 5 + t, lambda t: 0 * t))
    assert certain["train/nll"] == np.inf and certain["train/coverage"] == 0


def test_an_unbounded_band_covers_is_scored_as_infinite_and_is_drawn(stated):
    found, _, figures = assessed(LEVEL, stated(LEVEL, lambda t: 5 + t, lambda t: np.where(t > 1, np.inf, t)))
    assert found["extrapolation/coverage"] == 1 and found["extrapolation/crps"] == found["extrapolation/nll"] == np.inf
    for figure in figures().values():
        figure.savefig(io.BytesIO())
        assert np.isfinite(figure.axes[0].get_ylim()).all()


def test_a_small_unknown_is_not_hidden_by_a_large_one(stated):
    pair = {"unknowns": ["u", "v"], "equations": ["u' = 0", "v' = 0"], "conditions": ["u(0) = 5", "v(0) = 1e-9"]}
    source = LEVEL | pair
    found, *_ = assessed(source, stated(source, lambda t: [5 + 0 * t, 2e-9 + 0 * t], lambda t: 1e-11 + 0 * t))
    assert found["train/rel_l2"] == pytest.approx(1) and found["train/coverage"] == 0


def test_many_periods_get_a_finer_grid(stated):
    _, survey, _ = assessed(LEVEL, stated(LEVEL, lambda t: np.sin(100 * np.pi * t)))
    assert survey.inside.sum() > 50 * 20


def test_many_unknowns_get_few_panels(stated):
    names = [f"y{i}" for i in range(200)]
    relations = {"equations": [f"{y}' = -{y}" for y in names], "conditions": [f"{y}(0) = 1" for y in names]}
    source = {"unknowns": names, "domain": {"t": [0, 1]}, **relations}
    found, _, figures = assessed(source, stated(source, lambda t: [np.exp(-t)] * 200))
    assert found["train/rel_l2"] < 1e-11 and len(figures()["solution"].axes) == 6


@pytest.mark.parametrize("exact", [None, "exp(-5*pi^2*t)*sin(pi*x)*sin(2*pi*y)"])
def test_a_pde_is_scored_only_against_a_reference_and_cut_where_it_is_not_zero(stated, exact):
    source = PLATE | {"exact": exact}
    posterior = stated(
        source, lambda t, x, y: 1.001 * np.exp(-5 * np.pi**2 * t) * np.sin(np.pi * x) * np.sin(2 * np.pi * y)
    )
    found, survey, draw = assessed(source, posterior)
    figures = draw()
    assert ("reference" in survey.table()) == ("calibration" in figures) == bool(exact)
    assert len(figures["maps"].axes) == (3 if exact else 2)
    assert np.abs(figures["maps"].axes[0].collections[0].get_array()).max() > 0.9
    assert [axes.get_title().split(",")[0] for axes in figures["slices"].axes] == [
        "t = 0.25",
        "t = 1",
        "t = 1.5",
        "t = 2",
    ]
    if exact:
        assert found["train/rel_l2"] == pytest.approx(1e-3)
    else:
        assert set(found) == {"train/mean_std", "extrapolation/mean_std"}


@pytest.mark.parametrize(
    ("offset", "expected"),
    [
        (lambda t: 1e-3 + 0 * t, ""),
        (lambda t: 3e-3 * (t > 0.97), ""),
        (lambda t: 3e-3 * (t > 0.5), "outside the band of u at 49.8% of the points in the domain"),
        (lambda t: 1e-2 * (t == 0.25), "at t=0.25 they differ by 1.0e-02"),
    ],
)
def test_a_reference_outside_the_band_is_reported(stated, offset, expected):
    source = {"unknowns": "u", "domain": {"t": [0, 1]}, "equations": ["u' = 1"], "conditions": ["u(0) = 0"]}
    posterior = stated(source, lambda t: t + offset(t))
    survey = survey_on(posterior, lambda points: (points, 0 * points), [np.linspace(0, 1, 201)])
    warnings = band_warnings(survey)
    assert len(warnings) == bool(expected)
    assert expected in "".join(warnings)


def test_a_reference_that_barely_misses_a_prescribed_value_is_not_reported(stated):
    source = {"unknowns": "u", "domain": {"t": [0, 1]}, "equations": ["u' = 1"], "conditions": ["u(0) = 0"]}
    posterior = stated(source, lambda t: t, lambda t: 1e-6 * t)
    survey = survey_on(posterior, lambda points: (points + 1e-12, 0 * points), [np.linspace(0, 1, 201)])
    assert band_warnings(survey) == []
