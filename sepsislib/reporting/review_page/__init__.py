"""The case review that `sepsis evaluate --review` writes. It is patient data."""
