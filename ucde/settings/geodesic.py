"""Settings of `ucde geodesic`."""

from pydantic import Field

from ucde.settings.base import Settings


class GeodesicSettings(Settings):
    tolerance: float = Field(1e-8, ge=1e-12, le=1e-2)  # of a path, and of the mean against the points' spread
    seed: int = Field(0, ge=0, lt=2**63)
    members: int = Field(256, ge=32, le=8192)  # metrics that stand for an uncertain one
    adaptive: bool = True  # whether the mean's inner solves are only as precise as its current step needs
    max_iterations: int = Field(200, ge=1, le=100_000)  # of the mean's descent
