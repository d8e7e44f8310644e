import csv
import gzip
import io
import zipfile
from compression import zstd
from datetime import date, datetime

import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from groundswell.errors import UserError
from groundswell.inputs.accounts import SERVICES, parse_account
from groundswell.storage.views import create_connection
from resources.files.readers.dates import (
    build_fast_time_sql,
    parse_date,
    parse_month,
    parse_remaining_times,
    parse_time_of_day,
)
from resources.files.readers.sheets import ReadOptions

CLEAN = 'date,artist,metric,value\n2024-03-02,Åsa,deezer_fans,1204\n2024-03-13,"Milo, The",deezer_fans,1204.5\n'
OBSERVATIONS = [(date(2024, 3, 2), "Åsa", "deezer_fans", 1204), (date(2024, 3, 13), "Milo, The", "deezer_fans", 1204.5)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        gzip.compress(CLEAN.encode()),
        zstd.compress(CLEAN.encode()),
        "Weekly report\n\n" + CLEAN.replace("\n", "\n\n") + ",,,\n",
        "sep=;\nDay;Artist Name;Metric;Value\n02.03.2024;Åsa;Deezer Fans;1.204\n"
        "13.03.2024;Milo, The;Deezer Fans;1.204,5",
        'Date, Artist, Deezer Fans\n3/2/24, Åsa, "1,204"\n3/13/24, "Milo, The", "1,204.5"\n',
        "date\tartist\tplatform\tnb_fan\tnote\n45353\tÅsa\tDeezer\t1 204\tok\n45364\tMilo, The\tDeezer\t1 204,5\tok\n",
        '{"date": "2 Mar 2024", "artist": "Åsa", "deezer_fans": 1204}\n'
        '{"date": "March 13th, 2024", "artist": "Milo, The", "deezer_fans": 1204.5}\n',
    ],
)
def test_file_variants_parse_like_clean_file(read, content):
    rows, rejected = read("metrics", content, "* EXCLUDE (period)")
    assert (sorted(rows), rejected) == (OBSERVATIONS, [])


def test_workbook_title_and_notes_sheet_are_skipped(read):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"default_date_format": "dd/mm/yy"}) as book:
        book.add_worksheet("Notes").write(0, 0, "Read me")
        sheet = book.add_worksheet()
        for number, row in enumerate([["Fans"], [], ["Date", "Artist", "Metric", "Value"], *OBSERVATIONS]):
            sheet.write_row(number, 1, row)
    assert sorted(read("metrics", content.getvalue(), "* EXCLUDE (period)")[0]) == OBSERVATIONS


@pytest.mark.parametrize(
    "time_text",
    [
        *("2024-03-22T21:05:07Z", "2024-03-22 21:05:07", "2024-03-22T23:05:07.250+02:00", "2024/03/22 21:05:07 UTC"),
        *("1711141507", "1711141507000", "1711141507.4", "1711141507000000", "20240322210507", "45373.87855324"),
        *("3/22/2024 9:05:07 PM", "22.03.2024, 21:05:07", "Fri, 22 Mar 2024 16:05:07 -0500"),
    ],
)
def test_time_formats_are_parsed(read, time_text):
    rows, _ = read("listens", f"user\tartist\ttitle\ttimestamp\nu\tNA\tNone\t{time_text}\n")
    assert rows == [("u", "NA", "None", datetime(2024, 3, 22, 21, 5, 7), 1)]


def test_timezone_applies_only_to_naive_times(read):
    content = "user,artist,track,at\nu,a,b,2024-07-01 12:00:01\nu,a,b,2024-07-01T12:00:01Z\nu,a,b,1719835201\n"
    rows, _ = read("listens", content, timezone="Europe/Oslo", columns={"listened_at": "At"})
    assert [row[3].hour for row in rows] == [10, 12, 12]


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("metrics", "date,artist,fans\n01/02/2024,a,5\n", "--date-order"),
        ("metrics", "date;artist;fans\n2024-01-02;a;1.204\n", "--decimal"),
        ("metrics", "date,artist,fans\nsoon,a,5\nlater,a,6\n2024-01-02,a,7\n", "2 of its 3 rows"),
        ("listens", "listener,artist,listened_at\nu,a,1711141507\n", "no column for track"),
        ("listens", "artist,track,uts\na,b,1711141507\n", "--listener"),
        ("listens", "", "empty"),
        ("friends", "listener,friend\n", "no rows"),
        ("friends", "listener,friend\na," + "b" * 3_000_000, "past the limit"),
        ("friends", b"PAR1 and nothing more", "is corrupt"),
        ("friends", gzip.compress(b"listener,friend\na,b\n")[:-9], "cannot be read"),
        ("friends", zstd.compress(b"listener,friend\na,b\n")[:-9], "cannot be read"),
        ("friends", b"\x28\xb5\x2f\xfd" + b"\xff" * 20, "cannot be read"),
        ("friends", "[" * 5000, "not valid JSON"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unreadable_file_error_names_cause(read, kind, content, message):
    with pytest.raises(UserError, match=message):
        read(kind, content)


def test_archive_over_size_limit_is_rejected(read, monkeypatch):
    monkeypatch.setattr("resources.files.readers.archives.MIN_EXTRACTION_LIMIT_BYTES", 1000)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", "\n" * 3_000_000)
    for compressed in (content.getvalue(), gzip.compress(b"\n" * 3_000_000)):
        with pytest.raises(UserError, match="past the limit"):
            read("friends", compressed)


def test_invalid_rows_are_rejected_individually(read):
    lines = ["artist,tag,weight", "a,pop,1", '"b,pop,2', "c,pop,3", '"d\nd",pop,4', "e,pop,x", "f,pop,5,6", "g,pop,7"]
    rows, rejected = read("tags", "\n".join([*lines, ",pop,8", "h,pop,9"]))
    assert [row[1] for row in rows] == ["a", "c", "d\nd", "g", "h"]
    assert rejected == [
        (3, "a quote is never closed"),
        (7, "weight is not a number"),
        (8, "more fields than the header has"),
        (10, "no artist"),
    ]


def test_lines_are_numbered_across_blocks(read, monkeypatch):
    monkeypatch.setattr("resources.files.readers.delimited.BLOCK_CHARACTERS", 25)
    rows, rejected = read("tags", "artist,tag,weight\n" + '"a\nb",pop,1\nc,pop,2\n' * 20 + "d,pop,x\n")
    assert (len(rows), rejected) == (40, [(62, "weight is not a number")])


names = st.text(st.characters(categories=["Lu", "Ll", "Nd", "Po", "Zs"], max_codepoint=0x17F), min_size=1, max_size=9)


@given(
    st.lists(st.tuples(names.map(lambda text: f"x{text}y"), st.integers(0, 10**9)), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_csv_round_trip(read, entries, separator, quoting, encoding):
    text = io.StringIO()
    rows = [("Artist", "Tag", "Weight"), *((name, "pop", weight) for name, weight in entries)]
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(rows)
    assert [(row[1], row[3]) for row in read("tags", text.getvalue().encode(encoding))[0]] == entries


SEEDS = [
    ("metrics", CLEAN),
    ("listens", '[{"endTime": "2024-03-02 09:03", "artistName": "A", "trackName": "B", "msPlayed": 180000}]'),
    (
        "listens",
        '{"recenttracks": {"track": [{"artist": {"#text": "A"}, "name": "B", "date": {"uts": "1709370000"}}]}}',
    ),
    ("listens", "A,,B,13 Mar 2024 09:00\nC,,D,\n"),
    ("charts", 'Shazam Top 50 Oslo\n"Monday, 22 January 2024 [7 days]"\nRank,Artist,Title\n1,"A","B "C""\n'),
    ("charts", "city;week;artist;streams;rank\nOslo;13/03/2024;A;1.204,5;1\n"),
    ("roster", "artist,genre,spotify\nA,pop,https://open.spotify.com/artist/0OdUWJ0sBjDrqHygGUXeCF\n"),
]


@given(st.sampled_from(SEEDS), st.lists(st.tuples(st.integers(0, 200), st.integers(0, 4), st.binary(max_size=3))))
def test_corrupt_file_gives_rows_or_user_error(read, seed, edits):
    kind, content = seed[0], seed[1].encode()
    for offset, deleted_count, inserted in edits:
        content = content[:offset] + inserted + content[offset + deleted_count :]
    try:
        rows, rejected = read(kind, content, listener="me")
    except UserError as error:
        assert "file" in str(error)
    else:
        assert rows or rejected


@given(
    st.dates(date(1970, 1, 1), date(2036, 1, 1)), st.sampled_from(["%d/%m/%Y", "%d.%m.%y", "%Y/%m/%d", "%a %b %d, %Y"])
)
def test_dates_round_trip(day, style):
    assert parse_date(day.strftime(style)) == day


@given(st.times(), st.sampled_from(["%H:%M:%S", "%I:%M:%S %p"]))
def test_times_of_day_round_trip(time, style):
    assert parse_time_of_day(time.strftime(style)) == (time.hour * 3600 + time.minute * 60 + time.second, None)


@given(st.sampled_from(SERVICES), st.text(max_size=30))
def test_parsed_account_is_never_url(service, text):
    assert "://" not in (parse_account(service, f"https://example.org/{text}") or parse_account(service, text) or "")


def test_a_roster_splits_into_accounts_and_groups(project):
    roster = {
        "Artist": ["Mira", "Milo"],
        "Career Stage": ["new", None],
        "Deezer ID": ["27", "https://www.deezer.com/en/artist/13"],
        "X": ["@mira", None],
        "Link": [None, "https://sv.wikipedia.org/wiki/Milo_%C3%85"],
    }
    project.import_rows("roster", pd.DataFrame(roster))
    assert project.sql("FROM roster_groups").values.tolist() == [["Mira", "career_stage", "new"]]
    assert project.sql("FROM artist_accounts").values.tolist() == [
        ["Milo", "deezer", "13"],
        ["Milo", "wikipedia", "sv:Milo_Å"],
        ["Mira", "deezer", "27"],
        ["Mira", "twitter", "mira"],
    ]


ISO_TIMES = st.datetimes(datetime(1900, 1, 1), datetime(2030, 1, 1)).map(
    lambda time: time.isoformat(timespec="seconds")
)
SUFFIXES = st.sampled_from(["", "Z", ".25Z", ".25", " PM", "+02", " ET", "+02:00Z"])
EDITS = st.tuples(st.integers(0, 19), st.integers(0, 3), st.text("0123459 TZ:-+.E", max_size=3))


def apply_edit(text, edit):
    offset, deleted_count, inserted = edit
    return (text[:offset] + inserted + text[offset + deleted_count :]).strip()


@settings(max_examples=10)
@given(
    st.lists(st.tuples(ISO_TIMES, st.sampled_from([10, 16, 19]), SUFFIXES, EDITS), min_size=60, max_size=60),
    st.lists(st.tuples(st.integers(10**9, 3 * 10**9), EDITS), min_size=20, max_size=20),
    st.sampled_from([None, "Asia/Tokyo"]),
)
def test_fast_time_path_equals_general_parser(times, epochs, timezone):
    pairs = [
        *((time[:length] + suffix, edit) for time, length, suffix, edit in times),
        *((str(e), x) for e, x in epochs),
    ]
    texts = ["1.7094E+09", "2024-03-01 24:00:00", *(t for text, edit in pairs for t in (text, apply_edit(text, edit)))]
    options, db = ReadOptions(timezone=timezone, date_order="day-first"), create_connection()
    fast_sql = build_fast_time_sql("value_text", pa.string(), options, is_date=False)
    db.execute(
        f"""CREATE TABLE cells AS SELECT 0 AS line, value_text, {fast_sql} AS fast, NULL::TIMESTAMP AS value
        FROM unnest(?) texts(value_text)""",
        [texts],
    )
    parse_remaining_times(db, "cells", "value", "file", options, is_date=False)
    assert db.sql("FROM cells WHERE fast IS NOT NULL").fetchall()
    assert not db.sql("SELECT value_text FROM cells WHERE fast IS NOT NULL AND fast IS DISTINCT FROM value").fetchall()


@settings(max_examples=10)
@given(st.lists(st.from_regex(r"[0-9]{1,13}", fullmatch=True), min_size=1, max_size=20))
def test_fast_number_paths_equal_general_parser(read, cells):
    def read_ratings(cells):
        content = "member;song;rating\n" + "".join(f"a;{index};{cell}\n" for index, cell in enumerate(cells))
        return read("ratings", content, "song, rating")

    general = read_ratings([f"+{cell}" for cell in cells])
    assert read_ratings(cells) == general  # Arrow parses a column of digits.
    assert read_ratings([f"{cell} " for cell in cells]) == general  # SQL parses the digits of any other column.


@given(st.dates(date(1950, 1, 1), date(2030, 1, 1)), st.sampled_from(["%Y-%m", "%m/%Y", "%B %Y", "%b-%y", "%Y%m"]))
def test_months_round_trip(day, style):
    assert parse_month(day.strftime(style)) == day.replace(day=1)
    assert parse_month(day.isoformat()) is None


@pytest.mark.parametrize(
    ("cells", "options", "expected_values", "rejected_lines"),
    [
        (["12.0", "1.204", "1,204"], {}, [12, 1.204, 1204], []),
        (["12.5", "1,5", "2,5", "1.204"], {}, [1.5, 2.5, 1204], [2]),
        (["12.5", "7", "1.204"], {"decimal": "comma"}, [7, 1204], [2]),
        (["12.0", "0.25", "3.14159"], {}, [12, 0.25, 3.14159], []),
    ],
)
def test_a_sheet_has_one_decimal_style(read, cells, options, expected_values, rejected_lines):
    lines = [f"2024-01-0{day};a;fans;{cell}\n" for day, cell in enumerate(cells, 1)]
    rows, rejected = read("metrics", "".join(["date;artist;metric;value\n", *lines]), "date, value", **options)
    assert [value for _, value in sorted(rows)] == expected_values
    assert rejected == [(line, "value is not a number") for line in rejected_lines]
