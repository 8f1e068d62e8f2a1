"""A run's curves.json: by name, (step, value) pairs."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from ucde.app.folders import CURVES, write_json
from ucde.report import Curve, Observer, Step

MAX_POINTS = 200  # of a curve; more would slow MLflow and show nothing new


class Recorder:
    """Keeps what an observer is told, since a job that fails returns no report."""

    def __init__(self) -> None:
        self.curves: dict[str, Curve] = defaultdict(list)

    def passing_to(self, observer: Observer) -> Observer:
        def observe(step: Step) -> None:
            for name, value in step.values.items():
                curve = self.curves[f"{step.stage}/{name}"]
                if curve and step.index <= curve[-1][0]:  # the stage has begun again
                    curve.clear()
                curve.append((step.index, value))
            observer(step)

        return observe


def write_curves(curves: Mapping[str, Curve], folder: Path) -> None:
    write_json({name: _thinned(curve) for name, curve in curves.items()}, folder / CURVES)


def read_curves(folder: Path) -> dict[str, Curve]:
    return json.loads((folder / CURVES).read_bytes())


def _thinned(curve: Curve) -> Curve:
    """The last finite point stays, since it shows how a run ended."""
    finite = [(step, float(value)) for step, value in curve if math.isfinite(value)]
    stride = max(math.ceil(len(finite) / MAX_POINTS), 1)
    return finite[:-1:stride] + finite[-1:]
