"""The assets of `popularity`."""

from dataclasses import dataclass, field
from datetime import date, timedelta
from threading import Timer
from weakref import WeakKeyDictionary

import pandas as pd
from duckdb import DuckDBPyConnection

from assets.declaration import table_asset
from groundswell import popularity
from groundswell.date_range import DateRange
from groundswell.entities.tables import ARTIST_NAMES
from groundswell.inputs.tables import ARTIST_ACCOUNTS, EVENTS, METRICS, ROSTER
from groundswell.parallel import prefetch_items
from groundswell.popularity import tables
from groundswell.popularity.settings import PopularitySettings
from resources.lake.builds import ShardResult, Shards, TableBuild

INPUTS = (METRICS, ARTIST_ACCOUNTS)
MAX_RECORDED_ALERT_AGE = timedelta(days=7)


@dataclass
class SharedLoader:
    loader: popularity.MetricLoader
    expiry: Timer
    asset_names: set[str] = field(default_factory=set)


# A build's split and its function share one loader and one set of digests, for as long as its connection lives.
_PLANS: WeakKeyDictionary[DuckDBPyConnection, tuple[popularity.MetricLoader, DateRange, pd.DataFrame]]
_PLANS = WeakKeyDictionary()
# The steps that one process runs share a loader, by its settings and input files. It is released after the last asset,
# or after a timeout on a worker, which may not run them all.
_LOADERS: dict[str, SharedLoader] = {}
_ASSET_COUNT, _LOADER_TIMEOUT_S = 3, 300


def get_loader(build: TableBuild) -> popularity.MetricLoader:
    """The loader that an earlier step created from the same settings and input files, or else a new one."""
    settings = build.get_settings(PopularitySettings)
    key = repr([settings, *(build.transaction.list_files(table) for table in INPUTS)])
    if (shared := _LOADERS.get(key)) is None:
        _release_loaders()
        expiry = Timer(_LOADER_TIMEOUT_S, _release_loaders)
        shared = _LOADERS[key] = SharedLoader(popularity.MetricLoader(build.db, settings), expiry)
        expiry.daemon = True
        expiry.start()
    shared.asset_names.add(build.spec.name)
    if len(shared.asset_names) == _ASSET_COUNT:
        _release_loaders()
    return shared.loader


def _release_loaders() -> None:
    for shared in list(_LOADERS.values()):
        shared.expiry.cancel()
    _LOADERS.clear()


def plan_scores(build: TableBuild) -> tuple[popularity.MetricLoader, DateRange, pd.DataFrame]:
    """The loader, the days to score, and the digests to store.

    The days are those of a backfill, else all from the first month whose digest differs from the stored one.
    """
    if build.db not in _PLANS:
        loader = get_loader(build)
        stored = set(build.read(tables.POPULARITY_DIGESTS).fetchall())
        if date_range := build.requested_range:
            first_month = date_range.start_date.replace(day=1)
            kept = [row for row in stored if not first_month <= row[0] <= date_range.end_date]
            digests = pd.DataFrame(kept, columns=tables.POPULARITY_DIGESTS.column_names)
        else:
            digests = loader.compute_month_digests()
            changed_months = [month for month, _ in stored ^ set(digests.itertuples(index=False, name=None))]
            first_change = min(changed_months, default=date.max)
            date_range = DateRange(first_change if first_change > loader.date_range.start_date else date.min)
        _PLANS[build.db] = loader, date_range, digests
    return _PLANS[build.db]


def split_by_date(build: TableBuild, min_shard_count: int) -> Shards[DateRange]:
    loader, date_range, _ = plan_scores(build)

    def score_days(chunk: DateRange) -> ShardResult:
        return (popularity.compute_daily_scores(loader.load_panel(chunk)),)

    return Shards(loader.split_date_range(date_range, min_shard_count), score_days, "Ranges of days")


@table_asset(
    tables.ARTIST_POPULARITY,
    also_writes=(tables.POPULARITY_DIGESTS,),
    inputs=INPUTS,
    settings=(PopularitySettings,),
    plots=("leaders",),
    is_partitioned=True,
    split=split_by_date,
)
def artist_popularity(build: TableBuild) -> None:
    """Each artist's daily popularity index, rank and coverage, and the paper's five scores."""
    loader, date_range, digests = plan_scores(build)
    build.notes += loader.get_warnings()
    chunks = prefetch_items(scores for (scores,) in build.shard_results)
    build.replace_rows(tables.ARTIST_POPULARITY, chunks, date_range)
    build.replace_rows(tables.POPULARITY_DIGESTS, digests)
    del _PLANS[build.db]


@table_asset(
    tables.POPULARITY_MOVERS,
    tables.BREAKOUT_ALERTS,
    tables.METRIC_FORECASTS,
    tables.EVENT_EFFECTS,
    also_writes=(
        tables.MOVE_CAUSES,
        tables.POPULARITY_BREAKDOWN,
        tables.POPULARITY_NOTES,
        tables.UNEVEN_ARTISTS,
        tables.SPIKE_ALERTS,
        tables.RECORDED_ALERTS,
        tables.ALERT_OUTCOMES,
        tables.FORECAST_BACKTESTS,
    ),
    inputs=(*INPUTS, EVENTS, ROSTER, ARTIST_NAMES),
    settings=(PopularitySettings,),
    plots=("movers",),
)
def popularity_movers(build: TableBuild) -> None:
    """Who moved and why, alerts and their track record, forecasts of each metric, and the effects of events."""
    loader, events = get_loader(build), build.read(EVENTS).df()
    movers, causes = popularity.compute_score_changes(loader, events=events)
    breakdown = popularity.compute_breakdown(loader)
    rises, spikes = popularity.detect_alerts(loader, events)
    forecasts, backtests = popularity.forecast_metrics(loader)
    for table, rows in {
        tables.POPULARITY_MOVERS: movers,
        tables.MOVE_CAUSES: causes,
        tables.POPULARITY_BREAKDOWN: breakdown,
        tables.POPULARITY_NOTES: popularity.describe_data_gaps(loader, breakdown, build.read(ROSTER).df().artist),
        tables.UNEVEN_ARTISTS: popularity.find_uneven_artists(breakdown),
        tables.BREAKOUT_ALERTS: rises,
        tables.SPIKE_ALERTS: spikes,
        tables.ALERT_OUTCOMES: record_alerts(build, loader, rises),
        tables.METRIC_FORECASTS: forecasts,
        tables.FORECAST_BACKTESTS: backtests,
        tables.EVENT_EFFECTS: popularity.estimate_event_effects(loader, events),
    }.items():
        build.replace_rows(table, rows)


def record_alerts(build: TableBuild, loader: popularity.MetricLoader, alerts: pd.DataFrame) -> pd.DataFrame:
    """Record the recent alerts that are new, and return every alert's outcome. Recorded names follow later aliases."""
    recorded = build.read(tables.RECORDED_ALERTS).order("date, artist").df()
    display_names = dict(build.read(ARTIST_NAMES).select("spelling, artist").fetchall())
    recorded["artist"] = [display_names.get(artist, artist) for artist in recorded.artist]
    outcomes = popularity.judge_alerts(loader, alerts, recorded)
    is_new = outcomes.is_backtest & (outcomes.date >= pd.Timestamp(build.now.date() - MAX_RECORDED_ALERT_AGE))
    if is_new.any() and not build.is_experiment:
        build.append_rows(tables.RECORDED_ALERTS, outcomes[is_new].assign(recorded_at=build.now))
        outcomes.loc[is_new, "is_backtest"] = False
    return outcomes


@table_asset(
    tables.POPULARITY_AGREEMENT,
    also_writes=(tables.POPULARITY_COMPARISONS,),
    inputs=INPUTS,
    settings=(PopularitySettings,),
    plots=("agreement",),
)
def popularity_agreement(build: TableBuild) -> None:
    """How closely each method follows a target metric, and whether the differences between methods are real."""
    agreement, comparisons = popularity.evaluate(get_loader(build))
    build.replace_rows(tables.POPULARITY_AGREEMENT, agreement)
    build.replace_rows(tables.POPULARITY_COMPARISONS, comparisons)
