"""Property: renaming any one column, status, route, specimen or qualifier changes no result silently."""

from functools import cache

import pandas as pd
import pytest

from sepsislib.core.errors import InputError
from sepsislib.ingestion import labels
from sepsislib.ingestion.pipeline import SourceReader, normalize_events
from tests.ingestion.example_export import EXAMPLE_DIRECTORY

UNKNOWN = "xyzzy"
MAPPING = {"FiO2": "fio2_setting", "Lactate": "Laktat", "Creatinine": {"unit": "umol/L"}, "duplicates": "mean"}
STAYS = ["E001", "E002", "E003", "E025", "E029", "E030", "E078"]  # cases, controls and a readmission
TERM_COLUMNS = ("status", "route", "specimen")


@cache
def load_tables():
    """Return part of the example export, with statuses, specimens and qualifiers on which the results depend."""
    tables = {path.stem: pd.read_csv(path, dtype=str) for path in sorted(EXAMPLE_DIRECTORY.glob("*.csv"))}
    people = tables["stays"].set_index("encounter_id").loc[STAYS, "mrn"]
    tables = {name: table[table.iloc[:, 0].isin([*STAYS, *people])] for name, table in tables.items()}
    labs = tables["labs"].assign(status="Final", specimen="Blood")
    platelets = labs[labs["test"] == "Platelets"].assign(result="15")
    excluded = [
        platelets.assign(status="Entered in error"),
        platelets.assign(specimen="Pleural fluid"),
        platelets.assign(test="Platelets (CSF)"),
    ]
    medications = tables["medications"].assign(status="Completed")
    medications.loc[medications["encounter_id"] == "E025", "status"] = "Cancelled"
    medications.loc[medications["encounter_id"] == "E029", "route"] = "Nebulised"
    tables["flowsheet"] = tables["flowsheet"].rename(columns={"pulse": "pulse (ECG)"})
    return tables | {"labs": pd.concat([labs, *excluded], ignore_index=True), "medications": medications}


def list_changes():
    """Yield (table, column, old text, new text). A column of None means a header."""
    for name, table in load_tables().items():
        for header in table:
            yield name, None, header, UNKNOWN
            if header in TERM_COLUMNS:
                yield from ((name, header, text, UNKNOWN) for text in table[header].unique())
        for column, texts in ((None, table.columns), ("test", table.get("test", pd.Series()).unique())):
            yield from ((name, column, text, f"{text.split('(')[0]}({UNKNOWN})") for text in texts if "(" in text)


def compute_results(tables):
    """Return the model's inputs, from which the risks follow, the labels, and the summary that commands print."""
    reader = SourceReader(tables, MAPPING)
    (batch,) = reader.read_hourly(treatments=True)
    events = normalize_events(batch.events)
    labels.check_rule_inputs(labels.RULES[reader.default_rule], labels.count_infection_events(events))
    onsets = labels.find_onsets(events, labels.RULES[reader.default_rule])
    variables = {*events.table["variable"], *batch.stays.values.dropna(axis=1, how="all")}
    return batch.stays.values, onsets.assign(first_stay=events.stays["first_stay"]), variables, reader.format_summary()


@pytest.fixture(scope="module")
def expected():
    results = compute_results(load_tables())
    assert results[1]["onset_hour"].dropna().index.tolist() == ["E001", "E030"]
    return results


@pytest.mark.parametrize(("name", "column", "old", "new"), list(list_changes()))
def test_unknown_word_gives_the_same_result_an_error_or_a_reported_absence(expected, name, column, old, new):
    table = load_tables()[name]
    table = table.replace({column: {old: new}}) if column else table.rename(columns={old: new})
    try:
        values, onsets, variables, summary = compute_results(load_tables() | {name: table})
    except InputError:
        return
    expected_values, expected_onsets, expected_variables, _ = expected
    lost = expected_variables - variables
    pd.testing.assert_frame_equal(*(frame.drop(columns=lost, errors="ignore") for frame in (values, expected_values)))
    if lost:
        assert column is None
        assert f"Ignored variables: {UNKNOWN}" in summary[-1]
        absent = next(line for line in summary if line.startswith("Absent variables"))
        assert all(variable in absent for variable in lost if variable in values)
    if not lost & {*labels.SOFA_VARIABLES}:
        pd.testing.assert_frame_equal(onsets, expected_onsets)
