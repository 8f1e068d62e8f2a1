"""The integral of narrow terms, from draws that their bounds guide."""

import numpy as np

from ucde.quadrature.measure import Array
from ucde.quadrature.rule import Estimate, Values
from ucde.quadrature.strata import Strata, refined
from ucde.quadrature.terms import Term

MOST_DRAWS = 4_096
MOST_CELLS = 65_536  # over the number of variables, since each is tried for every halving
TIGHT = 3e-4  # the slack, over the mass, at which cells are fine enough
BEARABLE = 0.05  # the same where finer cells would need thinning, which costs about as much as it then gains
ADRIFT = 0.3  # of the mass: a thinning error at which the cells may have lost most of it
UNRESOLVED = "the formula has a narrow part that its bounds could not close in on"


class Guided:
    """Importance sampling of the term's difference from the middle of its bounds, which are a control variate.

    On cell c that difference adds at most the slack s_c, so a draw that picks it with the chance p_c has a variance of
    at most Σ s_c² / p_c, whatever lies within the cells. The draws are one fixed sequence for each seed.
    """

    def __init__(self, term: Term, seed: int) -> None:
        rng, self._most = np.random.default_rng(seed), MOST_CELLS // len(term.axes)
        self.strata = strata = refined(Strata.whole(term), self._is_fine, self._most, rng)
        # Half the draws follow the mass, so that nodes lie all over a feature and not only on its flanks.
        sizes = np.array([strata.slack, strata.most]) * ~strata.unbounded
        sizes = (sizes / (sizes.sum(axis=1, keepdims=True) + 1e-300)).sum(axis=0) + 1e-300
        self._chances = sizes / sizes.sum()
        self._cells = rng.choice(len(strata), MOST_DRAWS, p=self._chances)
        low, high, measure = strata.low[self._cells], strata.high[self._cells], term.measure
        draws = measure.between(low, high, rng.random(low.shape))
        self._draws = measure.to_standard(measure.from_standard(draws))  # as they return from an evaluation

    def _is_fine(self, strata: Strata) -> bool:
        is_full = len(strata) > self._most or strata.log_weight.any()
        return bool(strata.slack.sum() <= (BEARABLE if is_full else TIGHT) * strata.least.sum())

    def holds(self, nodes: Array) -> Array:
        return np.isin(nodes[:, 0], self._draws[:, 0])

    def propose(self, nodes: Array, most: int) -> Array:
        """The next draws that are not among the nodes."""
        return self._draws[~np.isin(self._draws[:, 0], nodes[:, 0])][:most]

    def foreseen(self, count: int) -> Estimate:
        """From the bounds alone, with the deviation that so many draws would leave."""
        strata = self.strata
        slack = strata.slack * ~strata.unbounded
        spread = np.sqrt((slack**2 / self._chances).sum() / count) if count else np.inf
        at_poles = strata.slack[strata.unbounded].sum()
        std = np.hypot.reduce([min(spread, slack.sum()), at_poles, strata.thinning_error])
        estimate = Estimate(float(strata.masses.sum() / 2), float(std), strata.log_unit)
        return estimate.doubted(UNRESOLVED) if strata.thinning_error > ADRIFT * strata.least.sum() else estimate

    def estimate(self, values: Values) -> Estimate:
        """From the term's values at some of the draws."""
        strata, bounded = self.strata, self.foreseen(len(values))
        if len(values) < 2:
            return bounded
        order = np.argsort(self._draws[:, 0])
        cells = self._cells[order[self._draws[order, 0].searchsorted(values.nodes[:, 0])]]
        scaled, log_unit = values.scaled()
        log_scales = log_unit + strata.log_volume[cells] + strata.log_weight[cells] - strata.log_unit
        masses = scaled * np.exp(np.minimum(log_scales, 700))
        corrections = (masses - strata.masses[:, cells].mean(axis=0)) / self._chances[cells]
        std = max(bounded.std, corrections.std(ddof=1) / np.sqrt(len(values)))  # larger only if rounding beat a bound
        return Estimate(bounded.mean + float(corrections.mean()), float(std), bounded.log_unit, bounded.doubt)
