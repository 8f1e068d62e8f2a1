"""The networks that come with ucde. Each is made and trained just as a user's own is."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn


class Sine(nn.Module):
    def __init__(self, frequency: float = 1.0) -> None:
        super().__init__()
        self.frequency = frequency

    def forward(self, values: Tensor) -> Tensor:
        return torch.sin(self.frequency * values)


class FourierFeatures(nn.Module):
    """Sines and cosines of fixed random frequencies (Tancik et al., 2020)."""

    def __init__(self, inputs: int, count: int, scale: float) -> None:
        super().__init__()
        self.frequencies = nn.Buffer(scale * torch.randn(inputs, count))

    def forward(self, points: Tensor) -> Tensor:
        phases = points @ self.frequencies
        return torch.cat([phases.sin(), phases.cos()], dim=-1)


ACTIVATIONS = {
    "tanh": nn.Tanh,
    "sin": Sine,
    "silu": nn.SiLU,
    "gelu": nn.GELU,
    "softplus": nn.Softplus,
    "sigmoid": nn.Sigmoid,
    "elu": nn.ELU,
    "relu": nn.ReLU,
}


def mlp(inputs: int, outputs: int, width: int, depth: int, activation: str) -> nn.Sequential:
    parts: list[nn.Module] = []
    for before, after in pairwise([inputs, *[width] * depth]):
        parts += [nn.Linear(before, after), ACTIVATIONS[activation]()]
    return nn.Sequential(*parts, nn.Linear(width, outputs))


def siren(inputs: int, outputs: int, width: int, depth: int, frequency: float) -> nn.Sequential:
    """Sitzmann et al. (2020): weights that keep each layer's input at unit variance."""
    network = mlp(inputs, outputs, width, depth, "sin")
    network[1] = Sine(frequency)
    first, *hidden, _ = (part for part in network if isinstance(part, nn.Linear))
    nn.init.uniform_(first.weight, -1 / inputs, 1 / inputs)
    for layer in hidden:
        nn.init.uniform_(layer.weight, -math.sqrt(6 / width), math.sqrt(6 / width))
    return network


def fourier(inputs: int, outputs: int, width: int, depth: int, features: int, scale: float) -> nn.Sequential:
    return nn.Sequential(FourierFeatures(inputs, features, scale), *mlp(2 * features, outputs, width, depth, "tanh"))
