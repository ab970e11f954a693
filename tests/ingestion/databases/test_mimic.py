"""The MIMIC-III and MIMIC-IV readers, on synthetic rows."""

import shutil

import pandas as pd
import pytest

from sepsislib.ingestion.databases import MIMIC3, MIMIC4, reader
from sepsislib.ingestion.labels import RULES, find_onsets
from tests.ingestion.databases.helpers import (
    CASES,
    build_mimic4_tables,
    format_time,
    get_rows,
    read_events,
    write_database,
)


def get_first_onset(directory):
    return find_onsets(read_events(directory), RULES["challenge"]).iloc[0]


def copy_case(tmp_path, case, **lines):
    """Copy the directory of `case`, and append `lines` to its tables."""
    directory = shutil.copytree(CASES / case, tmp_path / case)
    for table, line in lines.items():
        with (directory / f"{table}.csv").open("a") as file:
            file.write(f"{line}\n")
    return directory


def test_sepsis_that_began_on_the_ward_is_sepsis_on_arrival():
    onset = get_first_onset(CASES / "mimic_ward_sepsis")
    assert (onset["onset_hour"], onset["dysfunction_hour"], onset["on_arrival"]) == (-48, -46, True)


def test_count_below_the_assay_limit_is_scored():
    assert get_first_onset(CASES / "mimic_censored_lab")[["onset_hour", "sofa"]].tolist() == [48, 4]


def test_newborn_is_not_labeled(tmp_path):
    directory = copy_case(tmp_path, "mimic_censored_lab")
    (directory / "PATIENTS.csv").write_text("SUBJECT_ID,GENDER,DOB\n1,M,2149-12-31 00:00:00\n")
    onset = get_first_onset(directory)
    assert pd.isna(onset["onset_hour"])
    assert onset["not_labelled"].startswith("under 14")


@pytest.mark.parametrize("flag", ["1", "1.0", "True", "t"])
def test_error_flag_excludes_the_row_in_any_format(tmp_path, flag):
    chart_line, output_line = (
        f"1.0,220052.0,{format_time(1)},NULL,40,40.0,{flag}",
        f"1,226559,{format_time(1)},\\N,10,{flag}",
    )
    events = read_events(copy_case(tmp_path, "mimic_censored_lab", CHARTEVENTS=chart_line, OUTPUTEVENTS=output_line))
    assert (get_rows(events, "MAP", "Urine"), events.origin.left_out) == ([], {"flagged as an error": 2})


@pytest.mark.parametrize("flag", ["0", "0.0", "False", "", "NaN", "NULL"])
def test_a_row_with_no_error_is_kept(tmp_path, flag):
    events = read_events(
        copy_case(
            tmp_path, "mimic_censored_lab", CHARTEVENTS=f"1,220052,{format_time(1)},{format_time(1.5)},40,40,{flag}"
        )
    )
    assert get_rows(events, "MAP") == [(1, 1.5, 40)]


def make_chart_row(item, hour, value, stored=None, number=None):
    times = {"charttime": format_time(hour), "storetime": stored and format_time(stored)}
    return {"stay_id": 1, "itemid": item, "value": value, "valuenum": value if number is None else number, **times}


def make_lab_row(item, hour, value, sample=1, **columns):
    number = value if isinstance(value, int | float) else None
    ids = {"subject_id": 1, "specimen_id": sample, "itemid": item}
    return {**ids, "charttime": format_time(hour), "value": value, "valuenum": number, **columns}


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    infusion = {
        "stay_id": 1,
        "itemid": 221906,
        "starttime": format_time(1),
        "endtime": format_time(2.5),
        "storetime": format_time(2),
    }
    order = {"hadm_id": 1, "starttime": format_time(10.5)}
    specimen = {"subject_id": 1, "chartdate": format_time(0)}
    rows = build_mimic4_tables(
        chartevents=[
            make_chart_row(220045, 1, 80, stored=3.5),
            make_chart_row(220045, 2, 90, stored=1.5),
            make_chart_row(223761, 1, 100.4),
            make_chart_row(223835, 1, 40),
            make_chart_row(223835, 2, 0.5),
            make_chart_row(220739, 5, "To Pain", stored=5.25, number=2),
            make_chart_row(223901, 5, "Obeys Commands", stored=6, number=6),
            make_chart_row(223900, 7, "Confused", number=4),
            make_chart_row(223900, 8, "No Response-ETT", number=1),
            make_chart_row(220045, 1, 70) | {"stay_id": 9},
        ],
        labevents=[
            make_lab_row(50912, 1, 1.5, storetime=format_time(4)),
            make_lab_row(50912, -50, 1.0),
            make_lab_row(50912, -500, 9.0),
            make_lab_row(51265, 1, None, comments="<5*.  VERIFIED BY SMEAR."),
            make_lab_row(51265, 2, "___", comments="UNABLE TO REPORT; 2 CLUMPS"),
            make_lab_row(50971, 1, "GREATER THAN 10"),
            *(make_lab_row(52033, 3, "ART.", sample=2), make_lab_row(50821, 3, 90, sample=2)),
            *(make_lab_row(52033, 3, "VEN.", sample=3), make_lab_row(50821, 3, 35, sample=3)),
        ],
        outputevents=[make_chart_row(227489, 4, 500, stored=5), make_chart_row(227488, 4, 400, stored=5)],
        inputevents=[infusion | {"rate": 5, "rateuom": "mcg/min", "patientweight": 50}],
        prescriptions=[
            order | {"stoptime": format_time(70.5), "drug": "CefePIME", "route": "IV"},
            order | {"stoptime": format_time(5), "drug": "Amoxicillin", "route": "PO/NG"},
            order | {"stoptime": format_time(99), "drug": "Ciprofloxacin 0.3% Ophth Soln", "route": "BOTH EYES"},
        ],
        microbiologyevents=[
            *[specimen | {"charttime": format_time(9), "spec_type_desc": "BLOOD CULTURE"}] * 2,
            specimen | {"spec_type_desc": "SWAB", "test_name": "WOUND CULTURE"},
            specimen | {"spec_type_desc": "SWAB", "test_name": "R/O VANCOMYCIN RESISTANT ENTEROCOCCUS"},
        ],
    )
    return read_events(write_database(MIMIC4, tmp_path_factory.mktemp("mimic4"), compress=True, **rows))


@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        ("HR", [(1, 3.5, 80), (2, 2, 90)]),  # known when stored, and never before it happened
        ("Temp", [(1, 1, 38)]),
        ("FiO2", [(1, 1, 0.4), (2, 2, 0.5)]),
        ("GCS", [(5, 6, 13), (7, 7, 12), (8, 8, 15)]),
        ("Creatinine", [(-50, -49, 1), (1, 4, 1.5)]),
        ("Platelets", [(1, 2, 5)]),
        ("Potassium", [(1, 2, 10)]),
        ("PaO2", [(3, 3.25, 90)]),
        ("Urine", [(4, 5, -400), (4, 5, 500)]),
        ("Norepinephrine", [(1, 2, 0.1), (2, 2, 0.1), (2.5, 2.5, 0.1)]),
        ("Antibiotic", [(10.5, 10.5, 0), (10.5, 10.5, 1)]),
        ("Antibiotic_continued", [(34.5, 58.5, 1), (46.5, 70.5, 1)]),
        ("Culture", [(0, 24, 0), (9, 9, 1)]),
    ],
)
def test_event_hour_known_time_and_value(events, variable, expected):
    assert get_rows(events, variable) == expected


def test_excluded_rows_are_counted(events):
    assert events.origin.left_out == {
        "of no ICU stay": 1,
        "too long before or after the stay": 1,
        "no usable value": 1,
        "a blood gas that is not arterial": 1,
        "a screen, serology or no specimen": 1,
    }


def test_stay_attributes_and_origin(events):
    assert events.stays.loc[1, ["Age", "Gender", "Unit1", "HospAdmTime", "hours"]].tolist() == [62, 0, 1, -5, 200]
    assert (events.origin.kind, events.origin.open_name, events.origin.notes) == ("MIMIC-IV", None, ())


def test_batching_groups_by_patient_and_preserves_events(tmp_path, monkeypatch):
    rows = build_mimic4_tables(
        labevents=[make_lab_row(50912, 190, 2.0), make_lab_row(50912, 1, 3.0) | {"subject_id": 2}]
    )
    [stay], [patient] = rows["icustays"], rows["patients"]
    rows["icustays"] += [stay | {"stay_id": 2, "subject_id": 2}, stay | {"stay_id": 3, "intime": format_time(195)}]
    rows["patients"] += [patient | {"subject_id": 2}]
    unbatched = read_events(write_database(MIMIC4, tmp_path, **rows))
    monkeypatch.setattr(reader, "BATCH_STAYS", 1)
    assert [batch.stays["first_stay"].to_dict() for batch in MIMIC4.read(tmp_path)] == [{1: True, 3: False}, {2: True}]
    for events in (unbatched, read_events(tmp_path)):
        assert sorted(get_rows(events, "Creatinine", columns=["stay_id", "hour"])) == [(1, 190), (2, 1), (3, -5)]


@pytest.mark.slow
@pytest.mark.parametrize(("database", "name"), [(MIMIC3, "mimic-iii-demo"), (MIMIC4, "mimic-iv-demo")])
def test_pandas_round_trip_of_a_demo_preserves_events(real_data, tmp_path, database, name):
    """The copy has an index column, uppercase names, integers as 1.0, bare dates, and "None" as an empty cell."""
    for table, (path,) in database.find_files(real_data / name).items():
        times = [column for column, kind in table.columns.items() if kind == "time"]
        rows = pd.read_csv(path, usecols=list(table.columns), parse_dates=times, low_memory=False)
        rows.rename(columns=str.upper).to_csv(tmp_path / f"{table.name}.csv")
    official, saved = read_events(real_data / name), read_events(tmp_path)
    pd.testing.assert_frame_equal(saved.table, official.table)
    assert saved.origin.open_name == name
