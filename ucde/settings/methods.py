"""Settings of the second stages."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from ucde.settings.base import Settings


def _one_message(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
    try:
        return check(value)
    except ValidationError:
        raise ValueError("expected a number from 1e-12 to 1000, or `residual`") from None


Share = Annotated[float, Field(ge=1e-12, le=1e3)]
Noise = Annotated[Share | Literal["residual"], WrapValidator(_one_message)]
Points = Annotated[int | None, Field(ge=2, le=100_000)]  # per window; None lets the network's size decide
PriorMean = Literal["first_stage", "zero"]
Start = Literal["first_stage", "fresh"]  # the weights from which training begins
Steps = Annotated[int, Field(ge=1, le=10_000_000)]
Draws = Annotated[int, Field(ge=4, le=10_000)]


class Residual(Settings):
    name: Literal["residual"] = "residual"


class Observed(Settings):
    """A method that takes the first stage's values as data."""

    noise: Noise = 0.01  # relative to each unknown's size
    points: Points = None


class Bayesian(Observed):
    prior_mean: PriorMean = "first_stage"
    prior_std: Share = 1.0  # relative to the first stage's weights


class Nlm(Bayesian):
    name: Literal["nlm"] = "nlm"
    prior_mean: PriorMean = "zero"


class Variational(Bayesian):
    start: Start = "first_stage"
    steps: Steps = 400
    learning_rate: Share = 0.02  # in posterior deviations
    draws: Draws = 256


class Bbb(Variational):
    name: Literal["bbb"] = "bbb"


class Flipout(Variational):
    name: Literal["flipout"] = "flipout"


class Der(Observed):
    name: Literal["der"] = "der"
    noise: float = Field(0.01, ge=0, le=1e3)  # 0 leaves the data exact
    start: Start = "first_stage"
    evidence_weight: float = Field(0.01, ge=0, le=1e3)
    steps: Steps = 300
    learning_rate: Share = 0.1


class Laplace(Settings):
    name: Literal["laplace"] = "laplace"
    points: Points = None
    prior_std: Share = 1.0
    rank: Draws = 256


class Ensemble(Settings):
    name: Literal["ensemble"] = "ensemble"
    members: int = Field(5, ge=2, le=1000)


class Hmc(Bayesian):
    name: Literal["hmc"] = "hmc"
    noise: Share = 0.01
    chains: int = Field(2, ge=2, le=64)
    warmup: Steps = 60
    draws: Draws = 128  # of each chain
    tree_depth: int = Field(4, ge=1, le=12)  # a transition takes up to 2^tree_depth gradients


Method = Annotated[Residual | Nlm | Bbb | Flipout | Der | Laplace | Ensemble | Hmc, Field(discriminator="name")]
METHODS: dict[str, type[Settings]] = {
    method.model_fields["name"].default: method for method in (Residual, Nlm, Bbb, Flipout, Der, Laplace, Ensemble, Hmc)
}
