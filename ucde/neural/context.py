"""What the ways of training a first stage share."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch

from ucde.neural.effort import Effort
from ucde.neural.error.estimate import Estimate, estimate_error
from ucde.neural.network import Network
from ucde.neural.objective import Collocation, objective_for
from ucde.neural.optimizers import Damping, descend
from ucde.neural.solution import Solution
from ucde.neural.window import Window
from ucde.settings.train import FirstStageSettings

Result = TypeVar("Result")
Training = Generator[dict[str, float], None, Result]  # yields the values of each step, such as its loss


@dataclass(frozen=True)
class Context:
    settings: FirstStageSettings
    tolerance: float
    effort: Effort
    rng: np.random.Generator
    device: torch.device

    def with_network(self, window: Window, widths: list[int], centres: np.ndarray, slopes: np.ndarray) -> Window:
        """Give the window a network with these first-layer units, which computes what its old one did, if any."""
        extra = len(window.ramps) + window.state_inputs
        centres = np.hstack([centres, np.zeros((len(centres), extra))])
        slopes = np.hstack([slopes, self.rng.standard_normal((len(slopes), extra)) / np.sqrt(1 + window.state_inputs)])
        network = Network((centres.shape[1], *widths, len(window.scales)))
        weights = network.initial_weights(centres, slopes, self.rng).to(self.device)
        if window.network.sizes:
            weights = network.embed(weights, window.network, window.weights)
        return replace(window, network=network, weights=weights)

    def fit(
        self,
        window: Window,
        collocation: Collocation,
        sizes: np.ndarray,
        damping: Damping,
        stop: Callable[[list[float]], bool],
    ) -> Training[tuple[Window, list[float]]]:
        """Descend until `stop` accepts the residuals so far, each a root mean square."""
        objective = objective_for(window, collocation, sizes)
        self.effort.spend_on(objective.cost, 12)
        weights, history = window.weights, [objective.initial]
        if not stop(history):
            for weights, loss in descend(objective, window.weights, self.settings.optimizer, self.effort, damping):  # noqa: B007
                history.append(loss**0.5)
                yield {"loss": loss}
                if stop(history):
                    break
        return replace(window, weights=weights), history

    def estimate(self, solution: Solution) -> Estimate:
        """For a bundle, the worst over its centre and a step to each side along each direction."""
        problem, focus = solution.problem, solution.windows[0].focus
        count = len(problem.priors)
        corners = 0.5 + 0.36 * np.vstack([np.zeros(count), np.eye(count), -np.eye(count)])
        values = focus.values(problem, corners) if count else corners
        estimates = [estimate_error(solution, uncertain=row) for row in values]
        for estimate in estimates:
            self.effort.spend(
                2e-3 * len(solution.windows)
                + (4e-6 if problem.is_ode else 1e-5 if len(problem.variables) == 2 else 5e-5) * estimate.error.size
            )
        return max(estimates, key=lambda estimate: estimate.relative)
