"""The feature sets of the models, and the feature groups that a prediction's reasons name."""

from groundswell.hits.tables import BASELINE_COLUMNS, CASCADE_COLUMNS, SOCIAL_COLUMNS, SPREAD_COLUMNS

BASELINE, SOCIAL, SPREAD, CASCADE = (
    [column.name for column in columns]
    for columns in (BASELINE_COLUMNS, SOCIAL_COLUMNS, SPREAD_COLUMNS, CASCADE_COLUMNS)
)
PAPER_FEATURE_SETS = {"baseline": BASELINE, "social": SOCIAL, "combined": BASELINE + SOCIAL}
GROUNDSWELL_FEATURE_SETS = {"spread": BASELINE + SPREAD, "extended": BASELINE + SPREAD + SOCIAL + CASCADE}
RULE_FEATURES = {"speed": "seconds_to_n", "recent_speed": "last_half_s"}  # The one-line rules: less is better.
SPEED_RULE = ("baseline", "speed")
PACE_FEATURES = ["seconds_to_n", "last_half_s", "last_tenth_s"]
WITHOUT_SOCIAL = {"combined": "baseline", "extended": "spread"}
# These accumulate over all history, so they can drift with time independently of the song.
CUMULATIVE_FEATURES = ["artist_mean_listens", "genre_mean_listens", "artist_song_count", *SOCIAL, "seed_influence"]

# Correlated features split their attribution arbitrarily, so a reason sums the contributions of a group.
FEATURE_GROUPS = {
    "the artist's record": ["artist_mean_listens", "artist_song_count", "artist_recent_listens"],
    "its genre": ["genre_mean_listens"],
    "its pace": [
        "seconds_to_n",
        "area",
        "mean_height",
        "area_below_diagonal",
        "first_quarter_s",
        "last_half_s",
        "last_tenth_s",
    ],
    "new and returning listeners": [
        "replay_gap_s",
        "replayer_count",
        "listener_count",
        "late_newcomer_share",
        "replay_rate",
        "top_listener_share",
    ],
    "its listeners' influence": [name for name in SOCIAL if name.startswith("influence_")] + CASCADE,
    "its listeners' friendships": [name for name in SOCIAL if not name.startswith("influence_")],
}
