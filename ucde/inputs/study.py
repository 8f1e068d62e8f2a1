"""A problem's `data`, read into measurements and the experiments that they belong to."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ucde.errors import InputError
from ucde.inputs.measurements import Measurements
from ucde.marginals import Array
from ucde.problems.build import build_problem
from ucde.problems.data import DataSource
from ucde.problems.dates import Dates
from ucde.problems.priors import Prior, declared_name, is_coefficient
from ucde.problems.problem import Problem
from ucde.problems.tables import EMPTY, Cells, Wanted, blamed_on_file, read_cells, read_text

MAX_EXPERIMENTS = 200
CENSORED = r"^\s*(<=|>=|[<>≤≥])"
SIDES = {"<": -1, "<=": -1, "≤": -1, ">": 1, ">=": 1, "≥": 1}
END_SLACK = 1e-6  # of the range: an end such as 2*pi is rounded in a file
FEWEST_FOR_NOISE = 4


@dataclass(frozen=True)
class Study:
    """Without `by` it has one experiment, whose label is empty."""

    problem: Problem
    experiments: dict[str, Problem]  # by label, each with the values that its columns give
    measurements: Measurements

    @cached_property
    def names(self) -> list[list[str]]:
        """What each experiment's uncertain parameters are called among those of all."""
        each = self.problem.data.each if self.problem.data else ()
        return [
            [f"{name}[{label}]" if declared_name(name) in each else name for name in self.problem.priors]
            for label in self.experiments
        ]

    @cached_property
    def priors(self) -> dict[str, Prior]:
        by_parameter = zip(zip(*self.names), self.problem.priors.values())
        return {name: prior for names, prior in by_parameter for name in names}

    @cached_property
    def columns(self) -> Array:
        """The places of `names` among `priors`, as (experiments, parameters)."""
        places = {name: place for place, name in enumerate(self.priors)}
        return np.array([[places[name] for name in names] for names in self.names])


def read_study(problem: Problem) -> Study | None:
    if (data := problem.data) is None:
        return None
    if not problem.priors:
        raise InputError(
            "data: no parameter is uncertain, so there is nothing to infer; "
            "give one a prior, as in `k: {mean: 1, std: 0.2}`, or remove `data`"
        )
    dates = None if data.dates is None else Dates.of(data.dates, "data.dates")
    with blamed_on_file(data.file):
        cells, headings = _chosen_cells(problem, data)
        labels = _labels(cells.table, data.by)
        table, signs = _numbers(problem, data, cells, headings, dates)
        is_measured = table[list(signs)].notna().any(axis=1)
        order = list(dict.fromkeys(labels[is_measured]))
        if len(order) > MAX_EXPERIMENTS:
            raise InputError(f"{data.by} has {len(order):,} values; the limit is {MAX_EXPERIMENTS} experiments")
        measurements = _measurements(problem, data, table, signs, labels.map({n: i for i, n in enumerate(order)}))
        settings = {label: _settings(data, table[labels == label], label) for label in order}
        study = Study(problem, {label: with_values(problem, own) for label, own in settings.items()}, measurements)
        _require_enough(study, data)
    return study


def label_of(text: object) -> str:
    """The same for 2, 2.0 and ` 2 `."""
    return re.sub(r"^(-?\d+)[.,]0*$", r"\1", " ".join(str(text).split()))


def _chosen_cells(problem: Problem, data: DataSource) -> tuple[Cells, dict[str, str]]:
    """The rows that `rows` keeps, and the heading of each of our names that the file has."""
    headings = {name: name for name in problem.variables} | dict(data.columns)
    sought = [] if data.columns.keys() & data.names else list(data.names)
    sought += [] if data.columns else data.settable
    required = list(dict.fromkeys([*headings.values(), *data.rows, *([data.by] if data.by else [])]))
    own_deviations = [noise.column for noise in data.noise if noise.column]
    optional = [name for name in dict.fromkeys([*sought, *own_deviations]) if name not in required]
    remedy = "name the columns to read, as in `columns: {t: Time}`"
    text = read_text(data.file) if data.text is None else data.text
    cells = read_cells(text, Wanted(required, optional, bool(data.columns), list(problem.priors), remedy))
    table = cells.table
    headings |= {name: name for name in sought if name in table and name not in headings.values()}
    for heading, values in data.rows.items():
        present, wanted = table[heading].map(label_of), list(map(label_of, values))
        if missing := [value for value in wanted or [""] if value not in set(present)]:
            known = ", ".join(present.unique())
            raise InputError(f"no row has {heading} = {missing[0]!r}; under `rows`, choose from {known:.120}")
        table = table[present.isin(wanted)]
    given = table[[heading for name, heading in headings.items() if name not in problem.variables]]
    is_remark = given.map(_is_empty).all(axis=1) & ~table[headings[problem.variables[0]]].str.contains(r"^\s*[-+.]?\d")
    if is_remark.all() or headings.keys().isdisjoint(data.names):
        raise _no_measurement(data)
    return Cells(table[~is_remark], cells.delimiter), headings


def _is_empty(cell: str) -> bool:
    return cell.strip().lower() in EMPTY


def _no_measurement(data: DataSource) -> InputError:
    return InputError(f"it holds no measurement; add a column for one of {', '.join(data.names):.200}")


def _labels(table: pd.DataFrame, by: str | None) -> pd.Series:
    if by is None:
        return pd.Series("", table.index)
    labels = table[by].map(label_of)
    if (labels == "").any():
        raise InputError(f"line {(labels == '').idxmax()}: the cell for {by!r} is empty; fill it in on every row")
    return labels


def _numbers(
    problem: Problem, data: DataSource, cells: Cells, headings: dict[str, str], dates: Dates | None
) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """By our names, with `name±` for a row's own deviation. And the `<` or `>` before each measured value."""
    text, signs, columns = cells.table, {}, dict(headings)
    for name, noise in zip(data.names, data.noise):
        if name not in headings:
            continue
        signs[name] = text[headings[name]].str.extract(CENSORED, expand=False)
        if signs[name].notna().any():
            limits = text[headings[name]].str.replace(CENSORED + r"(?=\s*[-+−.,]*\d)", "", regex=True)
            text = text.assign(**{headings[name]: limits})
        if noise.column and noise.column not in text:
            raise InputError(f"there is no column {noise.column!r}, which `noise` names; add or rename one")
        columns |= {f"{name}±": noise.column} if noise.column else {}
    used = Cells(text[list(dict.fromkeys(columns.values()))], cells.delimiter)
    numbers = used.numbers([headings[name] for name in problem.variables], dates)
    return pd.DataFrame({name: numbers[heading] for name, heading in columns.items()}), signs


def _measurements(
    problem: Problem, data: DataSource, table: pd.DataFrame, signs: dict[str, pd.Series], experiments: pd.Series
) -> Measurements:
    parts = [_measured(data, table, name, sign) for name, sign in signs.items()]
    found = pd.concat(parts).sort_index(kind="stable")
    if found.empty:
        raise _no_measurement(data)
    points, rows = np.unique(_positions(problem, table.loc[found.index]), axis=0, return_inverse=True)
    columns = {str(name): column.to_numpy() for name, column in found.items()}
    owners = experiments[found.index].to_numpy(int)
    return Measurements.of(points, rows, **columns, experiments=owners, lines=found.index.to_numpy())


def _measured(data: DataSource, table: pd.DataFrame, name: str, signs: pd.Series) -> pd.DataFrame:
    """One name's measurements by line, each of which its noise could have made."""
    unknown, values = data.names.index(name), table[name].dropna()
    noise, sides = data.noise[unknown], signs[values.index].map(SIDES).fillna(0).astype(int)
    deviations = table[f"{name}±"][values.index] if noise.column else np.nan * values
    if noise.is_count:  # at most 5 is below 6
        values = values - sides * ~signs[values.index].isin(["<", ">"])
    faults = {
        "which log-normal noise cannot make; write a value below a limit as `<0.1`, or leave the cell empty": (
            (values <= 0) & (noise.distribution == "lognormal")
        ),
        "which is not a count; correct it, or choose another `noise`": (
            ((values < (sides < 0)) | (values % 1 != 0)) & noise.is_count
        ),
        f"with no positive deviation under {noise.column!r}; give it one": ~(deviations > 0) & bool(noise.column),
    }
    for cause, is_faulty in faults.items():
        if is_faulty.any():
            raise InputError(f"line {is_faulty.idxmax()} has {name} = {table.at[is_faulty.idxmax(), name]:g}, {cause}")
    return pd.DataFrame({"unknowns": unknown, "values": values, "sides": sides, "deviations": deviations})


def _positions(problem: Problem, table: pd.DataFrame) -> Array:
    positions, (low, high) = table[list(problem.variables)].to_numpy(float), np.transpose(problem.extent)
    slack = END_SLACK * (high - low)
    for entry, axis in np.argwhere((positions < low - slack) | (positions > high + slack))[:1]:
        raise InputError(
            f"line {table.index[entry]} has {problem.variables[axis]} = {positions[entry, axis]:g}, "
            f"outside [{low[axis]:g}, {high[axis]:g}]; widen `domain` or remove the row"
        )
    positions = np.clip(positions, low, high)
    for entry in np.flatnonzero(~problem.contains(positions))[:1]:
        raise InputError(f"line {table.index[entry]} is outside the shape; move or remove the row")
    return positions


def _settings(data: DataSource, table: pd.DataFrame, label: str) -> dict[str, float]:
    """The fixed parameters that one experiment's rows give. One row is enough, as with a dose."""
    settings, where = {}, f" for {data.by} {label}" if data.by else ""
    for name in (name for name in data.settable if name in table):
        values = table[name].dropna().drop_duplicates()
        if values.empty:
            raise InputError(f"no row gives {name}{where}; fill in one")
        if len(values) > 1:
            raise InputError(
                f"lines {values.index[0]} and {values.index[1]} give {name} different values{where}; it is fixed "
                "within an experiment, so tell those apart with `by`, or choose one with `rows`"
            )
        settings[name] = float(values.iloc[0])
    return settings


def with_values(problem: Problem, values: dict[str, float]) -> Problem:
    if not values:
        return problem
    own = build_problem({**problem.source, "parameters": {**problem.source["parameters"], **values}})
    if (own.priors, own.domain) != (problem.priors, problem.domain):
        raise InputError(f"a prior or the domain depends on {', '.join(values)}, which a column gives; use a number")
    return own


def _require_enough(study: Study, data: DataSource) -> None:
    found = study.measurements
    scalars = sum(not is_coefficient(name) for name in study.priors)
    for unknown in found.unsure(study.problem):
        exact = np.count_nonzero(found.sides[found.by_name[unknown]] == 0)
        if exact < FEWEST_FOR_NOISE or len(found.values) < scalars + FEWEST_FOR_NOISE - 1:
            raise InputError(
                f"there are too few measurements of {data.names[unknown]} to infer their noise; "
                "give its size under `data.noise`"
            )
