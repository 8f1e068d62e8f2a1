"""The result that every solver of a differential equation returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from ucde.errors import InputError
from ucde.functions import Functions, NoFunctions, value_terms
from ucde.marginals import Array, Marginals
from ucde.problems.problem import Problem
from ucde.problems.ranges import require_known_arguments_in_range
from ucde.report import Report

if TYPE_CHECKING:
    from ucde.quantities.estimates import Quantities

State = dict[str, Any]  # nested dicts and lists of JSON values and NumPy arrays
POINTS_PER_CHUNK = 4096


class Posterior(ABC):
    """A belief about the true solution.

    Points are (count, variables) in the user's units. Where the problem has uncertain parameters, a solver's own
    posterior is conditional on them: its points have one more column for each, as `Problem.inputs` lists.
    """

    kind: ClassVar[str]  # names the class in a saved run; see ucde.storage
    problem: Problem
    made_by: str | None = None  # the user's own method, which names the class in place of `kind`

    @abstractmethod
    def marginals(self, points: Array) -> Marginals:
        """The belief at each point, which does not depend on the other points asked for."""

    @abstractmethod
    def state(self) -> State: ...

    @classmethod
    @abstractmethod
    def from_state(cls, problem: Problem, state: State) -> Self: ...

    def functions(self, count: int, seed: int) -> Functions:
        """A central function and `count` draws, with their derivatives. Samples and quantities come from these."""
        raise NoFunctions(self.kind)

    @cached_property
    def estimates(self) -> "Quantities":
        from ucde.quantities.estimates import Quantities

        return Quantities(self)

    def first_stage(self, points: Array) -> Array | None:
        """The deterministic solution behind a two-stage posterior."""
        return None

    @property
    def patches(self) -> tuple[Array, Array] | None:
        """The low and high corners of the boxes on which a PDE was solved at the end of its time, if it was."""
        return None

    @cached_property
    def report(self) -> Report:
        return Report()

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of a point's coordinates."""
        return self.problem.inputs

    def sample(self, points: Any, count: int = 1, seed: int = 0) -> Array:
        """Draw whole functions at a user's points, as (count, points, unknowns)."""
        points = self.as_points(points)
        shown = value_terms(self.problem)[: len(self.problem.shown)]
        draws = self.functions(count, seed).derivatives(points, shown)[1:]
        return np.where(self.problem.contains(points)[:, None], draws, np.nan)

    def quantities(self, expressions: Any = None) -> pd.DataFrame:
        """One row for each quantity that is a single number: those that the problem lists, or these `expressions`."""
        estimates = self.estimates
        return estimates.number_table(estimates.numbers if expressions is None else estimates.asked(expressions))

    def predict(self, points: Any, quantities: Any = None) -> pd.DataFrame:
        """One row per unknown and point, with the mean, the deviation and the central 95%.

        The problem's field quantities follow the unknowns. Given `quantities`, the rows are theirs alone.
        """
        points = self.as_points(points)
        if quantities is not None:
            return self.estimates.field_table(self.estimates.asked(quantities), points)
        table = self._unknowns_table(points)
        if self.problem.quantities and self.estimates.fields:
            with suppress(NoFunctions):  # the run has warned of it
                return pd.concat([table, self.estimates.field_table(self.estimates.fields, points)], ignore_index=True)
        return table

    def _unknowns_table(self, points: Array) -> pd.DataFrame:
        chunks = np.split(points, range(POINTS_PER_CHUNK, len(points), POINTS_PER_CHUNK))
        summaries = [(m.mean, m.std, m.quantile(0.025), m.quantile(0.975)) for m in map(self.marginals, chunks)]
        unknowns, is_inside = self.problem.shown, self.problem.contains(points)
        table = pd.DataFrame(np.tile(points, (len(unknowns), 1)), columns=list(self.columns))
        table["unknown"] = np.repeat(np.array(unknowns, dtype=object), len(points))
        for name, parts in zip(("mean", "std", "lower", "upper"), zip(*summaries)):
            table[name] = np.where(is_inside, np.concatenate(parts).T[: len(unknowns)], np.nan).ravel()
        return table

    def save(self, folder: str | Path) -> None:
        from ucde.storage import save

        save(self, folder)

    def as_points(self, points: Any) -> Array:
        """Accept an array, or a table or mapping with one column per coordinate."""
        names = self.columns
        try:
            if isinstance(points, Mapping | pd.DataFrame):
                if missing := [name for name in names if name not in points]:
                    raise ValueError(f"no column {missing[0]!r}")
                points = np.column_stack(np.broadcast_arrays(*(np.atleast_1d(points[name]) for name in names)))
            array = np.array(points, dtype=float, ndmin=1)
        except (TypeError, ValueError) as error:
            raise InputError(f"points: {error}; give numbers for {', '.join(names)}") from None
        if array.ndim == 1:
            array = array[:, None] if len(names) == 1 else array[None]
        if array.ndim != 2 or array.shape[1] != len(names) or not array.size:
            raise InputError(f"points: expected rows of ({', '.join(names)}), received an array of shape {array.shape}")
        if not np.isfinite(array).all():
            raise InputError(f"points: point {np.argwhere(~np.isfinite(array))[0, 0] + 1} is not finite")
        require_known_arguments_in_range(self.problem, array)
        return array
