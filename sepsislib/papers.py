"""The notebook API for a paper: its verdict, protocol variants, ablations, side findings and fidelity table."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from IPython.display import display

from sepsislib import plots
from sepsislib.benchmark import verdicts
from sepsislib.benchmark.cross_validation import SplitResult
from sepsislib.benchmark.prediction_files import write_predictions
from sepsislib.benchmark.profiles import is_challenge_cohort
from sepsislib.benchmark.verdicts import read_papers, read_published_results
from sepsislib.cohort import Cohort
from sepsislib.metrics.bootstrap import average_over_seeds, compute_interval
from sepsislib.metrics.ranking import compute_auroc
from sepsislib.protocols import Predictions, bootstrap_aurocs
from sepsislib.study import Study
from sepsislib.tables import choose, readable, with_interval

INTERVAL_SUFFIXES = ("", "_low", "_high")
Fits = Sequence[Predictions]  # one per seed, or per fold if each fold has its own seed


def select_hyperparameter(
    study: Study, name: str, recorded: pd.DataFrame, run_search: Callable[[pd.Index], pd.DataFrame], metric: str
) -> tuple[Any, pd.DataFrame]:
    """Save and display a search's table as `name`. Return the candidate with the highest `metric`, and the table.

    `recorded` is an earlier search on the Challenge's data, indexed by candidate. Only the paper profile repeats it,
    with `run_search(candidates)`, so that the other profiles select the same candidate on every machine.
    """
    if study.profile == "paper":
        table = run_search(recorded.index).set_axis(recorded.index)
    else:
        table = recorded
        study.say("This table records our search on the Challenge's patients. The paper profile repeats the search.")
    display(study.table(table.rename(index=lambda value: f"{value:.2g}" if isinstance(value, float) else value), name))
    return table[metric].fillna(-np.inf).idxmax(), table


def select_learning_rate(
    study: Study, recorded: Mapping[float, float], fit: Callable[..., Predictions], name: str = "tuning", **shared: Any
) -> float:
    """Return the learning rate with the highest validation AUROC. `recorded` maps each candidate to that AUROC.

    The paper profile repeats the search with `fit(learning_rate=rate, **shared)`, which scores validation patients.
    """

    def run_search(rates: pd.Index) -> pd.DataFrame:
        fits = study.map(fit, [{"learning_rate": rate} for rate in rates], **shared)
        return pd.DataFrame({"validation_auroc": [compute_auroc(result.label, result.score) for result in fits]})

    table = pd.Series(recorded).rename_axis("learning rate").to_frame("validation_auroc")
    return float(select_hyperparameter(study, name, table, run_search, "validation_auroc")[0])


def _summarize_draws(name: str, draws: np.ndarray) -> dict[str, float]:
    return dict(zip([name + suffix for suffix in INTERVAL_SUFFIXES], compute_interval(draws), strict=True))


def summarize_seeds(name: str, draws: np.ndarray) -> dict[str, float]:
    """Return the mean of `draws` over seeds (rows), its interval over seeds and patients, and the seed count.

    In each row, element 0 is the estimate and the rest are resamples of the patients.
    """
    return _summarize_draws(name, average_over_seeds(draws)) | {"seeds": len(draws)}


def _collect_test_sets(fits: Fits) -> set[bytes]:
    """Return the distinct test sets of `fits`: one if seeds share it, several for folds."""
    return {np.array([fit.label, fit.patient], np.int64).tobytes() for fit in fits}


def summarize_auroc(study: Study, fits: Fits, name: str = "auroc") -> dict[str, float]:
    """Return `summarize_seeds` of the AUROC, with its standard deviation between seeds if they share a test set."""
    draws = bootstrap_aurocs(fits, study.resamples)
    is_replicated = len(fits) > 1 and len(_collect_test_sets(fits)) == 1
    return summarize_seeds(name, draws) | {f"{name}_seed_sd": draws[:, 0].std(ddof=1) if is_replicated else np.nan}


def compare_aurocs(study: Study, first: Fits, second: Fits) -> dict[str, float]:
    """Return the paired `difference`: the mean AUROC of `first` minus that of `second`, on the same test sets."""
    if _collect_test_sets(first) != _collect_test_sets(second):
        raise ValueError("`first` and `second` have different test sets. Report their AUROCs separately, unpaired.")
    draws = bootstrap_aurocs([*first, *second], study.resamples)
    difference = average_over_seeds(draws[: len(first)]) - average_over_seeds(draws[len(first) :])
    return _summarize_draws("difference", difference) | {"seeds": min(len(first), len(second))}


def _judge_claim(study: Study, paper: str, claimed: float, result: Mapping[str, float], metric: str) -> str:
    estimate, high = result[metric], result.get(f"{metric}_high", np.nan)
    conditions: Any = {"seed_count": result["seeds"], "is_challenge": is_challenge_cohort(study.cohort)}
    return verdicts.judge_claim(read_papers()[paper], claimed, estimate, high, **conditions)


def _publish_predictions(study: Study, name: str, fits: Fits) -> None:
    if study.source.shareable:
        write_predictions(study.out, f"{study.notebook[:2]}_{name}", fits)


def report_headline(study: Study, paper: str, fits: Fits, is_as_described: bool = True) -> pd.Series:
    """Judge the paper's headline by `fits`. Save and display the result, and save `fits` for `load_headline_fits`.

    Pass `is_as_described=False` if a parameter differs from the paper's setting: such a run gets no verdict.
    """
    claimed, result = read_published_results(paper)["headline", "auroc"], summarize_auroc(study, fits, "as_described")
    verdict = _judge_claim(study, paper, claimed, result, "as_described")
    row = {"paper": paper, "model": read_papers()[paper].model, "headline": claimed, **result}
    row["verdict"] = verdict if is_as_described else f"{verdicts.DESCRIPTIVE}: a setting differs from the paper's"
    study.save(f"{paper} headline fits", fits)
    _publish_predictions(study, "as_described", fits)
    columns = ["headline", "as_described", "seeds", "verdict"]
    display(study.table(pd.DataFrame([row]).set_index("paper"), "headline", *columns))
    return pd.Series(row)


def load_headline_fits(study: Study, paper: str) -> Fits:
    return study.load(f"{paper} headline fits", read_papers()[paper].notebook)


def report_claims(study: Study, paper: str, results: Mapping[str, Mapping[str, float]]) -> pd.DataFrame:
    """Judge the paper's other published values, and return the table for display.

    `results` maps an experiment in the paper's CSV file to our `seeds` and metrics, with any interval bounds.
    """
    rows = []
    for (experiment, metric), claimed in read_published_results(paper).items():
        if metric in (result := results.get(experiment, {})):
            row = {"experiment": experiment, "metric": metric, "paper": claimed}
            row |= {f"ours{suffix}": result.get(metric + suffix, np.nan) for suffix in INTERVAL_SUFFIXES}
            rows.append(
                row | {"seeds": result["seeds"], "verdict": _judge_claim(study, paper, claimed, result, metric)}
            )
    return study.table(pd.DataFrame(rows).set_index(["experiment", "metric"]), "verdicts")


def report_findings(
    study: Study, paper: str, results: Mapping[str, Mapping[str, float]], name: str = "findings"
) -> pd.DataFrame:
    """Judge, save and display side findings. `results` maps each to a `difference` that the paper says is positive."""
    table = pd.DataFrame.from_dict(dict(results), orient="index").rename_axis("finding")
    is_challenge, metadata = is_challenge_cohort(study.cohort), read_papers()[paper]
    table["verdict"] = [verdicts.judge_finding(metadata, row, is_challenge=is_challenge) for row in results.values()]
    display(study.table(table, name))
    return table


def report_fidelity(study: Study, paper: str) -> pd.DataFrame:
    """Save the paper's fidelity table in the run, and return it for display."""
    return study.table(verdicts.read_fidelity(paper), "fidelity")


class ProtocolVariant(NamedTuple):
    """One interpretation of a paper's headline experiment."""

    name: str
    fits: Fits
    noise: Fits  # the same protocol on `protocols.as_noise`
    deviation: str = ""  # how the variant contradicts the paper's text, if it does


def report_variants(study: Study, paper: str, variants: Sequence[ProtocolVariant]) -> pd.DataFrame:
    """Plot and save each variant with its noise control. `variants[0]` is the run as described."""
    rows = {
        variant.name: summarize_auroc(study, variant.noise, "noise")
        | summarize_auroc(study, variant.fits)
        | {"seeds": min(len(variant.fits), len(variant.noise)), "contradicts_text": variant.deviation or "no"}
        for variant in variants
    }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("variant")
    table = choose(table, "auroc", "auroc_seed_sd", "noise", "noise_seed_sd", "seeds", "contradicts_text")
    study.table(table, "variants")
    _publish_predictions(study, "noise", variants[0].noise)
    plots.plot_variants(table, paper, read_published_results(paper)["headline", "auroc"])
    study.figure(
        "variants",
        "A row for each protocol variant: its AUROC on real values and on noise, each with its interval, beside a "
        "dashed line at the published figure.",
    )
    return table


class Ablation(NamedTuple):
    """A comparison in which exactly one factor changes. Only a change of task may change the test examples."""

    name: str
    kind: Literal["leak", "change of method", "change of task"]
    on: Fits
    off: Fits


def report_ablations(study: Study, ablations: Sequence[Ablation], name: str = "ablations") -> pd.DataFrame:
    """Save and display each ablation's AUROC, on and off, and their paired difference unless the task changes."""
    rows = {}
    for ablation in ablations:
        on, off = summarize_auroc(study, ablation.on, "on"), summarize_auroc(study, ablation.off, "off")
        if ablation.kind == "change of task":
            difference = _summarize_draws("difference", np.array([np.nan]))
        else:
            difference = compare_aurocs(study, ablation.on, ablation.off)
        rows[ablation.name] = (
            {"kind": ablation.kind} | on | off | difference | {"seeds": min(on["seeds"], off["seeds"])}
        )
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("ablation")
    table = choose(table, "kind", "on", "off", "difference", "seeds")
    study.table(table, name)
    formatted, is_paired = readable(table), table["kind"] != "change of task"
    display(formatted.assign(difference=formatted["difference"].where(is_paired, "not subtracted")))
    return table


def describe_groups(cohort: Cohort) -> pd.DataFrame:
    """Return the demographics of the septic and control patients of `cohort`."""
    first_rows = cohort.values.iloc[cohort.starts[:-1]]
    patients = first_rows.assign(hours=cohort.lengths, group=np.where(cohort.septic, "septic", "control"))
    columns = {"patients": ("hours", "size"), "median age": ("Age", "median"), "share male": ("Gender", "mean")}
    return patients.groupby("group").agg(**columns, **{"median hours of record": ("hours", "median")})


def describe_layers(model: Any) -> pd.DataFrame:
    """Return the type, output shape and parameter count of each layer of a Keras model."""
    rows = []
    for layer in model.layers:
        shape = " by ".join(str(size or "any length") for size in layer.output.shape[1:])
        rows.append((type(layer).__name__, shape, f"{layer.count_params():,}"))
    return pd.DataFrame(rows, columns=["layer", "size of its output", "weights"]).set_index("layer")


def paired_difference(study: Study, model: str, other: str, metric: str, split: str = "cv") -> dict[str, float]:
    return _summarize_draws(metric, study.load_difference(model, other, split)[metric].to_numpy())


def format_metric_name(metric: str) -> str:
    return metric.upper() if metric.startswith("au") else metric


def describe_difference(study: Study, model: str, other: str, metric: str = "auroc") -> str:
    result = paired_difference(study, model, other, metric)
    low, high = result[f"{metric}_low"], result[f"{metric}_high"]
    relation = "above" if low > 0 else "below" if high < 0 else "not distinguishable from"
    label = format_metric_name(metric)
    return f"In {label}, `{model}` is {relation} `{other}`: the paired difference is {with_interval(result, metric)}."


def show_training(study: Study, model: str, results: dict[str, SplitResult]) -> None:
    """Plot the learning curves of the benchmark entry `model`. Each fit must have `parts["network"]`."""
    plots.plot_learning_curves({split: result.fit.parts["network"] for split, result in results.items()}, model)
    study.figure(
        f"learning_curves_{model}",
        f"Training loss, validation loss and validation AUROC of {model} against training steps, with a line for each "
        "split of the benchmark and a dot at the weights that were kept.",
    )
    converged_count = sum(result.fit.record[model]["stopped"] != "limit" for result in results.values())
    study.say(
        f"Early stopping ended {converged_count} of the {len(results)} fits, when the AUROC on validation patients no "
        "longer rose." + (" The others reached the limit on training." if converged_count < len(results) else "")
    )
