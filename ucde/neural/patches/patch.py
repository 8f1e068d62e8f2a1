"""One patch as a network by itself, which is how the methods of the second stage see it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ucde.functions import value_terms
from ucde.neural.domain.sampling import towards_ends, unit_points
from ucde.neural.domain.space import Space
from ucde.neural.models.jets import Streams, streams_for
from ucde.neural.models.tanh import TanhNetwork
from ucde.neural.patches.basis import Units
from ucde.neural.patches.field import Field
from ucde.neural.transforms.stencil import Reading, Stencil
from ucde.neural.window import Enforcement
from ucde.problems.symbols import Term

MARGIN = 0.5  # of a half-width: how far a patch extrapolates. Its error grows about ten thousand times on the way
TAPER = 0.05  # of an axis: over which a spread rises from a side where the value is prescribed
POINTS_PER_UNIT = 1.5


def taper(plan: Enforcement, points: np.ndarray, share: float = TAPER) -> np.ndarray:
    """As (points, unknowns): zero where a value is prescribed, and one from that share of the axis away."""
    factors = np.ones((len(points), len(plan.problem.unknowns)))
    for unknown, place in plan.pinned:
        distances = np.abs(points[:, place.axis] - place.position) / (share * np.ptp(plan.problem.domain[place.axis]))
        factors[:, unknown] *= 1 - (1 - np.minimum(distances, 1)) ** 3
    return factors


@dataclass(frozen=True, eq=False)
class Patch:
    plan: Enforcement
    space: Space
    low: np.ndarray
    high: np.ndarray
    network: TanhNetwork
    weights: Tensor
    scales: np.ndarray  # of the network's outputs

    @classmethod
    def all_of(cls, plan: Enforcement, space: Space, field: Field, sizes: np.ndarray) -> Iterator[Self]:
        basis = field.basis
        assert isinstance(basis, Units)
        network = TanhNetwork((basis.axes, basis.hidden.shape[1], len(sizes)))
        layers = basis.output_layers(field.coefficients / basis.tensor(sizes)[:, None]).mT
        for low, high, layer in zip(field.cover.low, field.cover.high, layers):
            yield cls(plan, space, low, high, network, torch.cat([basis.hidden.flatten(), layer.flatten()]), sizes)

    @property
    def origin(self) -> np.ndarray:
        return self.low[: self.space.variables]

    @property
    def length(self) -> np.ndarray:
        return (self.high - self.low)[: self.space.variables]

    @property
    def value_terms(self) -> list[Term]:
        return value_terms(self.plan.problem)

    @property
    def data_points(self) -> int:
        return int(POINTS_PER_UNIT * self.network.sizes[1])

    def points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.space.inputs(
            self.low + (self.high - self.low) * towards_ends(unit_points(count, len(self.low), rng))
        )

    def inputs(self, points: np.ndarray, streams: Streams) -> np.ndarray:
        """Level beside the patch, unless that is beyond the domain."""
        local = 2 * (self.space.positions(points) - self.low) / (self.high - self.low) - 1
        beyond = MARGIN * (np.array([self.low, self.high]) == self.space.box.T)
        return np.clip(local, -1 - beyond[0], 1 + beyond[1])[None]

    def stencil(self, points: np.ndarray, terms: Sequence[Term]) -> Stencil:
        """Of values only, and of the network's part alone: a second stage reads its departures from the first."""
        streams, unknowns = streams_for([terms[0].orders]), torch.arange(len(terms), device=self.weights.device)
        inputs, factors = map(
            self.weights.new_tensor, (self.inputs(points, streams), taper(self.plan, points) * self.scales)
        )
        return Stencil(
            torch.zeros_like(factors.T), (Reading(inputs, streams, unknowns, 0 * unknowns, unknowns, factors.T),)
        )
