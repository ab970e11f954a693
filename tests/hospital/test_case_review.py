"""Treatment metrics, the ward's alert rate, the case review and the slider, on an export with known results."""

import re
import shutil
import stat
from importlib import resources

import numpy as np
import pandas as pd
import pytest

import sepsislib
from sepsislib.reporting.review_page import render
from tests.browser import browser, open_page  # noqa: F401
from tests.hospital.test_validation_page import read_page_text

pytestmark = pytest.mark.slow

MARKUP_ID = "=</script><img src=x onerror=document.title='injected'>"
STAY_HOURS = 40
# id: (onset hour, alarm hours, antibiotic hour, culture hour)
STAYS = {
    "zzq-early": (20, [14, 30], 21.5, 19.5),  # its second alert is after evaluation ends
    "zzq-treated": (20, [16], 9.5, None),
    "zzq-missed": (20, [3], 22, 20),
    "zzq-arrival": (2, [1, 8, 15, 22], 1, None),  # ineligible
    MARKUP_ID: (None, [5, 6, 25], 10, None),
    "zzq-quiet": (None, [], None, None),
}


def make_inputs():
    """Return the export, the predictions and the onsets."""
    stays = pd.DataFrame(STAYS.values(), pd.Index(STAYS, name="patient_id"), ["onset", "alarms", "drug", "culture"])
    hours = pd.MultiIndex.from_product([STAYS, range(1, STAY_HOURS + 1)], names=["patient_id", "hour"]).to_frame(False)
    alarm = np.array([hour in stays["alarms"][patient] for patient, hour in hours.to_numpy()])
    export = {
        "vitals": hours.assign(HR=70 + hours["hour"] % 9),
        "medications": stays["drug"].dropna().rename("hour").reset_index().assign(drug="meropenem", route="IV"),
        "cultures": stays["culture"].dropna().rename("hour").reset_index().assign(specimen="blood"),
    }
    predictions = hours.assign(risk=np.where(alarm, 0.5, hours["hour"] / 1000), alarm=alarm.astype(int))
    return export, predictions, stays["onset"].dropna().reset_index()


def run_evaluate(**options):
    export, predictions, onsets = make_inputs()
    arguments = {"data": export, "predictions": predictions, "onsets": onsets} | options
    return sepsislib.evaluate(**arguments, note=lambda line: None)


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("evaluate")


@pytest.fixture(scope="module", autouse=True)
def metrics(output_directory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(render, "STAYS_PER_BLOCK", 2)
        return run_evaluate(report=output_directory / "report", review=output_directory / "review")


@pytest.fixture
def page(browser):  # noqa: F811
    with open_page(browser, width=390) as page:
        yield page


def test_alerts_are_compared_with_treatment(metrics, output_directory):
    assert (metrics["caught_by_alert"], metrics["caught_before_treatment"]) == (2 / 3, 1 / 3)
    assert (metrics["alerts"], metrics["alerts_on_antibiotics"], metrics["hours_before_treatment"]) == (5, 2 / 5, 5.5)
    page_text = read_page_text(output_directory / "report")
    assert "33% of cases are caught before any antibiotic or culture (1 of 3)" in page_text
    assert "zzq" not in (re.sub(r'"data:image[^"]*"', "", (output_directory / "report" / "index.html").read_text()))


def test_source_with_only_cultures_leaves_antibiotics_unknown(tmp_path):
    export = {name: table for name, table in make_inputs()[0].items() if name != "medications"}
    metrics = run_evaluate(data=export, report=tmp_path)
    assert "alerts_on_antibiotics" not in metrics
    assert "67% of cases are caught before any culture (2 of 3)" in read_page_text(tmp_path)


def test_ward_rate_counts_ineligible_stays_and_hours_after_onset(metrics, output_directory):
    assert metrics["alerts_per_day"] == 24 * 5 / (3 * 23 + 2 * STAY_HOURS)
    assert metrics["alerts_per_day_all_stays"] == 24 * 10 / (6 * STAY_HOURS)
    assert "20-bed unit hears 20.0 alerts a day (10 alerts in 10 patient-days)" in read_page_text(
        output_directory / "report"
    )


def test_ward_rate_omits_stays_without_predictions(tmp_path):
    metrics = run_evaluate(predictions=make_inputs()[1].query("patient_id != 'zzq-arrival'"), report=tmp_path)
    assert metrics["alerts_per_day_all_stays"] == 24 * 6 / (5 * STAY_HOURS)
    assert "no scores for 17% of all adults' hours" in read_page_text(tmp_path)


def test_table_lists_every_eligible_stay(output_directory):
    table = pd.read_csv(output_directory / "review" / "eligible_stays.csv", index_col="patient_id")
    columns = ["result", "alerts", "false_alerts", "hours_before_onset", "caught_before_treatment"]
    assert table[columns].fillna(-1).T.to_dict("list") == {
        f"'{MARKUP_ID}": ["no sepsis", 2, 2, -1, -1],
        "zzq-early": ["caught", 1, 0, 6, 1],
        "zzq-missed": ["missed", 1, 1, -1, 0],
        "zzq-quiet": ["no sepsis", 0, 0, -1, -1],
        "zzq-treated": ["caught", 1, 0, 4, 0],
    }
    assert table.loc["zzq-early", ["onset_hour", "first_antibiotic_hour", "first_culture_hour"]].tolist() == [
        20,
        21.5,
        19.5,
    ]


def test_review_is_readable_only_by_its_owner_even_after_a_rerun(output_directory, tmp_path):
    directory = shutil.copytree(output_directory / "review", tmp_path / "review")
    (directory / "index.html").chmod(0o644)
    run_evaluate(review=directory)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (directory, *directory.iterdir())] == [0o700, 0o600, 0o600]


@pytest.mark.parametrize(
    ("review", "error_pattern"),
    [
        ("report", "shared with the --report"),
        ("report/cases", "shared with the --report"),
        ("export/cases", "read as part of the source"),
        ("notes", "not a case review"),
        ("notes/eligible_stays.csv", "is a file"),
    ],
)
def test_unsafe_review_directory_is_rejected(tmp_path, review, error_pattern):
    export = shutil.copytree(resources.files("sepsislib") / "example_export", tmp_path / "export")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "eligible_stays.csv").write_text("another program's file")
    with pytest.raises(sepsislib.InputError, match=error_pattern):
        run_evaluate(data=export, mapping=export / "mapping.yaml", report=tmp_path / "report", review=tmp_path / review)


def read_timeline(page, stay_id):
    page.locator("#heading", has_text=stay_id).wait_for()
    return [row.locator("td:not(:empty)").all_inner_texts() for row in page.locator("#timeline tr").all()]


def test_review_lists_and_draws_each_kind_of_stay(page, output_directory):
    page.goto((output_directory / "review" / "index.html").as_uri())
    assert page.locator(".banner").inner_text().startswith("Patient data")
    assert page.locator("#tabs small").all_inner_texts() == ["1 stay", "2 stays", "2 stays"]
    assert ["19", "Worst score 1 to 12 hours before onset", "1.9%"] in read_timeline(page, "zzq-missed")

    page.get_by_role("button", name="Caught").click()
    assert read_timeline(page, "zzq-early") == [
        ["14", "Timely alert", "50%"],
        ["19.5", "Culture taken"],
        ["20", "Sepsis begins"],
        ["21.5", "Antibiotic started"],
        ["30", "Alert, not evaluated", "50%"],
    ]
    assert [page.locator(f"svg .{name}").count() for name in ("alert", "antibiotic", "culture")] == [2, 1, 1]
    assert page.locator("[data-name=HR]").evaluate("line => line.points.length") == STAY_HOURS
    page.get_by_role("button", name="zzq-treated").click()
    assert read_timeline(page, "zzq-treated")[0] == ["9.5", "Antibiotic started"]
    assert "caught 4 h ahead, after treatment" in page.locator("#summary").inner_text()


def test_review_search_shows_an_id_with_markup_as_text(page, output_directory):
    page.goto((output_directory / "review" / "index.html").as_uri())
    page.get_by_role("button", name="False alerts").click()
    page.get_by_role("searchbox").fill("<IMG")
    assert [row[1] for row in read_timeline(page, MARKUP_ID)] == ["False alert", "Antibiotic started", "False alert"]
    assert (page.locator("#stays li").count(), page.locator("img").count(), page.title()) == (1, 0, render.TITLE)


def test_review_gives_the_reasons_that_predict_gives(page, tmp_path):
    export = resources.files("sepsislib") / "example_export"
    options = {"mapping": export / "mapping.yaml", "note": lambda line: None}
    predictions = sepsislib.predict(export, explain=True, **options)
    sepsislib.evaluate(export, predictions, review=tmp_path, **options)
    page.goto((tmp_path / "index.html").as_uri())
    page.get_by_role("button", name="Caught").click()
    stay_id = page.locator("#stays button").first.inner_text().split()[0]
    actual = {int(row[0]): row[3] for row in read_timeline(page, stay_id) if row[1] == "Timely alert"}
    expected = predictions[predictions["patient_id"] == stay_id].set_index("hour")["reasons"]
    assert actual and actual == expected[list(actual)].to_dict()


def test_slider_shows_the_totals_of_each_threshold(page, output_directory):
    def read_totals():
        terms, values = (page.locator(f"#slider {tag}:visible").all_inner_texts() for tag in ("dt", "dd"))
        return dict(zip(terms, values, strict=True))

    page.goto((output_directory / "report" / "index.html").as_uri())
    in_use = read_totals()
    assert (in_use["Cases caught"], in_use["All alerts a day on 20 beds"]) == ("67% (2 of 3)", "20.0")
    page.locator("#threshold").press("End")
    lowest, predictions = read_totals(), make_inputs()[1]
    alarm = predictions["risk"] >= float(lowest["Alerts at"].split()[0])
    expected = run_evaluate(predictions=predictions.assign(alarm=alarm.astype(int)))
    assert lowest["Cases caught"] == "100% (3 of 3)"
    assert lowest["Alerts that are false"].endswith(f"({expected['false_alerts']} of {expected['alerts']})")
    assert lowest["All alerts a day on 20 beds"] == f"{20 * expected['alerts_per_day_all_stays']:.1f}"
