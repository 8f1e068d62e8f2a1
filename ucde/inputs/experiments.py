"""The result of a fit to several experiments."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, astuple, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from ucde.errors import InputError
from ucde.functions import Functions
from ucde.inputs.ensemble import Ensemble
from ucde.inputs.parameters import WithParameters
from ucde.inputs.posterior import InputPosterior
from ucde.inputs.study import label_of, with_values
from ucde.marginals import Array, Marginals
from ucde.posterior import State
from ucde.problems.priors import Prior
from ucde.problems.problem import Problem

FORMULA = ("=", "+", "-", "@")  # a spreadsheet takes a cell that begins so for one


@dataclass(eq=False)
class Experiments(WithParameters):
    """Each has a solution of its own. Their tables are joined, with a first column that tells them apart."""

    kind: ClassVar[str] = "experiments"
    problem: Problem
    parts: dict[str, InputPosterior]
    priors: dict[str, Prior]
    joint: Ensemble

    @property
    def sampled(self) -> Ensemble:
        return self.joint

    @property
    def columns(self) -> tuple[str, ...]:
        return self.problem.variables

    @property
    def by(self) -> str:
        assert self.problem.data is not None and self.problem.data.by is not None
        return self.problem.data.by

    def experiment(self, label: object) -> InputPosterior:
        """The posterior of one alone, informed by the measurements of all."""
        for known in (label_of(label), label_of(label).removeprefix("'")):
            if known in self.parts:
                return self.parts[known]
        raise InputError(f"no experiment has {self.by} = {label_of(label)!r:.40}; choose from {self._labels}")

    @property
    def _labels(self) -> str:
        return f"{', '.join(self.parts):.120}"

    def _ambiguous(self) -> InputError:
        return InputError(f"each {self.by} has a solution of its own; choose one of {self._labels} with `experiment`")

    def marginals(self, points: Array) -> Marginals:
        raise self._ambiguous()

    def functions(self, count: int, seed: int) -> Functions:
        raise self._ambiguous()

    def joined(self, tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
        table = pd.concat({_as_text(label): table for label, table in tables.items()})
        heading = _as_text(self.by) + "_" * (self.by in table)
        return table.reset_index(level=0, names=[heading, None]).reset_index(drop=True)

    def _at(self, points: Any, answer: Callable[[InputPosterior, Any], pd.DataFrame]) -> pd.DataFrame:
        """All experiments at all points, unless a column says which one each point is for."""
        if not (isinstance(points, Mapping | pd.DataFrame) and self.by in points):
            return self.joined({label: answer(part, points) for label, part in self.parts.items()})
        table = pd.DataFrame(dict(zip(points, np.broadcast_arrays(*(np.atleast_1d(points[name]) for name in points)))))
        groups = table.groupby(table[self.by].map(label_of), sort=False)
        return self.joined({str(label): answer(self.experiment(label), rows) for label, rows in groups})

    def predict(self, points: Any, quantities: Any = None) -> pd.DataFrame:
        return self._at(points, lambda part, own: part.predict(own, quantities))

    def predict_measurements(self, points: Any) -> pd.DataFrame:
        return self._at(points, InputPosterior.predict_measurements)

    def variance_split(self, points: Any) -> pd.DataFrame:
        return self._at(points, InputPosterior.variance_split)

    def quantities(self, expressions: Any = None) -> pd.DataFrame:
        """Named as the parameters are: AUC[2] is that of the experiment 2."""
        tables = {label: part.quantities(expressions) for label, part in self.parts.items()}
        named = (table.assign(name=table["name"] + f"[{label}]") for label, table in tables.items())
        return pd.concat(named).sort_index(kind="stable").reset_index(drop=True)

    def check_quantities(self) -> None:
        for label, part in self.parts.items():
            part.check_quantities()
            self.report.warnings += [f"{self.by} {label}: {warning}" for warning in part.report.warnings]
            for key, value in part.report.metrics.items():
                name, _, column = key.rpartition("/")
                self.report.metrics[f"{name}[{label}]/{column}"] = value

    def fit(self) -> pd.DataFrame:
        return self.joined({label: part.fit() for label, part in self.parts.items()})

    def state(self) -> State:
        def changes(own: Problem) -> dict[str, Any]:
            written = self.problem.source["parameters"]
            return {name: value for name, value in own.source["parameters"].items() if value != written[name]}

        return {
            "parts": [[label, changes(part.problem), part.state()] for label, part in self.parts.items()],
            "priors": [[name, *astuple(prior)] for name, prior in self.priors.items()],
            "joint": asdict(self.joint),
        }

    @classmethod
    def from_state(cls, problem: Problem, state: State) -> Self:
        parts = {
            label: InputPosterior.from_state(with_values(problem, values), own) for label, values, own in state["parts"]
        }
        return cls(
            problem, parts, {name: Prior(*prior) for name, *prior in state["priors"]}, Ensemble(**state["joint"])
        )


def _as_text(cell: str) -> str:
    is_number = cell.lstrip("+-").replace(".", "", 1).isdigit()
    return f"'{cell}" if cell.startswith(FORMULA) and not is_number else cell
