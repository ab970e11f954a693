"""Regression cases: each export is either parsed correctly or rejected with its cause."""

import io

import numpy as np
import pandas as pd
import pytest

import sepsislib
from sepsislib.core.errors import InputError
from sepsislib.ingestion.outcomes import build_labeled_cohort
from sepsislib.ingestion.pipeline import SourceReader
from sepsislib.models.serialization import load_model
from sepsislib.splits import sample_patients
from sepsislib.variables import MEASUREMENTS
from tests.helpers import make_hourly_table
from tests.ingestion.helpers import CASES_DIRECTORY, read_cohort

NAN = np.nan


@pytest.fixture(scope="module")
def shipped_model():
    return load_model()


@pytest.fixture(scope="module")
def table(cohort):
    return make_hourly_table(sample_patients(cohort, 60))


def open_case(name):
    mapping = (CASES_DIRECTORY / name).with_suffix(".yaml")
    return SourceReader(CASES_DIRECTORY / name, mapping if mapping.exists() else None)


def parse_csv_text(text):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


def read_values(data, *names, mapping=None):
    return read_cohort(data, mapping, labels=False).values[list(names)].T.to_numpy()


EXPECTED_VALUES = {
    "minutes.csv": {"ICULOS": [1, 2, 3], "HR": [80, 110, 125]},
    "offset_column.csv": {"ICULOS": [1, 2, 3], "HR": [80, 110, 125]},
    "hhmm.csv": {"HR": [80, 110, *[NAN] * 21, 125]},
    "hour_of_day.csv": {"ICULOS": [1, 2, 3, 4], "HR": [70, 72, 110, 125]},
    "before_admission.csv": {"Lactate": [3, *[NAN] * 25], "HR": [90, 90, 90, *[NAN] * 22, 90]},
    "static_rows.csv": {"Age": [70, 70], "HR": [80, 84]},
    "offset.csv": {"HR": [85, 100]},
    "float_ids.csv": {"ICULOS": [1, 2], "HR": [80, 90]},
    "many_patients.psv": {"ICULOS": [1, 2, 1, 2], "HR": [80, 82, 110, 115]},
    "other_names.csv": {"SBP": [124, 121], "Resp": [16, 15], "Temp": [36.9, 36.8], "Lactate": [1.1, NAN]},
    "bp.csv": {"SBP": [120], "DBP": [80]},
    "text_result.csv": {"Potassium": [NAN], "SBP": [120]},
    "row_units.csv": {"Creatinine": [80 / 88.42, 4.5], "Glucose": [5.5 * 18.016, 100]},
    "ucum.csv": {"Temp": [37.2], "SBP": [120], "WBC": [9]},
    "unit_spellings.csv": {"Platelets": [210], "WBC": [9.1], "AST": [31]},
    "stated_unit.csv": {"Temp": [37, 38.5, 39, 37.4, 37.1]},
}


@pytest.mark.parametrize("name", EXPECTED_VALUES)
def test_valid_cases_are_parsed(name):
    np.testing.assert_allclose(
        read_values(open_case(name), *EXPECTED_VALUES[name]), list(EXPECTED_VALUES[name].values()), rtol=1e-5
    )


EXPECTED_ERRORS = {
    "yymmdd.csv": "line 2, column time: .* `date_format",
    "readmission.csv": "line 4: this row comes 1,439 hours after .* its own id",
    "two_widths.csv": "line 5 has 5 values for 4 columns",
    "row_id.csv": "column id: no two rows share an id.* `patient_id: ",
    "lactate_few.csv": 'column Lactate: .* `Lactate: {unit: "mg/dL"}`',
    "filled_with_means.csv": "Lactate, WBC, one value fills the gaps .* left empty",
}


@pytest.mark.parametrize("name", EXPECTED_ERRORS)
def test_invalid_cases_are_rejected(name):
    with pytest.raises(InputError, match=EXPECTED_ERRORS[name]):
        read_cohort(open_case(name), labels=False)


@pytest.mark.parametrize(
    ("name", "mapping", "heart_rates"),
    [
        ("yymmdd.csv", {"date_format": "%y-%m-%d %H:%M"}, [80, 90]),
        ("readmission.csv", {"long_gaps": "cut"}, [120, 125]),
        ("row_id.csv", {"patient_id": "mrn"}, [80, 110, 125]),
        ("hour_of_day.csv", {"time": "timestamp"}, [70, 72, 110, 125]),
        ("lactate_few.csv", {"Lactate": {"unit": "mg/dL"}}, [95, 96, 95]),
    ],
)
def test_suggested_mapping_fixes_the_error(name, mapping, heart_rates):
    assert read_values(CASES_DIRECTORY / name, "HR", mapping=mapping).tolist() == [heart_rates]


def test_invalid_date_format_is_rejected():
    with pytest.raises(InputError, match="`date_format` must be like"):
        SourceReader(CASES_DIRECTORY / "offset.csv", CASES_DIRECTORY / "bad_format.yaml")


TIME_FORMATS = {
    "seconds in the header": {"time_seconds": [3600, 5400, 10_800]},
    "days in brackets": {"time [d]": [1 / 24, 1.5 / 24, 3 / 24]},
    "a duration type": {"time": pd.to_timedelta([60, 90, 180], unit="m")},
    "durations as text": {"time": ["0 days 01:00:00", "0 days 01:30:00", "0 days 03:00:00"]},
    "a date and an hour": {"date": ["2024-03-01", "2024-03-02", "2024-03-02"], "hour": [23, 0, 1]},
    "a date and HHMM as a number": {"date": ["2024-03-01", "2024-03-02", "2024-03-02"], "time": [2330, 15, 100]},
    "a date and am or pm": {
        "date": ["3/13/2024", "3/14/2024", "3/14/2024"],
        "time": ["11:30 PM", "12:15 AM", "1:00 am"],
    },
    "a short American year": {"time": ["3/13/24 11:30 PM", "3/14/24 12:15 AM", "3/14/24 1:00 AM"]},
    "a short European year": {"time": ["13.03.24 23:30", "14.03.24 00:15", "14.03.24 01:00"]},
    "hours beside the time of admission": {"hour": [1, 2, 3], "start": "2024-03-01 08:30"},
    "clocks going back": {"time": ["2024-10-27T01:30+01:00", "2024-10-27T01:30+00:00", "2024-10-27T02:00Z"]},
    "hours beside their timestamps": {
        "hour": [1, 2, 3],
        "time": pd.date_range("2024-03-01 23:00", periods=3, freq="h"),
    },
}


@pytest.mark.parametrize("time_format", TIME_FORMATS)
def test_time_formats_give_the_same_hours(time_format):
    export = pd.DataFrame({"patient_id": "a", "HR": [80, 90, 100], **TIME_FORMATS[time_format]})
    assert read_values(export, "ICULOS", "HR").tolist() == [[1, 2, 3], [80, 90, 100]]


def test_onset_units_are_converted_or_required():
    stay = pd.DataFrame({"patient_id": "a", "time (min)": np.arange(1, 13) * 60, "HR": 80})
    for onset in ({"onset (min)": 570}, {"onset_hour": 10}, {"onset": pd.Timedelta(hours=9.5)}):
        assert (
            read_cohort(stay, onsets=pd.DataFrame({"patient_id": ["a"], **onset})).label.tolist()
            == [False] * 3 + [True] * 9
        )
    with pytest.raises(InputError, match="say which unit"):
        read_cohort(stay, onsets=pd.DataFrame({"patient_id": ["a"], "onset": 10}))


def test_hours_start_on_the_local_clock(shipped_model):
    starts = sepsislib.predict(CASES_DIRECTORY / "offset.csv", shipped_model)["hour_start"]
    assert list(map(str, starts)) == ["2024-03-01 08:00:00+05:30", "2024-03-01 09:00:00+05:30"]


def test_zoned_and_naive_times_mix_only_with_a_timezone(shipped_model):
    data, onsets = CASES_DIRECTORY / "times_offset.csv", CASES_DIRECTORY / "onsets_naive.csv"
    with pytest.raises(InputError, match="times with a zone, but .* times with no zone.* `timezone"):
        sepsislib.evaluate(data, CASES_DIRECTORY / "times_offset_pred.csv", onsets=onsets)
    earlier = pd.DataFrame({"patient_id": ["B-002"], "onset": ["2024-03-05 04:15"]})
    actual = read_cohort(data, {"timezone": "America/Phoenix"}, onsets=earlier)
    assert actual.hour[actual.label][0] == 9 - 6


def test_predictions_are_joined_on_the_time():
    data, predictions = (
        pd.read_csv(CASES_DIRECTORY / "times_later.csv"),
        pd.read_csv(CASES_DIRECTORY / "times_pred.csv"),
    )
    renumbered = predictions.drop(columns="hour_start").assign(hour=predictions["hour"] - 3)
    assert sepsislib.evaluate(data, predictions)["brier"] == sepsislib.evaluate(data, renumbered)["brier"]
    assert sepsislib.evaluate(data, predictions)["brier"] != sepsislib.evaluate(data, predictions.iloc[:, :4])["brier"]


def test_every_row_is_used_or_counted():
    reader = SourceReader(
        parse_csv_text(
            "patient_id,hour,variable,value,status\n"
            "a,1,HR,80,\na,1,HR,80,\na,1,K,HEMOLYZED,\na,1,HR,200,entered in error\n"
            "a,1,weight,70,\n,,,,\na,-30,Lactate,2,\na,2,Temp,37.5 C,\na,2,Temp,,"
        )
    )
    np.testing.assert_array_equal(read_values(reader, "HR", "Temp"), [[80, NAN], [NAN, 37.5]])
    report = reader.report
    assert +report.excluded_values == {"repeated": 1, "text, not a number": 1, "outside the stay": 1}
    assert +report.excluded_rows == dict.fromkeys(
        ["cancelled or in error", "variable not used", "blank or not a row", "no value"], 1
    )
    assert report.rows == 2 + report.excluded_values.total() + report.excluded_rows.total()


def test_a_second_column_for_a_variable_is_listed_or_mapped():
    export = pd.DataFrame({"patient_id": "a", "hour": [1, 2], "Temp": [37, None], "temp_f": [None, 102.2]})
    np.testing.assert_array_equal(read_values(reader := SourceReader(export), "Temp"), [[37, NAN]])
    assert reader.format_summary()[-1].startswith("Ignored variables: temp_f.")
    assert read_values(export, "Temp", mapping={"Temp": ["Temp", "temp_f"]}).tolist() == [[37, 39]]


def test_loinc_codes_are_resolved_and_non_blood_specimens_dropped():
    export = parse_csv_text(
        "patient_id,hour,loinc,value,specimen\na,1,8867-4,80,\na,1,14682-9,88.42,serum\na,1,2160-0,45,urine\na,1,88674,9,"
    )
    np.testing.assert_allclose(read_values(export, "HR", "Creatinine"), [[80], [1]])


def test_a_row_with_no_unit_is_still_checked():
    export = "patient_id,hour,variable,value,unit\na,1,HR,80,\na,1,Lactate,18,mg/dL\na,2,Lactate,5,"
    with pytest.raises(InputError, match="Lactate: .*some have no unit"):
        read_cohort(parse_csv_text(export), labels=False)
    export = "patient_id,hour,variable,value,unit\na,1,HR,80,\na,1,Creatinine,1,mg/dL\nb,1,Creatinine,80,"
    with pytest.raises(InputError, match="Creatinine: the values do not all look like mg/dL"):
        read_cohort(parse_csv_text(export), labels=False)


@pytest.mark.parametrize(("name", "factor"), [("Lactate", 9.008), ("Bilirubin_total", 17.1), ("Creatinine", 88.42)])
def test_two_sites_units_are_not_mixed(table, name, factor):
    at_second_site = table["patient_id"].isin(table["patient_id"].unique()[:25])
    with pytest.raises(InputError, match=f"column {name}: the values do not all look like"):
        read_cohort(table.assign(**{name: table[name].mask(at_second_site, table[name] * factor)}))


def test_gaps_may_be_carried_forward_but_not_imputed(table):
    by_stay, numbers = table.groupby("patient_id")[MEASUREMENTS], table[MEASUREMENTS]
    assert len(read_cohort(table.assign(**by_stay.ffill()))) == 60
    imputations = [
        numbers.fillna(numbers.mean()),
        numbers.fillna(numbers.median().round(1)),
        by_stay.ffill().fillna(numbers.mean()),
        numbers.interpolate(),
    ]
    for imputed in imputations:
        with pytest.raises(InputError, match="Gaps must be left empty"):
            read_cohort(table.assign(**imputed))


@pytest.mark.parametrize("placeholder", [0, -1, 999])
def test_placeholders_are_missing_or_rejected(table, placeholder):
    export = pd.read_csv(CASES_DIRECTORY / "zero_for_missing.csv")
    actual = read_values(export.replace(0, placeholder), "WBC", "Bilirubin_total")
    np.testing.assert_allclose(actual, export[["WBC", "Bilirubin_total"]].replace(0, NAN).T, rtol=1e-6)
    imputed = table.assign(**table[MEASUREMENTS].fillna(placeholder))  # a base excess can be 0, and a glucose 999
    with pytest.raises(InputError, match=rf"`missing: \[{placeholder}\]`"):
        read_cohort(imputed)
    np.testing.assert_array_equal(
        read_values(imputed, "Glucose", mapping={"missing": [placeholder]}), read_values(table, "Glucose")
    )


def test_a_child_gets_no_risk_and_is_counted(shipped_model):
    notes, infant = [], pd.read_csv(CASES_DIRECTORY / "infant.csv")
    assert sepsislib.predict(infant, shipped_model, note=notes.append).empty
    assert "Stays left out: a child under 14 (1)." in notes
    both = pd.concat([infant, infant.assign(patient_id="B", Age=14)])
    assert sepsislib.predict(both, shipped_model)["patient_id"].tolist() == ["B", "B"]


def test_insufficient_measurements_are_rejected(table):
    with pytest.raises(InputError, match="too little to score: only Chloride"):
        read_cohort(table[["patient_id", "ICULOS", "Chloride"]], labels=False)
    with pytest.raises(InputError, match=r"hours have a vital sign.* `accept: \[sparse vitals\]`"):
        read_cohort(table[table["ICULOS"] % 24 == 1], labels=False)
    assert len(read_cohort(table[table["ICULOS"] % 24 == 1], {"accept": ["sparse vitals"]}, labels=False)) == 60


def test_all_zero_onsets_are_rejected():
    with pytest.raises(InputError, match="every stay has an onset, and 2 are at or before admission"):
        sepsislib.evaluate(
            CASES_DIRECTORY / "hours.csv",
            CASES_DIRECTORY / "hours_pred.csv",
            onsets=CASES_DIRECTORY / "onsets_zero.csv",
        )


def test_given_onsets_meet_the_studys_eligibility():
    names = ["case", "control", "early", "arrived", "after", "short", "child", "second"]
    stays = pd.DataFrame({"stay_id": names, "mrn": [*"1234567", "1"], "Age": [60] * 6 + [9, 60]})
    export = stays.merge(pd.DataFrame({"hour": range(1, 21), "HR": 80}), how="cross")
    export = export[(export["stay_id"] != "short") | (export["hour"] < 8)]
    onsets = pd.DataFrame({"stay_id": ["case", "early", "arrived", "after"], "onset": [12, 4, -3, 23]})
    actual = build_labeled_cohort(SourceReader(export), onsets)
    assert actual.cohort.patients["patient_id"].tolist() == ["case", "control"]
    assert actual.cohort.lengths.tolist() == [15, 20]
    assert list(actual.flow.values()) == [8, 7, 6, 5, 4, 4, 2]


@pytest.mark.parametrize(("name", "mapping"), [("SepsisLabel", None), ("sepsis", {"label_shifted": False})])
def test_stay_level_label_is_rejected(table, name, mapping):
    flag = table.groupby("patient_id")["SepsisLabel"].transform("max")
    with pytest.raises(InputError, match="marks whole stays"):
        read_cohort(table.drop(columns="SepsisLabel").assign(**{name: flag}), mapping)


def test_non_probability_score_has_auroc_but_no_calibration(table, shipped_model, tmp_path):
    risks = sepsislib.predict(table, shipped_model)
    as_score = sepsislib.evaluate(table, risks.assign(risk=risks["risk"] * 100), report=tmp_path, model=shipped_model)
    assert as_score["auroc"] == pytest.approx(sepsislib.evaluate(table, risks)["auroc"])
    assert np.isnan([as_score["brier"], as_score["observed_over_expected"]]).all()
    assert "<h2>Calibration" not in (tmp_path / "index.html").read_text()


def test_latest_returns_one_row_per_stay_with_data_age(shipped_model):
    def predict_latest(as_of):
        actual = sepsislib.predict(CASES_DIRECTORY / "ward_batch.csv", shipped_model, latest=True, as_of=as_of)
        return actual[["patient_id", "hour", "data_age_hours"]].to_numpy().tolist()

    assert predict_latest("2024-03-01 06:30") == [["a", 5, 4.42], ["b", 5, 0.42]]
    assert predict_latest("2024-03-01 06:00") == [["a", 5, 3.92], ["b", 5, 3.92]]  # nothing later is seen
    assert predict_latest("2024-03-11 02:05") == [["a", 1, 240], ["b", 5, 236]]  # and no hours are invented
    assert predict_latest("2024-03-01 01:00") == []
    assert predict_latest(None) == [["a", 1, 4], ["b", 5, 0]]


def test_export_missing_the_start_of_stays_is_rejected():
    export = pd.read_csv(CASES_DIRECTORY / "ward_batch.csv").assign(admitted="2024-02-27 10:00")
    with pytest.raises(InputError, match="export each stay from admission"):
        read_cohort(export, labels=False)
