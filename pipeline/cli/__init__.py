"""The `groundswell` command. Commands import what they need when called, so that `--help` answers at once."""

import atexit
import gc
import io
import sys

from groundswell.errors import UserError
from pipeline.cli import cluster, data, entities, lake, results, run, sources, status, web
from pipeline.cli.common import app, print_note

__all__ = ["app", "cluster", "data", "entities", "lake", "main", "results", "run", "sources", "status", "web"]


def main() -> None:
    # The libraries hold a million long-lived objects, which the garbage collector would scan repeatedly.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Names come in every script, whatever the locale.
    try:
        app(prog_name="groundswell")
    except UserError as error:
        print_note(f"Error: {error}")
        sys.exit(1)
    except Exception as error:
        # Operating system errors, such as a full disk. DuckDB has its own exception types for them.
        duckdb_error_names = ("IOException", "OutOfMemoryException", "TransactionException")
        if not isinstance(error, OSError) and type(error).__name__ not in duckdb_error_names:
            raise
        print_note(f"Error: {str(error).splitlines()[0]}. Nothing that was stored is lost; correct that and try again.")
        sys.exit(1)
