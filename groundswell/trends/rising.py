"""Rising artists: those who are growing fast for their size, and are not yet established.

On charts, plays and views, the fastest growth is mostly a release week, which decays. So there the rule ranks the
growing artists by their lowest week relative to their four-week mean; on levels, such as followers, it ranks by growth.
A ridge regression replaces the rule while its earlier picks have beaten the rule's.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from groundswell.places.standard_errors import estimate_autocorrelated_mean
from groundswell.trends.settings import DEFAULT_SETTINGS, TrendsSettings
from groundswell.trends.signals import OUTCOME_WEEKS, SIZE_WEEKS, Signal, format_growth
from groundswell.trends.tables import PICK_COUNT, RISING_ARTISTS, RISING_BACKTEST

PEER_COUNT = 20  # "Of the same size" means this many artists, the nearest by size.
MIN_ARTIST_COUNT, MIN_TRAINING_ROWS = 3, 200
FAST_SHARE = 0.25  # An artist must be in this top share by growth for their size.
RIDGE_PENALTY = 0.02
YEAR_WEEKS = 52
GROWTH, STEADINESS = 0, 3  # Columns of `_Week.features`.


@dataclass(frozen=True)
class _Week:
    """The growing artists who are not established. Features and outcomes are relative to their peers."""

    columns: np.ndarray
    features: np.ndarray
    rule_scores: np.ndarray
    outcomes: np.ndarray  # NaN until known.


class _BacktestRow(NamedTuple):
    picker: str
    week_count: int
    excess_growth: float
    lower_bound: float  # NaN with too few weeks.
    upper_bound: float


def find_rising_artists(
    signals: Iterable[Signal], settings: TrendsSettings = DEFAULT_SETTINGS
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of `rising_artists` and `rising_backtest`. An artist established on any signal is left out."""
    rows: list[tuple[object, ...]] = []
    backtest_rows, established_artists = [], set()
    for signal in signals:
        percentiles = pd.DataFrame(signal.means).where(signal.means > 0).rank(axis=1, method="max", pct=True)
        large_week_counts = (percentiles.to_numpy() > 1 - settings.established_share).cumsum(axis=0)
        year_earlier_counts = np.pad(large_week_counts, ((YEAR_WEEKS, 0), (0, 0)))[:-YEAR_WEEKS]
        is_established = large_week_counts > year_earlier_counts
        established_artists.update(signal.artists[is_established[-1]])
        weeks = {
            week: _build_week(signal, week, is_established[week]) for week in range(SIZE_WEEKS, len(signal.values))
        }
        results = np.full((len(signal.values), 3), np.nan)  # Mean outcomes of the published, rule's and model's picks.
        rankings = list(_iter_scores(weeks, results, settings))
        summary = _summarize_backtest(results[~np.isnan(results[:, 0]), :2])
        is_listed = _should_list_artists(signal, summary)
        for week, method, scores in rankings[-1:]:
            if is_listed and week == len(signal.values) - 1:
                rows += _describe_artists(signal, weeks[week], scores, method, percentiles.iloc[-1].to_numpy())
        backtest_rows += [(signal.name, *row, is_listed) for row in summary]
    artists = pd.DataFrame(rows, columns=RISING_ARTISTS.column_names).sort_values(
        "score", ascending=False, kind="stable"
    )
    artists = artists[~artists.artist.isin(established_artists)].drop_duplicates("artist")
    return artists, pd.DataFrame(backtest_rows, columns=RISING_BACKTEST.column_names)


def _build_week(signal: Signal, week: int, is_established: np.ndarray) -> _Week:
    sizes, log_values = signal.log_sizes, signal.log_values
    is_active = (signal.means[week] > 0) & ~np.isnan(sizes[week - SIZE_WEEKS] + log_values[week])
    columns = np.flatnonzero(is_active) if is_active.sum() >= MIN_ARTIST_COUNT else np.empty(0, int)
    columns = columns[np.argsort(sizes[week, columns], kind="stable")]
    size, recent = sizes[week, columns], log_values[week - SIZE_WEEKS + 1 : week + 1, columns]
    growth = size - sizes[week - SIZE_WEEKS, columns]
    variables = [
        growth,
        recent[-1] - size,
        recent[-1] - recent[-2],
        np.fmin.reduce(recent) - size,
        size - sizes[max(week - OUTCOME_WEEKS, 0), columns],
        np.fmax.reduce(sizes[max(week - YEAR_WEEKS, 0) : week + 1, columns]) - size,
        np.nanmean(sizes[max(week - YEAR_WEEKS // 2, 0) : week + 1, columns], axis=0) - size,
    ]
    if signal.place_counts is not None:
        place_counts = np.log1p(signal.place_counts[[week, week - 1]][:, columns])
        variables += [place_counts[0], place_counts[0] - place_counts[1]]
    later_size = sizes[week + OUTCOME_WEEKS, columns] if week + OUTCOME_WEEKS < len(sizes) else np.nan
    excess = _subtract_peer_means(np.column_stack([*variables, later_size - size]))
    min_excess_growth = max(np.quantile(excess[:, GROWTH], 1 - FAST_SHARE), 0) if len(columns) else 0
    is_eligible = (growth > 0) & (excess[:, GROWTH] >= min_excess_growth) & ~is_established[columns]
    is_eligible &= signal.values[week, columns] > 0
    features = np.column_stack([np.nan_to_num(excess[:, :-1]), np.ones(len(columns))])
    is_level = signal.best_ranks is None and not signal.is_flow
    rule_scores = features[is_eligible, GROWTH if is_level else STEADINESS]
    return _Week(columns[is_eligible], features[is_eligible], rule_scores, excess[is_eligible, -1])


def _subtract_peer_means(values: np.ndarray) -> np.ndarray:
    """Each row less the mean of its `PEER_COUNT` neighbouring rows, skipping NaN."""
    is_known, positions = ~np.isnan(values), np.arange(len(values))
    starts = np.clip(positions - PEER_COUNT // 2, 0, max(len(values) - PEER_COUNT - 1, 0))
    ends = np.minimum(starts + PEER_COUNT + 1, len(values))

    def sum_peers(terms: np.ndarray) -> np.ndarray:
        totals = np.cumulative_sum(terms, axis=0, include_initial=True)
        return totals[ends] - totals[starts] - terms

    counts = sum_peers(is_known.astype(float))
    return values - sum_peers(np.nan_to_num(values)) / np.where(counts > 0, counts, np.nan)


def _iter_scores(
    weeks: dict[int, _Week], results: np.ndarray, settings: TrendsSettings
) -> Iterator[tuple[int, str, np.ndarray]]:
    """Yield each week's method and scores, and fill its row of `results`."""
    gram, row_count = np.zeros((1, 1)), 0
    for week, current in weeks.items():
        if matured := weeks.get(week - OUTCOME_WEEKS):
            examples = np.column_stack([matured.features, matured.outcomes])[~np.isnan(matured.outcomes)]
            gram, row_count = gram + examples.T @ examples, row_count + len(examples)
        if not len(current.columns):
            continue
        scores = [current.rule_scores]
        if row_count >= MIN_TRAINING_ROWS and settings.method != "rule":
            penalty = np.diag(RIDGE_PENALTY * gram.diagonal()[:-1] + 1e-9)
            scores.append(current.features @ np.linalg.solve(gram[:-1, :-1] + penalty, gram[:-1, -1]))
        known = results[: max(week - OUTCOME_WEEKS + 1, 0)]
        uses_model = len(scores) > 1 and (settings.method == "model" or np.nansum(known[:, 2] - known[:, 1]) > 0)
        pick_count = int(np.clip(len(current.columns) // 5, 1, PICK_COUNT))
        for index, values in enumerate([scores[int(uses_model)], *scores]):
            outcomes = current.outcomes[np.argsort(-values, kind="stable")[:pick_count]]
            if not np.isnan(outcomes).all():
                results[week, index] = np.nanmean(outcomes)
        yield week, "model" if uses_model else "rule", scores[int(uses_model)]


def _describe_artists(
    signal: Signal, week: _Week, scores: np.ndarray, method: str, percentiles: np.ndarray
) -> Iterator[tuple[object, ...]]:
    scale = np.sqrt(np.mean(scores**2))
    for index in np.flatnonzero(scores > 0):
        column = week.columns[index]
        start, end = signal.means[[-1 - SIZE_WEEKS, -1], column]
        peer_growth = np.log((end + signal.floor) / (start + signal.floor)) - week.features[index, GROWTH]
        change = f"from 0 to {signal.format_amount(end)} in four weeks"
        if start:
            amounts = f"{signal.format_amount(start)} to {signal.format_amount(end)}"
            change = f"{format_growth(start, end)} in four weeks ({amounts})"
        reasons = [
            f"{signal.label[0].upper()}{signal.label[1:]} {change}",
            f"artists of that size are {format_growth(1, np.exp(peer_growth))}",
        ]
        if signal.best_ranks is not None:
            earlier_rank, rank = signal.best_ranks[[-1 - SIZE_WEEKS, -1], column]
            earlier_text = "" if np.isnan(earlier_rank) else f", from No. {earlier_rank:.0f}"
            reasons.append(f"best rank No. {rank:.0f}{earlier_text}")
        if signal.place_counts is not None and signal.place_counts.max() > 1:
            earlier_count, count = signal.place_counts[[-1 - SIZE_WEEKS, -1], column]
            reasons.append(f"on {count:.0f} {'chart' if count == 1 else 'charts'}, from {earlier_count:.0f}")
        growth = end / start - 1 if start else None
        details = signal.name, signal.last_monday, growth, 100 * percentiles[column], method
        yield signal.artists[column], scores[index] / scale, "; ".join(reasons), *details


def _summarize_backtest(results: np.ndarray) -> list[_BacktestRow]:
    """`results` is week x picker. Outcomes overlap, so the interval allows for autocorrelation."""
    if not len(results):
        return []
    estimate = estimate_autocorrelated_mean(results)
    bounds = np.expm1([estimate.value, estimate.value - estimate.margin, estimate.value + estimate.margin]).T
    pickers = ("published", "rule")
    return [_BacktestRow(picker, len(results), *row) for picker, row in zip(pickers, bounds, strict=True)]


def _should_list_artists(signal: Signal, summary: list[_BacktestRow]) -> bool:
    """Whether to list the signal's artists. A flow needs an interval above 0; others need only not to have lost."""
    if signal.is_flow:
        return bool(summary and summary[0].lower_bound > 0)
    return bool(not summary or summary[0].excess_growth > 0)
