"""Evaluation metrics and their bootstrap confidence intervals."""
