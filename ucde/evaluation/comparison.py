"""Runs as one table: what varies among them, and their metrics averaged over seeds."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from ucde.evaluation.ranking import HEADLINE, ranking_metric
from ucde.report import QUANTITIES

# These decide which other keys exist, and their defaults.
KINDS = ("problem", "job", "method", "network", "rule")
UNSET = "-"
MAX_QUANTITIES_SHOWN = 4


@dataclass(frozen=True)
class Run:
    name: str
    folder: Path
    status: str
    error: str | None
    parameters: dict[str, str]
    metrics: dict[str, float]


class Comparison:
    def __init__(self, runs: list[Run], objective: str | None = None, maximise: bool = False) -> None:
        self.parameters = pd.DataFrame([run.parameters for run in runs]).fillna(UNSET)
        self.metrics = pd.DataFrame([run.metrics for run in runs], dtype=float)
        self.runs, self.maximise = runs, maximise
        self.objective = ranking_metric(list(self.metrics), objective)
        self.finished = np.array([run.status == "finished" for run in runs])

    @cached_property
    def varied(self) -> list[str]:
        """The keys besides the problem and the seed that differ, and not merely because the method does."""
        kinds = [key for key in KINDS if key in self.parameters]
        within = self.parameters.groupby(kinds).nunique().max()
        differing = [key for key in kinds[1:] if self.parameters[key].nunique() > 1]
        return differing + [str(key) for key in within.index[within > 1] if key != "seed"]

    @cached_property
    def headline(self) -> list[str]:
        shown = [name for name in HEADLINE if name in self.metrics]
        if "extrapolation/crps" in shown:
            shown.remove("train/crps")
        times = self.metrics.filter(regex="^time/")
        quantities = list(self.metrics.filter(regex=f"^{QUANTITIES}.*/mean$"))[:MAX_QUANTITIES_SHOWN]
        return list(dict.fromkeys([*shown, *quantities, *filter(None, [self.objective]), *times]))

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row per run."""
        about = pd.DataFrame([(run.name, run.status, str(run.folder)) for run in self.runs])
        keys = [key for key in ("problem", *self.varied, "seed") if key in self.parameters]
        return pd.concat(
            [about.set_axis(["name", "status", "folder"], axis=1), self.parameters[keys], self.metrics], axis=1
        )

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row per setting, with each metric's mean and deviation over its runs. Best first within a problem."""
        keys = ["problem", *self.varied]
        groups = self.table[self.finished].groupby(keys, sort=False)
        names = list(self.metrics)
        means, spreads = groups[names].mean(), groups[names].std().add_suffix(" std")
        order = [column for name in names for column in (name, f"{name} std")]
        summary = pd.concat(
            [groups.size().rename("runs"), pd.concat([means, spreads], axis=1)[order]], axis=1
        ).reset_index()
        ranked = []
        for _, rows in summary.groupby("problem", sort=False):
            logged = [name for name in names if rows[name].notna().any()]
            metric = self.objective if self.objective in logged else ranking_metric(logged)
            ranked.append(rows.sort_values(metric, ascending=not self.maximise, kind="stable") if metric else rows)
        return pd.concat(ranked, ignore_index=True)
