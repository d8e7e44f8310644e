"""The GAP paper's Tables 3 to 5: each method's agreement with a target metric, and tests of the differences."""

from collections.abc import Iterator
from functools import partial
from itertools import batched, chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from groundswell.errors import InsufficientDataError, UserError
from groundswell.parallel import map_in_threads
from groundswell.popularity.agreement import MEASURE_SIGNS, MEASURES, RankedTarget, compute_zou_interval
from groundswell.popularity.loader import MetricLoader, get_platform
from groundswell.popularity.panel import Panel
from groundswell.popularity.scores import METHODS, aggregate_metrics, scale_amounts
from groundswell.popularity.settings import PopularitySettings

MIN_ARTISTS = 5
MIN_BOOTSTRAP_BLOCKS = 4
METHOD_PAIR_COUNT = len(METHODS) * (len(METHODS) - 1) // 2
PAPER_COMPARISON_COUNT = (len(METHODS) - 1) * len(MEASURES)
MAX_PERMUTATION_CELLS = 500_000  # Resamples x artists that are drawn at a time, which bounds memory use.


class _DailySample(NamedTuple):
    day: np.datetime64
    protocol: str
    scores: np.ndarray  # Method x artist.
    target_values: np.ndarray  # Scaled.
    measures: np.ndarray  # Method x measure.


def choose_target(loader: MetricLoader) -> str:
    """Return `popularity.target`, else `lastfm_plays`, else `youtube_views`, else the metric with the most artists."""
    metrics, configured = list(loader.metrics), loader.settings.target
    if configured and configured not in metrics:
        raise UserError(
            f"popularity.target is {configured!r}, which has no observations. Choose from {', '.join(metrics)}."
        )
    for metric in (configured, "lastfm_plays", "youtube_views"):
        if metric and metric in metrics:
            return metric
    return metrics[loader.artist_counts.argmax()]


def evaluate(loader: MetricLoader) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of `popularity_agreement` and `popularity_comparisons` for the last `evaluation_days`.

    Raises `InsufficientDataError` if no day has `MIN_ARTISTS` artists with non-constant scores and target values.
    """
    settings, target = loader.settings, choose_target(loader)
    keys, measure_values, latest = [], [], {}
    for panel in loader.iter_panels(loader.get_latest_range(settings.evaluation_days)):
        for day, protocol, scores, target_values, values in _measure_days(panel, target):
            if not np.isnan(values).any():
                keys += [(day, protocol, method, len(target_values)) for method in METHODS]
                measure_values.append(values)
                latest[protocol] = scores, target_values
    if not keys:
        raise InsufficientDataError(
            f"Comparing the methods needs {MIN_ARTISTS} artists who differ on {target} on one day. "
            "Add artists or days, or set popularity.target to another metric."
        )
    agreement = pd.DataFrame(keys, columns=["date", "protocol", "method", "artist_count"])
    agreement[list(MEASURES)] = np.concatenate(measure_values)
    comparisons = []
    for protocol, protocol_rows in agreement.groupby("protocol"):
        by_day = protocol_rows[list(MEASURES)].to_numpy().reshape(-1, len(METHODS), len(MEASURES))
        comparisons.append(compare_on_day(*latest[protocol], settings).assign(period="latest_day", protocol=protocol))
        comparisons.append(compare_over_time(by_day, settings).assign(period="all_days", protocol=protocol))
    return agreement.assign(target_metric=target), pd.concat(comparisons).assign(target_metric=target)


def compare_on_day(scores: np.ndarray, target_values: np.ndarray, settings: PopularitySettings) -> pd.DataFrame:
    """Test the best method on each measure against each other method, with a permutation test.

    `scores` is method x artist. Returns one row per measure and method; the Pearson rows also get Zou's interval.
    """
    target = RankedTarget(target_values)
    values = target.compute_measures(scores)
    rows = _build_comparison_rows(values)
    comparisons = list(_iter_comparisons(rows))
    pairs = sorted({(min(best, method), max(best, method)) for _, _, best, method in comparisons})
    differences_by_pair = dict(zip(pairs, _sample_null_differences(target, scores, pairs, settings), strict=True))
    for row, measure, best, method in comparisons:
        null_differences = differences_by_pair[min(best, method), max(best, method)][:, measure]
        shortfall = rows.shortfall[row] - 1e-12
        if settings.test == "paper":
            rows.loc[row, "p_value"] = np.mean(null_differences >= shortfall)
        else:
            rows.loc[row, "p_value"] = (np.sum(~(np.abs(null_differences) < shortfall)) + 1) / (
                len(null_differences) + 1
            )
        if MEASURES[measure] == "pearson":
            method_correlation = np.corrcoef(scores[best], scores[method])[0, 1]
            interval = compute_zou_interval(
                values[best, measure], values[method, measure], method_correlation, len(target_values)
            )
            rows.loc[row, ["low", "high"]] = interval
    return _apply_bonferroni(rows, settings)


def compare_over_time(by_day: np.ndarray, settings: PopularitySettings) -> pd.DataFrame:
    """Test the best method's mean over days against each other method's, with a block bootstrap or the paper's t-test.

    `by_day` is day x method x measure. Returns one row per measure and method. With too few days, intervals and
    p-values are NaN.
    """
    from scipy.special import stdtr, stdtrit

    rows, day_count, block_days = _build_comparison_rows(by_day.mean(axis=0)), len(by_day), settings.window_days
    if day_count < (2 if settings.test == "paper" else MIN_BOOTSTRAP_BLOCKS * block_days):
        return _apply_bonferroni(rows, settings)
    # Circular block bootstrap, because days within `window_days` share observations.
    block_count = day_count // block_days
    starts = np.random.default_rng(settings.seed).integers(day_count, size=(settings.resamples, block_count, 1))
    resampled_days = ((starts + np.arange(block_days)) % day_count).reshape(settings.resamples, -1)
    for row, measure, best, method in _iter_comparisons(rows):
        best_values = by_day[:, best, measure]
        method_values = by_day[:, method, measure]
        shortfall = rows.shortfall[row]
        if settings.test == "paper":
            standard_error = np.sqrt((best_values.var(ddof=1) + method_values.var(ddof=1)) / day_count)
            degrees_of_freedom = 2 * day_count - 2
        else:
            standard_error = (best_values - method_values)[resampled_days].mean(axis=1).std() * np.sqrt(
                block_count / (block_count - 1)
            )
            degrees_of_freedom = block_count - 1
        margin = stdtrit(degrees_of_freedom, 0.975) * standard_error
        p_value = 2 * stdtr(degrees_of_freedom, -shortfall / max(standard_error, 1e-12))
        rows.loc[row, ["low", "high", "p_value"]] = shortfall - margin, shortfall + margin, p_value
    return _apply_bonferroni(rows, settings)


def _measure_days(panel: Panel, target: str) -> Iterator[_DailySample]:
    """Return a sample per day and protocol on which `MIN_ARTISTS` artists have both scores and a target value."""
    target_index, is_known = list(panel.metrics).index(target), panel.is_known
    is_other_platform = np.array([get_platform(metric) != get_platform(target) for metric in panel.metrics])
    protocols: dict[str, np.ndarray | slice] = {}
    if is_other_platform.any():
        protocols["held_out"] = is_other_platform
    protocols["paper"] = slice(None)

    def measure_day(day_index: int) -> list[_DailySample]:
        scaled, samples = scale_amounts(panel.amounts[day_index], ceiling=panel.settings.ceiling), []
        for protocol, metrics in protocols.items():
            has_score = is_known[day_index, metrics].any(axis=0)
            has_both = has_score & is_known[day_index, target_index]
            if has_both.sum() >= MIN_ARTISTS:
                scores = aggregate_metrics(scaled[metrics][:, has_score])[:, has_both[has_score]]
                target_values = scaled[target_index, has_both]
                measures = RankedTarget(target_values).compute_measures(scores)
                samples.append(_DailySample(panel.days[day_index], protocol, scores, target_values, measures))
        return samples

    return chain.from_iterable(map_in_threads(measure_day, range(len(panel.days))))


def _sample_null_differences(
    target: RankedTarget, scores: np.ndarray, pairs: list[tuple[int, int]], settings: PopularitySettings
) -> np.ndarray:
    """Return pair x resample x measure differences between two rows of `scores` under the null hypothesis.

    The paired test swaps the two scores within artists. The paper's test permutes the pooled scores. All `pairs` use
    the same permutations.
    """
    rng, artist_count = np.random.default_rng(settings.seed), scores.shape[1]
    artists, encoded = np.arange(artist_count), [target.encode_scores(row) for row in scores]

    def draw_permutation() -> np.ndarray:
        if settings.test == "paper":
            return rng.permutation(2 * artist_count)
        swaps = artist_count * rng.integers(2, size=artist_count, dtype=bool)
        return np.concatenate([artists + swaps, artists + artist_count - swaps])

    def compute_differences(samples: np.ndarray, pair: tuple[int, int]) -> np.ndarray:
        codes, z_scores = (np.concatenate(both) for both in zip(encoded[pair[0]], encoded[pair[1]], strict=True))
        measures = target.measure_samples(codes, z_scores, samples)
        return measures[::2] - measures[1::2]

    chunks = []
    for resamples in batched(range(settings.resamples), max(MAX_PERMUTATION_CELLS // artist_count, 1), strict=False):
        samples = np.reshape([draw_permutation() for _ in resamples], (-1, artist_count))
        chunks.append(map_in_threads(partial(compute_differences, samples), pairs))
    return np.concatenate(chunks, axis=1)


def _build_comparison_rows(values: np.ndarray) -> pd.DataFrame:
    """Return one row per cell of the method x measure `values`, with its shortfall from the best method."""
    best = (values * MEASURE_SIGNS).argmax(axis=0)
    rows = [
        (name, METHODS[method], value, METHODS[best[measure]], abs(values[best[measure], measure] - value))
        for measure, name in enumerate(MEASURES)
        for method, value in enumerate(values[:, measure])
    ]
    columns = ["measure", "method", "similarity", "best_method", "shortfall"]
    return pd.DataFrame(rows, columns=columns).assign(low=np.nan, high=np.nan, p_value=np.nan)


def _iter_comparisons(rows: pd.DataFrame) -> Iterator[tuple[int, int, int, int]]:
    """Yield the indices of (row, measure, best method, method) for each row whose method is not the best."""
    for row in rows[rows.method != rows.best_method].itertuples():
        yield row.Index, MEASURES.index(row.measure), METHODS.index(row.best_method), METHODS.index(row.method)


def _apply_bonferroni(rows: pd.DataFrame, settings: PopularitySettings) -> pd.DataFrame:
    """Add `adjusted_p_value`. The best method is selected post hoc, so the paired test corrects for every pair."""
    comparison_count = PAPER_COMPARISON_COUNT if settings.test == "paper" else METHOD_PAIR_COUNT
    return rows.assign(adjusted_p_value=np.minimum(rows.p_value * comparison_count, 1))
