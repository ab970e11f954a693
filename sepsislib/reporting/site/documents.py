"""Read the manual and the changelog, from a checkout or from an installed wheel."""

from functools import cache
from pathlib import Path

from sepsislib import notebooks

CHANGELOG = "CHANGELOG.md"


@cache
def _read_markdown_files(root: Path) -> dict[str, str]:
    paths = [*sorted(root.glob("docs/*.md")), *root.glob(CHANGELOG)]
    return {path.relative_to(root).as_posix(): path.read_text(encoding="utf-8") for path in paths}


def read_documents() -> dict[str, str]:
    """Return each document's Markdown by its path in the repository."""
    return _read_markdown_files(notebooks.ROOT)
