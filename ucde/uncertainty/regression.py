"""The first stage's values as observed data, with windows stacked into one batch."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ucde.neural.models.network import Network
from ucde.neural.training import FirstStage
from ucde.neural.transforms.stencil import Reading, Stencil
from ucde.neural.window import Window
from ucde.settings.methods import Bayesian, Observed

MIN_POINTS, MAX_POINTS = 96, 16_384
MIN_NOISE = 1e-13  # of an unknown's size: below it the misfit would be rounding
VALUES_PER_BATCH = {"cpu": 2**17, "cuda": 2**23}  # in one layer: what fits a core's cache, and what fills a GPU


def second_stream(seed: int) -> np.random.Generator:
    """On the host, so that a seed means the same on every device."""
    return np.random.default_rng([seed, 2])


def default_points(window: Window) -> int:
    return min(max(MIN_POINTS, window.data_points), MAX_POINTS)


def network_part(stencil: Stencil, network: Network, weights: Tensor) -> Tensor:
    """What networks with these weights (..., size) add to the stencil's terms, as (..., terms, points)."""
    layers = network.layers(weights)
    return stencil.linear_part(lambda reading: network.forward_many(layers, reading.inputs, reading.streams))


def fresh_weights(network: Network, like: Tensor, rng: np.random.Generator) -> Tensor:
    """Linear layers as torch starts them. Other parameters keep their values."""
    weights = like.clone()
    for block, layer in zip(network.blocks, network.layers(weights)):
        for part in layer if block.is_linear else ():
            part.copy_(like.new_tensor(rng.uniform(-1, 1, part.shape) / np.sqrt(block.inputs)))
    return weights


def weight_sizes(network: Network, weights: Tensor) -> Tensor:
    """For each weight, the root mean square of all that feed the same unit, and at least 1.

    The first stage leaves output weights anywhere from one to thousands, so no fixed prior could suit them all.
    """
    sizes = torch.empty_like(weights)
    for layer, parts in zip(network.layers(weights), network.layers(sizes)):
        size = torch.cat(layer, dim=-2).square().mean(dim=-2, keepdim=True).sqrt().clamp(min=1)
        for part in parts:
            part.copy_(size)
    return sizes


@dataclass(frozen=True)
class Regression:
    """targets ~ N(network_part(stencil, weights), 1), for each window along the first axis of every tensor."""

    windows: list[int]
    network: Network
    stencil: Stencil  # divided by the noise
    targets: Tensor  # (windows, unknowns, points)
    start: Tensor  # the first stage's weights
    sizes: Tensor  # the prior's unit for each weight

    def prior(self, settings: Bayesian) -> tuple[Tensor, Tensor]:
        """Each weight's mean and deviation."""
        mean = self.start if settings.prior_mean == "first_stage" else torch.zeros_like(self.start)
        return mean, settings.prior_std * self.sizes

    def take(self, rows: list[int]) -> Self:
        readings = tuple(
            replace(reading, inputs=reading.inputs[rows], weights=reading.weights[rows])
            for reading in self.stencil.readings
        )
        return replace(
            self,
            windows=[self.windows[row] for row in rows],
            stencil=replace(self.stencil, readings=readings),
            targets=self.targets[rows],
            start=self.start[rows],
            sizes=self.sizes[rows],
        )


def regressions(first: FirstStage, settings: Observed, rng: np.random.Generator) -> Iterator[Regression]:
    """Usually one. A window whose conditions read the network in another way than the rest has its own."""
    windows = first.solution.windows
    network = windows[0].network
    count = settings.points or default_points(windows[0])
    alike: dict[tuple, dict[int, Stencil]] = defaultdict(dict)
    for index, window in enumerate(windows):
        stencil = _observed(first, window, window.points(count, rng), settings)
        layout = tuple(
            (reading.streams, *torch.cat([reading.target, reading.stream, reading.output]).tolist())
            for reading in stencil.readings
        )
        alike[layout][index] = stencil
    most = max(VALUES_PER_BATCH[first.device.type] // (count * max(network.widths)), 1)
    for stencils in alike.values():
        for begin in range(0, len(stencils), most):
            indices = list(stencils)[begin : begin + most]
            readings = tuple(map(_stacked, zip(*(stencils[index].readings for index in indices))))
            stencil = replace(stencils[indices[0]], readings=readings)
            start = torch.stack([windows[index].weights for index in indices])
            sizes = torch.stack([_prior_sizes(windows[index], first.estimate.sizes) for index in indices])
            yield Regression(indices, network, stencil, network_part(stencil, network, start), start, sizes)


def _prior_sizes(window: Window, solution_sizes: np.ndarray) -> Tensor:
    """The prior lets an unknown move by its own size, also in a window where the first stage found it nearly still."""
    if not window.plan.scaling:
        return torch.ones_like(window.weights)
    sizes = weight_sizes(window.network, window.weights)
    if not window.network.has_linear_output:
        return sizes
    least = np.divide(solution_sizes, window.scales, out=np.zeros_like(solution_sizes), where=window.scales > 0)
    for part in window.network.layers(sizes)[-1]:
        part.clamp_(min=sizes.new_tensor(least))
    return sizes


def _observed(first: FirstStage, window: Window, points: np.ndarray, settings: Observed) -> Stencil:
    sizes = first.estimate.sizes[:, None]
    units = sizes if window.plan.scaling else np.ones_like(sizes)
    # Exact data are measured in those units.
    noise = first.estimate.deviation_at(points).T if settings.noise == "residual" else (settings.noise or 1) * units
    noise = np.maximum(noise, MIN_NOISE * sizes)
    stencil = window.stencil(points, window.value_terms)
    divisor = stencil.offset.new_tensor(np.where(noise > 0, noise, 1))  # an unknown at rest has nothing to fit
    return replace(stencil, readings=tuple(replace(t, weights=t.weights / divisor[t.target]) for t in stencil.readings))


def _stacked(readings: tuple[Reading, ...]) -> Reading:
    return replace(
        readings[0],
        inputs=torch.stack([reading.inputs for reading in readings]),
        weights=torch.stack([reading.weights for reading in readings]),
    )
