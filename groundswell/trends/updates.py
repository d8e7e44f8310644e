"""Brings stored predictions up to date: finds the first changed week, and resumes every service from it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import groupby, product

import numpy as np
import pandas as pd
import pyarrow as pa
import xxhash

from groundswell import progress
from groundswell.trends.backtest import Checkpoint, RollingPredictor, TrainedModel
from groundswell.trends.frames import describe_requirement
from groundswell.trends.model import BlendedModel
from groundswell.trends.results import WeekResults
from groundswell.trends.settings import TrendsSettings
from groundswell.trends.snapshot import ChartHistory
from groundswell.trends.tables import TREND_CHECKPOINTS
from groundswell.trends.tasks import TASKS, Task


def compute_week_digests(histories: list[ChartHistory]) -> pd.DataFrame:
    """One row per service and week, with a hash of all that its predictions can depend on."""
    rows = []
    for panel in (history.panel for history in histories):
        digest, song_count = xxhash.xxh3_64(), 0
        for week, monday in enumerate(panel.mondays.tolist()):
            entries, has_chart = panel.get_week_slice(week), panel.has_chart[week]
            new_songs = slice(song_count, song_count := max(song_count, panel.entry_song[entries].max(initial=-1) + 1))
            names = (*panel.places[has_chart], *panel.artists[panel.song_artist[new_songs]], *panel.tracks[new_songs])
            digest.update("\0".join(names).encode())
            digest.update(panel.first_days[week, has_chart].tobytes())
            for values in (panel.entry_place, panel.entry_song, panel.entry_rank, panel.entry_volume):
                digest.update(values[entries])
            rows.append((panel.service, monday, digest.hexdigest()))
    return pd.DataFrame(rows, columns=["service", "week", "digest"])


def find_first_changed_date(digests: pd.DataFrame, stored_digests: pd.DataFrame) -> date | None:
    """The Monday of the first week that any service gained, lost or changed, or None."""
    current, stored = (
        set(zip(frame.service, pd.to_datetime(frame.week), frame.digest, strict=True))
        for frame in (digests, stored_digests)
    )
    return min((week.date() for _, week, _ in current ^ stored), default=None)


@dataclass
class TaskUpdate:
    """One task's new rows. The lists fill while `iter_scores` is consumed."""

    task: Task
    settings: TrendsSettings
    start_date: date  # A Monday. Predictions are replaced from it.
    track_records: list[pa.Table] = field(default_factory=list)
    reliabilities: list[pa.Table] = field(default_factory=list)
    checkpoint_rows: list[tuple[str, str, int, str, np.ndarray]] = field(default_factory=list)

    @property
    def judged_start_date(self) -> date:
        """Stored outcomes are void from this Monday, as their horizon reaches `start_date`."""
        return self.start_date - timedelta(weeks=self.task.horizon_weeks)

    def merge_track_record(self, stored: pd.DataFrame) -> pd.DataFrame:
        """The task's rows of `backtest_weeks`. A week that was not predicted again keeps its picks, unjudged."""
        kept = stored[(stored.task == self.task.name) & (stored.week < pd.Timestamp(self.start_date))].copy()
        kept[["hit_count", "rule_hit_count"]] = kept[["hit_count", "rule_hit_count"]].astype(float)
        kept.loc[kept.week >= pd.Timestamp(self.judged_start_date), ["hit_count", "rule_hit_count"]] = np.nan
        return _append_tables(kept, self.track_records).drop_duplicates(["service", "week", "place"], keep="last")

    def merge_reliability(self, stored: pd.DataFrame) -> pd.DataFrame:
        """The task's rows of `backtest_reliability`."""
        kept = stored[(stored.task == self.task.name) & (stored.week < pd.Timestamp(self.judged_start_date))]
        return _append_tables(kept, self.reliabilities)

    def get_checkpoints(self) -> pd.DataFrame:
        """The task's rows of `trend_checkpoints`."""
        return pd.DataFrame(self.checkpoint_rows, columns=TREND_CHECKPOINTS.column_names)

    def iter_scores(self, histories: list[ChartHistory], stored_checkpoints: pd.DataFrame) -> Iterator[pa.Table]:
        """The task's score rows, in chunks of one service and about a month."""
        for history in histories:
            scores = self._iter_service_scores(history, stored_checkpoints)
            for _, tables in groupby(scores, lambda table: table["week"][0].as_py().replace(day=1)):
                yield pa.concat_tables(tables)

    def _iter_service_scores(self, history: ChartHistory, stored_checkpoints: pd.DataFrame) -> Iterator[pa.Table]:
        panel, task = history.panel, self.task
        is_own = (stored_checkpoints.task == task.name) & (stored_checkpoints.service == panel.service)
        predictor = RollingPredictor(history, task, self.settings, _parse_checkpoint(stored_checkpoints[is_own]))
        start_week = max((self.start_date - panel.mondays[0].item()).days // 7, 0)
        predictions = predictor.iter_predictions(start_week)
        for prediction in progress.track_items(predictions, task.name, max(panel.week_count - start_week, 1)):
            results = WeekResults(prediction, task, self.settings)
            self.track_records.append(results.build_track_record())
            self.reliabilities.append(results.build_reliability())
            if results.week >= start_week:
                yield results.build_scores()
        self.checkpoint_rows += [(task.name, panel.service, *row) for row in _dump_checkpoint(predictor.checkpoint)]


def list_notes(track_record: pd.DataFrame, histories: list[ChartHistory]) -> list[str]:
    """For each service and task, say that it has no predictions, or whose they are and how they have done."""
    notes, latest_methods = [], track_record.sort_values("week").groupby(["service", "task"]).method.last()
    for panel, task in product((history.panel for history in histories), TASKS.values()):
        method = latest_methods.get((panel.service, task.name))
        if method is None:
            notes.append(f"{panel.service}: {describe_requirement(task)}")
        elif method == "rule":
            notes.append(
                f"{panel.service}: {task.name}_predictions uses the simple rule ({task.rule_description}). "
                "With trends.method = auto, the model takes over once it beats the rule on known outcomes."
            )
        else:
            precisions = compute_precisions(track_record[track_record.service == panel.service])
            if f"{task.name}_precision" in precisions:
                notes.append(
                    f"{panel.service}: in {task.name}_predictions, {precisions[f'{task.name}_precision']:.0%} of each "
                    f"place's ten likeliest came true ({precisions[f'{task.name}_expected_precision']:.0%} predicted); "
                    f"of the rule's, {precisions[f'{task.name}_rule_precision']:.0%}."
                )
    return notes


def compute_precisions(track_record: pd.DataFrame) -> dict[str, float]:
    """For each task, the share of judged picks that came true, the rule's, and the predicted share."""
    columns = {"precision": "hit_count", "rule_precision": "rule_hit_count", "expected_precision": "expected_count"}
    totals = track_record.dropna(subset="hit_count").groupby("task")[[*columns.values(), "pick_count"]].sum()
    return {
        f"{task}_{label}": float(row[column] / row.pick_count)
        for task, row in totals.iterrows()
        for label, column in columns.items()
    }


def _append_tables(frame: pd.DataFrame, tables: list[pa.Table]) -> pd.DataFrame:
    if not tables:
        return frame
    new_rows = pa.concat_tables(tables).to_pandas(date_as_object=False)
    new_rows = new_rows.astype(dict.fromkeys(new_rows.select_dtypes("category"), "str"))
    return pd.concat([frame, new_rows]) if len(frame) else new_rows


def _dump_checkpoint(checkpoint: Checkpoint) -> Iterator[tuple[int, str, np.ndarray]]:
    for week, model in checkpoint.models.items():
        if model and isinstance(model.scorer, BlendedModel):
            yield week, "model", np.append(model.sampling_factor, model.scorer.parameters.astype(float))
        else:
            yield week, "model", np.empty(0)
    for week, histograms in checkpoint.histograms.items():
        yield week, "histograms", histograms.ravel().astype(float)


def _parse_checkpoint(rows: pd.DataFrame) -> Checkpoint:
    checkpoint = Checkpoint()
    for week, kind, numbers in zip(rows.week_index, rows.kind, rows.numbers, strict=True):
        if kind == "histograms":
            checkpoint.histograms[week] = np.asarray(numbers, np.int64).reshape(2, 2, -1)
        elif len(numbers):
            checkpoint.models[week] = TrainedModel(BlendedModel.from_values(numbers[1:]), float(numbers[0]))
        else:
            checkpoint.models[week] = None
    return checkpoint
