"""Build a run's site with Sphinx and the book theme, without data, training or network access."""

import io
import itertools
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import docutils_namespace, patch_docutils

from sepsislib.execution.run_directory import SITE_OUTPUTS
from sepsislib.reporting.findings import TITLE
from sepsislib.reporting.front_page import render_summary
from sepsislib.reporting.manuscript import write_manuscript
from sepsislib.reporting.run_results import RunResults
from sepsislib.reporting.site.document_page import DocumentPage
from sepsislib.reporting.site.documents import CHANGELOG, read_documents
from sepsislib.reporting.site.glossary import read_glossary
from sepsislib.reporting.site.install import install_site
from sepsislib.reporting.site.notebook_page import build_notebook_page
from sepsislib.reporting.site.page import GLOSSARY, PAGES, Heading, Page
from sepsislib.scratch import scratch_folder

# By the first digit of a notebook's number.
PART_TITLES = {"0": "The patients", "1": "The models", "2": "The comparison", "4": "Each paper's further analyses"}
DEFAULT_PART_TITLE = "Your own work"
EXCLUDED_SUFFIXES = (".map", ".mo", ".po")

SPHINX_SETTINGS = {
    "project": TITLE,
    "templates_path": [str(Path(__file__).with_name("templates"))],
    "smartquotes": False,
    "html_theme": "sphinx_book_theme",
    "html_title": "Early sepsis prediction",
    "html_static_path": [str(Path(__file__).with_name("static"))],
    "html_css_files": ["site.css"],
    "html_js_files": ["site.js"],
    "html_context": {"default_mode": "light"},
    "html_copy_source": False,
    "html_use_index": False,
}
THEME_OPTIONS = {
    "home_page_in_toc": True,
    "navbar_persistent": [],  # the default adds a second search box
    "secondary_sidebar_items": {"index": [], "pages/*": ["page-toc.html"]},
    "back_to_top_button": False,  # it covers the text on a phone
    "use_download_button": False,
    "use_fullscreen_button": False,
    "footer_content_items": ["extra-footer.html"],
    "extra_footer": "Research software, not a medical device.",
    "search_bar_text": "Search the study",
    "search_as_you_type": False,
}


def _build_parts(run: RunResults) -> dict[str, list[Page]]:
    """Return every page but the front page, by its caption in the sidebar."""
    parts: dict[str, list[Page]] = defaultdict(list)
    for name in run.notebooks:
        parts[PART_TITLES.get(name[0], DEFAULT_PART_TITLE)].append(build_notebook_page(run, name))
    for path in read_documents():
        parts["Reference" if path == CHANGELOG else "Manual"].append(DocumentPage(run, path))
    parts["Reference"].insert(0, _build_prose_page(run, GLOSSARY, read_glossary()))
    return parts


def _build_prose_page(run: RunResults, name: str, markdown: str) -> Page:
    page = Page(run, name)
    page.add_prose(markdown)
    return page


def _render_toctrees(parts: dict[str, list[Page]]) -> str:
    return "\n\n".join(
        "\n   ".join([".. toctree::", ":hidden:", f":caption: {caption}", "", *(page.name for page in pages)])
        for caption, pages in parts.items()
    )


def _render_search_index(pages: list[Page]) -> str:
    index = [{"url": f"{page.name}.html", "title": page.passages[0].text, "passages": page.passages} for page in pages]
    return f"const SEARCH_INDEX = {json.dumps(index, separators=(',', ':'))};\n"


def _fill_doctree(doctree: nodes.document, page: Page) -> None:
    """Append the blocks of `page`, with a nested section for each heading."""
    parents: list[tuple[int, nodes.Element]] = [(0, doctree)]
    for block in page.blocks:
        if isinstance(block, Heading):
            parents = [(level, parent) for level, parent in parents if level < block.level]
            parents[-1][1].append(section := nodes.section("", nodes.title(text=block.text), ids=[block.anchor]))
            parents.append((block.level, section))
        else:
            parents[-1][1].append(nodes.raw(text=block, format="html"))


def _run_sphinx(pages: list[Page], toctrees: str, build_directory: Path, warning: str) -> None:
    """Build from a stub source file per page. Its content is added when Sphinx has parsed the stub."""
    source_directory, doctrees = build_directory.with_name("source"), build_directory.with_name("doctrees")
    (source_directory / PAGES).mkdir(parents=True)
    for page in pages:
        stub = ":no-search:\n\n" + (toctrees if page.name == "index" else "")
        (source_directory / f"{page.name}.rst").write_text(stub, encoding="utf-8")
    pages_by_name = {page.name: page for page in pages}
    settings: dict[str, Any] = SPHINX_SETTINGS | {"html_theme_options": THEME_OPTIONS | {"announcement": warning}}
    with patch_docutils(), docutils_namespace():
        sphinx = Sphinx(source_directory, None, build_directory, doctrees, "html", settings, None, io.StringIO())
        # Priority 0 precedes the collectors of titles and sections.
        sphinx.connect("doctree-read", lambda app, doctree: _fill_doctree(doctree, pages_by_name[app.env.docname]), 0)
        sphinx.build()


def build_site(run: RunResults, output_directory: Path) -> Path:
    """Write the site and manuscript to `output_directory`. If that is not the run's, also copy the linked files."""
    with scratch_folder() as temporary_directory:
        build_directory, parts = temporary_directory / "html", _build_parts(run)
        pages = [_build_prose_page(run, "index", render_summary(run)), *itertools.chain(*parts.values())]
        _run_sphinx(pages, _render_toctrees(parts), build_directory, run.warning)
        (build_directory / "searchindex.js").write_text(_render_search_index(pages), encoding="utf-8")
        for page in pages:
            for file, content in page.generated_files.items():
                (build_directory / file).parent.mkdir(parents=True, exist_ok=True)
                (build_directory / file).write_bytes(content)
        paths = [path for path in build_directory.rglob("*") if path.is_file() and path.suffix not in EXCLUDED_SUFFIXES]
        files = {path.relative_to(build_directory).as_posix(): path for path in paths}
        files = {file: path for file, path in files.items() if file.partition("/")[0] in SITE_OUTPUTS}
        if output_directory.resolve() != run.directory.resolve():
            files |= {file: run.directory / file for file in run.files}
        install_site(files, output_directory)
    write_manuscript(run, output_directory)
    return output_directory / "index.html"
