"""Convert a data source to validated events or a labeled cohort."""
