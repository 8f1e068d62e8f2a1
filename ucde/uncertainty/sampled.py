"""Posteriors that predict by running the network with sampled weights."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ucde.marginals import Array, Samples
from ucde.uncertainty.joins import joined_draws
from ucde.uncertainty.regression import network_part
from ucde.uncertainty.second_stage import SecondStage

VALUES_PER_PASS = {"cpu": 2**17, "cuda": 2**25}  # in one layer: what fits a core's cache, and what fills a GPU


class SampledPosterior(SecondStage):
    @abstractmethod
    def sample_weights(self, window: int, count: int, seed: int) -> Tensor:
        """As (count, weights). They depend on nothing but the arguments, so a draw is one function."""

    def draws(self, points: Array, count: int, seed: int) -> Array:
        return self.with_weights(points, count, lambda window: self.sample_weights(window, count, seed))

    def with_weights(self, points: Array, count: int, weights_of: Callable[[int], Tensor]) -> Array:
        weights_of = lru_cache(2)(weights_of)

        def departure(index: int, there: Array) -> Array:
            window = self.solution.windows[index]
            network, stencil = window.network, window.stencil(there, window.value_terms)
            together = VALUES_PER_PASS[window.weights.device.type] // (len(there) * max(network.widths)) + 1
            with torch.inference_mode():
                parts = torch.cat([network_part(stencil, network, some) for some in weights_of(index).split(together)])
                return (parts - network_part(stencil, network, window.weights)).mT.cpu().numpy()

        return joined_draws(self.solution, points, count, departure)


@dataclass(eq=False)
class ChainPosterior(SampledPosterior):
    """The states of Markov chains. It lives apart from the sampler, so that loading a run does not import that."""

    kind = "chain"

    states: list[Tensor]  # (states, weights)

    def sample_weights(self, window: int, count: int, seed: int) -> Tensor:
        states = self.states[window]
        return states[np.resize(np.random.default_rng([seed, 3, window]).permutation(len(states)), count).tolist()]

    def every_function(self, points: Array) -> Array:
        return self.with_weights(points, len(self.states[0]), self.states.__getitem__)

    def marginals(self, points: Array) -> Samples:
        return Samples(self.every_function(points))
