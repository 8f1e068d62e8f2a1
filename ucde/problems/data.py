"""A problem's `data`: where the measurements are, what they measure, and their noise."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ucde.errors import InputError, suggestion
from ucde.problems.fields import Parameters, check_keys, read_list, read_mapping, read_number
from ucde.problems.priors import declared_name
from ucde.problems.scope import Scope

KEYS = ("file", "text", "columns", "rows", "by", "each", "dates", "noise")
LEVELS = {"normal": "std", "lognormal": "std", "poisson": None, "negative_binomial": "dispersion"}
NOISE_KEYS = ("distribution", "std", "dispersion", "column")


@dataclass(frozen=True)
class Noise:
    distribution: str = "normal"
    level: float | None = None  # the deviation or the dispersion
    column: str | None = None  # the heading of each row's own deviation

    @property
    def is_inferred(self) -> bool:
        return self.level is None and self.column is None and LEVELS[self.distribution] is not None

    @property
    def is_count(self) -> bool:
        return LEVELS[self.distribution] != "std"


@dataclass(frozen=True)
class DataSource:
    file: str  # or what stands for it in messages
    text: str | None  # in place of the file's
    names: tuple[str, ...]  # what a column may measure: the unknowns, then the definitions
    noise: tuple[Noise, ...]  # of each of those
    settable: tuple[str, ...]  # the fixed parameters, which a column may give
    columns: Mapping[str, str]  # headings by our names
    rows: Mapping[str, list[str]]  # by heading, the values to keep
    by: str | None  # the heading that tells experiments apart
    each: tuple[str, ...]
    dates: Mapping[str, Any] | None


def with_frame_as_text(source: Mapping[str, Any]) -> Mapping[str, Any]:
    """A DataFrame becomes the text of a CSV file, so one reader serves both."""
    data = source.get("data")
    data = {"file": data} if hasattr(data, "to_csv") else data
    if not isinstance(data, Mapping):
        return source
    frame = data.get("file")
    if frame is None or not hasattr(frame, "to_csv"):
        return source if frame is None else {**source, "data": {**data, "file": str(frame)}}
    has_named_index = any(frame.index.names) and not {*frame.index.names} & {*getattr(frame, "columns", ())}
    return {**source, "data": {**data, "file": None, "text": frame.to_csv(index=has_named_index)}}


def read_data(entry: Any, scope: Scope, parameters: Parameters) -> DataSource | None:
    if entry is None:
        return None
    data = read_mapping(entry, "data", "{file: observed.csv, noise: 0.02}")
    check_keys(data, KEYS, () if data.get("text") else ("file",), "data")
    names = (*scope.unknowns, *scope.definitions)
    settable = tuple(name for name in parameters.values if name not in parameters.priors)
    columns = _read_columns(data.get("columns"), [*scope.variables, *names, *settable], parameters)
    rows = read_mapping(data.get("rows"), "data.rows", "{Subject: [2, 3]}")
    by = data.get("by")
    if isinstance(by, list | Mapping):
        raise InputError("data.by: give the heading of one column")
    return DataSource(
        file=str(data.get("file") or "data"),
        text=None if data.get("file") else str(data["text"]),
        names=names,
        noise=_read_noises(data.get("noise"), names, replace(scope, variables=(), unknowns=(), definitions={})),
        settable=settable,
        columns=columns,
        rows={columns.get(key, key): list(map(str, read_list(rows[key], f"data.rows.{key}"))) for key in rows},
        by=None if by is None else columns.get(str(by), str(by)),
        each=_read_each(data, parameters),
        dates=data.get("dates"),
    )


def _read_columns(entry: Any, names: list[str], parameters: Parameters) -> dict[str, str]:
    columns = read_mapping(entry, "data.columns", "{t: Time, C: conc}")
    for name in columns:
        if name in parameters.priors:
            raise InputError(f"data.columns: {name} is uncertain; a column can give only a fixed parameter's value")
        if name not in names:
            raise InputError(
                f"data.columns: {name!r} is no variable, unknown, definition or fixed parameter; write `our name: "
                f"the file's heading`, and {suggestion(name, names):.200}"
            )
    headings = {name: str(name if heading is None else heading) for name, heading in columns.items()}
    if len(set(headings.values())) < len(headings):
        raise InputError("data.columns: two names share a heading; give each its own")
    return headings


def _read_each(data: Mapping[str, Any], parameters: Parameters) -> tuple[str, ...]:
    each, uncertain = read_list(data.get("each"), "data.each"), dict.fromkeys(map(declared_name, parameters.priors))
    if each and data.get("by") is None:
        raise InputError("data.each: add `by`, with the heading of the column that tells the experiments apart")
    for name in map(str, each):
        if name not in uncertain:
            raise InputError(f"data.each: {name!r:.40} is no uncertain parameter; {suggestion(name, uncertain)}")
    return tuple(each)


def _read_noises(entry: Any, names: tuple[str, ...], constants: Scope) -> tuple[Noise, ...]:
    """One for all, or one for each name."""
    if not isinstance(entry, Mapping) or (entry.keys().isdisjoint(names) and not entry.keys().isdisjoint(NOISE_KEYS)):
        return (_read_noise(entry, "data.noise", constants),) * len(names)
    check_keys(entry, names, (), "data.noise")
    return tuple(_read_noise(entry.get(name), f"data.noise.{name}", constants) for name in names)


def _read_noise(entry: Any, where: str, constants: Scope) -> Noise:
    if not isinstance(entry, Mapping):
        entry = {"distribution": entry} if str(entry) in LEVELS else {"std": entry}
    distribution = str(entry.get("distribution", "normal"))
    if distribution not in LEVELS:
        raise InputError(f"{where}.distribution: {distribution!r:.40} is not known; {suggestion(distribution, LEVELS)}")
    key = LEVELS[distribution]
    check_keys(entry, ["distribution", *([key] if key else []), *["column"] * (key == "std")], (), where)
    given, column = entry.get(key), entry.get("column")
    if given in (None, "unknown"):
        return Noise(distribution, None, None if column is None else str(column))
    if column is not None:
        raise InputError(f"{where}: give either `std` or `column`")
    if (level := read_number(given, where, constants)) <= 0:
        noun = "deviation" if key == "std" else key
        raise InputError(f"{where}: a {noun} must be positive; leave it out to have it inferred")
    return Noise(distribution, level)
