"""The posterior as weighted points, from a mixture that grows wherever it covers the posterior too thinly."""

from dataclasses import dataclass, field

import numpy as np
from scipy import special

from ucde.inputs.ensemble import Ensemble, even_points
from ucde.inputs.likelihood import Likelihood
from ucde.inputs.modes import Mode
from ucde.marginals import Array

FREEDOM = 8.0  # of the Student-t components, whose tails must outlast the posterior's
FIRST_DRAWS, BROAD_DRAWS, LOCAL_DRAWS, LOCAL_COMPONENTS = 768, 256, 64, 6
WANTED_SIZE = 600  # effective
HEAVIEST = 5.0  # the largest weight, times that size
DRAWS_PER_WANTED = 40
PILOT_DRAWS, EVEN = 32, 0.8  # the second is the share of the draws that a normal must keep effective
RADIUS = 0.3  # of a local component along a ridge, in deviations of the prior


@dataclass
class Mixture:
    """Every draw is weighed against all the components together, so no draw is wasted and none is overweighted."""

    likelihood: Likelihood
    rng: np.random.Generator
    standard: Array
    components: list[tuple[Array, Array, int]] = field(default_factory=list)
    log_joint: Array = field(default_factory=lambda: np.empty(0))
    log_intensity: Array = field(default_factory=lambda: np.empty(0))  # Σ count · density

    def add(self, centre: Array, factor: Array, count: int) -> None:
        unit = even_points(count, len(centre) + 1, self.rng)
        scores = special.ndtri(unit[:, :-1]) * np.sqrt(FREEDOM / special.chdtri(FREEDOM, unit[:, -1:]))
        draws = centre + scores @ factor.T
        self.components.append((centre, factor, count))
        old = np.logaddexp(self.log_intensity, _log_intensity(self.standard, *self.components[-1]))
        new = special.logsumexp([_log_intensity(draws, *component) for component in self.components], axis=0)
        self.standard, self.log_intensity = np.vstack([self.standard, draws]), np.r_[old, new]
        self.log_joint = np.r_[self.log_joint, self.likelihood.log_joint(draws)]

    @property
    def ensemble(self) -> Ensemble:
        return Ensemble.of(self.standard, self.log_joint - self.log_intensity)

    @property
    def log_evidence(self) -> float:
        return float(special.logsumexp(self.log_joint - self.log_intensity))


def _log_intensity(points: Array, centre: Array, factor: Array, count: int) -> Array:
    size, squares = len(centre), (((points - centre) @ np.linalg.inv(factor).T) ** 2).sum(axis=1)
    constant = special.gammaln((FREEDOM + size) / 2) - special.gammaln(FREEDOM / 2) - size / 2 * np.log(FREEDOM * np.pi)
    return np.log(count) + constant - np.linalg.slogdet(factor)[1] - (FREEDOM + size) / 2 * np.log1p(squares / FREEDOM)


def sample(likelihood: Likelihood, modes: list[Mode], rng: np.random.Generator, wanted: int = WANTED_SIZE) -> Mixture:
    mixture = Mixture(likelihood, rng, np.empty((0, len(modes[0].standard))))
    for mode, share in zip(modes, special.softmax([mode.log_mass for mode in modes])):
        count = LOCAL_DRAWS * max(1, round(share * FIRST_DRAWS * wanted / WANTED_SIZE / LOCAL_DRAWS))
        mixture.add(mode.standard, mode.factor(), count)
    scale = max(wanted // WANTED_SIZE, 1)
    broad = scale * BROAD_DRAWS
    while len(mixture.standard) < DRAWS_PER_WANTED * wanted:
        ensemble = mixture.ensemble
        size = ensemble.effective_size
        if size >= wanted and ensemble.weights.max() * wanted <= HEAVIEST:
            break
        if size > 5 * len(ensemble.mean):
            mixture.add(ensemble.mean, np.linalg.cholesky(ensemble.covariance), broad)
            if size < wanted and mixture.ensemble.effective_size > size + broad / 3:
                continue
        for _ in range(LOCAL_COMPONENTS):
            _cover_heaviest(mixture, modes[0].steps, scale * LOCAL_DRAWS)
    return mixture


def as_normal(
    likelihood: Likelihood, mode: Mode, count: int, rng: np.random.Generator
) -> tuple[Ensemble, float] | None:
    """Even draws from the peak's own normal and the log evidence, if their weights show that to be the posterior."""
    scores, factor = special.ndtri(even_points(count, len(mode.standard), rng)), mode.factor()
    standard, log_weights = mode.standard + scores @ factor.T, np.empty(0)
    for rows in np.split(np.arange(count), [PILOT_DRAWS]):
        log_normals = -(scores[rows] ** 2 + np.log(2 * np.pi)).sum(axis=1) / 2 - np.linalg.slogdet(factor)[1]
        log_weights = np.r_[log_weights, likelihood.log_joint(standard[rows]) - log_normals]
        ensemble = Ensemble.of(standard[: len(log_weights)], log_weights)
        if not ensemble.effective_size >= EVEN * len(log_weights):
            return None
    return ensemble, float(special.logsumexp(log_weights) - np.log(count))


def _cover_heaviest(mixture: Mixture, steps: Array, count: int) -> None:
    """A component with the posterior's local shape, centred on the ridge beside the point that weighs most."""
    likelihood, standard = mixture.likelihood, mixture.standard[mixture.ensemble.weights.argmax()]
    predictions = likelihood.predictions(standard[None])[0]
    slopes, _ = likelihood.slopes(standard, predictions, steps)
    gradient, information = likelihood.linearised(standard, predictions, slopes)
    factor = Mode(standard, predictions, 0.0, information, steps, slopes).factor(RADIUS)
    gradient = np.pad(gradient, (0, len(standard) - len(gradient)))
    mixture.add(standard - factor @ (factor.T @ gradient) / 2, 1.2 * factor, count)
