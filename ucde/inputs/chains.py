"""A posterior of many dimensions, by Markov chains that run side by side.

They move in coordinates in which the linearised model's posterior is a standard normal. A Crank-Nicolson proposal
(Cotter, Roberts, Stuart and White, 2013) keeps that, so only the model's nonlinearity limits its step, and not the
number of dimensions. Given the shared parameters the experiments are independent, and each accepts its own step.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import fft, linalg, special

from ucde.inputs.ensemble import Ensemble
from ucde.inputs.importance import WANTED_SIZE
from ucde.inputs.likelihood import Likelihood
from ucde.inputs.modes import Mode
from ucde.marginals import Array

SOLVES_PER_CHAIN, FEWEST_CHAINS, MOST_CHAINS = 3000, 12, 96
ACCEPTANCE = 0.3  # that the steps are tuned to
WARM_UP, WARM_SHARE = 12, 0.15  # sweeps of the first window; the share of all solves that the windows may take
SPARE_SHARE = 0.25  # of all solves may go to more draws than are needed
LEVEL_CELL = 0.2  # in the logarithm of a noise level: so long the same normal serves
MOST_DRAWS = 8192  # that are kept


class Laplace:
    """The linearised model's posterior, given the noise levels. The experiments' own parameters come first.

    So a change of one experiment's whitened coordinates moves only its own parameters.
    """

    def __init__(self, likelihood: Likelihood, mode: Mode) -> None:
        self.likelihood, self.mode, self.size = likelihood, mode, likelihood.size
        columns, is_shared = likelihood.columns, likelihood.is_shared
        self.own, self.shared = columns[:, ~is_shared], columns[0, is_shared]
        self.order = np.r_[self.own.ravel(), self.shared]
        self.cells = LEVEL_CELL / np.array([series.prior.scale for series in likelihood.unsure if series.prior])
        self._normals: dict[bytes, tuple[Array, Array, Array]] = {}

    def _normal(self, levels: Array) -> tuple[Array, Array, Array]:
        """The mean, the factor of the covariance, and its inverse."""
        mode, cell = self.mode, np.round((levels - self.mode.standard[self.size :]) / self.cells) + 0.0
        if cell.tobytes() not in self._normals:
            standard = mode.standard + np.pad(cell * self.cells, (self.size, 0))
            gradient, information = self.likelihood.linearised(standard, mode.predictions, mode.slopes)
            block, identity = np.ix_(self.order, self.order), np.eye(self.size)
            root, factor = np.empty((2, self.size, self.size))
            root[block] = linalg.cholesky(information[block] + identity * (1 + 1e-13 * np.diag(information[block])))
            factor[block] = linalg.solve_triangular(root[block], identity)
            self._normals[cell.tobytes()] = standard[: self.size] - factor @ (factor.T @ gradient), factor, root
        return self._normals[cell.tobytes()]

    def standard(self, whitened: Array) -> tuple[Array, Array]:
        """And the logarithm of each row's change of volume. The noise levels are the same in both coordinates."""
        standard, volumes = whitened.copy(), np.empty(len(whitened))
        for row, point in enumerate(standard):
            mean, factor, _ = self._normal(point[self.size :])
            point[: self.size], volumes[row] = mean + factor @ point[: self.size], np.log(factor.diagonal()).sum()
        return standard, volumes

    def whitened(self, standard: Array) -> Array:
        whitened = standard.copy()
        for point in whitened:
            mean, _, root = self._normal(point[self.size :])
            point[: self.size] = root @ (point[: self.size] - mean)
        return whitened


@dataclass
class State:
    """Of all the chains."""

    whitened: Array
    standard: Array
    own: Array  # the log density of each experiment's measurements and own parameters, as (chains, experiments)
    rest: Array  # that of the other coordinates
    volumes: Array

    @classmethod
    def at(cls, laplace: Laplace, whitened: Array) -> Self:
        likelihood, (standard, volumes) = laplace.likelihood, laplace.standard(whitened)
        densities = np.vstack([likelihood.log_densities(*chunk) for chunk in likelihood.chunks(standard)])
        sums = [densities[:, rows].sum(axis=1) for rows, _ in likelihood.measurements.by_experiment.values()]
        priors = -(standard[:, laplace.own] ** 2).sum(axis=2) / 2
        rest = -(standard**2).sum(axis=1) / 2 - priors.sum(axis=1)
        return cls(whitened, standard, np.transpose(sums) + priors, rest, volumes)

    @property
    def log_joint(self) -> Array:
        return self.own.sum(axis=1) + self.rest

    def take(self, other: "State", rows: Array) -> None:
        for name, values in vars(self).items():
            values[rows] = getattr(other, name)[rows]


class Proposal:
    """Crank-Nicolson about a Student-t, whose tails let a chain come back from far out, for each of some blocks."""

    def __init__(self, blocks: Array, centre: Array, scales: Array) -> None:
        self.blocks, self.centre, self.scales = blocks, centre[blocks], scales[blocks]
        self.steps, self.size = np.ones(len(blocks)), blocks.shape[1]
        self.freedom = max(6, 2 * self.size)

    def __call__(self, whitened: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The proposed points, and what to add to the logarithm of each block's ratio of densities."""
        old, shape = (whitened[:, self.blocks] - self.centre) / self.scales, (self.freedom + self.size) / 2
        before = self.freedom + (old**2).sum(axis=2)
        steps = np.minimum(self.steps * rng.uniform(0.5, 1.5, before.shape), 1)[..., None]
        widths = np.sqrt(before / (2 * rng.gamma(shape, size=before.shape)))[..., None]
        new, moved = np.sqrt(1 - steps**2) * old + steps * widths * rng.standard_normal(old.shape), whitened.copy()
        moved[:, self.blocks] = self.centre + self.scales * new
        return moved, shape * np.log((self.freedom + (new**2).sum(axis=2)) / before)

    def tune(self, accepted: Array) -> None:
        self.steps = np.minimum(self.steps * np.exp(accepted.reshape(len(accepted), -1).mean(axis=0) - ACCEPTANCE), 2)

    def recentre(self, draws: Array) -> None:
        """Towards the draws, as far as they differ by more than their own error could explain."""
        own = draws[:, :, self.blocks]
        counts = effective_sizes(own.reshape(*own.shape[:2], -1)).reshape(self.blocks.shape)
        shifts = (own.mean(axis=(0, 1)) - self.centre) / self.scales
        stretches = np.log(np.maximum(own.std(axis=(0, 1)) / self.scales, 0.3))
        self.centre = self.centre + self.scales * np.where(shifts**2 * counts > 6, shifts, 0)
        self.scales = self.scales * np.exp(np.where(stretches**2 * counts > 4, stretches, 0))


class Chains:
    def __init__(self, likelihood: Likelihood, modes: list[Mode], rng: np.random.Generator) -> None:
        self.laplace, self.rng, self.solves = Laplace(likelihood, modes[0]), rng, 0
        self.most_solves = min(family.most_solves for family in likelihood.families)
        count = int(np.clip(self.most_solves // SOLVES_PER_CHAIN, FEWEST_CHAINS, MOST_CHAINS))
        places, size = np.array([mode.standard for mode in modes]), likelihood.size
        self.leaps = (places[:, None] - places)[~np.eye(len(places), dtype=bool)]
        centre, levels = self.laplace.whitened(places[:1])[0], np.arange(size, places.shape[1])
        centre[:size], scales = 0, (1 + np.diag(modes[0].information)) ** -0.5
        scales[:size] = 1
        self.own = Proposal(self.laplace.own, centre, scales)
        self.joint = [Proposal(block[None], centre, scales) for block in (self.laplace.shared, levels) if len(block)]
        starts = rng.choice(places, count, p=special.softmax([mode.log_mass for mode in modes]))
        self.state = self._at(self.laplace.whitened(starts))
        # Apart from the start, so that chains which do not mix disagree.
        apart = self._at(self.state.whitened + scales * rng.standard_normal(starts.shape))
        self.state.take(apart, apart.log_joint > self.state.log_joint - 3 * len(centre))

    def _at(self, whitened: Array) -> State:
        self.solves += len(whitened)
        return State.at(self.laplace, whitened)

    def _accepts(self, new: Array, old: Array) -> Array:
        return new > old - self.rng.exponential(size=old.shape)

    def sweep(self, tunes: bool) -> None:
        state, blocks = self.state, self.laplace.own
        if blocks.size:
            moved, correction = self.own(state.whitened, self.rng)
            trial = self._at(moved)
            accepted = self._accepts(trial.own + correction, state.own)
            for old, new in ((state.whitened, trial.whitened), (state.standard, trial.standard)):
                old[:, blocks] = np.where(accepted[..., None], new[:, blocks], old[:, blocks])
            state.own[accepted] = trial.own[accepted]
            if tunes:
                self.own.tune(accepted)
        for proposal in self.joint:
            moved, correction = proposal(state.whitened, self.rng)
            trial = self._at(moved)
            accepted = self._accepts(
                trial.log_joint + trial.volumes + correction[:, 0], state.log_joint + state.volumes
            )
            state.take(trial, accepted)
            if tunes:
                proposal.tune(accepted)
        if len(self.leaps):  # from one peak to the same place on another
            trial = self._at(self.laplace.whitened(state.standard + self.rng.choice(self.leaps, len(state.rest))))
            state.take(trial, self._accepts(trial.log_joint, state.log_joint))

    def run(self, sweeps: int, tunes: bool = False) -> Array:
        """As (sweeps, chains, coordinates and the log density): whitened ones while it tunes, and else standard."""
        draws = []
        for _ in range(sweeps):
            self.sweep(tunes)
            draws.append(np.c_[self.state.whitened if tunes else self.state.standard, self.state.log_joint])
        return np.array(draws)

    def warm_up(self) -> None:
        """In windows that double, until one is far longer than the chains remember."""
        sweeps = WARM_UP
        while True:
            draws = self.run(sweeps, tunes=True)[sweeps // 3 :]
            if self.own.blocks.size:
                self.own.recentre(draws)
            for proposal in self.joint:
                proposal.recentre(draws)
            if effective_sizes(draws).min() > 2.5 * draws.shape[1] or 2 * self.solves > WARM_SHARE * self.most_solves:
                return
            sweeps *= 2


def sample_chains(
    likelihood: Likelihood, modes: list[Mode], rng: np.random.Generator, wanted: int
) -> tuple[Ensemble, float]:
    """The draws, chain after chain, and the least effective size of any coordinate or of the log density."""
    chains = Chains(likelihood, modes, rng)
    chains.warm_up()
    before = chains.solves
    draws = chains.run(2 * WARM_UP)
    per_sweep = (chains.solves - before) // len(draws)
    while (size := effective_sizes(draws).min()) < wanted and chains.solves + per_sweep <= chains.most_solves:
        if size >= WANTED_SIZE and chains.solves > SPARE_SHARE * chains.most_solves:
            break
        more = np.ceil(len(draws) * min(1.1 * wanted / size - 1, 0.5))
        draws = np.vstack([draws, chains.run(int(min(more, (chains.most_solves - chains.solves) // per_sweep)))])
    draws = draws[:: -(-draws[..., 0].size // MOST_DRAWS)]
    standard = draws[..., :-1].swapaxes(0, 1).reshape(-1, draws.shape[2] - 1)
    ensemble = Ensemble(standard, np.full(len(standard), 1 / len(standard)), chains=draws.shape[1])
    return ensemble, float(min(size, effective_sizes(draws).min()))


def effective_sizes(draws: Array) -> Array:
    """Of each column of (sweeps, chains, columns), from split chains. Chains that disagree count as correlated.

    The sum of the autocorrelations ends by Geyer's rule, at the first pair that is negative.
    """
    length = len(draws) // 2
    halves = np.hstack([draws[:length], draws[-length:]])
    means = halves.mean(axis=0)
    spectra = np.mean(np.abs(fft.rfft(halves - means, 2 * length, axis=0)) ** 2, axis=1)
    covariances = fft.irfft(spectra, axis=0)[:length] / length
    total = covariances[0] + means.var(axis=0, ddof=1)
    within = covariances[0] * length / (length - 1)
    correlations = 1 - (within - covariances * length / (length - 1)) / np.maximum(total, 1e-300)
    pairs = correlations[: length // 2 * 2].reshape(length // 2, 2, -1).sum(axis=1)
    memory = 2 * np.maximum(np.minimum.accumulate(pairs), 0).sum(axis=0) - 1
    return length * halves.shape[1] / np.maximum(memory, 1)
