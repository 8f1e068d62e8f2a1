import numpy as np
import pytest

import ucde
from ucde.problems.build import build_problem
from ucde.problems.poles import crosses_pole

PELLET = {
    "unknowns": "y",
    "domain": {"x": [0, 1]},
    "equations": "y'' + 2*y'/x = 50*y/(y + 0.03)",
    "conditions": ["y'(0) = 0", "y(1) = 1"],
}


@pytest.mark.parametrize(
    ("rate", "expected"), [("y/(y + 0.03)", True), ("y/(1 - exp(-y))", False), ("1/(y + 2)", False)]
)
def test_only_a_true_pole_counts(rate, expected):
    problem = build_problem({**PELLET, "equations": f"y'' = {rate}"})

    def line(x, terms):
        return np.array([0 * x if term.orders[0] else x - 0.4 for term in terms])

    assert crosses_pole(problem, np.empty(0), np.linspace(0, 1, 12), line) == expected


@pytest.mark.parametrize("job", ["train", "solve"])
def test_a_starved_pellet_stays_on_its_side_of_the_pole(job):
    centre, outer = getattr(ucde, job)(PELLET).predict([0.2, 0.875])["mean"]
    assert abs(centre) < 1e-6
    assert outer == pytest.approx(0.2433, abs=1e-4)
