"""The assets of `social`. Those that read listens recompute only the changed months."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from functools import partial

import pandas as pd
import pyarrow as pa

from assets.declaration import table_asset
from groundswell import social
from groundswell.date_range import DateRange, get_range_before
from groundswell.graphs.louvain import detect_communities
from groundswell.inputs.raw import LISTENER_NAMES
from groundswell.inputs.tables import FRIENDSHIPS, LISTEN_EVENTS, SONGS, TAGS
from groundswell.settings import ComputeSettings
from groundswell.social import tables
from groundswell.social.settings import SocialSettings
from resources.lake.builds import ShardResult, Shards, TableBuild

LISTENER_INDEX_TABLES = (tables.LISTENER_MONTHS, LISTENER_NAMES)
# New listeners arrive with new listens, and change no earlier month.
APPEND_ONLY_TABLES = (LISTENER_NAMES,)


def load_listener_index(build: TableBuild) -> social.ListenerIndex:
    """Return the index of the listeners who have listens."""
    listeners = build.db.sql("FROM listener_names SEMI JOIN listener_months USING (listener_id)")
    return social.ListenerIndex.from_rows(listeners)


def get_first_changed_month(build: TableBuild) -> date:
    """Return the first month to recompute, or a date after all data if no input changed."""
    return min(build.find_first_change(ignoring=APPEND_ONLY_TABLES), date(9999, 1, 1))


@table_asset(tables.LISTENER_MONTHS, inputs=(LISTEN_EVENTS,))
def listener_months(build: TableBuild) -> None:
    """Each listener's listen count and first and last listen, per month."""
    changed_range = DateRange(get_first_changed_month(build))
    counts = "count(*) AS listen_count, min(listened_at) AS first_listened_at, max(listened_at) AS last_listened_at"
    months = (
        build.read(LISTEN_EVENTS, month).aggregate(
            f"DATE '{month.start_date}' AS month, listener_id, {counts}", "listener_id"
        )
        for month in build.list_months(LISTEN_EVENTS, changed_range)
    )
    build.replace_rows(tables.LISTENER_MONTHS, months, changed_range)


@table_asset(tables.FRIEND_MEASURES, inputs=(FRIENDSHIPS,))
def friend_measures(build: TableBuild) -> None:
    """Each listener's degree, PageRank, neighbours' degree and clustering in the friendship graph."""
    pairs = build.read(FRIENDSHIPS).fetchnumpy()
    if not len(pairs["listener_id"]):
        build.notes.append("There are no friendships, so no homophily or influence. Add `import friends FILE`.")
    build.replace_rows(tables.FRIEND_MEASURES, social.compute_friend_measures(pairs["listener_id"], pairs["friend_id"]))


def split_by_song(build: TableBuild, min_shard_count: int) -> Shards[range]:
    """Ranges of song ids. The influence on one range is independent of the others."""
    settings, start_date = build.get_settings(SocialSettings), get_first_changed_month(build)
    listener_index = load_listener_index(build)
    detect = partial(
        social.detect_influence,
        listener_index=listener_index,
        friends=listener_index.build_adjacency(build.read(FRIENDSHIPS)),
        windows_hours=settings.windows_hours,
        start_date=start_date,
        null_seed=settings.seed,
    )
    lookback_start = social.get_lookback_start(start_date, settings.windows_hours)

    def detect_in_range(songs: range) -> ShardResult:
        listens = social.filter_songs(build.read(LISTEN_EVENTS, DateRange(lookback_start)), songs)
        if lookback_start == date.min:
            result = detect(listens)
        else:
            past_listens = social.filter_songs(build.read(LISTEN_EVENTS, get_range_before(lookback_start)), songs)
            past_events = social.filter_songs(build.read(tables.INFLUENCE_EVENTS, get_range_before(start_date)), songs)
            result = detect(social.prepend_prior_listens(build.db, listens, past_listens, lookback_start))
            events = social.merge_earlier_lags(build.db, pa.concat_tables(result.events), past_events)
            result = replace(result, events=[events])
        return pa.concat_tables(result.events), *result.months

    memory_limit_gb = build.get_settings(ComputeSettings).memory_limit_gb
    ranges = social.partition_song_ids(
        build.read(LISTEN_EVENTS, DateRange(start_date)), memory_limit_gb, min_shard_count
    )
    return Shards(ranges, detect_in_range, "Ranges of songs")


@table_asset(
    tables.INFLUENCE_EVENTS,
    also_writes=(tables.INFLUENCE_MONTHS,),
    inputs=(LISTEN_EVENTS, FRIENDSHIPS, *LISTENER_INDEX_TABLES),
    settings=(SocialSettings,),
    plots=("influenced_share",),
    split=split_by_song,
)
def influence_events(build: TableBuild) -> None:
    """First listens within a window after a friend's listen, and their expected count under the null model."""
    if max(build.get_settings(SocialSettings).windows_hours) > social.MAX_NULL_WINDOW_HOURS:
        build.notes.append("`chance_share` shuffles within a week, so it is left empty for longer windows.")
    changed_range = DateRange(get_first_changed_month(build))
    monthly_counts: list[pd.DataFrame] = []

    def iterate_events() -> Iterator[pa.Table]:
        for events, *shard_counts in build.shard_results:
            monthly_counts.extend(shard_counts)
            yield events

    build.replace_rows(tables.INFLUENCE_EVENTS, iterate_events(), changed_range)
    build.replace_rows(tables.INFLUENCE_MONTHS, social.sum_monthly_counts(monthly_counts), changed_range)


@table_asset(
    tables.INFLUENCE_EDGES,
    also_writes=(tables.INFLUENCE_MEASURES, tables.INFLUENCE_SNAPSHOTS, tables.INFLUENCE_CHECKPOINT),
    inputs=(tables.INFLUENCE_EVENTS, *LISTENER_INDEX_TABLES),
    settings=(SocialSettings,),
    plots=("influencers_and_followers",),
)
def influence_edges(build: TableBuild) -> None:
    """The influencer network at each window, and its listeners' measures now and at each snapshot."""
    settings = build.get_settings(SocialSettings)
    networks = social.InfluenceNetworks(load_listener_index(build), settings.windows_hours)
    update = social.update_networks(
        networks,
        partial(build.read, tables.INFLUENCE_EVENTS),
        build.read(tables.INFLUENCE_CHECKPOINT),
        months=build.list_months(tables.LISTENER_MONTHS),
        first_changed_date=get_first_changed_month(build),
        snapshot_months=settings.snapshot_months,
    )
    build.db.register("edges", networks.get_edges())
    named_edges = build.db.sql("""
        SELECT window_hours, a.listener AS influencer, b.listener AS follower, weight FROM edges
        JOIN listener_names a ON a.listener_id = influencer_id JOIN listener_names b ON b.listener_id = follower_id
        ORDER BY ALL""")
    build.replace_rows(tables.INFLUENCE_EDGES, named_edges)
    build.replace_rows(tables.INFLUENCE_MEASURES, networks.compute_measures())
    build.replace_rows(tables.INFLUENCE_SNAPSHOTS, update.snapshots, DateRange(update.snapshots_from))
    if update.checkpoint_rows is not None:
        build.replace_rows(tables.INFLUENCE_CHECKPOINT, update.checkpoint_rows)


@table_asset(
    tables.INFLUENCE_NETWORKS,
    also_writes=(tables.TRIAD_CENSUS,),
    inputs=(tables.INFLUENCE_EDGES,),
    settings=(SocialSettings,),
    plots=("triads",),
)
def influence_networks(build: TableBuild) -> None:
    """Statistics of the influencer networks: triad census, size, reciprocity and diameter."""
    settings, edges = build.get_settings(SocialSettings), build.read(tables.INFLUENCE_EDGES).df()
    census = social.compute_triad_census(edges, shuffle_count=settings.shuffles, seed=settings.seed)
    build.replace_rows(tables.TRIAD_CENSUS, census)
    build.replace_rows(tables.INFLUENCE_NETWORKS, social.describe_networks(edges))


@table_asset(
    tables.TASTE_TOTALS,
    also_writes=(tables.HOMOPHILY_SNAPSHOTS, tables.TASTE_CHECKPOINT),
    inputs=(LISTEN_EVENTS, SONGS, TAGS, FRIENDSHIPS, *LISTENER_INDEX_TABLES),
    settings=(SocialSettings,),
)
def taste_totals(build: TableBuild) -> None:
    """The listener-by-tag matrix, and each listener's homophily at each snapshot."""
    if not (months := build.list_months(LISTEN_EVENTS)):
        for table in build.spec.outputs:
            build.replace_rows(table, [])
        return
    settings, listener_index = build.get_settings(SocialSettings), load_listener_index(build)
    tags = social.filter_tags(build.read(TAGS), settings.blocked_tags)
    tastes = social.TasteAccumulator(listener_index, social.ArtistIndex.from_tables(build.read(SONGS), tags))
    update = social.update_tastes(
        tastes,
        partial(build.read, LISTEN_EVENTS),
        build.read(tables.TASTE_CHECKPOINT),
        listener_index=listener_index,
        friends=listener_index.build_adjacency(build.read(FRIENDSHIPS)),
        months=months,
        first_changed_date=get_first_changed_month(build),
        snapshot_months=settings.snapshot_months,
    )
    build.replace_rows(tables.TASTE_TOTALS, tastes.to_table())
    build.replace_rows(tables.HOMOPHILY_SNAPSHOTS, update.snapshots, DateRange(update.snapshots_from))
    if update.checkpoint_rows is not None:
        build.replace_rows(tables.TASTE_CHECKPOINT, update.checkpoint_rows)


@table_asset(
    tables.LISTENER_HOMOPHILY,
    also_writes=(tables.HOMOPHILY_STATISTICS,),
    inputs=(tables.TASTE_TOTALS, tables.INFLUENCE_MEASURES, FRIENDSHIPS, *LISTENER_INDEX_TABLES),
    settings=(SocialSettings,),
    plots=("homophily",),
)
def listener_homophily(build: TableBuild) -> None:
    """Taste similarity with friends, strangers and shuffled tags, and its correlation with influence."""
    seed, listener_index = build.get_settings(SocialSettings).seed, load_listener_index(build)
    friends = listener_index.build_adjacency(build.read(FRIENDSHIPS))
    matrix = social.build_taste_matrix(build.read(tables.TASTE_TOTALS), listener_index)
    listeners = social.compare_with_strangers(matrix, friends, seed).assign(listener_id=listener_index.ids)
    listeners = listeners.dropna(subset="homophily").merge(build.read(tables.INFLUENCE_MEASURES).df(), how="left")
    statistics = pd.DataFrame()
    if not listeners.empty:
        communities = detect_communities(friends.astype(float), seed=seed)
        listeners["community"] = communities[listener_index.get_indices(listeners["listener_id"].to_numpy())]
        statistics = social.summarize_homophily(
            listeners, social.compute_homophily_p_value(matrix, friends, seed), seed
        )
    elif friends.nnz:
        build.notes.append("No two friends have heard tagged artists, so no homophily. Add `import tags FILE`.")
    build.replace_rows(tables.LISTENER_HOMOPHILY, listeners)
    build.replace_rows(tables.HOMOPHILY_STATISTICS, statistics)
