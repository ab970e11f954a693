"""Write a run whose tables are computed from its predictions, with no training and no notebook."""

from functools import partial

import numpy as np
import pandas as pd

from sepsislib import papers
from sepsislib.benchmark.external_predictions import (
    bootstrap_external_metrics,
    draw_cluster_weights,
    write_external_predictions,
)
from sepsislib.benchmark.prediction_files import write_predictions
from sepsislib.benchmark.verdicts import read_papers
from sepsislib.metrics.summary import summarize_draws
from sepsislib.metrics.workload import workload
from sepsislib.protocols import Predictions
from sepsislib.reporting.findings import read_headlines
from sepsislib.reporting.run_results import read_table_file
from sepsislib.study import Entry, Study
from tests.reporting.synthetic_run import add_intervals, write_run


def make_fits(separation, seed_count=2):
    """Return fits on one test set, whose scores differ by `separation` between classes."""
    label, patient = np.arange(300) % 3 == 0, np.arange(300) // 2
    noise = np.random.default_rng(round(100 * separation)).normal(size=(seed_count, len(label)))
    return [Predictions(label, separation * label + values, patient) for values in noise]


def fit_heart_rate_rules(train, validation, names):
    def predict(stays):
        heart_rate = stays.values["HR"].fillna(80).to_numpy()
        return {name: heart_rate + index * stays.hour / 10 for index, name in enumerate(names)}

    return predict


def _add_paper(study, paper):
    fits, noise = make_fits(2), make_fits(1)
    study.notebook = f"{paper.notebook}_paper"
    papers.report_headline(study, paper.name, fits)
    study.notebook = f"4{paper.notebook[1]}_sensitivity"
    other = papers.ProtocolVariant("split by row", make_fits(3, 1), make_fits(2.5, 1), "the text splits by patient")
    papers.report_variants(study, paper.name, [papers.ProtocolVariant("as described", fits, noise), other])
    ablations = [papers.Ablation(f"a {kind}", kind, fits, noise) for kind in ("leak", "change of task")]
    papers.report_ablations(study, ablations)


def _add_protocols(study):
    rows = {}
    for separation, protocol in enumerate(["split_by_patient", "split_by_row"]):
        write_predictions(study.out, f"24_{protocol}_noise", noise := make_fits(separation))
        rows[protocol] = papers.summarize_auroc(study, noise, "noise_auroc") | add_intervals(auroc=0.9)
    study.notebook, table = "24_protocols", pd.DataFrame.from_dict(rows, orient="index").rename_axis("protocol")
    for name in ("noise_findings", "protocols"):
        study.table(table, name)


def _add_external(study):
    cohort, clusters = study.cohort, pd.Series(np.arange(len(study.cohort)) % 25)
    risks = fit_heart_rate_rules(None, None, ["shipped_model", "news"])(cohort)
    predictions = {model: (risk.round(), risk > 100) for model, risk in risks.items()}
    write_external_predictions(study.out, cohort, clusters, predictions)
    weights, rows = draw_cluster_weights(clusters, study.resamples), []
    counts = {"stays": len(cohort), "septic": cohort.septic.sum(), "hospitals": 25, "resampled": "hospitals"}
    for model, (risk, alarm) in predictions.items():
        draws = bootstrap_external_metrics(cohort, risk, alarm, weights).join(workload(cohort, alarm, weights))
        rows.append({"model": model, "source": "simulated", **counts, **summarize_draws(draws)})
    study.notebook = "25_external"
    study.table(pd.DataFrame(rows), "external")


def write_scored_run(run_directory):
    """Write a simulated run with every section of the front page, through the library's own writers."""
    study = Study("10_baselines", "simulated", out=str(run_directory))
    cohort, names = study.cohort, ["best_predictor", "noise", "zhao_lightgbm", "duan_dfsp"]
    fit = partial(fit_heart_rate_rules, names=names)
    study.benchmark(fit, dict.fromkeys(names, Entry("heart rate", "none", "yes")))
    study.benchmark_noise(fit, names[2:])
    for paper in ("zhao", "duan"):
        _add_paper(study, read_papers()[paper])
    _add_protocols(study)
    _add_external(study)
    counts = {"patients": len(cohort), "hours": len(cohort.label), "septic": cohort.septic.sum()}
    tables = {"01_counts": [counts | {"positive_hours": cohort.label.sum()}]}
    tables["21_headlines"] = read_headlines(partial(read_table_file, run_directory)).reset_index()
    notebooks = [
        "01_data",
        "10_baselines",
        "11_zhao",
        "15_duan",
        "21_all",
        "24_noise",
        "25_external",
        "41_zhao",
        "45_duan",
    ]
    notebook_fields = dict.fromkeys(notebooks, {"finding": "Its AUROC is 0.4321."})
    return write_run(run_directory, notebook_fields, tables, data="simulated", profile="quick", simulated=True)
