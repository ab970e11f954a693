"""Joining and labeling an export that has several tables."""

import shutil

import numpy as np
import pandas as pd
import pytest

from sepsislib.core.errors import InputError
from sepsislib.ingestion import labels
from sepsislib.ingestion.events import join_events
from sepsislib.ingestion.load import load_source
from sepsislib.ingestion.outcomes import build_labeled_cohort
from sepsislib.ingestion.pipeline import SourceReader
from sepsislib.ingestion.simulate import simulate_events
from tests.ingestion.example_export import EXAMPLE_DIRECTORY, STAY_COUNT, build_example_tables
from tests.ingestion.helpers import read_cohort

NAN, DAY = np.nan, "2024-03-01"
MAPPING = EXAMPLE_DIRECTORY / "mapping.yaml"


def build_tables(**extra_tables):
    """Return one person's two stays, a month apart, with three hourly heart rates each."""
    times = [f"2024-{month}-01 {hour}:30" for month in ("03", "04") for hour in (10, 11, 12)]
    stays = {"stay_id": ["b", "a"], "mrn": 7, "admitted": [f"{DAY} 10:00", "2024-04-01 10:00"]}
    chart = {"stay_id": [*"bbbaaa"], "time": times, "HR": 80}
    return {name: pd.DataFrame(table) for name, table in {"stays": stays, "chart": chart, **extra_tables}.items()}


def test_the_shipped_example_matches_its_generator():
    for name, table in build_example_tables().items():
        assert (EXAMPLE_DIRECTORY / name).read_text() == table.to_csv(index=False, lineterminator="\n")


def test_example_onsets_match_those_of_its_source_events():
    rule = labels.RULES["challenge"]
    actual = labels.find_onsets(join_events(SourceReader(EXAMPLE_DIRECTORY, MAPPING).read_events()), rule)[
        "onset_hour"
    ].to_numpy()
    events = simulate_events(STAY_COUNT)
    for name, step in (("MAP", 1), ("Bilirubin_total", 0.1), ("Creatinine", 0.1 / 88.42)):  # as the export rounds them
        rounded = (events.select(name)["value"].astype(float) / step).round() * step
        events.table.loc[rounded.index, "value"] = rounded.astype(np.float32)
    expected = labels.find_onsets(events, rule)["onset_hour"].to_numpy()
    assert np.isfinite(expected).sum() > 10
    np.testing.assert_array_equal(actual, expected)


def test_rows_keyed_by_person_join_the_right_stay_at_their_result_time():
    labs = {
        "mrn": [7, 7, 7, 8],
        "collected": [f"{DAY} 10:10", "2024-04-01 07:00", "2024-03-15 10:00", f"{DAY} 10:10"],
        "resulted": [f"{DAY} 12:05", "2024-04-01 08:00", "2024-03-15 11:00", f"{DAY} 10:10"],
        "Lactate": [2, 3, 4, 5],
    }
    tables = build_tables(labs=labs, people={"mrn": [7], "dob": "1954-03-01", "sex": "F"})
    tables["stays"]["discharged"] = [f"{DAY} 13:00", None]
    actual = read_cohort(reader := SourceReader(tables), labels=False)
    assert actual.patients[["patient_id", "first_stay"]].to_numpy().tolist() == [["a", False], ["b", True]]
    np.testing.assert_array_equal(actual.values["Lactate"], [3, NAN, NAN, NAN, NAN, 2])
    assert actual.values[["Age", "Gender"]].round().drop_duplicates().to_numpy().tolist() == [[70, 0]]
    assert (reader.report.excluded_rows["person with no stay"], reader.report.excluded_values.total()) == (1, 1)


def test_a_person_has_one_stay_in_the_cohort_and_a_risk_for_every_stay():
    stays = pd.read_csv(EXAMPLE_DIRECTORY / "stays.csv", index_col="encounter_id")
    cohort = build_labeled_cohort(SourceReader(EXAMPLE_DIRECTORY, MAPPING)).cohort
    assert set(cohort.patients["patient_id"]) == set(stays.sort_values("icu_in").drop_duplicates("mrn").index)
    assert len(cohort) < len(read_cohort(EXAMPLE_DIRECTORY, MAPPING, labels=False)) == len(stays)


@pytest.mark.parametrize(
    ("extra_tables", "message"),
    [
        ({"labs": {"stay_id": ["xa", "xb"], "time": f"{DAY} 10:30", "WBC": 9}}, "table of stays does not have this id"),
        ({"labs": {"encounter_id": ["b"], "time": f"{DAY} 10:30", "WBC": 9}}, "different kinds of id"),
        ({"labs": {"stay_id": ["b"], "hour": 1, "WBC": 9}}, "has hours of the stay"),
        ({"labs": {"stay_id": ["b"], "time": f"{DAY} 10:30Z", "WBC": 9}}, "has times with a zone"),
        ({"more": {"stay_id": ["b"], "admitted": "2024-02-01 10:00"}}, "another row gives this stay a different one"),
        ({"labs": {"stay_id": ["b"], "taken_on": f"{DAY} 10:30", "WBC": 9}}, "no hour, ICULOS or time column"),
        ({"labs": {"stay_id": ["b"], "time": f"{DAY} 10:30", "what": "WBC", "value": 9}}, "`variable: "),
    ],
)
def test_tables_that_do_not_join_are_rejected(extra_tables, message):
    with pytest.raises(InputError, match=message):
        read_cohort(build_tables(**extra_tables), labels=False)


def test_each_table_can_have_its_own_mapping():
    tables = build_tables(labs={"case": ["b"], "when": "01/03/2024 11:10", "code": "x1", "value": 88.42})
    lab_mapping = {"patient_id": "case", "time": "when", "variable": "code", "date_format": "%d/%m/%Y %H:%M"}
    mapping = {"Creatinine": {"column": "x1", "unit": "umol/L"}, "tables": {"labs": lab_mapping}}
    np.testing.assert_array_equal(read_cohort(tables, mapping, labels=False).values["Creatinine"][3:], [NAN, 1, NAN])


def test_doses_and_orders_become_courses():
    times = pd.Timestamp(f"{DAY} 11:00") + pd.to_timedelta([0, 8, 16, 100, 1, 2, 0, 0], unit="h")
    drugs = ["Cefepime 2 g"] * 4 + ["Lokalomycin", "Lidocaine with epinephrine", "Noradrenaline", "Vancomycin"]
    medications = {"stay_id": "b", "start": times, "drug": drugs, "route": ["IV"] * 4 + ["PO", "SC", "IV", "IV"]}
    medications |= {"stop": times + pd.to_timedelta([0, 0, 0, 0, 60, 0, 2, 0], unit="h"), "rate": 0.2}
    medications |= {"unit": "mcg/kg/min", "status": ["given"] * 7 + ["cancelled"]}
    reader = SourceReader(build_tables(medications=medications), {"Antibiotic": "Lokalomycin"})
    table = join_events(reader.read_events()).table.query("variable != 'HR'").round({"hour": 2, "value": 2})
    actual = {name: rows[["hour", "value"]].to_numpy().round(2).tolist() for name, rows in table.groupby("variable")}
    assert actual == {
        "Norepinephrine": [[1, 0.2], [2, 0.2]],
        "Antibiotic": [[1, 1], [2, 0], [101, 1]],
        "Antibiotic_continued": [[9, 1], [17, 1], [26, 0], [38, 0]],
    }
    assert reader.default_rule == "antibiotics"  # as there are no cultures


def test_microbiology_is_classified_as_a_culture_table():
    drugs = {"stay_id": ["b"], "time": f"{DAY} 11:00", "drug": "Cefepime"}
    micro = {"stay_id": ["b"], "time": f"{DAY} 11:00", "specimen": "Blood", "test": "Culture", "result": "No growth"}
    events = join_events(SourceReader(build_tables(drugs=drugs, microbiology=micro)).read_events())
    assert events.select("Culture")["value"].tolist() == [1]
    with pytest.raises(InputError, match="has no specimen column"):
        SourceReader(build_tables(drugs=drugs, cultures={"stay_id": ["b"], "time": f"{DAY} 11:00", "what": "Blood"}))


def test_a_workbooks_sheets_are_tables(tmp_path):
    with pd.ExcelWriter(tmp_path / "export.xlsx") as workbook:
        for name, table in build_tables(notes={"About": ["Exported in March"]}).items():
            table.to_excel(workbook, sheet_name=name, index=False)
    assert (
        read_cohort(tmp_path / "export.xlsx", labels=False).digest == read_cohort(build_tables(), labels=False).digest
    )


def test_run_mapping_and_onsets_apply_only_to_their_source(tmp_path):
    data = shutil.copytree(EXAMPLE_DIRECTORY, tmp_path / "data")
    (tmp_path / "onsets.csv").write_text("patient_id,onset\nE002,20\n")
    other = tmp_path / "other.csv"
    pd.DataFrame({"patient_id": "x", "hour": range(1, 13), "HR": 80, "Creatinine": 1, "onset": 11}).to_csv(other)
    source = load_source(str(data), MAPPING, tmp_path / "onsets.csv")
    assert source.cohort.patients["patient_id"][source.cohort.septic].tolist() == ["E002"]
    assert source.has_events and len(source.events.select("Culture")) and not source.shareable
    assert load_source(str(other)).cohort.values["Creatinine"].max() == 1
    assert load_source("simulated").cohort.septic.sum() > 100
