from pathlib import Path

import pytest

from groundswell.storage.views import create_connection
from resources.files.readers.archives import InputFile
from resources.files.readers.reader import Reader
from resources.files.readers.sheets import ReadOptions

CASES = Path(__file__).with_name("cases")


@pytest.fixture(scope="session")
def parse(tmp_path_factory):
    """A function that parses a path, or file content, without a lake. It returns the reader."""
    directory, db = tmp_path_factory.mktemp("files"), create_connection()

    def parse_file(kind, source, name="file", **options):
        if not isinstance(source, Path):
            (directory / name).write_bytes(source if isinstance(source, bytes) else source.encode())
        path = source if isinstance(source, Path) else directory / name
        reader = Reader(db, directory, ReadOptions(**options))
        reader.read_files(kind, [InputFile(path, path.name, is_explicit=True)])
        return reader

    return parse_file


@pytest.fixture(scope="session")
def read(parse):
    """A function that returns (rows, rejections) of a path or file content. `select` is a SQL list for the rows."""

    def read_rows(kind, source, select="*", **options):
        reader = parse(kind, source, **options)
        parsed_import = next(iter(reader.parsed_imports.values()))
        rejected = [(row["line"], row["reason"]) for table in parsed_import.rejected for row in table.to_pylist()]
        rows = next(iter(parsed_import.combine_parts(reader.db).values()))
        return rows.select(select).fetchall(), rejected

    return read_rows
