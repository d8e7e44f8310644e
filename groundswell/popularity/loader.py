"""Loads rows of metric observations into series, and cuts panels from them."""

from collections.abc import Iterator
from datetime import date, timedelta

import duckdb
import numpy as np
import pandas as pd
import xxhash
from duckdb import DuckDBPyConnection

from groundswell.date_range import ALL_DATES, DateRange, get_month_range
from groundswell.errors import InsufficientDataError, UserError
from groundswell.parallel import map_in_threads
from groundswell.popularity.cleaning import COUNT, COUNTER, LEVEL, MAX_MONTH_DAYS, MISSING
from groundswell.popularity.panel import Panel
from groundswell.popularity.series import MetricSeries, derive_series, find_held_amounts
from groundswell.popularity.settings import DEFAULT_SETTINGS, PopularitySettings

MAX_PANEL_CELLS = 4_000_000  # Bounds a panel's memory use, independent of the length of the history.
COVERAGE_REFERENCE_DATES = 56
_KIND_CODES = {"level": LEVEL, "counter": COUNTER, "daily": COUNT}
_VALID_VALUE_SQL = "value >= 0 AND isfinite(value)"
_DAY_SQL = "(date - DATE '1970-01-01')"
_NEVER = np.iinfo(np.int64).max


class MetricLoader:
    """The series of a connection's `metrics` and `artist_accounts` tables. Day numbers count from 1970-01-01.

    NULL, negative and non-finite values count as missed. Raises `InsufficientDataError` if no valid value remains.
    """

    def __init__(self, db: DuckDBPyConnection, settings: PopularitySettings = DEFAULT_SETTINGS) -> None:
        self.settings = settings
        ranges = db.sql(
            f"""SELECT artist, metric, min({_DAY_SQL})::BIGINT AS start_day, max({_DAY_SQL})::BIGINT AS end_day,
                count(*) FILTER ({_VALID_VALUE_SQL}) AS value_count, count(period) AS period_count
            FROM metrics GROUP BY ALL ORDER BY metric, artist"""
        ).df()
        ranges = ranges[~ranges.metric.isin([name for name, kind in settings.kinds.items() if kind == "ignored"])]
        if not ranges.value_count.any():
            raise InsufficientDataError(
                "No metric has an observation that can be scored. Import or crawl some values of 0 or more."
            )
        artist_index, artists = pd.factorize(ranges.artist, sort=True)
        metric_index, metrics = pd.factorize(ranges.metric, sort=True)
        self.artists, self.metrics = artists.to_numpy(object), metrics.to_numpy(object)
        self.account_since = np.full((len(metrics), len(artists)), _NEVER)
        self.account_since[metric_index, artist_index] = ranges.start_day
        self.artist_counts = np.bincount(metric_index[ranges.value_count > 0], minlength=len(metrics))
        for service, accounts in db.sql("SELECT service, artist FROM artist_accounts").df().groupby("service"):
            on_service = [get_platform(metric) == service for metric in self.metrics]
            self.account_since[np.ix_(on_service, artists.isin(accounts.artist))] = -_NEVER
        ranges = ranges.assign(artist_index=artist_index, metric_index=metric_index)
        self.series, has_observation = self._load_series(db, ranges)
        default_periods = [_infer_default_period(rows) for _, rows in ranges.groupby("metric_index")]

        def derive_metric(index: int) -> np.ndarray:
            options = settings.window_days, settings.carry_days, settings.drop_glitches
            return derive_series(self.series[index], default_periods[index], *options)

        self.first_known_days = np.stack(map_in_threads(derive_metric, range(len(metrics))))
        artist_counts = has_observation.sum(axis=1)
        observed_days = np.flatnonzero(artist_counts) + ranges.start_day.min()
        self.latest_day = int(observed_days[_find_last_covered_index(artist_counts[artist_counts > 0])])
        self.last_observed_date = to_date(observed_days[-1])
        self.date_range = DateRange(to_date(observed_days[0]), to_date(self.latest_day))

    @classmethod
    def from_frame(
        cls,
        metrics: pd.DataFrame,
        accounts: pd.DataFrame | None = None,
        settings: PopularitySettings = DEFAULT_SETTINGS,
    ) -> MetricLoader:
        """Create a loader from frames of (date, artist, metric, value, optional period) and of (artist, service)."""
        if missing_columns := [name for name in ("date", "artist", "metric", "value") if name not in metrics]:
            raise UserError(f"The frame `metrics` lacks the columns {', '.join(missing_columns)}.")
        with duckdb.connect() as db:
            period = "period" if "period" in metrics else "NULL"
            db.from_df(metrics).select(
                "date::DATE AS date, artist::VARCHAR AS artist, metric::VARCHAR AS metric, value::DOUBLE AS value, "
                f"{period}::VARCHAR AS period"
            ).create("metrics")
            no_accounts = pd.DataFrame(columns=["artist", "service"])
            db.register("artist_accounts", no_accounts if accounts is None else accounts)
            return cls(db, settings)

    def get_latest_range(self, day_count: int) -> DateRange:
        """Return the last `day_count` days up to the latest day, clipped to the earliest observation."""
        end_date = self.date_range.end_date
        return DateRange(max(end_date - timedelta(day_count - 1), self.date_range.start_date), end_date)

    def get_warnings(self) -> list[str]:
        """Return messages about observations and settings that do not affect the scores as a user would expect."""
        warnings, settings = [], self.settings
        if len(self.artists) == 1:
            warnings.append("gap0 is relative to the day's best artist, so one artist alone scores 100 on it.")
        if self.last_observed_date > self.date_range.end_date:
            warnings.append(
                f"Scores end on {self.date_range.end_date}, because the observations after it, up to "
                f"{self.last_observed_date}, cover too few artists."
            )
        if len(unscored := self.metrics[self.first_known_days.min(axis=1) > self.latest_day]):
            warnings.append(
                f"Not scored until they have {settings.window_days} days of observations: {', '.join(unscored)}."
            )
        warnings += [
            f"{metric} exceeds {settings.get_index_ceiling(metric):,.0f}, above which popularity_index does not rise. "
            "Raise it in popularity.index_ceilings."
            for metric, series in zip(self.metrics, self.series, strict=True)
            if (series.amounts > settings.get_index_ceiling(metric)).any()
        ]
        configured = {name for name, kind in settings.kinds.items() if kind != "ignored"}
        if unobserved := sorted(configured - set(self.metrics)):
            warnings.append(f"popularity.kinds names metrics that have no observations: {', '.join(unobserved)}.")
        return warnings

    def compute_month_digests(self) -> pd.DataFrame:
        """Return (date, digest) per month: a hash of its panel, which changes whenever the month's scores can."""
        names = "\0".join([*self.metrics, *self.artists]).encode()

        def hash_month(month: pd.Period) -> tuple[date, str]:
            month_range = get_month_range(str(month))
            panel = self.load_panel(month_range)
            digest = xxhash.xxh3_128(names)
            for array in (panel.amounts, panel.held_amounts, panel.is_observed, panel.has_account, panel.is_scored):
                digest.update(array.data)
            return month_range.start_date, digest.hexdigest()

        months = pd.period_range(self.date_range.start_date, self.date_range.end_date, freq="M")
        return pd.DataFrame(map_in_threads(hash_month, months), columns=["date", "digest"])

    def iter_panels(self, date_range: DateRange = ALL_DATES) -> Iterator[Panel]:
        return map(self.load_panel, self.split_date_range(date_range))

    def split_date_range(self, date_range: DateRange, min_chunks: int = 1) -> list[DateRange]:
        """Split the observed part of `date_range` into chunks that fit `MAX_PANEL_CELLS`.

        Aims for at least `min_chunks` chunks, but only the last one may be shorter than 60 days.
        """
        start_day = to_day_number(max(date_range.start_date, self.date_range.start_date))
        end_day = min(to_day_number(date_range.end_date), self.latest_day)
        chunk_days = max(min(MAX_PANEL_CELLS // self.account_since.size, (end_day - start_day) // min_chunks + 1), 60)
        return [
            DateRange(to_date(day), to_date(min(day + chunk_days - 1, end_day)))
            for day in range(start_day, end_day + 1, chunk_days)
        ]

    def load_panel(self, date_range: DateRange) -> Panel:
        """Return the panel of exactly the days of `date_range`."""
        days = np.arange(to_day_number(date_range.start_date), to_day_number(date_range.end_date) + 1)
        has_account = days[:, None, None] >= self.account_since
        amounts, held_amounts = np.empty(has_account.shape), np.empty(has_account.shape)
        states = np.empty(has_account.shape, np.int8)
        for index, series in enumerate(self.series):
            states[:, index] = series.gather_days(series.states, days, MISSING)
            known = series.gather_days(series.amounts, days)
            known[days > self.latest_day] = np.nan
            is_known = ~np.isnan(known)
            amounts[:, index] = np.where(is_known.any(axis=1, keepdims=True) & ~has_account[:, index], 0, known)
            held = find_held_amounts(series, min(days[0], self.latest_day), self.latest_day)
            if self.first_known_days[index].min() <= self.latest_day:
                held[self.account_since[index] > self.latest_day] = 0
            for row in range(len(days)):
                np.copyto(held, known[row], where=is_known[row])
                held_amounts[row, index] = held
        is_scored = (days[:, None] >= self.first_known_days.min(axis=0)) & (days[:, None] <= self.latest_day)
        arrays = states, amounts, held_amounts, has_account, is_scored
        return Panel(days.astype("datetime64[D]"), self.metrics, self.artists, *arrays, self.settings)

    def _load_series(self, db: DuckDBPyConnection, ranges: pd.DataFrame) -> tuple[list[MetricSeries], np.ndarray]:
        """Return each metric's series with only `values` and stated `periods` set, and day x artist observed flags."""
        shape, positions = self.account_since.shape, (ranges.metric_index, ranges.artist_index)
        # A segment is padded by a month at each end, for the first count's period and the last amount's carry.
        start_days, lengths = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        start_days[positions] = ranges.start_day - MAX_MONTH_DAYS
        lengths[positions] = ranges.end_day - ranges.start_day + 1 + 2 * MAX_MONTH_DAYS + self.settings.carry_days
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        origins = (offsets[:-1].reshape(shape) - start_days)[positions]
        values, periods = np.full(offsets[-1], np.nan), np.zeros(offsets[-1], np.int8)
        first_day = ranges.start_day.min()
        has_observation = np.zeros((ranges.end_day.max() - first_day + 1, shape[1]), bool)
        db.register("series_origins", ranges[["artist", "metric", "artist_index"]].assign(origin=origins))
        cells = db.sql(
            f"""SELECT origin + {_DAY_SQL} AS cell,
                ({_DAY_SQL} - {first_day})::BIGINT * {shape[1]} + artist_index AS flag,
                value, CASE period WHEN 'day' THEN 1 WHEN 'week' THEN 7 WHEN 'month' THEN day(last_day(date)) ELSE 0
                END::TINYINT AS period_days
            FROM metrics JOIN series_origins USING (artist, metric) WHERE {_VALID_VALUE_SQL}"""
        )
        for batch in cells.to_arrow_reader():
            cell = batch["cell"].to_numpy()
            values[cell], periods[cell] = batch["value"].to_numpy(), batch["period_days"].to_numpy()
            has_observation.ravel()[batch["flag"].to_numpy()] = True
        db.unregister("series_origins")
        all_series = []
        for index, (metric, rows) in enumerate(ranges.groupby("metric")):
            metric_offsets = offsets[index * shape[1] : (index + 1) * shape[1] + 1]
            segment, size = slice(metric_offsets[0], metric_offsets[-1]), metric_offsets[-1] - metric_offsets[0]
            is_snapshot = rows.start_day.min() == rows.end_day.max()
            kind = self.settings.get_kind(metric, has_period=rows.period_count.any(), is_snapshot=is_snapshot)
            arrays = values[segment], np.zeros(size, np.int8), periods[segment], *np.full((2, size), np.nan)
            all_series.append(
                MetricSeries(_KIND_CODES[kind], metric_offsets - segment.start, start_days[index], *arrays)
            )
        return all_series, has_observation


def get_platform(metric: str) -> str:
    """Return the prefix of a metric name, such as `lastfm` for `lastfm_plays`."""
    return metric.partition("_")[0]


def to_day_number(day: date) -> int:
    return (day - date(1970, 1, 1)).days


def to_date(day_number: int) -> date:
    return date(1970, 1, 1) + timedelta(int(day_number))


def _infer_default_period(ranges: pd.DataFrame) -> int:
    """Return the period for a series with one observation, from the mean gaps in its metric's other series."""
    ranges = ranges[ranges.value_count > 1]
    gap_days = ((ranges.end_day - ranges.start_day) / (ranges.value_count - 1)).median()
    if gap_days >= 27:
        return 30
    return 7 if gap_days >= 6 else 1


def _find_last_covered_index(artist_counts: np.ndarray) -> int:
    """Return the index of the last observed date with over a third of the median artist count of the dates before it.

    One artist alone covers a date only where that median is one.
    """
    for index in range(len(artist_counts) - 1, 0, -1):
        earlier_counts = np.sort(artist_counts[max(index - COVERAGE_REFERENCE_DATES, 0) : index])
        median = earlier_counts[len(earlier_counts) // 2]
        if 3 * artist_counts[index] > median and artist_counts[index] >= min(median, 2):
            return index
    return 0
