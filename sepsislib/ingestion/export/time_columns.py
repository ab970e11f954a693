"""Select the columns that give a row's time, from a table's first chunk, and read them in every chunk."""

import numpy as np
import pandas as pd

from sepsislib.core.errors import InputError
from sepsislib.ingestion.export import cells, names, times
from sepsislib.ingestion.export.cells import Column
from sepsislib.ingestion.export.files import Chunk
from sepsislib.ingestion.export.layout import Layout
from sepsislib.ingestion.export.times import ParsedTimes, TimeParser


def _is_hour_of_day(stay: np.ndarray, hour: np.ndarray) -> bool:
    """Return whether each stay's `hour` advances modulo 24, and at least one stay passes midnight."""
    step = np.diff(hour)[stay[1:] == stay[:-1]]
    return bool(np.all(hour <= 24) and (step < -12).any() and np.all(step % 24 <= 6) and (step > 0).any())


def _compute_span(stay: np.ndarray, hours: np.ndarray) -> float:
    by_stay = pd.Series(hours).groupby(stay)
    return float((by_stay.max() - by_stay.min()).max())


class RowTimeReader:
    def __init__(self, layout: Layout, parser: TimeParser, chunk: Chunk, stay: np.ndarray):
        self.layout, self.parser = layout, parser
        self.role = next(name for name in ("ICULOS", "hour", "time", "date", "known") if name in layout)
        self.joined_to_date: str | None = None  # "hours" or "clock", if `role` holds a time of day
        self.unit: str | None = None
        if self.role in ("hour", "time"):
            self._select_role(chunk, stay)
        column = layout.get_column(chunk, self.role)
        self.header = column.header
        # A later chunk may hold only durations under 24 hours, which look like times of day.
        self.unit = "h" if times.is_duration(column) else None
        if not self.joined_to_date and times.is_clock_text(column) and not layout.get_unit(self.role):
            raise InputError(column.format_error(np.ones(1), times.NO_DATE_ERROR, quote=True))
        numeric = not self.joined_to_date and not times.is_duration(column) and not parser.has_dates(column)
        self.is_unit_assumed = numeric and self.role not in ("ICULOS", "hour") and not layout.get_unit(self.role)
        self.has_non_hour_unit = numeric and names.get_factor("time", layout.get_unit(self.role) or "h") != 1
        if self.is_unit_assumed and column.is_text and (padded := cells.match_regex(column.cells, r"^0\d{3}$")).any():
            problem = "looks like a time of day. Add a `date` column, or name yours in the --mapping file."
            raise InputError(column.format_error(padded, problem, quote=True))

    def _is_time_of_day(self, column: Column) -> bool:
        if times.is_clock_text(column):
            return True
        has_unit = self.layout.get_unit("time") not in (None, "hhmm")
        if self.parser.has_dates(column) or times.is_duration(column) or has_unit:
            return False
        padded = column.is_text and cells.match_regex(column.cells, r"^0\d{3}$").any()
        return bool(padded or np.any(cells.parse_numbers(column, None).values >= 100))

    def _select_role(self, chunk: Chunk, stay: np.ndarray) -> None:
        """Prefer elapsed hours, unless a date column shows that they are hours of the day."""
        layout, initial_role = self.layout, self.role
        column = layout.get_column(chunk, initial_role)
        is_clock = self._is_time_of_day(column) if initial_role == "time" else times.is_clock_text(column)
        if is_clock and "date" in layout:
            self.joined_to_date = "clock"
        if self.joined_to_date or self.parser.has_dates(column) or times.is_duration(column):
            return
        hour = self.parser.parse_times(column, layout.get_unit(initial_role)).hours
        if np.any((hour > 24) | (hour < 0)) or layout.is_mapped(initial_role) and not layout.is_mapped("date"):
            return
        timestamp = self._find_timestamp(chunk)
        if timestamp is None:
            if not layout.is_long and _is_hour_of_day(stay, hour):
                problem = "it holds hours of the day. Add a `date` column, or give hours since ICU admission."
                raise InputError(column.format_error(np.diff(hour, prepend=hour[0]) < 0, problem))
            return
        role, join_mode, local = timestamp
        if not _compute_span(stay, local) and not layout.is_mapped("date"):  # it may be the time of admission
            return
        if not np.any(local % 24 > 0):  # dates alone: a later date with an earlier hour shows an hour of the day
            if _compute_span(stay, local - hour) >= 24 or layout.is_mapped("date"):
                self.joined_to_date = "hours"
            return
        is_local_hour = np.all((np.floor(local % 24) == np.floor(hour)) | np.isnan(local + hour))
        if is_local_hour or _compute_span(stay, local - hour) > 2:
            self.role, self.joined_to_date = role, join_mode

    def _find_timestamp(self, chunk: Chunk) -> tuple[str, str | None, np.ndarray] | None:
        """Return (role, join mode, local hours) of a date given by the other columns, if there is one."""
        layout = self.layout
        role = "time" if self.role == "hour" and "time" in layout else "date"
        if role not in layout:
            return None
        column = layout.get_column(chunk, role)
        join_mode = "clock" if role == "time" and "date" in layout and self._is_time_of_day(column) else None
        if not join_mode and (not self.parser.has_dates(column) or times.is_clock_text(column)):
            return None
        return role, join_mode, self._read_role(chunk, role, join_mode).local

    def _read_role(self, chunk: Chunk, role: str, join_mode: str | None) -> ParsedTimes:
        column = self.layout.get_column(chunk, role)
        if join_mode == "clock":
            time_of_day = times.parse_time_of_day(column)
        else:
            parsed = self.parser.parse_times(column, self.layout.get_unit(role) or self.unit)
            if not join_mode:
                return parsed
            time_of_day = parsed.hours
        return self.parser.parse_dates(self.layout.get_column(chunk, "date"), time_of_day)

    def __call__(self, chunk: Chunk) -> ParsedTimes:
        return self._read_role(chunk, self.role, self.joined_to_date)
