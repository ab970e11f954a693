"""Generate Markdown with user-supplied text escaped."""

import re
from collections.abc import Sequence

from markdown_it import MarkdownIt

# An underscore within a word is not markup.
MARKUP = re.compile(r"[\\`*\[\]<>{}|&$#~@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)")
EMPHASIS_AND_CODE = MarkdownIt("zero").enable(["emphasis", "backticks", "entity", "escape"])


def escape_text(text: object) -> str:
    """Return one line of Markdown that renders as `text`."""
    return MARKUP.sub(r"\\\g<0>", " ".join(str(text).split()))


def escape_except_emphasis(text: str) -> str:
    """Return `text` as one line, with all markup escaped except bold, italics and inline code."""
    parts = []
    for token in EMPHASIS_AND_CODE.parseInline(" ".join(text.split()))[0].children or []:
        if token.type == "text":
            parts.append(MARKUP.sub(r"\\\g<0>", token.content))
        else:
            parts.append(token.markup + token.content + token.markup if token.content else token.markup)
    return "".join(parts)


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a pipe table. The cells must already be escaped."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
