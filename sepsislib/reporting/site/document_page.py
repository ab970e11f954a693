"""Convert a document to a page. Its links are relative to the repository, and not to the run."""

import posixpath
from pathlib import PurePosixPath

from sepsislib.execution.manifest import PUBLISHED
from sepsislib.notebooks import PACKAGE
from sepsislib.reporting.run_results import RunResults
from sepsislib.reporting.site.anchors import resolve_fragment
from sepsislib.reporting.site.documents import read_documents
from sepsislib.reporting.site.page import PAGES, Page, get_page_name

SOURCE_DIRECTORIES = {"sepsislib/": PACKAGE, "reports/published/": PUBLISHED}
COPIED_SUFFIXES = (".csv", ".json", ".png", ".sql", ".yaml")


class DocumentPage(Page):
    def __init__(self, run: RunResults, path: str):
        super().__init__(run, get_page_name(PurePosixPath(path).stem), link_base=posixpath.dirname(path))
        self._markdown = read_documents()[path]
        self.add_prose(self._markdown)

    def _resolve_link(self, link: str) -> str | None:
        if link.startswith("#"):
            return resolve_fragment(link[1:], self._markdown)
        return super()._resolve_link(link)

    def _resolve_file(self, file: str, fragment: str = "") -> str | None:
        """Copy a data file of the package or of the published run into the site, which may show another run."""
        for prefix, directory in SOURCE_DIRECTORIES.items():
            source = directory / file.removeprefix(prefix)
            if file.startswith(prefix) and source.suffix in COPIED_SUFFIXES and source.is_file():
                self.generated_files[f"{PAGES}/{file}"] = source.read_bytes()
                return self.get_url(f"{PAGES}/{file}")
        return super()._resolve_file(file, fragment)
