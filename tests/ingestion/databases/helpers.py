import gzip
from pathlib import Path

import numpy as np
import pandas as pd

from sepsislib.ingestion.databases import find_database
from sepsislib.ingestion.events import Events, drop_invalid_values, join_events

CASES = Path(__file__).parent / "cases"
ORGANS = ["respiration", "coagulation", "liver", "cardiovascular", "cns", "renal"]


def read_events(directory):
    return join_events(map(drop_invalid_values, find_database(directory).read(directory)))


def format_time(hour):
    """Return the timestamp of `hour` in a synthetic MIMIC stay."""
    return str(pd.Timestamp("2150-01-01") + pd.Timedelta(hours=hour))


def write_database(database, directory, compress=False, **rows):
    """Write every table of `database`, empty except for `rows`. Omitted columns are empty."""
    directory.mkdir(exist_ok=True)
    for table in database.tables:
        frame = pd.DataFrame(rows.pop(table.name.lower(), []), dtype=object).reindex(columns=list(table.columns))
        content = frame.to_csv(index=False).encode()
        (directory / f"{table.name}.csv{'.gz' * compress}").write_bytes(gzip.compress(content) if compress else content)
    assert not rows
    return directory


def get_rows(events, *variables, columns=("hour", "known", "value")):
    return [tuple(row) for row in events.select(*variables)[list(columns)].astype(float).round(3).to_numpy().tolist()]


def shift_to_reference(events, origin, hours):
    """Shift `events` so that each stay starts at mimic-code's `origin`."""
    table = events.table.assign(hour=(events.table["hour"] - events.table["stay_id"].map(origin)).round(6)).dropna()
    return Events(table, pd.DataFrame({"hours": hours}))


def count_causes(differs, causes):
    """Count the differing rows by their first matching cause."""
    row_causes = np.select(list(causes.values()), list(causes), "unexplained")
    return pd.Series(row_causes[differs]).value_counts().to_dict()


def build_mimic4_tables(**rows):
    """Build the tables of one 200-hour stay, plus `rows`."""
    ids = {"stay_id": 1, "subject_id": 1, "hadm_id": 1}
    return {
        "icustays": [
            ids
            | {
                "intime": format_time(0),
                "outtime": format_time(200),
                "first_careunit": "Medical Intensive Care Unit (MICU)",
            }
        ],
        "patients": [ids | {"gender": "F", "anchor_age": 60, "anchor_year": 2148}],
        "admissions": [ids | {"admittime": format_time(-5)}],
    } | rows
