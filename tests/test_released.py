"""Posteriors that version 0.1 saved give the tables that they gave then."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ucde

ARCHIVE = Path(__file__).with_name("released_posteriors.tar.xz")
with tarfile.open(ARCHIVE) as listing:
    RUNS = sorted(Path(name).parent.name for name in listing.getnames() if name.endswith(".npz"))


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_predicts_as_it_did(name, tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    points, then = (pd.read_csv(tmp_path / name / file) for file in ("points.csv", "predicted.csv"))
    now = ucde.load(tmp_path / name).predict(points)
    # Another processor's rounding moves a mean by up to a few thousandths of its deviation.
    slack = 1e-2 * then["std"].replace(np.inf, 0) + 1e-10 * then["mean"].abs().max()
    for column in ("mean", "std", "lower", "upper"):
        assert np.isclose(now[column], then[column], 0, slack).all()
