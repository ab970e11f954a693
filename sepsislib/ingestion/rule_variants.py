"""Variants of a label rule that each change one parameter, for sensitivity analysis."""

from dataclasses import replace
from typing import Any

from sepsislib.ingestion.labels import LabelRule

CHANGES: dict[str, dict[str, Any]] = {
    "its own rule": {},
    "antibiotics by any route": {"route": "any"},
    "antibiotics for any length of time": {"course_hours": 0},
    "a culture of any specimen": {"culture": "any"},
    "a SOFA rise counts for 24 h": {"dysfunction": "SOFA rise"},
    "any SOFA of 2, with no rise": {"dysfunction": "SOFA level"},
    "a window of 48 h before and 24 h after": {"hours_before": 48, "hours_after": 24},
    "onset at the suspicion": {"onset": "suspicion"},
    "onset at the dysfunction": {"onset": "dysfunction"},
}


def build_rule_variants(rule: LabelRule) -> dict[str, LabelRule]:
    """Apply each of CHANGES to `rule`, skipping the culture change if `rule` requires no culture."""
    return {
        name: replace(rule, **change)
        for name, change in CHANGES.items()
        if rule.culture != "not needed" or "culture" not in change
    }
