"""The front page states only what the run's tables support."""

import re

import pandas as pd
import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from nbformat.v4 import new_code_cell, new_output

from sepsislib.entries import ADDED, read_descriptions
from sepsislib.execution.manifest import PUBLISHED
from sepsislib.reporting.findings import Findings
from sepsislib.reporting.front_page import render_readme
from sepsislib.reporting.latex import format_latex_table
from sepsislib.reporting.markdown import escape_except_emphasis, escape_text
from sepsislib.reporting.run_results import RunResults
from tests.conftest import ROOT
from tests.reporting.synthetic_run import add_intervals, make_benchmark_row, write_run

NAMES_WITH_MARKUP = [
    "<b>ICU</b>",
    "[a](b.csv)",
    "![a](b.png)",
    "a|b",
    "*a* _b_ c_d",
    "`a`",
    r"a\[b](c)",
    "&lt;",
    "{{ a }}",
]


def render_front_page(tmp_path, notebooks, tables=(), **manifest_fields):
    return render_readme(RunResults(write_run(tmp_path, dict.fromkeys(notebooks, {}), tables, **manifest_fields)))


def render_markdown(text):
    return BeautifulSoup(MarkdownIt("commonmark").enable("table").render(text), "html.parser")


def make_paper_tables(verdict="reproduced", noise=0.6, seeds=5, noise_seeds=5):
    """Return the tables of notebooks 11 and 41, for a run as described that scores 0.82."""
    headline = {"paper": "zhao", "verdict": verdict, "headline": 0.83, **add_intervals(as_described=0.82)}
    variant = {"variant": "as described", **add_intervals(auroc=0.82, noise=noise), "contradicts_text": "no"}
    other_variant = variant | add_intervals(auroc=0.777, noise=0.666) | {"variant": "other", "seeds": 1}
    return {
        "11_headline": [headline | {"seeds": seeds}],
        "41_variants": [variant | {"seeds": noise_seeds}, other_variant],
    }


@pytest.mark.parametrize("name", NAMES_WITH_MARKUP)
def test_escaped_name_renders_literally(name):
    cell = render_markdown(f"| h |\n|---|\n| {escape_text(name)} |").td
    assert (cell.get_text(), cell.find_all()) == (name, [])


def test_a_finding_keeps_only_its_emphasis_and_code():
    paragraph = render_markdown(escape_except_emphasis("**A** `b_c` is *d*.\n\n# <i>e</i> ![f](g.png) [h](i)")).p
    assert [tag.name for tag in paragraph.find_all()] == ["strong", "code", "em"]
    assert paragraph.get_text() == "A b_c is d. # <i>e</i> ![f](g.png) [h](i)"


def test_main_table_has_the_main_models_and_a_user_entry_linked_to_its_cell(tmp_path):
    models = ["duan_dfsp", "duan_lightgbm", "example_model", "my <model>"]
    rows = [make_benchmark_row(model, 0.1 * index) for index, model in enumerate(models)]
    saved = new_output("display_data", {"text/plain": ""}, metadata={"files": ["resamples/duan_dfsp.parquet"]})
    cells = {"10_baselines": [new_code_cell("import numpy"), new_code_cell("study.benchmark()", outputs=[saved])]}
    page = render_front_page(tmp_path, ["10_baselines"], {"benchmark": rows}, cells=cells)
    assert [(row.a["href"], row("td")[1].text) for row in render_markdown(page).tbody("tr")] == [
        ("notebooks/10_baselines.ipynb", "0.300 (0.290 to 0.310)"),
        ("notebooks/10_baselines.ipynb#cell-2", "0.000 (-0.010 to 0.010)"),
    ]
    assert render_markdown(page).tbody.a.text == "my <model>"
    assert "[The full table](tables/benchmark.csv)" in page


def test_every_published_entry_has_a_description():
    models = RunResults(PUBLISHED).read_benchmark().index
    assert [model for model in models if read_descriptions()[model].origin == ADDED] == ["example_model"]


@pytest.mark.parametrize(("auroc", "is_stated"), [(0.64, True), (0.505, False)])
def test_length_of_stay_finding_depends_on_its_auroc(tmp_path, auroc, is_stated):
    page = render_front_page(tmp_path, ["10_baselines"], {"benchmark": [make_benchmark_row("clock", 0.2, auroc)]})
    assert ("Length of stay by itself predicts sepsis" in page) == is_stated
    assert f"an AUROC of {auroc:.3f}" in page


@pytest.mark.parametrize(
    ("data", "noise", "summary", "detail"),
    [
        ("physionet2019", 0.32, "The public benchmark mostly rewards", "keeps 80% of its utility (0.320 of 0.400)"),
        ("ward", 0.32, "On these data, the benchmark mostly rewards", "keeps 80%"),
        ("physionet2019", 0.204, "Part of the benchmark's score", "keeps 51%"),
        ("physionet2019", -0.02, "This run does not show", "earns a utility of -0.020, against 0.400"),
    ],
)
def test_first_finding_depends_on_the_noise_control(tmp_path, data, noise, summary, detail):
    rows = [make_benchmark_row("best_predictor", 0.4), make_benchmark_row("noise", noise)]
    finding = render_markdown(render_front_page(tmp_path, ["10_baselines"], {"benchmark": rows}, data=data)).li.text
    assert finding.startswith(summary) and detail in finding
    assert "the labels, the ICU hour and the times of measurement" in finding


@pytest.mark.parametrize(("noise", "conjunction"), [(0.81, "but"), (0.6, "and")])
def test_reproduced_verdict_stands_with_its_noise_result(tmp_path, noise, conjunction):
    page = render_front_page(tmp_path, ["11_zhao", "41_zhao"], make_paper_tables(noise=noise))
    assert f"Zhao's is reproduced (AUROC 0.820), {conjunction} noise scores {noise:.3f}" in page
    assert ("reproduced, but noise scores as well" in page) == (conjunction == "but")
    assert "[Early Prediction of Sepsis Based on Machine Learning Algorithm](https://doi.org/10.1155/" in page


@pytest.mark.parametrize(
    ("settings", "profile", "expected"),
    [
        ({}, "standard", ["0.820", "0.600"]),
        ({"noise_seeds": 4}, "standard", ["0.820"]),
        ({"verdict": "descriptive", "seeds": 4}, "standard", []),
        ({"verdict": "descriptive: a setting differs from the paper's"}, "standard", []),
        ({"verdict": "descriptive", "seeds": 1, "noise_seeds": 1}, "quick", ["0.820", "0.600"]),
    ],
)
def test_descriptive_results_appear_only_under_a_warning(tmp_path, settings, profile, expected):
    page = render_front_page(tmp_path, ["11_zhao", "41_zhao"], make_paper_tables(**settings), profile=profile)
    assert [value for value in ("0.820", "0.600", "0.777", "0.666") if value in page] == expected
    assert ("Do not cite" in page) == (profile == "quick")


def test_output_of_a_failed_notebook_is_not_reported(tmp_path):
    page = render_front_page(tmp_path, ["10_baselines"], make_paper_tables())
    assert "reproduced" not in page
    assert re.search(r"did not finish: 00, 01, 02, 03, 04, 11, ", page)


def test_earlier_release_shows_the_noise_control_of_its_run_as_described(tmp_path):
    tables = make_paper_tables()
    headline = {name: value for name, value in tables["11_headline"][0].items() if name != "seeds"}
    reading = {"reading": "as described", **add_intervals(auroc=0.82, noise=0.6), "against_the_text": "no"}
    tables = {"11_headline": [headline | add_intervals(closest=0.9, noise=0.888)], "11_readings": [reading]}
    page = render_front_page(tmp_path, ["11_zhao"], tables)
    assert "on noise 0.600 (0.590 to 0.610)" in page and "0.888" not in page
    assert "from an earlier release" in page


@pytest.mark.parametrize(("source", "is_reported"), [("eicu-demo", True), ("simulated", False)])
def test_external_result_requires_real_data(tmp_path, source, is_reported):
    row = {"source": source, "stays": 1500, "septic": 60, "hospitals": 30, "resampled": "hospitals"}
    row |= add_intervals(auroc=0.61, utility=0.1, alerts_that_are_false=0.9)
    rows = [row | {"model": model} for model in ("shipped_model", "news")]
    page = render_front_page(tmp_path, ["25_external"], {"25_external": rows})
    texts = ["0.610 (0.600 to 0.620)", "1,500 stays of", "In 30 other hospitals, 90% of"]
    assert [text in page for text in texts] == [is_reported] * 3
    assert ("was given no other hospitals" in page) != is_reported


@pytest.mark.published
def test_readme_matches_the_published_verdicts():
    rows = render_markdown((ROOT / "README.md").read_text(encoding="utf-8"))("tr")
    for paper in Findings(RunResults(PUBLISHED)).papers.reset_index().itertuples():
        row = next(row for row in rows if row.get_text().strip().lower().startswith(paper.paper))
        assert row.strong.get_text() == paper.verdict.partition(":")[0]
        assert f"{paper.headline:.3f}" in row.get_text()


def test_latex_table_has_intervals_and_escaped_text():
    table = pd.DataFrame([{"age_%": name, **add_intervals(auroc=0.8)} for name in ["[18, 40)", r"'=\input{a}&b"]])
    assert format_latex_table(table).splitlines()[2:6] == [
        r"age \% & auroc \\",
        r"\midrule",
        r"{[}18, 40) & 0.800 (0.790 to 0.810) \\",
        r"=\textbackslash{}input\{a\}\&b & 0.800 (0.790 to 0.810) \\",
    ]


def test_latex_table_wraps_long_text_within_the_line():
    table = pd.DataFrame([{"element": "split", "ours": "a long description " * 5, "seeds": 5}])
    assert format_latex_table(table).splitlines()[0] == r"\begin{tabular}{lp{0.72\linewidth}r}"
