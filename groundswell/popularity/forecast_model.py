"""The forecast model of one metric, frequency and horizon: a median regression across artists, or the simple rule."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from groundswell.popularity.cleaning import LEVEL, MIN_MONTH_DAYS
from groundswell.popularity.features import HORIZON_DAYS, Examples, build_examples
from groundswell.popularity.series import MetricSeries, find_last_observations

FREQUENCIES = {1: "day", 7: "week", 30: "month"}
MAX_TRAIN_ARTISTS, MAX_TRAIN_DAYS = 200, 1092
MAX_FLOW_EXAMPLES, MAX_LEVEL_EXAMPLES = 12_000, 4_000
MIN_TRAIN_EXAMPLES, MIN_HISTORY_DAYS, FOLD_COUNT = 20, 14, 3
MAX_ERROR_RATIO = 0.97  # The regression replaces the rule only if its backtest error is this much lower.
RIDGE_EXAMPLES = 3  # The penalty on each coefficient, in examples.
DEFAULT_WIDTH = 2  # An interval's half-width at 7 days, in units of `scale`, before there are residuals to measure.


@dataclass(frozen=True)
class Model:
    column: int  # The index in `HORIZON_DAYS`.
    coefficients: np.ndarray | None = None  # None for the rule.
    outcome_range: tuple[float, float] = (-np.inf, np.inf)

    def predict(self, examples: Examples) -> np.ndarray:
        if self.coefficients is None:
            return examples.rule[:, self.column]
        return np.clip(examples.features @ self.coefficients, *self.outcome_range)

    def compute_residuals(self, examples: Examples) -> np.ndarray:
        return examples.outcome[:, self.column] - self.predict(examples)


def iter_frequency_groups(series: MetricSeries) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each period in `FREQUENCIES` with the last cells of the artists who are observed at it."""
    artists = np.arange(len(series.start_days))
    cells = find_last_observations(series, artists, np.full(len(artists), np.iinfo(np.int32).max))
    cells = cells[cells >= 0]
    cells = cells[~np.isnan(series.rates[cells - 1]) | (series.kind != LEVEL)]  # One level alone has no history.
    periods = np.where(series.periods[cells] >= MIN_MONTH_DAYS, 30, series.periods[cells])
    for period in np.unique(periods):
        yield int(period), cells[periods == period]


def sample_evenly(values: np.ndarray, max_count: int) -> np.ndarray:
    return values if len(values) <= max_count else values[np.arange(max_count) * len(values) // max_count]


def build_training_examples(series: MetricSeries, period: int, last_cells: np.ndarray) -> Examples:
    """Build examples on evenly spaced days of the last `MAX_TRAIN_DAYS`, for a sample of the artists."""
    artists, last_days = series.locate_cells(sample_evenly(last_cells, MAX_TRAIN_ARTISTS))
    min_history_days = MIN_HISTORY_DAYS if period == 1 else 2 * period - 2
    first_days = series.start_days[artists] + 31 + min_history_days
    day_count = int(np.clip(last_days.max() - first_days.min(), 0, MAX_TRAIN_DAYS))
    max_examples = MAX_LEVEL_EXAMPLES if series.kind == LEVEL else MAX_FLOW_EXAMPLES
    stride = max(period, -(-len(artists) * day_count // max_examples))
    stride += period == 1 and stride % 7 == 0  # Every weekday must occur as an origin.
    origin_days = last_days.max() - np.arange(0, day_count + 1, stride)
    cells = find_last_observations(series, np.repeat(artists, len(origin_days)), np.tile(origin_days, len(artists)))
    cells = np.unique(cells[cells >= 0])
    cell_artists, days = series.locate_cells(cells)
    return build_examples(series, cells[days >= first_days[np.searchsorted(artists, cell_artists)]])


def fit_regression(examples: Examples, column: int) -> Model:
    """Fit a ridge-penalized least absolute deviations regression, by iteratively reweighted least squares."""
    features, outcome = examples.features, examples.outcome[:, column]
    weights, min_residuals = 1 / examples.scale, 0.05 * examples.scale
    for _ in range(8):
        weighted = features.T * weights
        gram = weighted @ features
        penalty = np.diag(np.diag(gram) * RIDGE_EXAMPLES / len(outcome) + 1e-9)
        coefficients = np.linalg.solve(gram + penalty, weighted @ outcome)
        weights = 1 / np.maximum(np.abs(outcome - features @ coefficients), min_residuals)
    return Model(column, coefficients, (min(outcome.min(), 0), max(outcome.max(), 0)))


def compute_interval(scaled_residuals: np.ndarray, column: int, coverage: float) -> np.ndarray:
    """Return the offsets of an interval's bounds from the prediction, in units of `scale`."""
    if len(scaled_residuals) < MIN_TRAIN_EXAMPLES:
        return np.array([-1, 1]) * DEFAULT_WIDTH * np.sqrt(HORIZON_DAYS[column] / 7)
    low, high = np.quantile(scaled_residuals, [(1 - coverage) / 2, (1 + coverage) / 2])
    return np.array([min(low, 0), max(high, 0)])


def select_model(examples: Examples, column: int, period: int, coverage: float) -> tuple[Model, dict[str, float]]:
    """Return the better of the regression and the rule, and its backtest, which is empty with too few examples.

    The later half of the origins is tested in `FOLD_COUNT` folds, each trained on the outcomes known at its start. The
    regression must not lose any fold. All `examples` must have an outcome.
    """
    rule, embargo_days = Model(column), max(HORIZON_DAYS[column], period)
    error_sums, covered_counts, test_count = [], np.zeros(2), 0
    boundaries = np.quantile(examples.days, np.linspace(0.5, 1, FOLD_COUNT + 1)) if len(examples.days) else []
    for start, end in pairwise(boundaries):
        test = examples.select_rows((examples.days > start) & (examples.days <= end))
        train = examples.select_rows(examples.days + embargo_days <= start + 1)
        if len(train.days) < MIN_TRAIN_EXAMPLES or not len(test.days):
            continue
        fold_errors = []
        for index, model in enumerate((rule, fit_regression(train, column))):
            low, high = compute_interval(model.compute_residuals(train) / train.scale, column, coverage)
            residuals = model.compute_residuals(test)
            covered_counts[index] += np.sum(
                np.abs(residuals - np.clip(residuals, low * test.scale, high * test.scale)) < 1e-9
            )
            fold_errors.append(np.abs(residuals).sum())
        error_sums.append(fold_errors)
        test_count += len(test.days)
    if not test_count:
        return rule, {}
    rule_errors, regression_errors = np.array(error_sums).T
    is_better = bool(
        len(error_sums) > 1
        and (regression_errors <= rule_errors + 1e-9).all()
        and regression_errors.sum() <= MAX_ERROR_RATIO * rule_errors.sum() + 1e-9
    )
    backtest = {
        "forecast_count": test_count,
        "model_error": (regression_errors if is_better else rule_errors).sum() / test_count,
        "rule_error": rule_errors.sum() / test_count,
        "interval_coverage": covered_counts[int(is_better)] / test_count,
    }
    return fit_regression(examples, column) if is_better else rule, backtest


def convert_to_units(series: MetricSeries, examples: Examples, changes: np.ndarray, horizon_days: int) -> np.ndarray:
    """Convert log changes from the reference to a flow's total over the horizon, or a level at its end."""
    rates = np.maximum(np.expm1(examples.reference + changes), 0)
    return np.round(rates if series.kind == LEVEL else rates * horizon_days, 3)
