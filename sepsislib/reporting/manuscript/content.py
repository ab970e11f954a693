"""Collect the values, tables and figures that article.typ typesets."""

import fnmatch
import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

import sepsislib
from sepsislib import plots
from sepsislib.benchmark.profiles import PROFILES
from sepsislib.benchmark.verdicts import DESCRIPTIVE, FIDELITY_STATUSES, TOLERANCE, read_papers, read_published_results
from sepsislib.core.text import format_list
from sepsislib.metrics.bootstrap import MIN_SEED_COUNT
from sepsislib.reporting import figures
from sepsislib.reporting.findings import (
    CHALLENGE,
    EXTERNAL_METRICS,
    MAIN_METRICS,
    NUMBER_WORDS,
    TITLE,
    Findings,
    find_noise_matches,
    format_papers,
    format_range,
    get_sensitivity_notebook,
    read_sensitivity_tables,
)
from sepsislib.reporting.manuscript.results import describe_results
from sepsislib.reporting.run_results import RunResults
from sepsislib.tables import number, with_interval

PAPER_METRICS = {"as_described": "as described", "noise": "on noise", "benchmark": "benchmark"}
PROTOCOL_LABELS = {
    "split_by_row": "Every hour, with hours split at random",
    "split_by_patient": "Every hour, with patients split at random",
    "controls_at_start": "One window per patient, controls at the start of the stay",
    "controls_matched": "One window per patient, controls matched by ICU hour",
}
FINDING_OUTCOMES = {"^(supported|holds).*": "holds", "^(contradicted|does not hold).*": "does not hold"}  # by verdict
SHORT_LABELS = {"best_predictor": "Our predictor", "bedside_predictor": "Bedside"}


def _get_authors(paper: str) -> str:
    return read_papers()[paper].authors


def _format_estimates(table: pd.DataFrame, metrics: Mapping[str, str]) -> pd.DataFrame:
    """Return a text column for each of `metrics`, which maps a column of `table` to its label."""
    rows = [[with_interval(row, metric, "–") for metric in metrics] for _, row in table.iterrows()]
    return pd.DataFrame(rows, table.index, list(metrics.values()))


def _format_models(findings: Findings, table: pd.DataFrame, metrics: Mapping[str, str]) -> pd.DataFrame:
    return _format_estimates(table, metrics).rename(index=lambda model: findings.run.get_description(model).description)


def _format_cohort(table: pd.DataFrame) -> pd.DataFrame:
    """Keep the columns by outcome, and those by hospital if there are at most two."""
    table = table.set_index("characteristic")
    return table if len(table.columns) <= 4 else table.iloc[:, :2]


def _format_papers(papers: pd.DataFrame) -> pd.DataFrame:
    table = _format_estimates(papers, PAPER_METRICS)
    table.insert(0, "claimed", papers["headline"].map(number))
    verdicts = papers["verdict"].str.partition(":")[0]
    return table.assign(verdict=verdicts).rename(index=_get_authors)


def _read_side_findings(run: RunResults) -> pd.DataFrame:
    """Return `paper` and `verdict` from every table of `papers.report_findings`, whatever its name."""
    tables = [pd.DataFrame()]
    for name, paper in read_papers().items():
        for file in fnmatch.filter(run.files, f"tables/{get_sensitivity_notebook(paper)}_*.csv"):
            if {"finding", "difference", "verdict"} <= set(table := run.read_table(Path(file).stem)):
                tables.append(table[["verdict"]].replace(FINDING_OUTCOMES, regex=True).assign(paper=name))
    return pd.concat(tables)


def _count_by_paper(table: pd.DataFrame, column: str, values: Sequence[str]) -> pd.DataFrame:
    counts = table.groupby("paper", sort=False)[column].value_counts().unstack(fill_value=0)
    return counts.reindex(index=table["paper"].unique(), columns=values, fill_value=0).rename(index=_get_authors)


def _format_variant_ranges(variants: pd.DataFrame) -> pd.DataFrame:
    rows = {}
    for paper, paper_variants in variants.groupby("paper", sort=False):
        for contradicts_text, group in paper_variants.groupby(paper_variants["contradicts_text"] != "no"):
            label = f"{_get_authors(paper)}, {'contradicting' if contradicts_text else 'allowed by'} the text"
            claimed = number(read_published_results(paper)["headline", "auroc"])
            rows[label] = [len(group), claimed, format_range(group["auroc"]), format_range(group["noise"])]
    columns = ["number", "claimed", "real values", "noise"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("variants")


def _build_tables(findings: Findings) -> dict[str, dict[str, Any]]:
    read_table = findings.run.read_table
    gains = {f"gain_{metric}": f"gain in {label}" for metric, label in MAIN_METRICS.items()}
    outcomes = [*FINDING_OUTCOMES.values(), "inconclusive", DESCRIPTIVE]
    protocol_metrics = {"auroc": "real values", "noise_auroc": "noise"}
    sources: dict[str, tuple[pd.DataFrame, Callable[[pd.DataFrame], pd.DataFrame]]] = {
        "cohort": (read_table("01_table_1"), _format_cohort),
        "fidelity": (
            read_sensitivity_tables(read_table, "fidelity"),
            lambda table: _count_by_paper(table, "status", FIDELITY_STATUSES),
        ),
        "papers": (findings.papers, _format_papers),
        "side_findings": (_read_side_findings(findings.run), lambda table: _count_by_paper(table, "verdict", outcomes)),
        "variant_ranges": (findings.variants, _format_variant_ranges),
        "protocols": (
            findings.protocols,
            lambda table: _format_estimates(table, protocol_metrics).rename(index=PROTOCOL_LABELS),
        ),
        "benchmark": (findings.benchmark, lambda table: _format_models(findings, table, MAIN_METRICS)),
        "gains": (findings.noise_controls, lambda table: _format_models(findings, table, gains)),
        "external": (findings.external, lambda table: _format_models(findings, table, EXTERNAL_METRICS)),
    }
    tables = {name: format_table(table) for name, (table, format_table) in sources.items() if not table.empty}
    return {
        name: {"header": [table.index.name, *table], "rows": table.reset_index().fillna("–").map(str).values.tolist()}
        for name, table in tables.items()
    }


def _render_svg(draw: Callable[..., None], *tables: pd.DataFrame) -> str:
    with matplotlib.rc_context({"svg.hashsalt": "sepsislib", "svg.fonttype": "path"}):
        plots.apply_theme()
        draw(figure := Figure(), *tables)
        figure.savefig(buffer := io.StringIO(), format="svg", metadata={"Date": None})
    return buffer.getvalue()


def _render_figures(findings: Findings) -> dict[str, str]:
    labels = SHORT_LABELS | {paper.model: name.title() for name, paper in read_papers().items()}
    drawings: dict[str, tuple[Any, ...]] = {
        "headlines": (figures.draw_headlines, findings.headlines),
        "variants": (figures.draw_variant_ranges, findings.variants, findings.headlines),
        "leaks": (figures.draw_leaks, findings.leaks),
        "utilities": (
            figures.draw_utilities,
            findings.noise_controls.assign(label=lambda table: table.index.map(lambda model: labels.get(model, model))),
        ),
    }
    return {name: _render_svg(draw, *tables) for name, (draw, *tables) in drawings.items() if not tables[0].empty}


def _format_counts(counts: pd.Series) -> dict[str, str] | None:
    if counts.empty:
        return None
    return {name: f"{counts[name]:,}" for name in ("patients", "hours", "septic")} | {
        "septic_share": f"{counts['septic'] / counts['patients']:.1%}",
        "positive_share": f"{counts['positive_hours'] / counts['hours']:.1%}",
    }


def _read_references() -> dict[str, dict[str, str]]:
    others = pd.read_csv(Path(__file__).with_name("references.csv"), dtype=str, index_col="name").to_dict("index")
    return others | {name: paper._asdict() for name, paper in read_papers().items()}


def build_content(findings: Findings) -> dict[str, Any]:
    run, external = findings.run, findings.external.iloc[0] if len(findings.external) else None
    matches = [] if findings.papers.empty else find_noise_matches(findings.papers)
    lead = findings.benchmark_finding
    return {
        "title": TITLE,
        "version": sepsislib.__version__,
        "source": str(run.data),
        "profile": run.profile,
        "warning": run.warning,
        "missing_notebooks": format_list(run.missing_notebooks or [""]),
        "is_challenge": run.data == CHALLENGE,
        "is_sampled": run.profile == "standard",
        "is_simulated": run.simulated,
        "is_earlier_release": findings.has_earlier_results,
        "is_mostly_noise": findings.is_mostly_noise,
        "is_eicu": external is not None and external["source"].startswith("eicu"),
        "external_source": "" if external is None else external["source"],
        "tolerance": str(TOLERANCE),
        "resamples": f"{PROFILES[run.profile].resamples:,}",
        "min_seed_count": NUMBER_WORDS[MIN_SEED_COUNT],
        "counts": _format_counts(findings.counts),
        "conclusion": lead.summary if lead else "",
        "noise_matches": format_papers(matches, " et al.") if len(matches) else "",
        "results": describe_results(findings),
        "tables": _build_tables(findings),
        "figures": _render_figures(findings),
        "references": _read_references(),
    }
