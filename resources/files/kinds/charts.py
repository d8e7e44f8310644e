"""The import kinds of charts and their places."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
from duckdb import DuckDBPyRelation

from groundswell.entities.places import find_country_code
from groundswell.errors import UserError
from groundswell.inputs import raw, tables
from groundswell.inputs.chart_queries import build_editions_sql
from resources.files.kinds.declaration import (
    ARTIST,
    COUNTRY,
    MIN_HISTORICAL_DATE,
    TRACK,
    ImportKind,
    RawRows,
    SheetContext,
    build_total_rule,
)
from resources.files.readers.chart_exports import CHART_EXPORT_KEYS, convert_chart_export
from resources.files.readers.schemas import Field
from resources.lake.transactions import Transaction

MIN_SHARED_FRACTION = 0.5  # Two editions of one chart share at least this fraction of the smaller one's entries.
THURSDAY = 4

_PLACE = Field("place", "text", "city placename cityname town location country countrycode market region territory")
_COUNT = Field("count", "count", "streams plays listeners views playcount listens", is_required=False, is_integer=True)
_WEEK_SYNONYMS = (
    "firstday week weekstart weekopen weekof chartweek weekid startdate date chartdate day snapshotdate issuedate"
)


def _build_charts(context: SheetContext, rows: DuckDBPyRelation) -> RawRows:
    [(date_count, chart_count)] = rows.aggregate("count(DISTINCT week), count(DISTINCT lower(chart))").fetchall()
    first_day = "week::DATE"
    if "week" in context.headers and context.sheet.is_dated_by_last_day:
        first_day += f" - if(isodow(week) = {THURSDAY}, 6, 0)"
    # Among several dates, their spacing shows whether the charts are daily.
    is_weekly = date_count == 1 and ("week" in context.headers.get("week", "") or context.options.week)
    service = "concat_ws(' ', service, chart)" if chart_count > 1 else "service"
    track_id = r"regexp_replace(track_id, '^(?:spotify:track:|https?://.*(?:/track/|[?&]v=))([^?&]*).*', '\1')"
    columns = f"""place, country, {first_day} AS first_day, artist, track, rank, count, credit,
        nullif({track_id}, '') AS track_id, nullif({service}, '') AS service,
        coalesce(day_count, {7 if is_weekly else "NULL"}) AS day_count, {context.file_index} AS file_index"""
    yield "charts", rows.select(columns)


def _refuse_different_charts(transaction: Transaction, batch: int, replaced_batches: Sequence[int]) -> None:
    """Raise `UserError` if an edition in the staged `batch` would replace what is evidently another chart."""
    staged_rows = transaction.read_staged(raw.RAW_CHARTS)
    stored_rows = transaction.read(raw.RAW_CHARTS).filter(f"batch NOT IN {(0, *replaced_batches)}")
    file_count = len(staged_rows.select("file_index").distinct())
    if not file_count or (file_count == 1 and not len(stored_rows)):
        return
    weeks = staged_rows.select("date_trunc('week', first_day) AS week").distinct().set_alias("weeks")
    rows = staged_rows.union(stored_rows.join(weeks, "date_trunc('week', first_day) = week", how="semi"))
    # The new spellings are not resolved yet, so only a country's code and name are unified.
    spellings = [place for (place,) in rows.select("place").distinct().fetchall()]
    keys = [find_country_code(place) or place for place in spellings]
    transaction.db.register("compared_charts", rows)
    transaction.db.register("place_keys", pa.table({"place": spellings, "key": keys}))
    candidates = """(
        SELECT * REPLACE (lower(concat_ws(', ', key, country)) AS place)
        FROM compared_charts JOIN place_keys USING (place))"""
    conflicts = transaction.db.sql(rf"""
        WITH {build_editions_sql(candidates)}, pairs AS MATERIALIZED (
            SELECT *, lag(version) OVER chart AS old_version, lag(batch) OVER chart AS old_batch,
                lag(file_index) OVER chart AS old_file_index
            FROM editions WHERE min_rank = 1
            WINDOW chart AS (PARTITION BY service, place, is_daily, chart_date ORDER BY version)
            QUALIFY batch = {batch} AND (old_batch <> batch OR old_file_index <> file_index)
        ), contents AS MATERIALIZED (
            SELECT version, bool_or(track IS NOT NULL) AS has_tracks,
                list(DISTINCT regexp_replace(lower(coalesce(track, artist)), '[^\pL\pN]', '', 'g')) AS names
            FROM entries JOIN editions USING (batch, file_index, service, place, first_day)
            WHERE version IN (SELECT unnest([version, old_version]) FROM pairs) GROUP BY version
        )
        SELECT place, first_day, old_batch FROM pairs
        JOIN contents new ON new.version = pairs.version JOIN contents old ON old.version = old_version
        WHERE new.has_tracks <> old.has_tracks OR service = '' AND len(list_intersect(new.names, old.names))
            < {MIN_SHARED_FRACTION} * least(len(new.names), len(old.names))
        ORDER BY ALL LIMIT 1""").fetchall()
    for place, first_day, old_batch in conflicts:
        problem = f"The chart of {place} for {first_day} shares under half of its entries with that of"
        if old_batch == batch:
            raise UserError(f"{problem} another of these files. Import each chart with its own --service LABEL.")
        raise UserError(
            f"{problem} import {old_batch}, so it is another chart. Tell them apart with --service LABEL, "
            f"or run `groundswell undo {old_batch}` first to replace it."
        )


def _count_chart_entries(transaction: Transaction, batch: int) -> int:
    """The rows of daily charts count once per week and entry."""
    transaction.read(raw.RAW_CHARTS)
    [(merged_count, row_count)] = transaction.db.sql(f"""
        WITH {build_editions_sql(f"(FROM raw_charts WHERE batch = {batch})")}
        SELECT count(*) - count(DISTINCT (service, place, week, artist, track)),
            (SELECT count(*) FROM raw_charts WHERE batch = {batch})
        FROM entries JOIN (FROM editions WHERE is_daily) USING (batch, file_index, service, place, first_day)
    """).fetchall()
    return row_count - merged_count


def _describe_short_weeks(transaction: Transaction, batch: int) -> list[str]:
    weeks = transaction.read(raw.RAW_CHARTS).filter(f"batch = {batch}").select("date_trunc('week', first_day) AS week")
    charts = transaction.read(tables.CHARTS).filter("day_count < 7").select("week, place, day_count").distinct()
    short_weeks = charts.set_alias("charts").join(weeks.set_alias("weeks"), "week", how="semi").order("ALL").fetchall()
    if not short_weeks:
        return []
    week, place, day_count = short_weeks[0]
    others = f" So do {len(short_weeks) - 1:,} more weeks." if len(short_weeks) > 1 else ""
    return [
        f"Daily charts are summed into weeks from Monday. The week of {week} in {place} has {day_count} days, "
        f"so it lacks some.{others} See `charts.day_count`."
    ]


CHARTS = ImportKind(
    "charts",
    (
        replace(_PLACE, options=("place",)),
        Field("week", "date", _WEEK_SYNONYMS, options=("week", "date"), min_date=MIN_HISTORICAL_DATE),
        ARTIST.as_nullable(),
        TRACK.as_nullable(),
        replace(_COUNT, name="rank", synonyms="position pos chartposition currentweek thisweek weekposition dailyrank"),
        _COUNT,
        Field("track_id", "text", "uri trackuri spotifyid spotifyuri url youtubeurl isrc").as_nullable(),
        Field("service", "text", "platform", is_required=False, options=("service", "platform"), is_overridable=True),
        Field("chart", "text", "chartname charttype").as_nullable(),
        Field("credit", "text").as_nullable(),
        COUNTRY,
        replace(_COUNT, name="day_count", synonyms=""),
    ),
    tables.CHARTS,
    "A later chart of the same service, place and week replaces the earlier one, unless it starts below rank 1.",
    export_keys=CHART_EXPORT_KEYS,
    convert_sheet=convert_chart_export,
    alternatives=(("artist",), ("rank", "count")),
    rules=(
        build_total_rule("place"),
        build_total_rule("artist", "track", condition="rank IS NULL AND (artist IS NULL OR track IS NULL)"),
        ("count IS NULL AND rank IS NULL", "no count or rank"),
        ("rank < 1", "rank is below 1"),
        ("rank % 1 <> 0 OR rank > 2e9", "rank is not a 32-bit integer"),
        ("day_count NOT IN (1, 2, 3, 4, 5, 6, 7)", "day_count is not from 1 to 7"),
    ),
    outlier_groups={"count": ("place",)},
    timeline_field="week",
    build_raw_rows=_build_charts,
    check_conflicts=_refuse_different_charts,
    count_entries=_count_chart_entries,
    describe_batch=_describe_short_weeks,
)
PLACES = ImportKind(
    "places",
    (
        replace(_PLACE, synonyms="city placename cityname town name location country"),
        Field("region", "text").as_nullable(),
        COUNTRY,
        replace(_COUNT, name="population", synonyms="inhabitants pop", max_value=2e10),
    ),
    tables.PLACES,
    "The latest value of a place's column wins.",
    rules=(build_total_rule("place"), ("population % 1 <> 0", "population is not an integer")),
)
