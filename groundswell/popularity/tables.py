"""The tables of `popularity`."""

from groundswell.inputs.tables import ROSTER_GROUPS
from groundswell.storage.columns import ARTIST, DATE, METRIC
from groundswell.storage.schema import Column, Rule, Table, View

INDEX = Column(
    "popularity_index", "DOUBLE", "The headline score, 0 to 100. It changes only with the artist's own metrics."
)
GAP0 = Column("gap0", "DOUBLE", "The paper's score, 0 to 100, against the day's leaders.", nullable=True)
RANK = Column("rank", "INTEGER", "The position by `popularity_index`, from 1. Ties share the better one.")
PERCENTILE = Column("percentile", "DOUBLE", "The percentage of ranked artists who score the same or less.")
METRIC_COUNT = Column("metric_count", "INTEGER", "The metrics that were scored, with the zeros of missing accounts.")
DAYS = Column("days", "INTEGER", "The length of the period, in days.")
CHANGE = Column("change", "DOUBLE", "Points of `popularity_index` gained.")
EVENT = Column("event", "VARCHAR", "The artist's latest event in the period or the week before it.", nullable=True)
HORIZON = Column("horizon_days", "INTEGER", "The length of the horizon: 7 or 28 days.")
FREQUENCY = Column("frequency", "VARCHAR", "How often the series is observed: `day`, `week` or `month`.")
BOUNDS = (
    Column("lower_bound", "DOUBLE", "The lower end of the interval, which holds 80% of outcomes by default."),
    Column("upper_bound", "DOUBLE", "Its upper end."),
)
PROTOCOL = Column("protocol", "VARCHAR", "`held_out` scores without the target's platform; `paper` scores with it.")
TARGET = Column("target_metric", "VARCHAR", "The metric that the scores are compared with.")
METHOD = Column("method", "VARCHAR", "gap0, gap1, aap, topsis or promethee.")

ARTIST_POPULARITY = Table(
    "artist_popularity",
    "One row per day and artist, from their first known metric. The paper's scores are NULL while none is known.",
    (
        DATE,
        ARTIST,
        GAP0,
        Column("gap1", "DOUBLE", "GAP with a side of the polygon for each metric, 0 to 100.", nullable=True),
        Column("aap", "DOUBLE", "The mean of the scaled metrics, 0 to 100.", nullable=True),
        Column("topsis", "DOUBLE", "Closeness to the day's best values against its worst, 0 to 1.", nullable=True),
        Column(
            "promethee",
            "DOUBLE",
            "The share of others beaten less the share lost to, over metrics: -1 to 1.",
            nullable=True,
        ),
        METRIC_COUNT,
        Column("coverage", "DOUBLE", "The share of the artist's own metrics that are known that day, 0 to 1."),
        Column("carried_count", "INTEGER", "How many of those rest on an earlier day's reading."),
        RANK,
        PERCENTILE,
        INDEX,
    ),
    key=("date", "artist"),
    dated_by="date",
    rules=(
        Rule(
            "scores_in_order",
            "0 ≤ aap ≤ gap1 ≤ gap0 ≤ 100, as the paper proves.",
            "0 <= aap AND aap <= gap1 AND gap1 <= gap0 AND gap0 <= 100",
        ),
    ),
)
POPULARITY_DIGESTS = Table(
    "popularity_digests",
    "One row per month of `artist_popularity`: a checkpoint, by which a run finds the months to recompute.",
    (DATE.with_name("date", "The month's first day."), Column("digest", "VARCHAR", "A hash of the month's amounts.")),
    key=("date",),
)
POPULARITY_GROUPS = View(
    "popularity_groups",
    "One row per artist and roster label. A cell can list several labels, and letter case is ignored.",
    ROSTER_GROUPS.columns,
    """SELECT DISTINCT artist, attribute,
        first(label) OVER (PARTITION BY attribute, lower(label) ORDER BY use_count DESC, label DESC) AS label
    FROM (SELECT *, count(*) OVER (PARTITION BY attribute, label) AS use_count FROM (
        SELECT artist, attribute, trim(unnest(regexp_split_to_array(label,
            CASE WHEN regexp_matches(attribute, '(?i)genre|style|tag|mood') THEN '[;|,]' ELSE '[;|]' END))) AS label
        FROM roster_groups) WHERE label <> '')""",
    reads=(ROSTER_GROUPS,),
)
POPULARITY_RANKS = View(
    "popularity_ranks",
    "One row per day, artist and roster label: the rank among artists with that label.",
    (DATE, *ROSTER_GROUPS.columns, GAP0, RANK, PERCENTILE, Column("group_size", "INTEGER", "Artists ranked."), INDEX),
    """SELECT date, artist, attribute, label, gap0,
        (rank() OVER (peers ORDER BY popularity_index DESC))::INTEGER AS rank,
        100 * cume_dist() OVER (peers ORDER BY popularity_index) AS percentile,
        (count(*) OVER peers)::INTEGER AS group_size, popularity_index
    FROM artist_popularity JOIN popularity_groups USING (artist)
    WINDOW peers AS (PARTITION BY date, attribute, label)""",
    reads=(ARTIST_POPULARITY, POPULARITY_GROUPS),
)
POPULARITY_NOTES = Table(
    "popularity_notes",
    "One row per artist whose latest score is missing, or rests on a held or unconfirmed metric.",
    (ARTIST, Column("note", "VARCHAR", "The reason."), Column("has_score", "BOOLEAN", "Whether there is a score.")),
    key=("artist",),
)
POPULARITY_BREAKDOWN = Table(
    "popularity_breakdown",
    "One row per artist and metric on the latest day: all that is needed to recompute the scores.",
    (
        DATE,
        ARTIST,
        METRIC,
        Column("state", "VARCHAR", "`read`, `carried`, `held_back` (a possible glitch), `no_account` or `unknown`."),
        Column("amount", "DOUBLE", "The level, or the increase or sum over the window.", nullable=True),
        Column("scaled", "DOUBLE", "The amount against the day's largest, 0 to 1: the paper's m.", nullable=True),
        Column("index_amount", "DOUBLE", "The amount, or while it is unknown the last known one.", nullable=True),
        Column("index_scaled", "DOUBLE", "That against the metric's fixed ceiling, 0 to 1.", nullable=True),
        Column("last_date", "DATE", "The date of the last observation.", nullable=True),
        Column("last_value", "DOUBLE", "Its value.", nullable=True),
    ),
    key=("artist", "metric"),
)
UNEVEN_ARTISTS = Table(
    "uneven_artists",
    "One row for each of the ten artists, of the latest day's top 100, whose metrics disagree most.",
    (DATE, ARTIST, Column("evenness", "DOUBLE", "The entropy of the scaled metrics over its maximum, 0 to 1.")),
    key=("artist",),
)
POPULARITY_MOVERS = Table(
    "popularity_movers",
    "One row per artist and period of 7, 28 or 90 days to the latest day.",
    (
        DATE,
        DAYS,
        ARTIST,
        Column("gap0_before", "DOUBLE", "`gap0` at the start.", nullable=True),
        Column("gap0_after", "DOUBLE", "`gap0` at the end.", nullable=True),
        CHANGE,
        METRIC_COUNT,
        Column("index_before", "DOUBLE", "`popularity_index` at the start."),
        Column("index_after", "DOUBLE", "`popularity_index` at the end."),
        EVENT,
    ),
    key=("days", "artist"),
)
MOVE_CAUSES = Table(
    "move_causes",
    "One row per move and metric that changed. An artist's rows add up to the move.",
    (
        DATE,
        DAYS,
        ARTIST,
        METRIC,
        Column("amount_before", "DOUBLE", "The metric at the start."),
        Column("amount_after", "DOUBLE", "The metric at the end."),
        CHANGE,
    ),
    key=("days", "artist", "metric"),
)
_ALERT_KEY = (
    DATE.with_name("date", "The day on which the alert could have been sent."),
    ARTIST,
    METRIC.with_name("metric", "The metric that stands out most."),
    Column("growth", "DOUBLE", "From the baseline to the value; 0.5 is 50%."),
)
_ALERT_SIZE = (
    Column("start_date", "DATE", "The day on which it began."),
    Column("baseline", "DOUBLE", "The median count per day in the eight weeks before, or the level a week before."),
    Column("value", "DOUBLE", "The median count per day since the start, a spike's peak, or the level."),
)
_ALERT_COLUMNS = (
    *_ALERT_KEY,
    Column("usual_growth", "DOUBLE", "A level's mean weekly or monthly growth before it; 0 for counts."),
    Column("z_score", "DOUBLE", "The growth in standard deviations of the artist's own variation."),
    Column("kind", "VARCHAR", "`lasting rise` or `spike`."),
    Column("metrics", "VARCHAR", "Every metric that is up, separated by commas."),
    *_ALERT_SIZE,
    EVENT,
)
BREAKOUT_ALERTS = Table(
    "breakout_alerts", "One row per artist and lasting rise.", _ALERT_COLUMNS, key=("date", "artist"), dated_by="date"
)
SPIKE_ALERTS = Table(
    "spike_alerts",
    "One row per artist and spike: a count that at least quadrupled and fell back before it counted as a rise.",
    _ALERT_COLUMNS,
    key=("date", "artist"),
)
RECORDED_ALERTS = Table(
    "recorded_alerts",
    "One row per breakout alert that a run found within a week of its date, as it stood then.",
    (*_ALERT_KEY, *_ALERT_SIZE, Column("recorded_at", "TIMESTAMP", "When, in UTC.")),
    key=("date", "artist"),
    kind="record",
)
ALERT_OUTCOMES = Table(
    "alert_outcomes",
    "One row per breakout alert, recorded or found in history: whether the rise lasted.",
    (
        *_ALERT_KEY,
        *_ALERT_SIZE,
        Column("later_value", "DOUBLE", "The median over the 28 days from the start.", nullable=True),
        Column("has_lasted", "BOOLEAN", "Whether the rise lasted. NULL until that is known.", nullable=True),
        Column("is_backtest", "BOOLEAN", "False if the alert was recorded at the time."),
    ),
    key=("date", "artist"),
)
METRIC_FORECASTS = Table(
    "metric_forecasts",
    "One row per artist, metric and horizon.",
    (
        DATE.with_name("date", "The date of the last observation."),
        ARTIST,
        METRIC,
        HORIZON,
        Column("value", "DOUBLE", "The median forecast: the total over the horizon, or the level at its end."),
        *BOUNDS,
        Column("previous_value", "DOUBLE", "The total over as many days before, or the last level."),
        Column("is_total", "BOOLEAN", "True for plays, streams and views, and false for levels."),
        FREQUENCY,
    ),
    key=("artist", "metric", "horizon_days"),
)
FORECAST_BACKTESTS = Table(
    "forecast_backtests",
    "One row per metric, frequency and horizon: past forecasts, each fitted only on outcomes known by then.",
    (
        METRIC,
        FREQUENCY,
        HORIZON,
        Column("method", "VARCHAR", "`regression` if it beat the rule, else `rule`."),
        Column("forecast_count", "INTEGER", "Forecasts tested."),
        Column("model_error", "DOUBLE", "The method's mean absolute log ratio; 0.1 is about 10%.", nullable=True),
        Column("rule_error", "DOUBLE", "That of repeating the last days, or of an unchanged level.", nullable=True),
        Column("interval_coverage", "DOUBLE", "The share of outcomes inside their intervals.", nullable=True),
    ),
    key=("metric", "frequency", "horizon_days"),
)
EVENT_EFFECTS = Table(
    "event_effects",
    "One row per event, metric and observed horizon, which starts on the event's date.",
    (
        ARTIST,
        DATE.with_name("date", "The event's date."),
        Column("name", "VARCHAR", "The event's name."),
        METRIC,
        HORIZON,
        Column("expected", "DOUBLE", "The total or final level without the event, given what other artists did."),
        Column("actual", "DOUBLE", "The observed total or final level."),
        *BOUNDS,
        Column("lift", "DOUBLE", "Actual over expected, less one; 0.3 is 30%.", nullable=True),
        Column("is_outside_interval", "BOOLEAN", "Whether the actual value is outside the bounds."),
    ),
    key=("artist", "date", "name", "metric", "horizon_days"),
)
POPULARITY_AGREEMENT = Table(
    "popularity_agreement",
    "One row per day, protocol and method: how closely the scores follow the target metric.",
    (
        DATE,
        TARGET,
        PROTOCOL,
        METHOD,
        Column("artist_count", "INTEGER", "Artists with both a score and the target."),
        Column("spearman", "DOUBLE", "Spearman's correlation."),
        Column("pearson", "DOUBLE", "Pearson's correlation with the scaled target."),
        Column("mutual_information", "DOUBLE", "In nats, over bins of equal frequency."),
        Column("rank_overlap", "DOUBLE", "The mean over k of the shared share of the two top-k lists."),
        Column("footrule", "DOUBLE", "Spearman's footrule distance; lower is better."),
        Column("kendall_tau", "DOUBLE", "Kendall's tau-b."),
        Column("kendall_distance", "DOUBLE", "(1 - tau) / 2; lower is better."),
    ),
    key=("date", "protocol", "method"),
)
POPULARITY_COMPARISONS = Table(
    "popularity_comparisons",
    "One row per period, protocol, measure and method: its value, and whether the best method is truly better.",
    (
        Column("period", "VARCHAR", "`latest_day`, or `all_days` for the mean over time."),
        TARGET,
        PROTOCOL,
        Column("measure", "VARCHAR", "One of the seven measures of `popularity_agreement`."),
        METHOD,
        Column("similarity", "DOUBLE", "The method's value on that measure."),
        Column("best_method", "VARCHAR", "The method with the best value."),
        Column("shortfall", "DOUBLE", "How much worse this one is."),
        Column("low", "DOUBLE", "The shortfall's 95% interval: Zou's for Pearson, or the bootstrap's.", nullable=True),
        Column("high", "DOUBLE", "That interval's upper end.", nullable=True),
        Column("p_value", "DOUBLE", "Of no difference from the best method.", nullable=True),
        Column("adjusted_p_value", "DOUBLE", "After Bonferroni's correction.", nullable=True),
    ),
    key=("period", "protocol", "measure", "method"),
)
