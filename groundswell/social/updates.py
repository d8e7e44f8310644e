"""Incremental updates of the running totals over months of listens, which resume from a stored checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Self

import pandas as pd
import pyarrow as pa
from duckdb import DuckDBPyRelation
from scipy.sparse import csr_array

from groundswell import progress
from groundswell.date_range import DateRange, get_range_before
from groundswell.social.listen_arrays import ListenerIndex
from groundswell.social.network import InfluenceNetworks, get_snapshot_dates
from groundswell.social.similarity import compute_homophily
from groundswell.social.taste import TasteAccumulator

type RangeReader = Callable[[DateRange], DuckDBPyRelation]


@dataclass(frozen=True)
class TotalsCheckpoint:
    day: date  # The date of the next checkpoint: the second-last month, because late listens can change that month.
    resumed_from: date  # The date of `totals`; `date.min` if no checkpoint is usable.
    totals: DuckDBPyRelation

    @classmethod
    def from_rows(cls, stored: DuckDBPyRelation, months: list[DateRange], first_changed_date: date) -> Self:
        """The `stored` checkpoint is discarded if it is later than `first_changed_date` or the new `day`."""
        day = months[-2].start_date if len(months) >= 2 else date.min
        stored_day = stored.max("checkpoint").fetchall()[0][0] or date.max
        if stored_day <= min(first_changed_date, day):
            return cls(day, stored_day, stored)
        return cls(day, date.min, stored.limit(0))

    @property
    def is_stored(self) -> bool:
        """Whether the stored checkpoint is already at `day`."""
        return self.resumed_from == self.day > date.min


@dataclass(frozen=True)
class TotalsUpdate:
    snapshots_from: date
    snapshots: list[pd.DataFrame]  # They replace the stored snapshots from `snapshots_from` on.
    checkpoint_rows: list[pa.Table | pd.DataFrame] | None  # None if the stored checkpoint stays.


def update_networks(
    networks: InfluenceNetworks,
    read_events: RangeReader,
    stored_checkpoint: DuckDBPyRelation,
    *,
    months: list[DateRange],
    first_changed_date: date,
    snapshot_months: int,
) -> TotalsUpdate:
    """Add all influence events to `networks`, with its measures at each snapshot from `first_changed_date` on."""
    checkpoint = TotalsCheckpoint.from_rows(stored_checkpoint, months, first_changed_date)
    networks.restore_edges(checkpoint.totals)
    all_snapshot_dates = get_snapshot_dates([month.start_date for month in months], snapshot_months)
    snapshot_dates = {day for day in all_snapshot_dates if day >= first_changed_date}
    snapshots, checkpoint_rows, added_until = [], [], checkpoint.resumed_from
    for day in sorted(snapshot_dates | {checkpoint.day}):
        if day > added_until:
            networks.add_events(read_events(DateRange(added_until, get_range_before(day).end_date)))
            added_until = day
        if day in snapshot_dates:
            snapshots.append(networks.compute_measures().assign(snapshot=day))
        if day == checkpoint.day and not checkpoint.is_stored:
            checkpoint_rows.append(networks.get_edges().assign(checkpoint=day))
    networks.add_events(read_events(DateRange(added_until)))
    return TotalsUpdate(first_changed_date, snapshots, None if checkpoint.is_stored else checkpoint_rows)


def update_tastes(
    tastes: TasteAccumulator,
    read_listens: RangeReader,
    stored_checkpoint: DuckDBPyRelation,
    *,
    listener_index: ListenerIndex,
    friends: csr_array,
    months: list[DateRange],
    first_changed_date: date,
    snapshot_months: int,
) -> TotalsUpdate:
    """Add all listens to `tastes`, and compute each listener's homophily at each snapshot after the checkpoint."""
    checkpoint = TotalsCheckpoint.from_rows(stored_checkpoint, months, first_changed_date)
    tastes.restore_rows(checkpoint.totals)
    snapshot_dates = get_snapshot_dates([month.start_date for month in months], snapshot_months)
    snapshots, checkpoint_rows = [], []
    remaining_months = [month for month in months if month.start_date >= checkpoint.resumed_from]
    for month in progress.track_items(remaining_months, "Months of taste"):
        if month.start_date == checkpoint.day and not checkpoint.is_stored:
            rows = tastes.to_table()
            checkpoint_rows.append(rows.append_column("checkpoint", pa.repeat(checkpoint.day, len(rows))))
        if month.start_date in snapshot_dates:
            columns = {"listener_id": listener_index.ids, "homophily": compute_homophily(tastes.matrix, friends)}
            snapshots.append(pd.DataFrame(columns).dropna().assign(snapshot=month.start_date))
        tastes.add_listens(read_listens(month))
    return TotalsUpdate(checkpoint.resumed_from, snapshots, None if checkpoint.is_stored else checkpoint_rows)
