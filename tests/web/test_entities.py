"""The briefing and the artist, song and place pages on real data, compared with the views."""

import csv
import io
import re
from datetime import date

import pandas as pd
import pytest
from playwright.sync_api import expect

from groundswell.errors import UserError
from pipeline.web.report import write_report
from tests.web.pages import PHONE, get_column_texts, open_page

EARLIER_DATE = "2020-06-03"  # Within the chart week of 29 May.


@pytest.fixture(scope="module")
def song(real_project):
    """The song that spread to the most places after its first week."""
    sql = """SELECT artist, track FROM song_chart_history GROUP BY ALL HAVING NOT bool_or(was_already_there)
        ORDER BY count_if(weeks_behind > 0) DESC, sum(week_count) DESC, track LIMIT 1"""
    return real_project.sql(sql).iloc[0].to_dict()


def fetch_items(client, route, **parameters):
    response = client.get(f"/api/{route}", params={"limit": 1000, **parameters})
    return pd.DataFrame(response.raise_for_status().json()["items"])


def sum_views(project, start_date, end_date):
    sql = "SELECT sum(value) AS total FROM metrics WHERE artist = 'Taylor Swift' AND date BETWEEN ? AND ?"
    return project.sql(sql, start_date, end_date).total[0]


def test_one_search_by_keyboard_shows_artist_and_last_release(page, real_client, real_project):
    open_page(page, real_client, "/")
    page.keyboard.press("/")
    page.keyboard.type("tailor swift")
    expect(page.locator(".suggestions li").first).to_contain_text("Taylor Swift")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    before, after = (
        sum_views(real_project, *days) for days in (("2020-07-23", "2020-07-29"), ("2020-07-30", "2020-08-05"))
    )
    findings = page.locator(".findings")
    expect(findings).to_contain_text(f"down {1 - after / before:.0%} in the 7 days to 5 Aug 2020, from {before:,.0f}")
    release_total = sum_views(real_project, "2020-07-24", "2020-07-30")
    expect(findings).to_contain_text(f"“Folklore” (24 Jul 2020), wikipedia views came to {release_total:,.0f}")
    expect(page.locator(".chart .mark-text.role-mark")).to_have_text("Folklore")
    expect(page.locator(".missing")).to_contain_text("groundswell import audio")


def test_song_page_draws_map_and_heat_map_on_phone(page, real_client, real_project, song):
    history = real_project.sql(
        "FROM song_chart_history JOIN place_locations USING (place) WHERE track = ?", song["track"]
    )
    origin = history.sort_values(["first_week", "peak_rank"]).iloc[0]
    page.set_viewport_size(PHONE)
    open_page(page, real_client, f"/song?track={song['track'].lower()}")
    expect(page.locator(".findings")).to_contain_text(f"it started in {origin['name']}")
    expect(page.locator(".chart .mark-shape.role-mark path")).to_have_count(177)
    assert page.locator(".chart .mark-symbol.role-mark path").count() >= len(history)
    expect(page.locator(".chart .mark-rect.role-mark path")).to_have_count(int(history.week_count.sum()))
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_links_keep_date_and_back_restores_filters(page, real_client):
    open_page(page, real_client, f"/?date={EARLIER_DATE}")
    page.get_by_label("Place", exact=False).first.select_option(label="Brazil")
    page.wait_for_url("**place=br*")
    assert set(get_column_texts(page, "next-markets", 3)) == {"Brazil"}
    page.go_back()
    expect(page.locator("select[name=place]")).to_have_value("")
    page.locator("#next-markets tbody tr").first.get_by_role("link").last.click()
    expect(page.locator("#chart header")).to_contain_text("Week of 29 May 2020")
    expect(page.locator("#track-record")).to_contain_text("Came true")
    page.locator("#chart tbody a").first.click()
    expect(page.get_by_label("As of")).to_have_value(EARLIER_DATE)
    page.get_by_role("link", name=re.compile("^By ")).click()
    expect(page.get_by_label("As of")).to_have_value(EARLIER_DATE)


def test_movers_link_keeps_day_and_period_and_compare_keeps_artist(real_client):
    movers = real_client.get(f"/popularity/movers?date={EARLIER_DATE}&days=28").text
    assert f'href="/artist?name=Adele&amp;date={EARLIER_DATE}&amp;days=28"' in movers
    for path in ("/popularity/artist?artist=adele", "/artist?name=adele"):
        assert 'href="/popularity/compare?artists=Adele"' in real_client.get(path).text


@pytest.mark.parametrize(
    "path", ["/?", "/artist?name=Eminem&", "/artist?name=Taylor+Swift&", "/song?", "/place?name=de&"]
)
def test_earlier_date_shows_nothing_dated_later(real_client, path):
    body = real_client.get(f"{path}date={EARLIER_DATE}").raise_for_status().text.partition('id="subjects"')[0]
    days = re.findall(r"\b\d\d? [A-Z][a-z]{2} 20\d\d|\b20\d\d-\d\d-\d\d", body)
    assert pd.to_datetime(days, format="mixed").max() <= pd.Timestamp("2020-06-05")  # The end of the week's cell.
    assert "Folklore" not in body and "Live prediction" not in body


def test_song_history_equals_view(real_client, real_project, song):
    columns = ["place", "first_week", "peak_rank", "peak_week", "week_count", "was_already_there"]
    sql = f"SELECT {', '.join(columns)} FROM song_chart_history WHERE artist = ? AND track = ? ORDER BY place"
    expected = real_project.sql(sql, *song.values()).astype(str)
    actual = fetch_items(real_client, "song/history", sort="place", **song)[columns].astype(str)
    assert actual.values.tolist() == expected.values.tolist()


@pytest.mark.parametrize(("day", "week"), [(EARLIER_DATE, "2020-05-29"), ("2020-07-24", "2020-07-24")])
def test_place_chart_and_predictions_equal_views(real_client, real_project, day, week):
    chart = fetch_items(real_client, "place/chart", name="Germany", date=day)
    entries = real_project.sql("FROM charts WHERE place = 'de' AND first_day = ? ORDER BY rank", week)
    earlier = real_project.sql("FROM charts WHERE place = 'de' AND first_day = ?::DATE - 7", week)
    earlier_ranks = earlier.groupby(["artist", "track"])["rank"].min()
    assert list(chart.track) == list(entries.track)
    moves = earlier_ranks.reindex(entries[["artist", "track"]]).to_numpy() - entries["rank"]
    assert list(chart.rank_change) == pytest.approx(list(moves), nan_ok=True)
    sql = "FROM entry_predictions WHERE place = 'de' AND week = ? AND rank IS NOT NULL ORDER BY probability DESC"
    coming = fetch_items(real_client, "place/next-markets", name="de", date=day)
    assert list(coming.probability) == list(real_project.sql(sql, week).probability) != []


def test_chart_moves_equal_sums_of_counts(real_client, real_project):
    sql = """SELECT artist, coalesce(sum(count) FILTER (first_day = '2020-05-29'), 0)
        - coalesce(sum(count) FILTER (first_day = '2020-05-22'), 0) AS gain
        FROM charts GROUP BY artist HAVING gain > 0"""
    actual = fetch_items(real_client, "overview/chart-moves", date=EARLIER_DATE)
    assert dict(zip(actual.artist, actual.count_change, strict=True)) == dict(real_project.sql(sql).dropna().values)


def test_summary_and_movers_agree_on_an_earlier_day(real_client, real_project):
    sql = "FROM artist_popularity WHERE artist = 'Eminem' AND date IN (?, '2020-05-27') ORDER BY date"
    before, after = real_project.sql(sql, EARLIER_DATE).popularity_index
    summary = fetch_items(real_client, "artist/standing", name="Eminem", date=EARLIER_DATE).iloc[0]
    movers = fetch_items(real_client, "overview/movers", date=EARLIER_DATE, genre="Hip Hop")
    assert (list(movers.artist), summary.popularity_index) == (["Eminem"], after)
    assert [movers.change[0], summary.change] == pytest.approx([after - before] * 2)


def test_roster_filter_partitions_the_briefing(real_client, real_project):
    signed, unsigned = (
        set(fetch_items(real_client, "overview/movers", roster=roster).artist) for roster in ("only", "exclude")
    )
    assert signed == {"Taylor Swift", "Eminem"}
    assert unsigned == set(real_project.sql("FROM popularity_movers").artist) - signed
    rising = fetch_items(real_client, "overview/rising", roster="exclude")
    assert set(rising.artist) == set(real_project.sql("FROM rising_artists").artist) - signed != set()


@pytest.mark.filterwarnings("ignore:The default load_merged_cells")  # From pandas' call of calamine.
def test_downloads_have_the_pages_labels_order_and_all_rows(page, real_client):
    open_page(page, real_client, f"/place?name=br&date={EARLIER_DATE}&chart.sort=-rank")
    labels, titles = page.locator("#chart th").all_inner_texts(), get_column_texts(page, "chart", 2)
    excel_file, csv_file = (
        real_client.get(page.locator("#chart").get_by_role("link", name=name).get_attribute("href"))
        for name in ("for Excel", "as CSV")
    )
    assert f"place-chart-br-{EARLIER_DATE}.xlsx" in excel_file.headers["content-disposition"]
    sheets = pd.read_excel(io.BytesIO(excel_file.content), sheet_name=None, engine="calamine")
    rows = sheets["Rows"]
    assert (list(rows.columns), list(rows.Song[:10])) == ([*labels, "Week"], titles)
    assert (list(rows.Rank), set(rows.Week.dt.date)) == (list(range(50, 0, -1)), {date(2020, 5, 29)})
    assert ["Place", "Brazil"] in sheets["About"].values.tolist()
    assert csv_file.content.startswith("\ufeffRank,Song".encode())
    assert [row["Song"] for row in csv.DictReader(csv_file.content.decode("utf-8-sig").splitlines())] == list(rows.Song)


def test_leaderboard_csv_is_rounded_only_for_spreadsheets(real_client):
    labelled, plain = (
        real_client.get(f"/api/popularity/leaderboard.csv{query}") for query in ("?for_spreadsheet=true", "")
    )
    assert re.match(r"\ufeffRank,Artist,Popularity,Metrics,Coverage\r\n1,Taylor Swift,\d\d\.\d,1,100%", labelled.text)
    assert plain.text.startswith("rank,artist,popularity_index,gap0,")
    assert "leaderboard-2020-08-05.csv" in plain.headers["content-disposition"]


def test_artist_report_fits_phone_and_two_printed_pages(page, real_client, real_project, tmp_path):
    path = write_report(real_project.home, tmp_path / "taylor.html", artist="taylor swift")
    open_page(page, real_client, "/artist?name=Taylor+Swift")
    findings = page.locator(".findings li").all_inner_texts()
    page.set_viewport_size(PHONE)
    page.goto(path.as_uri())
    assert all(sentence in page.inner_text("body") for sentence in findings)
    assert page.evaluate("[...document.querySelectorAll('html, div')].every(e => e.scrollWidth <= e.clientWidth)")
    assert 1 <= len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 2
    with pytest.raises(UserError, match="Did you mean “Taylor Swift”"):
        write_report(real_project.home, path, artist="tailor swift")
