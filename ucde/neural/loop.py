"""The one loop of a first stage: fit, estimate, adapt."""

import math
from abc import ABC, abstractmethod
from typing import Generic, NamedTuple, Protocol, TypeVar

from ucde.errors import SolveError
from ucde.neural.error.base import Estimate
from ucde.neural.optimizers.descent import Training
from ucde.neural.solution import Solution

GAIN = 2.0  # by which a round must lower the error to count as progress


class Estimated(Protocol):
    @property
    def relative(self) -> float: ...


Round = TypeVar("Round", bound=Estimated)


class Trained(NamedTuple):
    solution: Solution
    estimate: Estimate

    @property
    def relative(self) -> float:
        return self.estimate.relative


class Adaptive(ABC, Generic[Round]):
    """Networks that can be fitted, have their error estimated, and be changed by what that shows."""

    patience = math.inf  # rounds in a row that may bring no progress

    @abstractmethod
    def fit(self, best: Round | None) -> Training[Round | None]:
        """None if this round gave nothing that could be estimated."""

    @abstractmethod
    def adapt(self, latest: Round, tolerance: float) -> bool:
        """Prepare the next round, or say that there can be none."""

    def run(self, tolerance: float) -> Training[Round]:
        """Residuals cannot show how errors grow, so the estimate decides whether to go again."""
        best: Round | None = None
        stale = 0
        while stale < self.patience:
            try:
                latest = yield from self.fit(best)
            except SolveError:
                if best is None:
                    raise
                break
            stale = 0 if latest and (best is None or latest.relative < best.relative / GAIN) else stale + 1
            if latest is None:
                continue
            best = latest if best is None or latest.relative < best.relative else best
            if best.relative <= tolerance or not self.adapt(latest, tolerance):
                break
        if best is None:
            raise SolveError("training did not converge to any solution; give a `guess` for each unknown")
        return best
