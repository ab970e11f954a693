"""Formats that the validation page shares with the commands' printed output."""

import numpy as np


def format_threshold(threshold: float) -> str:
    """Format `threshold` at full precision, without an exponent."""
    return np.format_float_positional(threshold + 0.0, trim="-")


def format_expected_count(count: float) -> str:
    return f"{count:,.1f}".removesuffix(".0") if count < 100 else f"{count:,.0f}"


def format_patient_share(share: float) -> str:
    return "these patients" if share > 0.99 else f"about {share:.0%} of these patients"
