"""One page of the site: its headings and its rendered HTML.

Sphinx parses none of it. Text from a user's data is therefore never read as a directive, a role or HTML, and no page
can reference a file outside the run or load an external resource.
"""

import itertools
import posixpath
import re
from collections.abc import Iterable
from html import escape
from typing import NamedTuple
from urllib.parse import quote, unquote

from bs4 import BeautifulSoup, NavigableString
from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from sepsislib.entries import Description
from sepsislib.reporting.run_results import MANUSCRIPT_FILE, RunResults
from sepsislib.reporting.site.anchors import make_anchor, resolve_fragment
from sepsislib.reporting.site.documents import read_documents
from sepsislib.reporting.site.figures import render_figure
from sepsislib.reporting.site.glossary import compile_term_pattern, get_term
from sepsislib.reporting.site.table_layout import INTERVAL, lay_out_table

PAGES = "pages"
GLOSSARY = f"{PAGES}/glossary"
MENTION = re.compile(r"\b[Nn]otebook\s(?P<notebook>\d\d)\b|(?<![\w/])(?P<document>docs/[\w-]+\.md|CHANGELOG\.md)\b")
INTERVAL_HTML = r'<span class="interval">\1 <span>\2</span></span>'
UNLINKED_TAGS = ["a", "code", "pre", "table", "figcaption", "summary"]
PASSAGE_TAGS = ["p", "li", "tr", "pre"]

PROSE_PARSER = MarkdownIt("commonmark", {"html": False}).enable("table")


class OutputMarkdown(MarkdownIt):
    """A parser for cell output, which may quote a user's data. It allows links to other notebooks only."""

    def validateLink(self, url: str) -> bool:
        return re.fullmatch(r"\d\d_\w+\.ipynb(#[\w-]+)?", url) is not None


OUTPUT_PARSER = OutputMarkdown("commonmark", {"html": False}).enable("table").disable(["image", "reference"])


class Heading(NamedTuple):
    level: int
    text: str
    anchor: str


class Passage(NamedTuple):
    """The unit of search: a heading, paragraph, list item, table row or block of printed text."""

    anchor: str
    section: str
    text: str


def get_page_name(stem: str) -> str:
    """Return the page for the notebook or document whose file has this `stem`."""
    return f"{PAGES}/" + re.sub(r"[^\w-]", "_", stem)


def _parse_html(html: str) -> BeautifulSoup:
    return BeautifulSoup(html, "html.parser")


def _render_blocks(blocks: Iterable[SyntaxTreeNode]) -> str:
    tokens = [token for block in blocks for token in block.to_tokens()]
    return PROSE_PARSER.renderer.render(tokens, PROSE_PARSER.options, {})


def _wrap_intervals(soup: BeautifulSoup) -> None:
    for text in soup.find_all(string=INTERVAL):
        if not text.find_parent("pre"):
            text.replace_with(_parse_html(INTERVAL.sub(INTERVAL_HTML, escape(text))))


def _add_model_tooltips(soup: BeautifulSoup, descriptions: dict[str, Description]) -> None:
    for tag in soup.find_all(["code", "th"]):
        model = tag.get_text()
        if model in descriptions and descriptions[model].description != model:
            tag["title"] = descriptions[model].description


class Page:
    def __init__(self, run: RunResults, name: str, link_base: str = ""):
        """`name` is the page's path in the site. Its relative links resolve against `link_base`, in the run."""
        self.run, self.name, self._link_base = run, name, link_base
        self.section = ""
        self.blocks: list[Heading | str] = []  # a string is HTML
        self.passages: list[Passage] = []
        self.generated_files: dict[str, bytes] = {}  # files that the page links to and the run lacks
        self._linked_terms: set[str] = set()

    def get_url(self, file: str) -> str:
        """Return the URL of the site's `file`, relative to this page."""
        return quote(posixpath.relpath(f"/{file}", f"/{posixpath.dirname(self.name)}"))

    def add_html(self, html: str) -> None:
        """Append raw HTML. The caller must escape all text in it."""
        self.blocks.append(html)

    def add_code(self, source: str) -> None:
        """Append collapsed code, which search ignores."""
        html = highlight(source, PythonLexer(), HtmlFormatter())
        self.add_html(f'<details class="code"><summary>code</summary>{html}</details>')

    def add_heading(self, level: int, text: str) -> None:
        self.section, self._linked_terms = " ".join(text.split()), set()
        used_anchors, base = {passage.anchor for passage in self.passages}, make_anchor(self.section)
        candidates = itertools.chain([base], (f"{base}-{index}" for index in itertools.count(1)))
        anchor = next(candidate for candidate in candidates if candidate not in used_anchors)
        self.blocks.append(Heading(level, self.section, anchor))
        self.passages.append(Passage(anchor, self.section, self.section))

    def add_prose(self, text: str) -> None:
        """Append an author's Markdown. Its headings become the page's sections."""
        blocks = SyntaxTreeNode(PROSE_PARSER.parse(text)).children
        for is_heading, group in itertools.groupby(blocks, lambda block: block.type == "heading"):
            if is_heading:
                for heading in group:
                    self.add_heading(int(heading.tag[1]), _parse_html(_render_blocks([heading])).get_text())
            else:
                self.add_html(self.postprocess_html(_render_blocks(group)))

    def render_output(self, text: str) -> str:
        """Render Markdown cell output. Undo the entity escapes of `Study.say`, which would be visible in code spans."""
        return self.postprocess_html(OUTPUT_PARSER.render(text.replace("&lt;", "<").replace("&#91;", "[")))

    def postprocess_html(self, html: str) -> str:
        """Resolve links to site files, link glossary terms, lay out tables, and index the text for search."""
        soup = _parse_html(html)
        for link in soup.find_all("a"):
            if url := self._resolve_link(str(link["href"])):
                link["href"] = url
            else:
                link.unwrap()
        for image in soup.find_all("img"):
            image.replace_with(_parse_html(self._render_image(str(image["src"]), str(image["alt"]))))
        for table in soup.find_all("table"):
            lay_out_table(table, soup)
        self._index_passages(soup)
        _wrap_intervals(soup)
        _add_model_tooltips(soup, self.run.descriptions)
        for text in soup.find_all(string=MENTION):
            if not text.find_parent(["a", "pre"]):
                text.replace_with(_parse_html(MENTION.sub(self._link_mention, escape(text))))
        if self.name != GLOSSARY:
            for text in soup.find_all(string=True):
                if not text.find_parent(UNLINKED_TAGS):
                    self._link_terms(text)
        return str(soup)

    def _index_passages(self, soup: BeautifulSoup) -> None:
        for tag in soup.find_all(PASSAGE_TAGS):
            cells = tag.find_all(["th", "td"], recursive=False) or [tag]
            text = " · ".join(filter(None, (" ".join(cell.get_text().split()) for cell in cells)))
            if text and not tag.find_parent(PASSAGE_TAGS):
                tag["id"] = anchor = f"passage-{len(self.passages)}"
                self.passages.append(Passage(anchor, self.section, text))

    def _resolve_path(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self._link_base, unquote(path)))

    def _render_image(self, source: str, alt_text: str) -> str:
        if (file := self._resolve_path(source)) not in self.run.files:
            return escape(alt_text)
        return render_figure(self.get_url(file), self.run.directory / file, alt_text)

    def _resolve_link(self, link: str) -> str | None:
        """Return the URL for `link`, or None if the site lacks its target."""
        if link.startswith(("https://", "http://")):
            return link
        path, _, fragment = link.partition("#")
        return self._resolve_file(self._resolve_path(path), fragment)

    def _resolve_file(self, file: str, fragment: str = "") -> str | None:
        """Return the URL for a `file` of the run, or for a document, which is at any depth above the run."""
        page_url = self.get_url(get_page_name(stem := posixpath.splitext(posixpath.basename(file))[0]) + ".html")
        if document := read_documents().get(file.replace("../", "")):
            return page_url + resolve_fragment(fragment, document)
        if file not in self.run.files and file != MANUSCRIPT_FILE:
            return None
        if not file.startswith("notebooks/"):
            return self.get_url(file)
        if re.fullmatch(r"cell-\d+", fragment):
            return f"{page_url}#{fragment}"
        prose = "\n".join(cell.source for cell in self.run.notebooks[stem].cells if cell.cell_type == "markdown")
        return page_url + resolve_fragment(fragment, prose)

    def _link_mention(self, mention: re.Match[str]) -> str:
        file = mention["document"] or f"notebooks/{self.run.find_notebook(mention['notebook'])}.ipynb"
        return f'<a href="{url}">{mention[0]}</a>' if (url := self._resolve_file(file)) else mention[0]

    def _link_terms(self, text: NavigableString) -> None:
        """Link the first occurrence of each glossary term in the current section."""
        html, offset = "", 0
        for match in compile_term_pattern().finditer(text):
            term = get_term(match[1])
            if term.anchor not in self._linked_terms:
                self._linked_terms.add(term.anchor)
                url = f"{self.get_url(f'{GLOSSARY}.html')}#{term.anchor}"
                html += escape(text[offset : match.start()])
                html += f'<a class="term" href="{url}" title="{escape(term.definition)}">{match[0]}</a>'
                offset = match.end()
        if offset:
            text.replace_with(_parse_html(html + escape(text[offset:])))
