"""The assets of `places`."""

from datetime import date, timedelta

from assets.declaration import table_asset
from groundswell import places
from groundswell.date_range import DateRange, get_month_range
from groundswell.inputs.tables import CHARTS, LISTEN_EVENTS, LISTENERS, PLACES, SONGS, TAG_ARTISTS, TAGS
from groundswell.places import tables
from groundswell.places.settings import PlacesSettings
from groundswell.trends.settings import TrendsSettings
from groundswell.trends.tables import BACKTEST_WEEKS, ENTRY_SCORES
from resources.lake.builds import TableBuild

ALL_CHARTS = (CHARTS, tables.LISTENER_CHARTS)


@table_asset(tables.LISTENER_CHARTS, inputs=(LISTEN_EVENTS, SONGS, LISTENERS), settings=(PlacesSettings,))
def listener_charts(build: TableBuild) -> None:
    """Each place's weekly top artists, by how many of its located listeners played them."""
    settings = build.get_settings(PlacesSettings)
    located = places.locate_listeners(build.read(LISTENERS).df(), settings)
    if located.empty:
        build.replace_rows(tables.LISTENER_CHARTS, [])
        return
    # Start a week earlier, because a month's first days can belong to a week that starts in the previous month.
    changed_range = DateRange(max(build.find_first_change(), date.min + timedelta(7)) - timedelta(7))
    months = build.list_months(LISTEN_EVENTS, changed_range)
    previous_months = (get_month_range(f"{month.start_date - timedelta(1):%Y-%m}") for month in months)
    date_ranges = sorted({*months, *previous_months}, key=lambda month: month.start_date)
    listens = (build.read(LISTEN_EVENTS, places.align_to_weeks(date_range)) for date_range in date_ranges)
    charts = (places.build_weekly_charts(build.db, rows, located, settings.chart_length) for rows in listens)
    build.replace_rows(tables.LISTENER_CHARTS, charts, changed_range)


@table_asset(
    tables.TASTE_CLUSTERS,
    tables.ARTIST_ARRIVALS,
    tables.PLACE_TIMING,
    also_writes=(tables.TASTE_TREE, tables.PLACE_WEEKS, tables.PLACE_PAIRS),
    inputs=ALL_CHARTS,
    settings=(PlacesSettings,),
    plots=("dendrogram",),
)
def place_tastes(build: TableBuild) -> None:
    """Which places have similar tastes, which get songs early or late, and where each artist broke first."""
    settings = build.get_settings(PlacesSettings)
    matrices = places.load(build.db, settings)
    build.notes += matrices.notes
    clusters, tree = places.cluster_tastes(matrices, settings.cluster_count)
    build.replace_rows(tables.TASTE_CLUSTERS, clusters)
    build.replace_rows(tables.TASTE_TREE, tree)
    build.replace_rows(tables.PLACE_WEEKS, matrices.compute_coverage())
    panels = places.load_source_panels(build.db, settings)
    timing, pairs = places.estimate_timing(panels)
    build.replace_rows(tables.ARTIST_ARRIVALS, places.find_arrivals(panels))
    build.replace_rows(tables.PLACE_TIMING, timing)
    build.replace_rows(tables.PLACE_PAIRS, pairs)


@table_asset(
    tables.COMING_ARTISTS,
    inputs=(ENTRY_SCORES, BACKTEST_WEEKS, tables.LISTENER_CHARTS, tables.PLACE_WEEKS, tables.PLACE_PAIRS),
    settings=(TrendsSettings,),
)
def coming_artists(build: TableBuild) -> None:
    """The artists whose songs are likeliest to enter each place's chart."""
    build.replace_rows(tables.COMING_ARTISTS, places.list_coming_artists(build.db, build.get_settings(TrendsSettings)))


@table_asset(
    tables.LEADERSHIP_EDGES,
    also_writes=(
        tables.PLACE_LEADERSHIP,
        tables.LEADERSHIP_NETWORKS,
        tables.SIZE_AND_LEADERSHIP,
        tables.LEADERSHIP_PERIODS,
        tables.LEADER_FORECAST_GAINS,
    ),
    inputs=(*ALL_CHARTS, PLACES, TAGS, TAG_ARTISTS),
    settings=(PlacesSettings,),
    plots=("network",),
)
def leadership(build: TableBuild) -> None:
    """Which places follow which, by region, genre and period, and whether the leaders predict anything."""
    settings = build.get_settings(PlacesSettings)
    matrices = places.load(build.db, settings)
    genres = places.find_genres(build.db, matrices, settings)
    study = places.study_leadership(matrices, build.read(PLACES).df(), genres, settings)
    if study.edges.empty:
        build.notes.append("No place clearly leads another, so `leadership_edges` is empty.")
    build.replace_rows(tables.LEADERSHIP_EDGES, study.edges)
    build.replace_rows(tables.PLACE_LEADERSHIP, study.centralities)
    build.replace_rows(tables.LEADERSHIP_NETWORKS, study.networks)
    build.replace_rows(tables.SIZE_AND_LEADERSHIP, study.sizes)
    build.replace_rows(tables.LEADERSHIP_PERIODS, study.periods)
    build.replace_rows(tables.LEADER_FORECAST_GAINS, study.forecast_gains)
