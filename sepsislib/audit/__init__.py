"""Leakage checks and negative controls for any table of repeated measurements, or any pipeline."""

from importlib import import_module
from typing import Any

_EXPORT_MODULES = {
    "audit_table": "table",
    "TABLE_CHECKS": "table",
    "audit_pipeline": "pipeline",
    "AuditResult": "result",
}
__all__ = list(_EXPORT_MODULES)


def __getattr__(name: str) -> Any:
    # Import lazily, so that the cache key of a fit that uses `audit.noise` does not cover the report and its plots.
    if name not in _EXPORT_MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)
