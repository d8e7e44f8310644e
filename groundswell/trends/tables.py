"""The tables of `trends`."""

from groundswell.inputs.raw import UNDONE_BATCHES
from groundswell.storage.columns import ARTIST, PLACE, TRACK
from groundswell.storage.columns import WEEK as MONDAY
from groundswell.storage.schema import Column, Rule, Table, View
from groundswell.trends.reasons import REASONS_SQL

PICK_COUNT = 10  # A track record judges each place's likeliest songs, this many a week.

WEEK = MONDAY.with_name("week", "The chart's own first day.")
SERVICE = Column("service", "VARCHAR", "Whose chart it is, in lower case.")
TASK = Column("task", "VARCHAR", "`entry` (within four weeks) or `top_ten` (within twelve).")
PROBABILITY = Column("probability", "DOUBLE", "The probability that it happens within the horizon.")
REASONS = Column("reasons", "VARCHAR", "The evidence, in words and with its values.")
METHOD = Column("method", "VARCHAR", "`model`, or `rule` while the model has not beaten the simple rule.")
RANK = Column("rank", "INTEGER", "Its position among the place's songs that week, likeliest first.", nullable=True)
IS_BACKTEST = Column("is_backtest", "BOOLEAN", "False for a prediction that was recorded in the chart's latest week.")
SOURCE_PLACE = PLACE.with_name("source_place", "The place whose chart is the main evidence.")
SOURCE_RANK = Column("source_rank", "INTEGER", "The song's rank there.")
RUN_ID = Column("run_id", "INTEGER", "The number in `prediction_runs`.")
IS_WITHDRAWN = Column("is_withdrawn", "BOOLEAN", "Whether a batch that it was made from has been undone.")
IS_IN_FORCE = Column("is_in_force", "BOOLEAN", "Whether it is the week's last revision that is not withdrawn.")
MADE_AT = Column("made_at", "TIMESTAMP", "When it was recorded, in UTC.")
SIGNAL = Column("signal", "VARCHAR", "A metric, or a service's charts.")
IS_PROBABILITY = Rule("is_probability", "A probability is from 0 to 1.", "probability BETWEEN 0 AND 1")

SONG_CHART_HISTORY = Table(
    "song_chart_history",
    "One row per service, place and song that charted there.",
    (
        SERVICE,
        PLACE,
        ARTIST,
        TRACK,
        WEEK.with_name("first_week", "The first day of its first chart there."),
        Column("peak_rank", "INTEGER", "Its best rank."),
        WEEK.with_name("peak_week", "The first week at that rank."),
        Column("week_count", "INTEGER", "Weeks on the chart."),
        WEEK.with_name("last_week", "Its latest week on the chart."),
        WEEK.with_name("first_top_ten_week", "Its first week in the top ten.").as_nullable(),
        Column("was_already_there", "BOOLEAN", "Whether the place has no chart of the week before: no entry."),
        Column("weeks_behind", "INTEGER", "Weeks since it first charted anywhere, if both are known.", nullable=True),
    ),
    rules=(Rule("peaks_while_charting", "The peak is within the run.", "peak_week BETWEEN first_week AND last_week"),),
)

_PREDICTION_COLUMNS = (WEEK, SERVICE, PLACE, ARTIST, TRACK, PROBABILITY)
_FACT_COLUMNS = (
    METHOD,
    RANK,
    SOURCE_PLACE,
    Column("source_name", "VARCHAR", "That place's full name."),
    SOURCE_RANK,
    Column("rank_change", "INTEGER", "Ranks gained there since the chart before.", nullable=True),
    Column("source_week", "INTEGER", "Weeks since it entered there, from 1.", nullable=True),
    Column("artist_song_count", "INTEGER", "The artist's songs that have done the same in `place`, in ten years."),
)
ENTRY_SCORES = Table(
    "entry_scores",
    "The backtest behind `entry_predictions`, with the facts of its reasons.",
    (
        *_PREDICTION_COLUMNS,
        *_FACT_COLUMNS,
        Column("place_name", "VARCHAR", "The full name of `place`."),
        Column("closest_count", "INTEGER", "The places whose charts are most like this one's: five at most."),
        Column("closest_listing_count", "INTEGER", "Those of them that list the song."),
        Column("place_count", "INTEGER", "All the places that list it."),
        Column("new_place_count", "INTEGER", "Those that it entered this week."),
    ),
    dated_by="week",
    rules=(IS_PROBABILITY,),
)
TOP_TEN_SCORES = Table(
    "top_ten_scores",
    "The backtest behind `top_ten_predictions`, with the facts of its reasons.",
    (
        *_PREDICTION_COLUMNS,
        *_FACT_COLUMNS,
        Column("tenth_count_percent", "INTEGER", "Its count as a percentage of No. 10's.", nullable=True),
        Column("top_ten_place_count", "INTEGER", "The places in whose top ten it has been."),
    ),
    dated_by="week",
    rules=(IS_PROBABILITY,),
)
SCORE_TABLES = {"entry": ENTRY_SCORES, "top_ten": TOP_TEN_SCORES}

_TRACK_RECORD_KEY = (TASK, SERVICE, WEEK, PLACE)
_TRACK_RECORD_COLUMNS = (
    *_TRACK_RECORD_KEY,
    METHOD,
    Column("pick_count", "INTEGER", "The place's likeliest songs: ten, if it has that many candidates."),
    Column("expected_count", "DOUBLE", "The sum of their probabilities."),
    Column("hit_count", "INTEGER", "Those that came true. NULL until the horizon has its charts.", nullable=True),
    Column("rule_hit_count", "INTEGER", "The same for the simple rule's picks.", nullable=True),
)
BACKTEST_WEEKS = Table(
    "backtest_weeks",
    "One row per task, service, week and place with predictions.",
    _TRACK_RECORD_COLUMNS,
    key=("task", "service", "week", "place"),
    rules=(Rule("hits_are_picks", "Hits are among the picks.", "greatest(hit_count, rule_hit_count) <= pick_count"),),
)
BACKTEST_RELIABILITY = Table(
    "backtest_reliability",
    "One row per task, service, week and range of probability, over all the judged candidates.",
    (
        TASK,
        SERVICE,
        MONDAY,
        Column("min_probability", "DOUBLE", "The lower end of the range."),
        Column("candidate_count", "BIGINT", "Candidates in it."),
        Column("expected_count", "DOUBLE", "The sum of their probabilities."),
        Column("hit_count", "INTEGER", "Those that came true."),
    ),
    key=("task", "service", "week", "min_probability"),
)
TREND_WEEKS = Table(
    "trend_weeks",
    "One row per service and week. It tells the next run which weeks changed.",
    (
        SERVICE,
        MONDAY,
        Column("digest", "VARCHAR", "A hash of the service's charts up to this week."),
        Column("is_experiment", "BOOLEAN", "Whether the run's settings differed from the home's."),
    ),
    key=("service", "week"),
)
TREND_CHECKPOINTS = Table(
    "trend_checkpoints",
    "One row per task, service, week and array that later weeks need: a model, or a histogram of scores.",
    (
        TASK,
        SERVICE,
        Column("week_index", "INTEGER", "Weeks since the service's first chart."),
        Column("kind", "VARCHAR", "`model` or `histograms`."),
        Column("numbers", "DOUBLE[]", "The array, flattened."),
    ),
    key=("task", "service", "kind", "week_index"),
)
ARTIST_CHART_WEEKS = Table(
    "artist_chart_weeks",
    "One row per service, charting artist and week of the service's last three years.",
    (
        SERVICE,
        MONDAY,
        ARTIST,
        Column("share", "DOUBLE", "Their share of each chart's counts or rank weights, averaged by chart length."),
        Column("best_rank", "INTEGER", "Their best rank in any place."),
        Column("entry_count", "INTEGER", "Their chart entries in all places."),
        Column("place_count", "INTEGER", "The places that list them."),
    ),
)

PREDICTION_RUNS = Table(
    "prediction_runs",
    "One row per service and recording of its latest week. Changed charts or settings add a revision.",
    (
        RUN_ID,
        SERVICE,
        MONDAY,
        MADE_AT,
        Column("fingerprint", "VARCHAR", "A hash of the charts and settings."),
        Column("batches", "INTEGER[]", "The batches that held those charts."),
    ),
    key=("run_id",),
    kind="record",
)
RECORDED_PREDICTIONS = Table(
    "recorded_predictions",
    "One row per live prediction, as made. `live_predictions` adds its status.",
    (RUN_ID, TASK, *_PREDICTION_COLUMNS, REASONS, METHOD, RANK, SOURCE_PLACE, SOURCE_RANK),
    key=("run_id", "task", "place", "artist", "track"),
    kind="record",
    dated_by="week",
    rules=(IS_PROBABILITY,),
)
LIVE_OUTCOMES = Table(
    "live_outcomes",
    "One row per live prediction among a place's ten likeliest whose horizon has its charts.",
    (RUN_ID, TASK, *_PREDICTION_COLUMNS, METHOD, Column("is_hit", "BOOLEAN", "Whether it came true.")),
    key=("run_id", "task", "place", "artist", "track"),
)
LIVE_RUNS = View(
    "live_runs",
    "One row per row of `prediction_runs`, with its status.",
    (*PREDICTION_RUNS.columns, IS_WITHDRAWN, IS_IN_FORCE),
    """SELECT *,
        NOT is_withdrawn AND run_id = max(run_id) OVER (PARTITION BY service, week, is_withdrawn) AS is_in_force
    FROM (
        SELECT *, list_has_any(batches, coalesce((SELECT list(undone_batch) FROM undone_batches), [])) AS is_withdrawn
        FROM prediction_runs
    )""",
    reads=(PREDICTION_RUNS, UNDONE_BATCHES),
)
LIVE_PREDICTIONS = View(
    "live_predictions",
    "One row per live prediction ever made, withdrawn and revised ones too.",
    (*RECORDED_PREDICTIONS.columns, MADE_AT, IS_WITHDRAWN, IS_IN_FORCE),
    """SELECT recorded_predictions.*, made_at, is_withdrawn, is_in_force
    FROM recorded_predictions JOIN live_runs USING (run_id)""",
    reads=(RECORDED_PREDICTIONS, LIVE_RUNS),
)


def _declare_predictions(task: str, grain: str) -> View:
    """A week shows its live predictions in force, or else its backtest. After an experiment, all are backtests."""
    runs_sql = "FROM live_runs WHERE is_in_force AND NOT EXISTS (FROM trend_weeks WHERE is_experiment)"
    keys = ", ".join(column.name for column in _PREDICTION_COLUMNS)
    return View(
        f"{task}_predictions",
        grain,
        (*_PREDICTION_COLUMNS, REASONS, IS_BACKTEST, METHOD, RANK),
        f"""SELECT {keys}, {REASONS_SQL[task]} AS reasons, true AS is_backtest, method, rank
        FROM {task}_scores scores ANTI JOIN ({runs_sql}) runs
            ON runs.service = scores.service AND runs.week = date_trunc('week', scores.week)::DATE
        UNION ALL SELECT {keys}, reasons, false, method, rank
        FROM recorded_predictions SEMI JOIN ({runs_sql}) USING (run_id) WHERE task = '{task}'""",
        reads=(SCORE_TABLES[task], RECORDED_PREDICTIONS, LIVE_RUNS, TREND_WEEKS),
    )


ENTRY_PREDICTIONS = _declare_predictions(
    "entry",
    "Whether a song enters a place's chart within four weeks. Per week: each place's 50 likeliest songs, and each "
    "song's 10 likeliest places.",
)
TOP_TEN_PREDICTIONS = _declare_predictions(
    "top_ten", "Whether a song reaches a place's top ten within twelve weeks. One row per chart entry not yet there."
)
TREND_TRACK_RECORD = View(
    "trend_track_record",
    "One row per task, service, week and place that has been judged: once as a backtest, and once if it was live.",
    (*_TRACK_RECORD_COLUMNS, IS_BACKTEST),
    """SELECT *, true AS is_backtest FROM backtest_weeks WHERE hit_count IS NOT NULL
    UNION ALL SELECT task, service, week, place, live.method, count(*)::INTEGER, sum(probability),
        count_if(is_hit)::INTEGER, any_value(rule_hit_count), false
    FROM live_outcomes live SEMI JOIN (FROM live_runs WHERE is_in_force) USING (run_id)
    JOIN backtest_weeks USING (task, service, week, place) GROUP BY task, service, week, place, live.method""",
    reads=(BACKTEST_WEEKS, LIVE_OUTCOMES, LIVE_RUNS),
)

RISING_ARTISTS = Table(
    "rising_artists",
    "One row per artist who is growing and not yet established, by their strongest signal.",
    (
        ARTIST,
        Column("score", "DOUBLE", "The lead over artists of the same size, in standard deviations."),
        REASONS,
        SIGNAL,
        MONDAY.with_name("week", "The Monday of the signal's latest week."),
        Column("growth", "DOUBLE", "The last four weeks over the four before, less 1.", nullable=True),
        Column("size_percentile", "DOUBLE", "The percentage of the signal's artists who are no larger."),
        METHOD,
    ),
    key=("artist",),
)
RISING_BACKTEST = Table(
    "rising_backtest",
    "One row per signal and way of picking: how each week's picks grew over the next twelve weeks.",
    (
        SIGNAL,
        Column("picker", "VARCHAR", "`published` (ranked as in `rising_artists`), or `rule`: the simple rule alone."),
        Column("week_count", "INTEGER", "Weeks judged."),
        Column("excess_growth", "DOUBLE", "Their growth over that of artists of the same size, less 1."),
        Column("lower_bound", "DOUBLE", "The lower end of its 95% interval.", nullable=True),
        Column("upper_bound", "DOUBLE", "The upper end.", nullable=True),
        Column("is_listed", "BOOLEAN", "Whether `rising_artists` uses the signal: its picks outgrew their peers."),
    ),
    key=("signal", "picker"),
)
SIMILAR_ARTISTS = Table(
    "similar_artists",
    "One row per current artist, basis and each of the five most similar artists.",
    (
        ARTIST,
        ARTIST.with_name("similar_artist", "The artist who resembles them."),
        Column("basis", "VARCHAR", "`audience`: the same places or platforms. `trajectory`: the same twelve weeks."),
        Column("score", "DOUBLE", "The similarity, from 0 to 1."),
        REASONS,
        MONDAY.with_name("matched_week", "The last week of the similar artist's trajectory.").as_nullable(),
        Column("later_growth", "DOUBLE", "Their growth in the twelve weeks after it.", nullable=True),
    ),
    key=("artist", "basis", "similar_artist"),
    rules=(Rule("is_another_artist", "No artist is their own match.", "artist <> similar_artist"),),
)
