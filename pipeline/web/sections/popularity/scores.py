"""Queries of popularity scores: the leaderboard, score changes and their causes."""

from dataclasses import replace

from groundswell.popularity import tables
from groundswell.storage.schema import Column
from pipeline.web.sections.popularity.parameters import (
    ARTIST,
    ARTISTS,
    DAY,
    GROUP,
    GROUP_FILTER,
    PERIOD,
    register_tables_for_date,
)
from pipeline.web.specs import (
    Query,
    select_columns,
)

_PAPER_SCORES = ("gap0", "gap1", "aap", "topsis", "promethee")
_NOTE = Column("note", "VARCHAR", "Which metrics are held back or missing.", nullable=True)
LEADERBOARD = Query(
    "leaderboard",
    "Leaderboard",
    "Popularity runs from 0 to 100, and changes only with the artist's own metrics.",
    f"""SELECT * REPLACE (rank() OVER (ORDER BY popularity_index DESC) AS rank), rank AS overall_rank
    FROM artist_popularity WHERE date = $date AND {GROUP_FILTER}""",
    select_columns(
        "rank artist popularity_index gap0 gap1 aap topsis promethee metric_count coverage overall_rank date",
        tables.RANK.with_name("rank", "The position within the chosen group. Ties share the better one."),
        tables.ARTIST_POPULARITY,
        tables.RANK.with_name("overall_rank", "The position among all artists."),
    ),
    "rank, artist",
    (DAY, GROUP),
    hidden_columns=("date", "overall_rank", *_PAPER_SCORES),
    bar_column="popularity_index",
    empty_message="No artist of this group has a score that day.",
    page_size=20,
)
PAPER_SCORES = replace(
    LEADERBOARD,
    name="paper-scores",
    title="The paper's scores",
    description="Each is relative to the day's best on each metric, so it moves when other artists do.",
    order_by="gap0 DESC NULLS LAST, artist",
    hidden_columns=("date", "rank", "overall_rank"),
    bar_column="gap0",
)
NOTES = Query(
    "notes",
    "Missing and unconfirmed data",
    "Artists whose latest score is missing, or rests on a held metric.",
    f"FROM popularity_notes WHERE {GROUP_FILTER}",
    tables.POPULARITY_NOTES.columns,
    "has_score, artist",
    (GROUP,),
    hidden_columns=("has_score",),
    page_size=8,
)
SCORE_CHANGES_SQL = """SELECT m.*, cause, note FROM popularity_movers m LEFT JOIN (
    SELECT days, artist, arg_max(metric, (c.change * sign(m.change), metric)) AS cause
    FROM popularity_movers m JOIN move_causes c USING (days, artist) GROUP BY ALL) USING (days, artist)
    LEFT JOIN (
        SELECT artist, string_agg(replace(metric, '_', ' ') || CASE state
            WHEN 'held_back' THEN format(' of {:,} awaits confirmation', round(last_value)::HUGEINT)
            ELSE ' last observed ' || last_date END, '; ' ORDER BY metric) AS note
        FROM popularity_breakdown WHERE state IN ('held_back', 'unknown') AND index_amount IS NOT NULL GROUP BY artist
    ) USING (artist)"""
MOVERS = Query(
    "movers",
    "Every move",
    "Points of popularity, which only the artist's own metrics change.",
    f"FROM ({SCORE_CHANGES_SQL}) WHERE days = $days AND {GROUP_FILTER}",
    select_columns(
        "artist change index_before index_after cause event note gap0_before gap0_after date days",
        tables.POPULARITY_MOVERS,
        Column("cause", "VARCHAR", "The metric that explains most of the move.", nullable=True),
        _NOTE,
    ),
    "change DESC, artist",
    (DAY, GROUP, PERIOD),
    register_tables_for_date,
    labels={"cause": "Mostly from"},
    hidden_columns=("date", "days", "gap0_before", "gap0_after"),
    bar_column="change",
    empty_message="The observations do not reach that far back from this day.",
)
TIMELINE = Query(
    "timeline",
    "Day by day",
    "The artist's scores, newest first.",
    "FROM artist_popularity WHERE artist = $artist",
    select_columns("date rank popularity_index gap0 gap1 aap topsis promethee coverage", tables.ARTIST_POPULARITY),
    "date DESC",
    (ARTIST,),
    page_size=7,
    cached_table=tables.ARTIST_POPULARITY,
)
ARTIST_SUMMARY = Query(
    "standing",
    "Standing",
    "The artist's score, rank and moves on one day.",
    """SELECT *, (SELECT change FROM popularity_movers WHERE artist = $artist AND days = $days) AS change
    FROM artist_popularity WHERE artist = $artist AND date = $date""",
    select_columns(
        "popularity_index rank percentile change coverage gap0", tables.ARTIST_POPULARITY, tables.CHANGE.as_nullable()
    ),
    "rank",
    (ARTIST, DAY, PERIOD),
    register_tables_for_date,
    is_summary=True,
)
BREAKDOWN = Query(
    "polygon",
    "What the score is made of",
    "Plays and views are summed over 30 days. A metric that is held back or unknown stays at its last known amount.",
    "FROM popularity_breakdown WHERE artist = $artist",
    select_columns(
        "metric index_amount index_scaled state last_value last_date amount scaled date", tables.POPULARITY_BREAKDOWN
    ),
    "index_scaled DESC NULLS LAST, metric",
    (ARTIST, DAY),
    register_tables_for_date,
    labels={"index_amount": "Amount", "index_scaled": "Scaled", "last_date": "Last observed"},
    hidden_columns=("date", "amount", "scaled"),
)
CAUSES = Query(
    "causes",
    "Reasons for the move",
    "The metrics' parts add up to the move.",
    "FROM move_causes WHERE artist = $artist AND days = $days",
    select_columns("metric amount_before amount_after change date days", tables.MOVE_CAUSES),
    "abs(change) DESC, metric",
    (ARTIST, DAY, PERIOD),
    register_tables_for_date,
    hidden_columns=("date", "days"),
    is_half_width=True,
)
COMPARISON = Query(
    "compare",
    "Side by side",
    "The chosen artists' scores, newest first.",
    "FROM artist_popularity WHERE artist IN (SELECT unnest($artists::VARCHAR[]))",
    select_columns(
        "date artist rank popularity_index gap0 gap1 aap topsis promethee coverage", tables.ARTIST_POPULARITY
    ),
    "date DESC, rank, artist",
    (ARTISTS,),
    bar_column="popularity_index",
    page_size=8,
)
