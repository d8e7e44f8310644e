"""The effect of an event: the actual values after it, against a forecast adjusted by other artists' errors."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from groundswell.parallel import map_in_threads
from groundswell.popularity import forecast_model
from groundswell.popularity.features import HORIZON_DAYS, Examples, build_examples
from groundswell.popularity.loader import MetricLoader
from groundswell.popularity.series import MetricSeries, find_last_observations
from groundswell.popularity.tables import EVENT_EFFECTS

MIN_CONTROLS, MAX_CONTROLS = 4, 64
_KEY_STRIDE = 1 << 24  # Above any day number, so that artist * _KEY_STRIDE + day sorts by artist and then day.


def estimate_event_effects(loader: MetricLoader, events: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `event_effects`, for `events` with the columns artist, date and name.

    A horizon starts on the event's date. It has a row once it is observed, if the series was observed just before it.
    """
    events = events.assign(
        date=pd.to_datetime(events.date), artist_index=pd.Index(loader.artists).get_indexer(events.artist)
    )
    events = events[events.artist_index >= 0].assign(day=lambda rows: rows.date.to_numpy("datetime64[D]").astype(int))
    events = events.sort_values(["artist_index", "day"])
    metric_indices = range(len(loader.metrics) if len(events) else 0)
    results = map_in_threads(lambda index: list(_iter_effects(loader, index, events)), metric_indices)
    frames = [frame for metric_frames in results for frame in metric_frames]
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=EVENT_EFFECTS.column_names)


def _iter_effects(loader: MetricLoader, metric_index: int, events: pd.DataFrame) -> Iterator[pd.DataFrame]:
    series, coverage = loader.series[metric_index], loader.settings.forecast_coverage
    event_keys = (events.artist_index * _KEY_STRIDE + events.day).to_numpy()
    for period, last_cells in forecast_model.iter_frequency_groups(series):
        artists, max_age_days = series.locate_cells(last_cells)[0], period + loader.settings.carry_days
        group = events[events.artist_index.isin(artists)]
        treated, has_history = _build_examples_before(
            series, group.artist_index.to_numpy(), group.day.to_numpy(), max_age_days
        )
        if not has_history.any():
            continue
        group = group[has_history]
        control_artists, days = forecast_model.sample_evenly(artists, MAX_CONTROLS), group.day.unique()
        controls, _ = _build_examples_before(
            series, np.repeat(control_artists, len(days)), np.tile(days, len(control_artists)), max_age_days
        )
        history = forecast_model.build_training_examples(series, period, last_cells)
        for column, horizon_days in enumerate(HORIZON_DAYS):
            train, untreated = (_select_untreated(rows, event_keys, column) for rows in (history, controls))
            model, _ = forecast_model.select_model(train, column, period, coverage)
            residuals = model.compute_residuals(train)
            residuals -= _compute_common_errors(train.days, residuals, train.days)
            low, high = forecast_model.compute_interval(residuals / train.scale, column, coverage)
            common_errors = _compute_common_errors(untreated.days, model.compute_residuals(untreated), treated.days)
            changes = model.predict(treated) + common_errors + np.outer([0, low, high], treated.scale)
            expected, lower_bound, upper_bound, actual = forecast_model.convert_to_units(
                series, treated, np.vstack([changes, treated.outcome[:, column]]), horizon_days
            )
            rows = group.assign(
                metric=loader.metrics[metric_index],
                horizon_days=horizon_days,
                expected=expected,
                actual=actual,
                lower_bound=lower_bound,
                upper_bound=upper_bound,
                lift=actual / np.where(expected > 0, expected, np.nan) - 1,
                is_outside_interval=(actual < lower_bound) | (actual > upper_bound),
            )
            yield rows.dropna(subset="actual")[EVENT_EFFECTS.column_names]


def _build_examples_before(
    series: MetricSeries, artists: np.ndarray, days: np.ndarray, max_age_days: int
) -> tuple[Examples, np.ndarray]:
    """Return the examples whose horizons start on `days`, and a mask of the rows with a recent enough observation."""
    cells = find_last_observations(series, artists.astype(np.int64), days - 1)
    has_history = (cells >= 0) & (days - (cells - series.offsets[artists] + series.start_days[artists]) <= max_age_days)
    return build_examples(series, cells[has_history], days[has_history] - 1), has_history


def _select_untreated(examples: Examples, event_keys: np.ndarray, column: int) -> Examples:
    """Keep the examples with an outcome and no event of their artist in the horizon or the week before it."""
    keys = examples.artists * _KEY_STRIDE + examples.days
    first, last = np.searchsorted(event_keys, [keys - 7, keys + HORIZON_DAYS[column]], side="right")
    return examples.select_rows((first == last) & ~np.isnan(examples.outcome[:, column]))


def _compute_common_errors(days: np.ndarray, residuals: np.ndarray, requested_days: np.ndarray) -> np.ndarray:
    """Return the median residual on each of `requested_days`, or 0 with under `MIN_CONTROLS` residuals."""
    by_day = pd.Series(residuals).groupby(days)
    return by_day.median()[by_day.size() >= MIN_CONTROLS].reindex(requested_days, fill_value=0).to_numpy()
