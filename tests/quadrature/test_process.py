import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ucde.quadrature.fitting import Fitter, average, gradient_and_information
from ucde.quadrature.kernels import LADDER, Polynomial, Wiener
from ucde.quadrature.measure import Interval, Measure, Normal
from ucde.quadrature.nodes import most_informative
from ucde.quadrature.process import Process, Sample, mismatch
from ucde.quadrature.wsabi import squared_moments

OU, MATERN32, MATERN52, _, SE = LADDER
LINE, PLANE = Measure([Interval()]), Measure([Interval(), Normal()])
UNEVEN = np.array([0, 0.1, 0.35, 0.5, 0.9, 1])
TRAPEZOID = np.convolve(np.diff(UNEVEN), [0.5, 0.5])


def on_line(x, kernel, length, values=None, measure=LINE, **options):
    values = np.sin(3 * x) if values is None else values
    return Process(Sample(measure, x[:, None], values, **options), kernel, np.array([length]))


def on_plane(kernel, lengths=(0.3, 1.0), count=12):
    x = PLANE.quantile(np.random.default_rng(0).random((count, 2)))
    return Process(Sample(PLANE, x, np.cos(3 * x[:, 0] + x[:, 1])), kernel, np.array(lengths))


def draw(kernel, length, x, rng):
    gram = kernel.value(Interval(), x[:, None], x, length)
    return np.linalg.cholesky(gram + 1e-10 * np.eye(len(x))) @ rng.standard_normal(len(x))


def test_wiener_prior_gives_the_trapezoid_rule_and_the_bridges_variance():
    process = on_line(UNEVEN, Wiener(), 1.0)
    assert process.weights == pytest.approx(TRAPEZOID, abs=1e-12)
    assert process.integral_variance == pytest.approx((np.diff(UNEVEN) ** 3).sum() / 12)


def test_ornstein_uhlenbeck_moves_from_the_trapezoid_rule_to_averaging():
    assert on_line(UNEVEN, OU, 1e3).weights == pytest.approx(TRAPEZOID, abs=1e-6)
    assert on_line(UNEVEN, OU, 1e-6).weights == pytest.approx(np.full(6, 1 / 6), abs=1e-5)
    assert 1 / 6 < on_line(UNEVEN, OU, 0.05).weights[3] < TRAPEZOID[3]


@pytest.mark.parametrize("degree", [4, 9])
def test_polynomial_kernel_at_gauss_nodes_gives_gauss_weights(degree):
    x, weights = np.polynomial.legendre.leggauss(5)
    assert on_line((x + 1) / 2, Polynomial(degree), 1.0).weights == pytest.approx(weights / 2, abs=1e-12)
    x, weights = np.polynomial.hermite_e.hermegauss(5)
    process = on_line(x, Polynomial(degree), 1.0, measure=Measure([Normal()]))
    assert process.weights == pytest.approx(weights / weights.sum(), abs=1e-12)


@pytest.mark.parametrize("kernel", LADDER, ids=lambda kernel: kernel.name)
def test_posterior_matches_a_dense_one_with_a_large_constant(kernel):
    process, large = on_plane(kernel), 1e6
    gram, z = process.prior(process.nodes, process.nodes) + large, process.prior_integral(process.nodes) + large
    weights = np.linalg.solve(gram, z)
    prior = kernel.double_integral(Interval(), 0.3) * kernel.double_integral(Normal(), 1.0) + large
    assert process.weights == pytest.approx(weights, abs=1e-6)
    assert process.integral_mean == pytest.approx(weights @ process.sample.values, abs=1e-6)
    assert process.integral_variance == pytest.approx(prior - z @ weights, rel=1e-5)


@settings(max_examples=40)
@given(count=st.integers(2, 120), decade=st.floats(-3, 3), kernel=st.sampled_from(LADDER))
def test_variance_is_positive_however_singular_the_gram_matrix(count, decade, kernel):
    assert 0 < on_line(np.linspace(0, 1, count), kernel, 10**decade).integral_variance < np.inf


def test_each_chosen_node_shrinks_the_variance_most():
    process, pool = on_plane(MATERN52), PLANE.quantile(np.random.default_rng(1).random((25, 2)))
    nodes = process.nodes

    def variance_with(x):
        sample = Sample(PLANE, np.vstack([nodes, x]), np.arange(len(nodes) + 1.0))
        return Process(sample, MATERN52, process.lengths).integral_variance

    for chosen in most_informative(process, pool, 4, pool[:0]):
        assert np.array_equal(chosen, min(pool, key=variance_with))
        nodes = np.vstack([nodes, chosen])


@pytest.mark.parametrize("kernel", [*LADDER, Wiener()], ids=lambda kernel: kernel.name)
def test_gradient_of_the_evidence_matches_differences(kernel):
    lengths, steps = np.array([0.3, 1.0]), np.exp(1e-5 * np.eye(2))
    slopes = [(on_plane(kernel, lengths * s).log_evidence - on_plane(kernel, lengths / s).log_evidence) for s in steps]
    assert gradient_and_information(on_plane(kernel))[0] == pytest.approx(np.array(slopes) / 2e-5, abs=1e-5)


@pytest.mark.parametrize("kernel", [OU, MATERN32, SE], ids=lambda kernel: kernel.name)
def test_the_evidence_finds_the_kernel_and_length_that_made_the_data(kernel):
    rng = np.random.default_rng(2)
    x = rng.random(150)
    best = Fitter(LADDER).fit(Sample(LINE, x[:, None], draw(kernel, 0.05, x, rng), nugget=1e-10))[0].process
    assert best.kernel is kernel
    assert best.lengths[0] == pytest.approx(0.05, rel=0.5)


def test_doubt_about_kernel_and_length_widens_the_variance_when_nodes_are_few():
    def spread_of_means(count):
        x = np.linspace(0.03, 0.97, count)
        modes = Fitter(LADDER).fit(Sample(LINE, x[:, None], np.exp(np.sin(5 * x))))
        return average(modes, lambda process: (process.integral_mean, 0.0), np.random.default_rng(0))[1]

    assert spread_of_means(5) > 1e-6 > 1e-10 > spread_of_means(30)


def test_mismatch_tells_a_fitting_prior_from_a_wrong_one():
    rng, held = np.random.default_rng(3), 20

    def statistic(kernel):
        x = rng.permutation(np.linspace(0, 1, 100))
        values = draw(MATERN32, 0.2, x, rng)
        fitted = Fitter([kernel]).fit(Sample(LINE, x[held:, None], values[held:]))[0].process
        return mismatch(fitted, x[:held, None], values[:held])

    fitting = [statistic(MATERN32) for _ in range(30)]
    assert abs(np.mean(fitting)) < 4
    assert np.std(fitting) == pytest.approx(np.sqrt(2 * held), rel=0.5)
    assert np.mean([statistic(OU) for _ in range(5)]) < -0.6 * held
    assert np.median([statistic(SE) for _ in range(9)]) > held


def test_mismatch_is_the_quadratic_form_less_the_count():
    process, x, values = on_plane(MATERN32), np.array([[0.2, 0.1], [0.25, 0.2], [0.8, -1]]), np.array([0.3, 0.1, 2])
    prediction = process.at(x)
    covariance, offsets = (
        process.scale * np.array([prediction.covariance(i) for i in range(3)]),
        values - prediction.mean,
    )
    assert mismatch(process, x, values) == pytest.approx(offsets @ np.linalg.solve(covariance, offsets) - 3)


@pytest.mark.parametrize("kernel", [MATERN32, SE], ids=lambda kernel: kernel.name)
def test_wsabi_moments_match_dense_sums(kernel):
    nodes, x = np.array([0.1, 0.3, 0.45, 0.6, 0.95]), (np.arange(400)[:, None] + 0.5) / 400
    process = on_line(nodes, kernel, 0.15, centred=True)
    scale, prediction = process.scale * 5 / 3, process.at(x)
    m, c = prediction.mean, scale * np.array([prediction.covariance(i) for i in range(400)])
    linearised, unexplored = (np.mean(m**2), 4 * m @ c @ m / 400**2), c.diagonal().mean()
    matched = linearised[0] + unexplored, linearised[1] + 2 * np.mean(c**2) + unexplored**2
    assert squared_moments(process, matched=False) == pytest.approx(linearised, rel=1e-3)
    assert squared_moments(process, matched=True) == pytest.approx(matched, rel=1e-3)
