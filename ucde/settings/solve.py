"""Settings of `ucde solve`. `None` means that the problem decides."""

from typing import Literal, Self

from pydantic import Field, model_validator

from ucde.settings.base import Settings


class SolveSettings(Settings):
    """The Gauss-Markov solver."""

    tolerance: float = Field(1e-6, ge=1e-13, lt=1)
    seed: int = Field(0, ge=0, lt=2**63)
    order: int | None = Field(None, ge=1, le=8)  # derivatives in the prior
    linearization: Literal["auto", "zeroth", "first"] = "auto"
    calibration: Literal["error", "global", "local"] = "error"
    steps: int | None = Field(None, ge=1, le=10_000_000)  # equal steps in place of adaptive ones
    scheme: Literal["filter", "runge_kutta"] = "filter"
    max_steps: int = Field(1_000_000, ge=1, le=100_000_000)

    @model_validator(mode="after")
    def _runge_kutta_is_explicit_and_of_low_order(self) -> Self:
        if self.scheme == "runge_kutta" and ((self.order or 1) > 3 or self.linearization == "first"):
            raise ValueError("scheme=runge_kutta has the orders 1, 2 and 3, and no first-order linearization")
        return self
