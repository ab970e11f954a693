"""`sepsis evaluate`: the common benchmark's metrics for any predictions on labelled data, compared with NEWS."""

from collections.abc import Callable, Sequence
from pathlib import Path

from sepsislib.core.errors import InputError, TooFewCases
from sepsislib.hospital.case_review import summarize_review
from sepsislib.hospital.census import Census, CensusReader
from sepsislib.hospital.comparison import Comparison
from sepsislib.hospital.predictions import Scores, check_direction, read_predictions
from sepsislib.hospital.provenance import Provenance, infer_provenance
from sepsislib.hospital.subgroups import build_groupings, find_subgroup_columns
from sepsislib.hospital.thresholds import check_alarm_budget
from sepsislib.hospital.validation_summary import summarize_validation
from sepsislib.ingestion.export.discovery import Data
from sepsislib.ingestion.export.mapping import Mapping, MappingSource
from sepsislib.ingestion.outcomes import LabeledCohort, build_labeled_cohort
from sepsislib.ingestion.pipeline import SIMULATED, SourceReader
from sepsislib.models.serialization import Model, resolve_model
from sepsislib.reporting.review_page.render import check_review_directory, write_review
from sepsislib.reporting.validation_page.formatting import format_patient_share

DEFAULT_ALARM_BUDGET = 0.5  # false alerts per patient-day


def _flag_inverted_tables(tables: list[Data], lower_is_worse: Sequence[str | Path]) -> list[bool]:
    paths = [Path(table).resolve() if isinstance(table, str | Path) else None for table in tables]
    inverted_files = {Path(file).resolve(): file for file in lower_is_worse}
    if unknown := [file for path, file in inverted_files.items() if path not in paths]:
        raise InputError(f"--lower-is-worse {unknown[0]} is not a predictions file. Pass one of the evaluated files.")
    return [path in inverted_files for path in paths]


def _read_scores(
    labeled: LabeledCohort, census: Census, tables: list[Data], mapping: Mapping, inverted: list[bool]
) -> list[Scores]:
    pairs = zip(tables, inverted, strict=True)
    all_scores = [read_predictions(labeled, table, mapping, flag, census=census) for table, flag in pairs]
    names = [scores.name for scores in all_scores]
    for file_number, scores in enumerate(all_scores, 1):
        if names.count(scores.name) > 1:
            scores.name += f" (file {file_number})"
        check_direction(scores, labeled.cohort)
    return all_scores


def _build_notes(scores: Scores, is_primary: bool) -> list[str]:
    notes = []
    if not scores.is_hourly:
        notes.append(f"it comes at times of its own, and covers {scores.covered.mean():.1%} of the hours")
    if scores.unused_row_count:
        notes.append(f"rows not scored, such as those over 3 h after onset: {scores.unused_row_count:,}")
    if is_primary and not scores.is_probability:
        notes.append("it is not a risk between 0 and 1 for every hour, so it was ranked and not judged for calibration")
    if is_primary and scores.alarm is None:
        notes.append("it has no alarm column, so it alarms from the threshold for the budget")
    return [f"{scores.name}: {note}." for note in notes]


def _build_warnings(reader: SourceReader, provenance: Provenance) -> list[str]:
    warnings = ["Simulated data: nothing here is a finding."] * (reader.origin.kind == SIMULATED)
    if overlap := provenance.training_overlap:
        warnings.append(
            f"Not a validation: {provenance.model_name} was trained on {format_patient_share(overlap)}, "
            "so it looks better here than it will on new ones. Evaluate it on other patients."
        )
    elif overlap is None:
        warnings.append(
            "We cannot tell whether these patients trained the model behind these predictions. If they did, the "
            "results are too good." + " For a model from `sepsis train`, give --model." * (not provenance.matched_names)
        )
    return warnings


def evaluate(
    data: Data,
    predictions: Data | list[Data],
    mapping: MappingSource = None,
    onsets: Data | None = None,
    report: str | Path | None = None,
    model: Model | str | Path | None = None,
    alarm_budget: float = DEFAULT_ALARM_BUDGET,
    note: Callable[[str], None] = print,
    subgroups: Sequence[str] = (),
    lower_is_worse: Sequence[str | Path] = (),
    review: str | Path | None = None,
) -> dict[str, float]:
    """Return the first table's metrics with 95% intervals, and paired differences from NEWS and the other tables.

    If `report` is a directory path, write the validation page there, stratified by the columns in `subgroups`.
    If `review` is a directory path, write the case review there. Unlike the validation page, it is patient data.
    """
    check_alarm_budget(alarm_budget)
    tables = predictions if isinstance(predictions, list) else [predictions]
    inverted = _flag_inverted_tables(tables, lower_is_worse)
    if report:
        from sepsislib.reporting.validation_page import render  # deferred: matplotlib is slow to import

        render.check_output_directory(Path(report))
    elif subgroups:
        raise InputError("--subgroup requires --report: only the validation page shows subgroups. Add --report DIR.")
    reader = CensusReader(data, mapping, resolve_model(model).extra_inputs)
    if review:
        check_review_directory(Path(review), Path(report) if report else None, reader.path)
    subgroup_columns = find_subgroup_columns(reader, [subgroups] if isinstance(subgroups, str) else list(subgroups))
    labeled = build_labeled_cohort(reader, onsets)
    cohort, census, notes = labeled.cohort, reader.build_census(), labeled.format_summary()
    if not cohort.label.any() or cohort.label.all():
        raise TooFewCases(f"{reader.source_name} needs both positive and negative hours. Check its labels. {notes[0]}")
    groupings = build_groupings(reader, cohort, subgroup_columns) if report else []
    primary, *other_scores = all_scores = _read_scores(labeled, census, tables, reader.mapping, inverted)
    notes += [line for scores in all_scores for line in _build_notes(scores, scores is primary)]
    provenance = infer_provenance(model, cohort, all_scores)
    comparison = Comparison(cohort, census, primary, other_scores, alarm_budget)
    flags = comparison.find_flags()
    flag_lines = [f"{scores.name}: {text}" for _, scores, messages in flags for text in messages.values()]
    if report:
        summary = summarize_validation(reader, labeled, comparison, provenance, groupings, notes)
        render.write_validation_page(Path(report), summary | {"flags": flag_lines})
    warnings = [*_build_warnings(reader, provenance), *(f"Flag on {line}" for line in flag_lines)]
    if review:
        write_review(Path(review), summarize_review(cohort, comparison, provenance, warnings))
        warnings.append(f"The case review in {review} is patient data, and only your account can read it.")
    for line in [*reader.format_summary(), *notes, *warnings]:
        note(line)
    overlap = provenance.training_overlap
    results = comparison.metrics | {key: len(messages) for key, _, messages in flags}
    return results | ({} if overlap is None else {"share_trained_on": overlap})
