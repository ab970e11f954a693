"""The hours in which `predict` raises no alarm, whatever the risk."""

import numpy as np

from sepsislib.cohort import Stays
from sepsislib.core.errors import InputError
from sepsislib.features import hours_since
from sepsislib.ingestion.pipeline import HourlyBatch, SourceReader
from sepsislib.metrics.treatment import flag_on_antibiotics
from sepsislib.variables import ROUTINE_VITALS

MAX_VITALS_AGE_HOURS = 24
STALE_REASON = f"no vital sign for over {MAX_VITALS_AGE_HOURS} hours"


def find_stale_hours(stays: Stays) -> np.ndarray:
    """Return a mask of the rows whose newest vital sign is over MAX_VITALS_AGE_HOURS old."""
    any_vital = stays.values[ROUTINE_VITALS].max(axis=1).to_frame()
    return hours_since(stays, any_vital).to_numpy()[:, 0] > MAX_VITALS_AGE_HOURS


class AntibioticSuppression:
    """Flag the hours in a course of antibiotics, and count them across batches."""

    def __init__(self, reader: SourceReader):
        if not reader.has_treatments:
            raise InputError(
                f"--suppress-on-antibiotics needs medications, but {reader.source_name} has none. "
                "Add a medication table (see docs/export-format.md), or omit the option."
            )
        self.hour_count = self.suppressed_hour_count = self.unrecorded_stay_count = 0

    def flag_hours(self, batch: HourlyBatch) -> np.ndarray:
        assert batch.events
        is_suppressed = flag_on_antibiotics(batch.stays, batch.metadata["patient_id"], batch.events.table)
        self.hour_count += len(is_suppressed)
        self.suppressed_hour_count += int(is_suppressed.sum())
        if "antibiotics_recorded" in batch.metadata:
            self.unrecorded_stay_count += int((~batch.metadata["antibiotics_recorded"]).sum())
        return is_suppressed

    def format_summary(self) -> str:
        summary = f"On antibiotics, so with no alarm: {self.suppressed_hour_count:,} of {self.hour_count:,} hours."
        unrecorded = f" Stays with no medication records, so never suppressed: {self.unrecorded_stay_count:,}."
        return summary + unrecorded * bool(self.unrecorded_stay_count)
