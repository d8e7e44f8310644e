"""Tests of stored rows across repeated imports, aliases, undo, forget and export."""

import shutil
from random import Random

import networkx as nx
import pandas as pd
import pytest
from python_calamine import CalamineWorkbook

import groundswell
from groundswell.errors import UserError
from groundswell.inputs.tables import SONGS
from resources.files.exporter import export_view
from resources.lake.erasure import forget_person
from resources.lake.transactions import Lake
from resources.lake.undo import undo_import
from resources.normalization import normalize_inputs
from tests.conftest import Project


def make_listens(*rows):
    return pd.DataFrame(rows, columns=["listener", "artist", "track", "listened_at"])


JANUARY = ("ann", "Salt & Pine", "Harbour", "2024-01-05 10:00:01")
MARCH = ("bob", "SALT & PINE", "Harbour - Remastered 2011", "2024-03-05 10:00:01")
APRIL = ("bob", "Salt n Pine", "Harbor", "2024-04-05 10:00:01")


def test_importing_a_file_twice_changes_nothing(project, tmp_path):
    make_listens(JANUARY, MARCH, MARCH).to_csv(tmp_path / "a.csv", index=False)
    first = project.run_cli("import", "listens", tmp_path / "a.csv")
    before = project.home.read_manifest()
    second = project.run_cli("import", "listens", tmp_path / "*.csv")
    assert "2 added, 0 replaced, 1 unchanged, 0 rejected" in first.stdout
    assert "0 added, 0 replaced, 3 unchanged" in second.stdout
    assert project.home.read_manifest() == before


def test_invalid_file_aborts_entire_import(project, tmp_path):
    project.import_rows("listens", make_listens(JANUARY))
    before = project.home.read_manifest()
    make_listens(MARCH).to_csv(tmp_path / "good.csv", index=False)
    make_listens(APRIL).drop(columns="track").to_csv(tmp_path / "bad.csv", index=False)
    result = project.run_cli("import", "listens", tmp_path / "good.csv", tmp_path / "bad.csv")
    assert result.returncode == 1
    assert "bad.csv has no column for track" in result.stderr
    assert "Traceback" not in result.stderr
    assert project.home.read_manifest() == before


def test_later_month_does_not_rewrite_earlier_months(project):
    project.import_rows("listens", make_listens(JANUARY))
    january = project.home.read_manifest().tables
    project.import_rows("listens", make_listens(MARCH))
    after = project.home.read_manifest().tables
    assert after["listen_events"].changed_at["2024-01"] == january["listen_events"].changed_at["2024-01"]
    assert all(after[name].files[0] == january[name].files[0] for name in ("listen_events", "songs", "song_keys"))
    assert project.sql("SELECT DISTINCT artist, track FROM listens").values.tolist() == [["Salt & Pine", "Harbour"]]


def test_aliases_merge_loaded_data_and_can_be_undone(project):
    project.import_rows("listens", make_listens(JANUARY, APRIL, (*JANUARY[:1], *APRIL[1:3], JANUARY[3])))
    project.import_rows("tags", pd.DataFrame({"artist": ["salt n pine"], "tag": "Folk", "weight": 100}))
    before = project.sql("FROM listens ORDER BY ALL")
    aliases = {
        "artist": "Salt n Pine",
        "same_as": "Salt & Pine",
        "track": [None, "Harbor"],
        "same_as_track": [None, "Harbour"],
    }
    batch = project.import_rows("aliases", pd.DataFrame(aliases)).imported[0].batch
    assert project.sql("SELECT artist, track FROM listens").values.tolist() == [["Salt & Pine", "Harbour"]] * 2
    assert project.sql("FROM tags").values.tolist() == [["Salt & Pine", "folk", 100]]
    undo_import(Lake(project.home), batch)
    pd.testing.assert_frame_equal(project.sql("FROM listens ORDER BY ALL"), before)


def test_undo_keeps_rows_of_other_imports(project):
    batch = project.import_rows("listens", make_listens(JANUARY, MARCH)).imported[0].batch
    project.import_rows("listens", make_listens(MARCH, APRIL))
    undo_import(Lake(project.home), batch)
    assert project.sql("SELECT month(listened_at) AS m FROM listens ORDER BY 1").m.tolist() == [3, 4]
    with pytest.raises(UserError, match="no import"):
        undo_import(Lake(project.home), batch)


def test_latest_value_wins_unless_null(project):
    def make_observation(value):
        return pd.DataFrame({"date": ["2024-01-05"], "artist": "A", "metric": "deezer_fans", "value": value})

    project.import_rows("metrics", make_observation("9"))
    assert "7 was kept over 9" in project.import_rows("metrics", make_observation("7")).notes[0]
    project.import_rows("metrics", make_observation("N/A"))
    assert project.sql("SELECT value, other_value FROM metrics").values.tolist() == [[7, 9]]


def test_forgotten_person_is_erased_and_not_reimported(project, tmp_path):
    make_listens(JANUARY, ("Zelda", *MARCH[1:])).to_csv(tmp_path / "zelda.csv", index=False)
    project.import_rows("listens", tmp_path / "zelda.csv")
    project.import_rows("friends", pd.DataFrame({"listener": ["ann", "ann"], "friend": ["Zelda", "bob"]}))
    project.import_rows("ratings", pd.DataFrame({"member": ["Zelda", "ann"], "song": "s", "rating": 4}))
    with pytest.raises(UserError, match="Near matches: 'Zelda'"):
        forget_person(Lake(project.home), "zelda")
    project.import_rows("listens", make_listens(("Zelda", "Secret Band", "Secret Song", MARCH[3])))
    forget_person(Lake(project.home), "Zelda")
    assert "Secret Song" not in set(project.sql("FROM songs").track)
    assert project.import_rows("listens", make_listens(("Zelda", *APRIL[1:]), APRIL)).imported[0].added_count == 1
    for file in project.home.lake.glob("*/*.parquet"):
        assert "zelda" not in pd.read_parquet(file).to_csv().lower()
    assert sorted(project.sql("FROM listens").listener) == ["ann", "bob"]
    assert project.sql("FROM friends").values.tolist() == [["ann", "bob"]]


def test_exports_escape_formulas_and_pseudonymise(project, tmp_path):
    project.import_rows("listens", make_listens(("ann", "=1+1", "{=A1}", JANUARY[3])))
    project.import_rows("friends", pd.DataFrame({"listener": ["ann", "bob"], "friend": ["bob", "<cy>"]}))
    db = groundswell.connect(project.home.path)
    export_view(db, "listens", tmp_path / "l.xlsx")
    sheet = CalamineWorkbook.from_path(tmp_path / "l.xlsx").get_sheet_by_index(0, load_merged_cells=False)
    assert sheet.to_python()[1][1:3] == ["=1+1", "{=A1}"]
    export_view(db, "listens", tmp_path / "l.csv")
    assert "'=1+1" in (tmp_path / "l.csv").read_text()
    assert project.import_rows("listens", tmp_path / "l.csv").imported[0].added_count == 0
    export_view(db, "friends", tmp_path / "f.gexf")
    assert set(nx.read_gexf(tmp_path / "f.gexf")) == {"ann", "bob", "<cy>"}
    export_view(db, "friends", tmp_path / "f.graphml", pseudonymise=True)
    pseudonymised = nx.read_graphml(tmp_path / "f.graphml")
    assert sorted(degree for _, degree in pseudonymised.degree) == [1, 1, 2]
    assert not {"ann", "bob", "<cy>"} & set(pseudonymised)


@pytest.mark.parametrize("seed", [1])
def test_incremental_song_tables_equal_full_rebuild(project, seed):
    random = Random(seed)
    artists, titles = (
        ["Pine", "PINE", "pine", "Oak", "oak", "Elm"],
        ["Tide", "TIDE", "Tide (Remastered)", "Tyde", "Ebb"],
    )
    alias = {"artist": ["Oak"], "same_as": "oak", "track": "Tyde", "same_as_track": "tide"}
    project.import_rows("aliases", pd.DataFrame(alias))
    project.import_rows("listens", make_listens(("ann", "Oak", "Tyde", JANUARY[3])))
    lake, batches = Lake(project.home), []
    for _ in range(7):
        if (draw := random.random()) < 0.25 and batches:
            undo_import(lake, batches.pop(random.randrange(len(batches))))
        elif draw < 0.45:
            batches.append(
                project.import_rows("roster", pd.DataFrame({"artist": [random.choice(artists)]})).imported[0].batch
            )
        else:
            month = random.randint(1, 9)
            times = [f"2024-{month + random.randrange(2):02}-{random.randint(1, 28):02} 10:00:01" for _ in range(4)]
            rows = make_listens(*(("ann", random.choice(artists), random.choice(titles), time) for time in times))
            batches.append(project.import_rows("listens", rows).imported[0].batch)
        batches = list(dict.fromkeys(batches))
        rebuilt = Project(project.directory / f"rebuilt-{project.home.read_manifest().commit}-{draw}")
        shutil.copytree(project.home.path, rebuilt.home.path)
        with Lake(rebuilt.home).begin_transaction() as transaction:
            transaction.builds[SONGS] = None
            transaction.commit()
        normalize_inputs(Lake(rebuilt.home))
        for query in (f"FROM {name} ORDER BY ALL" for name in ("songs", "song_keys", "listen_events")):
            pd.testing.assert_frame_equal(project.sql(query), rebuilt.sql(query))


def test_song_display_name_follows_later_imports(project):
    def read_song_names():
        return project.sql("SELECT artist, track FROM songs").values.tolist()

    alias = {"artist": ["Salt & Pine"], "same_as": "Salt & Pine", "track": "Harbour", "same_as_track": "the bay"}
    project.import_rows("aliases", pd.DataFrame(alias))
    project.import_rows("listens", make_listens(JANUARY))
    project.import_rows("listens", make_listens(("bob", "Salt & Pine", "The Bay", MARCH[3])))
    assert read_song_names() == [["Salt & Pine", "The Bay"]]
    roster = project.import_rows("roster", pd.DataFrame({"artist": ["SALT & PINE"]})).imported[0].batch
    assert read_song_names() == [["SALT & PINE", "The Bay"]]
    undo_import(Lake(project.home), roster)
    assert read_song_names() == [["Salt & Pine", "The Bay"]]
