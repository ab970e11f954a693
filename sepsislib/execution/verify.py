"""`sepsis verify`: compare a run with a reference run, and report every figure and every difference."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from sepsislib.core.errors import InputError
from sepsislib.execution.manifest import PUBLISHED, read_manifest
from sepsislib.execution.table_checks import RELATIVE_TOLERANCE, Check, check_table
from sepsislib.metrics.ranking import compute_auroc

type Record = dict[str, Any]  # one notebook's entry in manifest.json

ENVIRONMENT_DEFAULTS = {"versions": None, "processor": None, "device": None, "backend": "tensorflow", "seed": None}
# Every notebook with an entry appends rows to these.
SHARED_TABLES = ("benchmark.csv", "fits.csv", "seeds.csv", "noise_controls.csv")
COMPARISON_NOTEBOOKS = ("20", "21", "22", "23", "25", "30")
ENTRY_DIRECTORIES = ("resamples", "risks")  # each holds one Parquet file per entry


@dataclass
class Verification:
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was not checked, and why

    @classmethod
    def from_table(cls, table: pd.DataFrame) -> Verification:
        """Judge rows that have every field of Check but `status`."""
        is_close = (table["actual"] - table["expected"]).abs() <= table["tolerance"]
        rows = table.assign(status=is_close.map({True: "ok", False: "failed"})).to_dict("records")
        return cls([Check(**row) for row in rows])

    def select_checks(self, status: str) -> list[Check]:
        return [check for check in self.checks if check.status == status]

    def format_report(self) -> str:
        """Return the figures that agree, the notes, and then the differences, which end the output."""
        passed, changed, failed = map(self.select_checks, ("ok", "changed", "failed"))
        lines = [f"ok       {check.describe()}" for check in passed] + self.notes
        lines += [f"changed  {check.describe()}" for check in changed]
        lines += [f"FAILED   {check.describe()}" for check in failed]
        summary = f"{'Failed' if failed else 'Passed'}: {len(passed):,} figures agree, and {len(failed):,} do not."
        if changed:
            summary += f" Descriptive results or borderline verdicts that changed, which is no failure: {len(changed)}."
        return "\n".join([*lines, summary])


def _read_notebook_rows(run: Path, name: str, notebook: str) -> pd.DataFrame:
    try:
        table = pd.read_csv(run / "tables" / name)
        if name in SHARED_TABLES:
            entries = pd.read_csv(run / "tables" / "benchmark.csv")
            table = table[table["model"].isin(entries["model"][entries["notebook"] == notebook])]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{run / 'tables' / name} is missing or corrupt. Rerun notebook {notebook}.") from error
    return table.reset_index(drop=True)


def _is_same_environment(actual: Record, expected: Record) -> bool:
    # A GPU sums in a nondeterministic order, and the manifest does not describe a cluster's machines.
    if any(record.get("device") == "gpu" or record.get("cluster") for record in (actual, expected)):
        return False
    return all(actual.get(key, default) == expected.get(key, default) for key, default in ENVIRONMENT_DEFAULTS.items())


def _find_source_mismatches(actual: Record, expected: Record) -> Iterator[str]:
    for key in ("events", "external"):
        if actual.get(key) != expected.get(key):
            yield f"--{key} is {actual.get(key) or 'none'}, expected {expected.get(key) or 'none'}"
        elif actual.get(f"{key}_digest") != expected.get(f"{key}_digest"):
            digests = (record.get(f"{key}_digest", "").split(",") for record in (actual, expected))
            sources = zip(actual[key].split(","), *digests, strict=False)
            changed = [name for name, digest, expected_digest in sources if digest != expected_digest]
            yield f"{key}_digest differs for {', '.join(changed)}"


def _list_tables(run: Path, notebook: str) -> list[str]:
    """List the tables in which `notebook` has rows."""
    names = [path.name for path in sorted((run / "tables").glob(f"{notebook[:2]}_*.csv"))]
    shared = [name for name in SHARED_TABLES if (run / "tables" / name).exists()]
    return names + [name for name in shared if len(_read_notebook_rows(run, name, notebook))]


def _check_entry_files(run: Path, against: Path, notebook: str) -> Iterator[Check]:
    """Compare the resampled metrics and hourly risks of the entries of `notebook`."""
    models = _read_notebook_rows(against, "benchmark.csv", notebook)["model"].unique()
    files = [f"{directory}/{quote(str(model), safe='')}.parquet" for model in models for directory in ENTRY_DIRECTORIES]
    for file in (file for file in files if (against / file).exists()):
        try:
            actual, expected = (pd.read_parquet(directory / file) for directory in (run, against))
        except (OSError, ValueError) as error:
            raise InputError(f"{file} is missing or corrupt. Rerun notebook {notebook}.") from error
        try:
            pd.testing.assert_frame_equal(actual, expected, rtol=RELATIVE_TOLERANCE)
            yield Check(file, "the file", "content", "identical", "identical", 0, "ok")
        except AssertionError:
            yield Check(file, "the file", "content", "different", "identical", 0, "failed")


def _measure_fold_seed_sd(paths: list[Path]) -> float:
    """Return the standard deviation between seeds of a fold's AUROC, from two runs' predictions on the same folds."""
    actual, expected = (
        pd.Series({fit: compute_auroc(rows["label"], rows["percentile"]) for fit, rows in table.groupby("fit")})
        for table in map(pd.read_parquet, paths)
    )
    return float((actual - expected).std() / 2**0.5)


def _check_notebook(run: Path, against: Path, notebook: str, actual: Record, expected: Record) -> Verification:
    names, result = _list_tables(against, notebook), Verification()
    if cause := "; ".join(_find_source_mismatches(actual, expected)):
        # Release 0.1.0 did not record which tables depend on --events or --external.
        affected = expected.get("tables_from_other_sources", [name for name in names if name not in SHARED_TABLES])
        names = [name for name in names if name not in affected]
        result.notes.append(f"Unchecked in {notebook} ({cause}): {', '.join(affected) or 'no table'}.")
    # Notebooks 00 to 04 fit no model, so they must match on any machine.
    exact, unchecked = notebook < "10" or _is_same_environment(actual, expected), set[str]()
    for name in names:
        table, reference = (_read_notebook_rows(directory, name, notebook) for directory in (run, against))
        predictions = [directory / "predictions" / f"{name[:2]}_as_described.parquet" for directory in (run, against)]
        if "as_described_seed_sd" in reference and all(path.exists() for path in predictions):
            # A headline over folds has one seed for each fold, so one run alone cannot measure this.
            reference = reference.fillna({"as_described_seed_sd": _measure_fold_seed_sd(predictions)})
            table = table.fillna({"as_described_seed_sd": reference["as_described_seed_sd"]})
        result.checks += check_table(name, table, reference, exact, unchecked)
    if "benchmark.csv" in names and exact:
        result.checks += _check_entry_files(run, against, notebook)
    elif "benchmark.csv" in names:
        unchecked.add("its entries' resamples and risks")
    if not exact:
        result.notes.append(
            f"{notebook} ran with another seed, library version or processor, or on a GPU or a cluster, so it was "
            "compared within the variation between seeds."
            + (f" Unchecked columns with no interval: {', '.join(sorted(unchecked))}." if unchecked else "")
        )
    if actual["code_digest"] != expected["code_digest"]:
        result.notes.append(f"{notebook} ran with different code (code_digest differs).")
    return result


def verify_run(run: Path, against: Path | None = None) -> Verification:
    """Compare the notebooks that `run` and `against` have in common. Raise InputError if they cannot be compared."""
    against = against or PUBLISHED
    actual, expected = read_manifest(run), read_manifest(against)
    if actual == expected:  # two executions differ at least in their times
        raise InputError(
            f"{run} is the same run as {against}, so a comparison would show nothing. Pass a run that you made, or "
            "use --recompute to check a run against its own predictions."
        )
    for key, option in (("data_digest", "--data"), ("profile", "--profile")):
        if actual[key] != expected[key]:
            raise InputError(f"manifest.json: {key} is {actual[key]}, expected {expected[key]}. Use the same {option}.")
    not_run, result = sorted(expected["notebooks"].keys() - actual["notebooks"].keys()), Verification()
    for notebook in sorted(actual["notebooks"].keys() & expected["notebooks"].keys()):
        if notebook[:2] in COMPARISON_NOTEBOOKS and any(name[0] in "13" for name in not_run):
            result.notes.append(f"Unchecked: {notebook} compares only a subset of the entries.")
            continue
        records = actual["notebooks"][notebook], expected["notebooks"][notebook]
        notebook_result = _check_notebook(run, against, notebook, *records)
        result.checks += notebook_result.checks
        result.notes += notebook_result.notes
    if not result.checks:
        raise InputError(" ".join([f"{run} and {against} have no comparable table in common.", *result.notes]))
    result.notes += [f"Unchecked notebooks (not run): {', '.join(name[:2] for name in not_run)}."] if not_run else []
    return result
