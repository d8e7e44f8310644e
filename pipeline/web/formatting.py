"""Display labels and number formats by column name. A column name has one meaning everywhere, so it has one label."""

import math
import re
from datetime import date, datetime
from typing import Any

from groundswell.entities.places import get_place_name
from pipeline.web.specs import Parameter

LABELS = {
    "aap": "Average",
    "adjusted_p_value": "p-value",
    "amount_after": "After",
    "amount_before": "Before",
    "anti_hub_count": "Anti-hubs",
    "as_of": "Candidate since",
    "duration_s": "Seconds",
    "edge_count": "Links",
    "end_s": "Ends (s)",
    "first_listened_at": "First listen",
    "five_occurrence_skew": "Hubness",
    "friend_degree": "Friends",
    "gap0": "GAP0",
    "gap1": "GAP1",
    "homophily": "Taste shared with friends",
    "horizon_days": "Days",
    "in_degree": "Links in",
    "index_after": "After",
    "index_before": "Before",
    "influence_degree": "Times followed",
    "influence_long": "Friends led per song",
    "inside_share": "Ties inside",
    "is_backtest": "Backtest",
    "is_hit": "Was a hit",
    "is_predicted_hit": "Picked",
    "k_occurrence": "Lists it is in",
    "lag_s": "Seconds later",
    "lag_weeks": "Weeks behind",
    "lower_bound": "Low",
    "model_error": "Our error",
    "ndcg": "Ranking quality",
    "neighbor_artist": "Artist",
    "neighbor_title": "Track",
    "out_degree": "Links out",
    "outcome": "Best 30 days",
    "p_value": "p-value",
    "pagerank": "PageRank",
    "popularity_index": "Popularity",
    "precision_at_k": "Hits among top picks",
    "probability": "Chance of a hit",
    "probability_high": "High",
    "probability_low": "Low",
    "promethee": "PROMETHEE",
    "r_precision": "Same artist found",
    "rmse": "Rating error",
    "role_size": "Out of",
    "start_s": "Starts (s)",
    "times_influenced": "Times following",
    "title": "Track",
    "topsis": "TOPSIS",
    "track": "Song",
    "upper_bound": "High",
    "window_hours": "Window (hours)",
    "with_strangers": "Taste shared with strangers",
    "z_score": "z-score",
}
_COLUMNS_BY_FORMAT = {
    ".1f": "popularity_index aap gap0 gap1 low high z_score predicted_rating",
    ".2f": "index_before index_after index_scaled homophily with_strangers scaled "
    "influence_long topsis promethee similarity five_occurrence_skew",
    ".3f": "p_value adjusted_p_value",
    "+z.2f": "change",
    ",.0f": "index_amount last_value amount amount_before amount_after percentile duration_s start_s end_s count "
    "previous_count",
    ".0%": "coverage interval_coverage r_precision inside_share dropped_share feedback_share null_feedback_share",
    "+z.0%": "lift growth usual_growth later_growth excess_growth min_excess_growth max_excess_growth",
    ".1%": "probability precision recall average_precision precision_at_k hit_share influenced_share chance_share "
    "excess_share reciprocity share rule_precision expected_precision first_share probability_low "
    "probability_high",
    "+z.1f": "weeks_later",
    "+z,.0f": "rank_change count_change",
}
FORMATS = {name: format_spec for format_spec, names in _COLUMNS_BY_FORMAT.items() for name in names.split()}
# The value of a full-width bar. Other columns use their maximum.
BAR_MAXIMA = {"popularity_index": 100, "gap0": 100, "probability": 1, "similarity": 1, "average_precision": 1}
# Columns of snake_case identifiers, which are displayed with spaces. Users' names are left unchanged.
_IDENTIFIER_COLUMNS = {
    "basis",
    "cause",
    "feature",
    "feature_set",
    "measure",
    "method",
    "metric",
    "metrics",
    "signal",
    "state",
    "statistic",
    "task",
}
PLACE_COLUMNS = ("other_place", "leader", "follower", "place")  # They are displayed as full names.


def get_label(name: str) -> str:
    """Return the column's entry in `LABELS`, or else a label derived from its name."""
    if name in LABELS:
        return LABELS[name]
    stem = re.sub(r"^is_|_at$", "", name)
    return re.sub(r"_count$", "s", stem).replace("_", " ").capitalize()


def replace_column_names(description: str) -> str:
    """Replace each backticked column name in `description` with its display label."""
    return re.sub(r"`([^`]+)`", lambda match: f"“{LABELS.get(match[1], match[1].replace('_', ' '))}”", description)


def choose_number_format(name: str, values: list[float | None]) -> str:
    """Return one format spec for a column, so that its decimal points align.

    The default shows three significant digits of the largest value.
    """
    max_abs = max((abs(value) for value in values if value and math.isfinite(value)), default=1)
    return FORMATS.get(name) or f",.{min(max(2 - math.floor(math.log10(max_abs)), 0), 9)}f"


def format_choice(parameter: Parameter, value: Any) -> str:
    """Format a parameter's value for a dropdown or a caption."""
    if parameter.label == "Place" and value != "all":
        return get_place_name(value)
    return parameter.option_labels.get(value) or (format_value("", value) if isinstance(value, date) else str(value))


def format_value(name: str, value: Any, format_spec: str = "") -> str:
    """Format one value of the column `name` for display. None and NaN become a dash."""
    if value is None or value != value:
        return "–"
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if isinstance(value, float):
        return "< 0.001" if name.endswith("p_value") and value < 0.001 else format(value, format_spec).replace("-", "−")
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, datetime):
        return f"{value.day} {value:%b %Y, %H:%M}"
    if isinstance(value, date):
        return f"{value.day} {value:%b %Y}"
    if name in PLACE_COLUMNS:
        return get_place_name(value)
    return value.replace("_", " ") if name in _IDENTIFIER_COLUMNS else value
