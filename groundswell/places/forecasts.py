"""Rolling-origin forecasts of each place's chart, with and without features from its leaders."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from groundswell.places.chart_matrices import ChartMatrices
from groundswell.places.lagged_products import LaggedProducts, PlaceVectors, iter_normalized_windows
from groundswell.places.standard_errors import MIN_WEEKS, estimate_autocorrelated_mean

HORIZON_WEEKS = (1, 4)
# The models are nested: each regresses the future change on the first this many features.
FEATURE_COUNTS = {"own_history": 4, "global_trend": 7, "leaders": 10}
LEADER_COUNT, ARTIST_COUNT = 3, 1000
FIRST_SELECTION_WEEK, MIN_TRAIN_WEEKS = 10, 2


def compute_forecast_gains(matrices: ChartMatrices, products: LaggedProducts) -> pd.DataFrame:
    """Return the rows of `leader_forecast_gains`: one per place, horizon and baseline.

    Leaders, artists and coefficients are all selected from weeks before the forecast.
    """
    size = FEATURE_COUNTS["leaders"] + 1
    gram_matrices = np.full((len(HORIZON_WEEKS), len(matrices.weeks), len(matrices.places), size, size), np.nan)
    for horizon, week, features, is_valid in _iter_examples(matrices, products):
        gram_matrices[HORIZON_WEEKS.index(horizon), week, is_valid] = (features @ features.mT)[is_valid]
    rows = []
    for horizon, by_week in zip(HORIZON_WEEKS, gram_matrices, strict=True):
        errors = {
            model: _compute_squared_errors(by_week, horizon, features) for model, features in FEATURE_COUNTS.items()
        }
        for baseline in ("own_history", "global_trend"):
            reduction = estimate_autocorrelated_mean(_append_total(errors[baseline] - errors["leaders"]))
            baseline_error = estimate_autocorrelated_mean(_append_total(errors[baseline])).value
            baseline_error = np.where(baseline_error > 0, baseline_error, np.nan)
            gain, margin = reduction.value / baseline_error, reduction.margin / baseline_error
            keys = {"place": [*matrices.places, "all"], "horizon_weeks": horizon, "baseline": baseline}
            estimates = {"gain": gain, "low": gain - margin, "high": gain + margin, "week_count": reduction.count}
            rows.append(pd.DataFrame(keys | estimates))
    return (
        pd.concat(rows, ignore_index=True)
        .dropna(subset="gain")
        .drop_duplicates(["place", "horizon_weeks", "baseline"], keep="last")
    )


def _select_leaders(products: LaggedProducts, end_week: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices, lags and weights of each place's top leaders before `end_week`, each as place x leader.

    Leaders are ranked by the t-statistic of their step asymmetry. They need not pass the edge test, so that the
    forecast is an independent check.
    """
    train_steps = products.steps[1:, 1:end_week]
    asymmetries = [estimate_autocorrelated_mean(series - series.mT) for series in train_steps]
    t_statistic = np.nan_to_num([asymmetry.t_statistic for asymmetry in asymmetries])
    best_lag = 1 + np.nansum(train_steps, axis=1).argmax(axis=0)
    is_net_leader = np.nansum([asymmetry.value for asymmetry in asymmetries], axis=0) > 0
    t_statistic = np.where(is_net_leader, np.maximum(t_statistic, 0).max(axis=0), 0)
    leaders = np.argsort(-t_statistic, axis=1, kind="stable")[:, :LEADER_COUNT]
    return leaders, np.take_along_axis(best_lag, leaders, 1), np.take_along_axis(t_statistic, leaders, 1) ** 2


def _iter_examples(
    matrices: ChartMatrices, products: LaggedProducts
) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
    """Yield (horizon, week, place x variable x artist array, valid place mask). The last variable is the outcome."""
    charts, max_lag = list(iter_normalized_windows(matrices, 1, power=0.5)), max(len(products.steps) - 1, 4)
    next_selection_week = max(FIRST_SELECTION_WEEK, MIN_WEEKS + 1, max_lag)
    for week in range(next_selection_week, len(charts) - 1):
        if week == next_selection_week:
            selection = _select_leaders(products, week + 1)
            next_selection_week += max(week // 4, 4)
        artist_totals = charts[week][0].sum(axis=0) + charts[week - 1][0].sum(axis=0)
        artists = np.argsort(-artist_totals, kind="stable")[: min(ARTIST_COUNT, np.count_nonzero(artist_totals))]
        past, is_valid = _stack_dense(charts[week - max_lag : week + 1][::-1], artists)
        current = past[0]
        changes = (current - past) * (is_valid & is_valid[0])[..., None]  # Indexed by lag in weeks.
        peers = matrices.is_comparable * is_valid[0]
        peers = peers / np.maximum(peers.sum(axis=1, keepdims=True), 1)
        baseline_features = [
            current,
            changes[1],
            changes[2],
            changes[4],
            peers @ current,
            peers @ changes[1],
            peers @ changes[4],
        ]
        leaders, lags, weights = selection
        weights = weights * is_valid[0][leaders]
        weights = (weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-12))[:, None, :]
        leader_features = [(weights @ amounts[leaders])[:, 0] for amounts in (current, changes[1])]
        for horizon in (horizon for horizon in HORIZON_WEEKS if week + horizon < len(charts)):
            pending_changes = changes[lags, leaders] - changes[np.maximum(lags - horizon, 0), leaders]
            (future,), (has_outcome,) = _stack_dense([charts[week + horizon]], artists)
            features = np.stack(
                [*baseline_features, *leader_features, (weights @ pending_changes)[:, 0], future - current], axis=1
            )
            yield horizon, week, features, is_valid[0] & has_outcome & peers.any(axis=1)


def _stack_dense(charts: list[PlaceVectors], artists: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return week x place x artist values for the columns `artists`, and the week x place validity mask."""
    values = np.stack([chart[:, artists].toarray() for chart, _ in charts])
    return values, np.stack([is_valid for _, is_valid in charts])


def _compute_squared_errors(gram_matrices: np.ndarray, horizon: int, feature_count: int) -> np.ndarray:
    """Return week x place squared test errors of a ridge regression on the first `feature_count` features.

    Each week's model is fitted on the weeks whose outcome was observed by then. Weeks without any forecast are dropped.
    """
    columns = [*range(feature_count), -1]
    gram_matrices = gram_matrices[..., columns, :][..., columns]
    train_gram = np.nancumsum(gram_matrices, axis=0)[:-horizon]
    train_week_counts = np.cumsum(~np.isnan(gram_matrices[..., 0, 0]), axis=0)
    feature_gram = train_gram[..., :-1, :-1]
    ridge = (1e-4 * feature_gram + 1e-12) * np.eye(feature_count)
    coefficients = np.linalg.solve(feature_gram + ridge, train_gram[..., :-1, -1:])
    residual = np.concatenate([coefficients, -np.ones_like(coefficients[..., :1, :])], axis=-2)
    errors = (residual.mT @ gram_matrices[horizon:] @ residual)[..., 0, 0]
    errors[train_week_counts[:-horizon] < MIN_TRAIN_WEEKS] = np.nan
    return errors[~np.isnan(errors).all(axis=1)]


def _append_total(errors: np.ndarray) -> np.ndarray:
    """Append a column with the sum over places."""
    return np.column_stack([errors, np.nansum(errors, axis=1)])
