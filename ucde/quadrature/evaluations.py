"""The integrand's values so far. They are costly, so none is asked for twice and none is lost."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from ucde.errors import InputError, SolveError
from ucde.problems.integral import Integral
from ucde.quadrature.measure import Array, Measure
from ucde.quadrature.rule import Values

if TYPE_CHECKING:
    import pandas as pd

LOG_ZERO = -1e300  # stands for minus infinity in tables, which spreadsheets and CSV readers would not keep


class Evaluations:
    """`function` takes one point, or all points as rows if it is `vectorised`. Points are in the user's units."""

    def __init__(
        self,
        function: Callable[[Array], Any],
        names: Sequence[str],
        measure: Measure,
        logarithmic: bool = False,
        vectorised: bool = False,
    ) -> None:
        self.function, self.names, self.measure = function, list(names), measure
        self.logarithmic, self.vectorised = logarithmic, vectorised
        self.column = "log_integrand" if logarithmic else "integrand"
        self.points, self.raw = np.empty((0, len(names))), np.empty(0)

    @classmethod
    def of(cls, integral: Integral) -> "Evaluations":
        return cls(integral, list(integral.domain), Measure.of(integral.domain), integral.logarithmic, vectorised=True)

    def __len__(self) -> int:
        return len(self.raw)

    def values(self) -> Values:
        x = np.clip(self.measure.to_standard(self.points), self.measure.low, self.measure.high)
        raw = np.where(self.raw <= LOG_ZERO, -np.inf, self.raw) if self.logarithmic else self.raw
        return Values(x, raw, self.logarithmic)

    def table(self) -> "pd.DataFrame":
        import pandas as pd

        finite = np.maximum(self.raw, LOG_ZERO) if self.logarithmic else self.raw
        return pd.DataFrame(np.column_stack([self.points, finite]), columns=[*self.names, self.column])

    def unseen(self, points: Array) -> Array:
        """Without repeats, of each other or of the points already evaluated."""
        _, first = np.unique(np.vstack([self.points, points]), axis=0, return_index=True)
        return points[np.sort(first[first >= len(self)]) - len(self)]

    def evaluate(self, points: Array) -> None:
        found: list[float] = []
        try:
            if self.vectorised:
                found = self.function(points)
            else:
                for point in points:
                    found.append(self._at(point))
                    if not self._usable(found[-1]):
                        break
        finally:
            raw, points = np.asarray(found, float), points[: len(found)]
            good = self._usable(raw)
            self.points, self.raw = np.vstack([self.points, points[good]]), np.append(self.raw, raw[good])
        if not good.all():
            bad = good.argmin()
            remedy = "keep the domain to where it is finite, or give a very large integrand as its logarithm"
            raise SolveError(f"the {self.column} is {raw[bad]} at {self.place(points[bad])}; {remedy}")

    def restore(self, table: "pd.DataFrame") -> None:
        """Take over the evaluations of an earlier run."""
        wanted = [*self.names, self.column]
        if missing := [name for name in wanted if name not in table]:
            raise InputError(f"resume: no column {missing[0]!r}; expected {', '.join(wanted)}")
        try:
            rows = table[wanted].dropna(how="all").drop_duplicates().to_numpy(float)
        except (TypeError, ValueError) as error:
            raise InputError(f"resume: {error}; every cell must be a number") from None
        points, raw = rows[:, :-1], rows[:, -1]
        x = self.measure.to_standard(points)
        good = self._usable(raw) & ((x >= self.measure.low - 1e-12) & (x <= self.measure.high + 1e-12)).all(axis=1)
        if not good.all():
            where = self.place(points[good.argmin()])
            raise InputError(f"resume: the row at {where} is outside the domain or has no finite value; remove it")
        if len(self.unseen(points)) < len(points):
            raise InputError("resume: a point is listed twice with different values; keep one")
        self.points, self.raw = points, raw

    def place(self, point: Array) -> str:
        return ", ".join(f"{name}={float(value)!r}" for name, value in zip(self.names, point))

    def _usable(self, raw: Any) -> Any:
        return np.isfinite(raw) | (self.logarithmic & np.isneginf(raw))

    def _at(self, point: Array) -> float:
        try:
            value = self.function(point.copy())
        except Exception as error:
            cause = f"the integrand raised {type(error).__name__} at {self.place(point)} ({error})"
            raise SolveError(f"{cause}; mend it, then continue with resume=error.partial") from error
        number = np.asarray(value.tolist() if hasattr(value, "tolist") else value, dtype=object)  # arrays, tensors
        if number.size != 1 or not isinstance(number.item(), Real):
            raise SolveError(f"the integrand returned {value!r:.60} at {self.place(point)}; return one real number")
        return float(number.item())
