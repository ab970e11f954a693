"""`predict --latest`: the last row of each stay, with the age of its data."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sepsislib.core.errors import InputError
from sepsislib.ingestion.export import times
from sepsislib.ingestion.export.batch import MAX_GAP_HOURS
from sepsislib.ingestion.export.cells import Column
from sepsislib.ingestion.pipeline import HourlyBatch, SourceReader, resample_hourly
from sepsislib.variables import MEASUREMENTS


def parse_as_of(reader: SourceReader, as_of: Any) -> times.ParsedTimes:
    column = Column("--as-of", pa.array([str(as_of)]), np.zeros(1, int), str)
    try:
        parser = times.TimeParser(reader.mapping)
        timestamp = parser.parse_dates(column)
        if np.isfinite(timestamp.hours[0]) and not parser.lacks_time_of_day(column, timestamp):
            return timestamp
    except InputError:
        pass
    raise InputError(f'--as-of "{as_of}" is not a timestamp. Pass a date and a time, such as "2024-03-01 06:30".')


def _find_last_measurement_hours(batch: HourlyBatch) -> np.ndarray:
    if batch.events is not None:
        measurements, stays = batch.events.select(*MEASUREMENTS), batch.events.stays
        end_hours = np.ceil(stays["hours"].to_numpy())[stays.index.get_indexer(measurements["stay_id"])]
        last_hours = measurements[measurements["known"] <= end_hours].groupby("stay_id", observed=True)["hour"].max()
        return last_hours.set_axis(last_hours.index.astype("str")).reindex(batch.metadata["patient_id"]).to_numpy()
    hours = np.where(batch.stays.values[MEASUREMENTS].notna().any(axis=1), batch.stays.hour, np.nan)
    return np.fmax.reduceat(hours, batch.stays.starts[:-1])


def truncate_batch(reader: SourceReader, batch: HourlyBatch, as_of: times.ParsedTimes) -> HourlyBatch | None:
    """Return the stays in progress at `as_of`, ending at that hour, with only the events recorded by then."""
    if batch.events is None or "admitted" not in batch.metadata:
        raise InputError(f"--as-of requires timestamps, but {reader.source_name} has elapsed hours. Omit --as-of.")
    stays, table = batch.events.stays, batch.events.table
    has_timezone = "utc_offset" in stays and stays["utc_offset"].notna().any()
    times.check_same_kind(times.ZONED if has_timezone else times.NAIVE, as_of.kind, reader.source_name, "--as-of")
    now = pd.Series(times.to_stay_hours(as_of.hours[0], times.to_epoch_hours(stays["admitted"])), stays.index)
    table = table[table["known"].to_numpy() <= now.to_numpy()[stays.index.get_indexer(table["stay_id"])]]
    last_recorded = table[table["variable"].isin(MEASUREMENTS)].groupby("stay_id", observed=True)["known"].max()
    last_recorded = last_recorded.set_axis(last_recorded.index.astype(stays.index.dtype)).reindex(stays.index)
    # Hours are scored up to MAX_GAP_HOURS into a gap, so that `last_alert_hour` never decreases. After that, the
    # stay's row is that of its last measurement, and data_age_hours shows the gap.
    hours = np.fmin(now, last_recorded + MAX_GAP_HOURS)
    row_hour = now.mask(now > hours, last_recorded.clip(lower=times.EPSILON_HOURS))
    started = last_recorded.notna() & (np.ceil(now) >= stays.get("first_hour", 1))
    discharged = stays.get("discharge_hour", stays["hours"]) <= now
    reader.report.excluded_stays.update(
        {"nothing measured by then": int((~started).sum()), "discharged by then": int((started & discharged).sum())}
    )
    stays = stays.assign(hours=hours, now=now, row_hour=np.ceil(row_hour))[started & ~discharged]
    events = replace(batch.events, table=table[table["stay_id"].isin(stays.index)], stays=stays)
    return resample_hourly(events) if len(stays) else None


def compute_data_age(reader: SourceReader, batch: HourlyBatch) -> np.ndarray:
    """Return the hours from each stay's last measurement to the reference time.

    That is `--as-of` if given, else the export's latest timestamp, else (without dates) the stay's last hour.
    """
    now = batch.metadata.get("now", np.ceil(batch.metadata["hours"])).to_numpy()
    if "now" not in batch.metadata and reader.export and reader.export.scan_result.has_dates:
        latest_timestamp = np.nanmax(reader.export.scan_result.attributes.get_max("time"))
        now = times.to_stay_hours(latest_timestamp, times.to_epoch_hours(batch.metadata["admitted"]))
    return (now - _find_last_measurement_hours(batch)).round(2) + 0.0


def select_last_rows(hourly: pd.DataFrame, reader: SourceReader, batch: HourlyBatch) -> pd.DataFrame:
    """Return each stay's last row with `last_alert_hour`, since an alert may occur between two scheduled runs.

    With `--as-of`, only a complete hour raises an alert, because later values still change the current hour's mean.
    `alert` is then that of the newest complete hour.
    """
    stays, metadata = batch.stays, batch.metadata
    last_rows, is_alert = stays.starts[1:] - 1, hourly["alert"].to_numpy(bool)
    if "now" in metadata:
        is_alert = is_alert & (stays.hour <= metadata["now"].to_numpy()[stays.patient])
    last_alert_hour = np.fmax.reduceat(np.where(is_alert, stays.hour, np.nan), stays.starts[:-1])
    table = hourly.take(last_rows)
    if "now" in metadata:
        hours_back = (stays.hour[last_rows] - metadata["row_hour"].to_numpy(int)).clip(0, stays.lengths - 1)
        current_state = {name: table[name].to_numpy() for name in table.filter(["alarm", "on_antibiotics", "reasons"])}
        alert = (last_alert_hour == np.floor(metadata["now"].to_numpy())).astype(int)
        table = hourly.take(last_rows - hours_back).assign(**current_state, alert=alert)
    return table.assign(
        data_age_hours=compute_data_age(reader, batch), last_alert_hour=pd.array(last_alert_hour, "Int64")
    )
