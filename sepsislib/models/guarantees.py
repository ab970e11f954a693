"""Which of the bedside recipe's by-construction properties a model has."""

from collections.abc import Collection

from sepsislib.models.extra_inputs import EXTRA_INPUTS
from sepsislib.models.recipes import RECIPES

_BEDSIDE_GROUPS = set(RECIPES["bedside"].groups)
GUARANTEES = {  # each holds for any blend of trees that use only these feature groups
    "a worse latest value never lowers the risk": _BEDSIDE_GROUPS | set(EXTRA_INPUTS),
    "carrying gaps forward changes no risk": _BEDSIDE_GROUPS | {"GCS"},
    "a test that was never done counts as normal": _BEDSIDE_GROUPS | set(EXTRA_INPUTS),
    "every reason is something that was recorded": _BEDSIDE_GROUPS | set(EXTRA_INPUTS),
}


def describe_guarantees(groups: Collection[str]) -> list[str]:
    """Return lines that list the guarantees that a model with the feature `groups` keeps and loses."""
    kept = [name for name, allowed_groups in GUARANTEES.items() if set(groups) <= allowed_groups]
    lines = [f"Bedside guarantees kept: {'; '.join(kept) or 'none'}."]
    if lost := [name for name in GUARANTEES if name not in kept]:
        lines.append(f"Bedside guarantees lost: {'; '.join(lost)}.")
    if "clock" in groups:
        lines.append(
            "The risk depends on the ICU hour and on test ordering, so a stable patient can alarm in a long stay."
        )
    return lines
