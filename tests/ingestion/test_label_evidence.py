"""No record of cultures is not a record of no cultures."""

import pandas as pd

from sepsislib.ingestion import labels
from sepsislib.ingestion.events import join_events
from sepsislib.ingestion.pipeline import SourceReader
from tests.ingestion.helpers import CASES_DIRECTORY


def test_a_hospital_with_no_cultures_is_labeled_only_by_a_rule_that_needs_none():
    tables = {path.stem: pd.read_csv(path) for path in (CASES_DIRECTORY / "hospital_without_drugs").glob("*.csv")}
    tables["medications"] = pd.concat([tables["medications"], tables["medications"].assign(stay_id="B")])
    tables["cultures"] = pd.DataFrame({"stay_id": ["A"], "time": "2024-03-01 13:00", "specimen": "Blood"})
    events = join_events(SourceReader(tables).read_events())
    assert labels.find_onsets(events, labels.RULES["challenge"])["not_labelled"].tolist() == ["", "no culture records"]
    assert labels.find_onsets(events, labels.RULES["antibiotics"])["onset_hour"].tolist() == [13, 13]
