"""Compare an external model's predictions with the benchmark's entries."""
