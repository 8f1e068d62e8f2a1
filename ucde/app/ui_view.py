"""How the MLflow UI opens: on a saved view of the runs table, with the columns that matter."""

import json
from pathlib import Path

from ucde.app import store
from ucde.evaluation.ranking import HEADLINE

VIEW = "ucde"
SAMPLED_RUNS = 200


def save_view(outputs: Path) -> str:
    """The part of the UI's address that shows the view."""
    tracker = store.client(outputs)
    experiment = store.experiment_id(tracker)
    runs = tracker.search_runs([experiment], max_results=SAMPLED_RUNS)
    logged = {name for run in runs for name in run.data.metrics}
    columns = [f"metrics.`{name}`" for name in HEADLINE if name in logged]
    # A narrower column would cut the exponent off a number.
    widths = {"attributes.`Run Name`": 260, "runDateAndNestInfo": 140, **dict.fromkeys(columns, 180), "duration": 80}
    view = {"selectedColumns": columns, "columnOrder": list(widths), "columnWidths": widths}
    tracker.set_experiment_tag(experiment, "mlflow.experimentKind", "custom_model_development")
    tracker.set_experiment_tag(experiment, f"mlflow.sharedViewState.{VIEW}", json.dumps(view))
    return f"#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey={VIEW}"
