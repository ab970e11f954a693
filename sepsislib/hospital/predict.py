"""`sepsis predict`: hourly risks, computed in batches of patients."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from tqdm import tqdm

from sepsislib.cohort import Stays
from sepsislib.core.errors import InputError
from sepsislib.hospital import latest
from sepsislib.hospital.model_inputs import ModelInputReader, add_extra_inputs
from sepsislib.hospital.suppression import STALE_REASON, AntibioticSuppression, find_stale_hours
from sepsislib.ingestion.export import cells
from sepsislib.ingestion.export.discovery import Data
from sepsislib.ingestion.export.mapping import MappingSource
from sepsislib.ingestion.output_files import open_challenge_results, open_result_file
from sepsislib.ingestion.pipeline import HourlyBatch, SourceReader
from sepsislib.metrics.alarms import find_episode_starts
from sepsislib.models.feature_groups import build_empty_stay
from sepsislib.models.serialization import SHIPPED_MODEL_DIRECTORY, Model, load_model, resolve_model

# One core is reserved for the reader, which is the bottleneck beyond two scoring threads.
SCORING_THREADS = 2 if (os.cpu_count() or 1) > 2 else 1
HOURS_PER_CHUNK = 68_000  # just under two tree inference blocks

Scorer = Callable[[Stays], pd.DataFrame]


class PredictOptions(NamedTuple):
    explain: bool = False
    threshold: float | None = None
    latest: bool = False
    as_of: Any = None
    suppress_on_antibiotics: bool = False


def _compute_hour_starts(metadata: pd.DataFrame, hour: np.ndarray) -> pd.Series:
    """Return each hour's start. With a time zone, return local time and offset as text, since offsets may differ."""
    start = metadata["admitted"].dt.as_unit("us") + pd.to_timedelta(hour - 1, unit="h")
    if "utc_offset" not in metadata or metadata["utc_offset"].isna().all():
        return start
    minutes = (metadata["utc_offset"] * 60).round().astype(int)
    suffixes = {m: f"{'-' if m < 0 else '+'}{abs(m) // 60:02}:{abs(m) % 60:02}" for m in minutes.unique()}
    local_times = pa.array(start + pd.to_timedelta(minutes, unit="m")).cast(pa.timestamp("s")).cast(pa.string())
    return pd.Series(local_times, dtype="str") + minutes.map(suffixes)


def _read_batches(reader: ModelInputReader, options: PredictOptions) -> Iterator[HourlyBatch]:
    as_of = None if options.as_of is None else latest.parse_as_of(reader, options.as_of)
    for full_batch in reader.read_hourly(treatments=options.suppress_on_antibiotics):
        batch = latest.truncate_batch(reader, full_batch, as_of) if as_of else full_batch
        if batch and as_of:  # resampled from the events known by then
            batch = add_extra_inputs(batch, reader.extra_inputs)
        if batch and len((batch := reader.exclude_children(batch)).metadata):
            yield batch


def _build_scorer(model: Model, explain: bool) -> Scorer:
    """Return a function from stays to a table of hourly `risk` and, if `explain`, `reasons`."""
    if not explain:
        return lambda stays: pd.DataFrame({"risk": model.predict_risk(stays)})
    from sepsislib.models.explanations import PathExplainer

    explainer = PathExplainer(model.ensemble, build_empty_stay())
    return lambda stays: pd.DataFrame({"risk": model.predict_risk(stays), "reasons": explainer(stays)})


def _score_batches(batches: Iterator[HourlyBatch], scorer: Scorer) -> Iterator[tuple[HourlyBatch, pd.DataFrame]]:
    """Score each batch in a thread pool while the previous batch is written and the next is read."""
    pool, pending = ThreadPoolExecutor(SCORING_THREADS), deque[tuple[HourlyBatch, Iterator[pd.DataFrame]]]()

    def pop_result() -> tuple[HourlyBatch, pd.DataFrame]:
        batch, chunks = pending.popleft()
        return batch, pd.concat(chunks, ignore_index=True)

    try:
        for batch in batches:
            pending.append((batch, pool.map(scorer, (chunk for _, chunk in batch.stays.batches(HOURS_PER_CHUNK)))))
            if len(pending) > 1:
                yield pop_result()
        if pending:
            yield pop_result()
    finally:
        pool.shutdown(cancel_futures=True)


def _build_hourly_table(
    batch: HourlyBatch, scores: pd.DataFrame, threshold: float, on_antibiotics: np.ndarray | None
) -> pd.DataFrame:
    stays, is_stale = batch.stays, find_stale_hours(batch.stays)
    alarm = (scores["risk"].to_numpy() >= threshold) & ~is_stale
    if on_antibiotics is not None:
        alarm &= ~on_antibiotics
    metadata = (
        batch.metadata.filter(["patient_id", "admitted", "utc_offset"]).take(stays.patient).reset_index(drop=True)
    )
    columns = {
        "patient_id": metadata["patient_id"],
        "hour": stays.hour,
        "risk": scores["risk"],
        "alarm": alarm.astype(int),
        "alert": find_episode_starts(stays, alarm).astype(int),  # type: ignore[arg-type]  # reads no labels
    }
    if "admitted" in metadata:
        columns["hour_start"] = _compute_hour_starts(metadata, stays.hour)
    if on_antibiotics is not None:
        columns["on_antibiotics"] = on_antibiotics.astype(int)
    if "reasons" in scores:
        columns["reasons"] = scores["reasons"].mask(is_stale, STALE_REASON)
    return pd.DataFrame(columns)


def _generate_predictions(reader: ModelInputReader, model: Model, options: PredictOptions) -> Iterator[pd.DataFrame]:
    if options.threshold is not None and not 0 <= options.threshold <= 1:
        raise InputError(f"--threshold {options.threshold} is out of range. Pass a risk between 0 and 1.")
    if options.as_of is not None and not options.latest:
        raise InputError(f'--as-of "{options.as_of}" requires --latest. Add --latest or omit --as-of.')
    threshold, table = model.threshold if options.threshold is None else options.threshold, None
    suppression = AntibioticSuppression(reader) if options.suppress_on_antibiotics else None
    with tqdm(unit=" patients", disable=None, delay=1) as progress:
        for batch, scores in _score_batches(_read_batches(reader, options), _build_scorer(model, options.explain)):
            on_antibiotics = suppression.flag_hours(batch) if suppression else None
            table = _build_hourly_table(batch, scores, threshold, on_antibiotics)
            if options.latest:  # after scoring all hours, since alert suppression depends on earlier hours
                table = latest.select_last_rows(table, reader, batch)
            yield table
            progress.update(len(batch.stays))
    if suppression:
        reader.report.notes.append(suppression.format_summary())
    if table is None:  # all stays were excluded, and are counted in the ingestion report
        columns = {"patient_id": "", "hour": 0, "risk": 0.0, "alarm": 0, "alert": 0}
        yield pd.DataFrame(columns | ({"data_age_hours": 0.0, "last_alert_hour": 0} if options.latest else {}), [0])[:0]


def _restore_original_ids(table: pd.DataFrame, reader: SourceReader, data: Data) -> pd.Series:
    """Return `patient_id` with the values and type of an input DataFrame, so that the result joins to it."""
    if not isinstance(data, pd.DataFrame) or not reader.export:
        return table["patient_id"]
    frame = data.reset_index(drop=not any(data.index.names), allow_duplicates=True)
    original_ids = frame.iloc[:, reader.export.layouts[0].get_fields("stay_id")[0].position].drop_duplicates().dropna()
    return table["patient_id"].map(
        {cells.normalize_id(cells.format_cell(stay_id)): stay_id for stay_id in original_ids}
    )


def predict(
    data: Data,
    model: Model | str | Path | None = None,
    mapping: MappingSource = None,
    explain: bool = False,
    threshold: float | None = None,
    note: Callable[[str], None] = print,
    latest: bool = False,
    as_of: Any = None,
    suppress_on_antibiotics: bool = False,
) -> pd.DataFrame:
    """Return one row per patient-hour: patient_id, hour, risk, alarm, alert. `model` defaults to the shipped model.

    An alert is an alarm that is not suppressed: each alert suppresses alarms for the next six hours.
    If `latest`, return only each stay's last row, or its row at the time `as_of`, with the age of its data.
    If `suppress_on_antibiotics`, an hour in a course of antibiotics has no alarm, and `on_antibiotics` marks it.
    """
    model = resolve_model(model)
    reader = ModelInputReader(data, mapping, model.extra_inputs)
    options = PredictOptions(explain, threshold, latest, as_of, suppress_on_antibiotics)
    table = pd.concat(_generate_predictions(reader, model, options), ignore_index=True)
    for line in reader.format_summary():
        note(line)
    if "hour_start" in table and table["hour_start"].dtype == "str":
        has_mixed_offsets = table["hour_start"].str[-6:].nunique() > 1
        table["hour_start"] = pd.to_datetime(table["hour_start"], format="ISO8601", utc=has_mixed_offsets)
    return table.assign(patient_id=_restore_original_ids(table, reader, data))


def predict_to_files(
    data: Path,
    out: Path | None,
    challenge_directory: Path | None,
    model: Path | None,
    mapping: MappingSource,
    options: PredictOptions,
    note: Callable[[str], None],
) -> None:
    """Write `out` and `challenge_directory` only after the whole input has been read and validated."""
    if challenge_directory and options.latest:
        raise InputError("--challenge-format needs every hour, so it conflicts with --latest. Omit one of them.")
    loaded_model = load_model(model)
    reader = ModelInputReader(data, mapping, loaded_model.extra_inputs)
    inputs = [*reader.inputs, model or SHIPPED_MODEL_DIRECTORY]
    with ExitStack() as stack:
        writers = [stack.enter_context(open_result_file(out, inputs))] if out else []
        if challenge_directory:
            writers.append(stack.enter_context(open_challenge_results(challenge_directory, inputs)))
        for table in _generate_predictions(reader, loaded_model, options):
            for write in writers:
                write(table)
    for line in reader.format_summary():
        note(line)
