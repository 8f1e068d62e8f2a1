"""A problem's `tables`. Their values join its source, so that a saved run needs no file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ucde.errors import InputError, suggestion
from ucde.problems.fields import check_keys, check_names, read_list, read_mapping
from ucde.problems.interpolation import SMOOTHNESS, Table

KEYS = ("file", "values", "of", "columns", "between", "dates")
EXAMPLE = "{file: weather.csv, of: [t]}"
MAX_ARGUMENTS = 2
MAX_ROWS = 1_000_000


def with_table_values(source: Mapping[str, Any]) -> dict[str, Any]:
    """Each table's `file` replaced by the `values` in it."""
    entries = _entries(source.get("tables"))
    if not entries:
        return dict(source)
    return {**source, "tables": {name: _with_values(name, entry) for name, entry in entries.items()}}


def read_tables(entry: Any) -> dict[str, Table]:
    """Of a source that holds their values."""
    return {name: _table(name, table) for name, table in _entries(entry).items()}


def _entries(entry: Any) -> dict[str, dict[str, Any]]:
    entries = {}
    for name, value in read_mapping(entry, "tables", f"{{T_out: {EXAMPLE}}}").items():
        where = f"tables.{name}"
        table = dict(read_mapping(value, where, EXAMPLE))
        check_keys(table, KEYS, ("of",), where)
        table["of"] = read_list(table["of"], f"{where}.of")
        check_names([name, *table["of"]])
        if len(table["of"]) > MAX_ARGUMENTS:
            raise InputError(f"{where}.of: a table has one or two arguments, not {len(table['of'])}")
        if (table.get("file") is None) == (table.get("values") is None):
            raise InputError(f"{where}: give either `file` or `values`")
        table["between"] = str(table.get("between") or "linear")
        if table["between"] not in SMOOTHNESS:
            raise InputError(f"{where}.between: {table['between']!r:.40}; {suggestion(table['between'], SMOOTHNESS)}")
        entries[name] = table
    return entries


def _with_values(name: str, entry: dict[str, Any]) -> dict[str, Any]:
    if entry.get("file") is None:
        return entry
    from ucde.problems.dates import Dates
    from ucde.problems.tables import read_table

    where, names = f"tables.{name}", [*entry["of"], name]
    renamed = read_mapping(entry.get("columns"), f"{where}.columns", "{t: Time}")
    check_keys(renamed, names, (), f"{where}.columns")
    headings = [str(renamed.get(each, each)) for each in names]
    if len(set(headings)) < len(headings):
        raise InputError(f"{where}.columns: two names share a heading; give each its own")
    dates = None if entry.get("dates") is None else Dates.of(entry["dates"], f"{where}.dates")
    rows = read_table(str(entry["file"]), headings, ignore_others=True, dates=dates).drop_duplicates()
    if (is_repeated := rows.duplicated(headings[:-1])).any():
        line = is_repeated.idxmax()
        place = ", ".join(
            f"{argument} = {rows.at[line, heading]:.10g}" for argument, heading in zip(entry["of"], headings)
        )
        raise InputError(f"{entry['file']}: line {line} gives {name} a second value at {place}; keep one")
    values = {each: rows[heading].tolist() for each, heading in zip(names, headings)}
    return {"of": entry["of"], "between": entry["between"], "values": values}


def _table(name: str, entry: dict[str, Any]) -> Table:
    where, arguments = f"tables.{name}", entry["of"]
    *positions, values = _columns(entry["values"], [*arguments, name], f"{where}.values")
    knots, places = zip(*(np.unique(column, return_inverse=True) for column in positions))
    shape = tuple(map(len, knots))
    if min(shape) < 2:
        raise InputError(f"{where}: it needs at least two values of {arguments[np.argmin(shape)]}; add a row")
    filled, counts = np.unique(np.ravel_multi_index(places, shape), return_counts=True)

    def place(flat: np.intp) -> str:
        indices = np.unravel_index(flat, shape)
        return ", ".join(f"{each} = {axis[index]:.10g}" for each, axis, index in zip(arguments, knots, indices))

    if counts.max() > 1:
        raise InputError(f"{where}: {place(filled[counts.argmax()])} is given twice; keep one")
    if len(filled) < np.prod(shape):
        missing = np.append(filled != np.arange(len(filled)), True).argmax()
        raise InputError(f"{where}: there is no row for {place(missing)}; the rows must fill a grid")
    grid = np.empty(shape)
    grid[places] = values
    return Table.through(name, dict(zip(arguments, knots)), grid, entry["between"])


def _columns(entry: Any, names: list[str], where: str) -> np.ndarray:
    values = read_mapping(entry, where, f"{{{names[0]}: [0, 1], {names[-1]}: [5, 7]}}")
    check_keys(values, names, names, where)
    try:
        columns = np.array([values[name] for name in names], float)
    except (TypeError, ValueError):
        columns = np.empty(0)
    if columns.ndim != 2 or not np.isfinite(columns).all():
        raise InputError(f"{where}: expected lists of finite numbers, all of one length")
    if columns.shape[1] > MAX_ROWS:
        raise InputError(f"{where}: the table is too large; the limit is {MAX_ROWS:,} rows")
    return columns
