"""The `predict`, `evaluate`, `train` and `recalibrate` commands, which a hospital runs on its own data."""
