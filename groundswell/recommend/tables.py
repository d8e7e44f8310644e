"""The tables of `recommend`."""

from groundswell.storage.columns import MEMBER, SONG
from groundswell.storage.schema import Column, Rule, Table

_RANK = Column("rank", "INTEGER", "The position, from 1.")
_LABELS = (
    Column("artist", "VARCHAR", "The listed song's artist, if known.", nullable=True),
    Column("title", "VARCHAR", "The listed song's title, if known.", nullable=True),
)
_SIMILARITY = Column("similarity", "DOUBLE", "From 0 to 1, where 1 is the most alike.")

RECOMMENDATIONS = Table(
    "recommendations",
    "One row per member and recommended song. It is never one that the member already has.",
    (
        MEMBER,
        _RANK,
        SONG,
        Column("score", "DOUBLE", "Orders one member's list. It does not compare between members."),
        Column("reason", "VARCHAR", "Why, in words for the member. It never names another member."),
        Column("predicted_rating", "DOUBLE", "The rating that the member would give, if the site has any.", True),
        *_LABELS,
    ),
    key=("member", "rank"),
    rules=(Rule("finite_scores", "Every score is a number.", "isfinite(score)"),),
)
RECOMMENDER_MODEL = Table(
    "recommender_model",
    "One row per part of the fitted recommender, which `recommend.Recommender.from_home` and the API load.",
    (
        Column("part", "INTEGER", "The part's position, from 0."),
        Column("data", "BLOB", "Its bytes of a NumPy .npz archive, with members' histories.", is_personal=True),
    ),
)
SIMILAR_SONGS = Table(
    "similar_songs",
    "One row per song and each of its nearest songs.",
    (
        SONG,
        _RANK,
        SONG.with_name("similar_song", "The song that is like it."),
        _SIMILARITY,
        Column("basis", "VARCHAR", "`members` for a shared audience, `sound` for similar audio, or `both`."),
        *_LABELS,
    ),
    key=("song", "rank"),
)
SIMILAR_MEMBERS = Table(
    "similar_members",
    "One row per member and each member nearest in taste, judged without private feedback.",
    (MEMBER, _RANK, MEMBER.with_name("similar_member", "The member of like taste."), _SIMILARITY),
    key=("member", "rank"),
)
RECOMMENDATION_SIGNALS = Table(
    "recommendation_signals",
    "One row per signal that the blend could use.",
    (
        Column("signal", "VARCHAR", "The signal's name."),
        Column("weight", "DOUBLE", "The score that a shortlist's best song on this signal gains over its worst."),
        Column("validation_ndcg", "DOUBLE", "NDCG@10 of the signal alone. Empty with too little to hold out.", True),
    ),
    key=("signal",),
)
RECOMMENDATION_EVALUATION = Table(
    "recommendation_evaluation",
    "One row per method, scored on held-out data.",
    (
        Column("method", "VARCHAR", "The method, as `recommend.method` names it."),
        Column("is_default", "BOOLEAN", "Whether `recommendations` uses it."),
        Column("split", "VARCHAR", "`time` if the latest data was held out, `random`, or `mixed`."),
        Column("member_count", "INTEGER", "Members who were scored."),
        Column("ndcg", "DOUBLE", "Mean NDCG of the top ten, among all songs."),
        Column("ndcg_error", "DOUBLE", "Its standard error over members."),
        Column("recall", "DOUBLE", "The mean share of a member's held-out songs that are in their top ten."),
        Column("coverage", "DOUBLE", "The share of the catalogue that is in any scored member's top ten."),
        Column("rmse", "DOUBLE", "The root mean squared error of predicted ratings, if there are any.", True),
        Column("popularity_ndcg", "DOUBLE", "The NDCG of the simple rule: the songs that are most popular now."),
        Column("gain_over_rule", "DOUBLE", "`ndcg` less `popularity_ndcg`."),
        Column("gain_over_rule_low", "DOUBLE", "The lower end of its 95% interval, paired by member."),
        Column("gain_over_rule_high", "DOUBLE", "The upper end of its 95% interval."),
    ),
    key=("method",),
    rules=(
        Rule(
            "beats_popularity",
            "The method in use ranks held-out songs at least as well as popularity does.",
            "NOT is_default OR ndcg >= popularity_ndcg",
            is_blocking=False,
        ),
    ),
)
