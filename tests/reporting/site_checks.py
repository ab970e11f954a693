"""Assertions that apply to every site."""

from urllib.parse import unquote, urlsplit

from bs4 import BeautifulSoup


def parse_page(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


def check_links(site_directory):
    """Assert that every URL except an https citation resolves inside `site_directory`. Return the page paths."""
    pages = [site_directory / "index.html", site_directory / "search.html", *site_directory.glob("pages/*.html")]
    for page in pages:
        for tag in parse_page(page).select("[href], [src]"):
            url = urlsplit(tag.get("href") or tag.get("src"))
            if tag.name == "a" and url.scheme == "https":
                continue
            target = (page.parent / unquote(url.path or page.name)).resolve()
            assert not url.scheme and target.is_file() and target.is_relative_to(site_directory), (page, tag)
            assert not url.fragment or f'id="{url.fragment}"' in target.read_text(encoding="utf-8"), (page, tag)
    return pages
