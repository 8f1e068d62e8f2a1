"""A sweep under submitit outlives a lost worker. Hydra's launcher would stop at the first result that is missing."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from hydra.core.utils import JobReturn, JobStatus

from ucde.app import terminal
from ucde.app.folders import shown


def worst_objective(maximise: bool) -> float:
    """What a job without a result tells the sweeper."""
    return -math.inf if maximise else math.inf


@contextmanager
def survived(launcher: str, maximise: bool) -> Iterator[list[str]]:
    """Yields a list that gathers the ids of the jobs that were lost."""
    lost: list[str] = []
    if "submitit" not in launcher:
        yield lost
        return
    from submitit import Job
    from submitit.core.utils import UncompletedJobError

    results = Job.results

    def results_or_worst(job: Job) -> list[Any]:
        try:
            return results(job)
        except UncompletedJobError:
            lost.append(job.job_id)
            terminal.complain(f"job {job.job_id} ended without a result; see {shown(Path(job.paths.stderr))}")
            return [JobReturn(status=JobStatus.COMPLETED, _return_value=worst_objective(maximise))]

    with patch.object(Job, "results", results_or_worst):
        yield lost
