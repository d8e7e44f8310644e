"""The pages, in a real browser."""

import csv
import html
import io
import re

from playwright.sync_api import expect

from groundswell.subjects import SUBJECTS
from pipeline.web.sections import ALL_SECTIONS
from tests.web.pages import PHONE, get_column_texts, open_page

PAGES = {section.get_page_path(page): section.name for section in ALL_SECTIONS for page in section.pages} | {
    "/api": "api"
}


def test_every_page_of_an_empty_home_says_what_to_import(page, empty_client):
    for path in ("/", "/artist", "/song", "/place"):
        open_page(page, empty_client, path)
        expect(page.locator(".notice")).to_contain_text("groundswell import")
    for path, section in PAGES.items():
        text = html.unescape(re.sub("<[^>]+>", "", empty_client.get(path).raise_for_status().text))
        assert "Simulated" not in text
        assert section not in SUBJECTS or SUBJECTS[section].how_to_start.replace("`", "") in text, path


def test_every_page_renders_escapes_names_and_links_and_fits_phone_viewport(page, special_client, special_prefix):
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    pages_with_names = chart_count = 0
    sources = {}
    for path in PAGES:
        sources[path] = open_page(page, special_client, path).text()
        assert page.get_by_text("Simulated data").is_visible(), path
        assert page.locator("tbody tr, .chart .role-mark > *").count(), path
        assert page.locator(".chart").count() == page.locator(".chart:has(.role-mark > *)").count(), path
        chart_count += page.locator(".chart").count()
        assert page.locator("main img").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path
        if path in ("/popularity", "/popularity/movers"):
            score = page.locator("tbody tr").first.locator(".name + .number").first.bounding_box()
            assert score["x"] + score["width"] <= PHONE["width"], path
        pages_with_names += special_prefix in page.text_content("main")
    assert pages_with_names > 20
    assert chart_count > 30
    assert_links_encode_special_characters(sources, special_client, special_prefix)


def assert_links_encode_special_characters(sources, special_client, special_prefix):
    """`sources` maps each page's path to its HTML."""
    links = {}
    for path, source in sources.items():
        for href, text in re.findall(r'<a href="([^"]+)" dir="auto">([^<]+)</a>', source):
            links.setdefault((path, href.partition("?")[0]), (html.unescape(href), html.unescape(text)))
    for hit in special_client.get("/api/search/results", params={"q": special_prefix, "limit": 1000}).json()["items"]:
        links.setdefault(hit["kind"], (hit["url"], hit["name"]))
    named = {href: name for href, name in links.values() if special_prefix in name}
    assert len(named) > 15
    for href, name in named.items():
        response = special_client.get(href)
        assert response.status_code == 200, href
        assert name in html.unescape(response.text), href


def test_csv_download_escapes_formulas(special_client, special_prefix):
    rows = list(csv.DictReader(io.StringIO(special_client.get("/api/popularity/leaderboard.csv").text)))
    assert {row["artist"][: len(special_prefix) + 1] for row in rows} == {f"'{special_prefix}"}


def test_tables_filter_sort_page_and_download_without_scripts(browser, demo_client, db):
    query = "SELECT artist FROM artist_popularity WHERE date = '2025-05-01' ORDER BY gap1 DESC"
    expected = [artist for (artist,) in db.execute(query).fetchall()]
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(f"{demo_client.base_url}/popularity/paper")
        page.get_by_label("Day").fill("2025-05-01")
        page.get_by_role("button", name="Show").click()
        page.locator("#paper-scores").get_by_role("link", name="GAP1").click()
        assert get_column_texts(page, "paper-scores", 1) == expected[:20]
        page.get_by_role("link", name="Next").click()
        assert get_column_texts(page, "paper-scores", 1) == expected[20:40]
        with page.expect_download() as download:
            page.get_by_role("link", name="Download The paper's scores as CSV").click()
        assert download.value.suggested_filename == "popularity-paper-scores-2025-05-01-simulated.csv"
        rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
        assert [row["Artist"] for row in rows] == expected
        shared = context.new_page()
        shared.goto(page.url)
        assert get_column_texts(shared, "paper-scores", 1) == expected[20:40]


def test_search_works_by_keyboard(page, demo_client):
    open_page(page, demo_client, "/")
    page.keyboard.press("/")
    page.keyboard.type("ada.amp")
    expect(page.get_by_role("option").first).to_contain_text("ada.amp")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("ada.amp")
    page.get_by_role("link", name="See in Recommend").press("Enter")
    expect(page.locator("#songs tbody tr")).to_have_count(10)


def test_charts_have_tooltips_zoom_and_links(page, demo_client):
    open_page(page, demo_client, "/popularity/compare")
    axis = page.locator(".role-axis-label").first
    before = axis.text_content()
    page.locator(".mark-symbol.role-mark path").last.hover(force=True)
    expect(page.locator("#vg-tooltip-element")).to_contain_text("Popularity")
    for _ in range(3):
        page.get_by_role("button", name="Zoom in").click()
    expect(axis).not_to_have_text(before)
    page.get_by_role("button", name="Reset").click()
    expect(axis).to_have_text(before)

    open_page(page, demo_client, "/popularity/movers")
    top_mover = get_column_texts(page, "movers", 1)[0]
    page.locator(".mark-rect.role-mark path").first.click()
    expect(page.locator("h1")).to_have_text(top_mover)


def test_theme_persists_across_pages(page, demo_client):
    open_page(page, demo_client, "/")
    page.get_by_role("button", name="light and dark").click()
    open_page(page, demo_client, "/audio")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 19, 26)")


def test_a_similar_track_plays(page, demo_client):
    open_page(page, demo_client, "/audio/track")
    page.locator("#similar .play").first.click()
    expect(page.locator("#similar .playing")).to_have_count(1)
    expect(page.locator(".dock audio")).to_have_js_property("duration", 12)


def test_unknown_name_returns_404_page_with_suggestion(demo_client):
    response = demo_client.get("/recommend", params={"member": "<b>ada.amp"})
    assert response.status_code == 404
    assert "“&lt;b&gt;ada.amp”." in response.text
    assert 'Did you mean <a href="/recommend?member=ada.amp" dir="auto">ada.amp</a>?' in response.text
    assert 'name="member" value="&lt;b&gt;ada.amp"' in response.text
    assert "Simulated data" in response.text
