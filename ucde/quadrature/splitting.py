"""A rule under the watch of the formula's bounds, which take the narrow terms from it if it misses them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from ucde.quadrature.guided import Guided
from ucde.quadrature.measure import Array
from ucde.quadrature.rule import Estimate, Rule, Values
from ucde.quadrature.survey import Survey
from ucde.quadrature.terms import Term
from ucde.settings.integrate import IntegrateSettings

# Shares of the budget, by which a rule has had its chance to find the features, and to converge on them.
TO_FIND, TO_CONVERGE = 0.55, 0.8
# The relative deviation that a rule reaches on features that suit it, and on a step that cuts off more than a sliver.
RESOLVED_ON_A_LINE, RESOLVED_IN_A_BOX = 1e-4, 2e-2
STEPPED_ON_A_LINE, STEPPED_IN_A_BOX = 1e-2, 2e-1
FEWEST_DRAWS = 8  # in a batch


class Splitting:
    """Until the split this is `rule`. After it, `background_rule` integrates the rest, from the same nodes."""

    def __init__(
        self,
        rule: Rule,
        background_rule: Callable[[], Rule],
        integrand: Term,
        settings: IntegrateSettings,
        is_enough: Callable[[Estimate], bool],
    ) -> None:
        self.rule, self.integrand, self.settings = rule, integrand, settings
        self._background_rule, self._is_enough = background_rule, is_enough
        self.is_split, self._fitted, self._last_kernel = False, 0, ""
        self._log_unseen = np.inf

    @property
    def kernel(self) -> str:
        return self.rule.kernel or self._last_kernel

    @property
    def mismatch(self) -> tuple[float, int] | None:
        return self.rule.mismatch

    @cached_property
    def survey(self) -> Survey:
        return Survey(self.integrand, self.values)

    @cached_property
    def guided(self) -> Guided:
        return Guided(self.survey.features, self.settings.seed)

    def propose(self, most: int) -> Array:
        if not self.is_split:
            return self.rule.propose(most)
        background, features = (part.in_unit(self._parts[1].log_unit)[1] for part in self._parts)
        drawn = len(self.values) - self._fitted
        if background <= features or not drawn:
            share = -(-most // 2) if background else most
            draws = self.guided.propose(self.values.nodes, min(share, max(FEWEST_DRAWS, drawn)))
            if len(draws) or not background:
                return draws
        return self.rule.propose(most)

    def update(self, values: Values) -> Estimate:
        self.values = values
        if not self.is_split:
            estimate = self.rule.update(values)
            if len(values) < TO_FIND * self.settings.budget and not self._is_enough(estimate):
                return estimate
            if (checked := self._checked(estimate)) is not None:
                return checked
            self._split()
        is_drawn = self.guided.holds(values.nodes)
        self._parts = self._background(values[~is_drawn]), self.guided.estimate(self._features(values[is_drawn]))
        return Estimate.sum_of(self._parts, max(part.log_unit for part in self._parts))

    def resume(self, values: Values) -> Array:
        """Which of an earlier run's nodes were guided draws. If any were, the split is made again."""
        self.values = values
        is_drawn = self.guided.holds(values.nodes) if self.survey.features.axes else np.full(len(values), False)
        if is_drawn.any():
            self._split()
        return is_drawn

    def _split(self) -> None:
        self._last_kernel = self.rule.kernel
        self.rule, self.is_split = self._background_rule(), True

    def curve(self, x: Array) -> tuple[Array, Array] | None:
        """After the split, the features are given by their formula."""
        if not self.is_split or self.settings.rule == "mc":
            return self.rule.curve(x)
        log_unit, background = self.values.scaled()[1], self.survey.background
        features = self.survey.features.plain(log_unit).at(x)
        if self.integrand.logarithmic:
            return features, np.zeros(len(x))
        mean, std = background.at(x), np.zeros(len(x))
        if background.axes and (curve := self.rule.curve(x)) is not None:
            mean, std = np.exp(self._background_unit) * np.array(curve)
        return (features + mean) * np.exp(-log_unit), std * np.exp(-log_unit)

    def _checked(self, estimate: Estimate) -> Estimate | None:
        """The rule's estimate with what it may have missed, or None if the bounds would do better."""
        survey, values, budget = self.survey, self.values, self.settings.budget
        if not survey.features.axes:
            return estimate
        if self.integrand.pole_power is not None:  # no process or plain draw can judge the mass at a pole
            return None
        if self._log_unseen > -np.inf:  # what has been seen stays so
            self._log_unseen = survey.log_unseen(values.nodes)
        unseen = Estimate(0.0, 1.0, self._log_unseen).in_unit(estimate.log_unit)[1]
        widened = replace(estimate, std=float(np.hypot(estimate.std, unseen)))
        is_slow = len(values) >= TO_CONVERGE * budget and widened.std > self._expected * abs(estimate.mean)
        is_missed = unseen > estimate.std / 2 or (unseen > 0 and estimate.std == np.inf)
        is_free = self.settings.kernel == "auto"  # a prior that the user states may be as slow as it is
        if not is_missed and not (is_slow and is_free):
            return widened
        foreseen = self.guided.foreseen(max(budget - len(values), 0) // 2)
        if foreseen.in_unit(estimate.log_unit)[1] <= widened.std:
            return None
        return widened

    @property
    def _expected(self) -> float:
        """The relative deviation above which the rule is converging slowly."""
        is_line = len(self.survey.features.axes) == 1
        if self.survey.is_narrow:
            return RESOLVED_ON_A_LINE if is_line else RESOLVED_IN_A_BOX
        return STEPPED_ON_A_LINE if is_line else STEPPED_IN_A_BOX

    def _features(self, values: Values) -> Values:
        if values.logarithmic:
            return values
        return replace(values, raw=values.raw - self.survey.background.at(values.nodes))

    def _background(self, values: Values) -> Estimate:
        background, seen = self.survey.background, self._fitted
        self._fitted = len(values)
        if values.logarithmic:
            return Estimate(0.0, 0.0, self.guided.strata.log_unit)
        if len(values) == seen:
            return self._parts[0]
        own = replace(values, raw=background.at(values.nodes))
        scaled, self._background_unit = own.scaled()
        if background.axes:
            return self.rule.update(own)
        return Estimate(float(scaled[0]), 0.0, self._background_unit if scaled[0] else self.guided.strata.log_unit)
