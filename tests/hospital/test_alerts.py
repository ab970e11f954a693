"""`predict`'s alerts: each alert suppresses the stay's alarms for the next six hours."""

import numpy as np
import pandas as pd
import pytest

import sepsislib
from sepsislib.hospital import predict
from tests.helpers import make_hourly_table

ADMITTED = pd.Timestamp("2024-03-01 00:00")


def make_export(hour_count):
    """Return two stays with a measurement at minute 10 of each hour. The second starts three hours later."""
    stays = [
        pd.DataFrame(
            {"id": name, "admitted": start, "time": start + pd.to_timedelta(np.arange(hour_count) * 60 + 10, "min")}
        )
        for name, start in (("a", ADMITTED), ("b", ADMITTED + pd.Timedelta(hours=3)))
    ]
    return pd.concat(stays, ignore_index=True).assign(HR=80 + np.arange(2 * hour_count) % 7)


def test_alert_suppresses_alarms_for_six_hours_within_its_stay():
    predictions = sepsislib.predict(make_export(16), threshold=0)
    assert list(predictions)[:5] == ["patient_id", "hour", "risk", "alarm", "alert"]
    assert predictions.query("alert == 1").groupby("patient_id")["hour"].agg(list).tolist() == [[1, 8, 15]] * 2


@pytest.mark.parametrize(("hour_count", "alert", "last_alert_hour"), [(7, 0, 1), (8, 1, 8), (9, 0, 8)])
def test_latest_row_reports_last_alert_hour(hour_count, alert, last_alert_hour):
    predictions = sepsislib.predict(make_export(hour_count), threshold=0, latest=True)
    assert predictions[["alarm", "alert", "last_alert_hour"]].to_numpy().tolist() == [[1, alert, last_alert_hour]] * 2


def test_as_of_applies_alert_suppression_per_stay():
    predictions = sepsislib.predict(make_export(16), threshold=0, latest=True, as_of="2024-03-01 07:30")
    assert predictions[["hour", "alert", "last_alert_hour"]].to_numpy().tolist() == [[8, 0, 1], [5, 0, 1]]
    predictions = sepsislib.predict(make_export(16), threshold=0, latest=True, as_of="2024-03-01 08:00")
    assert predictions[["hour", "alert", "last_alert_hour"]].to_numpy().tolist() == [[9, 1, 8], [6, 0, 1]]


def test_as_of_never_withdraws_or_repeats_an_alert():
    """The hour from 06:00 starts abnormal and ends normal. The hour from 08:00 is abnormal."""
    normal, times = (84, 17, 37), ["03:10", "04:10", "05:10", "06:10", "06:40", "06:55", "07:10", "08:10"]
    rows = [*[normal] * 3, (135, 30, 38), (80, 15, 37), (78, 14, 36.9), normal, (138, 32, 38.6)]
    export = pd.DataFrame(rows, columns=["HR", "Resp", "Temp"]).assign(id="A", time=[f"2024-03-01 {t}" for t in times])
    runs = [sepsislib.predict(export, latest=True, as_of=f"2024-03-01 {hour:02}:30") for hour in range(6, 11)]
    actual = pd.concat(runs).fillna({"last_alert_hour": 0})
    assert actual["alarm"].tolist()[:3] == [1, 0, 1]
    assert actual["last_alert_hour"].tolist() == [0, 0, 0, 6, 6]
    assert actual["alert"].tolist() == [0, 0, 0, 1, 0]
    assert sepsislib.predict(export).query("alert == 1")["hour"].tolist() == [6]


@pytest.mark.parametrize(("as_of", "hour"), [("2024-03-02 12:30", 37), ("2024-03-09 12:30", 2)])
def test_silent_stay_keeps_its_last_alert_and_stops_alarming(as_of, hour):
    row = sepsislib.predict(make_export(2), threshold=0, explain=True, latest=True, as_of=as_of).iloc[0]
    assert row[["hour", "alarm", "alert", "last_alert_hour"]].tolist() == [hour, 0, 0, 22]
    assert row["reasons"] == "no vital sign for over 24 hours"


def test_no_alarm_rests_on_vital_signs_over_a_day_old():
    export = pd.DataFrame({"id": "A", "hour": [1, 20, 40, 60], "HR": [120, None, None, 120], "Lactate": 4})
    predictions = sepsislib.predict(export, threshold=0)
    assert predictions.query("alarm == 1")["hour"].tolist() == [*range(1, 26), 60]
    assert predictions.query("alert == 1")["hour"].tolist() == [1, 8, 15, 22, 60]


def test_reason_gives_the_age_of_its_value():
    export = pd.DataFrame({"id": "A", "hour": [1, *range(12, 481, 12)], "HR": 85, "Resp": 18, "Temp": 37.1})
    export.loc[0, ["FiO2", "WBC", "Lactate"]] = 0.6, 22, 4
    reasons = sepsislib.predict(export, explain=True)["reasons"]
    assert "lactate (now 4 mmol/L)" in reasons.iloc[0]
    assert "lactate (4 mmol/L, 479 hours ago)" in reasons.iloc[-1]


def test_no_alert_is_raised_without_an_alarm():
    predictions = sepsislib.predict(make_export(9), threshold=1, latest=True)
    assert not predictions["alert"].any() and predictions["last_alert_hour"].isna().all()


def test_predictions_are_independent_of_thread_count_and_chunk_size(cohort, monkeypatch):
    table = make_hourly_table(cohort.take(np.arange(40)))
    expected = sepsislib.predict(table, explain=True)
    monkeypatch.setattr(predict, "SCORING_THREADS", 3)
    monkeypatch.setattr(predict, "HOURS_PER_CHUNK", 400)
    pd.testing.assert_frame_equal(sepsislib.predict(table, explain=True), expected)


def make_treated_export():
    """Stay a has a one-day antibiotic order from 09:30, in its hour 10. Stay b has none."""
    order = {"drug": "Vancomycin", "route": "IV", "start": "2024-03-01 09:30", "stop": "2024-03-02 09:30"}
    return {"flowsheet": make_export(70), "medications": pd.DataFrame({"id": ["a"]} | order)}


def test_suppression_silences_only_the_hours_on_antibiotics():
    plain = sepsislib.predict(make_treated_export(), threshold=0)
    actual = sepsislib.predict(make_treated_export(), threshold=0, suppress_on_antibiotics=True)
    assert actual["risk"].equals(plain["risk"]) and (actual["alarm"] == 1 - actual["on_antibiotics"]).all()
    assert actual.query("on_antibiotics == 1")["hour"].tolist() == list(range(10, 58))
    assert actual.query("alert == 1 and patient_id == 'a'")["hour"].tolist() == [1, 8, 58, 65]
    assert actual.query("patient_id == 'b'")["alert"].equals(plain.query("patient_id == 'b'")["alert"])


@pytest.mark.parametrize(("as_of", "alarm"), [("2024-03-01 09:15", 1), ("2024-03-01 09:45", 0)])
def test_suppression_uses_only_orders_known_by_as_of(as_of, alarm):
    options = {"latest": True, "as_of": as_of, "suppress_on_antibiotics": True}
    assert sepsislib.predict(make_treated_export(), threshold=0, **options)["alarm"].tolist() == [alarm, 1]


def test_suppression_requires_medications():
    with pytest.raises(sepsislib.InputError, match="needs medications"):
        sepsislib.predict(make_export(3), suppress_on_antibiotics=True)
