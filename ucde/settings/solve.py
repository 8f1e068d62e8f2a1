"""Settings of `ucde solve`. `None` means that the problem decides."""

from typing import Literal

from pydantic import Field

from ucde.settings.base import Settings


class SolveSettings(Settings):
    """The Gauss-Markov solver."""

    tolerance: float = Field(1e-6, ge=1e-13, lt=1)
    seed: int = Field(0, ge=0, lt=2**63)
    order: int | None = Field(None, ge=1, le=8)  # of the prior, counted as the order of convergence
    linearization: Literal["auto", "zeroth", "first"] = "auto"
    calibration: Literal["error", "global", "local"] = "error"
    steps: int | None = Field(None, ge=1, le=10_000_000)  # equal steps in place of adaptive ones
    scheme: Literal["filter", "runge_kutta"] = "filter"
    max_steps: int = Field(1_000_000, ge=1, le=100_000_000)
