"""Reads one view, or some of its days, in one call."""

from datetime import date
from pathlib import Path

import pandas as pd

from groundswell.date_range import DateRange
from groundswell.errors import UserError
from groundswell.storage.home import Home
from groundswell.storage.schema import get_base_tables
from groundswell.storage.views import create_connection, create_views
from groundswell.subjects import get_declarations


def read_view(
    name: str, day: date | str | None = None, end_day: date | str | None = None, *, home: str | Path | None = None
) -> pd.DataFrame:
    """The rows of a view: all, those of `day`, or those from `day` to `end_day`. A partition key serves as a day."""
    if name not in get_declarations():
        raise UserError(f"There is no view {name!r}. `groundswell status --tables` lists them.")
    declaration, resolved_home = get_declarations()[name], Home.find(home)
    with create_connection() as db:
        create_views(db, resolved_home, resolved_home.read_manifest(), [declaration])
        rows = db.sql(f"FROM {name}")
        if day is not None:
            date_column = get_base_tables(declaration)[0].dated_by
            if date_column is None or date_column not in rows.columns:
                raise UserError(f"{name} is not stored by date, so it takes no day={day!r}.")
            date_range = DateRange(date.fromisoformat(str(day)), date.fromisoformat(str(end_day or day)))
            rows = rows.filter(date_range.to_sql(date_column))
        return rows.df()
