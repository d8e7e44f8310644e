"""The parameters of the `popularity` section, and the tables that an earlier `date` recomputes."""

from datetime import date
from typing import Annotated

import pandas as pd
from pydantic import Field

from groundswell import popularity
from groundswell.popularity import tables
from groundswell.popularity.score_changes import PERIOD_DAYS
from groundswell.storage.schema import Table
from pipeline.web.context import QueryContext
from pipeline.web.snapshot import Snapshot
from pipeline.web.specs import (
    FIRST,
    Parameter,
    make_enum_parameter,
)

_ARTISTS_SQL = (
    "SELECT artist FROM artist_popularity GROUP BY artist ORDER BY max(date) DESC, arg_max(rank, date), artist"
)
GROUP_FILTER = (
    "($group IS NULL OR artist IN (SELECT artist FROM popularity_groups WHERE attribute || ': ' || label = $group))"
)
_ShortName = Annotated[str, Field(max_length=500)]

ARTIST = Parameter(
    "artist", "Artist", "The artist's name.", choices_sql=_ARTISTS_SQL, control="name", suggestion_kind="artist"
)
ARTISTS = Parameter(
    "artists", "Artists", "Up to eight artists; repeat the parameter. Default: the four most popular.",
    Annotated[list[_ShortName], Field(max_length=8)], default=FIRST, choices_sql=_ARTISTS_SQL,
    control="names", suggestion_kind="artist",
)  # fmt: skip
DAY = Parameter(
    "date", "Day", "The day. Default: the latest.", date, default=FIRST, control="date",
    choices_sql="SELECT DISTINCT date FROM artist_popularity ORDER BY date DESC",
)  # fmt: skip
GROUP = Parameter(
    "group", "Roster group", "Only artists with this label in the roster, as in `genre: folk`.", default=None,
    choices_sql="SELECT DISTINCT attribute || ': ' || label FROM popularity_groups ORDER BY ALL",
)  # fmt: skip
PERIOD = make_enum_parameter("days", "Move over (days)", "The period of a move, in days.", *PERIOD_DAYS)


def register_tables_for_date(context: QueryContext) -> None:
    """Shadow the stored score changes and breakdown, which cover only the latest day, with those of `date`."""
    if context["date"] and not context.fetch_all("FROM popularity_breakdown WHERE date = $date LIMIT 1"):
        for table, rows in context.snapshot.call_cached(_compute_tables_for_date, context["date"]).items():
            context.db.register(
                table.name, rows if len(rows) else context.db.table(table.name).limit(0).to_arrow_table()
            )


def _create_loader(snapshot: Snapshot) -> popularity.MetricLoader:
    with snapshot.db.cursor() as db:
        return popularity.MetricLoader(db, snapshot.settings.popularity)


def _compute_tables_for_date(snapshot: Snapshot, day: date) -> dict[Table, pd.DataFrame]:
    loader = snapshot.call_cached(_create_loader)
    with snapshot.db.cursor() as db:
        changes, causes = popularity.compute_score_changes(loader, day, db.table("events").df())
    breakdown = popularity.compute_breakdown(loader, day).astype({"artist": str, "metric": str, "state": str})
    return {tables.POPULARITY_MOVERS: changes, tables.MOVE_CAUSES: causes, tables.POPULARITY_BREAKDOWN: breakdown}


def with_tables_for_date(context: QueryContext) -> QueryContext:
    register_tables_for_date(context)
    return context


def fetch_group_artists(context: QueryContext, table: str, sql_suffix: str = "") -> list[str]:
    """Return the artists of `table` on `date` who are in the roster group `group`, if one is selected."""
    return [
        artist
        for (artist,) in context.fetch_all(
            f"SELECT artist FROM {table} WHERE date = $date AND {GROUP_FILTER} {sql_suffix}"
        )
    ]
