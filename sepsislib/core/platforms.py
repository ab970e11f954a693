"""Actionable errors for libraries that cannot load on this platform."""

import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from sepsislib.core.errors import InputError


def _is_intel_mac() -> bool:
    return (sys.platform, platform.machine()) == ("darwin", "x86_64")


@contextmanager
def translate_import_errors() -> Iterator[None]:
    """Convert a known import failure of LightGBM or Keras to an InputError that gives the remedy."""
    try:
        yield
    except (OSError, ImportError) as error:
        if "libomp" in str(error):
            raise InputError("LightGBM needs the OpenMP library: run `brew install libomp`.") from None
        if "libgomp" in str(error):
            raise InputError("LightGBM needs the OpenMP library: install your system's libgomp package.") from None
        if getattr(error, "name", None) == "tensorflow" and _is_intel_mac():
            raise InputError("TensorFlow has no build for Intel Macs: use Linux or Apple silicon.") from None
        raise
