"""Settings of `ucde integrate`. `None` means that the data decide, or that the feature is off."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from ucde.settings.base import Settings

MOST_NODES = 2000  # a Gaussian process costs the cube of this
MOST_DRAWS = 10_000_000

KernelName = Literal["auto", "wiener", "ou", "matern32", "matern52", "matern92", "se", "polynomial"]


class IntegrateSettings(Settings):
    rule: Literal["bq", "wsabi", "mc"] = "bq"
    kernel: KernelName = "auto"
    budget: int = Field(100, ge=2, le=MOST_DRAWS)  # evaluations, resumed ones included
    tolerance: PositiveFloat | None = None  # stop once the deviation is this share of the mean
    absolute_tolerance: PositiveFloat | None = None  # or once it is this small
    length_scale: float | None = Field(None, ge=1e-6, le=1e3)  # in widths of an interval, or deviations of a normal
    degree: int = Field(7, ge=1, le=40)  # of the polynomial kernel
    form: Literal["linearised", "moment_matched"] = "linearised"  # of wsabi
    proposal: dict[str, Any] | None = None  # where mc draws, by variable: [low, high] or {mean, std}
    resume: str | None = None  # a CSV file of evaluations already made
    seed: int = Field(0, ge=0, lt=2**63)

    @model_validator(mode="after")
    def _options_suit_the_rule(self) -> Self:
        if self.rule != "mc" and self.budget > MOST_NODES:
            raise ValueError(f"budget: rule={self.rule} takes at most {MOST_NODES} evaluations; use rule=mc for more")
        if self.rule != "mc" and self.proposal is not None:
            raise ValueError("proposal: only Monte Carlo draws from one; set rule=mc or leave it out")
        return self
