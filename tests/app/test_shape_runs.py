"""What a run on a shape leaves in its folder."""

import pandas as pd

TRIANGLE = """\
unknowns: [u]
domain: {x: [0, 1], y: [0, 1]}
shape:
  rim: polygon((0, 0), (1, 0), (0, 1))
equations:
  - u_xx + u_yy = 4
conditions:
  - u(rim) = x^2 + y^2
exact: x^2 + y^2
"""


def test_points_outside_are_empty_and_a_vtk_file_is_offered(project):
    project.write("conf/pde/mine.yaml", TRIANGLE)
    project.run("train", "pde=mine", "vtk=true", "hydra.run.dir=run")
    table = pd.read_csv(project.path / "run" / "predictions.csv")
    assert table["mean"].isna().equals(table["x"] + table["y"] > 1 + 1e-9)
    assert table["mean"].isna().equals(table["region"] == "outside")
    assert (project.path / "run" / "solution.vtu").is_file()


def test_a_failed_run_still_draws_its_shape(project):
    project.write("conf/pde/mine.yaml", TRIANGLE.replace("u(rim)", "u_n(rim)"))
    assert "integral(u) = 0" in project.refused("train", "pde=mine", "hydra.run.dir=run")
    assert (project.path / "run" / "figures" / "shape.png").is_file()
