"""The budget, counted in work and not by the clock, so that a seed gives the same numbers on a busy machine."""

from dataclasses import dataclass

FLOPS_PER_SECOND = 5e10
VALUES_PER_SECOND = 4e8  # of elementwise work, which memory limits
GPU_SPEED = 30.0  # an assumption, not a measurement: how much more bulk work a GPU is given for the same budget


@dataclass(frozen=True)
class Cost:
    seconds: float  # of calls into torch, however small the tensors
    values: float


@dataclass
class Budget:
    """In nominal seconds: about those of one modern CPU core."""

    total: float
    speed: float = 1.0
    spent: float = 0.0

    def spend(self, seconds: float = 0.0, flops: float = 0.0, values: float = 0.0) -> None:
        self.spent += seconds + (flops / FLOPS_PER_SECOND + values / VALUES_PER_SECOND) / self.speed

    def spend_on(self, cost: Cost, times: float) -> None:
        self.spend(times * cost.seconds, values=times * cost.values)

    @property
    def left(self) -> float:
        return self.total - self.spent
