"""Users' CSV files of numbers, read as people and spreadsheets save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from ucde.errors import InputError
from ucde.problems.dates import Dates

DELIMITERS = (",", ";", "\t", "|", " ")
EMPTY = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
MAX_PREAMBLE = 50  # lines above the header
UNIT = re.compile(r"\s*[(\[].*[)\]]$")
GROUPED = r"[-+]?[1-9]\d{0,2}(?:%s\d{3})+"
NUMERIC = r"\s*[-+−]?(?!\d+\.\d\d?\.\d+\s*$)[\d.,]+([eE][-+]?\d+)?\s*"  # but not a date such as 1.3.2024

Row = tuple[int, list[str]]  # a line's number and its cells


@dataclass(frozen=True)
class Wanted:
    required: list[str]
    optional: list[str]
    ignore_others: bool
    unread: list[str]
    remedy: str = "remove it"  # for a column of numbers that matches no name

    @cached_property
    def names(self) -> list[str]:
        return self.required + self.optional

    def match(self, cells: list[str]) -> list[str | None]:
        """The name that each heading, such as `t`, `t [s]` or `T`, stands for."""
        exact = set(self.names)
        headings = [cell if cell in exact else UNIT.sub("", cell) for cell in map(str.strip, cells)]
        alike = Counter(name.lower() for name in (*self.names, *self.unread))
        folded = {name.lower(): name for name in exact - set(headings) if alike[name.lower()] == 1}
        return [heading if heading in exact else folded.get(heading.lower()) for heading in headings]


def read_table(
    path: str | Path,
    required: Sequence[str] = (),
    optional: Sequence[str] = (),
    ignore_others: bool = False,
    unread: Sequence[str] = (),
    dates: Dates | None = None,
    labels: Sequence[str] = (),
) -> pd.DataFrame:
    """The named columns as floats, indexed by line number. Cells of `optional` columns may be empty, and are NaN.

    With no names, every column is read and required. Numbers that match no name are refused unless `ignore_others`.
    A heading may differ from its name in case, unless it is among `unread`, the names that mean something else.
    With `dates`, the first of the `required` columns that does not begin with a number holds dates.
    The `labels` are optional columns that stay text.
    """
    with blamed_on_file(path):
        wanted = Wanted(list(required), [*optional, *labels], ignore_others, list(unread))
        cells = read_cells(read_text(path), wanted)
        texts = {name: cells.table.pop(name) for name in labels if name in cells.table}
        return cells.numbers(list(required if wanted.names else cells.table), dates).assign(**texts)


@contextmanager
def blamed_on_file(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as `CSV UTF-8`") from None
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


def read_text(path: str | Path) -> str:
    return Path(path).read_text(encoding="utf-8-sig")


@dataclass(frozen=True)
class Cells:
    """The wanted columns as text, indexed by line number."""

    table: pd.DataFrame
    delimiter: str

    def numbers(self, required: list[str], dates: Dates | None = None) -> pd.DataFrame:
        columns = {str(name): cells for name, cells in self.table.items()}
        if dates is None:
            return _numbers(columns, required, self.delimiter)
        is_dated = (not re.fullmatch(NUMERIC, columns[name].iloc[0]) for name in required)
        dated = next(compress(required, is_dated), required[0])
        times = dates.elapsed(columns.pop(dated), dated)
        return _numbers(columns, required, self.delimiter).assign(**{dated: times})[list(self.table)]


def read_cells(text: str, wanted: Wanted) -> Cells:
    delimiter, start, header = _find_header(text, wanted)
    if not wanted.names:
        wanted = replace(wanted, required=[cell.strip() for cell in header if cell.strip()])
    rows = [(line, cells) for line, cells in _rows(text, delimiter) if line > start and cells != header]
    columns = _columns(header, wanted, rows)
    if len(rows) > 1 and _holds_units(rows[0][1], list(columns.values())):
        del rows[0]
    if not rows:
        raise InputError("there are no rows below the header")
    width = max(index for index, cell in enumerate(header) if cell.strip()) + 1
    for line, cells in rows:
        if len(cells) > width and any(map(str.strip, cells[width:])):
            raise InputError(
                f"line {line} has more cells than the header; name every column, and write decimals with a point"
            )
    lines = pd.Index([line for line, _ in rows], name="line")
    by_name = {name: [_cell(cells, index) for _, cells in rows] for name, index in columns.items()}
    return Cells(pd.DataFrame(by_name, lines, dtype=object), delimiter)


def _cell(cells: list[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


def _holds_units(cells: list[str], wanted: list[int]) -> bool:
    """A row such as `h, mg/L`. Its first wanted cell has no digit, so it is neither a date nor a mistyped number."""
    own = [_cell(cells, index) for index in wanted]
    has_number = any(re.fullmatch(NUMERIC, cell) for cell in own)
    return len(own) > 1 and not has_number and not re.search(r"\d", own[0])


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    """Without empty rows and comments."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if "".join(cells).strip() and not re.match(r"#(?!N/A|[A-Z/0]+[!?])", cells[0]):
            yield reader.line_num, cells


def _find_header(text: str, wanted: Wanted) -> tuple[str, int, list[str]]:
    """The delimiter, line and cells of the header, which may stand below a title."""
    head = "\n".join(text.split("\n", MAX_PREAMBLE + 2)[: MAX_PREAMBLE + 2])
    candidates = []
    for rank, delimiter in enumerate(DELIMITERS):
        rows = list(_rows(head, delimiter))
        for (line, cells), (_, below) in zip(rows, [*rows[1:], (0, [])]):
            numeric_below = sum(bool(re.fullmatch(NUMERIC, cell)) for cell in below)
            if wanted.names:
                matches = len(set(wanted.match(cells)) - {None})
            else:
                matches = sum(bool(re.match(r"\s*[^\W\d]", cell)) for cell in cells) * (numeric_below > 0)
                matches *= len(cells) == len(below)
            if matches and (delimiter != " " or len(cells) == len(below)):
                candidates.append(((matches, numeric_below > 0, -rank, -line), (delimiter, line, cells)))
    if not candidates:
        first = next((line.strip() for line in head.splitlines() if line.strip()), None)
        columns = ", ".join(wanted.required or wanted.optional) or "the columns of numbers"
        found = "the file is empty" if first is None else f"the file starts with {first[:60]!r}"
        raise InputError(f"no header line names {columns} ({found}); add one, or correct its spelling")
    return max(candidates)[1]


def _columns(header: list[str], wanted: Wanted, rows: list[Row]) -> dict[str, int]:
    names, found = wanted.names, {}
    for index, (cell, name) in enumerate(zip(header, wanted.match(header))):
        if name in found:
            raise InputError(f"the column {name!r} occurs twice; keep one")
        if name is not None:
            found[name] = index
        elif cell.strip() and not wanted.ignore_others and not _holds_remarks([_cell(row, index) for _, row in rows]):
            raise InputError(
                f"the column {cell.strip()!r} matches no name; "
                f"rename it to one of {', '.join(names):.200}, or {wanted.remedy}"
            )
    if missing := [name for name in wanted.required if name not in found]:
        raise InputError(
            f"there is no column {missing[0]!r} among {', '.join(map(str.strip, header))[:80]}; add or rename one"
        )
    return {name: found[name] for name in names if name in found}


def _holds_remarks(cells: list[str]) -> bool:
    """Mostly text or nothing, so that it cannot be a misspelt column of numbers."""
    filled = [cell for cell in cells if cell.strip().lower() not in EMPTY]
    return 2 * sum(bool(re.fullmatch(NUMERIC, cell.strip().lstrip("<>=≤≥"))) for cell in filled) < max(len(filled), 1)


def _numbers(columns: dict[str, pd.Series], required: list[str], delimiter: str) -> pd.DataFrame:
    try:
        table = pd.DataFrame(columns).astype(float)
        if np.isfinite(table.to_numpy()).all() and delimiter != ";":
            return table
    except ValueError:
        pass
    tidy = {name: _tidied(cells) for name, cells in columns.items()}
    decimal = _decimal_mark(pd.concat(tidy.values()), delimiter)
    return pd.DataFrame({name: _column(name, cells, decimal, name in required) for name, cells in tidy.items()})


def _tidied(cells: pd.Series) -> pd.Series:
    cells = cells.str.strip().str.replace("−", "-").str.removeprefix("'")
    return cells.str.replace(r"(?<=\d)[\s'’](?=\d{3}(?!\d))", "", regex=True)


def _decimal_mark(cells: pd.Series, delimiter: str) -> str:
    """Settled by a number that can be read only one way. 1,234 alone could be either of two numbers."""
    marked = cells[cells.str.fullmatch(r"[-+]?[\d.,]*[.,]\d*([eE][-+]?\d+)?")]
    doubtful = marked.str.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
    if len(plain := marked[~doubtful]):
        last = plain.iloc[0][max(plain.iloc[0].rfind(","), plain.iloc[0].rfind("."))]
        return last if plain.iloc[0].count(last) == 1 else ",."[last == ","]
    unclear = marked if delimiter == ";" else marked[marked.str.contains(",")]
    if len(unclear):
        raise InputError(
            f"line {unclear.index[0]}: {unclear.iloc[0]!r} could be a decimal or a number of thousands; "
            "save the file with commas between cells, points in decimals and no thousands separators"
        )
    return "."


def _column(name: str, cells: pd.Series, decimal: str, required: bool) -> pd.Series:
    group = ",."[decimal == ","]
    grouped = cells.str.fullmatch(GROUPED % re.escape(group) + rf"(?:{re.escape(decimal)}\d*)?")
    text = cells.where(~grouped, cells.str.replace(group, ""))
    valid = text.str.fullmatch(rf"[-+]?(?:\d+[{decimal}]?\d*|[{decimal}]\d+)(?:[eE][-+]?\d+)?")
    values = text.where(valid, "nan").str.replace(decimal, ".").astype(float)
    empty = cells.str.lower().isin(EMPTY)
    if (faulty := ~np.isfinite(values) & (required | ~empty)).any():
        line = faulty.idxmax()
        cause = "is empty" if not cells[line] else f"holds {cells[line][:40]!r}, which is not a finite number"
        if re.fullmatch(rf"[-+]?\d*[{group}]\d+", cells[line]):
            cause = f"holds {cells[line]!r}, while others mark decimals with {decimal!r}"
        is_date = re.match(r"\d+[-/.]\d+[-/.]\d", cells[line])
        remedy = (
            "give dates as numbers, or under a table or `data` add `dates`"
            if is_date
            else "correct it or remove the row"
        )
        raise InputError(f"line {line}: the cell for {name!r} {cause}; {remedy}")
    return values
