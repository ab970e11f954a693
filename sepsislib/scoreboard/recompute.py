"""`sepsis verify --recompute`: rebuild every number of a run's front page from its test predictions, with no training.

The benchmark's risks are scored against the source's labels. A paper's protocol, notebook 24's and the external source
have their own examples, so their labels are stored with the predictions.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import pandas as pd

from sepsislib.benchmark.external_predictions import (
    EXTERNAL_PREDICTIONS_FILE,
    draw_cluster_weights,
    recompute_external_draws,
)
from sepsislib.benchmark.prediction_files import PREDICTIONS_DIRECTORY, read_predictions
from sepsislib.benchmark.profiles import PROFILES, is_challenge_cohort, select_benchmark_cohort
from sepsislib.benchmark.risk_files import RISKS_DIRECTORY, recompute_draws
from sepsislib.benchmark.verdicts import judge_claim, read_papers, read_published_results
from sepsislib.cohort import Cohort
from sepsislib.core.errors import InputError
from sepsislib.ingestion.load import load_source
from sepsislib.ingestion.pipeline import OPEN_DATA, SIMULATED
from sepsislib.metrics.bootstrap import average_over_seeds
from sepsislib.metrics.summary import summarize_draws
from sepsislib.metrics.workload import workload
from sepsislib.protocols import Predictions, bootstrap_aurocs
from sepsislib.reporting.findings import (
    BEST_MODEL,
    EXTERNAL_METRICS,
    INTERVAL_SUFFIXES,
    MAIN_METRICS,
    NOISE_MODEL,
    OUR_ROW,
    Findings,
    get_sensitivity_notebook,
)
from sepsislib.reporting.run_results import RunResults

COLUMNS = ["table", "row", "column", "actual", "expected", "tolerance"]
TOLERANCE = 0.0005  # the published predictions are rounded

type Values = dict[str, float]  # by column; an int must match exactly


class Comparison(NamedTuple):
    table: str
    row: str
    actual: Values
    expected: Mapping[str, float]


def _get_noise_name(model: str) -> str:
    """Return the name of the risk file of the noise control of `model`."""
    return NOISE_MODEL if model == BEST_MODEL else f"{model}_noise"


def _get_prediction_names(paper_name: str) -> dict[str, str]:
    """Return the name of the prediction file behind each of a paper's columns in `read_headlines`."""
    paper = read_papers()[paper_name]
    return {"as_described": f"{paper.notebook}_as_described", "noise": f"{get_sensitivity_notebook(paper)}_noise"}


def _list_prediction_names(findings: Findings) -> Iterator[str]:
    for paper, row in findings.papers.iterrows():
        yield from (name for column, name in _get_prediction_names(paper).items() if not np.isnan(row[column]))
    yield from (f"24_{protocol}_noise" for protocol in findings.protocols.index)


def _require_files(findings: Findings) -> None:
    directory, models = findings.run.directory, findings.benchmark.index
    files = {
        f"{RISKS_DIRECTORY}/{quote(name, safe='')}.parquet"
        for name in [*models, *map(_get_noise_name, findings.noise_utilities.index)]
    }
    files |= {f"{PREDICTIONS_DIRECTORY}/{name}.parquet" for name in _list_prediction_names(findings)}
    files |= set() if findings.external.empty else {EXTERNAL_PREDICTIONS_FILE}
    if missing := sorted(file for file in files if not (directory / file).is_file()):
        raise InputError(
            f"{directory} lacks {len(missing)} of the {len(files)} prediction files behind its front page, such as "
            f"{missing[0]}. A run writes them since release 0.2.0, on open or simulated data only."
        )
    if not files and findings.counts.empty:
        raise InputError(f"{directory} has no result on its front page. Run more notebooks, such as 10.")


class Recomputation:
    """The metrics of a run's predictions. Each `compare` method sets them beside one part of the front page."""

    def __init__(self, findings: Findings, source_cohort: Cohort):
        self.findings, self.run = findings, findings.run
        self.resamples = PROFILES[self.run.profile].resamples
        self.cohort = select_benchmark_cohort(source_cohort, self.run.profile)
        draws, self.seed_counts = recompute_draws(self.run.directory, source_cohort), {}
        for name in _list_prediction_names(findings):
            fits = [Predictions(*columns) for columns in read_predictions(self.run.directory, name)]
            draws[name] = pd.DataFrame({"auroc": average_over_seeds(bootstrap_aurocs(fits, self.resamples))})
            self.seed_counts[name] = len(fits)
        self.metrics = {name: summarize_draws(table) for name, table in draws.items()}

    def _get_estimate(self, file_name: str, metric: str, column: str) -> Values:
        """Return a file's `metric` with its bounds, renamed to `column`. They are NaN if that file was not scored."""
        metrics = self.metrics.get(file_name, {})
        return {column + suffix: metrics.get(metric + suffix, np.nan) for suffix in INTERVAL_SUFFIXES}

    def compare_counts(self) -> Iterator[Comparison]:
        if not self.findings.counts.empty:
            counts = {"patients": len(self.cohort), "hours": len(self.cohort.label)}
            yield Comparison(
                "01_counts", "all", counts | {"septic": int(self.cohort.septic.sum())}, self.findings.counts
            )

    def compare_benchmark(self) -> Iterator[Comparison]:
        for model, row in self.findings.benchmark.iterrows():
            for metric in MAIN_METRICS:
                yield Comparison("benchmark", model, self._get_estimate(model, metric, metric), row)
        for model, row in self.findings.noise_utilities.drop(BEST_MODEL, errors="ignore").iterrows():
            actual = self._get_estimate(_get_noise_name(model), "utility", "noise_utility")
            yield Comparison("noise_controls", model, actual, row)

    def _recompute_protocol(self, paper: str) -> Values:
        values = {"headline": read_published_results(paper)["headline", "auroc"]}
        for column, name in _get_prediction_names(paper).items():
            values |= self._get_estimate(name, "auroc", column)
        return values

    def compare_papers(self) -> Iterator[Comparison]:
        is_challenge = is_challenge_cohort(self.cohort)
        for name, row in self.findings.papers.iterrows():
            paper, values = read_papers()[name], self._recompute_protocol(name)
            noise = {column: values.pop(column) for column in list(values) if column.startswith("noise")}
            if seed_count := self.seed_counts.get(_get_prediction_names(name)["as_described"]):
                estimates = row[["headline", "as_described", "as_described_high"]]
                verdict = judge_claim(paper, *estimates, seed_count=seed_count, is_challenge=is_challenge)
                values["verdict_follows_rule"] = int(verdict == row["verdict"])
            yield Comparison(f"{paper.notebook}_headline", name, values, {**row, "verdict_follows_rule": 1})
            yield Comparison(f"{get_sensitivity_notebook(paper)}_variants", "as described", noise, row)

    def compare_figure(self) -> Iterator[Comparison]:
        for _, row in self.run.read_table("21_headlines").iterrows():
            values = {} if row["paper"] == OUR_ROW else self._recompute_protocol(row["paper"])
            values |= self._get_estimate(row["model"], "auroc", "benchmark")
            values |= self._get_estimate(_get_noise_name(row["model"]), "auroc", "benchmark_noise")
            shown = row.drop(["paper", "model", "verdict"]).dropna().index
            yield Comparison("21_headlines", row["paper"], {name: values[name] for name in shown}, row)

    def compare_protocols(self) -> Iterator[Comparison]:
        for protocol, row in self.findings.protocols.iterrows():
            actual = self._get_estimate(f"24_{protocol}_noise", "auroc", "noise_auroc")
            yield Comparison("24_noise_findings", protocol, actual, row)

    def compare_external(self) -> Iterator[Comparison]:
        if self.findings.external.empty:
            return
        cohort, draws = recompute_external_draws(self.run.directory, self.resamples)
        hours, clusters = pd.read_parquet(self.run.directory / EXTERNAL_PREDICTIONS_FILE), cohort.patients["cluster"]
        weights = draw_cluster_weights(clusters, self.resamples)
        for model, row in self.findings.external.iterrows():
            alerts = workload(cohort, hours[f"{model}_alarm"].to_numpy(), weights)
            values = summarize_draws(draws[model].join(alerts)[list(EXTERNAL_METRICS)])
            values |= {"stays": len(cohort), "septic": int(cohort.septic.sum())}
            values |= {"hospitals": clusters.nunique()} if row["resampled"] == "hospitals" else {}
            yield Comparison("25_external", model, values, row)

    def tabulate(self) -> pd.DataFrame:
        methods = [self.compare_counts, self.compare_benchmark, self.compare_papers]
        methods += [self.compare_figure, self.compare_protocols, self.compare_external]
        rows = [
            (f"{table}.csv", row, column, value, expected[column], 0 if isinstance(value, int) else TOLERANCE)
            for compare in methods
            for table, row, actual, expected in compare()
            for column, value in actual.items()
        ]
        return pd.DataFrame(rows, columns=COLUMNS).dropna(subset=["actual", "expected"], how="all", ignore_index=True)


def recompute_front_page(run_directory: Path, data: str | None = None) -> pd.DataFrame:
    """Return a row of COLUMNS per number: `actual` is recomputed, and `expected` is in the run's `table`.

    A number agrees if `abs(actual - expected) <= tolerance`, which is false for NaN. `data` defaults to the run's own.
    """
    findings = Findings(run := RunResults(run_directory))
    _require_files(findings)
    if not data and run.data not in (*OPEN_DATA, SIMULATED):
        raise InputError(f"{run_directory} is a run on {run.data}, which is no open data set. Pass it as --data.")
    cohort = load_source(data or run.data).cohort.without_measurements()
    try:
        return Recomputation(findings, cohort).tabulate()
    except InputError:
        raise
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{run_directory} has a corrupt table or prediction file ({error}). Rerun it.") from error
