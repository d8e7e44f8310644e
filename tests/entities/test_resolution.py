"""Which artist, song or place a name refers to."""

from datetime import datetime, timedelta
from random import Random

import numpy as np
import pandas as pd
import pytest
import soundfile

from groundswell.entities.credits import CreditSplitter
from groundswell.entities.places import get_place_name
from groundswell.errors import UserError
from resources.aliases import add_alias
from resources.lake.transactions import Lake
from resources.lake.undo import undo_import
from tests.conftest import Project

SONG_COUNTS = {
    "Mira Vale": 5,
    "Odo Finch": 2,
    "Salt": 1,
    "Earth": 9,
    "Fire": 4,
    "Ondine": 4,
    "The Lanterns": 6,
    "Tyler": 3,
}


def make_listens(*songs, listener="ann", start=datetime(2024, 3, 1, 10, 0, 1)):
    rows = [(listener, artist, track, start + timedelta(hours=index)) for index, (artist, track) in enumerate(songs)]
    return pd.DataFrame(rows, columns=["listener", "artist", "track", "listened_at"])


def make_chart(*songs, place="no", **columns):
    rows = pd.DataFrame(songs, columns=["artist", "track"])
    return rows.assign(place=place, week="2024-03-04", rank=range(1, len(rows) + 1), **columns)


def read_rows(project, query):
    return [tuple(row) for row in project.sql(query).values]


@pytest.mark.parametrize(
    ("credit", "song_count", "expected"),
    [
        *(
            (f"Mira Vale{word} Odo Finch", 1, ("Mira Vale", "Odo Finch"))
            for word in (" Featuring", " FT", ",", " &", " x")
        ),
        ("New Name (feat. Ondine, Ada Marsh & Salt)", 1, ("New Name", "Ondine", "Ada Marsh", "Salt")),
        ("Earth, Wind & Fire With The Lanterns", 1, ("Earth, Wind & Fire", "The Lanterns")),
        ("Mira Vale feat. Tyler, The Creator", 1, ("Mira Vale", "Tyler, The Creator")),
        ("Ondine, The Lanterns", 1, ("Ondine", "The Lanterns")),
        ("Lil Nas X & Odo Finch", 1, ("Lil Nas X", "Odo Finch")),
        *(
            (band, 1, None)
            for band in ("Simon and Garfunkel", "Earth, Wind & Fire", "Tyler, The Creator", "Salt & Pine")
        ),
        *(
            (band, 1, None)
            for band in ("20,000 Herons", "Miles, The Painter", "Mira Vale & The Tides", "Odo Finch, Jr.")
        ),
        ("Odo Finch & Ada Marsh", 12, None),
        ("Odo Finch & Mira Vale", 1, None),  # On the roster.
    ],
)
def test_a_joint_credit_is_split_and_a_band_is_not(credit, song_count, expected):
    splitter = CreditSplitter(lambda name: name.lower().replace(",", ""), {"odo finch & mira vale"}, set())
    splitter.add_credits(SONG_COUNTS | {credit: song_count})
    result = splitter.split_credit(credit)
    assert (result and result.artists) == expected


def test_the_made_up_joint_credit_files_give_one_lead_artist(project, data):
    for kind, name, options in (
        ("charts", "joint-credit-chart.csv", {}),
        ("listens", "joint-credit-listens.csv", {"listener": "ann"}),
        ("roster", "roster-with-commas.csv", {}),
        ("charts", "regional-us-weekly-2024-01-04.csv", {}),
        ("charts", "spotify-with-date-column.csv", {"place": "se"}),
        ("charts", "uk-singles.csv", {"place": "gb"}),
    ):
        project.import_rows(kind, data / "cases" / name, **options)
    artists = project.sql("FROM charts ORDER BY rank").groupby("place").artist.agg(list)
    assert artists["NO"] == 3 * ["Mira Vale"] and artists["se"] == artists["gb"] == 2 * ["Amber Ferry"]
    assert artists["us"][:4] == [
        "20,000 Herons",
        "Miles, The Painter",
        "Hale, Marsh, Finch & Rowe",
        "Good Night, Harbour",
    ]
    assert read_rows(project, "SELECT artist, track FROM listens") == 2 * [("Mira Vale", "Undertow")]
    guests = "SELECT DISTINCT artist FROM artist_credits WHERE position = 2 AND credit LIKE 'Mira%'"
    assert read_rows(project, guests) == [("Odo Finch",)]


def test_a_song_is_one_song_in_listens_charts_ratings_and_audio(project):
    soundfile.write(path := project.directory / "x.wav", np.zeros(8000), 8000)
    project.import_rows("listens", make_listens(("Mira Vale", "Undertow"), ("Mira Vale", "Undertow (Live)")))
    project.import_rows("charts", make_chart(("MIRA VALE FT ODO FINCH", "UNDERTOW - 2011 Remaster")))
    project.import_rows(
        "audio", pd.DataFrame({"path": [str(path)], "artist": "mira vale", "title": "Undertow (feat. Odo)"})
    )
    songs = ["Mira Vale - undertow (Radio Edit)", "s2", "mira vale -  Undertow", "s2"]
    project.import_rows("ratings", pd.DataFrame({"member": ["bob", "bob", "cy", "cy"], "song": songs, "rating": 5}))
    project.import_rows(
        "songs", pd.DataFrame({"song": ["s1", "s2"], "artist": "Mira Vale", "title": ["Undertow", "Reef"]})
    )
    for query in (
        "artist, track FROM charts",
        "artist, title FROM audio_files",
        "artist, title FROM site_songs WHERE song = 's1'",
    ):
        assert read_rows(project, f"SELECT DISTINCT {query}") == [("Mira Vale", "Undertow")]
    assert set(project.sql("FROM ratings").song) == {"s1", "s2"} and len(project.sql("FROM songs")) == 2
    project.run("recommend")
    assert list(project.sql("FROM recommendations WHERE member = 'ann'").song) == ["s2"]


def test_an_identifier_merges_and_a_split_or_undo_reverses_it(project):
    project.import_rows("listens", make_listens(("LiSA", "Homura"), ("LiSA", "炎"), ("LISA", "Money")))
    assert read_rows(project, "SELECT count(DISTINCT artist), count(*) FROM songs") == [(1, 3)]
    catalog = pd.DataFrame({"song": ["1", "2"], "artist": "LiSA", "title": ["Homura", "炎"], "isrc": "JPU902002819"})
    project.import_rows("songs", catalog)
    assert ("song", "LiSA - 炎", "LiSA - Homura", "identifier") in read_rows(project, "FROM merges")
    assert project.run_cli("split", "LISA").returncode == 0
    batch = add_alias(Lake(project.home), "LiSA", "LiSA", "炎", "炎")
    assert read_rows(project, "SELECT count(DISTINCT artist), count(*) FROM songs") == [(2, 3)]
    undo_import(Lake(project.home), batch)
    assert read_rows(project, "SELECT artist, track FROM songs ORDER BY ALL") == [("LISA", "Money"), ("LiSA", "Homura")]
    with pytest.raises(UserError, match="Did you mean"):
        add_alias(Lake(project.home), "Lisaa", "LISA")


def test_later_evidence_moves_earlier_listens(project):
    project.import_rows("listens", make_listens(("Ondine & Odo Finch", "Reef")))
    assert project.sql("FROM listens").artist.item() == "Ondine & Odo Finch"
    project.import_rows("listens", make_listens(("Ondine", "Reef"), start=datetime(2024, 9, 1, 1, 1, 1)))
    assert read_rows(project, "SELECT artist, track FROM songs") == [("Ondine", "Reef")]
    project.import_rows("roster", pd.DataFrame({"artist": ["Ondine & Odo Finch"]}))
    assert sorted(project.sql("FROM listens").artist) == ["Ondine", "Ondine & Odo Finch"]


def test_places_join_by_country_and_namesakes_stay_apart(project, data):
    project.import_rows("charts", make_chart(("A", "T"), place="gb"))
    project.import_rows("charts", make_chart(("A", "T"), place="United Kingdom").assign(week="2024-03-11"))
    project.import_rows("charts", data / "cases" / "chart-two-londons.csv")
    assert sorted(project.sql("FROM charts").place) == ["London, CA", "London, GB", "gb", "gb"]
    project.import_rows("places", data / "cases" / "places-namesakes.csv")
    locations = project.sql("FROM place_locations").set_index("place")
    assert len(project.sql("FROM places")) == 4 and locations.name["gb"] == "United Kingdom"
    assert locations.longitude.round().to_dict() == {
        **{"gb": 0, "London, GB": 0, "London, CA": -81, "Portland, Oregon": -123, "Portland, Maine": -70}
    }
    assert list(map(get_place_name, ("pune", "UK", "London, CA", "Ashford"))) == [
        "Pune",
        "United Kingdom",
        "London, Canada",
        "Ashford",
    ]


@pytest.mark.parametrize("seed", range(2))
def test_the_order_and_spelling_of_imports_do_not_change_the_entities(tmp_path, seed):
    random = Random(seed)
    artists = [
        "Mira Vale",
        "Ondine",
        "Ondine & Odo Finch",
        "Mira Vale, Ondine",
        "Salt & Pine",
        "Salt",
        "Ondine feat. Salt",
    ]
    files = [
        [(random.choice(artists), random.choice(["Reef", "Shoal", "Reef (Live)"])) for _ in range(5)] for _ in range(4)
    ]

    def read_partition(name, order, respell):
        """For each listen in time order, the numbers of its artist and song."""
        project = Project(tmp_path / name)
        project.directory.mkdir()
        for index in order:
            songs = [(respell(artist), respell(track)) for artist, track in files[index]]
            if index:
                project.import_rows("listens", make_listens(*songs, start=datetime(2024, index, 1, 0, 0, 1)))
            else:
                project.import_rows("charts", make_chart(*songs))
        rows = project.sql("FROM listens ORDER BY listened_at")
        return list(rows.artist.factorize()[0]), list((rows.artist + rows.track).factorize()[0])

    def respell_randomly(name):
        return random.choice([str.upper, str.lower, lambda text: text.replace(" ", "  ")])(name)

    assert read_partition("a", range(4), str) == read_partition("b", random.sample(range(4), 4), respell_randomly)
