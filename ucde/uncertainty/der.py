"""Deep evidential regression: a Normal-Inverse-Gamma head (γ, ν, α, β) on the last hidden layer.

γ is the enforced output. The spread is enforced by an envelope: the norm of γ's gradient by the last layer, which is
zero just where the conditions leave the value no freedom, whatever their kind. Everything below is in its units.
"""

import math
from abc import abstractmethod
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from ucde.marginals import Array, StudentT
from ucde.neural.models.jets import streams_for
from ucde.neural.models.network import Network
from ucde.neural.optimizers.descent import Training
from ucde.neural.training import FirstStage
from ucde.posterior import Posterior
from ucde.settings.methods import Der
from ucde.settings.train import TrainSettings
from ucde.uncertainty.joins import joined_moments, pieces
from ucde.uncertainty.last_layer import LastLayer
from ucde.uncertainty.method import Method
from ucde.uncertainty.regression import Regression, fresh_weights, network_part, regressions, second_stream
from ucde.uncertainty.second_stage import SecondStage, in_order
from ucde.uncertainty.stochastic import StochasticDescent

FIRST_GUESS = 10.0  # √β before training, over the noise


def evidence(outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(ν, α, β) from the head's outputs (..., 3 × unknowns, points). α > 1 gives the predictive a variance."""
    nu, alpha, beta = outputs.unflatten(-2, (3, -1)).unbind(-3)
    return softplus(nu), 1.001 + softplus(alpha), (2 * beta).exp()


def evidential_loss(errors: Tensor, nu: Tensor, alpha: Tensor, beta: Tensor, weight: float) -> Tensor:
    """-log St(y; γ, β(1 + ν)/(να), 2α), plus the regulariser |y - γ| (2ν + α) that removes evidence for errors."""
    spread = 2 * beta * (1 + nu) / nu
    surprise = (
        (math.pi * spread).log() / 2
        + (alpha + 0.5) * (errors.square() / spread).log1p()
        + alpha.lgamma()
        - (alpha + 0.5).lgamma()
    )
    return surprise + weight * errors.abs() * (2 * nu + alpha)


@dataclass(eq=False)
class EvidentialPosterior(SecondStage):
    kind = "der"

    shifts: list[Tensor]  # of γ's weights from the first stage's, by block
    heads: list[Tensor]  # (3 × unknowns, features and a bias)
    units: list[Tensor]  # what turns each unknown's gradient norm into its envelope
    networks: list[Tensor] | None = None  # the weights under γ and the head, if they are not the first stage's

    def _evidence(self, index: int, points: Array) -> tuple[Tensor, Tensor, Tensor]:
        window, head = self.solution.windows[index], self.heads[index]
        streams, network = streams_for([window.value_terms[0].orders]), window.network
        inputs = head.new_tensor(window.inputs(points, streams))
        weights = self.networks[index] if self.networks else window.weights
        features = network.features(network.layers(weights), inputs, streams)[0]
        return evidence(head @ pad(features, (0, 1), value=1).T)

    def _departure(self, index: int, points: Array) -> Array:
        window, (nu, alpha, beta) = self.solution.windows[index], self._evidence(index, points)
        stencil = window.stencil(points, window.value_terms)
        design = LastLayer.of(window).design(stencil, window.weights)
        shift = (design @ self.shifts[index])[..., 0]
        if self.networks:
            own, first = (network_part(stencil, window.network, w) for w in (self.networks[index], window.weights))
            shift = shift + own - first
        std = design.norm(dim=-1) * self.units[index] * (beta * (1 + nu) / (nu * (alpha - 1))).sqrt()
        return torch.stack([shift, std]).mT.cpu().numpy()

    def marginals(self, points: Array) -> StudentT:
        mean, std = joined_moments(self.solution, points, self._departure)
        freedom = np.empty_like(mean)
        for index, rows in pieces(self.solution, points):
            freedom[rows] = 2 * self._evidence(index, points[rows])[1].T.cpu().numpy()
        return StudentT(mean, std * np.sqrt(1 - 2 / freedom), freedom)


def _inverse_size(norms: Tensor) -> Tensor:
    size = norms.square().mean(dim=-2).sqrt()
    return torch.where(size > 0, 1 / size, 0)


class _Evidential(StochasticDescent):
    """The parameters of each window are γ's, then the head's. Each step observes the first stage with fresh noise."""

    def __init__(
        self, regression: Regression, layer: LastLayer, settings: Der, own: Tensor, rng: np.random.Generator
    ) -> None:
        self.regression, self.settings, network = regression, settings, regression.network
        self.design = layer.design(regression.stencil, regression.start)
        self.norms = self.design.norm(dim=-1, keepdim=True)
        self.is_free, self.units = self.norms[..., 0] > 0, _inverse_size(self.norms)
        self.envelope = torch.where(self.is_free, self.norms[..., 0] * self.units, 1)
        head = own.new_zeros(len(own), 3 * network.outputs, network.blocks[-1].inputs + 1)
        head[:, -network.outputs :, -1] = math.log(FIRST_GUESS) if settings.noise else 0
        self.shapes = [own.shape[1:], head.shape[1:]]
        start = torch.cat([own.flatten(1), head.flatten(1)], dim=1)
        super().__init__(start, settings.learning_rate, settings.steps, self.is_free.shape, rng)
        self.loss = self._loss

    def parts(self, parameters: Tensor) -> list[Tensor]:
        parts = parameters.split([math.prod(shape) for shape in self.shapes], dim=1)
        return [part.unflatten(1, shape) for part, shape in zip(parts, self.shapes)]

    def features(self, weights: Tensor) -> Tensor:
        """As (windows, features, points)."""
        network, reading = self.regression.network, self.regression.stencil.readings[0]
        return network.features(network.layers(weights), reading.inputs, reading.streams)[:, 0].mT

    @abstractmethod
    def predict(self, own: Tensor, head: Tensor) -> tuple[Tensor, Tensor]:
        """γ less the first stage, and the head's outputs."""

    @abstractmethod
    def result(self) -> tuple[Tensor, ...]:
        """The posterior's fields."""

    def _loss(self) -> Tensor:
        departure, outputs = self.predict(*self.parts(self.weights))
        errors = (self.noise() if self.settings.noise else 0) - departure / self.envelope
        losses = evidential_loss(errors, *evidence(outputs), self.settings.evidence_weight)
        return (losses * self.is_free).mean(dim=(1, 2)).sum()

    def values(self) -> dict[str, float]:
        return {"loss": float(self.last_loss) / len(self.weights)}


class Head(_Evidential):
    """The hidden layers stay the first stage's."""

    def __init__(self, regression: Regression, layer: LastLayer, settings: Der, rng: np.random.Generator) -> None:
        super().__init__(regression, layer, settings, torch.zeros_like(layer.blocks(regression.start)), rng)
        self.shift_unit = _inverse_size(layer.rows(self.norms)) / self.shapes[0][1]
        # Features are centred and averaged, so that the bias learns the level of ε and they only how it varies.
        features = self.features(regression.start)
        self.centre, self.width = features.mean(dim=-1, keepdim=True), features.shape[1]
        self.centred = pad((features - self.centre) / self.width, (0, 0, 0, 1), value=1)

    def predict(self, own: Tensor, head: Tensor) -> tuple[Tensor, Tensor]:
        return (self.design @ (own * self.shift_unit)[..., None])[..., 0], head @ self.centred

    def result(self) -> tuple[Tensor, ...]:
        own, head = self.parts(self.weights.detach())
        matrix = head[..., :-1] / self.width
        plain = torch.cat([matrix, head[..., -1:] - matrix @ self.centre], dim=-1)
        return (own * self.shift_unit)[..., None], plain, self.units


class WholeNetwork(_Evidential):
    """Every weight is trained, from a fresh start."""

    def __init__(self, regression: Regression, layer: LastLayer, settings: Der, rng: np.random.Generator) -> None:
        super().__init__(regression, layer, settings, fresh_weights(regression.network, regression.start, rng), rng)
        self.no_shift = torch.zeros_like(layer.blocks(regression.start))[..., None]

    def predict(self, own: Tensor, head: Tensor) -> tuple[Tensor, Tensor]:
        regression, features = self.regression, pad(self.features(own), (0, 0, 0, 1), value=1)
        values = regression.stencil.network_part(regression.network, regression.network.layers(own))
        return values - regression.targets, head @ features

    def result(self) -> tuple[Tensor, ...]:
        own, head = self.parts(self.weights.detach())
        return self.no_shift, head, self.units, own


class DerMethod(Method):
    posterior = EvidentialPosterior

    def __init__(self, **options: Any) -> None:
        self.options = Der.of(options)

    def check(self, network: Network) -> None:
        network.require_linear_output("method: der")

    def fit(self, first: FirstStage, settings: TrainSettings) -> Training[Posterior]:
        rng, layer = second_stream(settings.seed), LastLayer.of(first.solution.windows[0])
        fields: dict[int, dict[int, Tensor]] = defaultdict(dict)
        for regression in regressions(first, self.options, rng):
            descent = (WholeNetwork if self.options.start == "fresh" else Head)(regression, layer, self.options, rng)
            yield descent
            for number, values in enumerate(descent.result()):
                fields[number].update(zip(regression.windows, values))
        return EvidentialPosterior(first.solution, *map(in_order, fields.values()))
