"""Hash sepsislib's and the user's modules by syntax tree, ignoring comments, docstrings, layout and libraries."""

import ast
import hashlib
import importlib.util
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import Distribution
from pathlib import Path

PACKAGE_NAME = "sepsislib"
DATA_SUFFIXES = (".csv", ".sql", ".yaml")
_PYTHON_DIRECTORIES = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
_SITE_DIRECTORIES = [*site.getsitepackages(), site.getusersitepackages()]
LIBRARY_PREFIXES = tuple(os.path.join(directory, "") for directory in _PYTHON_DIRECTORIES + _SITE_DIRECTORIES)


def _find_spec(name: str) -> ModuleSpec | None:
    """Locate the module `name` without importing it or its package."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    package, _, basename = name.rpartition(".")
    if not package:
        return importlib.util.find_spec(name) if name.isidentifier() else None
    parent = _find_spec(package)
    if parent is None or not parent.submodule_search_locations:
        return None
    # Given a qualified name, a namespace package would look up its parent in sys.modules.
    return PathFinder.find_spec(basename, list(parent.submodule_search_locations))


def is_first_party(name: str) -> bool:
    """Return whether the module `name` is sepsislib's or the user's, as opposed to Python's or a library's."""
    top_level = name.partition(".")[0]
    if top_level == PACKAGE_NAME:
        return True
    if (spec := _find_spec(top_level)) is None:
        return False
    locations = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or [])
    return any(location and not _is_installed(location) for location in locations)


@cache
def _is_installed(location: str) -> bool:
    path = Path(os.path.abspath(location))
    if location.startswith(LIBRARY_PREFIXES) or {"site-packages", "dist-packages"} & set(path.parts):
        return True
    return any(entry.name in _list_installed_entries(entry.parent) for entry in (path, *path.parents))


@cache
def _list_installed_entries(directory: Path) -> set[str]:
    """List the entries of `directory` that a non-editable distribution owns, as after `pip install --target`."""
    entries = set[str]()
    for distribution in map(Distribution.at, directory.glob("*.dist-info")):
        if not re.search(r'"editable"\s*:\s*true', distribution.read_text("direct_url.json") or ""):
            # `distribution.files` would stat each of TensorFlow's thousands of files.
            entries.update(re.findall(r"^[^/,\n]+", distribution.read_text("RECORD") or "", re.MULTILINE))
    return entries


def resolve_import(module: str, names: list[str], level: int, package: str) -> list[str]:
    """List the modules that `from module import names` may load. A name that is not a module has no spec."""
    if level:
        module = ".".join([*package.split(".")[: len(package.split(".")) - level + 1], module]).strip(".")
    return [module, *(f"{module}.{name}" for name in names)]


@lru_cache(1024)
def _parse_module(source: bytes, package: str) -> tuple[str, list[str]]:
    """Return the digest of the syntax tree without docstrings, and all imports, including those in functions."""
    tree, imports = ast.parse(source), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
        elif isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += resolve_import(node.module or "", [alias.name for alias in node.names], node.level, package)
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest(), imports


def hash_reachable_modules(modules: Iterable[str]) -> tuple[dict[str, str], set[str]]:
    """Return a digest per first-party module that `modules` import transitively, and the libraries they import."""
    digests, libraries = dict[str, str](), set[str]()
    pending, visited = list(modules), {""}
    while pending:
        if (name := pending.pop()) in visited:
            continue
        visited.add(name)
        if not is_first_party(name):
            libraries.add(name.partition(".")[0])
            continue
        spec, package = _find_spec(name), name.rpartition(".")[0]
        pending.append(package)  # importing a module runs its package's __init__.py
        if spec is None or not spec.origin or not os.path.isfile(spec.origin):
            continue
        file, is_package = Path(spec.origin), bool(spec.submodule_search_locations)
        if file.suffix == ".py":
            digests[name], imports = _parse_module(file.read_bytes(), name if is_package else package)
            pending += imports
        else:  # a compiled module
            digests[name] = hashlib.sha256(file.read_bytes()).hexdigest()
        if is_package and package == PACKAGE_NAME:
            data_files = sorted(path for path in file.parent.rglob("*") if path.suffix in DATA_SUFFIXES)
            digests[f"{name} data"] = hashlib.sha256(b"\0".join(map(Path.read_bytes, data_files))).hexdigest()
    return dict(sorted(digests.items())), libraries - {""}


def compute_code_version(*modules: str) -> str:
    return hashlib.sha256(repr(hash_reachable_modules(modules)[0]).encode()).hexdigest()
