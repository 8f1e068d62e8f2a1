"""The parameters' posterior as tables."""

from abc import abstractmethod

import numpy as np
import pandas as pd
from scipy import special

from ucde.inputs.ensemble import Ensemble, moments, quantiles
from ucde.marginals import Array
from ucde.posterior import Posterior
from ucde.problems.priors import Prior, is_coefficient
from ucde.quantities.checks import with_quantities_checked

UNDETERMINED = 0.15  # the share of its prior's variance that a parameter must lose to count as determined
BINS, UNEVEN = 16, 0.08  # of the prior's probability, and the divergence at which a posterior fills them unevenly
CHAINS = 4  # into which independent draws are dealt


class WithParameters(Posterior):
    """An unknown function's coefficients are no parameters to its user, and are left out."""

    priors: dict[str, Prior]  # of the coordinates

    @property
    @abstractmethod
    def sampled(self) -> Ensemble:
        """All the draws."""

    def check_quantities(self) -> None:
        """Put those that are single numbers, and any that is amiss, into the report."""
        with_quantities_checked(self, None)

    @property
    def reported(self) -> dict[str, int]:
        """The coordinate of each name."""
        return {name: place for place, name in enumerate(self.priors) if not is_coefficient(name)}

    def parameter_samples(self) -> tuple[pd.DataFrame, Array]:
        """Values of the parameters and of any inferred noise level, and each row's weight."""
        standard, weights = self.sampled.standard, self.sampled.weights
        columns = {name: self.priors[name].from_standard(standard[:, i]) for name, i in self.reported.items()}
        return pd.DataFrame(columns, index=pd.RangeIndex(len(weights))), weights

    def parameters(self) -> pd.DataFrame:
        """The mean, deviation and central 95% of each, and whether the measurements told anything about it."""
        samples, weights = self.parameter_samples()
        rows = []
        for (name, place), values in zip(self.reported.items(), samples.to_numpy().T):
            (mean, variance), standard = moments(values, weights), self.sampled.standard[:, place]
            # Under the prior the bins are equally full. Two sharp peaks far apart show here, but not in the variance.
            bins = np.histogram(special.ndtr(standard), BINS, (0, 1), weights=weights)[0]
            is_moved = (
                moments(standard, weights)[1] < 1 - UNDETERMINED or special.xlogy(bins, BINS * bins).sum() > UNEVEN
            )
            ends = quantiles(values, weights, np.array([0.025, 0.975]))
            rows.append((name, float(mean), float(np.sqrt(variance)), *ends, bool(is_moved)))
        return pd.DataFrame(rows, columns=["name", "mean", "std", "lower", "upper", "determined"])

    def draws(self, seed: int = 0) -> pd.DataFrame:
        """Equally likely rows, indexed by `chain` and `draw`. Weighted draws give as many as they are worth."""
        samples, ensemble = self.parameter_samples()[0], self.sampled
        if not ensemble.chains:
            count = CHAINS * max(int(ensemble.effective_size) // CHAINS, 1)
            samples = samples.iloc[ensemble.resampled(count, np.ones(len(samples)), np.random.default_rng(seed))]
        chains = ensemble.chains or CHAINS
        index = pd.MultiIndex.from_product([range(chains), range(len(samples) // chains)], names=["chain", "draw"])
        return samples.set_axis(index)

    def draws_by_chain(self, seed: int = 0) -> dict[str, Array]:
        """Each as (chains, draws), which ArviZ reads: `arviz.summary(posterior.draws_by_chain())`."""
        return {str(name): column.unstack().to_numpy() for name, column in self.draws(seed).items()}
