"""The audit's checks as flags on a cohort's scores, for `sepsis compare` and `sepsis evaluate`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from sepsislib.audit import score_checks
from sepsislib.audit.checks import DESCRIPTIONS, Check
from sepsislib.audit.panel import Panel
from sepsislib.audit.reading import TableSource, read_table
from sepsislib.audit.score_checks import METRIC_LIMITS
from sepsislib.audit.table import FEATURE_CHECKS, MAX_SAMPLE_ROWS
from sepsislib.cohort import Cohort


@dataclass
class CheckResults:
    flags: dict[str, str] = field(default_factory=dict)
    passed: dict[str, str] = field(default_factory=dict)
    not_checked: dict[str, str] = field(default_factory=dict)

    def add_check(self, name: str, check: Check) -> None:
        title, remedy = DESCRIPTIONS[name]
        if check.status == "fail":
            self.flags[name] = f"{check.evidence} {remedy}"
        elif check.status == "pass":
            self.passed[name] = f"no evidence of {title}"
        else:
            self.not_checked[name] = f"{title}. {check.evidence}"


CHECKS_REQUIRING_MODEL = {
    "trained_without_the_fold": "that each fold was scored by a model that never saw it",
    "no_labels_or_ids": "that the model was given no label, onset, hospital or id of the patients that it scored",
    "no_later_hours": "that no later hour was read, as by filling backwards, which takes scoring stays cut short",
    "no_scaling_across_patients": "that nothing was learnt from the scored patients, which takes scoring them apart",
}


def check_scores(
    cohort: Cohort, rank: np.ndarray, draws: pd.DataFrame, references: Mapping[str, pd.DataFrame], has_alarms: bool
) -> CheckResults:
    """Run all checks. `rank` is each hour's score as a quantile in [0, 1], and `draws` its resampled metrics."""
    checks = CheckResults(not_checked=dict(CHECKS_REQUIRING_MODEL))
    if has_alarms:
        checks.not_checked["threshold"] = "that the threshold behind the file's alarms was chosen on other patients"
    panel = Panel(pd.DataFrame(), cohort.patient, cohort.hour, cohort.label)
    checks.add_check("follows_record_end", score_checks.check_record_end(panel, rank, cohort.hour, len(draws) - 1))
    if (plausibility := score_checks.check_plausibility(draws, references)).status == "fail" or references:
        checks.add_check("too_good", plausibility)
    else:
        checks.not_checked["too_good"] = (
            "whether the result is within reach of a well-trained model's, which takes a run with best_predictor "
            f"beyond the quick profile (it was only held to an AUROC of {METRIC_LIMITS['auroc']} "
            f"and a utility of {METRIC_LIMITS['utility']})"
        )
    if (direction := score_checks.check_direction(draws)).status == "fail":
        checks.add_check("reversed", direction)
    return checks


def flag_scores(cohort: Cohort, risk: np.ndarray, draws: pd.DataFrame) -> dict[str, str]:
    """Return a message for each flag, by name, that `compare` would raise without reference entries.

    `risk` is each hour's score on any scale, or NaN if it has none. `draws` is from `bootstrap_metrics`.
    """
    return check_scores(cohort, pd.Series(risk).rank(pct=True).to_numpy(), draws, {}, has_alarms=False).flags


def check_feature_file(features: TableSource) -> dict[str, Check]:
    """Run the checks that need neither a label nor a split on a table with `patient_id` and `hour`."""
    sample = read_table(features, "patient_id", "hour", None).panel.drop_oversampled().sample_patients(MAX_SAMPLE_ROWS)
    return {name: run_check(sample) for name, run_check in FEATURE_CHECKS.items() if name != "label_in_feature"}
