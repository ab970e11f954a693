"""How entries.json is read, and how it reaches the front page and the site."""

import json

import pandas as pd
import pytest

from sepsislib.cli import main
from sepsislib.core.errors import InputError
from sepsislib.entries import ADDED, CONTROL, OURS, Description, read_descriptions, with_descriptions
from sepsislib.execution.manifest import PUBLISHED
from sepsislib.reporting.front_page import render_readme
from sepsislib.reporting.run_results import RunResults
from tests.reporting.site_checks import check_links, parse_page
from tests.reporting.synthetic_run import make_benchmark_row, write_run

CUSTOM_ENTRIES = {
    "news": {"origin": OURS, "description": "A <b>modified</b> NEWS"},
    "pulse": {"origin": ADDED, "description": "pulse"},
}


@pytest.fixture
def run_directory(tmp_path):
    rows = [make_benchmark_row(model, 0.1) for model in ("news", "sirs", "pulse")]
    directory = write_run(tmp_path / "run", {"10_baselines": {}}, {"benchmark": rows})
    (directory / "entries.json").write_text(json.dumps(CUSTOM_ENTRIES))
    return directory


def test_run_descriptions_override_the_published_ones(run_directory):
    assert read_descriptions()["news"] == Description(CONTROL, "NEWS (partial), a bedside score")
    table = with_descriptions(pd.DataFrame({"auroc": 0.5}, index=["news", "sirs", "unknown"]), run_directory)
    assert list(table) == ["whose", "what_it_is", "auroc"]
    assert table["whose"].tolist() == [OURS, CONTROL, ADDED]
    assert table["what_it_is"].tolist() == ["A <b>modified</b> NEWS", "SIRS, a bedside score", "unknown"]


def test_run_without_entries_file_renders_the_same_front_page(tmp_path):
    for name in ("manifest.json", "notebooks", "tables", "figures", "resamples"):
        (tmp_path / name).symlink_to(PUBLISHED / name)
    assert render_readme(RunResults(tmp_path)) == render_readme(RunResults(PUBLISHED))


@pytest.mark.parametrize("content", ["{", "[]", '{"news": "text"}', '{"news": {"origin": "ours"}}'])
def test_error_names_a_malformed_entries_file(tmp_path, content):
    (tmp_path / "entries.json").write_text(content)
    with pytest.raises(InputError, match="entries.json must map each model"):
        read_descriptions(tmp_path)


@pytest.mark.slow
def test_site_in_another_directory_has_the_run_descriptions(run_directory, tmp_path):
    assert main(["report", str(run_directory), "--out", str(tmp_path / "site")]) == 0
    check_links(tmp_path / "site")
    table = parse_page(tmp_path / "site" / "index.html").article.table
    tooltips = {code.text: code.get("title") for code in table("code")}
    assert tooltips == {"news": "A <b>modified</b> NEWS"}
    assert "A <b>modified</b> NEWS" in table.text and not table.b
