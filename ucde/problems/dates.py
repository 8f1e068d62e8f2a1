"""A column of dates, as the time that has passed since an origin."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ucde.errors import InputError, suggestion
from ucde.problems.fields import check_keys, read_mapping

SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800, "year": 31_557_600}
ZONE = r":\d\d(?:\.\d+)?\s*(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$"


@dataclass(frozen=True)
class Dates:
    origin: pd.Timestamp | None  # None for the earliest date
    unit: str
    format: str | None  # for strptime

    @classmethod
    def of(cls, entry: Any, where: str) -> Self:
        dates = read_mapping(entry, where, "{origin: 2024-03-01, unit: day}")
        check_keys(dates, ("origin", "unit", "format"), ("unit",), where)
        unit = str(dates["unit"]).removesuffix("s")
        if unit not in SECONDS:
            raise InputError(f"{where}.unit: {dates['unit']!r:.40} is not a unit; {suggestion(unit, SECONDS)}")
        origin = pd.to_datetime(str(dates.get("origin")), format="ISO8601", errors="coerce")
        if dates.get("origin") is not None and pd.isna(origin):
            raise InputError(f"{where}.origin: {dates['origin']!r:.40} is not a date; write it as 2024-03-01 12:00")
        return cls(None if pd.isna(origin) else origin, unit, dates.get("format") and str(dates["format"]))

    def elapsed(self, cells: pd.Series, name: str) -> pd.Series:
        """An origin without a time zone is on the clock of the earliest date."""
        cells = cells.str.strip()
        layout, stamps = self._stamps(cells, name)
        has_zone = cells.str.contains(ZONE)
        if has_zone.any() and not has_zone.all():
            raise InputError(f"line {has_zone.idxmin()}: this date has no time zone and others do; give each one")
        origin = stamps.min() if self.origin is None else self.origin
        if origin.tz is None:
            origin = origin.tz_localize(pd.to_datetime(cells[stamps.idxmin()], format=layout).tz or "UTC")
        elif self.origin is not None and not has_zone.any():
            origin = origin.tz_localize(None).tz_localize("UTC")
        return (stamps - origin).dt.total_seconds() / SECONDS[self.unit]

    def _stamps(self, cells: pd.Series, name: str) -> tuple[str, pd.Series]:
        """The format, and the dates in UTC. Whether the day or the month comes first is never guessed."""
        try:
            readings = {
                layout: pd.to_datetime(cells, format=layout, errors="coerce", utc=True)
                for layout in ([self.format] if self.format else _formats(cells.iloc[0]))
            }
        except ValueError as error:
            raise InputError(f"dates.format: {error}") from None
        layout, stamps = max(readings.items(), key=lambda item: item[1].count())
        if stamps.isna().any():
            line = stamps.isna().idxmax()
            raise InputError(
                f"line {line}: the cell for {name!r} holds {cells[line][:40]!r}, which could not be read as a date; "
                'write it as 2024-03-01 12:00, or give the layout under `dates`, as in format: "%d/%m/%Y %H:%M"'
            )
        for other, rival in readings.items():
            if rival.notna().all() and (rival != stamps).any():
                line = (rival != stamps).idxmax()
                raise InputError(
                    f"line {line}: {cells[line]!r} could begin with the day or with the month; "
                    f'add format: "{layout}" or format: "{other}" under `dates`'
                )
        return layout, stamps


def _formats(sample: str) -> list[str]:
    with warnings.catch_warnings(action="ignore"):  # that a date allows only one order
        guesses = [guess_datetime_format(sample, dayfirst=dayfirst) for dayfirst in (True, False)]
    return ["ISO8601", *(layout for layout in guesses if layout and not layout.startswith(("%Y-", "%Y/%d", "%Y.%d")))]
