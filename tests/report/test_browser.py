"""The page in headless Chromium."""

import subprocess
from dataclasses import replace

import pytest

from spamtune.model import Label, SiteRules
from tests.support.report import (
    META,
    SHOWN,
    SIGNS,
    TUNING,
    UNTUNED,
    refused,
    report_on,
    retune_results,
)

pytestmark = pytest.mark.needs("chromium")

DESKTOP, PHONE = 1280, 360


@pytest.fixture
def visit(browser, tmp_path):
    """Open the page; the test fails on a console message, an error, a dialogue or a request."""
    events, pages = [], []
    path = tmp_path / "report.html"

    def open_page(width=DESKTOP, results=None, **options):
        path.write_bytes(report_on(**retune_results() | (results or {})).html)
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
    for section in ("#answer", "#checks", "#changes", "#rules"):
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


def test_a_third_click_undoes_a_sort(visit):
    page = visit()
    orders = [rule_names(page)]
    for _ in range(3):
        page.locator("#rule-table button").first.click()
        orders.append(rule_names(page))
    assert orders[0] == orders[3] != orders[1] == orders[2][::-1]
    assert page.locator("[aria-sort]").count() == 0


def test_rules_are_found_by_pattern_and_by_remark(visit):
    page = visit()
    for words, names in [
        ("p*", {"PILLS", "PICTURE"}),
        ("SPAMTUNE_*", {META.name, SIGNS.name}),
        ("hurts", {"PICTURE", "TABLE"}),
        ("BAYES_*(", set()),
    ]:
        page.fill("#search", words)
        assert set(rule_names(page)) == names
        assert page.is_visible("#no-rule") == (not names)


@pytest.mark.parametrize(
    ("state", "label", "command"),
    [
        ("waiting", "Ready to apply", "spamtune apply"),
        ("applied", "Applied", "spamtune rollback"),
        ("refused", "No proposal", None),
        ("not tuned", "Not tuned yet", "spamtune tune"),
    ],
)
def test_each_state_says_what_it_is_and_what_to_run(visit, state, label, command):
    results = retune_results()
    teaching = {"proposal": replace(results["proposal"], teach={"key": Label.SPAM})}
    applied = {"site": SiteRules(results["site"].stock_rules, TUNING), "is_taught": True}
    changed = {
        "waiting": teaching,
        "applied": teaching | applied,
        "refused": refused(results["outcome"]),
        "not tuned": UNTUNED,
    }
    page = visit(results=changed[state])
    answer = page.inner_text("#answer")
    assert page.inner_text(".status .pill") == label
    assert page.locator("#answer .lead code").all_inner_texts() == [command] * bool(command)
    assert ("Bayes does not unlearn" in answer) == (state in ("waiting", "applied"))
    assert ("The gain is too small." in answer) == (state == "refused")
    assert page.locator("#changes").count() == (state != "not tuned")
    if state == "waiting":
        assert page.get_by_text("Bayes does not unlearn").bounding_box()["y"] < 800


def test_a_changed_message_shows_the_rules_that_make_up_its_move(visit):
    page = visit()
    page.get_by_text("Spam newly caught").click()
    rows = page.locator("#changes details", has_text="Spam newly caught").locator("tbody tr").all()
    seen = {}
    for row in rows[:8]:
        live, tested, proposed = (
            cell.split() for cell in row.locator("td[data-value]").all_inner_texts()
        )
        moves = [float(text) for text in row.locator(".reasons b").all_inner_texts()]
        seen |= zip(row.locator(".reasons code").all_inner_texts(), moves, strict=True)
        assert (live[1], tested[1], proposed[1]) == ("delivered", "flagged", "flagged")
        assert sum(moves) == pytest.approx(float(tested[0]) - float(live[0]))
    stock = retune_results()["site"].stock_rules.rules["PILLS"].scores[2]
    assert (seen["PILLS"], seen[META.name]) == (4 - stock, 3.5)


@pytest.mark.needs("pdftotext")
@pytest.mark.parametrize("has_scripts", [True, False])
def test_paper_gets_every_column_and_the_closed_sections(visit, has_scripts):
    page = visit(java_script_enabled=has_scripts)
    paper = subprocess.run(
        ["pdftotext", "-", "-"], input=page.pdf(format="A5"), capture_output=True
    )
    words = paper.stdout.decode().split()
    assert {"Change", "Overlap", "+3.500"} <= set(words)
    assert (
        words.count("delivered") == page.locator("#changes small:text-is('delivered')").count() > 0
    )
    assert page.locator("details:not([open])").count() > 0


def test_labels_on_the_trade_off_chart_do_not_cover_each_other(visit):
    page = visit()
    labels = page.locator(".chart .name, .chart .cost")
    assert labels.all_text_contents() == ["Live", "Proposed", "9"]
    boxes = [label.bounding_box() for label in labels.all()]
    for at, a in enumerate(boxes):
        for b in boxes[:at]:
            apart = max(a["x"] - b["x"] - b["width"], b["x"] - a["x"] - a["width"]) > 0
            assert apart or abs(a["y"] - b["y"]) > 12


def test_shows_everything_without_scripts(visit):
    page = visit(java_script_enabled=False)
    assert len(rule_names(page)) == 8
    assert not page.is_visible("#search")


def test_an_untuned_site_has_a_working_page(visit):
    page = visit(PHONE, UNTUNED)
    page.check("#remarked")
    assert rule_names(page) == ["PICTURE", "TABLE"]
    for link in page.locator("a").all():
        assert page.locator(link.get_attribute("href")).count() == 1
