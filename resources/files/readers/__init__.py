"""File readers: parse a file into sheets, convert known exports to the standard columns, and coerce the types."""
