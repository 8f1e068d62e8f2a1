import io

import numpy as np
import pandas as pd
import pytest

ROOM = """\
unknowns: [T]
domain: {t: [0, 2]}
parameters: {level: 1.5}
tables:
  f: {file: f.csv, of: [t]}
equations:
  - T' = f(t)
conditions:
  - T(0) = 0
quantities:
  rate: T'
  end: T(2)
  warm_at: first(T > level)
"""


@pytest.fixture
def room(project):
    project.write("conf/ode/mine.yaml", ROOM)
    project.write("f.csv", "t,f\n0,0\n1,2\n2,2\n")
    return project


def test_quantities_are_printed_written_drawn_logged_and_asked_for_later(room):
    shown = room.run("solve", "ode=mine", "hydra.run.dir=run").stdout
    assert "warm_at" in shown and "1.25" in shown
    numbers = pd.read_csv(room.path / "run/quantities.csv", index_col="name")
    assert list(numbers) == ["mean", "std", "lower", "upper"]
    assert numbers["mean"].to_dict() == pytest.approx({"end": 3, "warm_at": 1.25})
    rates = pd.read_csv(room.path / "run/predictions.csv").query("unknown == 'rate'")
    assert rates["mean"].to_numpy() == pytest.approx(np.minimum(2 * rates["t"], 2), abs=1e-6)
    assert {"quantities.png", "quantity_fields.png"} <= {path.name for path in (room.path / "run/figures").iterdir()}
    assert room.query("SELECT value FROM metrics WHERE key = 'quantities/end/mean'") == [(pytest.approx(3),)]

    (room.path / "f.csv").unlink()
    room.write("points.csv", "t\n0.5\n")

    def predicted(*words):
        return pd.read_csv(io.StringIO(room.run("predict", "run", *words).stdout))

    assert predicted("points.csv")["unknown"].tolist() == ["T", "rate"]
    assert predicted("points.csv", "--quantity=-T*f")[["unknown", "mean"]].values.tolist() == [
        ["(-T*f)", pytest.approx(-0.25)]
    ]
    assert predicted("--quantity", "integral(T)", "--quantity", "end")["mean"].tolist() == pytest.approx([7 / 3, 3])
    assert "varies with t" in room.refused("predict", "run", "--quantity", "rate")


def test_a_sweep_ranks_by_a_quantity_and_puts_a_missing_one_last(room):
    words = ("ode=mine", "ode.parameters.level=9,2,1", "objective=warm_at", "figures=[]", "hydra.sweep.dir=sweep")
    assert "warm_at has no finite value" in room.run("solve", "-m", *words).stderr
    assert pd.read_csv(room.path / "sweep/report/summary.csv")["ode.parameters.level"].tolist() == [1, 2, 9]
