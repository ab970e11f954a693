"""Execute one notebook with papermill, and write a sanitized copy to the run directory."""

import ast
import json
import os
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

import nbformat
import papermill

from sepsislib.core.errors import InputError
from sepsislib.core.files import write_text
from sepsislib.execution.options import RUNNER_VARIABLE, SAVED_FILE_MIME_TYPE
from sepsislib.execution.run_directory import EXECUTED_MARKER, check_notebook_replaceable
from sepsislib.notebooks import compute_code_digest, read_code_cells
from sepsislib.splits import SEED

OPTIONAL_DEFAULTS = {"mapping": "", "onsets": "", "seed": SEED}  # a notebook may lack these if they are not changed


def select_parameters(path: Path, parameters: dict[str, Any]) -> dict[str, Any]:
    """Validate `parameters`, and return those that the notebook declares.

    Papermill only warns about an unknown parameter, and would treat the string "false" as true.
    """
    defaults = {
        ast.unparse(statement.targets[0]): ast.literal_eval(statement.value)
        for cell in read_code_cells(path, "parameters")
        for statement in ast.parse(cell).body
        if isinstance(statement, ast.Assign)
    }
    for name, value in parameters.items():
        if name in defaults and type(value) is not type(defaults[name]):
            raise InputError(f"{path.stem}: `{name}` must be of type {type(defaults[name]).__name__}, not {value!r}.")
        is_optional = name in ("external", "formats") or value == OPTIONAL_DEFAULTS.get(name)
        if name not in defaults and not is_optional:
            raise InputError(
                f"{path.stem} has no parameter `{name}` (it has {', '.join(defaults)}). Add `{name}` to its "
                f"`parameters` cell and pass it to `Study`, or omit --{name}."
            )
    return {name: value for name, value in parameters.items() if name in defaults}


def _link_saved_files(cell: nbformat.NotebookNode) -> None:
    """Replace the saved-file outputs of `cell` with one final output that links to those files."""
    markers = [output for output in cell.outputs if SAVED_FILE_MIME_TYPE in output.get("data", {})]
    if files := list(dict.fromkeys(output.data[SAVED_FILE_MIME_TYPE] for output in markers)):
        links = ", ".join(f"[{file}](../{quote(file)})" for file in files)
        footer = nbformat.v4.new_output(
            "display_data", {"text/markdown": f"Saved as {links}."}, metadata={"files": files}
        )
        cell.outputs = [*(output for output in cell.outputs if output not in markers), footer]


def _sanitize_notebook(notebook: nbformat.NotebookNode, public_parameters: dict[str, Any]) -> None:
    """Remove timestamps, local paths, and every cell after a TooFewCases error."""
    assignments = [f"{name} = {json.dumps(value)}" for name, value in public_parameters.items() if value is not None]
    cells: list[nbformat.NotebookNode] = []
    for cell in notebook.cells:
        tags = cell.metadata.get("tags", [])
        cell.id, cell.metadata = f"cell-{len(cells)}", {"tags": tags} if tags else {}
        if "injected-parameters" in tags:
            cell.source = "\n".join([EXECUTED_MARKER, *assignments])
        if "papermill-error-cell-tag" not in tags:
            cells.append(cell)
        if cell.cell_type == "code":
            _link_saved_files(cell)
        if any(output.output_type == "error" for output in cell.get("outputs", [])):
            cell.outputs = [output for output in cell.outputs if output.output_type != "error"]
            break
    notebook.cells = cells
    notebook.metadata = {name: notebook.metadata[name] for name in ("kernelspec", "language_info")}


def execute_notebook(path: Path, parameters: dict[str, Any], source_name: str, scratch: Path) -> dict[str, Any]:
    """Execute a notebook into the directory `parameters["out"]`, and return its manifest entry."""
    parameters, output_path = select_parameters(path, parameters), Path(parameters["out"], "notebooks", path.name)
    check_notebook_replaceable(output_path)
    start_time, raw_path, digest = time.monotonic(), scratch / path.name, compute_code_digest(path)
    os.environ[RUNNER_VARIABLE] = str(scratch)
    settings = {"kernel_name": "python3", "progress_bar": False, "request_save_on_cell_execute": False}
    try:
        papermill.execute_notebook(path, raw_path, parameters, cwd=scratch, **settings)
    except papermill.PapermillExecutionError as error:
        if error.ename != "TooFewCases":
            cause = error.evalue if error.ename == "InputError" else f"{error.ename}: {error.evalue}"
            first_line = error.source.strip().splitlines()[0]
            raise InputError(f"{path.stem} failed in cell [{error.exec_count}] (`{first_line}`). {cause}") from error
    except RuntimeError as error:
        raise InputError(f"The kernel of {path.stem} died, possibly out of memory. Run again to resume.") from error
    facts = json.loads((scratch / "facts.json").read_bytes()) if (scratch / "facts.json").exists() else {"finding": ""}
    sources = {"data": source_name, "events": facts.get("events"), "external": facts.get("external")}
    _sanitize_notebook(
        notebook := nbformat.read(raw_path, 4), sources | {name: parameters.get(name) for name in ("profile", "seed")}
    )
    write_text(output_path, nbformat.writes(notebook) + "\n")
    return {"code_digest": digest, "seconds": round(time.monotonic() - start_time, 1)} | facts
