"""The read side of the lake: the home, the manifest, table declarations and DuckDB views."""
