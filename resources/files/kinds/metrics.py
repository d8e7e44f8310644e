"""The import kinds of artists' metrics: observations, and distributors' reports of streams."""

import re
from dataclasses import replace

import pyarrow as pa
from duckdb import DuckDBPyRelation

from groundswell.errors import UserError
from groundswell.inputs import raw, tables
from resources.files.kinds.declaration import (
    ARTIST,
    ISRC,
    TRACK,
    ImportKind,
    RawRows,
    SheetContext,
    build_total_rule,
)
from resources.files.readers.dates import parse_month
from resources.files.readers.identifiers import NORMALIZED_ISRC_SQL, select_song_identifiers
from resources.files.readers.metric_names import (
    convert_dashboard_export,
    is_period_total,
    names_platform,
    normalize_metric_name,
    normalize_platform,
)
from resources.files.readers.schemas import Field, get_constant_fields, match_columns, require_columns
from resources.files.readers.sheets import ReadOptions, Sheet, normalize_header
from resources.files.readers.wide_tables import find_metric_columns, unpivot_metrics
from resources.lake.transactions import Transaction

_MONEY_HEADER = re.compile("revenue|earning|royalt|payable|income|currency|usd|eur$|gbp|amountdue|^net|^gross")
_STATEMENT_SYNONYMS = "reportingdate reportdate statementperiod statementdate reportingperiod reportingmonth posteddate"
_DATE = Field("date", "date", options=("date",), month_day="last")
_PERIOD = Field("period", "text").as_nullable()

_OBSERVATION_FIELDS = (
    _DATE.add_synonyms("day timestamp datetime snapshotdate month"),
    ARTIST.add_synonyms("name"),
    Field("platform", "text", "service source", is_required=False, options=("platform", "service")),
    Field("metric", "text", "metricname measure").as_nullable(),
    Field("value", "count", "metricvalue reading amount count").as_nullable(),
    _PERIOD,
)
_REPORT_FIELDS = (
    _DATE.add_synonyms(
        "activitydate saledate salesdate transactiondate streamdate day activityperiod activitymonth salemonth "
        "salesmonth salesperiod saleperiod transactionmonth month startdate periodstart week period "
        + _STATEMENT_SYNONYMS
    ),
    ARTIST.add_synonyms("trackartist trackartists primaryartist releaseartist"),
    Field(
        "store",
        "text",
        "service platform dsp digitalserviceprovider storename retailer partner shop provider channel source",
        options=("platform", "service"),
    ),
    # A correction of an earlier statement can be negative.
    Field("streams", "number", "quantity units count plays streamcount unitssold qty totalunits", is_integer=True),
    TRACK.as_nullable(),
    ISRC,
    Field(
        "territory", "text", "country countryofsale salecountry countrycode countryregion region market"
    ).as_nullable(),
    Field("end_date", "date", "periodend", is_required=False),
    Field("sale_type", "text", "salestype transactiontype usagetype deliverytype delivery type").as_nullable(),
    Field("statement", "text", _STATEMENT_SYNONYMS).as_nullable(),
    _PERIOD,
)
_STATED_PERIOD_SQL = """CASE WHEN lower(period) IN ('day', 'daily') THEN 'day'
    WHEN lower(period) IN ('week', 'weekly') THEN 'week' WHEN lower(period) IN ('month', 'monthly') THEN 'month' END"""


def _convert_metrics(sheet: Sheet, options: ReadOptions) -> Sheet:
    """Return a distributor's report as the kind `song_streams`, and any other sheet with one row per observation."""
    sheet = _name_period_as_date(sheet)
    column_indices = match_columns(_OBSERVATION_FIELDS, sheet, options)
    if "metric" in column_indices:
        require_columns(_OBSERVATION_FIELDS, [("value",)], sheet, options)
        return sheet
    if report := _convert_report(sheet, options):
        return report
    if "artist" not in column_indices:
        sheet = convert_dashboard_export(sheet, options)
    require_columns(_OBSERVATION_FIELDS, (), sheet, options)
    key_indices = {name: index for name, index in column_indices.items() if name != "value"}
    metric_indices = find_metric_columns(sheet, key_indices.values())
    has_platform = "platform" in key_indices or "platform" in get_constant_fields(_OBSERVATION_FIELDS, sheet, options)
    unnamed = [sheet.header[index] for index in metric_indices if not names_platform(sheet.header[index])]
    if unnamed and not has_platform and "artist" not in key_indices:
        raise UserError(f"{sheet.label} does not say which platform counted {unnamed[0]!r}: give --platform.")
    return unpivot_metrics(sheet, key_indices, metric_indices)


def _name_period_as_date(sheet: Sheet) -> Sheet:
    """A `Period` column that holds months is the date, whatever other dates the file has."""
    keys = sheet.keys
    if "period" in keys and any(parse_month(text) for text in sheet.peek_values(keys.index("period"))):
        return replace(sheet, columns=sheet.columns | {"date": "period"})
    return sheet


def _convert_report(sheet: Sheet, options: ReadOptions) -> Sheet | None:
    """Return `sheet` as a report if its rows are parts of an artist's total, such as songs or territories."""
    named_counts = [name for name in sheet.header if re.fullmatch(r"(?i).+[ _]streams", name) and names_platform(name)]
    if len(named_counts) == 1 and is_period_total(metric := normalize_metric_name(None, named_counts[0])):
        columns = sheet.columns | {"streams": normalize_header(named_counts[0])}
        sheet = replace(sheet, columns=columns, constants={"store": metric.removesuffix("_streams")})
    if "value" in options.columns:
        sheet = replace(sheet, columns=sheet.columns | {"streams": normalize_header(options.columns["value"])})
    column_indices = match_columns(_REPORT_FIELDS, sheet, options)
    if "streams" not in column_indices:
        return None
    money_indices = [index for index, key in enumerate(sheet.keys) if _MONEY_HEADER.search(key)]
    has_other_metrics = bool(find_metric_columns(sheet, [*column_indices.values(), *money_indices]))
    is_itemized = "territory" in column_indices or (money_indices and "store" in column_indices)
    is_report = column_indices.keys() & {"track", "isrc"} or (is_itemized and not has_other_metrics)
    return replace(sheet, kind=SONG_STREAMS.name, format="report") if is_report else None


def _build_observations(context: SheetContext, rows: DuckDBPyRelation) -> RawRows:
    """Give each metric its canonical name, and each total for a period that period."""
    pairs = rows.select("platform, metric").distinct().fetchall()
    names = [normalize_metric_name(platform, metric) for platform, metric in pairs]
    lookup = {
        "given_platform": pa.array([platform for platform, _ in pairs], pa.string()),
        "given_metric": pa.array([metric for _, metric in pairs], pa.string()),
        "name": pa.array(names, pa.string()),
        "is_total": pa.array(map(is_period_total, names), pa.bool_()),
    }
    rows = rows.join(
        context.db.from_arrow(pa.table(lookup)).set_alias("names"),
        "metric = given_metric AND platform IS NOT DISTINCT FROM given_platform",
    )
    is_month = "true" if context.headers.get("date") == "month" else "date_is_month"
    default_period = "'day'" if context.sheet.is_daily else "NULL"
    period = f"coalesce({_STATED_PERIOD_SQL}, if(is_total, if({is_month}, 'month', {default_period}), NULL))"
    date = f"if({period} = 'month', last_day(date), date::DATE)"
    yield "metrics", rows.select(f"{date} AS date, artist, name AS metric, value, {period} AS period")


def _build_streams(context: SheetContext, rows: DuckDBPyRelation) -> RawRows:
    """Sum the report's rows. Equal rows are separate sales, so none is dropped."""
    header = context.headers.get("date", "")
    [(is_first_days_only, date_count)] = rows.aggregate("bool_and(day(date) = 1), count(DISTINCT date)").fetchall()
    # A spreadsheet saves "March 2024" as 1 March.
    is_monthly = "month" in header or bool(is_first_days_only and ("period" in header or date_count > 1))
    period = f"""coalesce({_STATED_PERIOD_SQL}, CASE
        WHEN date_is_month OR end_date::DATE - date::DATE > 6 THEN 'month'
        WHEN end_date::DATE - date::DATE = 6 OR {header == "week"} THEN 'week'
        WHEN end_date IS NULL AND {is_monthly} THEN 'month' ELSE 'day' END)"""
    week_end = "date::DATE + 6" if header == "week" else "coalesce(end_date, date)::DATE"
    stores = [store for (store,) in rows.select("store").distinct().fetchall()]
    lookup = pa.table(
        {"given_store": pa.array(stores, pa.string()), "name": pa.array(map(normalize_platform, stores), pa.string())}
    )
    named_rows = rows.join(context.db.from_arrow(lookup).set_alias("stores"), "store = given_store")
    sales = named_rows.select(f"""
        CASE {period} WHEN 'month' THEN last_day(date) WHEN 'week' THEN {week_end} ELSE date::DATE END AS date,
        {period} AS period, artist, track, {NORMALIZED_ISRC_SQL} AS isrc, name AS store, territory, statement,
        streams""")
    sums = sales.aggregate("date, period, artist, track, isrc, store, territory, statement, sum(streams) AS streams")
    yield "streams", sums.select(f"*, {context.file_index} AS file_index")
    yield from select_song_identifiers(rows)


def _count_stream_entries(transaction: Transaction, batch: int) -> int:
    rows = transaction.read(raw.RAW_STREAMS).filter(f"batch = {batch}")
    return len(rows.select("date, period, artist, track, isrc, store, territory").distinct())


def _describe_conflicts(transaction: Transaction, batch: int) -> list[str]:
    """Return a note if the dates and metrics in `batch` have conflicting values; else an empty list."""
    conflicts = transaction.read(tables.METRICS).filter("other_value IS NOT NULL")
    if not conflicts.limit(1).fetchall():  # Saves a scan of the batch.
        return []
    days = transaction.read(raw.RAW_METRICS).filter(f"batch = {batch}").select("date, metric").set_alias("days")
    conflicts = conflicts.set_alias("conflicts").join(days, "date, metric", how="semi")
    if not (count := len(conflicts)):
        return []
    first_conflict = conflicts.select("date, artist, metric, value, other_value").order("ALL").limit(1)
    [(day, artist, metric, value, other_value)] = first_conflict.fetchall()
    return [
        f"{count:,} observations have conflicting values, such as {metric} of {artist} on {day}: {value:.12g} was kept "
        f"over {other_value:.12g}. See `metrics.other_value`."
    ]


METRICS = ImportKind(
    "metrics",
    _OBSERVATION_FIELDS,
    tables.METRICS,
    "The latest import of an artist, metric and day wins, and within one import the larger value.",
    export_keys=frozenset(
        {*(key for field in _REPORT_FIELDS for key in field.keys), "views", "listeners", "followers"}
    ),
    convert_sheet=_convert_metrics,
    convertible_to=("song_streams",),
    rules=(build_total_rule("artist", "platform"), ("metric IS NULL", "no metric")),
    outlier_groups={"value": ("artist", "platform", "metric")},
    timeline_field="date",
    build_raw_rows=_build_observations,
    uncompared_columns=("other_value",),
    describe_batch=_describe_conflicts,
)
SONG_STREAMS = ImportKind(
    "song_streams",
    _REPORT_FIELDS,
    tables.SONG_STREAMS,
    "A later report replaces the sums that it repeats, by period, song, store and territory.",
    convert_sheet=lambda sheet, _: _name_period_as_date(sheet),
    rules=(
        build_total_rule("artist", "store", "territory"),
        build_total_rule("track", condition="isrc IS NULL AND territory IS NULL"),
        (
            "regexp_matches(sale_type, '(?i)download|physical|purchase') AND sale_type NOT ILIKE '%stream%'",
            "not data: a sale, not a stream",
        ),
        (
            "end_date::DATE - date::DATE NOT IN (0, 6) AND NOT (day(date) = 1 AND end_date::DATE = last_day(date))",
            "its period is not a day, a week or a calendar month",
        ),
    ),
    outlier_groups={"streams": ("artist",)},
    timeline_field="date",
    build_raw_rows=_build_streams,
    count_entries=_count_stream_entries,
)
