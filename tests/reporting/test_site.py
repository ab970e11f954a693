"""The site's content and links, its layout and search in Chromium, and which files a build may overwrite."""

import base64
import shutil

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output

from sepsislib.cli import main
from sepsislib.core.errors import InputError
from sepsislib.execution.artifacts import PNG_DPI, save_figure
from sepsislib.reporting.site.html_tables import Grid, parse_grid
from sepsislib.reporting.site.install import install_site
from tests.browser import browser, open_page  # noqa: F401
from tests.conftest import ROOT
from tests.reporting.site_checks import check_links, parse_page
from tests.reporting.synthetic_run import make_benchmark_row, write_run

RELEASED_RUN = ROOT / "tests" / "compatibility" / "dc5a570" / "run"
PNG_BYTES = (RELEASED_RUN / "figures" / "01_onset_times.png").read_bytes()
NAMES_WITH_MARKUP = [
    "<script>document.title = 'a'</script>",
    "<img src=unit.png>",
    "![unit](unit.png)",
    "[unit](https://example.org/unit)",
    "{{ env.srcdir }}",
    "{download}(notes.txt)",
]
PHONE_WIDTH, DESKTOP_WIDTH = 390, 1280
LABEL_POINTS = 7
INTERVAL_TEXT = "-0.812 (-0.834 to -0.790)"
WIDE_TABLE = pd.DataFrame(INTERVAL_TEXT, [f"model_{row}" for row in range(40)], [f"metric {i}" for i in range(9)])
WIDE_TABLE = WIDE_TABLE.assign(input=[*["pulse"] * 35, "zinc", *["pulse"] * 4])


def make_output_cell(*outputs):
    """Return a code cell with `outputs`, which are (data, metadata) pairs."""
    return new_code_cell(
        "show()", outputs=[new_output("display_data", data, metadata=metadata) for data, metadata in outputs]
    )


def make_layout_cells(directory):
    """Return cells with a wide figure, a wide and long table, and words that are only in one of them."""
    with plt.rc_context({"font.size": LABEL_POINTS}):
        plt.subplots(figsize=(10, 2), layout="constrained")
        save_figure(directory, "wide", "", simulated=False, formats=[])
    png = base64.b64encode((directory / "figures" / "wide.png").read_bytes()).decode()
    return [
        new_code_cell("selenium = 1"),
        make_output_cell(({"image/png": png}, {})),
        new_markdown_cell("## Results\n\nThe good news is in `docs/labels.md` and [here](../docs/labels.md#rules)."),
        make_output_cell(({"text/html": WIDE_TABLE.to_html()}, {})),
        new_markdown_cell("## The last section's `<i>` tag\n\nNEWS is the last word." + "\n\nMore text." * 30),
    ]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    (root / "notes.txt").write_text("not for the site")
    include = f"```{{include}} {root / 'notes.txt'}\n```\n\n{{download}}`{root / 'notes.txt'}`"
    figure = {"image/png": {"alt": 'Risk by hour in "A"', "file": "figures/10_risk.png"}}
    cells = [
        new_code_cell("def helper(): ..."),
        make_output_cell(
            ({"text/html": pd.DataFrame({"auroc": "0.800 (0.790 to 0.810)"}, index=NAMES_WITH_MARKUP).to_html()}, {}),
            ({"image/png": base64.b64encode(PNG_BYTES).decode()}, figure),
            ({"text/markdown": "Saved."}, {"files": ["tables/10_scores.csv", "figures/10_risk.png", "../notes.txt"]}),
        ),
        new_markdown_cell(
            f"## More\n\nAUROC, as in [11](11_absent.ipynb) and [01](01_data.ipynb). AUROC.\n\n{include}"
        ),
        new_markdown_cell("## Names\n\nNotebook 01 has `clock`, and notebook 11 has `unit`."),
        make_output_cell(({"text/plain": "model    utility"}, {}), ({"text/plain": "Read 80 stays."}, {})),
        make_output_cell(({"text/html": pd.DataFrame({"unit": ["=1+1"]}, index=["a"]).to_html()}, {})),
        *(
            make_output_cell(({"text/markdown": name}, {}), ({"text/plain": name}, {}))
            for name in [*NAMES_WITH_MARKUP, include]
        ),
    ]
    tables = {"10_scores": [{"a": 1}], "benchmark": [make_benchmark_row(name, 0.1) for name in NAMES_WITH_MARKUP]}
    notebooks = {"01_data": {"finding": " ".join([*NAMES_WITH_MARKUP, include])}, "10_baselines": {}}
    cells = {"10_baselines": cells, "41_layout": make_layout_cells(root)}
    run = write_run(
        root / "run", notebooks | {"41_layout": {}}, tables, cells, simulated=True, data=NAMES_WITH_MARKUP[0]
    )
    (run / "figures").mkdir()
    (run / "figures" / "10_risk.png").write_bytes(PNG_BYTES)
    assert main(["report", str(run), "--out", str(root / "a site")]) == 0
    assert not (run / "index.html").exists()
    return root / "a site"


@pytest.mark.slow
def test_every_page_is_marked_as_simulated_and_self_contained(site):
    pages = check_links(site)
    assert {page.stem for page in pages} >= {"01_data", "glossary", "CHANGELOG", "your-data", "search"}
    assert all(
        "The data are simulated" in parse_page(page).select_one(".bd-header-announcement").text for page in pages
    )


@pytest.mark.slow
@pytest.mark.parametrize(("page", "min_count"), [("index", 1), ("pages/01_data", 1), ("pages/10_baselines", 3)])
def test_user_text_is_escaped(site, page, min_count):
    article = parse_page(site / f"{page}.html").article
    assert all(article.get_text().count(name) >= min_count for name in NAMES_WITH_MARKUP)
    assert not article.select("script, img[src*=unit], a[href*=unit], a[href*=notes]")
    assert not [path for path in site.rglob("*.*") if path.is_file() and b"not for the site" in path.read_bytes()]


@pytest.mark.slow
def test_page_starts_with_its_answer_and_links_outputs_to_files_and_code(site):
    article = parse_page(site / "pages" / "10_baselines.html").article
    text = article.get_text()
    assert text.index("Its question?") < text.index("Answer 10.") < text.index("Its introduction.")
    details = article.select_one("#cell-2").find_next("details")
    assert not details.has_attr("open") and "def helper(): ...\n\nshow()" in details.get_text()
    assert (article.img["alt"], article.img.parent["href"]) == ('Risk by hour in "A"', "../figures/10_risk.png")
    saved, unsaved = ([link["href"] for link in line("a")] for line in article.select(".origin")[1:])
    assert saved == ["../tables/10_scores.csv", "../figures/10_risk.png", "#cell-2"]
    assert (site / "pages" / unsaved[0]).read_text().splitlines() == [",unit", "a,'=1+1"]
    assert article.select_one(".wide td .interval").text == "0.800 (0.790 to 0.810)"
    assert [link["href"] for link in article.select("#more p a")][:2] == ["glossary.html#auroc", "01_data.html"]


@pytest.mark.slow
def test_model_names_have_tooltips_and_text_tables_do_not_wrap(site):
    article = parse_page(site / "pages" / "10_baselines.html").article
    names = article.select_one("#names p")
    assert [(link.text, link["href"]) for link in names("a")] == [("Notebook 01", "01_data.html")]
    assert [code.get("title") for code in names("code")] == ["The clock: hours in the ICU, and nothing else", None]
    assert [block.text for block in article.select("pre.drawn")] == ["model    utility"]
    assert article.select("thead th")[1].text == "AUROC"


@pytest.mark.slow
def test_documents_are_linked_and_acronyms_match_by_case(site):
    page = parse_page(site / "pages" / "41_layout.html")
    assert [link["href"] for link in page.select("#results p:not(.origin) a")] == ["labels.html", "labels.html#rules"]
    assert [link.text for link in page.select("a.term")] == ["NEWS"]
    assert "Each paper's further analyses" in page.select_one(".bd-sidebar-primary").text
    assert page.select_one("#cell-1") and not page.select("article i")
    source_link = parse_page(site / "pages" / "labels.html").select_one("article a[href$='mimic.sql']")
    assert "select" in (site / "pages" / source_link["href"]).read_text().lower()


@pytest.fixture(params=[PHONE_WIDTH, DESKTOP_WIDTH])
def width(request):
    return request.param


@pytest.fixture
def page(browser, site, width):  # noqa: F811
    with open_page(browser, width) as page:
        page.goto((site / "pages" / "41_layout.html").as_uri())
        yield page


def wait_until_visible(page, selector):
    """Wait until the element at `selector` is in the viewport, and neither clipped nor covered at its center."""
    script = """selector => {
        const element = document.querySelector(selector), box = element?.getBoundingClientRect();
        return element?.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
    }"""
    page.wait_for_function(script, arg=selector)


def submit_search(page, query):
    page.keyboard.press("Control+k")
    page.keyboard.type(query)
    with page.expect_navigation():
        page.keyboard.press("Enter")


@pytest.mark.slow
def test_figure_labels_are_legible_and_can_be_enlarged(page, width):
    image = page.locator("article img")
    shown_width, natural_width = image.evaluate("image => [image.clientWidth, image.naturalWidth]")
    assert LABEL_POINTS / 72 * PNG_DPI * shown_width / natural_width >= 9
    container = page.locator(".wide:has(img)")
    hint = container.evaluate("container => getComputedStyle(container, '::before').content")
    assert ("Scroll" in hint) == (width == PHONE_WIDTH)
    image.click(position={"x": 50, "y": 50})
    assert page.locator("dialog[open] img").bounding_box()["width"] >= 1.5 * shown_width
    page.get_by_role("button", name="Close").click()
    page.locator("dialog img").wait_for(state="detached")


@pytest.mark.slow
def test_table_is_whole_on_a_desktop_and_keeps_its_header(page, width):
    tables = page.locator("article table")
    overflows = tables.evaluate_all(
        "tables => tables.map(table => table.offsetWidth > table.parentElement.clientWidth)"
    )
    assert any(overflows) == (width == PHONE_WIDTH)
    assert page.locator("article td .interval").all_text_contents() == [INTERVAL_TEXT] * 40 * 9
    assert page.locator("article thead th:not(:first-child)").all_text_contents() == list(WIDE_TABLE)
    tables.first.locator("tr").nth(30).evaluate("row => row.scrollIntoView({block: 'end', behavior: 'instant'})")
    wait_until_visible(page, "article thead th:nth-child(2)")


@pytest.mark.slow
def test_search_opens_a_table_at_the_highlighted_match(page):
    submit_search(page, "what is zinc?")
    results = page.locator("#search-results li")
    assert results.count() == 1
    assert "model_35" in results.inner_text() and results.locator("mark").all_text_contents() == ["zinc"]
    with page.expect_navigation():
        results.locator("a").click()
    wait_until_visible(page, "article td mark")


@pytest.mark.slow
def test_search_ignores_code_and_shows_markup_as_text(page):
    submit_search(page, "selenium")
    assert page.locator("#search-results li").count() == 0 and "No match" in page.inner_text("article")
    submit_search(page, NAMES_WITH_MARKUP[1])
    assert NAMES_WITH_MARKUP[1] in page.inner_text("#search-results") and not page.locator("article img").count()


@pytest.mark.slow
def test_contents_drawer_closes_on_the_selected_section(page):
    page.click(".secondary-toggle")
    page.locator("dialog[open]").get_by_text("The last section").click()
    assert page.locator("dialog[open]").count() == 0
    wait_until_visible(page, "#the-last-sections-i-tag h2")


@pytest.mark.slow
def test_site_replaces_the_single_page_of_release_0_1(tmp_path):
    run = shutil.copytree(RELEASED_RUN, tmp_path / "run")
    assert main(["report", str(run)]) == 0
    check_links(run)
    assert "1,000 patients and 37,305 hours of record, all simulated" in parse_page(run / "index.html").text
    assert (
        (run / "pages" / parse_page(run / "pages" / "01_data.html").article.img["src"])
        .read_bytes()
        .startswith(b"\x89PNG")
    )


def test_invalid_run_directory_is_rejected_with_the_file_name(tmp_path, capsys):
    run = write_run(tmp_path / "run", {"01_data": {}})
    (run / "notebooks" / "01_data.ipynb").write_text("{")
    assert [main(["report", str(directory)]) for directory in (tmp_path, run)] == [1, 1]
    first, second = capsys.readouterr().err.splitlines()
    assert "manifest.json is missing" in first and "01_data.ipynb is missing or corrupt" in second


def test_multi_index_table_is_parsed():
    index = pd.MultiIndex.from_tuples([("a", "x"), ("a", "y")], names=["model", "split"])
    columns = pd.MultiIndex.from_tuples([("auroc", "real"), ("auroc", "noise")])
    html = pd.DataFrame([[1, 2], [3, 4]], index, columns).to_html()
    assert parse_grid(BeautifulSoup(html, "html.parser").table) == Grid(
        ["model", "split", "auroc, real", "auroc, noise"], [["a", "x", "1", "2"], ["a", "y", "3", "4"]], label_count=2
    )


@pytest.fixture
def site_files(tmp_path):
    (tmp_path / "page").write_text("the site's")
    (tmp_path / "out").mkdir()
    return dict.fromkeys(["index.html", "pages/a.html", "pages/b.html"], tmp_path / "page")


@pytest.mark.parametrize("name", ["index.html", "pages/b.html", "pages"])
def test_install_does_not_overwrite_user_files(site_files, tmp_path, name):
    user_file = tmp_path / "out" / name
    user_file.parent.mkdir(exist_ok=True)
    user_file.write_text("mine")
    with pytest.raises(InputError, match=f"{name} is not from a site"):
        install_site(site_files, tmp_path / "out")
    assert {path: path.read_text() for path in (tmp_path / "out").rglob("*") if path.is_file()} == {user_file: "mine"}


def test_rebuild_removes_only_its_stale_pages(site_files, tmp_path):
    install_site(site_files, tmp_path / "out")
    (tmp_path / "out" / "pages" / "mine.html").write_text("mine")
    del site_files["pages/b.html"]
    install_site(site_files, tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out" / "pages").iterdir()) == ["a.html", "mine.html"]
