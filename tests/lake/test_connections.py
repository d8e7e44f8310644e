import duckdb
import pytest

from resources.lake.connections import open_private_connection

OBJECTS_SQL = """SELECT table_name FROM information_schema.tables
    UNION ALL SELECT function_name FROM duckdb_functions() WHERE NOT internal"""


def test_a_connection_sees_nothing_of_an_earlier_or_a_concurrent_one(tmp_path):
    with open_private_connection(tmp_path / "first", 1) as first:
        first.execute("CREATE TABLE a (x INT); CREATE TEMP TABLE b (x INT); CREATE VIEW c AS FROM a")
        first.execute("CREATE MACRO d() AS 1")
        assert len(first.execute(OBJECTS_SQL).fetchall()) == 4
        with open_private_connection(tmp_path / "concurrent", 1) as concurrent:
            assert not concurrent.execute(OBJECTS_SQL).fetchall()
    with pytest.raises(duckdb.Error):
        first.execute("SELECT 1")
    for index in range(4):
        with open_private_connection(directory := tmp_path / str(index), 1) as later:
            assert not later.execute(OBJECTS_SQL).fetchall()
            settings = later.execute("SELECT current_setting('temp_directory'), current_setting('TimeZone')")
            assert settings.fetchall() == [(str(directory), "UTC")]


def test_each_connection_spills_to_its_own_directory(tmp_path):
    for name in ("first", "second"):
        with open_private_connection(tmp_path / name, 0.03) as db:
            db.execute("CREATE TEMP TABLE numbers AS SELECT hash(range) FROM range(5_000_000)")
            assert list((tmp_path / name).iterdir())
            db.execute("DROP TABLE numbers")
