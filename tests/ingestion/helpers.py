from pathlib import Path

import numpy as np

from sepsislib.cohort import Cohort, join
from sepsislib.ingestion.outcomes import build_labeled_cohort
from sepsislib.ingestion.pipeline import SourceReader

CASES_DIRECTORY = Path(__file__).parent / "cases"  # synthetic regression inputs


def read_cohort(data, mapping=None, labels=True, onsets=None):
    """Return the cohort that `evaluate` would use or, with `labels=False`, the hours that `predict` would score."""
    reader = data if isinstance(data, SourceReader) else SourceReader(data, mapping)
    if labels:
        return build_labeled_cohort(reader, onsets).cohort
    batches = [(stays, np.zeros(len(stays.values), bool), metadata) for stays, metadata, _ in reader.read_hourly()]
    return join([Cohort(stays.values, stays.starts, label, metadata) for stays, label, metadata in batches])
