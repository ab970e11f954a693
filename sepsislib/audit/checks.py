"""The outcome of one check, and each check's title and remedy."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from sepsislib.core.text import format_list

MAX_NAMED_COLUMNS = 6


@dataclass(frozen=True)
class Check:
    """`size` is the share or statistic that `evidence` quotes. `columns` are the features at fault."""

    status: Literal["pass", "fail", "not_checked"]
    evidence: str
    size: float | None = None
    columns: tuple[str, ...] = ()


class Description(NamedTuple):
    title: str  # a noun phrase, which also reads well in the methods paragraph
    remedy: str


DESCRIPTIONS = {
    "patient_overlap": Description(
        "patients on both sides of the split",
        "Split by patient, as scikit-learn's GroupShuffleSplit or GroupKFold does, so that all of a patient's rows "
        "are in one partition.",
    ),
    "duplicate_patients": Description(
        "patients repeated under different ids",
        "Remove duplicate records, and split by an id of the person, not of the stay or window.",
    ),
    "duplicate_rows": Description(
        "rows copied before the split", "Split first and oversample the training rows only, or use class weights."
    ),
    "synthetic_rows": Description(
        "synthetic rows made before the split", "Split first and apply SMOTE to the training rows only."
    ),
    "backward_filling": Description(
        "gaps filled backward from later rows",
        "Carry values forward only. Leave the rows before a first measurement missing, or impute the training median.",
    ),
    "interpolation": Description(
        "gaps filled by interpolation",
        "Carry values forward instead: an interpolated value depends on the next measurement.",
    ),
    "label_in_feature": Description(
        "features that reveal the label",
        "Remove each such feature unless it is known before the outcome. If it is not a model input, leave it out "
        "of the table.",
    ),
    "record_end_in_feature": Description(
        "features that reveal the record's length or the distance to its end",
        "Remove each such feature, since the end of a record is not known in advance. If it is not a model input, "
        "leave it out of the table.",
    ),
    "observation_time": Description(
        "cases and controls observed at different times",
        "Score every row from a common origin such as admission, or match each control's window to a case's time.",
    ),
    "cases_only": Description(
        "a cohort of cases only", "Include the patients who never have the outcome, at their natural prevalence."
    ),
    "too_good": Description(
        "an implausibly high score",
        "Look for labels or later rows among the inputs, and for patients who were both trained on and scored.",
    ),
    "follows_record_end": Description(
        "scores that follow the record's end", "Look for an input that depends on a record's length."
    ),
    "reversed": Description("a reversed score", "A higher score must mean a higher risk."),
    "negative_control": Description(
        "a high score on noise",
        "Look for a split by row, oversampling before the split, the label among the inputs, and controls observed "
        "at other times than cases. Audit the table that the pipeline gives its model to tell these apart.",
    ),
    "future_rows": Description(
        "predictions that depend on later rows",
        "Compute each row's features from that row and earlier ones only. Look for backward filling, interpolation, "
        "centred windows and statistics of the whole record.",
    ),
}


def format_columns(names: list[str]) -> str:
    """Return such as "a, b and 3 more"."""
    omitted_count = len(names) - MAX_NAMED_COLUMNS
    return format_list([*names[:MAX_NAMED_COLUMNS], *([f"{omitted_count} more"] if omitted_count > 0 else [])])
