"""The belief about the solution when parameters are uncertain: a weighted mixture over their values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import special

from ucde.errors import InputError
from ucde.functions import Functions
from ucde.inputs.ensemble import SCORES, Ensemble, Tabulated, error_scores, moments, quantiles
from ucde.inputs.family import Family, pairs
from ucde.inputs.likelihood import Likelihood
from ucde.inputs.measurements import Measurements
from ucde.inputs.parameters import WithParameters
from ucde.inputs.predictive import fit_table, predictive
from ucde.marginals import Array
from ucde.neural.focus import from_standard
from ucde.posterior import State
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term
from ucde.storage import pack, unpack

VALUES_PER_CHUNK = 4_000_000
MOST_LOST = 5e-3  # of the probability may have no solution. Beyond that, nothing is claimed.
DRAWN_ANCHORS, ERRORS_PER_ANCHOR = 8, 64  # beside the spread of the members, the solver's error needs few draws


@dataclass(eq=False)
class InputPosterior(WithParameters):
    """Its points are the variables alone. Points that also give the parameters are passed on to the `family`."""

    kind: ClassVar[str] = "inputs"
    family: Family
    ensemble: Ensemble
    measurements: Measurements | None = None
    inferred: Ensemble | None = None  # all the draws, of which `ensemble` keeps as many as predictions can afford

    def __post_init__(self) -> None:
        self.problem = self.family.problem
        levels = self.measurements.noise_priors(self.problem) if self.measurements else {}
        self.priors = {**self.problem.priors, **levels}

    @property
    def columns(self) -> tuple[str, ...]:
        return self.problem.variables

    @cached_property
    def values(self) -> Array:
        """The uncertain parameters of each member."""
        return from_standard(self.problem, self.ensemble.standard)

    @cached_property
    def _anchors(self) -> tuple[Array, Array]:
        return self._anchored(self.family.most_anchors)

    def _anchored(self, count: int | None) -> tuple[Array, Array]:
        """The members at which the solver's error is worked out, and the one of them that each member borrows."""
        members = np.arange(len(self.values))
        if count is None or count >= len(members):
            return members, members
        size = len(self.problem.priors)
        offsets = (self.ensemble.standard - self.ensemble.mean)[:, :size]
        variances, directions = np.linalg.eigh(self.ensemble.covariance[:size, :size])
        whitened = offsets @ directions / np.sqrt(np.maximum(variances, 1e-15 * variances[-1]))
        # Each anchor goes where members are worst served. Tails count for less, but that is where errors are largest.
        importance = np.exp(-(whitened**2).sum(axis=1) / (2 * (4 + size)))
        anchors, distances = list[np.intp](), np.empty((0, len(members)))
        for _ in range(count):
            anchors.append(np.argmax(importance * (distances.min(axis=0) if anchors else 1)))
            distances = np.vstack([distances, np.linalg.norm(whitened - whitened[anchors[-1]], axis=1)])
        return np.array(anchors), distances.argmin(axis=0)

    def members(self, points: Array) -> Iterator[tuple[Array, Array]]:
        """Every member's mean and numerical deviation, for as many of the points at a time as memory allows."""
        size = max(1, VALUES_PER_CHUNK // (len(self.values) * len(self.problem.unknowns)))
        anchors, nearest = self._anchors
        for chunk in np.split(points, range(size, len(points), size)):
            yield self.family.means(chunk, self.values), self.family.deviations(chunk, self.values[anchors])[nearest]

    def _parts(self, means: Array, deviations: Array) -> Array:
        """The mean, and the total variance's parts: Var E[u | parameters] from inputs, E Var[...] from numerics."""
        weights, is_lost = self.ensemble.weights, ~(np.isfinite(means) & np.isfinite(deviations))
        hopeless = np.tensordot(weights, is_lost, axes=1) > MOST_LOST
        mean, inputs = moments(np.where(is_lost & ~hopeless, np.nan, means), weights)
        with np.errstate(over="ignore"):
            numerics = moments(np.where(is_lost, np.nan, deviations**2), weights)[0]
        return np.stack([mean, np.nan_to_num(inputs, nan=np.inf, posinf=np.inf), np.where(hopeless, np.inf, numerics)])

    def variances(self, points: Array) -> Array:
        """The mean, the variance from the inputs and that from the numerics, as (3, points, unknowns)."""
        return np.concatenate([self._parts(*chunk) for chunk in self.members(points)], axis=1)

    def marginals(self, points: Array) -> Tabulated:
        scores = error_scores(len(self.values))[:, None, None]
        parts, tables = [], []
        for means, deviations in self.members(points):
            parts.append(self._parts(means, deviations))
            draws = means + np.where(np.isfinite(deviations), deviations, np.nan) * scores
            tables.append(quantiles(draws, self.ensemble.weights, special.ndtr(SCORES)))
        mean, inputs, numerics = np.concatenate(parts, axis=1)
        return Tabulated(mean, np.sqrt(inputs + numerics), np.concatenate(tables, axis=1))

    @cached_property
    def _central(self) -> int:
        """The member nearest to the mean of the parameters."""
        return int(np.argmin(((self.ensemble.standard - self.ensemble.mean) ** 2).sum(axis=1)))

    def first_stage(self, points: Array) -> Array:
        return self.family.means(points, self.values[[self._central]])[0]

    def functions(self, count: int, seed: int) -> Functions:
        """Each is one member's solution, with a draw of the solver's error at a member nearby."""
        is_solved = np.isfinite(self.family.means(self._middle, self.values)).all(axis=(1, 2))
        chosen = self.ensemble.resampled(count, is_solved, np.random.default_rng(seed))
        members, copies = np.unique(np.append(self._central, chosen), return_inverse=True)
        anchors, nearest = self._anchored(min(self.family.most_anchors or DRAWN_ANCHORS, DRAWN_ANCHORS))
        borrowed = np.where(is_solved[anchors], anchors, self._central)[nearest[chosen]]
        conditional = self.family.functions(min(count, ERRORS_PER_ANCHOR), seed)

        def derivatives(points: Array, terms: Sequence[Term]) -> Array:
            result = self.family.derivatives(points, self.values[members], terms)[copies]
            for anchor in np.unique(borrowed):
                draws = conditional.derivatives(pairs(points, self.values[[anchor]]), terms)
                rows = np.flatnonzero(borrowed == anchor)
                with np.errstate(invalid="ignore"):
                    result[1 + rows] += draws[1 + rows % ERRORS_PER_ANCHOR] - draws[0]
            return result

        return Functions(derivatives, conditional.joins, self.problem.parameter_values(self.values[members][copies]))

    @property
    def _middle(self) -> Array:
        return self.problem.on_shape(np.mean(self.problem.domain, axis=1)[None])

    def _gives_parameters(self, points: Any) -> bool:
        if isinstance(points, Mapping | pd.DataFrame):
            return any(name in points for name in self.problem.priors)
        return getattr(points, "shape", ())[1:] == (len(self.problem.inputs),)

    def _conditional_points(self, points: Any) -> Array:
        checked = self.family.as_points(points)
        for (name, prior), column in zip(self.problem.priors.items(), checked[:, len(self.columns) :].T):
            if prior.family == "lognormal" and (column <= 0).any():
                raise InputError(f"points: {name} is log-normal, so its values must be positive")
        return checked

    def predict(self, points: Any, quantities: Any = None) -> pd.DataFrame:
        """With a column for each uncertain parameter, the solution at those values."""
        if self._gives_parameters(points):
            return self.family.predict(self._conditional_points(points), quantities)
        return super().predict(points, quantities)

    def sample(self, points: Any, count: int = 1, seed: int = 0) -> Array:
        if self._gives_parameters(points):
            return self.family.sample(self._conditional_points(points), count, seed)
        return super().sample(points, count, seed)

    def variance_split(self, points: Any) -> pd.DataFrame:
        """One row per unknown and point, with the variance that comes from the `inputs` and from the `numerics`."""
        checked, unknowns = self.as_points(points), self.problem.shown
        variances = np.array(self.variances(checked))[..., : len(unknowns)]
        _, inputs, numerics = np.where(self.problem.contains(checked)[:, None], variances, np.nan)
        table = pd.DataFrame(np.tile(checked, (len(unknowns), 1)), columns=list(self.columns))
        names = np.repeat(np.array(unknowns, dtype=object), len(checked))
        return table.assign(unknown=names, variance_inputs=inputs.T.ravel(), variance_numerics=numerics.T.ravel())

    @property
    def sampled(self) -> Ensemble:
        return self.inferred or self.ensemble

    def fit(self) -> pd.DataFrame:
        """One row for each measurement, beside `predict_measurements` there, with its residual."""
        return self._fit.copy()

    @cached_property
    def _fit(self) -> pd.DataFrame:
        return fit_table(self._likelihood, self.ensemble)

    def predict_measurements(self, points: Any) -> pd.DataFrame:
        """For each measured name, the central 95% of its true value, and that of a new measurement."""
        checked, likelihood = self.as_points(points), self._likelihood
        measured = (series for series in likelihood.series if len(series.rows))
        return pd.concat([predictive(likelihood, self.ensemble, each, checked) for each in measured], ignore_index=True)

    def log_likelihood(self, *values: float) -> float:
        """Of the measurements, at one value for each row of `parameters()`: the integrand of the model's evidence."""
        likelihood = self._likelihood
        if self.problem.functions:
            raise InputError("log_likelihood: it takes only numbers, and the problem has an unknown function")
        if len(values) != len(self.priors):
            raise InputError(f"log_likelihood: expected values of {', '.join(self.priors)}, received {len(values)}")
        standard = np.array([[prior.to_standard(value) for prior, value in zip(self.priors.values(), values)]])
        return float(likelihood.log_likelihood(standard)[0])

    @cached_property
    def _likelihood(self) -> Likelihood:
        if self.measurements is None:
            raise InputError("the problem has no `data`, so nothing was measured")
        return Likelihood.of([self.family], self.measurements).near(self.ensemble.standard[self._central])

    def state(self) -> State:
        parts = {"ensemble": self.ensemble, "measurements": self.measurements, "inferred": self.inferred}
        return {"family": pack(self.family), **{name: asdict(part) for name, part in parts.items() if part}}

    @classmethod
    def from_state(cls, problem: Problem, state: State) -> Self:
        family, ensemble = unpack(problem, state["family"]), Ensemble(**state["ensemble"])
        assert isinstance(family, Family)
        if "measurements" not in state:
            return cls(family, ensemble)
        return cls(family, ensemble, Measurements.of(**state["measurements"]), Ensemble(**state["inferred"]))
