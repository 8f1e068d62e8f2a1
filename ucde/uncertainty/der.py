"""Deep evidential regression: a Normal-Inverse-Gamma head (γ, ν, α, β) on the last hidden layer.

γ is the enforced output. The spread is enforced by an envelope: the norm of γ's gradient by the last layer, which is
zero just where the conditions leave the value no freedom, whatever their kind. Everything below is in its units.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from ucde.marginals import Array, StudentT
from ucde.neural.context import Training
from ucde.neural.first_stage import FirstStage
from ucde.neural.jets import streams_for
from ucde.posterior import Posterior
from ucde.settings.methods import Der
from ucde.settings.train import TrainSettings
from ucde.uncertainty.adam import Adam, blocks
from ucde.uncertainty.joins import joined_moments, pieces
from ucde.uncertainty.last_layer import LastLayer
from ucde.uncertainty.regression import Regression, regressions, second_stream
from ucde.uncertainty.second_stage import SecondStage, in_order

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

    def _evidence(self, index: int, points: Array) -> tuple[Tensor, Tensor, Tensor]:
        window, head = self.solution.windows[index], self.heads[index]
        streams, network = streams_for([window.value_terms[0].orders]), window.network
        inputs = head.new_tensor(window.inputs(points, streams))
        features = network.features(network.layers(window.weights), inputs, streams)[0]
        return evidence(head @ pad(features, (0, 1), value=1).T)

    def _departure(self, index: int, points: Array) -> Array:
        window, (nu, alpha, beta) = self.solution.windows[index], self._evidence(index, points)
        design = LastLayer.of(window).design(window.stencil(points, window.value_terms), window.weights)
        std = design.norm(dim=-1) * self.units[index] * (beta * (1 + nu) / (nu * (alpha - 1))).sqrt()
        return torch.stack([(design @ self.shifts[index])[..., 0], std]).mT.cpu().numpy()

    def marginals(self, points: Array) -> StudentT:
        mean, std = joined_moments(self.solution, points, self._departure)
        freedom = np.empty_like(mean)
        for index, rows in pieces(self.solution, points):
            freedom[rows] = 2 * self._evidence(index, points[rows])[1].T.cpu().numpy()
        return StudentT(mean, std * np.sqrt(1 - 2 / freedom), freedom)


def _inverse_size(norms: Tensor) -> Tensor:
    size = norms.square().mean(dim=-2).sqrt()
    return torch.where(size > 0, 1 / size, 0)


class Head:
    """Exact data have no best ε but zero, so each step observes the first stage with fresh noise, enforced like γ."""

    def __init__(self, regression: Regression, layer: LastLayer, settings: Der, rng: np.random.Generator) -> None:
        self.settings, self.rng, network, start = settings, rng, regression.network, regression.start
        design = layer.design(regression.stencil, start)
        norms = design.norm(dim=-1, keepdim=True)
        self.is_free = norms[..., 0] > 0
        self.design = torch.where(norms > 0, design / norms, 0)
        self.units, self.shift_unit = _inverse_size(norms), _inverse_size(layer.rows(norms))
        # Features are centred and averaged, so that the bias learns the level of ε and they only how it varies.
        tap = regression.stencil.taps[0]
        features = network.features(network.layers(start), tap.inputs, tap.streams)[:, 0].mT
        self.centre, self.width = features.mean(dim=-1, keepdim=True), features.shape[1]
        self.features = pad((features - self.centre) / self.width, (0, 0, 0, 1), value=1)
        self.shapes = [layer.blocks(start).shape[1:], (3 * network.sizes[-1], self.width + 1)]
        self.parameters = start.new_zeros(len(start), sum(map(math.prod, self.shapes)))
        self._parts(self.parameters)[1][:, -network.sizes[-1] :, -1] = math.log(FIRST_GUESS)
        self.optimizer = Adam(self.parameters, settings.learning_rate, settings.steps)

    def _parts(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        shift, head = parameters.split([math.prod(shape) for shape in self.shapes], dim=1)
        shift = shift.unflatten(1, self.shapes[0]) * (self.shift_unit / self.shapes[0][1])
        return shift[..., None], head.unflatten(1, self.shapes[1])

    def loss(self, parameters: Tensor, noise: Tensor) -> Tensor:
        shift, head = self._parts(parameters)
        errors = noise - (self.design @ shift)[..., 0] / self.units.clamp(min=1e-300)
        losses = evidential_loss(errors, *evidence(head @ self.features), self.settings.evidence_weight)
        return (losses * self.is_free).mean(dim=(1, 2)).sum()

    @torch.enable_grad()
    def advance(self, steps: int) -> dict[str, float]:
        for noise in self.parameters.new_tensor(self.rng.standard_normal((steps, *self.is_free.shape))):
            parameters = self.parameters.detach().requires_grad_()
            loss = self.loss(parameters, noise)
            self.optimizer.step(torch.autograd.grad(loss, parameters)[0])
        return {"loss": loss.item() / len(parameters)}

    def result(self) -> tuple[Tensor, Tensor, Tensor]:
        """The posterior's fields, with the head on plain features."""
        shift, head = self._parts(self.parameters)
        matrix = head[..., :-1] / self.width
        return shift, torch.cat([matrix, head[..., -1:] - matrix @ self.centre], dim=-1), self.units


def fit(first: FirstStage, settings: TrainSettings) -> Training[Posterior]:
    method, rng, layer = settings.method, second_stream(settings.seed), LastLayer.of(first.solution.windows[0])
    assert isinstance(method, Der)
    fields: list[dict[int, Tensor]] = [{}, {}, {}]
    for regression in regressions(first, method, rng):
        head = Head(regression, layer, method, rng)
        yield from map(head.advance, blocks(method.steps))
        for field, values in zip(fields, head.result()):
            field.update(zip(regression.windows, values))
    return EvidentialPosterior(first.solution, *map(in_order, fields))
