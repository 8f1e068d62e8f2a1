import numpy as np
import pytest

from ucde.marginals import Normal
from ucde.posterior import Posterior
from ucde.problems.build import build_problem


class Stated(Posterior):
    """A belief given by formulas of the variables, each returning one array per unknown."""

    kind = "stated"

    def __init__(self, source, mean, std=lambda t, *_: 0 * t + 1e-3):
        self.problem, self.mean, self.std = build_problem(source), mean, std

    def marginals(self, points):
        mean, std = (np.atleast_2d(formula(*points.T)).T for formula in (self.mean, self.std))
        return Normal(mean, std + 0 * mean)

    def state(self):
        raise NotImplementedError

    @classmethod
    def from_state(cls, problem, state):
        raise NotImplementedError


@pytest.fixture
def stated():
    return Stated
