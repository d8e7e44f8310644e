"""Writes a view as CSV, Parquet or xlsx, or a graph as GraphML or GEXF."""

import secrets
from dataclasses import dataclass
from pathlib import Path

from duckdb import DuckDBPyConnection, DuckDBPyRelation

from groundswell.errors import UserError
from groundswell.storage.views import quote_identifier, quote_literal
from groundswell.subjects import get_declarations

XLSX_MAX_ROWS = 1_048_575


@dataclass(frozen=True)
class GraphSpec:
    """The columns of a view that hold the endpoints of each edge."""

    source: str
    target: str
    is_directed: bool = True


GRAPH_SPECS = {
    "friends": GraphSpec("listener", "friend", is_directed=False),
    "influence_edges": GraphSpec("influencer", "follower"),
    "leadership_edges": GraphSpec("follower", "leader"),
    "connections": GraphSpec("source", "target"),
    "ratings": GraphSpec("member", "song"),
    "feedback": GraphSpec("member", "song"),
    "similar_tracks": GraphSpec("path", "neighbor_path"),
}


def export_view(db: DuckDBPyConnection, name: str, target: Path, *, pseudonymise: bool = False, where: str = "") -> int:
    """Atomically write the view `name`, filtered by the SQL condition `where`, and return the row count.

    The suffix of `target` selects the format.
    """
    if name not in get_declarations():
        raise UserError(f"There is no view {name!r}. `groundswell status --tables` lists them.")
    suffix = target.suffix.lower()
    writers = {".csv": _write_csv, ".parquet": _write_parquet, ".xlsx": _write_xlsx}
    if suffix not in (*writers, ".graphml", ".gexf"):
        raise UserError(f"Cannot write {target.name}. End its name in .csv, .parquet, .xlsx, .graphml or .gexf.")
    rows = db.sql(f"FROM {name}").filter(where or "true")
    if pseudonymise:
        rows = _pseudonymise_columns(rows, name)
    temporary_path = target.with_name(f".{secrets.token_hex(4)}{suffix}")
    try:
        if suffix in writers:
            writers[suffix](rows, temporary_path)
        else:
            _write_graph(rows, name, temporary_path)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
    return len(rows)


def escape_formulas(rows: DuckDBPyRelation) -> DuckDBPyRelation:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula. The importer removes it."""
    escaped_columns = [
        rf"regexp_replace({column}, '^([=+@\t\r-])', '''\1') AS {column}" if str(type_) == "VARCHAR" else column
        for column, type_ in zip(map(quote_identifier, rows.columns), rows.types, strict=True)
    ]
    return rows.select(", ".join(escaped_columns))


def _pseudonymise_columns(rows: DuckDBPyRelation, name: str) -> DuckDBPyRelation:
    """Replace personal columns with keyed hashes. The random key is discarded, which prevents dictionary attacks."""
    key = quote_literal(secrets.token_hex(32))
    personal_columns = {declared.name for declared in get_declarations()[name].columns if declared.is_personal}
    columns = [
        f"'p' || left(sha256({key} || {quote_identifier(column)}::VARCHAR), 16) AS {quote_identifier(column)}"
        if column in personal_columns
        else quote_identifier(column)
        for column in rows.columns
    ]
    # The stored order would reveal the order of the real names.
    return rows.select(", ".join(columns)).order("ALL")


def _write_csv(rows: DuckDBPyRelation, path: Path) -> None:
    escape_formulas(rows).to_csv(str(path))


def _write_parquet(rows: DuckDBPyRelation, path: Path) -> None:
    rows.to_parquet(str(path))


def _write_xlsx(rows: DuckDBPyRelation, path: Path) -> None:
    import xlsxwriter

    if len(rows) > XLSX_MAX_ROWS:
        raise UserError(
            f"{len(rows):,} rows exceed the xlsx limit of {XLSX_MAX_ROWS:,}. Export as CSV or Parquet, or use --where."
        )
    options = {"constant_memory": True, "nan_inf_to_errors": True}
    with path.open("wb") as file, xlsxwriter.Workbook(file, options) as workbook:
        sheet = workbook.add_worksheet()
        formats = {"DATE": "yyyy-mm-dd", "TIMESTAMP": "yyyy-mm-dd hh:mm:ss"}
        styles = [workbook.add_format({"num_format": formats.get(str(type_), "General")}) for type_ in rows.types]
        sheet.set_column(0, len(styles) - 1, 20)
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, rows.columns, workbook.add_format({"bold": True}))
        for row_index, row in enumerate(rows.fetchall(), 1):
            for column_index, cell in enumerate(row):
                if isinstance(cell, str | list | dict | bytes):
                    sheet.write_string(row_index, column_index, str(cell))
                else:
                    sheet.write(row_index, column_index, cell, styles[column_index])


def _write_graph(rows: DuckDBPyRelation, name: str, path: Path) -> None:
    import networkx as nx

    if name not in GRAPH_SPECS:
        raise UserError(f"{name} is not a graph. Choose from {', '.join(GRAPH_SPECS)}, or export it as a table.")
    spec = GRAPH_SPECS[name]
    graph = nx.MultiDiGraph() if spec.is_directed else nx.Graph()
    # XML can hold neither control characters nor dates.
    xml_safe_columns = [
        rf"regexp_replace({column}::VARCHAR, '[\x00-\x08\x0b\x0c\x0e-\x1f]', '', 'g') AS {column}"
        if str(type_) in ("VARCHAR", "DATE", "TIMESTAMP")
        else column
        for column, type_ in zip(map(quote_identifier, rows.columns), rows.types, strict=True)
    ]
    for row_index, row in enumerate(rows.select(", ".join(xml_safe_columns)).to_arrow_table().to_pylist()):
        source, target = row.pop(spec.source), row.pop(spec.target)
        if spec.target == "song":  # Member 7 and song 7 are different nodes.
            target = f"song: {target}"
        attributes = {key: value for key, value in row.items() if value is not None}
        graph.add_edges_from([(source, target, row_index, attributes) if spec.is_directed else (source, target)])
    if path.suffix == ".gexf":
        nx.write_gexf(graph, path)
    else:
        nx.write_graphml(graph, path)
