"""Heading anchors. They equal GitHub's, so that one link works both there and in the site."""

import re
from urllib.parse import unquote


def make_anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-") or "section"


def resolve_fragment(fragment: str, markdown: str) -> str:
    """Return "#" and the anchor if `fragment` names a heading of `markdown`, otherwise an empty string."""
    anchors = set(map(make_anchor, re.findall(r"^#+ (.+)", markdown, flags=re.MULTILINE)))
    return f"#{anchor}" if (anchor := make_anchor(unquote(fragment))) in anchors and fragment else ""
