"""What a stage hands to the Lightning module to be trained."""

from collections.abc import Callable, Generator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from ucde.errors import InputError

Result = TypeVar("Result")
Values = dict[str, float]


class Descent:
    """`epochs` steps of an optimiser on a model's parameters. An epoch is one step on all of the points."""

    stride = 20  # steps between reports of the loss

    def __init__(
        self,
        model: nn.Module,
        loss: Callable[[], Tensor] | None,
        optimizer: torch.optim.Optimizer,
        epochs: float,
        schedule: LRScheduler | None = None,
    ) -> None:
        """A subclass that works out its own gradient overrides `closure`, and needs no `loss`."""
        if not epochs >= 1:
            raise InputError(f"a descent needs at least one epoch, not {epochs}")
        self.model, self.loss, self.optimizer, self.epochs, self.schedule = model, loss, optimizer, epochs, schedule
        self.taken, self.is_stopped = 0, False
        self.last_loss: Tensor

    def closure(self) -> Tensor:
        """Set the parameters' gradients, and return what they are the gradient of."""
        assert self.loss is not None
        self.optimizer.zero_grad()
        with torch.enable_grad():
            loss = self.loss()
            loss.backward()
        self.last_loss = loss.detach()
        return self.last_loss

    def values(self) -> Values:
        return {"loss": float(self.last_loss)}

    @property
    def is_over(self) -> bool:
        return self.is_stopped or self.taken >= self.epochs

    @property
    def is_paused(self) -> bool:
        """Whether the stage wants control back. It may hand the same descent over again."""
        return self.is_over

    def advance(self, optimizer: Any, most: int) -> Values:
        """Take steps up to the next report, through the optimiser or Lightning's wrapper of it."""
        for _ in range(int(min(most, self.stride - self.taken % self.stride, self.epochs - self.taken))):
            optimizer.step(self.closure)
            self.taken += 1
            if isinstance(self.schedule, ReduceLROnPlateau):
                self.schedule.step(self.last_loss)
            elif self.schedule:
                self.schedule.step()
        return self.values()

    def progress(self) -> dict[str, Any]:
        """What a checkpoint needs besides the states of the model and the optimiser."""
        return {"taken": self.taken, "is_stopped": self.is_stopped}

    def restore(self, progress: dict[str, Any]) -> None:
        self.taken, self.is_stopped = progress["taken"], progress["is_stopped"]


# A stage yields descents to be trained, or the values of a step that it took itself, and returns its result.
Training = Generator[Descent | Values, None, Result]


class Weights(nn.Module):
    """One tensor as a model, whose gradient is written in place."""

    def __init__(self, start: Tensor) -> None:
        super().__init__()
        self.weights = nn.Parameter(start.clone())


def finish(training: Training[Result]) -> Result:
    """Train with no Trainer, for work that is neither logged nor open to callbacks."""
    try:
        while True:
            if isinstance(descent := next(training), Descent):
                while not descent.is_paused:
                    descent.advance(descent.optimizer, descent.stride)
    except StopIteration as finished:
        return finished.value
