"""Settings of `ucde train`. `None` means that the problem decides."""

from typing import Any, Literal

from pydantic import Field, PositiveFloat, field_validator

from ucde.settings.base import Settings
from ucde.settings.methods import Method, Residual


class Transform(Settings):
    name: Literal["exp", "polynomial", "penalty"] = "exp"
    weight: PositiveFloat = 1.0  # of conditions that are met by a penalty


class Network(Settings):
    width: int | None = Field(None, ge=2, le=1024)
    depth: int | None = Field(None, ge=1, le=12)


class Optimizer(Settings):
    name: Literal["gauss_newton", "adam", "lbfgs"] = "gauss_newton"
    learning_rate: PositiveFloat = 1e-2  # Adam's


class Collocation(Settings):
    points: int | None = Field(None, ge=4, le=200_000)  # per window
    adaptive: bool = True


class FirstStageSettings(Settings):
    """Everything that the first stage's result depends on."""

    transform: Transform = Transform()
    network: Network = Network()
    optimizer: Optimizer = Optimizer()
    collocation: Collocation = Collocation()
    tolerance: float | None = Field(None, ge=1e-13, lt=1)
    budget: PositiveFloat | None = None  # nominal seconds, counted from the work done so that runs repeat exactly
    seed: int = Field(0, ge=0, lt=2**63)
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")

    @field_validator("transform", "optimizer", "method", mode="before", check_fields=False)
    @classmethod
    def _name_stands_for_its_defaults(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class TrainSettings(FirstStageSettings):
    method: Method = Residual()

    def first_stage(self) -> FirstStageSettings:
        return FirstStageSettings(**{key: getattr(self, key) for key in FirstStageSettings.model_fields})
