import numpy as np
import pytest

import ucde


@pytest.fixture(params=[ucde.solve, ucde.train], ids=["solve", "train"])
def solver(request):
    return request.param


@pytest.fixture
def problem():
    def make(unknowns, domain, equations, conditions=(), **others):
        equations = [equations] if isinstance(equations, str) else equations
        return {"unknowns": unknowns, "domain": domain, "equations": equations, "conditions": conditions, **others}

    return make


@pytest.fixture
def holds():
    def check(posterior, truth=None, error=3e-6, **numbers):
        """The rows are accurate and inside bands that are not idle. So are the numbers."""
        assert not posterior.report.warnings
        if truth:
            low, high = np.transpose(posterior.problem.domain)
            points = np.random.default_rng(0).uniform(low, high, (300, len(low)))
            points = points[posterior.problem.contains(points)]
            exact = np.atleast_2d(truth(*points.T))
            table = posterior.predict(points)
            table = table[~table["unknown"].isin(list(posterior.problem.quantities))]
            mean, std = (table[column].to_numpy().reshape(exact.shape) for column in ("mean", "std"))
            size = np.abs(exact).max()
            assert np.sqrt(np.mean((mean - exact) ** 2)) < error * size
            assert np.sqrt(np.mean(std**2)) < 3 * error * size
            assert (np.abs(mean - exact) <= 1.96 * std + 1e-11 * size).mean(axis=1).min() > 0.9
        for name, value in numbers.items():
            row = posterior.quantities().set_index("name").loc[name]
            assert abs(row["mean"] - value) <= 2 * row["std"] + 1e-11 * max(abs(value), 1)
            assert row["std"] < error * max(abs(value), 1)

    return check
