"""Check the committed files: the published report, the docs and the notebooks."""

import json
import re

import pandas as pd
import pytest

from sepsislib.execution.manifest import read_manifest
from sepsislib.execution.verify import Verification
from sepsislib.notebooks import find_notebooks, read_code_cells
from sepsislib.reporting.findings import HEADLINE_METRICS, MAIN_TABLE_MODELS, Findings
from sepsislib.reporting.front_page import render_main_table, render_readme
from sepsislib.reporting.manuscript import render_manuscript
from sepsislib.reporting.run_results import RunResults
from sepsislib.scoreboard.recompute import recompute_front_page
from sepsislib.tables import with_interval
from tests.conftest import ROOT

PUBLISHED = ROOT / "reports" / "published"


@pytest.mark.published
def test_readme_matches_the_published_metrics():
    assert render_main_table(PUBLISHED, MAIN_TABLE_MODELS) in (ROOT / "README.md").read_text()


@pytest.mark.published
def test_model_card_starts_with_the_external_result():
    introduction = (ROOT / "docs" / "model-card.md").read_text().partition("## The two predictors")[0]
    table = pd.read_csv(PUBLISHED / "tables" / "25_external.csv", index_col="model")
    for model in ("shipped_model", "news", "clock"):
        for metric in ("auroc", "utility", "caught", "patients_alerted", "alerts_that_are_false"):
            assert with_interval(table.loc[model], metric, "none") in introduction


@pytest.mark.published
def test_published_run_is_complete_uses_real_data_and_is_under_60_mb():
    manifest = read_manifest(PUBLISHED)
    assert (manifest["data"], manifest["profile"]) == ("physionet2019", "standard")
    assert list(manifest["notebooks"]) == [path.stem for path in find_notebooks()]
    assert manifest["notebooks"]["04_sepsis_labels"]["events"] == "mimic-iii-demo,mimic-iv-demo,eicu-demo"
    assert "simulated" not in {entry["events"] for entry in manifest["notebooks"].values()}
    assert manifest["notebooks"]["25_external_validation"]["external"] == "eicu-demo"
    directories = ("notebooks", "figures", "tables", "resamples", "risks", "predictions", "examples")
    paths = [path for directory in directories for path in (PUBLISHED / directory).rglob("*")]
    paths += [PUBLISHED / name for name in ("README.md", "manuscript.pdf", "manifest.json", "entries.json")]
    assert sum(path.stat().st_size for path in paths) < 60e6


@pytest.mark.published
def test_published_front_page_and_manuscript_match_the_tables():
    run = RunResults(PUBLISHED)
    assert (PUBLISHED / "README.md").read_text(encoding="utf-8") == render_readme(run)
    assert (PUBLISHED / "manuscript.pdf").read_bytes() == render_manuscript(run)
    findings = Findings(run)
    assert len(findings.main_findings) == 4 and not findings.has_earlier_results
    assert findings.papers[HEADLINE_METRICS].notna().all(axis=None)
    assert all(f"resamples/{model}.parquet" in run.source_cells for model in MAIN_TABLE_MODELS)


@pytest.mark.published
def test_published_predictions_reproduce_the_front_page(real_data):
    result = recompute_front_page(PUBLISHED, str(real_data / "physionet2019"))
    assert Verification.from_table(result).select_checks("failed") == []
    assert {"benchmark.csv", "21_headlines.csv", "24_noise_findings.csv", "25_external.csv"} <= set(result["table"])


@pytest.mark.published
@pytest.mark.parametrize("path", find_notebooks(), ids=lambda path: path.stem)
def test_published_notebook_matches_its_source_and_has_no_errors(path):
    executed_path = PUBLISHED / "notebooks" / path.name
    assert [cell for cell in read_code_cells(executed_path) if not cell.startswith("# This run")] == read_code_cells(
        path
    )
    assert not re.search(r'"stderr"|"traceback"|site-packages', executed_path.read_text())


@pytest.mark.parametrize("path", find_notebooks(), ids=lambda path: path.stem)
def test_source_notebook_has_no_outputs(path):
    assert not any(cell.get("outputs") for cell in json.loads(path.read_text())["cells"])


def test_relative_links_resolve():
    for page in [ROOT / "README.md", PUBLISHED / "README.md", *(ROOT / "docs").glob("*.md")]:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), (page, link)
