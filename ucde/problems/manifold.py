"""A manifold's problem file: coordinates, a metric, and the paths and the mean that are wanted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from ucde.errors import InputError
from ucde.problems import fields
from ucde.problems.parser import parse
from ucde.problems.priors import Prior
from ucde.problems.scope import Scope
from ucde.problems.symbols import Term, parameter_symbol, variable_symbol
from ucde.problems.tables import read_table

KEYS = ("coordinates", "metric", "parameters", "periodic", "points", "paths", "mean")
MAX_COORDINATES, MAX_COMPONENTS, MAX_POINTS, MAX_AVERAGED, MAX_PATHS = 12, 40, 1_000_000, 5_000, 1_000


@dataclass(frozen=True)
class Learned:
    """A blend of `components` local inverse covariances, each known up to a factor of mean 1 and deviation `std`."""

    components: int
    std: float


@dataclass(frozen=True)
class Wanted:
    """A path to an `end`, or else along a `velocity`."""

    start: np.ndarray
    end: np.ndarray | None
    velocity: np.ndarray | None


@dataclass(frozen=True)
class Chart:
    """In the metric, coordinate i is the unknown i of a path."""

    coordinates: tuple[str, ...]
    metric: sympy.ImmutableMatrix | Learned
    parameters: dict[str, float]
    priors: dict[str, Prior]
    periods: np.ndarray  # zero where a coordinate has none
    points: np.ndarray
    paths: tuple[Wanted, ...]
    wants_mean: bool


def coordinate_symbols(count: int, derivative: int = 0) -> list[sympy.Symbol]:
    return [Term(i, (derivative,)).symbol for i in range(count)]


def build_chart(source: Mapping[str, Any]) -> Chart:
    fields.check_keys(source, KEYS, ("coordinates", "metric"), "the manifold")
    names = fields.read_list(source["coordinates"], "coordinates")
    if len(names) > MAX_COORDINATES:
        raise InputError(f"coordinates: there are {len(names)}, and the limit is {MAX_COORDINATES}")
    parameters = fields.read_parameters(source.get("parameters"))
    fields.check_names([*names, *parameters.scope.parameters])
    constants, values, priors = parameters.scope, dict(parameters.values), dict(parameters.priors)
    points = _read_points(source.get("points"), names, constants)
    if isinstance(source["metric"], Mapping) or source["metric"] == "learned":
        metric = _read_learned({} if source["metric"] == "learned" else source["metric"], points, names)
    else:
        metric = _read_matrix(source["metric"], Scope(names, (), constants.parameters), values, priors)
    periodic = fields.read_mapping(source.get("periodic"), "periodic", "{phi: 2*pi}")
    fields.check_keys(periodic, names, (), "periodic")
    if periodic and isinstance(metric, Learned):
        raise InputError("periodic: a learned metric is not periodic; remove it, or write the metric as a matrix")
    periods = [abs(fields.read_number(periodic.get(name, 0), f"periodic.{name}", constants)) for name in names]
    entries = source.get("paths")
    entries = [entries] if isinstance(entries, Mapping) else fields.read_list(entries, "paths")
    if len(entries) > MAX_PATHS:
        raise InputError(f"paths: there are {len(entries):,}, and the limit is {MAX_PATHS:,}")
    paths = tuple(_read_path(entry, f"path {i + 1}", names, constants) for i, entry in enumerate(entries))
    wants_mean = source.get("mean", len(points) > 0 and not paths)
    if wants_mean not in (True, False, "true", "false"):
        raise InputError("mean: expected true or false; the points to average go under `points`")
    if (wants_mean := wants_mean in (True, "true")) and not 0 < len(points) <= MAX_AVERAGED:
        raise InputError(f"mean: it takes 1 to {MAX_AVERAGED:,} `points`, and there are {len(points):,}")
    return Chart(tuple(names), metric, values, priors, np.array(periods), points, paths, wants_mean)


def read_point(entry: Any, where: str, names: Any, scope: Scope = fields.NO_NAMES) -> np.ndarray:
    if isinstance(entry, Mapping):
        fields.check_keys(entry, names, names, where)
        entry = [entry[name] for name in names]
    entry = fields.read_list(entry.tolist() if isinstance(entry, np.ndarray) else entry, where)
    if len(entry) != len(names):
        raise InputError(f"{where}: expected [{', '.join(names)}], received {entry!r:.60}")
    return np.array([fields.read_number(value, where, scope) for value in entry])


def _read_points(entry: Any, names: list[str], scope: Scope) -> np.ndarray:
    if isinstance(entry, Mapping):
        fields.check_keys(entry, ("file",), ("file",), "points")
        points = read_table(str(entry["file"]), names, ignore_others=True)[names].to_numpy(float)
    elif isinstance(entry, np.ndarray) and entry.shape[1:] == (len(names),) and np.isfinite(entry).all():
        points = entry.astype(float)
    else:
        rows = list(entry) if isinstance(entry, np.ndarray) else fields.read_list(entry, "points")
        points = np.array([read_point(row, f"point {i + 1}", names, scope) for i, row in enumerate(rows)])
    if len(points) > MAX_POINTS:
        raise InputError(f"points: there are {len(points):,}, and the limit is {MAX_POINTS:,}")
    return points.reshape(-1, len(names))


def _read_learned(entry: Mapping[str, Any], points: np.ndarray, names: list[str]) -> Learned:
    fields.check_keys(entry, ("components", "std"), (), "metric")
    most = min(len(np.unique(points, axis=0)) // (len(names) + 2), MAX_COMPONENTS)
    if not most:
        raise InputError(
            f"metric: to learn it, give at least {len(names) + 2} different `points`, as {{file: NAME.csv}}"
        )
    if not (spans := np.ptp(points, axis=0)).all():
        raise InputError(f"points: {names[spans.argmin()]} is the same in all of them; remove that coordinate")
    components = fields.read_number(entry.get("components", min(max(most // 3, 1), 8)), "metric.components")
    if components not in range(1, most + 1):
        raise InputError(f"metric.components: expected a whole number from 1 to {most} for these points")
    if (std := fields.read_number(entry.get("std", 0), "metric.std")) < 0:
        raise InputError("metric.std: it must not be negative")
    return Learned(int(components), std)


def _read_matrix(entry: Any, scope: Scope, values: dict[str, float], priors: dict[str, Prior]) -> sympy.ImmutableMatrix:
    """An entry `{mean, std}` is mean + std · z, and adds its standard normal z to the parameters."""
    size = len(scope.variables)
    rows = [fields.read_list(row, "metric") for row in fields.read_list(entry, "metric")]
    if [len(row) for row in rows] != [size] * size:
        raise InputError(f"metric: expected {size} rows of {size} entries; put an entry that holds a comma in quotes")
    matrix = sympy.zeros(size, size)
    for i, j in np.ndindex(size, size):
        cell, where = rows[i][j], f"metric, row {i + 1}, column {j + 1}"
        if not isinstance(cell, Mapping):
            matrix[i, j] = parse(cell, scope, where)
            continue
        fields.check_keys(cell, ("mean", "std"), ("mean", "std"), where)
        name = f"metric[{min(i, j) + 1},{max(i, j) + 1}]"
        values[name], priors[name] = 0.0, Prior("normal", 0.0, 1.0)
        symbol = parameter_symbol(list(values).index(name))
        matrix[i, j] = parse(cell["mean"], scope, where) + parse(cell["std"], scope, where) * symbol
    for i, j in zip(*np.triu_indices(size, 1)):
        if matrix[i, j] != matrix[j, i] and sympy.expand(matrix[i, j] - matrix[j, i]) != 0:
            raise InputError(f"metric: row {i + 1}, column {j + 1} differs from its mirror image; write both alike")
    return sympy.ImmutableMatrix(matrix).xreplace(
        dict(zip(map(variable_symbol, range(size)), coordinate_symbols(size)))
    )


def _read_path(entry: Any, where: str, names: list[str], scope: Scope) -> Wanted:
    entry = fields.read_mapping(entry, where, "{from: [0, 1], to: [2, 1]}")
    fields.check_keys(entry, ("from", "to", "velocity"), (), where)
    if "from" not in entry or ("to" in entry) == ("velocity" in entry):
        raise InputError(f"{where}: give `from`, and one of `to` and `velocity`")
    read = {key: read_point(value, f"{where}, `{key}`", names, scope) for key, value in entry.items()}
    return Wanted(read["from"], read.get("to"), read.get("velocity"))
