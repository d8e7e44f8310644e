"""Weekly charts aggregated from the listens of listeners with a city or country."""

from datetime import timedelta

import pandas as pd
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from groundswell.date_range import DateRange, get_week_start
from groundswell.places.settings import PlacesSettings


def locate_listeners(listeners: pd.DataFrame, settings: PlacesSettings) -> pd.DataFrame:
    """Return (listener_id, place) for each listener with a place, in its most common spelling.

    A city name that occurs in several countries gets the country appended.
    """
    located = listeners.dropna(subset=["city", "country"], how="all")
    city, country = (_normalize_case(located[column].astype("str")) for column in ("city", "country"))
    if settings.locate_by == "country" or (settings.locate_by == "auto" and city.notna().mean() < 0.5):
        return located[["listener_id"]].assign(place=country).dropna()
    is_ambiguous = country.groupby(city).transform("nunique") > 1
    return located[["listener_id"]].assign(place=city.mask(is_ambiguous, city + ", " + country)).dropna()


def align_to_weeks(date_range: DateRange) -> DateRange:
    """Return the date range of the complete weeks whose Mondays lie in `date_range`."""
    return DateRange(
        get_week_start(date_range.start_date + timedelta(6)), get_week_start(date_range.end_date) + timedelta(6)
    )


def build_weekly_charts(
    db: DuckDBPyConnection, listens: DuckDBPyRelation, located: pd.DataFrame, chart_length: int
) -> DuckDBPyRelation:
    """Return the rows of `listener_charts`: each place and week's top `chart_length` artists by unique listeners.

    `listens` must hold complete weeks of `listen_events`. Also reads the view `songs` of `db`.
    """
    db.register("located", located)
    db.register("selected_listens", listens)
    return db.sql(
        f"""SELECT place, week, artist, count(*) AS count FROM (
            SELECT DISTINCT listener_id, date_trunc('week', listened_at)::DATE AS week, artist
            FROM selected_listens SEMI JOIN located USING (listener_id) JOIN songs USING (song_id)
        ) JOIN located USING (listener_id) GROUP BY place, week, artist
        QUALIFY row_number() OVER (PARTITION BY place, week ORDER BY count(*) DESC, artist) <= {chart_length}""",
    )


def _normalize_case(names: pd.Series) -> pd.Series:
    """Replace each name with the most common of its case variants."""
    return (
        names.groupby(names.str.casefold())
        .transform(lambda variants: variants.mode()[0])
        .reindex(names.index)
        .astype("str")
    )
