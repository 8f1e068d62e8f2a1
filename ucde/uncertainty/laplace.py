"""A linearised Laplace posterior on the likelihood of the equation's residual.

Window k's residuals are r + J δw + K δx, where δx is the change of the state that it starts from. So given δx,

    δw ~ N(-Σ JᵀK δx / σ², Σ),    Σ = (JᵀJ / σ² + prior⁻²)⁻¹,

and the window's end gives the next δx: the band follows the dynamics across joins. The joint covariance is kept as
DᵀD, where each row of D changes the weights of every window. Training stops near the mode, not at it, so one more
row holds the Gauss-Newton step that remains: the band is the posterior's root-mean-square distance from the network.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import factorial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ucde.errors import InputError
from ucde.marginals import Array, Normal
from ucde.neural.domain.sampling import box_points
from ucde.neural.models.network import Network
from ucde.neural.optimizers.descent import Training
from ucde.neural.optimizers.objective import Objective, Rows
from ucde.neural.patches.solution import PatchSolution
from ucde.neural.relations import compiled
from ucde.neural.scaling import measured
from ucde.neural.training import FirstStage
from ucde.neural.window import Window
from ucde.posterior import Posterior
from ucde.problems.symbols import Term
from ucde.settings.methods import Laplace
from ucde.settings.train import TrainSettings
from ucde.uncertainty.gaussian import linear_posterior
from ucde.uncertainty.joins import distinct_parameters, norm, pieces
from ucde.uncertainty.laplace_patches import fit_on_patches
from ucde.uncertainty.method import Method
from ucde.uncertainty.regression import default_points, second_stream, weight_sizes
from ucde.uncertainty.second_stage import SecondStage

MAX_WEIGHTS = 12_000  # the factorisation then takes 5 GB
ROUNDING = 1e-15  # of a scaled residual
JACOBIAN_ENTRIES = 2**22  # at a time


def _state_terms(window: Window) -> list[Term]:
    return [
        Term(unknown, (n,)) for unknown, (order,) in enumerate(window.problem.orders.tolist()) for n in range(order)
    ]


def _carried(window: Window, points: Array, terms: Sequence[Term], state: Tensor) -> Tensor:
    """The terms (terms, points, rank) of the Taylor polynomial with the changed state (state terms, points, rank)."""
    result = state.new_zeros(len(terms), *state.shape[1:])
    elapsed = state.new_tensor(points[:, :1] - window.origin[0])
    for source, change in zip(_state_terms(window), state):
        for row, term in enumerate(terms):
            if term.unknown == source.unknown and (power := source.orders[0] - term.orders[0]) >= 0:
                result[row] += change * elapsed**power / factorial(power)
    return result


def _change(window: Window, points: Array, terms: Sequence[Term], directions: Tensor, state: Tensor | None) -> Tensor:
    """As (terms, points, rank)."""
    own = window.stencil(points, terms).jacobian(window.network, window.weights) @ directions.T
    return own if state is None else own + _carried(window, points, terms, state)


class _States:
    """The change of each window's starting state, at fixed values of a bundle's parameters."""

    def __init__(self, windows: Sequence[Window], directions: list[Tensor], parameters: Array) -> None:
        self.windows, self.directions, self.parameters = windows, directions, parameters
        self.known: dict[Window, Tensor] = {}

    def __getitem__(self, wanted: Window) -> Tensor:
        """Found in the windows' order, since recursion through hundreds of them would exhaust the stack."""
        for window in self.windows:
            if wanted in self.known:
                break
            if (before := window.previous) and window not in self.known:
                starts = np.insert(self.parameters, 0, window.origin[0], axis=1)
                directions = self.directions[self.windows.index(before)]
                self.known[window] = _change(before, starts, _state_terms(window), directions, self.known.get(before))
        return self.known[wanted]


@dataclass(eq=False)
class LaplacePosterior(SecondStage):
    kind = "laplace"

    directions: list[Tensor]  # (rank, weights)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._states = _States(self.solution.windows, self.directions, np.empty((1, 0)))

    def _factors(self, points: Array) -> Iterator[tuple[Array, Array]]:
        """Rows of the points, and their change along each direction as (rank, rows, unknowns)."""
        windows, states = self.solution.windows, self._states
        most = JACOBIAN_ENTRIES // (len(self.problem.unknowns) * max(self.directions[0].shape)) + 1
        for index, rows in pieces(self.solution, points, most):
            window, state = windows[index], None
            if window.previous:
                parameters, which = distinct_parameters(points[rows])
                if not np.array_equal(parameters, states.parameters):
                    states = _States(windows, self.directions, parameters)
                state = states[window][:, which]
            change = _change(window, points[rows], window.value_terms, self.directions[index], state)
            yield rows, change.permute(2, 1, 0).cpu().numpy()

    def marginals(self, points: Array) -> Normal:
        mean = self.first_stage(points)
        std = np.empty_like(mean)
        for rows, factor in self._factors(points):
            std[rows] = norm(factor)
        return Normal(mean, std)

    def draws(self, points: Array, count: int, seed: int) -> Array:
        noise = np.random.default_rng([seed, 3]).standard_normal((count, len(self.directions[0])))
        draws = np.tile(self.first_stage(points), (count, 1, 1))
        for rows, factor in self._factors(points):
            draws[:, rows] += np.tensordot(noise, factor, axes=1)
        return draws


def _whitened_rows(window: Window, points: Array, floors: Array) -> list[Rows]:
    """Training never saw the points, so each relation's residual on them is a fair measure of its noise."""
    problem, groups = window.problem, []
    sizes = np.maximum(measured(window, points)[0], floors)
    side = points if len(problem.inputs) > 1 else points[:1]
    for relations, there in [
        (problem.equations, points),
        *(((condition,), side) for condition in window.soft_conditions),
    ]:
        rows = Rows.at(window, compiled(problem, relations), there, sizes, np.ones(len(there)))
        noise = np.maximum(np.sqrt(np.mean(rows.initial**2, axis=1, keepdims=True)), ROUNDING)
        groups.append(replace(rows, factors=rows.factors / rows.factors.new_tensor(noise)))
    return groups


def _unit_directions(rank: int, like: Tensor, rng: np.random.Generator) -> Tensor:
    """Random rows Z with ZᵀZ = I: exactly if there are as many as weights, and otherwise on average."""
    size = len(like)
    q = torch.linalg.qr(like.new_tensor(rng.standard_normal((max(rank, size), min(rank, size))))).Q
    return q if rank >= size else q.T * (size / rank) ** 0.5


class LaplaceMethod(Method):
    posterior = LaplacePosterior

    def __init__(self, **options: Any) -> None:
        self.options = Laplace.of(options)

    def check(self, network: Network) -> None:
        if network.size > MAX_WEIGHTS:
            raise InputError(
                f"method: laplace factorises a dense matrix, and takes at most {MAX_WEIGHTS:,} weights, "
                f"not {network.size:,}; use a smaller network, or method=nlm"
            )

    def fit(self, first: FirstStage, settings: TrainSettings) -> Training[Posterior]:
        if isinstance(first.solution, PatchSolution):
            return (yield from fit_on_patches(first.solution, self.options.rank, second_stream(settings.seed)))
        method, rng, windows = self.options, second_stream(settings.seed), first.solution.windows
        network, directions = windows[0].network, list[Tensor]()
        layout = int(rng.integers(2**63))  # every window has its points at the same values of a bundle's parameters
        states = None
        for window in windows:
            points = box_points(window, method.points or default_points(window), np.random.default_rng(layout))
            groups = _whitened_rows(window, points, 1e-6 * first.estimate.sizes)
            residuals, jacobian = Objective(network, groups).linearise(window.weights)
            targets = -residuals[:, None]
            if window.previous:
                parameters, which = distinct_parameters(points)
                states = states or _States(windows, directions, parameters)
                targets = torch.cat(
                    [targets, -_residual_change(window, points, groups[0], states[window][:, which])], 1
                )
            mean, factor = linear_posterior(jacobian, targets, method.prior_std * weight_sizes(network, window.weights))
            own = _unit_directions(method.rank, window.weights, rng) @ factor.T
            own = torch.cat([mean[:, :1].T, own])
            directions.append(own + mean[:, 1:].T if window.previous else own)
            yield {"log_determinant": float(2 * factor.diagonal().abs().log().sum())}
        return LaplacePosterior(first.solution, directions)


def _residual_change(window: Window, points: Array, equations: Rows, state: Tensor) -> Tensor:
    """K δx, as (residuals, rank)."""
    relations = equations.relations
    terms = equations.stencil.terms(window.network, window.network.layers(window.weights))
    slopes = relations.torch_slopes(equations.arguments, terms)[..., None]
    parts = slopes * _carried(window, points, relations.terms, state)[relations.columns]
    change = parts.new_zeros(relations.count, *parts.shape[1:])
    change.index_add_(0, torch.as_tensor(relations.rows, device=parts.device), parts)
    return (change * equations.factors[..., None]).flatten(0, 1)
