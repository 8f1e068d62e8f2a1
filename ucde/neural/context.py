"""What the ways of training a first stage share."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from ucde.neural.error.base import Estimate
from ucde.neural.error.estimate import estimate_error, serves_all_parameters
from ucde.neural.error.grid import GridEstimate
from ucde.neural.models.tanh import TanhNetwork
from ucde.neural.optimizers.budget import Budget
from ucde.neural.optimizers.descent import Training
from ucde.neural.optimizers.gauss_newton import Damping, GaussNewtonDescent
from ucde.neural.optimizers.gradient import GradientDescent
from ucde.neural.optimizers.least_squares import LeastSquares, Stop
from ucde.neural.optimizers.objective import Collocation, objective_for
from ucde.neural.optimizers.output_layer import OutputLayer
from ucde.neural.solution import Solution
from ucde.neural.window import Window
from ucde.settings.train import FirstStageSettings


@dataclass(frozen=True)
class Context:
    settings: FirstStageSettings
    tolerance: float
    budget: Budget
    rng: np.random.Generator
    device: torch.device

    def with_network(self, window: Window, widths: list[int], centres: np.ndarray, slopes: np.ndarray) -> Window:
        """Give the window a network with these first-layer units, which computes what its old one did, if any."""
        extra = len(window.ramps) + window.state_inputs
        centres = np.hstack([centres, np.zeros((len(centres), extra))])
        slopes = np.hstack([slopes, self.rng.standard_normal((len(slopes), extra)) / np.sqrt(1 + window.state_inputs)])
        network = TanhNetwork((centres.shape[1], *widths, len(window.scales)))
        weights = network.initial_weights(centres, slopes, self.rng).to(self.device)
        if window.network.size:
            weights = network.embed(weights, window.network, window.weights)
        return replace(window, network=network, weights=weights)

    def descent(self, window: Window, damping: Damping | None = None) -> LeastSquares:
        """Of all the window's weights, by the optimiser that the user chose."""
        optimizer = self.settings.optimizer
        if optimizer.name == "gauss_newton":
            return GaussNewtonDescent(window.weights, self.budget, damping or Damping(), optimizer.epochs)
        return GradientDescent(window.weights, optimizer, self.budget, logarithmic=self.settings.scaling)

    def fit(
        self, window: Window, collocation: Collocation, sizes: np.ndarray, damping: Damping, stop: Stop
    ) -> Training[tuple[Window, list[float]]]:
        """One round of Gauss-Newton, until `stop` accepts the residuals so far."""
        objective = objective_for(window, collocation, sizes)
        self.budget.spend_on(objective.cost, 12)
        if stop([objective.initial]):
            return window, [objective.initial]
        if not damping.output_only:
            descent = GaussNewtonDescent(window.weights, self.budget, damping)
            weights, history = yield from descent.round(objective, window.weights, objective.initial, stop)
            return replace(window, weights=weights), history
        layer = OutputLayer(objective, window.weights, damping.floor)
        self.budget.spend_on(objective.cost, 3)
        return (yield from self.fit_layer(layer, window, objective.initial, damping, stop))

    def fit_layer(
        self, layer: OutputLayer, window: Window, initial: float, damping: Damping, stop: Stop
    ) -> Training[tuple[Window, list[float]]]:
        self.budget.spend(flops=layer.setup_flops)
        descent = GaussNewtonDescent(layer.start, self.budget, damping)
        change, history = yield from descent.round(layer, layer.start, initial, stop)
        return replace(window, weights=layer.weights_at(change)), history

    def estimate(self, solution: Solution) -> Estimate:
        """For a bundle, the worst over its centre and a step to each side along each direction."""
        problem, focus = solution.problem, solution.windows[0].focus
        count = len(problem.priors)
        corners = 0.5 + 0.36 * np.vstack([np.zeros(count), np.eye(count), -np.eye(count)])
        values = focus.values(problem, corners) if count else corners
        estimates = []
        for row in values:
            estimates.append(estimate := estimate_error(solution, uncertain=row, budget=self.budget))
            if isinstance(estimate, GridEstimate):
                self.budget.spend(2e-3 * len(solution.windows) + 4e-6 * estimate.error.size)
            if serves_all_parameters(estimate):
                break
        return max(estimates, key=lambda estimate: estimate.relative)
