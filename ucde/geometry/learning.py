"""A metric from points: moving along the cloud is cheap, and leaving it is dear."""

import numpy as np
import sympy
from scipy.cluster.vq import kmeans, vq

from ucde.geometry.metric import Metric
from ucde.marginals import Array
from ucde.problems.fields import read_prior
from ucde.problems.manifold import Chart, Learned, coordinate_symbols
from ucde.problems.priors import Prior
from ucde.problems.symbols import parameter_symbol

THINNEST = 0.1  # of a cluster's width against its length
POWER = 3
MOST_CLUSTERED = 5_000


def metric_of(chart: Chart) -> Metric:
    """Cluster r has the inverse covariance M_r and the weight (1 + |x - centre_r|²_M / 6)⁻³.

    Near its centre that is a Gaussian. Unlike one it never underflows, so the blend is smooth far from the points too.
    """
    if not isinstance(chart.metric, Learned):
        return Metric(chart.coordinates, [(sympy.S.One, chart.metric)], chart.parameters, chart.priors)
    parts, parameters, priors = [], {}, dict[str, Prior]()
    for centre, precision in clusters(chart.points, chart.metric.components):
        offsets = sympy.Matrix(coordinate_symbols(len(centre))) - sympy.Matrix(centre)
        whitened = sympy.Matrix(np.linalg.cholesky(precision / (2 * POWER)).T) * offsets
        matrix = sympy.ImmutableMatrix(precision)
        if chart.metric.std:
            matrix *= parameter_symbol(len(priors))
            name = f"scale{len(priors) + 1}"
            priors[name] = read_prior({"distribution": "lognormal", "mean": 1, "std": chart.metric.std}, "metric")
            parameters[name] = float(priors[name].from_standard(0.0))
        parts.append(((1 + whitened.dot(whitened)) ** -POWER, matrix))
    return Metric(chart.coordinates, parts, parameters, priors)


def clusters(points: Array, count: int) -> list[tuple[Array, Array]]:
    """Centres and inverse covariances, by k-means in standardised coordinates so that units do not matter.

    The metric defines the problem, so it depends neither on the run's seed nor on the order of the points.
    """
    middle, scale = points.mean(axis=0), points.std(axis=0)
    standard, rng = (points[np.lexsort(points.T)] - middle) / scale, np.random.default_rng(0)
    centres = kmeans(rng.permutation(standard)[:MOST_CLUSTERED], count, iter=10, rng=rng)[0]
    labels, found = vq(standard, centres)[0], []
    for label, centre in enumerate(centres):
        # A small or degenerate cluster borrows the nearest points.
        squares = np.where(labels == label, 0, ((standard - centre) ** 2).sum(axis=1))
        members = standard[np.argsort(squares)[: max(np.count_nonzero(labels == label), len(centre) + 2)]]
        covariance = np.atleast_2d(np.cov(members.T))
        covariance += (THINNEST**2 * np.linalg.eigvalsh(covariance)[-1] + 1e-6) * np.eye(len(centre))
        precision = np.linalg.inv(covariance) / np.outer(scale, scale)
        found.append((middle + scale * members.mean(axis=0), (precision + precision.T) / 2))
    return found
