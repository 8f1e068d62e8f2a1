"""What an uncertainty method is. Ours and a user's are found, made and run in the same way."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from ucde.errors import InputError
from ucde.neural.models.network import Network
from ucde.neural.optimizers.descent import Training
from ucde.neural.training import FirstStage
from ucde.posterior import Posterior
from ucde.settings.targets import Target
from ucde.settings.train import TrainSettings


class Method(ABC):
    """A second stage. It is made with the other keys of its file as keyword arguments."""

    posterior: ClassVar[type[Posterior]]  # what `fit` returns, by which a saved run is read again

    def check(self, network: Network) -> None:  # noqa: B027
        """Refuse a network that the method cannot work with, before anything is trained."""

    @abstractmethod
    def fit(self, first: FirstStage, settings: TrainSettings) -> Training[Posterior] | Posterior:
        """Yield each `Descent` that is to be trained, and return the posterior."""


def method_of(chosen: Any) -> Method:
    """From a method's settings, or a user's target."""
    if not isinstance(chosen, Target):
        options = chosen.model_dump(exclude={"name"})
        chosen = Target(f"ucde.uncertainty.{chosen.name}.{type(chosen).__name__}Method", options)
    method = chosen.target if isinstance(chosen.target, Method) else chosen.call("method")
    if not isinstance(method, Method):
        raise InputError(f"method: {chosen.name} is not a subclass of ucde.Method")
    if not isinstance(getattr(method, "posterior", None), type):
        raise InputError(f"method: {chosen.name} must name the class that its `fit` returns, as `posterior = ...`")
    return method
