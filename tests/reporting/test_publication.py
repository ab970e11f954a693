"""`recompute_front_page` and the manuscript, on one synthetic run that has every section."""

import json
import re
import shutil

import pandas as pd
import pytest
import typst

from sepsislib.core.errors import InputError
from sepsislib.execution.manifest import PUBLISHED
from sepsislib.execution.verify import Verification
from sepsislib.reporting import manuscript
from sepsislib.reporting.findings import Findings
from sepsislib.reporting.front_page import render_summary
from sepsislib.reporting.manuscript.content import build_content
from sepsislib.reporting.run_results import RunResults
from sepsislib.scoreboard.recompute import recompute_front_page
from sepsislib.tables import with_interval
from tests.conftest import ROOT
from tests.reporting.scored_run import write_scored_run
from tests.reporting.synthetic_run import make_benchmark_row, write_run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def scored_run(tmp_path_factory, private_cache):
    return write_scored_run(tmp_path_factory.mktemp("scored") / "run")


@pytest.fixture
def run_copy(scored_run, tmp_path):
    return shutil.copytree(scored_run, tmp_path / "run")


@pytest.fixture(scope="module")
def recomputed(scored_run):
    return recompute_front_page(scored_run)


def list_failures(run_directory):
    return Verification.from_table(recompute_front_page(run_directory)).select_checks("failed")


def test_every_recomputed_number_agrees(recomputed):
    assert list(recomputed) == ["table", "row", "column", "actual", "expected", "tolerance"]
    assert Verification.from_table(recomputed).select_checks("failed") == []
    assert recomputed["table"].nunique() == 10


def test_no_number_of_the_front_page_escapes_recomputation(run_copy, recomputed):
    """Changing every cell that is not recomputed must change no number on the page."""

    def list_numbers():
        return re.findall(r"\d[\d,.]*", render_summary(RunResults(run_copy)))

    expected = list_numbers()
    for path in (run_copy / "tables").glob("*.csv"):
        table = pd.read_csv(path)
        for column in table.select_dtypes("number"):
            checked = recomputed.query("table == @path.name and column == @column")["expected"]
            table[column] = table[column].where(table[column].isin(checked), table[column] + 7)
        table.to_csv(path, index=False)
    assert list_numbers() == expected
    assert len(expected) > 100 and "0.4321." not in expected  # that is a notebook's answer


def test_recompute_names_each_edited_cell(run_copy):
    edits = {
        "01_counts": "septic",
        "11_headline": "as_described_low",
        "21_headlines": "benchmark_noise",
        "24_noise_findings": "noise_auroc",
        "25_external": "alerts_that_are_false",
        "45_variants": "noise_high",
        "benchmark": "utility",
        "noise_controls": "noise_utility",
    }
    for name, column in edits.items():
        table = pd.read_csv(path := run_copy / "tables" / f"{name}.csv")
        table[column] += 0.001
        table.to_csv(path, index=False)
    pd.read_csv(path := run_copy / "tables" / "15_headline.csv").assign(verdict="reproduced").to_csv(path, index=False)
    expected = {(f"{name}.csv", column) for name, column in (edits | {"15_headline": "verdict_follows_rule"}).items()}
    assert {(check.table, check.column) for check in list_failures(run_copy)} == expected


def test_recompute_fails_on_edited_predictions(run_copy):
    edits = {
        "risks/noise": "risk",
        "risks/duan_dfsp_noise": "alarm",
        "predictions/11_as_described": "percentile",
        "predictions/25_external": "news_risk",
    }
    for file, column in edits.items():
        table = pd.read_parquet(path := run_copy / f"{file}.parquet")
        table.assign(**{column: table[column].sample(frac=1, random_state=0).to_numpy()}).to_parquet(path)
    assert {(check.table, check.row) for check in list_failures(run_copy)} == {
        ("benchmark.csv", "noise"),
        ("noise_controls.csv", "duan_dfsp"),
        ("11_headline.csv", "zhao"),
        ("21_headlines.csv", "zhao"),
        ("21_headlines.csv", "ours"),
        ("25_external.csv", "news"),
    }


def test_recompute_rejects_a_run_without_its_predictions(run_copy):
    (path := run_copy / "predictions" / "41_noise.parquet").write_text("corrupt")
    with pytest.raises(InputError, match="corrupt table or prediction file"):
        recompute_front_page(run_copy)
    path.unlink()
    with pytest.raises(InputError, match=r"lacks 1 of the 13 prediction files .* predictions/41_noise.parquet"):
        recompute_front_page(run_copy)
    with pytest.raises(InputError, match="lacks 2 of the 2 prediction files"):
        recompute_front_page(ROOT / "tests" / "compatibility" / "598bb18" / "run")


def query_manuscript(run_directory, selector):
    """Return the typeset elements that match the Typst `selector`."""
    inputs = {"data": json.dumps(build_content(Findings(RunResults(run_directory))) | {"marker": ""})}
    return json.loads(typst.query(manuscript.ARTICLE, selector, ignore_system_fonts=True, sys_inputs=inputs))


def count_pages(pdf):
    return len(re.findall(rb"/Type ?/Page\b", pdf))


def test_manuscript_is_reproducible_and_marks_every_simulated_page(scored_run, run_copy):
    pdf = manuscript.write_manuscript(RunResults(run_copy), run_copy).read_bytes()
    assert pdf == manuscript.render_manuscript(RunResults(scored_run))
    assert b"/Author" not in pdf and b"CreationDate" not in pdf
    warnings = query_manuscript(scored_run, "<warning>")
    assert len(warnings) == count_pages(pdf) > 3
    assert all("The data are simulated" in json.dumps(warning) for warning in warnings)


def test_manuscript_shows_the_front_page_estimates(scored_run):
    run = RunResults(scored_run)
    estimates = set(re.findall(r"-?\d\.\d{3} \(\S+ to \S+\)", render_summary(run)))
    noise_utilities = {with_interval(row, "noise_utility") for _, row in Findings(run).noise_utilities.iterrows()}
    tables = json.dumps(query_manuscript(scored_run, "table"))
    assert len(estimates) > 15
    assert {estimate for estimate in estimates if estimate not in tables} <= noise_utilities  # those are in a figure


def test_user_text_stays_text_in_the_manuscript(tmp_path):
    names = ['#panic("ward")', "*a* _b_ $c$ @d <e>", "] \\ [ // `f`"]
    rows = [make_benchmark_row(name, 0.1) for name in names]
    run = write_run(tmp_path, {"10_baselines": {}}, {"benchmark": rows}, data=names[0])
    (table,) = query_manuscript(run, "table")
    assert {cell["body"].get("text") for cell in table["children"] if "body" in cell} >= set(names)


def test_manuscript_replaces_only_its_own_file(tmp_path):
    run = RunResults(write_run(tmp_path, {"00_overview": {}}))
    path = manuscript.write_manuscript(run, tmp_path)
    assert manuscript.write_manuscript(run, tmp_path).read_bytes().startswith(b"%PDF")
    path.write_text("my draft")
    with pytest.raises(InputError, match="manuscript.pdf is not from `sepsis report`"):
        manuscript.write_manuscript(run, tmp_path)
    assert path.read_text() == "my draft"


def test_published_manuscript_has_about_eight_pages():
    assert 6 <= count_pages(manuscript.render_manuscript(RunResults(PUBLISHED))) <= 10
