"""The queries that turn raw batches into the small input tables. Where batches disagree, the latest wins."""

from groundswell.entities.sql import resolve_artists, resolve_place_rows, resolve_site_songs, resolve_songs
from groundswell.inputs import tables
from groundswell.inputs.chart_queries import CHARTS_SQL
from groundswell.inputs.interactions import FEEDBACK_KINDS, build_kind_sql
from groundswell.inputs.metric_queries import SONG_STREAMS_SQL
from groundswell.storage.schema import Table


def _exclude_inactive_snapshots(raw: str) -> str:
    """A raw table without the snapshots of a site's database that are superseded or held."""
    return f"(FROM {raw} WHERE batch NOT IN (SELECT batch FROM site_snapshots WHERE state <> 'current'))"


def _select_latest(column: str) -> str:
    return f"arg_max({column}, (batch, {column})) AS {column}"


# Whether the latest row of a group of links has not ended.
_IS_CURRENT_LINK = "arg_max(is_ended IS NOT true, (batch, is_ended IS NOT true))"

QUERIES: dict[Table, str] = {
    tables.FRIENDSHIPS: f"""
        SELECT least(listener_id, friend_id) AS listener_id, greatest(listener_id, friend_id) AS friend_id
        FROM raw_friends r WHERE r.listener_id <> r.friend_id GROUP BY 1, 2 HAVING {_IS_CURRENT_LINK} ORDER BY ALL""",
    # The latest profile wins. An earlier one that agrees with it fills in what it omits.
    tables.LISTENERS: """
        WITH latest AS (
            FROM raw_listeners QUALIFY row_number() OVER (
                PARTITION BY listener_id ORDER BY coalesce(city, country) IS NULL, batch DESC, city, country) = 1
        )
        SELECT listener_id, listener,
            coalesce(l.city, arg_max(r.city, (r.batch, r.city)) FILTER (r.country = l.country)) AS city,
            coalesce(l.country, arg_max(r.country, (r.batch, r.country)) FILTER (r.city = l.city)) AS country
        FROM latest l JOIN raw_listeners r USING (listener_id) JOIN listener_names USING (listener_id)
        GROUP BY listener_id, listener, l.city, l.country""",
    tables.CRAWLED_LISTENERS: f"""
        SELECT listener_id, listener, {_select_latest("has_all_friends")},
            {_select_latest("has_all_listens")},
            max(crawled_until) AS crawled_until
        FROM raw_coverage JOIN listener_names USING (listener_id) GROUP BY ALL""",
    tables.TAGS: f"""
        SELECT artist, lower(tag) AS tag, {_select_latest("weight")}
        FROM {resolve_artists("raw_tags")} GROUP BY ALL""",
    tables.TAG_ARTISTS: f"""
        SELECT lower(tag) AS tag, artist, min(rank) AS rank
        FROM (FROM {resolve_artists("raw_genres")} QUALIFY batch = max(batch) OVER (PARTITION BY lower(tag)))
        GROUP BY ALL""",
    tables.ROSTER: f"SELECT DISTINCT artist FROM {resolve_artists('raw_roster')}",
    tables.ROSTER_GROUPS: f"""
        SELECT artist, attribute, {_select_latest("label")} FROM {resolve_artists("raw_roster")}
        WHERE attribute IS NOT NULL GROUP BY ALL""",
    tables.ARTIST_ACCOUNTS: f"""
        SELECT artist, service, arg_max(account, (is_given, batch, account)) AS account
        FROM {resolve_artists("raw_accounts")} r GROUP BY artist, service
        HAVING arg_max(r.account, (is_given, batch, r.account)) <> '' """,
    tables.ALIASES: """
        SELECT artist, same_as, track, same_as_track FROM raw_aliases
        QUALIFY row_number() OVER (PARTITION BY artist, track ORDER BY batch DESC, same_as DESC) = 1
        ORDER BY ALL""",
    tables.SONG_STREAMS: SONG_STREAMS_SQL,
    tables.EVENTS: f"""
        SELECT artist, date, arg_min(name, (batch, name)) AS name, {_select_latest("kind")}
        FROM {resolve_artists("raw_events")} GROUP BY artist, date, lower(name)""",
    tables.CHARTS: CHARTS_SQL,
    tables.PLACES: f"""
        SELECT place, {_select_latest("region")}, {_select_latest("country")},
            {_select_latest("population")}
        FROM {resolve_place_rows("raw_places")} GROUP BY ALL""",
    tables.MEMBERS: f"""
        SELECT member, arg_max(lower(role), (batch, role)) AS role
        FROM {_exclude_inactive_snapshots("raw_members")} GROUP BY ALL""",
    tables.CONNECTIONS: f"""
        SELECT source, target, kind FROM {_exclude_inactive_snapshots("raw_connections")}
        GROUP BY source, target, kind HAVING {_IS_CURRENT_LINK}""",
    # An undated rating is as recent as its import.
    tables.RATINGS: f"""
        SELECT member, song, rating, rated_at FROM {resolve_site_songs(_exclude_inactive_snapshots("raw_ratings"))}
        LEFT JOIN (SELECT batch, imported_at FROM imports) USING (batch)
        QUALIFY row_number() OVER (PARTITION BY member, song
            ORDER BY coalesce(rated_at, imported_at) DESC, batch DESC, line DESC, rating DESC) = 1""",
    # A total includes the events imported before it. An event with a time counts once, however many files hold it.
    tables.FEEDBACK: f"""
        WITH reports AS (
            SELECT member, song, {build_kind_sql("kind", FEEDBACK_KINDS)} AS kind, is_event IS true AS is_event,
                (batch::BIGINT << 32) + coalesce(file_index, 0) AS version, if(is_event, occurred_at, NULL) AS event_at,
                sum(coalesce(count, 1)) AS count, min(occurred_at) AS first_at
            FROM {resolve_site_songs(_exclude_inactive_snapshots("raw_feedback"))} GROUP BY ALL
        ), distinct_reports AS (
            SELECT member, song, kind, is_event, min(version) AS first_version, max(count) AS count,
                min(first_at) AS first_at
            FROM reports GROUP BY member, song, kind, is_event, event_at, if(event_at IS NULL, version, NULL)
        )
        SELECT member, song, kind, sum(count) FILTER (first_version >= coalesce(total_version, 0)) AS count,
            min(first_at) AS first_at
        FROM (
            SELECT *, max(first_version) FILTER (NOT is_event) OVER (PARTITION BY member, song, kind) AS total_version
            FROM distinct_reports
        ) GROUP BY ALL""",
    tables.AUDIO_FILES: f"""
        SELECT * EXCLUDE (batch, is_deleted) FROM {resolve_songs("raw_audio", "title")}
        QUALIFY row_number() OVER (PARTITION BY path ORDER BY batch DESC, artist, title) = 1
            AND is_deleted IS NOT true""",
}
