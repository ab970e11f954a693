"""Score, store and load the benchmark entries of one run."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sepsislib.benchmark.cross_validation import SplitResult, pool_predictions, score_predictions
from sepsislib.benchmark.profiles import LAST_FOLD
from sepsislib.benchmark.resample_files import (
    POOLED,
    Draws,
    PairingError,
    ResampleStore,
    StoredDraws,
    get_resample_path,
    read_resample_file,
    select_cv_key,
)
from sepsislib.benchmark.risk_files import write_risks
from sepsislib.cohort import Cohort
from sepsislib.core.errors import InputError
from sepsislib.core.files import write_text
from sepsislib.entries import ADDED, ENTRIES_FILE, Description, is_added_by_user, read_entries_file
from sepsislib.execution.jobs import Jobs
from sepsislib.execution.manifest import PUBLISHED
from sepsislib.execution.run_cache import RunCache, format_missing_message
from sepsislib.metrics.bootstrap import average_over_seeds
from sepsislib.metrics.summary import summarize_draws
from sepsislib.plots import MAIN_MODELS, OUR_MODELS
from sepsislib.tables import write_csv

EXPORTED_MODELS = [*MAIN_MODELS, *OUR_MODELS, "noise", "clock", "news"]  # the front page's, whose risks are exported
NOISE_METRICS = ["utility", "auroc", "auroc_within_hour"]


def _read_model_rows(run_directory: Path, table_name: str, model: str) -> pd.DataFrame:
    """Return the rows of `model` in a shared table: empty if the table or the model is absent."""
    path = run_directory / "tables" / f"{table_name}.csv"
    rows = pd.read_csv(path) if path.exists() else pd.DataFrame(columns=["model"])
    return rows[rows["model"] == model]


def _build_fit_record(name: str, split: str, result: SplitResult) -> dict[str, Any]:
    return {
        "model": name,
        "split": split,
        **result.fit.record.get(name, {"rows": None, "epochs": None, "stopped": "not recorded"}),
        "threshold": result.threshold[name],
        "validation_auroc": result.validation_auroc[name],
        "fit_seconds": result.fit_seconds,
        "predict_seconds": result.predict_seconds,
    }


def _select_last_fold_draws(draws: Draws) -> list[pd.DataFrame]:
    """Return the last fold's draws for each seed."""
    return [table for split, table in draws.items() if split.startswith(LAST_FOLD)]


@dataclass
class ResultStore:
    run_directory: Path
    cohort: Cohort
    profile: str
    resamples: int
    is_open_data: bool
    jobs: Jobs
    cache: RunCache

    @cached_property
    def _outcomes(self) -> Cohort:
        return self.cohort.without_measurements()

    @cached_property
    def _resample_store(self) -> ResampleStore:
        return ResampleStore(self.cohort, self.profile, self.resamples)

    def score_predictions(self, tables: Mapping[str, pd.DataFrame]) -> Draws:
        """Return the draws of each table of predictions, under the same keys."""
        cells = [{"predictions": table, "pool_folds": split == POOLED} for split, table in tables.items()]
        draws = self.jobs.map(score_predictions, cells, cohort=self._outcomes, resamples=self.resamples)
        return dict(zip(tables, draws, strict=True))

    def _get_last_fold_predictions(self, result: SplitResult, name: str) -> pd.DataFrame:
        return pool_predictions(self.cohort, {LAST_FOLD: result}, name)["cv"]

    def add_entries(
        self,
        results: dict[str, SplitResult],
        declarations: Mapping[str, dict[str, str]],
        is_deterministic: bool = False,
    ) -> None:
        """Score and store each entry. `origin` and `description` go to entries.json, other fields to benchmark.csv."""
        rows, fit_rows, descriptions = [], [], {}
        for name, declaration in declarations.items():
            fields = dict(declaration)
            descriptions[name] = Description(fields.pop("origin", ADDED), fields.pop("description", "") or name)
            predictions = pool_predictions(self.cohort, results, name)
            last_fold = self._get_last_fold_predictions(results[LAST_FOLD], name)
            draws = self.score_predictions(predictions | {POOLED: predictions["cv"], LAST_FOLD: last_fold})
            self.cache.save(f"{name} predictions", predictions)
            self.cache.save(f"{name} results", results)
            self._resample_store.write_draws(self.run_directory, name, draws, is_deterministic)
            if self.is_open_data and (name in EXPORTED_MODELS or is_added_by_user(name, descriptions[name])):
                write_risks(self.run_directory, name, self.cohort, predictions["cv"])
            rows += [{"model": name, "split": key, **summarize_draws(draws[key]), **fields} for key in predictions]
            fit_rows += [_build_fit_record(name, split, result) for split, result in results.items()]
        self.add_descriptions(descriptions)
        self._merge_table("benchmark", pd.DataFrame(rows))
        self._merge_table("fits", pd.DataFrame(fit_rows))

    def add_noise_control(self, name: str, predictions: pd.DataFrame, notebook: str) -> None:
        """Store the five-fold `predictions` of the entry `name` on noise, and its paired gain over them."""
        real = self._read_own_draws(name)["cv"][NOISE_METRICS]
        draws = self.score_predictions({"cv": predictions})["cv"]
        self.cache.save(f"{name} noise_predictions", predictions)
        self.cache.save(f"{name} noise_draws", draws)
        if self.is_open_data and name in MAIN_MODELS:
            write_risks(self.run_directory, f"{name}_noise", self.cohort, predictions)
        noise = draws[NOISE_METRICS]
        columns = pd.concat([real, noise.add_prefix("noise_"), (real - noise).add_prefix("gain_")], axis="columns")
        row = {"model": name, "notebook": notebook, **summarize_draws(columns)}
        self._merge_table("noise_controls", pd.DataFrame([row]))

    def add_seeds(self, seed_results: list[SplitResult], names: list[str]) -> None:
        rows = []
        for name in names:
            stored = self._read_own_draws(name)
            self.cache.save(f"{name} seeds", seed_results)
            draws = {split: table for split, table in stored.items() if not split.startswith(f"{LAST_FOLD}_")}
            tables = [self._get_last_fold_predictions(result, name) for result in seed_results]
            draws |= self.score_predictions({f"{LAST_FOLD}_seed_{i}": table for i, table in enumerate(tables, 2)})
            self._resample_store.write_draws(self.run_directory, name, draws)
            for training, table in enumerate(_select_last_fold_draws(draws), 1):
                rows.append({"model": name, "training": training, **table.loc[0, ["utility", "auroc", "auprc"]]})
        self._merge_table("seeds", pd.DataFrame(rows))

    def add_descriptions(self, descriptions: dict[str, Description]) -> None:
        with self.cache.lock("entries"):
            merged = read_entries_file(self.run_directory) | descriptions
            content = {model: merged[model]._asdict() for model in sorted(merged)}
            write_text(self.run_directory / ENTRIES_FILE, json.dumps(content, indent=1, ensure_ascii=False) + "\n")

    def _merge_table(self, table_name: str, rows: pd.DataFrame) -> None:
        path = self.run_directory / "tables" / f"{table_name}.csv"
        with self.cache.lock(table_name):
            if path.exists():
                existing = pd.read_csv(path)
                rows = pd.concat([existing[~existing["model"].isin(rows["model"])], rows])
            write_csv(rows.sort_values("model", kind="stable"), path)

    def _find_notebook(self, model: str) -> str:
        for run_directory in (self.run_directory, PUBLISHED):
            if len(rows := _read_model_rows(run_directory, "benchmark", model)):
                return str(rows["notebook"].iloc[0])
        return f"for {model}"

    def load_artifact(self, model: str, artifact: str, notebook: str = "") -> Any:
        return self.cache.load(f"{model} {artifact}", notebook or self._find_notebook(model))

    def has_entry(self, model: str) -> bool:
        """Return whether this run has `model`. If so, the published entry of that name is never a fallback."""
        return len(_read_model_rows(self.run_directory, "benchmark", model)) > 0

    def _find_run_directory(self, model: str) -> Path:
        return self.run_directory if self.has_entry(model) else PUBLISHED

    def _read_entry(self, model: str, notebook: str = "") -> StoredDraws:
        """Return this run's resample file of `model`, or else the published one if it pairs."""
        path = get_resample_path(self._find_run_directory(model), model)
        message = format_missing_message(model, notebook or self._find_notebook(model))
        if not path.exists():
            raise InputError(message)
        stored = read_resample_file(path)
        if cause := self._resample_store.basis.find_mismatch(stored.basis):
            subject = "The entry in the run directory" if self.has_entry(model) else "The published entry"
            raise PairingError(f"{message} {subject} cannot be used because {cause}.")
        return stored

    def _read_draws(self, model: str, notebook: str = "") -> Draws:
        return self._resample_store.decode_draws(self._read_entry(model, notebook))

    def _read_own_draws(self, model: str) -> Draws:
        """Return the draws of an entry that this release wrote in this run."""
        if not self.has_entry(model) or "cv" not in (draws := self._read_draws(model)):
            raise InputError(f"{model} is not in this run, or is from an earlier release. Call `benchmark` first.")
        return draws

    def load_draws(self, model: str, notebook: str = "") -> Draws:
        """Return the draws of `cv` and of each hospital transfer."""
        draws = self._read_draws(model, notebook)
        transfers = {split: table for split, table in draws.items() if not split.startswith(("cv", LAST_FOLD))}
        return {"cv": draws[select_cv_key([draws])], **transfers}

    def load_difference(self, model: str, other: str, split: str) -> pd.DataFrame:
        """Return the draws of `model` minus those of `other`, by a method that both have."""
        first, second = self._read_draws(model), self._read_draws(other)
        key = select_cv_key([first, second]) if split == "cv" else split
        return first[key] - second[key]

    def load_last_fold_draws(self, model: str) -> pd.DataFrame:
        tables = _select_last_fold_draws(self._read_draws(model))
        return pd.DataFrame({name: average_over_seeds(np.array([t[name] for t in tables])) for name in tables[0]})

    def count_last_fold_seeds(self, model: str) -> float:
        is_deterministic = self._read_entry(model).is_deterministic
        return np.inf if is_deterministic else len(_select_last_fold_draws(self._read_draws(model)))

    def compute_seed_spread(self, model: str, metric: str) -> float:
        seeds = _read_model_rows(self._find_run_directory(model), "seeds", model)
        return float(np.ptp(seeds[metric])) if len(seeds) else np.nan

    def list_models(self) -> list[str]:
        """Return the names of all entries that pair with this run's cohort."""
        return list(self._resample_store.find_entries(self.run_directory, PUBLISHED))
