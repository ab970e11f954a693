"""Find the study's notebooks, and read their declared dependencies and code cells."""

import hashlib
import json
import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from sepsislib.core.errors import InputError

PACKAGE = Path(__file__).parent
# A wheel has the notebooks and the published tables inside the package. A checkout has them next to it.
ROOT = PACKAGE / "bundled" if (PACKAGE / "bundled").exists() else PACKAGE.parent


class Declaration(NamedTuple):
    """The `sepsis` key of a notebook's metadata."""

    requires: list[Path]  # notebooks whose results it cannot run without; in the metadata, their names
    adds_entries: bool = False  # to the benchmark
    reads_entries: bool = False  # order-only: it uses whichever entries exist, so it runs after those that add any
    heavy: bool = False  # needs over 4 GB, half of the study's budget, so it runs alone except in the quick profile


def find_notebooks(only: list[str] | None = None) -> list[Path]:
    """Return the notebooks sorted by name. `only` selects some by number, such as "11", or by full name."""
    paths = sorted((ROOT / "notebooks").glob("[0-9][0-9]_*.ipynb"))
    aliases = {path: {path.name[:2], str(int(path.name[:2])), path.stem, path.name} for path in paths}
    for name in only or []:
        if not any(name in aliases[path] for path in paths):
            raise InputError(f"There is no notebook {name}. Choose from {', '.join(path.stem for path in paths)}.")
    return [path for path in paths if not only or aliases[path] & set(only)]


def read_declaration(path: Path) -> Declaration:
    """Treat a notebook without a declaration as a copy of notebook 30, the template for a user's model."""
    if (fields := json.loads(path.read_bytes())["metadata"].get("sepsis")) is None:
        return Declaration([], adds_entries=True, reads_entries=True, heavy=True)
    try:
        names = dict(fields).get("requires")
        return Declaration(**fields | {"requires": find_notebooks(names) if names else []})
    except (InputError, TypeError, ValueError) as error:
        raise InputError(f"{path.stem}: correct the `sepsis` metadata {json.dumps(fields)}. {error}") from None


def build_dependency_graph(paths: list[Path]) -> dict[Path, set[Path]]:
    """Map each of `paths` to those of `paths` that must finish before it starts."""
    declarations = {path: read_declaration(path) for path in paths}
    writers = {path for path in paths if declarations[path].adds_entries}
    readers = {path for path in paths if declarations[path].reads_entries}
    graph = {path: set(declarations[path].requires) & set(paths) for path in paths}
    for path in readers:  # notebooks that both read and add entries do not wait for each other
        graph[path] |= writers - readers if path in writers else writers
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = " -> ".join(path.stem for path in error.args[1])
        raise InputError(f"Notebook prerequisites form a cycle: {cycle}. Correct their `sepsis` metadata.") from None
    return graph


def read_code_cells(path: Path, tag: str | None = None) -> list[str]:
    cells = [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
    return ["".join(cell["source"]) for cell in cells if tag is None or tag in cell["metadata"].get("tags", [])]


def _is_definition(name: str, value: Any) -> bool:
    """Exclude imported code, which would add the whole library to the cache key of a fit that uses the namespace."""
    is_imported = isinstance(value, FunctionType | type) and value.__module__ != "__main__"
    return not (name.startswith("__") or isinstance(value, ModuleType) or is_imported)


def model_cells(number: str) -> SimpleNamespace:
    """Execute only a notebook's cells tagged `model`, and return the names that they define."""
    (path,) = find_notebooks([number])
    namespace: dict[str, Any] = {"__name__": "__main__"}
    for cell in read_code_cells(path, "model"):
        exec(compile(cell, path.name, "exec"), namespace)
    return SimpleNamespace(**{name: value for name, value in namespace.items() if _is_definition(name, value)})


def compute_code_digest(path: Path) -> str:
    """Hash a notebook's code, the `model_cells` that it loads, and every file of the package."""
    digest = hashlib.sha256((code := "\0".join(read_code_cells(path))).encode())
    loaded_numbers = re.findall(r'model_cells\("(\d\d)"\)', code)
    for other in (other for other in find_notebooks() if other.name[:2] in loaded_numbers):
        digest.update("\0".join(read_code_cells(other, "model")).encode())
    for file in sorted(PACKAGE.rglob("[!.]*")):
        if file.is_file() and not {"__pycache__", "bundled"} & set(file.relative_to(PACKAGE).parts):
            digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()
