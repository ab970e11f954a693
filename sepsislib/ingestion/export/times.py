"""Parse a time column to hours: since the Unix epoch for dates, and otherwise since ICU admission."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from sepsislib.core.errors import InputError
from sepsislib.ingestion.export import cells, names
from sepsislib.ingestion.export.cells import MISSING, Column
from sepsislib.ingestion.export.mapping import Mapping

ELAPSED, NAIVE, ZONED = "hours of the stay", "times with no zone", "times with a zone"
EPSILON_HOURS = 1e-6  # in hours. A clock hour includes its start, whereas an hour of the stay includes its end.
DAY_OR_MONTH_FIRST = r"^(\d{1,2})[/.-](\d{1,2})[/.-](\d{4}|\d{2})\b,?"
DUMMY_DATE = r"(?:(?:1899-12-3[01]|1900-01-01)[ T])"  # Excel and SQL Server store a time of day on these dates
TIME_OF_DAY = "(?i)^" + DUMMY_DATE + r"?(\d{1,2}):(\d\d)(?::(\d\d)(?:\.\d+)?)?\s*(?:([ap])\.?m\.?)?$"
ZONE = r"(?i)^(.*(?:\d:\d\d|T\d{4})[\d:.]*(?:\s*[ap]m)?)\s*(z|utc|gmt|(?:utc|gmt)?[+-]\d\d(?::?\d\d)?)$"
# Text that can only be a duration: it has days or a sign, is past 24:00, or follows ISO 8601.
DURATION = r"^\s*(-?\d+ days?\b|(-\d+|2[5-9]|[3-9]\d|\d{3,}):\d\d|24:(0[1-9]|[1-5]\d)|-?P(\d+D)?T?\d)"
INTERVAL = r"^(?:(-?\d+) days?,?)?\s*(?:([-+]?)(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?)?$"  # as in Postgres and pandas
# Databases store an empty date as 1900-01-01 or earlier, and an open end in the year 9999. In epoch hours.
MIN_DATE, MAX_DATE = (np.datetime64(date, "h").astype(float) for date in ("1900-01-01", "9000-01-01"))
NO_DATE_ERROR = (
    "is a time of day with no date. Add a `date` column, or name yours in the --mapping file. "
    "If it counts from admission, add `time: {unit: h}`."
)
DATE_FORMAT_REMEDY = 'Add a line such as `date_format: "%d/%m/%Y %H:%M"` to the --mapping file.'


class ParsedTimes(NamedTuple):
    hours: np.ndarray  # in UTC if they have a zone
    kind: str
    offset: np.ndarray | None = None  # of local time from UTC
    ambiguity: np.ndarray | None = None  # the hours by which a time may be earlier, where clocks go back

    def select(self, rows: np.ndarray) -> ParsedTimes:
        return ParsedTimes(self.hours[rows], self.kind, None if self.offset is None else self.offset[rows])

    @property
    def local(self) -> np.ndarray:
        return self.hours if self.offset is None else np.round(self.hours + self.offset, 6)


def check_same_kind(first: str, second: str, first_location: str, second_location: str) -> None:
    if first != second:
        remedy = "Use the same kind of time in both."
        if ELAPSED not in (first, second):
            remedy = "Give both a zone, or set the zone of the naive times with `timezone: Europe/London` in --mapping."
        raise InputError(f"{first_location} has {first}, but {second_location} has {second}. {remedy}")


def to_epoch_hours(times: pd.Series) -> np.ndarray:
    seconds = times.to_numpy().astype("datetime64[s]")
    return np.where(np.isnat(seconds), np.nan, seconds.astype(np.int64) / 3600)


def to_timestamps(hours: np.ndarray) -> np.ndarray:
    return np.round(np.asarray(hours, float) * 3600).astype("timedelta64[s]") + np.datetime64(0, "s")


def to_stay_hours(times: np.ndarray, admitted: np.ndarray) -> np.ndarray:
    return times - admitted + EPSILON_HOURS


def get_first_text(column: Column) -> str:
    texts = (str(cell.as_py()).strip() for cell in column.cells.drop_null())
    return next((text for text in texts if text.casefold() not in MISSING), "")


def is_duration(column: Column) -> bool:
    may_be_duration = column.is_text and re.match(r"-?(\d+(:| day)|P)", get_first_text(column))
    is_text_duration = may_be_duration and cells.match_regex(column.cells, DURATION).any()
    return bool(pa.types.is_duration(column.cells.type) or is_text_duration)


def is_clock_text(column: Column) -> bool:
    """Return whether `column` holds times of day, with no date or all on a dummy date."""
    if re.match(DUMMY_DATE, get_first_text(column)):
        return bool(_factorize(column)[1].dropna().str.match(DUMMY_DATE).all())
    return bool(re.match(TIME_OF_DAY, get_first_text(column))) and not is_duration(column)


def flag_midnights(times: ParsedTimes) -> np.ndarray:
    """Flag the times that are at midnight, locally or in UTC, as a date with no time of day is."""
    return ((times.local % 24 == 0) | (times.hours % 24 == 0)) & (times.kind != ELAPSED)


def resolve_repeated_hour(times: ParsedTimes, series: np.ndarray) -> ParsedTimes:
    """Move a time to the first of two equal clock hours if its `series` is in order and a later row repeats it."""
    assert times.ambiguity is not None and times.offset is not None
    rows = pd.DataFrame({"series": series, "local": times.local})
    is_ordered = rows[times.ambiguity == 0].dropna().groupby("series")["local"].is_monotonic_increasing
    is_repeated = rows[::-1].groupby("series")["local"].cummin().groupby(rows["series"]).shift()[::-1] <= rows["local"]
    shift = times.ambiguity * (is_repeated & rows["series"].map(is_ordered).eq(True)).to_numpy()
    return ParsedTimes(times.hours - shift, ZONED, times.offset + shift)


def _parse_durations(column: Column) -> np.ndarray:
    codes, texts = _factorize(column)
    parts = texts.str.extract(INTERVAL)
    days, hour, minute, second = (parts[number].astype(float).fillna(0) for number in (0, 2, 3, 4))
    hours = 24 * days + np.where(parts[1] == "-", -1, 1) * (hour + minute / 60 + second / 3600)
    iso_hours = pd.to_timedelta(texts.where(texts.str.contains("P")), errors="coerce") / pd.Timedelta(hours=1)
    hours = hours.where(parts.notna().any(axis=1), iso_hours)
    if (invalid := (hours.isna() & texts.notna()).to_numpy()).any():
        raise InputError(column.format_error(invalid[codes], "is not a duration. Use 0 days 01:30:00.", quote=True))
    return hours.to_numpy(float)[codes]


def _factorize(column: Column) -> tuple[np.ndarray, pd.Series]:
    codes, distinct = cells.dictionary_encode(column.cells)
    texts = pd.Series(compute.utf8_trim_whitespace(distinct.cast(pa.string())), dtype="str")
    return codes, texts.mask(texts.str.lower().isin(MISSING))


def _parse_format(texts: pd.Series, pattern: str) -> pd.Series:
    times = pd.to_datetime(texts, format=pattern, errors="coerce", utc=True)
    return pd.Series(to_epoch_hours(times.dt.tz_localize(None)), texts.index)


def _parse_utc_offset(zone: str) -> float:
    parts = re.search(r"([+-])(\d\d):?(\d\d)?", zone)
    return float(f"{parts[1]}1") * (int(parts[2]) + int(parts[3] or 0) / 60) if parts else 0.0


def _from_timestamps(times: pd.Series) -> ParsedTimes:
    if times.dt.tz is None:
        return ParsedTimes(to_epoch_hours(times), NAIVE)
    utc = to_epoch_hours(times.dt.tz_convert(None))
    return ParsedTimes(utc, ZONED, np.round(to_epoch_hours(times.dt.tz_localize(None)) - utc, 6))


def parse_time_of_day(column: Column) -> np.ndarray:
    """Parse cells such as 08:30, 8:30 pm and 0830 to hours since midnight."""
    codes, texts = _factorize(column)
    digits = texts.str.fullmatch(r"\d{1,4}", na=False)
    texts = texts.mask(digits, texts.str.zfill(4).str.replace(r"(\d\d)$", r":\1", regex=True))
    parts = texts.str.extract(TIME_OF_DAY)
    hour, minute, second = (parts[number].astype(float).to_numpy() for number in range(3))
    hour = np.where(parts[3].isna(), hour, hour % 12 + 12 * (parts[3].str.lower() == "p"))
    hours = hour + minute / 60 + np.nan_to_num(second) / 3600
    if (invalid := texts.notna().to_numpy() & ~((hours <= 24) & (minute < 60))).any():
        problem = "is not a time of day. If it counts from admission, give its unit: `time: {unit: min}` in --mapping."
        raise InputError(column.format_error(invalid[codes], problem, quote=True))
    return hours[codes]


@dataclass
class TimeParser:
    """Parses one table's times, and caches whether its dates are day-first."""

    mapping: Mapping
    day_first: bool | None = None

    def has_dates(self, column: Column) -> bool:
        if pa.types.is_timestamp(column.cells.type) or is_duration(column):
            return bool(pa.types.is_timestamp(column.cells.type))
        text = get_first_text(column)
        if re.fullmatch(cells.NUMBER, text.replace(",", ".")):
            parses = (_parse_format(pd.Series([text]), pattern).notna().all() for pattern in self._list_formats())
            return len(text) >= 6 and any(parses)
        return bool(text)

    def _list_formats(self) -> list[str]:
        """Return `date_format` with seconds, without them, and as a date alone. Zones are parsed separately."""
        full = re.sub(r"\s*(%z|%Z|Z)$", "", self.mapping.date_format or "")
        short = full.replace(":%S", "")
        formats = [full, short, short.replace(":%M", ":%M:%S"), re.sub(r"[ T:,]*%[HI].*", "", full)]
        return list(dict.fromkeys(filter(None, formats)))

    def infer_date_order(self, columns: list[Column]) -> None:
        """Set `day_first` if any of `columns` has a day after the 12th."""
        if self.day_first is not None or self.mapping.date_format:
            return
        texts = [_factorize(column)[1] for column in columns if re.match(DAY_OR_MONTH_FIRST, get_first_text(column))]
        if not texts:
            return
        dates = pd.concat(texts).str.replace(r"[ T].*", "", regex=True).drop_duplicates()
        parts = dates.str.extract(DAY_OR_MONTH_FIRST).dropna()
        first, second, third = (parts[number].astype(int) for number in range(3))
        # 24-03-01 may begin with its year, unless that would make the years change faster than the days.
        year_may_lead = (parts[2].str.len() == 2).all() and (parts[0].str.len() == 2).all()
        if (second > 12).any() and not (first > 12).any():
            self.day_first = False
        elif (first > 12).any() and not (second > 12).any():
            self.day_first = None if year_may_lead and first.nunique() <= third.nunique() else True

    def _parse_local(self, texts: pd.Series) -> pd.Series:
        hours = pd.Series(np.nan, texts.index)

        def try_format(candidates: pd.Series, pattern: str) -> None:
            unparsed = candidates[hours[candidates.index].isna() & candidates.notna()]
            if len(unparsed):
                hours[unparsed.index] = _parse_format(unparsed, pattern)

        for pattern in self._list_formats():
            try_format(texts, pattern)
        if self.day_first is not None:
            order = r"\3-\2-\1" if self.day_first else r"\3-\1-\2"
            reordered = texts.str.replace(DAY_OR_MONTH_FIRST, order, regex=True)
            reordered = reordered.str.replace(r"^(\d\d-)", r"20\1", regex=True)
            texts = texts.mask(texts.str.match(DAY_OR_MONTH_FIRST, na=False), reordered)
        year_first = texts[texts.str.match(r"\d{4}([-/.]\d{1,2}[-/.]\d|\d{4}T)", na=False)]
        for pattern in ("ISO8601", "%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p"):
            try_format(year_first, pattern)
        # As in "14 Mar 2024 08:00". A zone's name, such as EST, is ambiguous.
        has_month_name = texts.str.contains(r"(?i)\b[a-z]{3,9}\b.*\d{4}(?:.*:\d\d(?:\s*[ap]m)?)?$", na=False)
        try_format(texts[has_month_name], "mixed")
        compact = texts[hours.isna()].str.replace(r"(?i)^(\d\d?[a-z]{3}\d{4})[: ]?", r"\1 ", regex=True).str.strip()
        for pattern in ("%d%b%Y %H:%M:%S", "%d%b%Y %H:%M:%S.%f", "%d%b%Y %H:%M", "%d%b%Y"):  # SAS and Stata
            try_format(compact, pattern)
        return hours

    def _parse_text_dates(self, column: Column) -> ParsedTimes:
        codes, texts = _factorize(column)
        zoned = texts.str.match(ZONE, na=False).to_numpy()
        if zoned.any() and (naive := ~zoned & texts.notna().to_numpy()).any():
            problem = "it has no zone, but other times in this column have one. Give all of them one, or none."
            raise InputError(column.format_error(naive[codes], problem))
        local = self._parse_local(texts.str.replace(ZONE, r"\1", regex=True) if zoned.any() else texts).to_numpy()
        if (invalid := np.isnan(local) & texts.notna().to_numpy()).any():
            cell, problem = texts[invalid].iloc[0], "is not a time. Use 2024-03-01 14:00, or give `date_format`."
            if re.match(DAY_OR_MONTH_FIRST, cell) and self.day_first is None and not self.mapping.date_format:
                problem = f"could have the year, the day or the month first. {DATE_FORMAT_REMEDY}"
            elif re.match(TIME_OF_DAY, cell):
                problem = NO_DATE_ERROR
            raise InputError(column.format_error(invalid[codes], problem, quote=True))
        if not zoned.any():
            return ParsedTimes(local[codes], NAIVE)
        zones = texts.str.replace(ZONE, r"\2", regex=True)
        offset = zones.map({zone: _parse_utc_offset(zone) for zone in zones.dropna().unique()}).to_numpy(float)
        return ParsedTimes((local - offset)[codes], ZONED, offset[codes])

    def parse_dates(self, column: Column, time_of_day: np.ndarray | None = None) -> ParsedTimes:
        typed = column.cells
        if column.is_text and not self.mapping.date_format:
            try:
                typed = typed.cast(pa.timestamp("us"))  # fast path for ISO 8601
            except pa.ArrowInvalid:
                self.infer_date_order([column])
        is_timestamp = pa.types.is_timestamp(typed.type)
        times = _from_timestamps(typed.to_pandas()) if is_timestamp else self._parse_text_dates(column)
        times = times._replace(hours=np.where((times.local > MIN_DATE) & (times.local < MAX_DATE), times.hours, np.nan))
        if time_of_day is not None:
            times = times._replace(hours=times.hours - times.local % 24 + time_of_day)
        return self._localize(times) if self.mapping.timezone else times

    def _localize(self, times: ParsedTimes) -> ParsedTimes:
        timestamps = pd.Series(to_timestamps(times.hours))
        if times.kind == ZONED:
            return _from_timestamps(timestamps.dt.tz_localize("UTC").dt.tz_convert(self.mapping.timezone))
        # An ambiguous time at the end of DST resolves to the later instant, so no value is known too early.
        earlier, later = (
            _from_timestamps(
                timestamps.dt.tz_localize(self.mapping.timezone, np.full(len(timestamps), is_dst), "shift_forward")
            )
            for is_dst in (True, False)
        )
        return later._replace(ambiguity=np.nan_to_num(later.hours - earlier.hours))

    def lacks_time_of_day(self, column: Column, times: ParsedTimes) -> bool:
        short = column.is_text and len(get_first_text(column)) in range(1, 12)
        return times.kind != ELAPSED and short and not np.any(times.local % 24 > 0)

    def parse_times(self, column: Column, unit: str | None) -> ParsedTimes:
        """Parse dates, durations, or numbers in `unit` (default: hours)."""
        if column.is_text and (is_duration(column) or unit and re.match(r"\d+:\d\d", get_first_text(column))):
            return ParsedTimes(_parse_durations(column), ELAPSED)
        if self.has_dates(column):
            return self.parse_dates(column)
        if pa.types.is_duration(column.cells.type):
            return ParsedTimes((column.cells.to_pandas() / pd.Timedelta(hours=1)).to_numpy(float), ELAPSED)
        factor = names.get_factor("time", unit or "h")
        if factor is None:
            choices = ", ".join(names.get_units("time"))
            raise InputError(column.format_error(np.ones(1), f"unknown time unit. Set one of {choices} in --mapping."))
        values = cells.parse_strict(column, self.mapping.decimal, "is not a number, as the column's other times are.")
        return ParsedTimes(values if factor == 1 else np.round(values * factor, 6), ELAPSED)
