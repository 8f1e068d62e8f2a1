"""Every method on the built-in initial-value ODEs over five seeds, as the Markdown table of docs/methods.md."""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import time
from collections.abc import Iterator
from tempfile import TemporaryDirectory

import pandas as pd

import ucde
from ucde.evaluation.reference import reference_solution
from ucde.evaluation.scores import scores
from ucde.evaluation.survey import survey_solution
from ucde.problems.files import find_source
from ucde.settings.methods import METHODS

PROBLEMS = ("exp_decay", "squared_exp", "duffing", "lotka_volterra", "van_der_pol", "logistic", "lcdm")
VARIANTS = {name: {"name": name} for name in METHODS} | {
    f"{name}, noise=residual": {"name": name, "noise": "residual"} for name in ("bbb", "flipout", "nlm")
}
REGIONS = {"train": "inside", "extrapolation": "outside"}
COLUMNS = {  # the heading, the metric, and how the runs are summed up
    "Coverage": ("coverage", "mean"),
    "Least coverage": ("coverage", "min"),
    "Width": ("width_ratio", "median"),
    "NLL": ("nll", "median"),
    "CRPS": ("crps", "median"),
}


def runs(problem: str, seeds: int, cache: str) -> Iterator[dict]:
    source = find_source(problem)
    for seed in range(seeds):
        ucde.train(source, seed=seed, device="cpu", cache=cache)  # so that no method's time includes stage 1
        for label, method in VARIANTS.items():
            began = time.process_time()
            posterior = ucde.train(source, method=method, seed=seed, device="cpu", cache=cache)
            seconds = time.process_time() - began
            survey = survey_solution(posterior, reference_solution(source, posterior))
            yield {"method": label, "seconds": seconds, **scores(survey)}


def table(results: pd.DataFrame) -> Iterator[str]:
    yield f"| Method | Region | {' | '.join(COLUMNS)} | Time (s) |"
    yield "|---|---|" + "--:|" * (len(COLUMNS) + 1)
    for method, own in results.groupby("method", sort=False):
        for region, name in REGIONS.items():
            figures = [
                format(own[f"{region}/{metric}"].agg(summary), ".2f" if metric == "coverage" else ".3g")
                for metric, summary in COLUMNS.values()
            ]
            label, seconds = (f"`{method}`", f"{own['seconds'].median():.2g}") if region == "train" else ("", "")
            yield f"| {' | '.join([label, name, *figures, seconds])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=PROBLEMS, help="names or files of problems with `extrapolate`")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    with TemporaryDirectory() as cache:
        results = pd.DataFrame(run for problem in arguments.problems for run in runs(problem, arguments.seeds, cache))
    print(*table(results), sep="\n")


if __name__ == "__main__":
    main()
