"""The records of ucde 0.1.0, which did not list their files."""

from pathlib import Path
from typing import Any

TABLES = ("predictions", "parameters", "variance", "paths", "geodesics", "mean", "evaluations")
FIGURES = ("solution", "error", "calibration", "losses", "maps", "slices", "corner")
FIGURES_OF_OTHER_JOBS = ("convergence", "integrand", "geodesics")
FORMATS = ("png", "pdf", "svg")
WRITTEN = {
    "run.json": (
        *("config.yaml", "metrics.json", "curves.json", "posterior.npz", "traceback.txt"),
        *(f"{name}.csv" for name in TABLES),
        *(f"figures/{name}.{suffix}" for name in (*FIGURES, *FIGURES_OF_OTHER_JOBS) for suffix in FORMATS),
    ),
    "sweep.json": (
        *("report/summary.md", "report/summary.csv", "report/runs.csv"),
        *(f"report/{name}_*.{suffix}" for name in ("bands", "against") for suffix in FORMATS),
    ),
}


def with_later_fields(values: dict[str, Any], path: Path) -> dict[str, Any]:
    """The contents of the record at this path, completed from its folder if they lack the later fields."""
    if "files" in values:
        return values
    folder, written_at = path.parent, path.stat().st_mtime
    files = [file for pattern in WRITTEN[path.name] for file in folder.glob(pattern)]
    later = {
        "files": {file.relative_to(folder).as_posix(): file.stat().st_size for file in files},
        "started": min([written_at, *(file.stat().st_mtime for file in files)]),
        "ended": written_at,
    }
    completed = {**values, **later}
    if path.name == "run.json" and completed.get("status") == "finished":
        completed["files"].setdefault("metrics.json", 0)  # so that it is missed
    if run_id := completed.get("mlflow_run_id"):
        completed["uid"] = run_id  # its run has no tag to be found by
    return completed
