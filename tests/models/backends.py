"""Environments for subprocesses that lack some libraries."""

import os

from tests.conftest import ROOT


def make_environment_without(module_names, directory, **variables):
    """Return an environment in which no Python process, a notebook's kernel included, can import `module_names`."""
    (directory / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({module_names}))\n")
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(directory), str(ROOT)])} | variables
