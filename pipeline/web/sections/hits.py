"""The `hits` section: hit candidates, their cascades, and the accuracy of past predictions."""

from dataclasses import replace

from groundswell.hits import charts, tables
from groundswell.social import charts as social_charts
from groundswell.social.tables import CASCADES
from groundswell.storage.schema import Column
from pipeline.web.specs import (
    Page,
    Parameter,
    Plot,
    Query,
    SearchSource,
    Section,
    make_enum_parameter,
    make_link,
    select_columns,
)

_SONGS_FROM_CLAUSE = "FROM songs LEFT JOIN hit_predictions USING (song_id, artist, track)"
_PROBABILITY_ORDER = "ORDER BY outcome IS NULL DESC, probability DESC NULLS LAST, song_id"
_SONG_FILTER = "artist = $artist AND track = $track"
_LISTENER_LINKS = {name: make_link("/social/listener", listener=name) for name in ("listener", "influencer")}

ARTIST = Parameter(
    "artist",
    "Artist",
    "The song's artist.",
    choices_sql=f"SELECT artist {_SONGS_FROM_CLAUSE} {_PROBABILITY_ORDER}",
    control="none",
)
TRACK = Parameter(
    "track", "Song", "The song's title.", control="none",
    choices_sql=f"SELECT track {_SONGS_FROM_CLAUSE} WHERE artist = $artist {_PROBABILITY_ORDER}",
)  # fmt: skip
SONG_PARAMETERS = (ARTIST, TRACK)
PROTOCOL = make_enum_parameter(
    "protocol", "Test", "`rolling` tests on later songs; `paper` on random splits.", "rolling", "paper"
)

CANDIDATES = Query(
    "candidates",
    "All open candidates",
    "Songs whose outcome is still open. In the reasons, ×2 means that this doubled the predicted listens.",
    "FROM hit_predictions WHERE outcome IS NULL",
    select_columns(
        "track artist probability probability_low probability_high is_predicted_hit reasons as_of",
        tables.HIT_PREDICTIONS,
    ),
    "probability DESC, song_id",
    bar_column="probability",
    page_size=10,
    empty_message="No song is waiting for its outcome. `groundswell run hits` says whether it needs more listens.",
)
NEW_CANDIDATES = replace(
    CANDIDATES,
    name="newest",
    title="New candidates",
    description="Songs that became candidates in the seven days up to the newest one. ×2 doubles predicted listens.",
    sql="FROM hit_predictions WHERE as_of > (SELECT max(as_of) FROM hit_predictions) - INTERVAL 7 DAY",
    empty_message="",
    page_size=5,
)
PREDICTION = Query(
    "prediction",
    "Prediction",
    "Made when the song became a candidate, by a model that never saw its outcome.",
    f"FROM hit_predictions WHERE {_SONG_FILTER}",
    select_columns(
        "probability probability_low probability_high is_predicted_hit reasons as_of outcome hit_threshold is_hit",
        tables.HIT_PREDICTIONS,
    ),
    "song_id",
    SONG_PARAMETERS,
    empty_message="This song has no prediction: it has too few listens, "
    "or is among the earliest, which serve to train.",
)
REACH = Query(
    "reach",
    "Reach",
    "How far the song has spread.",
    f"""SELECT count(DISTINCT listener) AS listener_count,
        count(DISTINCT listener) FILTER (influencer IS NOT NULL) AS followed_a_friend,
        min(first_listened_at)::DATE AS first_heard,
        (SELECT max(probability) FROM hit_predictions WHERE {_SONG_FILTER}) AS probability
    FROM cascades WHERE {_SONG_FILTER}""",
    (
        tables.PROBABILITY.as_nullable(),
        Column("listener_count", "BIGINT", "People who have heard it."),
        Column("followed_a_friend", "BIGINT", "Those who first heard it soon after a friend."),
        Column("first_heard", "DATE", "The day of its first listen.", nullable=True),
    ),
    "listener_count",
    SONG_PARAMETERS,
    is_summary=True,
)
CASCADE = Query(
    "cascade",
    "Who heard it, and after whom",
    "Each listener's first listen, with every friend who played the song shortly before.",
    f"FROM cascades WHERE {_SONG_FILTER}",
    select_columns("listener first_listened_at influencer lag_s", CASCADES),
    "first_listened_at, listener, influencer",
    SONG_PARAMETERS,
    links=_LISTENER_LINKS,
    labels={"influencer": "After"},
)
TRACK_RECORD = Query(
    "track-record",
    "Predictions as they were made",
    "Made soon after the song became a candidate, kept unchanged, and judged once, when its horizon closes.",
    "FROM hit_track_record",
    select_columns("track artist probability is_predicted_hit predicted_at outcome is_hit", tables.HIT_TRACK_RECORD),
    "is_hit IS NULL, predicted_at DESC, probability DESC, song_id, n_listens, horizon_days",
    labels={"predicted_at": "Made"},
    empty_message="No prediction has been made yet.",
)
BACKTEST = Query(
    "backtest",
    "The backtest, song by song",
    "Earlier songs, each scored by a model that knew only what came before it.",
    "FROM hit_predictions WHERE is_hit IS NOT NULL",
    select_columns("track artist probability is_predicted_hit as_of outcome is_hit", tables.HIT_PREDICTIONS),
    "probability DESC, song_id",
    page_size=10,
)
EVALUATION = Query(
    "evaluation",
    "Models compared",
    "On songs that the models did not learn from. Guessing gives an average precision equal to the hit share.",
    "FROM hit_evaluation WHERE protocol = $protocol",
    select_columns(
        "model feature_set average_precision precision_at_k precision recall hit_share test_songs",
        tables.HIT_EVALUATION,
    ),
    "average_precision DESC, model, feature_set",
    (PROTOCOL,),
    bar_column="average_precision",
    empty_message='This test has not been run. `paper` runs only with the setting hits.protocol = "paper", '
    "and `groundswell run hits` says if a test needs more data.",
)

MODEL_IN_FORCE = Query(
    "model",
    "The model in force",
    "It scores new songs. The speed rule is used unless the backtest shows another model ahead of it.",
    "FROM hit_model_in_force",
    select_columns("model selection_reason training_songs model_version is_experiment", tables.HIT_MODEL_IN_FORCE),
    "model_version",
    labels={"selection_reason": "Why"},
)

_CANDIDATES_PLOT = Plot(lambda context: charts.top_candidates(context.db, 10))
_CASCADE_PLOT = Plot(
    lambda context: social_charts.cascade(context.db, context["artist"], context["track"]),
    "The first listeners, with an arc from each friend who led them.",
    SONG_PARAMETERS,
    links=_LISTENER_LINKS,
    is_personal=True,
)
_RECORD_PANELS = (
    Plot(lambda context: charts.track_record(context.db), "Hits expected, and hits that came."),
    Plot(
        lambda context: charts.track_record(context.db, as_made=False),
        "Hits expected, and hits that came.",
        is_half_width=True,
    ),
    Plot(
        lambda context: charts.calibration(context.db),
        "On the dashed line, a 10% chance is a hit one time in ten.",
        is_half_width=True,
    ),
    TRACK_RECORD,
    BACKTEST,
)
_MODEL_PANELS = (
    MODEL_IN_FORCE,
    Plot(
        lambda context: charts.models_compared(context.db, context["protocol"]), "Further right is better.", (PROTOCOL,)
    ),
    EVALUATION,
    Plot(lambda context: charts.correlations(context.db)),
)
_SEARCH_SOURCE = SearchSource("song", "SELECT track AS name, artist AS detail, artist, track FROM songs")

SECTION = Section(
    "hits",
    (
        Page("", "Candidates", (_CANDIDATES_PLOT, NEW_CANDIDATES, CANDIDATES)),
        Page("song", "Song", (REACH, PREDICTION, _CASCADE_PLOT, CASCADE), "{track} · {artist}", _SEARCH_SOURCE),
        Page("record", "Track record", _RECORD_PANELS),
        Page("models", "Models", _MODEL_PANELS),
    ),
    report_panels=(_CANDIDATES_PLOT, replace(NEW_CANDIDATES, hidden_columns=("as_of",), report_row_limit=5)),
)
