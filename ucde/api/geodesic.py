"""`ucde.geodesic`"""

import time
from typing import Any

from ucde.geometry.manifold import Manifold
from ucde.problems.files import find_source
from ucde.problems.manifold import build_chart
from ucde.report import Observer
from ucde.settings.geodesic import GeodesicSettings


def geodesic(problem: Any, *, observer: Observer | None = None, **settings: Any) -> Manifold:
    """The manifold of a problem file, a built-in or a dict, with the paths and the mean that it asks for."""
    checked, began = GeodesicSettings.of(settings), time.perf_counter()
    manifold = Manifold(build_chart(find_source(problem, ("manifold",))), checked)
    manifold.answer(observer)
    manifold.report.metrics["time/solve"] = time.perf_counter() - began
    manifold.report.announce()
    return manifold
