"""Read a predictions table from any model and align it with a cohort's hourly rows."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from sepsislib.cohort import Cohort, Stays
from sepsislib.core.errors import InputError
from sepsislib.hospital.census import Census
from sepsislib.hospital.timed_scores import align_timed_scores, carry_scores_forward
from sepsislib.ingestion.export import cells, names, times
from sepsislib.ingestion.export.batch import MAX_STAY_HOURS
from sepsislib.ingestion.export.discovery import Data
from sepsislib.ingestion.export.files import Chunk, Table
from sepsislib.ingestion.export.joined_tables import open_keyed_table, read_keyed_chunks
from sepsislib.ingestion.export.layout import Field, Layout
from sepsislib.ingestion.export.mapping import Mapping
from sepsislib.ingestion.export.names import NameMatch
from sepsislib.ingestion.export.time_columns import RowTimeReader
from sepsislib.ingestion.outcomes import LabeledCohort
from sepsislib.metrics.ranking import compute_auroc, compute_auroc_interval

NUMBER_REQUIREMENT = "must be a number, and an alarm 0 or 1."
COLUMN_ALIASES = {
    "risk": ("score", "probability", "prediction", "risk score"),
    "time": ("scored at", "score time", "calculated at", "prediction time", "predicted at"),
    "alert": ("alert",),
    "fold": ("fold",),  # written by `sepsis folds`, so never the score column
}
NUMBER_PATTERN = r"\W*\d[^:]*"  # permissive, so that a malformed score column is not skipped for another
PROBABILITY_HEADERS = ("risk", "probability")


@dataclass
class Scores:
    """One table's predictions, with one array element per cohort row."""

    name: str
    risk: np.ndarray  # higher is worse; an uncovered hour ranks below all others
    covered: np.ndarray
    alarm: np.ndarray | None = None  # None if the table has no alarms
    is_hourly: bool = True  # False for irregular timestamps, whose scores are carried forward
    is_probability: bool = False
    lower_is_worse: bool = False  # if True, `risk` is the negated score
    unused_row_count: int = 0  # predictions for other patients or hours
    on_census: Scores | None = None  # the same table, with one array element per census row


def _infer_layout(predictions: Data, mapping: Mapping) -> Layout:
    """Infer the columns, using only the date settings and the id and time column names of `mapping`."""
    aliases = {
        names.normalize_name(text): NameMatch(name, None, 1) for name, texts in COLUMN_ALIASES.items() for text in texts
    }
    for text, meaning in mapping.names.items():
        if meaning.name in ("stay_id", "time") and text not in names.load_spellings():
            aliases[text] = meaning._replace(rank=1)
    predictions_mapping = Mapping(aliases, date_format=mapping.date_format, timezone=mapping.timezone)
    layout = open_keyed_table(predictions, predictions_mapping, "risk", "The predictions")
    if "risk" not in layout:
        layout.candidates["risk"] = _find_score_candidates(layout)
    if len(candidates := layout.candidates["risk"]) != 1:
        hint = f" Candidates: {', '.join(field.header[:40] for field in candidates[:6])}." if candidates else ""
        raise InputError(f"{layout.table.name}: missing column `risk`.{hint} Rename the score column to `risk`.")
    if "alarm" not in layout:
        layout.rename_role("alert", "alarm")
    layout.rename_role("known", "time")  # a score is available only from the time it was recorded
    return layout


def _find_score_candidates(layout: Layout) -> list[Field]:
    """Return the unrecognized numeric columns. Vendor headers are arbitrary, so a single one is the score."""
    meanings = {header: layout.table.mapping.resolve_name(header) for header in layout.table.headers}
    candidates = [
        Field(index, header, NameMatch("risk"))
        for index, header in enumerate(layout.table.headers)
        if header.strip() and not header.startswith("Unnamed: ")
        if (meaning := meanings[header]) is None or meaning.name == "value"
    ]
    if len(candidates) < 2 or (sheet := next(layout.table.read_chunks(), None)) is None:
        return candidates
    return [f for f in candidates if re.fullmatch(NUMBER_PATTERN, times.get_first_text(layout.peek_column(sheet, f)))]


def _select_time_columns(layout: Layout, source_has_dates: bool) -> None:
    """Prefer `hour_start` to `hour`, since two exports of one stay may start at different times."""
    if not source_has_dates:
        layout.candidates.pop("hour_start", None)
    if not layout.is_timed and "hour_start" not in layout:
        raise InputError(f"{layout.table.name}: missing column `hour` or `time`. Name the timestamp column `time`.")


def _parse_numbers(layout: Layout, sheet: Chunk, name: str, decimal: str | None) -> np.ndarray:
    column = layout.get_column(sheet, name)
    decimal = cells.detect_decimal([column]) or decimal
    values = cells.parse_strict(column, decimal, NUMBER_REQUIREMENT, cells.YES_NO if name == "alarm" else None)
    is_invalid = np.isinf(values) | (name == "alarm") & ~np.isnan(values) & ~np.isin(values, [0, 1])
    if is_invalid.any():
        raise InputError(column.format_error(is_invalid, f"it {NUMBER_REQUIREMENT}"))
    return values


def _read_table(layout: Layout, is_file: bool, decimal: str | None) -> tuple[pd.DataFrame, str, bool]:
    """Return (a table of patient_id, row, risk, time and optionally alarm and hour; the time kind; is_hourly)."""
    chunks, parser, row_times = [], times.TimeParser(layout.table.mapping), None
    for sheet, ids in read_keyed_chunks(layout, "risk", is_file):
        table = pd.DataFrame({"patient_id": pd.Series(ids, dtype="str"), "row": sheet.rows})
        for name in ("risk", "alarm", *["hour"] * ("hour_start" in layout)):
            if name in layout:
                table[name] = _parse_numbers(layout, sheet, name, decimal)
        if "hour_start" in layout:
            parsed = parser.parse_dates(layout.get_column(sheet, "hour_start"))
        else:
            row_times = row_times or RowTimeReader(layout, parser, sheet, pd.factorize(ids)[0])
            parsed = row_times(sheet)
        chunks.append(table.assign(time=parsed.hours, at_midnight=parsed.local % 24 == 0))
    if not chunks:
        raise InputError(f"{layout.table.name} has no rows. Pass a table with at least one prediction.")
    table = pd.concat(chunks, ignore_index=True)
    if row_times is None:
        return table, parsed.kind, True
    has_hour_unit = row_times.role in ("hour", "ICULOS") and not row_times.has_non_hour_unit
    return table, parsed.kind, parsed.kind == times.ELAPSED and has_hour_unit and not (table["time"] % 1 > 0).any()


def _check_no_empty_cells(table: pd.DataFrame, layout: Layout) -> None:
    for name in table.columns.intersection(["time", "risk", "alarm"]):
        if len(rows := table["row"][table[name].isna()]):
            raise InputError(f"{layout.table.locate_row(int(rows.iloc[0]))}: `{name}` is empty. Fill in the cell.")


def _compute_elapsed_hours(table: pd.DataFrame, kind: str, admissions: pd.DataFrame, table_name: str) -> np.ndarray:
    if kind == times.ELAPSED:
        if table["time"].min() > MAX_STAY_HOURS:
            raise InputError(
                f"{table_name}: all times exceed {MAX_STAY_HOURS:,} hours, the maximum length of stay. If they are "
                "spreadsheet serial dates, save them as 2024-03-01 14:00."
            )
        return table["time"].to_numpy()
    if "admitted" not in admissions:
        raise InputError(f"{table_name} has timestamps, but the source has elapsed hours. Use one format for both.")
    if table["at_midnight"].all():
        raise InputError(f"{table_name} has dates with no time of day, which could leak later scores. Add the times.")
    admitted = times.to_epoch_hours(admissions["admitted"])[table["stay"]]
    elapsed = times.to_stay_hours(table["time"].to_numpy(), admitted)
    has_timezone = "utc_offset" in admissions and admissions["utc_offset"].notna().any()
    # Version 0.1 wrote time-zone-aware times as naive UTC. Accept those if the `hour` column confirms them.
    if not (has_timezone and "hour" in table and np.array_equal(np.ceil(elapsed), table["hour"])):
        times.check_same_kind(times.ZONED if has_timezone else times.NAIVE, kind, "The data", table_name)
    return elapsed


def _locate_hourly_rows(table: pd.DataFrame, stays: Stays) -> pd.DataFrame:
    """Return the predictions that match a row of `stays`, with its index as `cohort_row`."""
    stay = table["stay"].to_numpy()
    position = np.ceil(table["elapsed"].to_numpy()) - stays.hour[stays.starts[:-1]][stay]
    in_range = (position >= 0) & (position < stays.lengths[stay])
    return table[in_range].assign(cohort_row=(stays.starts[stay] + position)[in_range].astype(int))


def _align_hourly_scores(table: pd.DataFrame, cohort: Cohort, input_table: Table) -> pd.DataFrame:
    """Return one prediction per cohort row. Raise InputError for a missing or conflicting one."""
    table = _locate_hourly_rows(table, cohort)
    if table["cohort_row"].duplicated().any():
        table = table.drop_duplicates(list(table.columns.intersection(["cohort_row", "risk", "alarm"])))
        if (conflicts := table["cohort_row"].duplicated()).any():
            location = input_table.locate_row(int(table["row"][conflicts].iloc[0]))
            raise InputError(f"{location}: conflicting predictions for one patient and hour. Keep only one.")
    aligned = table.set_index("cohort_row").filter(["row", "risk", "alarm"]).reindex(range(len(cohort.label)))
    if len(missing_rows := np.flatnonzero(aligned["risk"].isna())):
        patient = cohort.patients["patient_id"].iloc[cohort.patient[missing_rows[0]]]
        raise InputError(
            f"{input_table.name}: {len(missing_rows):,} hours have no prediction. "
            f"The first is patient {patient}, hour {cohort.hour[missing_rows[0]]}. "
            "Provide every hour from hour 1, or name the column `time` for irregular timestamps."
        )
    return aligned


def _select_cohort_rows(table: pd.DataFrame, cohort: Cohort, table_name: str) -> pd.DataFrame:
    stay = pd.Index(cohort.patients["patient_id"]).get_indexer(table["patient_id"])
    if 2 * (matched_count := len(np.unique(stay[stay >= 0]))) < len(cohort):
        raise InputError(
            f"{table_name} has predictions for only {matched_count:,} of the {len(cohort):,} patients. Use the "
            "source's ICU stay ids, including leading zeros, and cover the same period."
        )
    return table.assign(stay=stay)[stay >= 0]


def _build_scores(aligned: pd.DataFrame, name: str, is_hourly: bool, lower_is_worse: bool) -> Scores:
    risk = aligned["risk"].to_numpy() * (-1 if lower_is_worse else 1)
    covered, alarm = ~np.isnan(risk), aligned["alarm"].to_numpy() == 1 if "alarm" in aligned else None
    risk = np.where(covered, risk, np.nanmin(risk) - 1)
    return Scores(name, risk, covered, alarm, is_hourly, lower_is_worse=lower_is_worse)


def _align_with_census(all_rows: pd.DataFrame, kind: str, census: Census, scores: Scores) -> Scores:
    """Unlike the cohort's hours, those of the census may have no prediction."""
    table = all_rows.assign(stay=census.get_stay_indices(all_rows["patient_id"])).query("stay >= 0")
    table["elapsed"] = _compute_elapsed_hours(table, kind, census.patients, scores.name)
    if scores.is_hourly:
        table = _locate_hourly_rows(table, census).drop_duplicates("cohort_row").set_index("cohort_row")
        aligned = table.filter(["risk", "alarm"]).reindex(range(len(census.values)))
    else:
        aligned = carry_scores_forward(table, census)
    return _build_scores(aligned, scores.name, scores.is_hourly, scores.lower_is_worse)


def read_predictions(
    labeled: LabeledCohort,
    predictions: Data,
    mapping: Mapping,
    lower_is_worse: bool = False,
    normalize_ids: Callable[[pd.Series], pd.Series] | None = None,
    census: Census | None = None,
) -> Scores:
    """Align `predictions` with the cohort. An hourly table must be complete; irregular scores are carried forward."""
    cohort, layout = labeled.cohort, _infer_layout(predictions, mapping)
    table_name, is_file = layout.table.name, isinstance(predictions, str | Path)
    _select_time_columns(layout, "admitted" in labeled.admission_times)
    all_rows, kind, is_hourly = _read_table(layout, is_file, mapping.decimal)
    if all_rows["risk"].isna().all():
        raise InputError(f"{table_name}: column {layout.get_fields('risk')[0].header} is empty. Fill in the scores.")
    if not is_hourly:  # vendors leave the score empty if unavailable, and the alarm empty if it is off
        all_rows = all_rows.dropna(subset="risk").fillna({"alarm": 0})
    _check_no_empty_cells(all_rows, layout)
    if normalize_ids:
        all_rows["patient_id"] = normalize_ids(all_rows["patient_id"])
    table = _select_cohort_rows(all_rows, cohort, table_name)
    table["elapsed"] = _compute_elapsed_hours(table, kind, labeled.admission_times, table_name)
    aligned = (_align_hourly_scores if is_hourly else align_timed_scores)(table, cohort, layout.table)
    scores = _build_scores(aligned, Path(str(predictions)).name if is_file else "The table", is_hourly, lower_is_worse)
    may_be_probability = is_hourly or names.normalize_name(layout.get_fields("risk")[0].header) in PROBABILITY_HEADERS
    is_in_unit_interval = scores.covered.all() and scores.risk.min() >= 0 and scores.risk.max() <= 1
    return replace(
        scores,
        is_probability=bool(may_be_probability and is_in_unit_interval),
        unused_row_count=len(all_rows) - aligned["row"].nunique(),
        on_census=_align_with_census(all_rows, kind, census, scores) if census else None,
    )


def check_direction(scores: Scores, cohort: Cohort) -> None:
    """Raise InputError if the score's direction contradicts `lower_is_worse`, which would invert its AUROC."""
    risk, label = scores.risk[scores.covered], cohort.label[scores.covered]
    if scores.alarm is not None:
        reference, is_inverted = "its alarms", compute_auroc(scores.alarm[scores.covered], risk) < 0.1
    else:
        reference, is_inverted = "sepsis", compute_auroc(label, risk) < 0.5
        is_inverted = (
            is_inverted and compute_auroc_interval(label, risk, cohort.patient[scores.covered])["auroc_high"] < 0.5
        )
    if is_inverted and scores.lower_is_worse:
        raise InputError(f"{scores.name}: higher values are associated with {reference}. Omit --lower-is-worse.")
    if is_inverted:
        raise InputError(
            f"{scores.name}: lower values are associated with {reference}. If a lower score means higher risk, pass "
            "this file to --lower-is-worse too. Otherwise, add an `alarm` column that is 1 for high values."
        )
