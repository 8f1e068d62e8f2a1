import numpy as np
import pytest

import ucde


@pytest.fixture(scope="session")
def sphere():
    metric = [[1, 0], [0, "sin(theta)^2"]]
    return ucde.geodesic({"coordinates": ["theta", "phi"], "metric": metric, "periodic": {"phi": "2*pi"}})


@pytest.fixture(scope="session")
def half_plane_source():
    return {"coordinates": ["x", "y"], "metric": [["1/y^2", 0], [0, "1/y^2"]]}


@pytest.fixture(scope="session")
def half_plane(half_plane_source):
    return ucde.geodesic(half_plane_source)


@pytest.fixture(scope="session")
def embedded():
    def embed(points):
        theta, phi = np.moveaxis(np.asarray(points), -1, 0)
        return np.stack([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)], axis=-1)

    return embed
