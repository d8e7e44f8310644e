"""Stored models: their provenance, the choice of the one in force, loading, and scoring with them."""

import json
from typing import Any

import pandas as pd
import xxhash

from groundswell.errors import UserError
from groundswell.hits.ensemble_model import EnsembleModel
from groundswell.hits.feature_sets import RULE_FEATURES, SPEED_RULE
from groundswell.hits.model import HitModel
from groundswell.hits.settings import HitsSettings
from groundswell.parallel import map_in_threads
from groundswell.storage.code_version import compute_code_version

_DEFINING_SETTINGS = ("first_listens", "horizon_days")


def load_model(parameters: str) -> HitModel | EnsembleModel:
    """Parse the `parameters` column of a stored model. It is JSON, so no code runs."""
    values = json.loads(parameters)
    return (EnsembleModel if "members" in values else HitModel).model_validate(values)


def describe_model(
    model: HitModel | EnsembleModel, train: pd.DataFrame, features: list[str], settings: HitsSettings
) -> dict[str, Any]:
    """Return the columns of a stored model that follow from its training songs and settings."""
    row_hashes = pd.util.hash_pandas_object(train[[*features, "outcome"]].astype(float), index=False).to_numpy()
    return {
        "model_version": model.version,
        "trained_until": train["matured_at"].max(),
        "training_songs": len(train),
        "training_hits": (train["outcome"] >= model.hit_threshold).sum(),
        "parameters": model.model_dump_json(),
        "settings": settings.model_dump_json(exclude={"model_version"}),
        "code_version": compute_code_version("groundswell.hits.backtest"),
        "training_digest": xxhash.xxh3_64_hexdigest(row_hashes.tobytes()),
    }


def select_default_model(evaluation: pd.DataFrame) -> tuple[tuple[str, str], str]:
    """Return the (feature set, model) to predict with, and a sentence that says why.

    It is the speed rule, unless the rolling backtest's 95% interval puts ours, or the other rule, ahead of it.
    """
    if evaluation.empty or not (rows := evaluation[evaluation["protocol"] == "rolling"]).shape[0]:
        return SPEED_RULE, "The predictions use the speed rule, as there is no backtest to show a model ahead of it."
    # Of our feature sets, only the largest competes.
    ours = rows[rows["model"] == "groundswell"].sort_values("feature_set").head(1)
    competitors = pd.concat([ours, rows[rows["model"].isin(RULE_FEATURES)]])
    ahead = competitors[competitors["gain_over_speed_low"] > 0].nlargest(1, "average_precision")
    row = (ours if ahead.empty else ahead).iloc[0]
    gain = (
        f"gain in average precision is {row['gain_over_speed']:+.3f} "
        f"(95% interval {row['gain_over_speed_low']:+.3f} to {row['gain_over_speed_high']:+.3f})"
    )
    if ahead.empty:
        return (
            SPEED_RULE,
            f"The predictions use the speed rule, as the backtest cannot show our model ahead: its {gain}.",
        )
    reason = f"The predictions use `{row['model']}`, which the backtest shows ahead of the speed rule: its {gain}."
    return (row["feature_set"], row["model"]), reason


def pin_model(models: pd.DataFrame, stored: pd.DataFrame, settings: HitsSettings) -> pd.DataFrame:
    """Return `models`, in `used_from` order, with the last replaced by the row of `stored` that `settings` pins.

    Raises `UserError` if `stored` is empty, or if its model gives no probability or answers another question.
    """
    pin = f"hits.model_version={settings.model_version!r}"
    if stored.empty:
        raise UserError(f"{pin} is not a stored model. `hit_model_archive` and `hit_models` list them.")
    row = stored.iloc[0]
    if row["model"] == "regression":
        raise UserError(f"{pin} is a regression ensemble, which gives no probability.")
    trained_with = json.loads(row["settings"]) if pd.notna(row["settings"]) else {}
    for name in _DEFINING_SETTINGS:
        if trained_with.get(name, getattr(settings, name)) != getattr(settings, name):
            raise UserError(f"{pin} was trained with hits.{name}={trained_with[name]}, not {getattr(settings, name)}.")
    pinned = stored.head(1).assign(used_from=models["used_from"].iloc[-1], selection_reason=f"It is pinned by {pin}.")
    return pd.concat([models.iloc[:-1], pinned], ignore_index=True)


def predict_hits(songs: pd.DataFrame, models: pd.DataFrame) -> pd.DataFrame:
    """Score each song with the row of `models` (used_from, parameters) in use at its `as_of`.

    Songs before the first model are dropped.
    """
    models = models.sort_values("used_from")
    model_indices = models["used_from"].searchsorted(songs["as_of"], side="right") - 1

    def predict_with_model(model_index: int) -> pd.DataFrame:
        row = models.iloc[model_index]
        predictions = load_model(row["parameters"]).predict(songs[model_indices == model_index])
        intervals = predictions.reindex(columns=["probability_low", "probability_high"])  # An ensemble has none.
        return predictions.assign(model_version=row["model_version"], **intervals)

    return pd.concat(map_in_threads(predict_with_model, range(len(models))))
