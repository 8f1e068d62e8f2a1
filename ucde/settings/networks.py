"""Settings of the built-in networks."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from ucde.settings.base import Settings

Width = Annotated[int, Field(ge=2, le=1024)]
Depth = Annotated[int, Field(ge=1, le=12)]


class Patches(Settings):
    name: Literal["patches"] = "patches"
    width: Width | None = None
    depth: Depth | None = None


class Layered(Settings):
    width: Width = 24
    depth: Depth = 2


class Mlp(Layered):
    name: Literal["mlp"] = "mlp"
    activation: Literal["tanh", "sin", "silu", "gelu", "softplus", "sigmoid", "elu", "relu"] = "tanh"


class Siren(Layered):
    name: Literal["siren"] = "siren"
    frequency: PositiveFloat = 5.0  # of the first layer, per unit of the scaled inputs


class Fourier(Layered):
    name: Literal["fourier"] = "fourier"
    depth: Depth = 1
    features: Width = 16
    scale: PositiveFloat = 3.0  # the frequencies' deviation, per unit of the scaled inputs


Network = Annotated[Patches | Mlp | Siren | Fourier, Field(discriminator="name")]
