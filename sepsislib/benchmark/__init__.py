"""Cross-validation with leak checks, the result store, and the benchmark's folds."""

from sepsislib.benchmark.cross_validation import Fit

__all__ = ["Fit"]
