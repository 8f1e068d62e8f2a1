import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def decay():
    def problem(end=3, **parameters):
        return {
            "unknowns": ["u"],
            "domain": {"t": [0, end]},
            "parameters": {"k": {"mean": 1, "std": 0.2}, "a": {"mean": 2, "std": 0.1}, **parameters},
            "equations": ["u' = -k*u"],
            "conditions": ["u(0) = a"],
        }

    return problem


@pytest.fixture
def measured(tmp_path):
    def with_data(problem, noise, **columns):
        pd.DataFrame(columns).to_csv(tmp_path / "observed.csv", index=False)
        return {**problem, "data": {"file": str(tmp_path / "observed.csv"), "noise": noise}}

    return with_data


@pytest.fixture
def normals():
    return np.random.default_rng(3).standard_normal
