"""Queries of metric forecasts, their backtests, and the effects of events."""

from dataclasses import replace

from groundswell.popularity import tables
from pipeline.web.sections.popularity.parameters import ARTIST, GROUP, GROUP_FILTER
from pipeline.web.specs import (
    Query,
    select_columns,
)

_ERROR_LABELS = {"model_error": "Our error", "rule_error": "The rule's error"}
FORECAST = Query(
    "forecast",
    "Forecast",
    "Totals for plays and views, and the final level for the rest.",
    "FROM metric_forecasts LEFT JOIN forecast_backtests USING (metric, frequency, horizon_days) WHERE artist = $artist",
    select_columns(
        "metric horizon_days previous_value value lower_bound upper_bound model_error rule_error date",
        tables.METRIC_FORECASTS,
        tables.FORECAST_BACKTESTS,
    ),
    "metric, horizon_days",
    (ARTIST,),
    statistic_columns=("model_error", "rule_error"),
    method="A median regression across artists, or the last days repeated where that did as well on earlier days. "
    "The errors are of that backtest; 0.1 is about 10%.",
    labels=_ERROR_LABELS | {"previous_value": "Latest", "value": "Forecast", "date": "As of"},
    empty_message="A forecast needs two observations of a metric.",
    page_size=24,
)
EFFECTS = Query(
    "effects",
    "What the events did",
    "Actual values after each event, against a forecast that allows for what other artists did on those days.",
    f"FROM event_effects WHERE {GROUP_FILTER}",
    select_columns(
        "date artist name metric horizon_days expected lower_bound upper_bound actual lift is_outside_interval",
        tables.EVENT_EFFECTS,
    ),
    "date DESC, artist, name, metric, horizon_days",
    (GROUP,),
    method="“Expected” is the forecast from the day before the event, corrected by its error for artists without one. "
    "A value outside the range is unusual, not proof of cause: by default, one in five is by chance.",
    labels={"name": "Event", "is_outside_interval": "Unusual"},
    empty_message="Add releases, tours and campaigns with `groundswell import events FILE`. "
    "An effect shows once a week of observations follows the event.",
)
ARTIST_EFFECTS = replace(
    EFFECTS,
    name="artist-effects",
    sql="FROM event_effects WHERE artist = $artist",
    parameters=(ARTIST,),
    hidden_columns=("artist",),
    empty_message="",
)
BACKTESTS = Query(
    "backtests",
    "How good the forecasts were",
    "Mean errors on days that the model had not seen; 0.1 is about 10%. The rule repeats the last days or level.",
    "FROM forecast_backtests",
    tables.FORECAST_BACKTESTS.columns,
    "metric, frequency, horizon_days",
    labels=_ERROR_LABELS,
    empty_message="A forecast needs two observations of a metric.",
    page_size=24,
)
