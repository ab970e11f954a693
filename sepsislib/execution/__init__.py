"""Notebook execution: the runner, jobs, the cache, the manifest and verification."""
