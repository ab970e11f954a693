"""Render a run's front page, which is both its README.md and the index of its site.

Every result comes from `Findings`, so that `recompute` can check it. A section is omitted if its table is missing.
"""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd

from sepsislib.benchmark.resample_files import get_resample_path
from sepsislib.benchmark.verdicts import TOLERANCE, Paper, read_papers
from sepsislib.core.text import format_list
from sepsislib.reporting.findings import (
    CHALLENGE,
    EXTERNAL_METRICS,
    MAIN_METRICS,
    TITLE,
    Findings,
    find_noise_matches,
    get_sensitivity_notebook,
)
from sepsislib.reporting.markdown import escape_text, format_table
from sepsislib.reporting.run_results import MANUSCRIPT_FILE, RunResults
from sepsislib.tables import number, with_interval

HEADLINE_FIGURE = "figures/21_headlines.png"
DATA_ORIGINS = {CHALLENGE: "from the public part of the PhysioNet Challenge 2019", "simulated": "all simulated"}

QUESTION = """\
Sepsis is organ failure caused by the body's response to infection, and treatment works better the earlier it starts. \
Many papers report models that predict it from the hourly record of an intensive care unit (ICU). Each uses its own \
patients and protocol, so their scores cannot be compared. We rebuilt five of them. We ask whether each headline \
holds, how the models compare on one task, and how much of a score needs no measured value."""

MEASURES = """\
The **AUROC** is the chance that a septic example gets a higher risk than a non-septic one: 0.5 is chance, and 1 is \
perfect. **Utility** scores the alarms: 0 for never alarming, and 1 for perfect timing. **Noise** is a negative \
control: the same model, trained and tested with every measured value replaced by a random one. It keeps the labels, \
the ICU hour and the times of measurement, so it knows the length of stay and which tests were ordered. Brackets hold \
95% confidence intervals."""

FIGURE_CAPTION = """\
*As described* is our run of the paper's own protocol. *Benchmark* is our build of its model on the common benchmark, \
which is another task, so the gap between the two is no measure of error. Each hatched bar is the run above it, on \
noise. Black lines are confidence intervals."""

VERDICT_RULE = f"""\
A headline is *reproduced* if, on the same data, our run is above it, within {TOLERANCE} of it, or has it inside its \
interval. A lower result is *inconclusive* if a setting that we chose, or material that we did not obtain, could \
explain it. On other data a headline is *not comparable*, which counts neither for nor against the paper."""

BENCHMARK_INTRODUCTION = """\
Every model gives a risk for every hour of held-out patients, from that hour and earlier ones alone, in five-fold \
cross-validation. The AUROC within the ICU hour compares only patients who have stayed equally long. The papers' \
models are our builds of them. NEWS, the National Early Warning Score, is partial, as hourly records lack some of its \
inputs."""

EXTERNAL_INTRODUCTION = """\
We ship our bedside predictor for hospitals to try. Its inputs leave out the ICU hour and how often tests are ordered. \
Here it is scored, unchanged, on another source. The result describes this one fixed model, and not its method."""


def _format_link(run: RunResults, notebook: str, text: str, fragment: str = "") -> str:
    """Link `text` to the notebook with the number `notebook`. Return `text` alone if the run lacks it."""
    name = run.find_notebook(notebook)
    return f"[{text}](notebooks/{quote(name)}.ipynb{fragment})" if name else text


def _format_reference(run: RunResults, notebook: str) -> str:
    return f" See {_format_link(run, notebook, f'notebook {notebook}')}." if run.find_notebook(notebook) else ""


def _format_cell_link(run: RunResults, file: str, text: str, notebook: str = "") -> str:
    """Link `text` to the cell that saved `file`, or to `notebook` if the run does not record that cell."""
    name, cell_index = run.source_cells.get(file, (notebook, None))
    return _format_link(run, name[:2], text, "" if cell_index is None else f"#cell-{cell_index}")


def _format_sources(run: RunResults, *files: str) -> str:
    """Return links to each of `files` and to the cell that saved it."""
    links = [
        f"[{escape_text(file)}]({quote(file)})"
        + (f" ({_format_cell_link(run, file, 'its code')})" if file in run.source_cells else "")
        for file in filter(run.has_file, files)
    ]
    return f" *From {', '.join(links)}.*" if links else ""


def _render_findings(findings: Findings) -> Iterator[str]:
    run = findings.run
    yield f"# {TITLE}"
    if run.warning:
        yield f"**{run.warning}**"
    if main_findings := findings.main_findings:
        yield "\n".join(
            f"- **{escape_text(summary)}** {escape_text(detail)}"
            + (f" {_format_link(run, notebook, 'Details')}" if run.find_notebook(notebook) else "")
            for summary, detail, notebook in main_findings
        )
    yield (
        f"Data: **{escape_text(run.data)}**. Profile: **{run.profile}**. Research software, not a medical device. "
        f"The study is also a [manuscript (PDF)]({MANUSCRIPT_FILE})."
    )
    if findings.has_earlier_results:
        yield (
            "Some of these results are from an earlier release. Their verdicts follow its rule, and their intervals "
            "resample patients but not training seeds."
        )
    if missing := run.missing_notebooks:
        yield f"This is part of the study. These notebooks were not run, or did not finish: {format_list(missing)}."


def _render_introduction(findings: Findings) -> Iterator[str]:
    run = findings.run
    yield "## The question and the data"
    yield QUESTION
    if not findings.counts.empty:
        patients, hours, septic = findings.counts[["patients", "hours", "septic"]]
        description = DATA_ORIGINS.get(run.data, f"from {escape_text(run.data)}")
        yield (
            f"This run has {patients:,} patients and {hours:,} hours of record, {description}. Of those patients, "
            f"{septic:,} ({septic / patients:.1%}) are septic. An hour counts as septic from six hours before onset."
            + _format_reference(run, "01")
        )
    yield MEASURES


def _format_paper(findings: Findings, paper: Paper) -> str:
    """Return a list item with the paper's citation, verdict and noise control."""
    run, row = findings.run, findings.papers.loc[paper.name]
    verdict, _, reason = map(escape_text, row["verdict"].partition(": "))
    text = f"**{paper.authors}: {verdict}**" + (f" ({reason})" if reason else "")
    if verdict == "reproduced" and paper.name in find_noise_matches(findings.papers):
        text = f"**{paper.authors}: reproduced, but noise scores as well**"
    text += f". [{paper.title}](https://doi.org/{paper.doi}), *{escape_text(paper.journal)}*, {paper.year}. "
    text += f"It claims an AUROC of {number(row['headline'])}."
    if not np.isnan(row["as_described"]):
        link = _format_cell_link(run, f"tables/{paper.notebook}_headline.csv", "Our run as described", paper.notebook)
        text += f" {link} scores {with_interval(row, 'as_described')}"
        noise_link = _format_link(run, get_sensitivity_notebook(paper), "on noise")
        text += "." if np.isnan(row["noise"]) else f", and {noise_link} {with_interval(row, 'noise')}."
    if paper.unconsulted and paper.unconsulted not in reason:
        text += f" We did not obtain {paper.unconsulted}."
    return f"- {text}"


def _render_papers(findings: Findings) -> Iterator[str]:
    if findings.papers.empty:
        return
    run = findings.run
    yield "## The five papers"
    if run.has_file(HEADLINE_FIGURE):
        yield f"![Bars of AUROC for each paper: its claim, our runs, and their noise controls]({HEADLINE_FIGURE})"
        caption = (
            FIGURE_CAPTION if run.find_notebook("41") else f"The AUROCs of each paper.{_format_reference(run, '21')}"
        )
        yield caption + _format_sources(run, "tables/21_headlines.csv")
    yield "\n\n".join(_format_paper(findings, read_papers()[name]) for name in findings.papers.index)
    yield VERDICT_RULE


def _format_model(run: RunResults, model: str, notebook: str = "") -> str:
    """Return the description and name of `model`. Given its `notebook`, link to the cell that entered it."""
    description = escape_text(run.get_description(model).description)
    file = get_resample_path(Path(), model).as_posix()
    label = _format_cell_link(run, file, description, notebook) if notebook else description
    return label + (f" `{model}`" if description != escape_text(model) else "")


def _format_benchmark_table(findings: Findings, table: pd.DataFrame, with_links: bool) -> str:
    columns = {
        "model": [
            _format_model(findings.run, model, str(name) * with_links) for model, name in table["notebook"].items()
        ]
    }
    for metric, label in MAIN_METRICS.items():
        columns[label] = [with_interval(row, metric) for _, row in table.iterrows()]
        if metric == "utility" and not findings.noise_utilities.empty:
            noise = findings.noise_utilities.reindex(table.index)
            columns["utility on noise"] = [with_interval(row, "noise_utility", "") for _, row in noise.iterrows()]
    return format_table(list(columns), list(zip(*columns.values(), strict=True)))


def render_main_table(run_directory: Path, models: list[str]) -> str:
    """Return the cross-validation results of `models`, best first, as in the project's README."""
    run = RunResults(run_directory)
    table = run.read_benchmark()
    return _format_benchmark_table(Findings(run), table[table.index.isin(models)], with_links=False)


def _render_benchmark(findings: Findings) -> Iterator[str]:
    if findings.benchmark.empty:
        return
    run, full_table = findings.run, "tables/20_all_models.csv"
    yield "## The common benchmark"
    yield BENCHMARK_INTRODUCTION
    yield _format_benchmark_table(findings, findings.benchmark, with_links=True)
    link = _format_cell_link(run, full_table, "The full table") if full_table in run.source_cells else ""
    yield (
        "Each model links to its code. The highest utility comes first, but the order alone does not show that one "
        f"model beats another. {link or '[The full table](tables/benchmark.csv)'} has every model."
        + _format_sources(run, "tables/benchmark.csv", "tables/noise_controls.csv")
    )


def _render_protocols(findings: Findings) -> Iterator[str]:
    if not (run := findings.run).has_file("tables/24_protocols.csv"):
        return
    link = _format_link(run, "24", "the look-up table", "#look-up-table")
    yield "## What a protocol scores on noise"
    introduction = "We took one fixed model through the common ways of choosing examples and a test set."
    yield " ".join([introduction, *findings.describe_protocols()])
    yield f"To judge another paper, find its protocol in {link}.{_format_sources(run, 'tables/24_noise_findings.csv')}"


def _render_external(findings: Findings) -> Iterator[str]:
    run, table = findings.run, findings.external
    if not run.find_notebook("25"):
        return
    yield "## In other hospitals"
    if table.empty:
        reason = "was given no other hospitals by `--external`, so it " * findings.lacks_external_data
        yield f"This run {reason}has no result for the model that we ship.{_format_reference(run, '25')}"
        return
    yield EXTERNAL_INTRODUCTION
    rows = [
        [_format_model(run, model), *(with_interval(row, metric, "no alerts") for metric in EXTERNAL_METRICS)]
        for model, row in table.iterrows()
    ]
    yield format_table(["model", *EXTERNAL_METRICS.values()], rows)
    stay_count, source, septic_count = table.iloc[0][["stays", "source", "septic"]]
    caveat = " Sepsis is defined there without cultures, so the label differs too." * source.startswith("eicu")
    yield (
        f"These are {stay_count:,} stays of {escape_text(source)}, {septic_count:,} of them septic.{caveat} Each model "
        f"keeps its own alarm threshold.{_format_reference(run, '25')}{_format_sources(run, 'tables/25_external.csv')}"
    )


def _render_limitations(findings: Findings) -> Iterator[str]:
    run = findings.run
    items = [
        "This is a retrospective study. It does not show that an alarm helps a patient, and it must not guide care.",
        "No chart records the onset of sepsis. A rule derives it from treatment and tests, so a model partly learns "
        f"what the staff already suspect, and another rule finds other patients.{_format_reference(run, '04')}",
        "We have not seen any author's code, and no text gave every setting. Fidelity tables list our choices.",
        "Our own predictors were developed on the public patients of the PhysioNet Challenge 2019, so their scores on "
        "those patients may be optimistic.",
    ]
    if run.data == CHALLENGE:
        items.append(
            "The patients come from two hospital systems in the United States, and a septic record ends soon after "
            "onset. Validate a model on your own patients before you trust it."
        )
    if run.profile == "standard":
        items.append("To fit an ordinary computer, training uses samples of the hours.")
    yield "## Limitations"
    yield "\n".join(f"- {item}" for item in items)


def render_summary(run: RunResults) -> str:
    renderers = [_render_findings, _render_introduction, _render_papers, _render_benchmark]
    renderers += [_render_protocols, _render_external, _render_limitations]
    findings = Findings(run)
    return "\n\n".join(paragraph for render in renderers for paragraph in render(findings))


def render_readme(run: RunResults) -> str:
    """Return the front page with a list of the notebooks, which the site has in its sidebar."""
    links = [f"- [{escape_text(name)}](notebooks/{quote(name)}.ipynb)" for name in run.findings]
    return "\n\n".join([render_summary(run), "## The notebooks", "\n".join(links)]) + "\n"
