"""Each file in `cases/` that needs no lake, and other files of its kind."""

import csv
import io
import json
import re
from datetime import date, timedelta

import pytest

from groundswell.errors import UserError
from groundswell.plots import render_svg
from tests.inputs.conftest import CASES

METRICS = "date::VARCHAR, artist, metric, value, period"
STREAMS = "date::VARCHAR, period, track, store, territory, streams"
CHARTS = "place, first_day::VARCHAR, artist, rank, count, service"
LISTENS = "artist, track, listened_at::VARCHAR"
LONG_WALK = [("Pale Ferns", "Long Walk", "2024-03-01 10:00:00")]

# The file, its kind and options, the selected columns, and the expected rows in order.
CASE_ROWS = [
    (
        "Pale Ferns-audience-timeline.csv",
        "metrics",
        {},
        METRICS,
        [
            ("2024-03-01", "Pale Ferns", "spotify_daily_listeners", 40, "day"),
            ("2024-03-01", "Pale Ferns", "spotify_followers", 500, None),
            ("2024-03-01", "Pale Ferns", "spotify_streams", 90, "day"),
            ("2024-03-02", "Pale Ferns", "spotify_daily_listeners", 45, "day"),
            ("2024-03-02", "Pale Ferns", "spotify_followers", 502, None),
            ("2024-03-02", "Pale Ferns", "spotify_streams", 110, "day"),
        ],
    ),
    (
        "Totals.csv",
        "metrics",
        {"artist": "A", "platform": "YouTube"},
        METRICS,
        [
            ("2024-03-01", "A", "youtube_daily_views", 300, "day"),
            ("2024-03-02", "A", "youtube_daily_views", 340, "day"),
        ],
    ),
    (
        "undated-snapshot.json",
        "metrics",
        {"date": "2024-03-01"},
        METRICS,
        [("2024-03-01", "Mira Vale", "deezer_fans", 400, None), ("2024-03-01", "Pale Ferns", "deezer_fans", 900, None)],
    ),
    (
        "distributor-days.csv",
        "metrics",
        {},
        STREAMS,
        [
            ("2024-03-01", "day", "Long Walk", "spotify", "NO", 100),
            ("2024-03-01", "day", "Long Walk", "spotify", "SE", 50),
            ("2024-03-01", "day", "Moss", "spotify", "NO", 30),
        ],
    ),
    (
        "distributor-months.csv",
        "metrics",
        {},
        STREAMS,
        [
            ("2024-03-31", "month", "Long Walk", "spotify", "NOR", 100),
            ("2024-03-31", "month", "Long Walk", "spotify", "SWE", 50),
        ],
    ),
    ("metrics-midnight-with-offset.parquet", "metrics", {}, "date::VARCHAR", [("2024-03-01",)]),
    ("billboard.csv", "charts", {"place": "US"}, "rank, track, count", [(1, "Long Walk", None), (2, "Undertow", None)]),
    (
        "old-chart/no_2020-01-03--2020-01-10.csv",
        "charts",
        {},
        CHARTS,
        [("no", "2020-01-03", "Pale Ferns", 1, 900, "spotify")],
    ),
    (
        "youtube-charts-top-artists-us-weekly-20250515.csv",
        "charts",
        {},
        CHARTS,
        [
            ("us", "2025-05-09", "Amber Ferry", 1, 90000, "youtube"),
            ("us", "2025-05-09", "Low Lantern", 2, 80000, "youtube"),
        ],
    ),
    (
        "spotify-with-date-column.csv",
        "charts",
        {"place": "us"},
        "artist, track_id, service",
        [("Amber Ferry", "b1", "spotify"), ("Amber Ferry, Low Lantern", "b2", "spotify")],
    ),
    (
        "uk-singles.csv",
        "charts",
        {"place": "gb"},
        "first_day::VARCHAR, rank, artist",
        [("2024-03-08", 1, "AMBER FERRY"), ("2024-03-08", 2, "AMBER FERRY FT LOW LANTERN")],
    ),
    ("chart-two-londons.csv", "charts", {}, "place, country", [("London", "CA"), ("London", "GB")]),
    ("chart-thousands-points-comma-separated.csv", "charts", {}, "count", [(950,), (120400,)]),
    (
        "rockbox-column-line.scrobbler.log",
        "listens",
        {"listener": "ann", "timezone": "Europe/Oslo"},
        LISTENS,
        [("Pale Ferns", "Heard", "2024-07-01 10:00:00")],
    ),
    ("apple-paused.csv", "listens", {"listener": "ann"}, LISTENS, LONG_WALK),
    ("spotify-late-skip-account.json", "listens", {"listener": "ann"}, "track", [("Long Walk",)]),
    ("spotify-late-skip-extended.json", "listens", {"listener": "ann"}, "track", [("Long Walk",)]),
    ("watch-history.json", "listens", {"listener": "ann"}, LISTENS, LONG_WALK),
    (
        "headerless-1k.tsv",
        "listens",
        {},
        "listener, track",
        [("user_000009", "Long Walk"), ("user_000009", "Undertow")],
    ),
    ("listens-am-pm.csv", "listens", {}, "strftime(listened_at, '%H:%M')", [("00:10",), ("09:05",), ("21:05",)]),
    (
        "roster-with-band-and-artist-cells.csv",
        "roster",
        {},
        "artist",
        [(name,) for name in ("Amber Ferry", "Blue Kite", "Coral Sea") for _ in range(3)],
    ),
    ("feedback-streams-column.csv", "feedback", {}, "count, is_event", [(500, False)]),
]


@pytest.mark.parametrize(("name", "kind", "options", "select", "expected"), CASE_ROWS, ids=[c[0] for c in CASE_ROWS])
def test_case_gives_expected_rows(read, name, kind, options, select, expected):
    assert sorted(read(kind, CASES / name, select, **options)[0]) == expected


@pytest.mark.parametrize(
    ("name", "kind", "options", "select", "expected"),
    [case for case in CASE_ROWS if case[0].endswith(".csv")],
    ids=[case[0] for case in CASE_ROWS if case[0].endswith(".csv")],
)
def test_case_gives_same_rows_when_saved_differently(read, name, kind, options, select, expected):
    """The columns are reversed, with semicolons, UTF-16 and dates like `01 Mar 2024`."""
    content = (CASES / name).read_text("utf-8-sig")
    content = re.sub(r"\d{4}-\d\d-\d\d(?!T)", lambda match: f"{date.fromisoformat(match[0]):%d %b %Y}", content)
    resaved = io.StringIO()
    csv.writer(resaved, delimiter=";").writerows(row[::-1] for row in csv.reader(io.StringIO(content)))
    rows, _ = read(kind, resaved.getvalue().encode("utf-16"), select, name=name.rpartition("/")[2], **options)
    assert sorted(rows) == expected


def test_time_suffix_is_applied_or_its_row_is_rejected(read):
    rows, rejected = read("listens", CASES / "listens-time-spellings.csv", "track, strftime(listened_at, '%d %X')")
    assert dict(rows) == {
        **{"19 chars PM": "01 21:05:00", "19 chars +02": "01 08:00:00", "seconds +02": "01 08:00:00"},
        **{"seconds PM": "01 21:05:07", "GMT+1": "01 09:00:07", "js": "01 20:05:07", "rfc": "02 05:05:07"},
        **{"ymdhm": "01 21:05:00", "dst gap": "31 02:30:07", "dst twice": "27 02:30:07", "24": "02 00:00:00"},
        **{"12am": "01 00:05:00", "ok1": "01 01:02:03", "ok2": "01 01:02:03", "1digit PM": "01 21:05:07"},
    }
    assert rejected == [(line, "listened_at is not a date") for line in (6, 7, 9, 10, 11, 13, 15)]


def test_line_in_another_encoding_is_rejected_alone(read):
    rows, [(line, reason)] = read("listens", CASES / "listens-utf8-with-one-windows-line.csv", "artist")
    assert (rows, line) == ([("Björk",), ("Beyoncé",), ("Sigur Rós",)], 5)
    assert "--encoding" in reason


def test_hidden_sheet_is_skipped_with_a_note(parse):
    reader = parse("metrics", CASES / "metrics-hidden-old-sheet.xlsx")
    assert len(reader.parsed_imports["metrics", ""].sheets) == 1
    assert "is a hidden sheet" in reader.notes[0]


def test_control_character_becomes_a_space(read):
    rows, _ = read("metrics", CASES / "metrics-control-character-in-artist-40-days.csv", "artist")
    assert set(rows) == {("Amber Ferry",), ("Blue Kite",)}


def test_stored_control_character_does_not_abort_the_renderer():
    spec = {"data": {"values": [{"a": "Amber\vFerry"}]}, "mark": "bar", "encoding": {"y": {"field": "a"}}}
    assert ">Amber Ferry<" in render_svg(spec)


@pytest.mark.parametrize(
    ("kind", "source", "options", "advice"),
    [
        ("metrics", CASES / "Totals.csv", {}, "give --artist"),
        ("metrics", "date,followers\n2024-03-01,5\n", {"artist": "A"}, "give --platform"),
        ("metrics", CASES / "undated-snapshot.json", {}, "give --date"),
        ("metrics", "date,artist,song,streams\n2024-03-01,A,B,5\n", {}, "give --platform"),
        ("metrics", "date,artist,fans\n2024-03-01,A,120.400\n", {}, "--decimal"),
        ("charts", CASES / "billboard.csv", {}, "give --place"),
        ("charts", CASES / "chart-folder/no.csv", {}, "give --place and --week"),
        ("charts", "place,week,artist,no\nus,2024-03-01,A,1\n", {}, "--column rank=NAME or --column count=NAME"),
    ],
)
def test_refusal_names_the_needed_option(parse, kind, source, options, advice):
    with pytest.raises(UserError, match=advice):
        parse(kind, source, **options)


@pytest.mark.parametrize("month", ["2024-03", "03/2024", "Mar-24", "202403", "MARCH 2024", "2024-03-01"])
def test_report_sums_equal_rows_and_stays_monthly(read, month):
    header = "Reporting Date\tSale Month\tStore\tArtist\tTitle\tISRC\tQuantity\tCountry of Sale\tEarnings (USD)\n"
    row = f"2024-06-11\t{month}\tApple Music\tA\tB\tNO-ABC-24-00001\t1,200\tNO\t0.004\n"
    content = header + 2 * row + "\t\tTotal\t\t\t\t2,400\t\t0.008\n"
    rows, rejected = read("metrics", content, f"{STREAMS}, isrc")
    assert rows == [("2024-03-31", "month", "B", "apple_music", "NO", 2400, "NOABC2400001")]
    assert rejected == [(4, "not data: a total of other rows")]


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("metrics", "date,artist,fans\n2024-03-01,A,5\n2024-03-01,TOTAL,5\n"),
        ("metrics", "date,artist,fans\n2024-03-01,A,5\nGrand total,,5\n"),
        ("charts", "place,week,artist,rank,count\nus,2024-03-01,Total,1,5\nus,2024-03-01,Total,,5\n"),
        ("charts", "place,week,artist,count\nus,2024-03-01,A,5\nTotal,2024-03-01,A,5\n"),
        ("places", "place,population\nOslo,5\nTotal,5\n"),
        ("tags", "artist,tag,weight\nTotally,pop,5\nTotal:,,5\n"),
    ],
)
def test_total_row_is_rejected(read, kind, content):
    rows, rejected = read(kind, content)
    assert (len(rows), rejected) == (1, [(3, "not data: a total of other rows")])


def test_play_with_several_pauses_is_one_listen_in_any_row_order(read):
    header = (CASES / "apple-paused.csv").read_text().splitlines()[0]
    parts = [
        (20, 40, "PLAYBACK_MANUALLY_PAUSED"),
        (40, 55, "NATURAL_END_OF_TRACK"),
        (0, 20, "PLAYBACK_MANUALLY_PAUSED"),
    ]
    lines = [
        f"Pale Ferns,Long Walk,Song,{end}000,{reason},2024-03-01T10:{start:02}:00Z,"
        f"PLAY_END,55000,{end - start}000,{start}000"
        for start, end, reason in parts
    ]
    assert read("listens", "\n".join([header, *lines]), LISTENS, listener="ann")[0] == LONG_WALK


def test_song_identifiers_are_validated_and_prefixed(parse):
    mbid = "00000000-0000-0000-0000-00000000000A"
    record = {"user": "u", "artist": "A", "track": "B", "uts": 1709370001, "spotify_track_uri": "spotify:track:x1"}
    records = [record | {"isrc": "no-abc-24-00001", "track_mbid": mbid}, record | {"isrc": "unknown"}]
    [sheet] = parse("listens", json.dumps(records)).parsed_imports["listens", "table"].sheets
    identifiers = sorted(sheet.parts["song_identifiers"]["identifier"].to_pylist())
    assert identifiers == ["isrc:NOABC2400001", f"mbid:{mbid.lower()}", "spotify:x1"]


def test_unknown_feedback_kind_is_reported(parse):
    assert not parse("feedback", CASES / "feedback-dislike-skip-saved.csv").notes
    assert "'meh' (1)" in parse("feedback", "member,song,kind\nann,One,Meh\nann,One,Thumbs Down\n").notes[0]


@pytest.mark.parametrize(
    ("ratings", "rejected_ratings"),
    [
        ([1, 2, 3, 4, 5, 45], [45]),
        ([*[1, 2, 3, 4, 5] * 8, 10, -3], [10, -3]),
        ([*[5] * 60, 1], []),
        ([3, 4, 5, 4, 9], []),
        ([*range(0, 101, 5)], []),
        ([*[1] * 200, -1], []),
    ],
)
def test_rating_outside_the_scale_is_rejected(read, ratings, rejected_ratings):
    content = "member,song,rating\n" + "".join(f"ann,s{index},{rating}\n" for index, rating in enumerate(ratings))
    assert [ratings[line - 2] for line, _ in read("ratings", content)[1]] == rejected_ratings


def test_count_and_date_outliers_are_rejected(read):
    days = [date(2015, 1, 1) + timedelta(days) for days in range(30)]
    lines = [f"{day},{artist},{value}" for day in days for artist, value in (("Small", 20), ("Star", 90_000_000))]
    outliers = ["2015-01-31,Small,20000000", "2015-01-31,Star,1e39", "2025-01-31,Star,90000000"]
    rows, rejected = read("metrics", "\n".join(["date,artist,fans", *outliers, *lines]))
    assert len(rows) == len(lines)
    assert [reason[:16] for _, reason in rejected] == ["value is over 1,", "value is above t", "dated far from a"]


def test_charts_ratings_and_songs_may_date_from_1900(read):
    charts, rejected = read("charts", "place,date,artist,rank\nus,4 Aug 58,A,1\nus,1899-12-30,A,1\n", "first_day")
    assert (charts, rejected) == ([(date(1958, 8, 4),)], [(3, "dated before 1900")])
    assert read("ratings", "user,song,rating,date\nu,s,3,1998-05-01\n", "year(rated_at)")[0] == [(1998,)]
    songs, _ = read("songs", "id,artist,title,released\n1,A,B,1971\n2,A,C,1971-11\n", "released")
    assert sorted(songs) == [(date(1971, 1, 1),), (date(1971, 11, 1),)]
