"""Monte Carlo, plain or with importance sampling."""

import numpy as np

from ucde.quadrature.measure import Array, Measure
from ucde.quadrature.rule import FLAT, HIDDEN_PEAK, Estimate, Values, effective_count

DEFENSIVE = 0.2  # the share of draws from the measure itself, which keeps every weight under 5


class MonteCarlo:
    """`proposal` is given in the measure's standard coordinates."""

    kernel = ""
    mismatch = None

    def __init__(self, measure: Measure, proposal: Measure | None, rng: np.random.Generator) -> None:
        self.measure, self.proposal, self.rng = measure, proposal, rng
        self.drawn = 0
        if proposal is not None:  # cut off at the measure's limits
            self.cut = proposal.cdf(proposal.to_standard(np.array([measure.low, measure.high])))

    def propose(self, most: int) -> Array:
        return self.draw(min(most, max(self.drawn // 4, 32 - self.drawn)))

    def draw(self, count: int) -> Array:
        """The same sequence, however it is divided into calls."""
        self.drawn += count
        levels = self.rng.random((count, self.measure.dimension + 1))
        x = self.measure.quantile(levels[:, 1:])
        if self.proposal is None:
            return x
        low, high = self.cut
        proposed = self.proposal.from_standard(self.proposal.quantile(low + (high - low) * levels[:, 1:]))
        return np.where(levels[:, :1] < DEFENSIVE, x, np.clip(proposed, self.measure.low, self.measure.high))

    def update(self, values: Values) -> Estimate:
        terms, log_unit = values.scaled()
        terms = terms * self._weights(values.nodes)
        size = np.abs(terms).max() or 1.0
        terms, log_unit = terms / size, log_unit + float(np.log(size))
        mean = float(terms.mean())
        if values.flat or effective_count(np.abs(terms - np.median(terms))) < 2:
            return Estimate(mean, np.inf, log_unit, FLAT if values.flat else HIDDEN_PEAK)
        return Estimate(mean, float(terms.std(ddof=1) / np.sqrt(len(terms))), log_unit)

    def curve(self, x: Array) -> None:
        return None

    def _weights(self, x: Array) -> Array | float:
        if self.proposal is None:
            return 1.0
        log_proposed = self.proposal.log_density(self.proposal.to_standard(x))
        log_proposed -= np.log(self.proposal.scale * (self.cut[1] - self.cut[0])).sum()
        log_ratio = np.log1p(-DEFENSIVE) + log_proposed - self.measure.log_density(x)
        return np.exp(-np.logaddexp(np.log(DEFENSIVE), log_ratio))
