"""The tables of `hits`."""

from groundswell.inputs.tables import SONGS
from groundswell.social.tables import FRIEND_COLUMNS, HOMOPHILY, NETWORK_COLUMNS, SCORE_COLUMNS
from groundswell.storage.columns import ARTIST, SONG_ID, TRACK
from groundswell.storage.schema import Column, Rule, Table, View


def _build_metric_column(name: str, description: str) -> Column:
    return Column(name, "DOUBLE", description, nullable=True)


def _build_interval_columns(name: str, description: str) -> tuple[Column, ...]:
    return (
        _build_metric_column(name, description),
        _build_metric_column(f"{name}_low", "The lower end of its 95% interval."),
        _build_metric_column(f"{name}_high", "The upper end of its 95% interval."),
    )


# The hit-song paper's features i to viii (baseline) and ix to xx (social), then Groundswell's own.
BASELINE_COLUMNS = (
    _build_metric_column(
        "artist_mean_listens", "Listens per song of the artist, before the month of the song's first listen."
    ),
    _build_metric_column("genre_mean_listens", "The same for the genre, which is the artist's top tag."),
    _build_metric_column("seconds_to_n", "Seconds from the first listen to the Nth."),
    _build_metric_column("replay_gap_s", "Mean seconds between two listens of one listener. Empty without replays."),
    _build_metric_column("replayer_count", "Listeners who came back within a week."),
    _build_metric_column("area", "Area under the count of listens against seconds."),
    _build_metric_column("mean_height", "That area over `seconds_to_n`. Empty where that is 0."),
    _build_metric_column("area_below_diagonal", "The area under the diagonal, less `area`."),
)
SOCIAL_COLUMNS = tuple(
    _build_metric_column(column.name, f"{column.description.removesuffix('.')}: the mean over the song's listeners.")
    for column in (*SCORE_COLUMNS, HOMOPHILY, *FRIEND_COLUMNS, *NETWORK_COLUMNS)
)
SPREAD_COLUMNS = (
    _build_metric_column("listener_count", "Distinct listeners."),
    _build_metric_column("first_quarter_s", "Seconds that the first quarter of the listens took."),
    _build_metric_column("last_half_s", "Seconds that the last half of the listens took."),
    _build_metric_column("last_tenth_s", "Seconds that the last tenth of the listens took."),
    _build_metric_column("late_newcomer_share", "Share of the last half of the listens that were someone's first."),
    _build_metric_column("replay_rate", "Replays within a week, per listener and week in which they could be seen."),
    _build_metric_column("top_listener_share", "Share of the listens that came from the keenest listener."),
    _build_metric_column("artist_song_count", "The artist's songs heard before the month of the song's first listen."),
    _build_metric_column("artist_recent_listens", "The artist's listens in the month before that."),
)
CASCADE_COLUMNS = (
    _build_metric_column(
        "influenced_share", "Share of the listeners who followed a friend before `as_of`, in the widest window."
    ),
    _build_metric_column(
        "seed_influence", "The mean `influence_long` of the listeners who found the song by themselves."
    ),
)
FEATURE_COLUMNS = (*BASELINE_COLUMNS, *SOCIAL_COLUMNS, *SPREAD_COLUMNS, *CASCADE_COLUMNS)

AS_OF = Column(
    "as_of", "TIMESTAMP", "The second of the song's Nth listen, in UTC. No feature sees past it.", is_listen_time=True
)
MATURED_AT = Column("matured_at", "TIMESTAMP", "When the song's horizon closed, in UTC.")
OUTCOME = Column("outcome", "BIGINT", "Listens in the song's best 30 days within the horizon.")
PROBABILITY = Column("probability", "DOUBLE", "The chance that the song becomes a hit.")
IS_PREDICTED_HIT = Column(
    "is_predicted_hit", "BOOLEAN", "Whether it ranks as high as the share of songs that are hits."
)
IS_HIT = Column("is_hit", "BOOLEAN", "Whether the outcome reached the threshold. Empty until known.", nullable=True)
HIT_THRESHOLD = Column("hit_threshold", "BIGINT", "The outcome that makes a hit, as set by the training songs.")
REASONS = Column(
    "reasons",
    "VARCHAR",
    "The feature groups that most moved the predicted outcome. ×2 doubles its listens, not its odds.",
)
MODEL_VERSION = Column("model_version", "VARCHAR", "A digest of the model.")
FIRST_LISTENS = Column("n_listens", "INTEGER", "The setting `hits.first_listens` at the time.")
HORIZON_DAYS = Column("horizon_days", "INTEGER", "The setting `hits.horizon_days` at the time.")
PROTOCOL = Column("protocol", "VARCHAR", "`rolling`, or the paper's random splits: `paper`.")
FEATURE_SET = Column("feature_set", "VARCHAR", "`baseline`, `social`, `combined`, or ours: `extended` and `spread`.")
MODEL = Column(
    "model", "VARCHAR", "`groundswell`, the paper's `ensemble` or `regression`, or the rule `speed` or `recent_speed`."
)
_PREDICTION_COLUMNS = (ARTIST, TRACK, AS_OF, PROBABILITY, IS_PREDICTED_HIT, REASONS, HIT_THRESHOLD, MODEL_VERSION)
_GAIN_COLUMNS = _build_interval_columns("gain_over_speed", "Average precision less that of the rule `speed`.")
_CALIBRATION_COLUMNS = (
    _build_metric_column("brier", "Mean squared error of the probability, for models that give one."),
    _build_metric_column("mean_probability", "The test songs' mean probability. Calibrated, it is near `hit_share`."),
    _build_metric_column("hit_share", "Share of hits among the test songs."),
)
MODEL_METRIC_COLUMNS = (
    *_build_interval_columns("average_precision", "In the evaluation of its model and feature set."),
    *_GAIN_COLUMNS,
    *_CALIBRATION_COLUMNS,
)
_MODEL_COLUMNS = (
    MODEL_VERSION,
    Column("trained_until", "TIMESTAMP", "When the last of its training labels matured, in UTC."),
    Column("training_songs", "INTEGER", "Songs that it learnt from."),
    Column("training_hits", "INTEGER", "Hits among them."),
    Column("parameters", "VARCHAR", "The whole model as JSON, for `hits.load_model`."),
    # The rest are empty for a model that a home of format 1 stored.
    MODEL.as_nullable(),
    FEATURE_SET.as_nullable(),
    Column("trained_at", "TIMESTAMP", "When it was created, in UTC.", nullable=True),
    Column("settings", "VARCHAR", "The settings of `hits` that it was trained with, as JSON.", nullable=True),
    Column("social_settings", "VARCHAR", "Those of `social`, behind its features.", nullable=True),
    Column("code_version", "VARCHAR", "A digest of the training code.", nullable=True),
    Column("training_digest", "VARCHAR", "A digest of its training songs' features and outcomes.", nullable=True),
    *MODEL_METRIC_COLUMNS,
)
_SELECTION_REASON = Column("selection_reason", "VARCHAR", "Why it makes the predictions.", nullable=True)
_LOG_KEY = ("song_id", "n_listens", "horizon_days")
_PROBABILITY_RULE = Rule("is_a_probability", "A probability lies between 0 and 1.", "probability BETWEEN 0 AND 1")

CANDIDATE_FEATURES = Table(
    "candidate_features",
    "One row per song that has reached N listens, by id.",
    (SONG_ID, AS_OF, *FEATURE_COLUMNS),
    key=("song_id",),
    dated_by="as_of",
    rules=(Rule("time_runs_forward", "The Nth listen is not before the first.", "seconds_to_n >= 0"),),
)
SONG_FEATURES = View(
    "song_features",
    "One row per song that has reached N listens, with what was known then.",
    (ARTIST, TRACK, AS_OF, *FEATURE_COLUMNS, SONG_ID),
    "SELECT artist, track, f.* EXCLUDE (song_id), song_id FROM candidate_features f JOIN songs USING (song_id)",
    reads=(CANDIDATE_FEATURES, SONGS),
)
SONG_OUTCOMES = Table(
    "song_outcomes",
    "One row per candidate whose horizon has closed.",
    (SONG_ID, MATURED_AT, OUTCOME),
    key=("song_id",),
    dated_by="matured_at",
)
PARTIAL_OUTCOMES = ["outcome_q1", "outcome_q2", "outcome_q3"]
SONG_PROGRESS = Table(
    "song_progress",
    "One row per candidate and each of the first three quarters of its horizon that has ended.",
    (
        SONG_ID,
        Column("quarter", "INTEGER", "From 1 to 3."),
        MATURED_AT.with_name("matured_at", "When the quarter ended, in UTC."),
        OUTCOME.with_name("outcome", "Listens in the song's best 30 days until then."),
    ),
    key=("song_id", "quarter"),
    dated_by="matured_at",
)
_PARTIAL_OUTCOME_COLUMNS = tuple(
    Column(name, "BIGINT", f"The outcome after quarter {name[-1]} of the horizon. It is no feature.", nullable=True)
    for name in PARTIAL_OUTCOMES
)
OPEN_EXAMPLES = Table(
    "open_examples",
    "One row per song that has only a partial outcome at the last retraining. They calibrate the probabilities.",
    (AS_OF, ARTIST, TRACK, SONG_ID, *FEATURE_COLUMNS, *_PARTIAL_OUTCOME_COLUMNS),
)
HIT_EXAMPLES = Table(
    "hit_examples",
    "One row per song that models learn from and are tested on. It grows only when retraining is due.",
    (AS_OF, ARTIST, TRACK, SONG_ID, MATURED_AT, OUTCOME, *FEATURE_COLUMNS, *_PARTIAL_OUTCOME_COLUMNS),
    rules=(Rule("label_follows_features", "A horizon closes after it opens.", "matured_at > as_of"),),
)
FEATURE_CORRELATIONS = Table(
    "feature_correlations",
    "One row per ordered pair of the paper's features and the outcome.",
    (
        Column("feature", "VARCHAR", "A column of `song_features`, or `outcome`."),
        Column("other", "VARCHAR", "Another."),
        _build_metric_column("pearson", "Pearson's correlation, as in the paper."),
        _build_metric_column("spearman", "The correlation of ranks, which a few giant hits cannot sway."),
    ),
    key=("feature", "other"),
)
HIT_EVALUATION = Table(
    "hit_evaluation",
    "One row per protocol, feature set and model, measured on songs that it did not learn from.",
    (
        PROTOCOL,
        FEATURE_SET,
        MODEL,
        *_build_interval_columns(
            "average_precision", "The area under precision against recall. Chance gives `hit_share`."
        ),
        *_build_interval_columns("precision_at_k", "Share of hits among each test period's top `hits.top_k` songs."),
        *_build_interval_columns("precision_at_recall", "Precision once `hits.equal_recall` of the hits are found."),
        *_build_interval_columns("precision", "Share of the predicted hits that were hits; 0 if none was predicted."),
        *_build_interval_columns("recall", "Share of the hits that were predicted."),
        *_build_interval_columns("accuracy", "Share of right answers. Always saying no gives 1 − `hit_share`."),
        *_build_interval_columns(
            "ratio_to_ensemble", "Average precision over that of the ensemble with all 20 features."
        ),
        *_build_interval_columns(
            "social_gain", "Average precision less that of the same model without social features."
        ),
        *_GAIN_COLUMNS,
        *_CALIBRATION_COLUMNS,
        Column("test_songs", "INTEGER", "Songs tested; for `paper`, in each split."),
        Column("training_songs", "INTEGER", "The most songs that it learnt from at once, after any sampling."),
    ),
    key=("protocol", "feature_set", "model"),
    rules=(Rule("precision_is_a_share", "It lies between 0 and 1.", "average_precision BETWEEN 0 AND 1"),),
)
HIT_CALIBRATION = Table(
    "hit_calibration",
    "One row per model and band of probability in the rolling backtest.",
    (
        FEATURE_SET,
        MODEL,
        Column("band_from", "DOUBLE", "The lowest probability of the band."),
        Column("song_count", "INTEGER", "Songs in the band."),
        Column("mean_probability", "DOUBLE", "Their mean probability."),
        *_build_interval_columns("hit_share", "Share of them that were hits."),
    ),
    key=("feature_set", "model", "band_from"),
)
TRAINED_MODELS = Table(
    "trained_models",
    "One row per model of the latest training: each kind, for each test period or split, and on all songs.",
    (
        Column("used_from", "TIMESTAMP", "It scores songs from this `as_of` on. Empty for `paper`.", nullable=True),
        *_MODEL_COLUMNS,
        PROTOCOL,
        Column("period", "INTEGER", "The test period or split, from 0."),
        Column("is_final", "BOOLEAN", "Whether it was trained on all songs, to score new ones."),
        Column("is_selected", "BOOLEAN", "Whether the backtest selected its kind for `hit_predictions`."),
        _SELECTION_REASON,
    ),
    key=("protocol", "feature_set", "model", "period"),
)
HIT_MODEL_IN_FORCE = Table(
    "hit_model_in_force",
    "One row: the model that scores new songs in `hit_predictions`.",
    (
        *_MODEL_COLUMNS,
        _SELECTION_REASON,
        Column("is_pinned", "BOOLEAN", "Whether `hits.model_version` chose it."),
        Column("is_experiment", "BOOLEAN", "Whether the run overrode the home's settings, until the next plain run."),
    ),
)
HIT_PREDICTIONS = Table(
    "hit_predictions",
    "One row per candidate, scored by a model that never saw its outcome. The earliest songs only serve to train.",
    (
        *_PREDICTION_COLUMNS,
        OUTCOME.as_nullable(),
        IS_HIT,
        SONG_ID,
        Column("probability_low", "DOUBLE", "The lower end of the probability's 95% interval.", nullable=True),
        Column("probability_high", "DOUBLE", "The upper end. Few recent hits make it wide.", nullable=True),
    ),
    key=("as_of", "artist", "track", "song_id"),
    dated_by="as_of",
    rules=(_PROBABILITY_RULE,),
)
HIT_PREDICTION_LOG = Table(
    "hit_prediction_log",
    "One row per song that was scored soon after it became a candidate, as first scored.",
    (
        *_PREDICTION_COLUMNS,
        Column("predicted_at", "TIMESTAMP", "When the prediction was made, in UTC."),
        SONG_ID,
        FIRST_LISTENS,
        HORIZON_DAYS,
        Column("delay_days", "INTEGER", "Days of listens after `as_of` that the home had by then.", nullable=True),
    ),
    key=_LOG_KEY,
    kind="record",
    rules=(_PROBABILITY_RULE,),
)
HIT_MODELS = Table(
    "hit_models",
    "One row per model that has ever been in force.",
    _MODEL_COLUMNS,
    key=("model_version",),
    kind="record",
)
HIT_MODEL_ARCHIVE = Table(
    "hit_model_archive",
    "One row per final model of every kind, the paper's ensembles included, from each training outside an experiment.",
    _MODEL_COLUMNS,
    key=("model_version",),
    kind="record",
)
HIT_OUTCOME_LOG = Table(
    "hit_outcome_log",
    "One row per logged prediction whose horizon has closed, with its outcome as first measured.",
    (SONG_ID.with_name("song_id", "As in `hit_prediction_log`."), FIRST_LISTENS, HORIZON_DAYS, OUTCOME),
    key=_LOG_KEY,
    kind="record",
)
# A home of format 1 has its predictions' outcomes only in `song_outcomes`, until its migration stores this query.
FORMAT_1_OUTCOMES_SQL = """SELECT log.song_id, n_listens, horizon_days, outcome FROM hit_prediction_log log
    JOIN song_outcomes o ON o.song_id = log.song_id AND matured_at = as_of + to_days(horizon_days)"""
HIT_TRACK_RECORD = View(
    "hit_track_record",
    "One row per prediction as it was made, with the outcome once the song's horizon has closed.",
    (*HIT_PREDICTION_LOG.columns, OUTCOME.as_nullable(), IS_HIT),
    f"""SELECT *, outcome >= hit_threshold AS is_hit FROM (
        SELECT log.*, coalesce(judged.outcome, CASE WHEN delay_days IS NULL THEN format_1.outcome END) AS outcome
        FROM hit_prediction_log log LEFT JOIN hit_outcome_log judged USING ({", ".join(_LOG_KEY)})
        LEFT JOIN ({FORMAT_1_OUTCOMES_SQL}) format_1 USING ({", ".join(_LOG_KEY)}))""",
    reads=(HIT_PREDICTION_LOG, HIT_OUTCOME_LOG, SONG_OUTCOMES),
)
