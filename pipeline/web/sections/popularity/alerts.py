"""Queries of breakout and spike alerts, and of their track record."""

from dataclasses import replace

from groundswell.popularity import tables
from groundswell.storage.schema import Column
from pipeline.web.sections.popularity.parameters import DAY, GROUP, GROUP_FILTER
from pipeline.web.specs import (
    Query,
    select_columns,
)

ALERTS_SQL = "SELECT a.*, has_lasted FROM breakout_alerts a LEFT JOIN alert_outcomes USING (date, artist)"
ALERTS = Query(
    "alerts",
    "Lasting rises",
    "Breakout alerts, newest first. For plays and views, the values are per day.",
    f"FROM ({ALERTS_SQL}) WHERE date <= $date AND {GROUP_FILTER}",
    (*tables.BREAKOUT_ALERTS.columns, *select_columns("has_lasted", tables.ALERT_OUTCOMES)),
    "date DESC, artist",
    (DAY, GROUP),
    method="Plays and views alert when their median over 8 days is twice that of the 8 weeks before, and is not "
    "decaying. Followers and other levels alert on a week's growth far above that of the eight before.",
    labels={"baseline": "From", "value": "To", "has_lasted": "Lasted"},
    hidden_columns=("metric", "usual_growth", "z_score", "kind", "start_date"),
    empty_message="No artist has broken out.",
)
SPIKES = replace(
    ALERTS,
    name="spikes",
    title="Spikes",
    description="Counts that at least quadrupled and fell back within days.",
    sql=f"FROM spike_alerts WHERE date <= $date AND {GROUP_FILTER}",
    columns=tables.SPIKE_ALERTS.columns,
    labels={"baseline": "From", "value": "Peak"},
    empty_message="",
    page_size=8,
)
TRACK_RECORD = Query(
    "track-record",
    "Which alerts lasted",
    "A rise of plays or views lasted if it stayed doubled over four weeks, and one of followers if it kept half.",
    """SELECT CASE WHEN is_backtest THEN 'Found in history' ELSE 'Recorded at the time' END AS source,
        count(*) AS alert_count, count(has_lasted) AS judged_count, avg(has_lasted::INTEGER) AS share
    FROM alert_outcomes GROUP BY is_backtest""",
    (
        Column("source", "VARCHAR", "Whether the alerts were recorded when they were new."),
        Column("alert_count", "INTEGER", "Breakout alerts."),
        Column("judged_count", "INTEGER", "Those whose outcome is known."),
        Column("share", "DOUBLE", "The share of those that lasted.", nullable=True),
    ),
    "source",
    labels={"judged_count": "Judged", "share": "Lasted"},
)
