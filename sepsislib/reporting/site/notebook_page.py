"""Convert an executed notebook to a page: conclusion first, code collapsed, tables and figures linked to files."""

import base64
import io
import re
from html import escape

import nbformat
import pandas as pd
from bs4 import BeautifulSoup

from sepsislib.reporting.markdown import escape_text
from sepsislib.reporting.run_results import RunResults
from sepsislib.reporting.site.figures import render_figure
from sepsislib.reporting.site.html_tables import parse_grid, render_grid
from sepsislib.reporting.site.page import Page, get_page_name
from sepsislib.tables import as_text

ANSI_COLORS = re.compile(r"\x1b\[[\d;]*m")
TEXT_TABLE = re.compile(r"─|\S {3,}\S")  # a printed table, which must not wrap on a phone
LINKED_SUFFIXES = (".csv", ".tex", ".png", ".pdf", ".svg")


def _add_generated_file(page: Page, cell_index: int, suffix: str, content: bytes) -> str:
    """Add a file for an output that the notebook displayed but did not save, and return its path."""
    file = f"{page.name}/cell-{cell_index}-{len(page.generated_files) + 1}{suffix}"
    page.generated_files[file] = content
    return file


def _render_file_links(page: Page, file: str) -> str:
    """Return links to `file` and to its other formats in the run."""
    stem, suffix = file.rsplit(".", 1)
    label = f"{suffix.upper()} as shown" if file in page.generated_files else file.rpartition("/")[2]
    formats = {stem + extension: extension[1:] for extension in LINKED_SUFFIXES if stem + extension != file}
    labels = {file: label} | {path: text for path, text in formats.items() if path in page.run.files}
    return " ".join(f'<a href="{page.get_url(path)}">{escape(text)}</a>' for path, text in labels.items())


def _render_figure(page: Page, output: nbformat.NotebookNode, cell_index: int, files: list[str]) -> str:
    metadata = output.metadata.get("image/png", {})
    content = base64.b64decode(output.data["image/png"])
    if (file := metadata.get("file")) not in page.run.files:
        files.append(file := _add_generated_file(page, cell_index, ".png", content))
    alt_text = metadata.get("alt") or f"A figure of the section {page.section}"
    return render_figure(page.get_url(file), io.BytesIO(content), alt_text)


def _render_tables(page: Page, html: str, cell_index: int, files: list[str], is_saved: bool) -> str:
    grids = [parse_grid(table) for table in BeautifulSoup(html, "html.parser").find_all("table")]
    for grid in [] if is_saved else grids:
        table = pd.DataFrame([grid.header, *grid.rows]).apply(as_text)
        files.append(_add_generated_file(page, cell_index, ".csv", table.to_csv(header=False, index=False).encode()))
    return page.postprocess_html("".join(map(render_grid, grids)))


def _render_printed_text(text: str) -> str:
    if TEXT_TABLE.search(text):
        return f'<div class="wide" tabindex="0"><pre class="printed drawn">{escape(text)}</pre></div>'
    return f'<pre class="printed">{escape(text)}</pre>'


def _add_outputs(page: Page, cell: nbformat.NotebookNode, cell_index: int) -> None:
    saved_files = [file for output in cell.outputs for file in output.get("metadata", {}).get("files", [])]
    files = [file for file in saved_files if file in page.run.files]
    has_saved_table = any(file.endswith(".csv") for file in files)
    for output in cell.outputs:
        data = output.get("data", {"text/plain": output.get("text", "")})
        if "files" in output.get("metadata", {}):
            continue
        if "image/png" in data:
            page.add_html(_render_figure(page, output, cell_index, files))
        elif "text/markdown" in data:
            page.add_html(page.render_output(data["text/markdown"]))
        elif "<table" in data.get("text/html", ""):
            page.add_html(_render_tables(page, data["text/html"], cell_index, files, has_saved_table))
        elif text := ANSI_COLORS.sub("", data.get("text/plain", "")).strip("\n"):
            page.add_html(page.postprocess_html(_render_printed_text(text)))
    if files:
        links = [*(_render_file_links(page, file) for file in files), f'<a href="#cell-{cell_index}">its code</a>']
        page.add_html(f'<p class="origin">{" · ".join(links)}</p>')


def _add_introduction(page: Page, name: str, first_cell: str) -> None:
    """Add the title and question (the first two paragraphs of `first_cell`), the conclusion, then the remainder."""
    title, question, remainder = (*first_cell.split("\n\n", 2), "", "")[:3]
    if not title.startswith("# "):
        title, question, remainder = f"# {escape_text(name)}", "", first_cell
    page.add_prose(f"{title}\n\n{question}")
    if finding := page.run.findings[name]:
        page.add_html(f'<div class="answer"><p class="label">Answer</p>{page.render_output(finding)}</div>')
    download_url = page.get_url(f"notebooks/{name}.ipynb")
    page.add_html(f'<p class="origin"><a href="{download_url}" download>This page as a notebook</a></p>')
    page.add_prose(remainder)


def build_notebook_page(run: RunResults, name: str) -> Page:
    page, cells = Page(run, get_page_name(name), link_base="notebooks"), run.notebooks[name].cells
    starts_with_markdown = bool(cells) and cells[0].cell_type == "markdown"
    _add_introduction(page, name, cells[0].source if starts_with_markdown else "")
    pending_sources: dict[int, str] = {}  # by cell index; a cell without output is collapsed together with the next
    for cell_index, cell in enumerate(cells):
        if cell.cell_type == "markdown" and cell_index:
            page.add_prose(cell.source)
        elif cell.cell_type == "code":
            pending_sources[cell_index] = cell.source
            if cell.outputs or cell_index + 1 == len(cells) or cells[cell_index + 1].cell_type != "code":
                anchors = "".join(f'<span id="cell-{index}"></span>' for index in pending_sources)
                page.add_html(f'<div class="cell-anchors">{anchors}</div>')
                page.add_code("\n\n".join(pending_sources.values()))
                _add_outputs(page, cell, cell_index)
                pending_sources = {}
    return page
