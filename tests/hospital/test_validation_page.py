"""The validation page: its counts are consistent, match the alerts from `predict`, and identify no patient."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sepsislib
from sepsislib.cli import main
from sepsislib.hospital.alerts import compute_alert_metrics
from sepsislib.hospital.predictions import Scores
from sepsislib.hospital.subgroups import build_groupings, find_subgroup_columns
from sepsislib.hospital.thresholds import find_threshold, infer_threshold, match_false_alerts
from sepsislib.hospital.validation_summary import allocate_icons, compute_decision_curve
from sepsislib.ingestion.outcomes import build_labeled_cohort
from sepsislib.ingestion.pipeline import SourceReader
from sepsislib.metrics.calibration import sigmoid
from sepsislib.reporting.validation_page.formatting import format_threshold
from sepsislib.splits import sample_patients
from sepsislib.tables import with_interval
from tests.helpers import make_cohort, make_hourly_table

VENDOR_FILE = "<i>acme & co.csv"


def read_page_text(directory):
    page = (directory / "index.html").read_text()
    return " ".join(html.unescape(re.sub(r"<(style|script)>.*?</\1>|<[^>]*>", " ", page, flags=re.DOTALL)).split())


def make_scores(risk, **options):
    return Scores("", np.asarray(risk, float), np.ones(len(risk), bool), **options)


def count_alerts(cohort, alarm):
    return compute_alert_metrics(cohort, alarm, np.ones((len(cohort), 1), np.float32))


@pytest.fixture(scope="module")
def site_cohort(cohort):
    return sample_patients(cohort, 300)


@pytest.fixture(scope="module")
def site_directory(site_cohort, tmp_path_factory):
    """A timestamped export with custom columns, the shipped model's risks, and an inverted vendor score."""
    site_directory = tmp_path_factory.mktemp("site")
    time = pd.Timestamp("2024-03-14 08:10") + pd.to_timedelta(5 * site_cohort.patient + site_cohort.position, unit="h")
    ward = np.where(site_cohort.patient < 3, "Dr Zzq's suite", np.array(["North", "<b>South"])[site_cohort.patient % 2])
    table = (
        make_hourly_table(site_cohort).drop(columns="ICULOS").assign(time=time, ward=ward, badge=site_cohort.patient)
    )
    table.to_csv(site_directory / "export.csv", index=False)
    assert main(["predict", str(site_directory / "export.csv"), "--out", str(site_directory / "risks.csv")]) == 0
    vendor = table[["patient_id", "time"]].assign(wellness=(200 - table["HR"]).round())[site_cohort.position % 3 == 1]
    vendor.to_csv(site_directory / VENDOR_FILE, index=False)
    return site_directory


@pytest.fixture(scope="module")
def metrics(site_directory):
    files = [site_directory / "risks.csv", site_directory / VENDOR_FILE]
    return sepsislib.evaluate(
        site_directory / "export.csv", files, report=site_directory, subgroups=["Ward"], lower_is_worse=files[1:]
    )


def test_suppressed_alarm_does_not_count_as_caught():
    cohort = make_cohort([24, 24, 24, 10, 20], [20, 20, 20, 6, None])
    alarm = np.zeros(len(cohort.label), bool)
    alarm[[7, 8, 9]] = True  # alerts 13 hours before onset; suppressed inside the window
    alarm[[24 + 12, 24 + 19, 48 + 21]] = True  # two timely alerts; one late alert for another patient
    alarm[[72, 82, 82 + 6, 82 + 7]] = True  # one alert with unknown onset; two for a control
    alerts = count_alerts(cohort, alarm)
    expected = {"alerts": 7, "false_alerts": 3, "early_alerts": 1, "timely_alerts": 2, "alerts_with_onset_unknown": 1}
    expected |= {"septic": 4, "onset_known": 3, "caught": 1, "sepsis_free_hours": 3 * 8 + 20}
    assert {name: alerts.counts[name] for name in expected} == expected
    assert alerts.median_lead_time == 8


@given(cells=st.lists(st.integers(0, 500), min_size=4, max_size=4).filter(sum))
def test_icons_sum_to_100_and_show_every_nonempty_cell(cells):
    icon_counts = np.array(list(allocate_icons(dict(enumerate(cells))).values()))
    assert icon_counts.sum() == 100
    np.testing.assert_array_equal(icon_counts > 0, np.array(cells) > 0)
    np.testing.assert_allclose(icon_counts, 100 * np.array(cells) / sum(cells), atol=3)


def test_few_missed_cases_get_one_icon():
    assert list(allocate_icons(dict(enumerate([69, 6, 400, 925]))).values()) == [5, 1, 29, 65]


@given(seed=st.integers(0, 1000), budget=st.floats(0, 3), scale=st.sampled_from([1e-9, 1, -1, 1e9]))
def test_formatted_threshold_satisfies_budget(seed, budget, scale):
    cohort = make_cohort([30] * 10, [20] + [None] * 9)
    risk = scale * np.random.default_rng(seed).random(300)
    alarm = risk >= float(format_threshold(find_threshold(cohort, make_scores(risk), budget)))
    counts = count_alerts(cohort, alarm).counts
    assert 24 * counts["false_alerts"] <= budget * counts["sepsis_free_hours"] < 24 * (counts["false_alerts"] + 1)


def test_threshold_exceeds_all_scores_if_budget_allows_no_alert():
    assert find_threshold(make_cohort([30]), make_scores([5] * 30), 0.1) == 6


def test_threshold_is_inferred_from_alarms():
    risk = np.array([0.01, 0.02, 0.0312345, 0.5])
    assert infer_threshold(risk, risk > 0.03, 0.02679893) == 0.026799
    assert infer_threshold(risk, risk > 0.03, 0.4) == 0.031
    assert infer_threshold(risk, risk < 0.03, None) is None


def test_discrete_score_reports_the_expectation_between_two_thresholds():
    cohort = make_cohort([7] * 100 + [8] * 10, [None] * 100 + [7] * 10)  # each patient can alert once before onset
    scores = make_scores(np.repeat([3, 5, 6, 3, 5, 6], [350, 280, 70, 8, 48, 24]))
    point = match_false_alerts(cohort, scores, false_alert_count=25)
    assert point == (5, 6, (25 - 10) / (50 - 10))
    alerts = count_alerts(cohort, point.list_alarms(scores))
    assert (alerts.counts["false_alerts"], alerts.counts["caught"]) == (25, 3 + 6 * 15 / 40)
    assert alerts.rates["caught_by_alert"] == pytest.approx(0.525)


@pytest.mark.parametrize(("count", "expected"), [(0, (np.inf, np.inf, 1)), (1, (5, np.inf, 0.25)), (9, (5, np.inf, 1))])
def test_false_alert_count_outside_the_range_of_thresholds(count, expected):
    assert match_false_alerts(make_cohort([7] * 4), make_scores([5] * 28), count) == expected


@pytest.mark.slow
def test_page_alert_counts_match_predictions_file(site_cohort, site_directory, metrics):
    predictions = pd.read_csv(site_directory / "risks.csv")

    alerts = predictions[predictions["alert"] == 1]
    timely = predictions["alert"].eq(1) & (site_cohort.hours_from_onset >= -12) & (site_cohort.hours_from_onset < 0)
    caught = site_cohort.onset_known[np.unique(site_cohort.patient[timely])].sum()
    page_text = read_page_text(site_directory)
    assert f"get an alert ({alerts['patient_id'].nunique()} of 300)" in page_text
    assert f"before sepsis begins ({caught} of {site_cohort.onset_known.sum()})" in page_text
    assert f"All alerts {len(alerts)} " in page_text
    assert (
        24 * metrics["false_alerts"] / np.sum(~(site_cohort.hours_from_onset >= -12)) == metrics["false_alarms_per_day"]
    )
    assert f"--threshold {metrics['threshold_for_budget']} " in page_text


@pytest.mark.slow
def test_page_identifies_model_period_and_comparators(site_directory, metrics):
    page_text = read_page_text(site_directory)
    assert "risks.csv, from the shipped bedside model" in page_text
    assert "Admitted March 2024 to May 2024" in page_text
    assert f"This covers {metrics['file2_hours_covered']:.0%} of the hours" in page_text
    assert 0.9 < metrics["file2_hours_covered"] < 1
    for prefix in ("news", "file2"):
        assert metrics[f"{prefix}_auroc"] > 0.5
        assert metrics[f"{prefix}_auroc_difference"] == pytest.approx(metrics["auroc"] - metrics[f"{prefix}_auroc"])
    assert not re.search(r"\b(nan|inf|None)\b", page_text)


@pytest.mark.slow
def test_comparison_table_has_a_number_in_every_cell(site_directory, metrics):
    names = ["news_auroc", "news_auroc_difference", "news_auprc_difference", "news_auroc_difference"]
    cells = " ".join(with_interval(metrics, name) for name in names)
    assert f"partial NEWS {cells} " in read_page_text(site_directory)


@pytest.mark.slow
def test_source_without_treatments_reports_them_as_unknown(site_directory, metrics):
    assert not [name for name in metrics if "treatment" in name or "antibiotics" in name]
    assert "Not known: these data record no antibiotics or cultures" in read_page_text(site_directory)


@pytest.mark.slow
def test_page_is_self_contained_escapes_text_and_pools_small_groups(site_directory, metrics):
    page, page_text = (site_directory / "index.html").read_text(), read_page_text(site_directory)
    assert not re.search(r'<link|<i>|<b>South|(src|href)="(?!data:)', page)
    assert VENDOR_FILE in page_text
    assert "Ward: <b>South" in page_text
    assert "Zzq" not in page


@pytest.mark.slow
def test_identical_files_have_zero_paired_difference(site_directory, capsys):
    predictions = str(site_directory / "risks.csv")
    assert main(["evaluate", str(site_directory / "export.csv"), predictions, predictions, "--json"]) == 0
    metrics = json.loads(capsys.readouterr().out)
    assert metrics["file2_auroc_difference_low"] == metrics["file2_auroc_difference_high"] == 0


@pytest.mark.parametrize(
    ("column", "error_pattern"),
    [("badge", "groups of 20 or more"), ("patient_id", "ids or dates"), ("wrad", "no column wrad")],
)
def test_identifying_or_unknown_subgroup_column_is_rejected(site_directory, tmp_path, column, error_pattern):
    with pytest.raises(sepsislib.InputError, match=error_pattern):
        sepsislib.evaluate(
            site_directory / "export.csv", site_directory / "risks.csv", report=tmp_path, subgroups=[column]
        )
    assert not list(tmp_path.iterdir())


def test_subgroups_join_person_table_and_pool_reaches_minimum_size(site_cohort):
    table = make_hourly_table(site_cohort)
    stays = pd.DataFrame({"stay_id": table["patient_id"].unique(), "mrn": range(300)})
    languages = ["English"] * 200 + ["english "] * 50 + ["Polish"] * 25 + ["Urdu"] * 22 + ["Welsh"] * 3
    people = pd.DataFrame({"mrn": range(300), "language": languages})
    reader = SourceReader({"stays": stays, "people": people, "hours": table.rename(columns={"patient_id": "stay_id"})})
    groupings = dict(
        build_groupings(reader, build_labeled_cohort(reader).cohort, find_subgroup_columns(reader, ["language"]))
    )
    assert groupings["language"].value_counts().to_dict() == {"English or other": 253, "Polish": 25, "Urdu": 22}
    assert "Hospital" not in groupings  # a single group would duplicate the row for all patients


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ((40, 58, 2), {"female": 40, "male or not recorded": 60}),
        ((58, 40, 2), {"female or not recorded": 60, "male": 40}),
        ((40, 40, 20), {"female": 40, "male": 40, "not recorded": 20}),
    ],
)
def test_sexes_keep_their_names_if_some_patients_lack_one(sizes, expected):
    cohort = make_cohort([1] * 100, Gender=np.repeat([0, 1, np.nan], sizes))
    groups = dict(build_groupings(None, cohort, {}))["Sex"]
    assert list(groups.value_counts(sort=False).items()) == list(expected.items())


def test_hospital_groups_use_real_sites_and_pool_small_ones():
    cohort = make_cohort([1] * 80)
    cohort.patients["site"] = np.repeat(["73", "8", "5", "6"], [30, 25, 15, 10])
    groups = dict(build_groupings(None, cohort, {}))["Hospital"]
    assert groups.value_counts().to_dict() == {"73": 30, "8": 25, "all others": 25}


def test_decision_curve_ignores_scale_and_calibration():
    rng = np.random.default_rng(0)
    log_odds = rng.normal(-4, 1.5, 20_000)
    label, inflated_risk = rng.random(20_000) < sigmoid(log_odds), sigmoid(log_odds + 2)
    all_scores = [make_scores(inflated_risk, is_probability=True), make_scores(100 * inflated_risk)]
    all_scores.append(make_scores(log_odds + rng.normal(0, 2, 20_000)))
    model, rescaled, noisier = compute_decision_curve(label, all_scores)["benefits"]
    np.testing.assert_array_equal(model, rescaled)
    assert (model > noisier).all()


@pytest.mark.slow
def test_leaked_label_is_flagged_in_any_file(site_cohort, tmp_path):
    table, notes = make_hourly_table(site_cohort), []
    honest, leaky = (
        table[["patient_id", "ICULOS"]].assign(risk=table[name].fillna(80)) for name in ("HR", "SepsisLabel")
    )
    results = sepsislib.evaluate(table, [honest, leaky], report=tmp_path, note=notes.append)
    assert (results["flag_count"], results["file2_flag_count"]) == (0, 1)
    assert notes[-1].startswith("Flag on The table (file 2): The result is too good")
    page_text = read_page_text(tmp_path)
    assert notes[-1].removeprefix("Flag on ") in page_text
    assert "Is it better than the other scores? This page cannot say." in page_text


@pytest.mark.parametrize("budget", [-0.5, np.nan, np.inf])
def test_invalid_alarm_budget_is_rejected(budget):
    with pytest.raises(sepsislib.InputError, match="must be finite and non-negative"):
        sepsislib.evaluate("simulated", pd.DataFrame(), alarm_budget=budget)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sign", "verdict"),
    [(1, "Yes. With as many false alerts, The table catches more"), (0, "Not shown."), (-1, "No. With as many")],
)
def test_comparison_is_answered_in_words(tmp_path, sign, verdict):
    cohort = make_cohort([24] * 40, [20] * 20 + [None] * 20)
    rng, is_timely = np.random.default_rng(0), cohort.hours_from_onset >= -6
    heart_rate = 70 + rng.integers(10, size=len(is_timely)) + 70 * is_timely * (sign <= 0)
    table = make_hourly_table(cohort).assign(HR=heart_rate)
    alarm = (cohort.hours_from_onset == -6) & ((sign >= 0) | (cohort.patient == 0))
    sepsislib.evaluate(table, table[["patient_id", "ICULOS"]].assign(risk=alarm / 2, alarm=alarm * 1), report=tmp_path)
    assert f"Is it better than NEWS? {verdict}" in read_page_text(tmp_path)


@pytest.mark.parametrize("alarm", [0, 1])
@pytest.mark.slow
def test_constant_score_renders_page_without_nan(site_cohort, tmp_path, alarm):
    table = make_hourly_table(
        site_cohort.take(np.sort([*np.flatnonzero(site_cohort.septic)[:1], *np.flatnonzero(~site_cohort.septic)[:3]]))
    )
    constant_scores = table[["patient_id", "ICULOS"]].assign(risk=0.0, alarm=alarm)
    sepsislib.evaluate(table, constant_scores, report=tmp_path)
    page_text = read_page_text(tmp_path)
    assert "This score is not from the shipped bedside model" in page_text
    assert not re.search(r"\b(nan|inf|None)\b", page_text)
