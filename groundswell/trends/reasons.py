"""SQL that words a prediction's reasons from the facts stored with it.

A backtest has millions of rows, so it stores small numbers, and only the rows that are read become text.
"""


def _format_count(column: str, noun: str) -> str:
    return f"{column} || CASE WHEN {column} = 1 THEN ' {noun}' ELSE ' {noun}s' END"


_RANK_SQL = f"""'No. ' || source_rank || ' in ' || source_name || CASE
    WHEN source_week = 1 THEN ', a new entry'
    WHEN rank_change > 0 THEN ', up ' || {_format_count("rank_change", "rank")}
    WHEN rank_change < 0 THEN ', down ' || {_format_count("(-rank_change)", "rank")}
    WHEN rank_change = 0 THEN ', unchanged'
    ELSE ', a re-entry' END"""

# `concat_ws` skips NULL, so a reason that does not apply is left out.
ENTRY_REASONS_SQL = f"""concat_ws('; ',
    CASE WHEN closest_count > 1 AND closest_listing_count > 0
        THEN 'In ' || closest_listing_count || ' of the ' || closest_count || ' markets closest to ' || place_name END,
    {_RANK_SQL},
    CASE WHEN place_count > 1 THEN 'on ' || place_count || ' charts' || CASE
        WHEN new_place_count = place_count THEN ', all entered this week'
        WHEN new_place_count > 0 THEN ', ' || new_place_count || ' entered this week' ELSE '' END END,
    CASE WHEN artist_song_count > 0
        THEN 'the artist has charted in ' || place_name || ' with ' || {_format_count("artist_song_count", "song")} END
)"""

TOP_TEN_REASONS_SQL = f"""concat_ws('; ',
    {_RANK_SQL},
    CASE WHEN source_week > 1 THEN 'entered ' || {_format_count("(source_week - 1)", "week")} || ' ago' END,
    'its count is ' || tenth_count_percent || '% of No. 10''s',
    CASE WHEN top_ten_place_count > 0
        THEN 'has reached the top ten in ' || {_format_count("top_ten_place_count", "other place")} END,
    CASE WHEN artist_song_count > 0
        THEN 'the artist has had ' || {_format_count("artist_song_count", "top-ten song")} || ' here' END
)"""

REASONS_SQL = {"entry": ENTRY_REASONS_SQL, "top_ten": TOP_TEN_REASONS_SQL}
