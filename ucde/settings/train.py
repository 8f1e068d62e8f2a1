"""Settings of `ucde train`. `None` means that the problem decides."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt, field_serializer, field_validator, model_validator

from ucde.settings.base import Settings
from ucde.settings.methods import Method, Residual
from ucde.settings.networks import Network, Patches
from ucde.settings.targets import BUILT_IN_NETWORKS, KEY, READS_TARGET, WRITES_TARGET, Target

# ucde trains on one device in float64, with one batch of points.
NOT_FOR_TRAINER = ("accelerator", "devices", "num_nodes", "strategy", "precision", "plugins", "callbacks", "barebones")


class Transform(Settings):
    name: Literal["exp", "polynomial", "penalty"] = "exp"
    weight: PositiveFloat = 1.0  # of conditions that are met by a penalty


class Optimizer(Settings):
    name: Literal["gauss_newton", "adam", "lbfgs"] = "gauss_newton"
    epochs: int | None = Field(None, ge=1, le=100_000_000)  # in place of the tolerance and the budget
    learning_rate: PositiveFloat = 1e-2  # Adam's
    schedule: Literal["exponential", "cosine", "constant"] = "exponential"  # of that rate


class Collocation(Settings):
    points: int | None = Field(None, ge=4, le=200_000)  # per window
    adaptive: bool = True


class Trainer(Settings):
    """Arguments of Lightning's Trainer, these and any other. They apply to each descent."""

    model_config = ConfigDict(extra="allow")

    max_epochs: PositiveInt | None = None
    max_time: Any = None
    gradient_clip_val: PositiveFloat | None = None
    enable_progress_bar: bool | None = None
    profiler: Any = None

    @model_validator(mode="after")
    def _refuse_hardware(self) -> Self:
        if taken := [key for key in NOT_FOR_TRAINER if key in (self.model_extra or {})]:
            raise ValueError(f"{taken[0]} is set by ucde, which trains in float64 on the one `device`")
        return self

    def options(self) -> dict[str, Any]:
        """The module clips gradients itself, as it must under manual optimisation."""
        return {key: value for key, value in self if value is not None and key != "gradient_clip_val"}


class FirstStageSettings(Settings):
    """Everything that the first stage's result depends on, unless callbacks watch it."""

    transform: Transform = Transform()
    network: Annotated[Network, READS_TARGET, WRITES_TARGET] = Patches()
    optimizer: Optimizer = Optimizer()
    collocation: Collocation = Collocation()
    scaling: bool = True  # false leaves the transform, outputs, residuals, noise and priors in the user's own units
    tolerance: float | None = Field(None, ge=1e-13, lt=1)
    budget: PositiveFloat | None = None  # nominal seconds, counted from the work done so that runs repeat exactly
    seed: int = Field(0, ge=0, lt=2**63)
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")

    @field_validator("transform", "network", "optimizer", "method", mode="before", check_fields=False)
    @classmethod
    def _name_stands_for_its_defaults(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("network", mode="before")
    @classmethod
    def _patches_need_no_name(cls, value: Any) -> Any:
        return {"name": "patches", **value} if isinstance(value, Mapping) and KEY not in value else value

    @model_validator(mode="after")
    def _patches_need_scaling(self) -> Self:
        if not self.scaling and not self.network_target:
            raise ValueError("scaling=false needs one network on the whole domain, such as network=mlp")
        return self

    @property
    def network_target(self) -> Target | None:
        """What makes the one network on the whole domain. None for patches."""
        network: Any = self.network
        if isinstance(network, Target | Patches):
            return network if isinstance(network, Target) else None
        return Target(BUILT_IN_NETWORKS[network.name], network.model_dump(exclude={"name"}))

    @property
    def patches(self) -> Patches:
        assert isinstance(self.network, Patches)
        return self.network


class TrainSettings(FirstStageSettings):
    method: Annotated[Method, READS_TARGET, WRITES_TARGET] = Residual()
    callbacks: dict[str, Any] = {}  # by name: a Target, or in Python the callback itself
    trainer: Trainer = Trainer()
    ckpt_path: Path | None = None  # a checkpoint to resume from

    @field_validator("callbacks", mode="before")
    @classmethod
    def _callbacks_by_name(cls, value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping) or KEY in value:
            listed = value if isinstance(value, list | tuple) else [value]
            value = {str(number): item for number, item in enumerate(listed)}
        given = {name: item for name, item in value.items() if item is not None}
        for name, item in given.items():
            if isinstance(item, str | int | float) or (isinstance(item, Mapping) and KEY not in item):
                raise ValueError(f"{name!r} must be a Lightning callback, or a mapping with `{KEY}`")
        return {name: Target.of(item) if isinstance(item, Mapping) else item for name, item in given.items()}

    @field_serializer("callbacks")
    def _callbacks_as_data(self, callbacks: dict[str, Any]) -> dict[str, Any]:
        return {name: Target.of(item).state() for name, item in callbacks.items()}

    def first_stage(self) -> FirstStageSettings:
        return FirstStageSettings(**{key: getattr(self, key) for key in FirstStageSettings.model_fields})

    @property
    def is_watched(self) -> bool:
        """Whether Lightning is asked to look at single epochs."""
        return bool(self.callbacks or self.ckpt_path or self.trainer.options() or self.trainer.gradient_clip_val)

    @property
    def is_experiment(self) -> bool:
        """Whether the user chose how to train. A poor result is then a result, and is flagged and not refused."""
        return self.is_watched or (self.network, self.optimizer, self.method) != (Patches(), Optimizer(), Residual())
