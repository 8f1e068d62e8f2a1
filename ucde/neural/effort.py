"""The budget, counted in work and not by the clock, so that a seed gives the same numbers on a busy machine."""

from dataclasses import dataclass

FLOPS_PER_SECOND = 5e10
VALUES_PER_SECOND = 4e8  # of elementwise work, which memory limits


@dataclass
class Effort:
    """In nominal seconds: about those of one modern CPU core."""

    budget: float
    spent: float = 0.0

    def spend(self, seconds: float = 0.0, flops: float = 0.0, values: float = 0.0) -> None:
        self.spent += seconds + flops / FLOPS_PER_SECOND + values / VALUES_PER_SECOND

    @property
    def left(self) -> float:
        return self.budget - self.spent
