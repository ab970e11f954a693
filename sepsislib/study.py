"""The notebook API for a run: its data, profile, cached jobs, and the named files that notebooks share."""

import inspect
import json
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import pandas as pd
from IPython.display import Markdown, display

from sepsislib import plots
from sepsislib.benchmark.cross_validation import SplitResult, pool_predictions, run_split
from sepsislib.benchmark.profiles import LAST_FOLD, PROFILES, select_benchmark_cohort
from sepsislib.benchmark.resample_files import get_resample_path
from sepsislib.benchmark.result_store import ResultStore
from sepsislib.cohort import Cohort
from sepsislib.core.errors import InputError, LeakError, TooFewCases
from sepsislib.core.files import write_text
from sepsislib.core.fingerprint import Fingerprint
from sepsislib.entries import ADDED, Description
from sepsislib.execution.artifacts import report_saved_file, save_figure, save_table
from sepsislib.execution.jobs import Jobs
from sepsislib.execution.options import RUNNER_VARIABLE, split_source_names
from sepsislib.execution.run_cache import RunCache, format_missing_message
from sepsislib.execution.run_directory import prepare_run_directory
from sepsislib.ingestion.load import Source, get_default_run_directory, load_source
from sepsislib.metrics.bootstrap import MIN_SEED_COUNT
from sepsislib.protocols import as_noise
from sepsislib.splits import FOLDS, SEED, benchmark_splits, derive_seeds, require_cases
from sepsislib.tables import choose, readable

SPLIT_COUNT = FOLDS + 2  # the folds and both hospital transfers


class Entry(NamedTuple):
    """The metadata of a benchmark entry. `origin` is one of the constants in `sepsislib.entries`."""

    inputs: str
    look_back: str
    sees_clock: str
    description: str = ""
    origin: str = ADDED


def run_benchmark(
    fit_model: Callable[..., Any],
    cohort: Cohort,
    names: list[str],
    jobs: Jobs,
    split_count: int = SPLIT_COUNT,
    /,
    **settings: Any,
) -> dict[str, SplitResult]:
    """Run `fit_model(train, validation, **settings)` on the first `split_count` splits, each with its own `seed`."""
    if Fingerprint(fit_model, settings).cohorts:
        raise LeakError("The fitting function reaches a labelled cohort. Use only its `train` and `validation`.")
    splits = dict(list(benchmark_splits(cohort).items())[:split_count])
    cells = [{"train": train, "test": test, "settings": settings} for train, test in splits.values()]
    if "seed" in settings:
        for cell, seed in zip(cells, derive_seeds(settings["seed"], len(cells)), strict=True):
            cell["settings"] = settings | {"seed": seed}
    return dict(zip(splits, jobs.map(run_split, cells, fit_model=fit_model, cohort=cohort, names=names), strict=True))


class Study:
    def __init__(
        self,
        notebook: str,
        data: str,
        events: str = "simulated",
        profile: str = "quick",
        out: str = "",
        jobs: int = 1,  # above 1 spawns processes, so a script needs `if __name__ == "__main__"`
        scheduler: str = "",
        show_patients: bool = False,
        mapping: str | Path = "",  # `mapping` and `onsets` apply to `data` only
        onsets: str | Path = "",
        formats: Sequence[str] = (),
        seed: int = SEED,  # for training only: a notebook passes `study.seed` to its fits
    ):
        if profile not in PROFILES:
            raise InputError(f"`profile` must be one of {', '.join(PROFILES)}, not {profile!r}.")
        if type(jobs) is not int or jobs < 0 or type(show_patients) is not bool:
            raise InputError(f"`jobs` must be an int >= 0 and `show_patients` a bool, not {jobs!r}, {show_patients!r}.")
        self.notebook, self.profile, self.source = notebook, profile, load_source(data, mapping, onsets)
        self._data, self._events, self._show_patients, self._formats = data, events, show_patients, formats
        self.out = Path(out) if out else get_default_run_directory(self.source, profile)
        prepare_run_directory(self.out, is_default=not out)
        self._scratch = Path(os.environ[RUNNER_VARIABLE]) if RUNNER_VARIABLE in os.environ else None
        self.jobs = Jobs(jobs, scheduler or None, self._scratch)
        self.resamples, self.seed = PROFILES[profile].resamples, seed
        self._used_event_sources: dict[str, Source] = {}
        self._in_event_section = self._published_notice_shown = False
        self._external: Source | None = None
        self._tables_from_other_sources: set[str] = set()
        plots.apply_theme()
        pd.set_option("display.max_colwidth", None, "display.max_rows", 100, "display.max_columns", 40)
        if self.source.simulated:
            self.say("**Simulated data.** This page shows that the code runs. Nothing on it is a finding.")

    @cached_property
    def event_source(self) -> Source:
        """The source of antibiotics and cultures: `source` if it has them, otherwise the first of `events`."""
        source = self._load_events(self._data if self.source.has_events else split_source_names(self._events)[0])
        if source.simulated and not self.source.simulated:
            self.say("**Simulated events** are used in this section. Nothing computed from them is a finding.")
        self._in_event_section = True
        return source

    @cached_property
    def event_sources(self) -> list[Source]:
        """`event_source`, and every other source in `events` that is not simulated."""
        names = [name for name in split_source_names(self._events) if name != "simulated"]
        sources = [self.event_source, *map(self._load_events, names)]
        return list({source.name: self._used_event_sources[source.name] for source in sources}.values())

    def _load_events(self, name: str) -> Source:
        source = self.source if name == self._data else load_source(name)
        if not source.has_events:
            raise InputError(f"--events {source.name} has no antibiotics. Pass a source that has them, such as MIMIC.")
        return self._used_event_sources.setdefault(source.name, source)

    def back_to_cohort(self) -> None:
        """Declare that later outputs do not use `event_source`, so that it does not mark them as simulated."""
        self._in_event_section = False

    def use_external(self, source: Source) -> None:
        """Record in the manifest that later outputs are computed on the external `source`."""
        self._external = source
        if source.simulated and not self.source.simulated:
            self.say("**The other hospital is simulated.** Nothing computed from it is a finding.")

    @cached_property
    def cohort(self) -> Cohort:
        return select_benchmark_cohort(self.source.cohort, self.profile)

    @cached_property
    def noise_cohort(self) -> Cohort:
        """`cohort` with random values. It keeps the labels, the ICU hour and the times of measurement."""
        return as_noise(self.cohort)

    def pick[T](self, quick: T, standard: T, paper: T) -> T:
        return {"quick": quick, "standard": standard, "paper": paper}[self.profile]

    @property
    def seeds(self) -> list[int]:
        """The training seeds of a finding, derived from `seed`. The quick profile has one."""
        return derive_seeds(self.seed, self.pick(quick=1, standard=MIN_SEED_COUNT, paper=2 * MIN_SEED_COUNT))

    def require_cases(self, cohort: Cohort | None = None) -> None:
        try:
            require_cases(self.cohort if cohort is None else cohort)
        except TooFewCases as error:
            self.stop(str(error))

    def stop(self, reason: str) -> NoReturn:
        """End the notebook with `reason` as its finding. The runner continues with the next notebook."""
        self.conclude(reason)
        raise TooFewCases(reason) from None

    def may_show_patients(self, source: Source | None = None) -> bool:
        """Return whether patient-level values may appear in the report. If not, display a notice."""
        is_allowed = self._show_patients or (source or self.source).shareable
        if not is_allowed:
            self.say("*This shows single patients, so it is left out for data that are not open. See `show_patients`.*")
        return is_allowed

    @property
    def simulated(self) -> bool:
        sources = [self.source, self._external, self.event_source if self._in_event_section else None]
        return any(source.simulated for source in sources if source)

    def say(self, text: str) -> None:
        display(Markdown(text.replace("<", "&lt;").replace("![", "!&#91;")))

    def figure(self, name: str, shows: str = "") -> None:
        """Save the current figure in the report, and display it. `shows` is its alt text."""
        save_figure(self.out, f"{self.notebook[:2]}_{name}", shows, self.simulated, self._formats)

    def table(self, table: pd.DataFrame, name: str, *columns: str, missing: str = "too few cases") -> pd.DataFrame:
        """Save a table in the report, and return it (or only `columns`) formatted for display."""
        name = f"{self.notebook[:2]}_{name}"
        save_table(self.out, name, table)
        if self._in_event_section or self._external:
            self._tables_from_other_sources.add(f"{name}.csv")
        return readable(choose(table, *columns) if columns else table, missing)

    def read_table(self, name: str, notebook: str) -> pd.DataFrame:
        path = self.out / "tables" / f"{name}.csv"
        if not path.exists():
            raise InputError(format_missing_message(name, notebook))
        return pd.read_csv(path)

    def conclude(self, text: str) -> None:
        """Display the notebook's finding, and pass it to the runner for the manifest and the report."""
        text = ("*Simulated, not a finding.* " if self.simulated else "") + text
        facts = {
            "finding": text,
            "events": ",".join(self._used_event_sources) or None,
            "events_digest": ",".join(source.cohort.digest for source in self._used_event_sources.values()) or None,
            "tables_from_other_sources": sorted(self._tables_from_other_sources),
            "device": "gpu" if "gpu" in self.jobs.devices else "cpu",
            "backend": ", ".join(sorted(self.jobs.backends)) or "tensorflow",
            "cluster": bool(self.jobs.scheduler),
            "fits": len(self.jobs.cpu_seconds),
            "fits_computed": self.jobs.computed_count,
            "fit_cpu_seconds": round(sum(self.jobs.cpu_seconds.values()), 1),
        }
        if self._external:
            facts |= {"external": self._external.name, "external_digest": self._external.cohort.digest}
        if self._scratch:
            write_text(self._scratch / "facts.json", json.dumps(facts))
        self.say(text)

    @cached_property
    def _run_cache(self) -> RunCache:
        return RunCache(self.out, self.profile, self.cohort.digest)

    def save(self, name: str, value: Any) -> None:
        self._run_cache.save(name, value)

    def load(self, name: str, notebook: str) -> Any:
        return self._run_cache.load(name, notebook)

    def save_model(self, name: str, network: Any) -> None:
        (self.out / "models").mkdir(parents=True, exist_ok=True)
        network.model().save(self.out / "models" / f"{name}.keras")

    def map[T](self, function: Callable[..., T], cells: Sequence[dict[str, Any]], **shared: Any) -> list[T]:
        return self.jobs.map(function, cells, **shared)

    def call[T](self, function: Callable[..., T], **arguments: Any) -> T:
        return self.jobs.call(function, **arguments)

    @cached_property
    def _result_store(self) -> ResultStore:
        shareable = self.source.shareable
        return ResultStore(self.out, self.cohort, self.profile, self.resamples, shareable, self.jobs, self._run_cache)

    def benchmark(self, fit: Callable[..., Any], entries: dict[str, Entry], **settings: Any) -> dict[str, SplitResult]:
        """Enter models in the common benchmark. `fit(train, validation, **settings)` returns a predictor or a Fit.

        If `settings` has `seed`, each split gets its own, derived from it. A `fit` with no `seed` is deterministic.
        """
        self.require_cases()
        results = run_benchmark(fit, self.cohort, list(entries), self.jobs, **settings)
        self.enter(results, entries, is_deterministic="seed" not in {*settings, *inspect.signature(fit).parameters})
        return results

    def enter(self, results: dict[str, SplitResult], entries: dict[str, Entry], is_deterministic: bool = False) -> None:
        """Score each split's risks, and add the entries to the benchmark's tables."""
        metadata = {name: entry._asdict() | {"notebook": self.notebook} for name, entry in entries.items()}
        self._result_store.add_entries(results, metadata, is_deterministic)
        for name in entries:
            report_saved_file(get_resample_path(Path(), name).as_posix())

    def benchmark_noise(self, fit: Callable[..., Any], names: list[str], **settings: Any) -> dict[str, SplitResult]:
        """Train the noise controls of the entries `names`: the five folds of `benchmark`, on `noise_cohort`."""
        results = run_benchmark(fit, self.noise_cohort, list(names), self.jobs, FOLDS, **settings)
        for name in names:
            self.enter_noise(name, pool_predictions(self.cohort, results, name)["cv"])
        return results

    def enter_noise(self, name: str, predictions: pd.DataFrame) -> None:
        """Add the entry `name` to `tables/noise_controls.csv`, given its five-fold `predictions` on noise."""
        self._result_store.add_noise_control(name, predictions, self.notebook)

    def describe_model(self, name: str, description: str, origin: str = ADDED) -> None:
        """Describe a model that is no benchmark entry, for the report."""
        self._result_store.add_descriptions({name: Description(origin, description)})

    def score(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """Bootstrap every metric. `predictions` has `risk` and `alarm` for whole stays, indexed by cohort row."""
        return self._result_store.score_predictions({"scores": predictions})["scores"]

    def reseed(self, fit: Callable[..., Any], names: list[str], **settings: Any) -> list[SplitResult]:
        """Retrain the entries `names` on the last fold with other values of `seed`, for `claims.contest`."""
        train, test = benchmark_splits(self.cohort)[LAST_FOLD]
        extra_count = max(len(self.seeds) - 1, 1)
        seeds = derive_seeds(settings.get("seed", self.seed), SPLIT_COUNT + extra_count)[SPLIT_COUNT:]
        cells = [{"settings": settings | {"seed": seed}} for seed in seeds]
        results = self.map(run_split, cells, fit_model=fit, cohort=self.cohort, train=train, test=test, names=names)
        self.enter_seeds(results, names)
        return results

    def enter_seeds(self, results: list[SplitResult], names: list[str]) -> None:
        """Add each entry's last fold, and the `results` of its other seeds, to `tables/seeds.csv`."""
        self._result_store.add_seeds(results, names)

    def results(self, split: str = "cv") -> pd.DataFrame:
        """Return the benchmark's rows for `split`, indexed by model."""
        table = self.read_table("benchmark", "10_baselines")
        return table[table["split"] == split].set_index("model")

    def show_results(self, *models: str) -> pd.DataFrame:
        table = self.read_table("benchmark", "10_baselines").set_index(["model", "split"]).loc[list(models)]
        metrics = choose(table, "utility", "auroc", "auprc", "auroc_within_hour", "caught", "false_alarms_per_day")
        return readable(metrics.astype(float))  # read_csv parses a column of ones as integers

    def of_model(self, model: str, what: str, notebook: str = "") -> Any:
        """Return an entry's `predictions`, `draws` or `results` by split, its other `seeds`, or its first `fit`.

        For an entry that this run lacks, `draws` are the published ones if the patients and resamples match. Subtract
        draws with `load_difference`, because an entry from an earlier release has those of another method.
        """
        if what == "fit":
            return self._result_store.load_artifact(model, "results", notebook)["fold_1"].fit
        if what != "draws":
            return self._result_store.load_artifact(model, what, notebook)
        draws = self._result_store.load_draws(model, notebook)
        self._notify_if_published(model)
        return draws

    def load_difference(self, model: str, other: str, split: str = "cv") -> pd.DataFrame:
        """Return the paired draws of `model` minus `other`, with one column per metric."""
        difference = self._result_store.load_difference(model, other, split)
        for name in (model, other):
            self._notify_if_published(name)
        return difference

    def count_seeds(self, model: str) -> float:
        """Return the number of seeds behind `last_fold_draws`, or infinity for a deterministic entry."""
        return self._result_store.count_last_fold_seeds(model)

    def last_fold_draws(self, model: str) -> pd.DataFrame:
        """Return an entry's draws on the fold held out from model selection, over its seeds and the patients."""
        draws = self._result_store.load_last_fold_draws(model)
        self._notify_if_published(model)
        return draws

    def seed_spread(self, model: str, metric: str) -> float:
        """Return the range of `metric` over an entry's seeds on the last fold, or NaN if it has one seed."""
        return self._result_store.compute_seed_spread(model, metric)

    def models(self) -> list[str]:
        """List the entries available for paired comparison: this run's, and published ones on the same patients."""
        return self._result_store.list_models()

    def _notify_if_published(self, model: str) -> None:
        if not (self._published_notice_shown or self._result_store.has_entry(model)):
            self._published_notice_shown = True
            self.say("*Entries that this run lacks are the published ones, scored on these patients and resamples.*")
