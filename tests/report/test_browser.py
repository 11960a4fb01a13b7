"""The page in headless Chromium."""

import pytest

from spamtune.report.page import make_report
from tests.support.report import META, SHOWN, SIGNS, retune_results

pytestmark = pytest.mark.needs("chromium")

DESKTOP, PHONE = 1280, 360


@pytest.fixture
def visit(browser, tmp_path):
    """Open the page; the test fails on a console message, an error, a dialogue or a request."""
    events, pages = [], []
    path = tmp_path / "report.html"

    def open_page(width=DESKTOP, results=None, **options):
        path.write_bytes(make_report(**retune_results() | (results or {})).html)
        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        pages.append(page)
        for event in ("console", "pageerror", "dialog", "request"):
            page.on(event, lambda what: events.append(getattr(what, "url", what)))
        page.goto(path.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert events == [path.as_uri()] * len(pages)


def rule_names(page):
    return page.locator("#rule-table tbody tr:visible code").all_inner_texts()


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_the_answer_is_on_the_first_screen_and_nothing_sticks_out(visit, width):
    page = visit(width)
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    assert page.inner_text("h1").startswith("The new scores catch")
    for figure in page.locator(".big").all():
        assert figure.bounding_box()["y"] < 700
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator(".scroll").evaluate_all(
        "all => all.every(e => e.scrollWidth <= e.clientWidth)"
    )
    assert page.locator("svg.chart:visible").count() == 4


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_has_enough_contrast(visit, scheme):
    page = visit(color_scheme=scheme)

    def luminance(name):
        colour = page.evaluate(f"getComputedStyle(document.body).getPropertyValue('--{name}')")
        digits = colour[1:] if len(colour) == 7 else "".join(c * 2 for c in colour[1:])
        parts = (((part / 255 + 0.055) / 1.055) ** 2.4 for part in bytes.fromhex(digits))
        return sum(w * part for w, part in zip((0.2126, 0.7152, 0.0722), parts, strict=True)) + 0.05

    assert (luminance("page") < luminance("ink")) == (scheme == "dark")
    inks = ("ink", "soft", "proposed", "better", "worse", "remark")
    pairs = [(ink, paper) for ink in inks for paper in ("page", "card")]
    for pair in (*pairs, ("better", "better-wash"), ("worse", "worse-wash")):
        low, high = sorted(map(luminance, pair))
        assert high / low >= 4.5, pair


def test_hostile_text_stays_text(visit):
    page = visit()
    for section in ("#answer", "#guards", "#changes", "#rules"):
        text = page.text_content(section)
        assert SHOWN in text
        assert "{{7*7}}" in text
        assert "\x1b" not in text
    assert page.locator("img").count() == 0
    assert page.locator("script").count() == 1


def test_rules_are_searched_and_sorted_by_keyboard(visit):
    page = visit()
    assert {META.name, SIGNS.name, "PILLS"} <= set(rule_names(page))
    page.focus("#search")
    page.keyboard.type("good signs")
    assert rule_names(page) == [SIGNS.name]
    assert page.inner_text("#shown") == "1 of 8 rules"
    page.keyboard.press("Control+A")
    for key in ("Delete", "Tab", "Space"):
        page.keyboard.press(key)
    assert len(rule_names(page)) == 4
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert rule_names(page) == ["PILLS", SIGNS.name, META.name, "TABLE"]
    for key in (*["Tab"] * 7, "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("#rule-table [aria-sort=descending]") == "Change"
    assert rule_names(page) == [META.name, "PILLS", SIGNS.name, "TABLE"]
    page.keyboard.press("Enter")
    assert rule_names(page) == ["TABLE", SIGNS.name, "PILLS", META.name]


def test_shows_everything_without_scripts(visit):
    page = visit(java_script_enabled=False)
    assert len(rule_names(page)) == 8
    assert not page.is_visible("#search")


def test_an_untuned_site_has_a_working_page(visit):
    page = visit(PHONE, dict.fromkeys(("outcome", "held_out", "proposal")))
    page.check("#remarked")
    assert rule_names(page) == ["PICTURE", "TABLE"]
    for link in page.locator("a").all():
        assert page.locator(link.get_attribute("href")).count() == 1
