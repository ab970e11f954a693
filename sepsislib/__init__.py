"""The library of the sepsis study, and `train`, `predict` and `evaluate` for a hospital's own data."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

_EXPORT_MODULES = {
    "train": "hospital.train",
    "predict": "hospital.predict",
    "evaluate": "hospital.evaluate",
    "InputError": "core.errors",
}
__all__ = list(_EXPORT_MODULES)


def __getattr__(name: str) -> Any:
    # Import lazily, so that a command loads only its own dependencies.
    if name not in _EXPORT_MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"sepsislib.{_EXPORT_MODULES[name]}"), name)
