"""`sepsis train`: fit, calibrate and save a model on one or more hospitals' patients, optionally adapting another."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from sepsislib.cohort import Cohort
from sepsislib.core.errors import InputError
from sepsislib.hospital.drift import summarize_measurements
from sepsislib.hospital.evaluate import DEFAULT_ALARM_BUDGET
from sepsislib.hospital.provenance import check_unseen_patients
from sepsislib.hospital.training_data import TrainingData, parse_extra_inputs, read_training_data
from sepsislib.ingestion.export.discovery import Data
from sepsislib.ingestion.export.mapping import MappingSource
from sepsislib.ingestion.pipeline import SIMULATED
from sepsislib.metrics.alarms import find_threshold_for_budget
from sepsislib.metrics.ranking import compute_auroc
from sepsislib.models.adaptation import ADAPTED, blend_with_parent, cross_validate_adaptation
from sepsislib.models.fitting import CohortFit, fit_alarm_rule, fit_cohort
from sepsislib.models.guarantees import describe_guarantees
from sepsislib.models.membership import build_membership_filter
from sepsislib.models.recipes import RECIPES, TRAINING_CONFIGS
from sepsislib.models.serialization import (
    SHIPPED_MODEL_DIRECTORY,
    Model,
    check_output_directory,
    load_model,
    save_model,
)
from sepsislib.splits import require_cases
from sepsislib.tables import number, readable

SHIPPED = "shipped"
ADAPTATION_RESAMPLES = 500
PARENT_RECORD_KEYS = ("patients", "septic", "hours", "measurements", "patients_seen")
CHALLENGE_CREDIT = (
    "Trained on data from the PhysioNet/Computing in Cardiology Challenge 2019, version 1.0.0 (Reyna et al., Critical "
    "Care Medicine 2020; doi:10.13026/v64v-d857), available under CC BY 4.0 and the Open Database License 1.0."
)


def _summarize_cohort(cohort: Cohort) -> dict[str, Any]:
    return {
        "patients": len(cohort),
        "septic": int(cohort.septic.sum()),
        "hours": len(cohort.label),
        "measurements": summarize_measurements(cohort),
        "patients_seen": build_membership_filter(cohort),
    }


def _limit_threshold(threshold: float, cohort: Cohort, risk: np.ndarray, note: Callable[[str], None]) -> float:
    """Replace a threshold of infinity, which would never alarm, with the one for the default alarm budget."""
    if np.isfinite(threshold):
        return threshold
    note(
        "Warning: no threshold has a positive utility on these patients, so never alarming scores better than this "
        f"model. Its threshold is set for {DEFAULT_ALARM_BUDGET} false alerts a patient-day instead."
    )
    return min(find_threshold_for_budget(cohort, risk, DEFAULT_ALARM_BUDGET), float(risk.max()))


def _load_parent(source: Model | str | Path | None, out: Path | None) -> Model | None:
    if source is None or isinstance(source, Model):
        return source
    directory = SHIPPED_MODEL_DIRECTORY if source == SHIPPED else Path(source)
    if out and out.resolve() in (directory.resolve(), SHIPPED_MODEL_DIRECTORY.resolve()):
        raise InputError(f"--out {out} would overwrite the --from model or the shipped model. Use another directory.")
    return load_model(directory)


def _adapt(parent: Model, local: CohortFit, note: Callable[[str], None]) -> tuple[CohortFit, dict[str, Any]]:
    """Return the adapted fit, and the entries that it adds to the training record."""
    parent_score = parent.ensemble(local.cohort)
    parent_alarm = parent.calibration(parent_score) >= parent.threshold
    results = cross_validate_adaptation(local, parent_score, parent_alarm, ADAPTATION_RESAMPLES)
    fit, local_weight = blend_with_parent(parent.ensemble, parent_score, local)
    note(f"On held-out local patients, with 95% intervals:\n{readable(results).to_string()}")
    note(f"Weights from cross-validation: {1 - local_weight:.1f} as it arrived, {local_weight:.1f} local.")
    held_out = results.astype(object).where(pd.notna(results), None).to_dict("index")  # JSON has no NaN
    parent_record = {key: parent.training[key] for key in PARENT_RECORD_KEYS if key in parent.training}
    record = {
        "adaptation": {"local_weight": local_weight, "held_out": held_out},
        "parents": [parent_record, *parent.training.get("parents", [])],
    }
    return fit, record | {key: parent.training[key] for key in ("credit", "simulated") if key in parent.training}


def _describe_sources(data: TrainingData, fit: CohortFit, note: Callable[[str], None]) -> dict[str, Any]:
    """Report each source's AUROC, and return the entries that the sources add to the training record."""
    source = fit.cohort.patients["source"].to_numpy()[fit.cohort.patient]
    for index in range(len(data.readers)) if len(data.readers) > 1 else ():
        auroc = compute_auroc(fit.cohort.label[source == index], fit.out_of_fold[source == index])
        note(f"Out-of-fold AUROC within source {index + 1}: {number(auroc)}.")
    record: dict[str, Any] = {}
    if any(reader.is_challenge and reader.origin.open_name for reader in data.readers):
        record["credit"] = CHALLENGE_CREDIT
    if any(reader.origin.kind == SIMULATED for reader in data.readers):
        record["simulated"] = True
    return record


def train(
    data: Data | list[Data],
    out: str | Path | None = None,
    recipe: str | None = None,
    mapping: MappingSource | list[MappingSource] = None,
    onsets: Data | None | list[Data | None] = None,
    note: Callable[[str], None] = print,
    from_model: Model | str | Path | None = None,
    inputs: Sequence[str] = (),
) -> Model:
    """Train on `data` (a DataFrame, files, or a list of such sources), and save the model in `out` if given.

    With several sources, `mapping` and `onsets` are lists in the same order. `inputs` are keys of EXTRA_INPUTS.
    `from_model` is a model to adapt, its directory, or "shipped"; `training["adaptation"]` then has held-out results.
    `recipe` defaults to "bedside", or to "challenge" for the local trees of an adapted model.
    """
    recipe = recipe or ("bedside" if from_model is None else "challenge")
    if recipe not in RECIPES:
        raise InputError(f"Unknown recipe {recipe!r}. Use one of {', '.join(RECIPES)}.")
    output_directory = Path(out) if out else None
    if output_directory:
        check_output_directory(output_directory)
    parent, inputs = _load_parent(from_model, output_directory), parse_extra_inputs(inputs)
    read_inputs = parse_extra_inputs([*inputs, *(parent.extra_inputs if parent else [])])
    training_data = read_training_data(data, mapping, onsets, read_inputs, note)
    cohort, config = training_data.cohort, TRAINING_CONFIGS[recipe]
    if missing := [name for name in inputs if cohort.values[name].isna().all()]:
        raise InputError(f"--inputs {missing[0]}: no eligible stay has a value. Map its column, or omit this input.")
    require_cases(cohort)
    if parent:
        check_unseen_patients(parent, cohort, note)
    note(f"Training on {len(cohort):,} patients.")

    # One thread per ensemble member, even on two cores, so that the load is balanced and no core idles at the end.
    thread_count = config.fold_count if joblib.cpu_count() > 1 else 1
    extended_recipe = replace(RECIPES[recipe], groups=(*RECIPES[recipe].groups, *inputs))
    with ThreadPoolExecutor(1) as executor:
        summary = executor.submit(_summarize_cohort, cohort)
        fit = fit_cohort(cohort, extended_recipe, config, threads=thread_count)
    fit, adaptation = _adapt(parent, fit, note) if parent else (fit, {})
    calibration, threshold = fit_alarm_rule(fit.cohort, fit.out_of_fold)
    threshold = _limit_threshold(threshold, fit.cohort, calibration(fit.out_of_fold), note)
    # The blend's own AUROC would be optimistic, because its weight was selected on the same patients.
    held_out = adaptation["adaptation"]["held_out"][ADAPTED] if parent else None
    auroc = held_out["auroc"] if held_out else compute_auroc(fit.cohort.label, fit.out_of_fold)
    record = {"out_of_fold_auroc": auroc} | summary.result() | adaptation | _describe_sources(training_data, fit, note)
    model = Model(ADAPTED if parent else recipe, fit.ensemble, calibration, threshold, record)
    if output_directory:
        save_model(model, output_directory)
    for line in describe_guarantees(model.ensemble.groups) if parent or inputs else ():
        note(line)
    if record.get("simulated"):
        note("Simulated data: nothing here is a finding, and the model is for practice only.")
    note(f"Out-of-fold AUROC {auroc:.3f}. Alarms start at a risk of {threshold:.4f}.")
    return model
