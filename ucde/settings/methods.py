"""Settings of the second stages."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from ucde.settings.base import Settings


class Residual(Settings):
    name: Literal["residual"] = "residual"


class Nlm(Settings):
    name: Literal["nlm"] = "nlm"
    noise: PositiveFloat | Literal["residual"] = 0.01
    prior_std: PositiveFloat = 1.0


class Bbb(Settings):
    name: Literal["bbb"] = "bbb"
    noise: PositiveFloat | Literal["residual"] = 0.01
    prior_std: PositiveFloat = 1.0
    steps: PositiveInt = 1000


class Flipout(Settings):
    name: Literal["flipout"] = "flipout"
    noise: PositiveFloat | Literal["residual"] = 0.01
    prior_std: PositiveFloat = 1.0
    steps: PositiveInt = 1000


class Der(Settings):
    name: Literal["der"] = "der"


class Laplace(Settings):
    name: Literal["laplace"] = "laplace"


class Ensemble(Settings):
    name: Literal["ensemble"] = "ensemble"


class Hmc(Settings):
    name: Literal["hmc"] = "hmc"


Method = Annotated[Residual | Nlm | Bbb | Flipout | Der | Laplace | Ensemble | Hmc, Field(discriminator="name")]
METHODS: dict[str, type[Settings]] = {
    method.model_fields["name"].default: method for method in (Residual, Nlm, Bbb, Flipout, Der, Laplace, Ensemble, Hmc)
}
