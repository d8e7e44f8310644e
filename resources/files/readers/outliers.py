"""Finds the few values that would set a whole result's scale or time range: counts, dates and ratings."""

from collections.abc import Mapping, Sequence
from datetime import date, timedelta

import numpy as np
from duckdb import DuckDBPyRelation

from groundswell.storage.views import quote_literal

MIN_OUTLIER_COUNT = 1e6  # A smaller count is never an outlier, as small series do grow a thousandfold.
MAX_COUNT_RATIO = 1000
MIN_OTHER_COUNTS = 5
MAX_OUTLIER_SERIES = 1000

MIN_TIMELINE_ROWS = 50
MIN_DATE_GAP = timedelta(days=365)
MAX_ISOLATED_FRACTION = 1e-4

RATING_SCALES = (5, 10, 20, 100)
TRIMMED_RATING_FRACTION = 0.02
MIN_RATINGS, MIN_RATINGS_FOR_EXACT_SCALE = 3, 30


def find_count_outliers(rows: DuckDBPyRelation, name: str, series_key: Sequence[str]) -> list[tuple[str, str]]:
    """Return a rule for each series' maximum of `name` that is over `MAX_COUNT_RATIO` times the mean of its others."""
    series = f"hash({', '.join(series_key)})" if series_key else "0"
    statistics = rows.filter(f"{name} > 0").aggregate(
        f"{series} AS series, max({name}) AS peak, sum({name}) AS total, count(*) - 1 AS other_count"
    )
    outliers = statistics.filter(
        f"peak > {MIN_OUTLIER_COUNT} AND other_count >= {MIN_OTHER_COUNTS} "
        f"AND peak > {MAX_COUNT_RATIO} * (total - peak) / other_count"
    )
    peaks = outliers.select("series || ':' || peak").order("ALL").limit(MAX_OUTLIER_SERIES).fetchall()
    if not peaks:
        return []
    listed_peaks = ", ".join(quote_literal(peak) for (peak,) in peaks)
    condition = f"{name} > {MIN_OUTLIER_COUNT} AND {series} || ':' || {name} IN ({listed_peaks})"
    return [(condition, f"{name} is over {MAX_COUNT_RATIO:,} times the mean of the others in its series")]


def find_isolated_dates(rows: DuckDBPyRelation, name: str) -> list[tuple[str, str]]:
    """Return a rule for the few first or last rows that lie further from the others than the others extend."""
    day_counts: list[tuple[date, int]] = rows.aggregate(f"{name}::DATE, count(*)").order("ALL").fetchall()
    cumulative_counts = np.cumsum([row_count for _, row_count in day_counts])
    if not day_counts or (total := cumulative_counts[-1]) < MIN_TIMELINE_ROWS:
        return []
    max_isolated = max(1, int(total * MAX_ISOLATED_FRACTION))
    first_index, last_index = np.searchsorted(cumulative_counts, [max_isolated + 1, total - max_isolated])
    first_day, last_day = day_counts[first_index][0], day_counts[last_index][0]
    gap = max(MIN_DATE_GAP, last_day - first_day)
    if first_day - day_counts[0][0] <= gap and day_counts[-1][0] - last_day <= gap:
        return []
    condition = f"{name}::DATE NOT BETWEEN DATE '{first_day}' - {gap.days} AND DATE '{last_day}' + {gap.days}"
    return [(condition, "dated far from all other rows; if it is right, import it in a file of its own")]


def infer_rating_range(rating_counts: Mapping[float, int]) -> tuple[float, float] | None:
    """Return the bounds of the smallest usual scale that holds nearly all ratings, or None with too few of them."""
    ratings = sorted(rating_counts)
    cumulative_counts = np.cumsum([rating_counts[rating] for rating in ratings])
    if not ratings or (total := cumulative_counts[-1]) < MIN_RATINGS:
        return None
    trimmed_count = max(1, int(total * TRIMMED_RATING_FRACTION))
    low, high = (
        ratings[index] for index in np.searchsorted(cumulative_counts, [trimmed_count + 1, total - trimmed_count])
    )
    magnitude = max(high, -low)
    top = next((scale for scale in RATING_SCALES if scale >= magnitude), 10 * magnitude)
    if total < MIN_RATINGS_FOR_EXACT_SCALE:  # A few low ratings do not rule out the next scale.
        top *= 2
    allows_negative = low < 0 or high <= 1  # Thumbs are -1 and 1.
    return -top if allows_negative else 0, top
