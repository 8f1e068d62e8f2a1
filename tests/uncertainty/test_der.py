import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ucde
from ucde.marginals import StudentT
from ucde.uncertainty.der import evidential_loss

POSITIVE = st.floats(0.05, 20)
POINTS = np.linspace(0.05, 2, 40)[:, None]


@given(st.floats(-9, 9), POSITIVE, POSITIVE, POSITIVE)
def test_the_loss_is_a_student_t_likelihood_and_the_regulariser(error, nu, excess, beta):
    alpha = 1 + excess
    loss = evidential_loss(*torch.tensor([error, nu, alpha, beta], dtype=torch.float64), weight=0.1)
    surprise = -stats.t.logpdf(error, 2 * alpha, scale=np.sqrt(beta * (1 + nu) / (nu * alpha)))
    assert float(loss) == pytest.approx(surprise + 0.1 * abs(error) * (2 * nu + alpha), abs=1e-10)


@pytest.mark.parametrize("noise", [1e-4, 1e-2])
def test_the_head_learns_the_noise_from_a_guess_far_too_wide(first_stage, second_stage, noise):
    def spread(**options):
        belief = second_stage("robin", "der", noise=noise, **options).marginals(POINTS)
        assert isinstance(belief, StudentT)
        return np.sqrt(np.mean(belief.std**2)) / first_stage("robin").estimate.sizes[0]

    assert spread(steps=1) > 10 * noise
    assert spread() == pytest.approx(noise, rel=0.25)


def test_the_regulariser_removes_evidence(second_stage):
    free, held = (second_stage("decay", "der", evidence_weight=weight).marginals(POINTS) for weight in (0, 1))
    assert (held.freedom < free.freedom / 2).all()


def test_it_has_no_functions_to_draw(second_stage):
    with pytest.raises(ucde.InputError, match="marginals only"):
        second_stage("decay", "der", steps=1).sample([1.0])
