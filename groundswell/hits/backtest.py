"""Trains and evaluates every model on `hit_examples`, by a rolling backtest or the hit-song paper's random splits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from groundswell import progress
from groundswell.errors import InsufficientDataError, UserError
from groundswell.hits import metrics
from groundswell.hits.feature_sets import BASELINE, GROUNDSWELL_FEATURE_SETS, PAPER_FEATURE_SETS, RULE_FEATURES
from groundswell.hits.model_runner import Fold, ModelSpec, fit_and_predict
from groundswell.hits.outcomes import has_enough_examples, hide_outcomes_from
from groundswell.hits.registry import select_default_model
from groundswell.hits.settings import HitsSettings
from groundswell.hits.tables import HIT_EVALUATION, HIT_EXAMPLES, MODEL_METRIC_COLUMNS, PARTIAL_OUTCOMES
from groundswell.parallel import THREAD_COUNT

_MIN_TRAINING_SHARE = 0.3
_MIN_SONGS_FOR_PROCESSES = 6000


@dataclass(frozen=True)
class BacktestResult:
    """Rows of `hit_evaluation`, `hit_calibration` and `trained_models`."""

    evaluation: pd.DataFrame
    calibration: pd.DataFrame
    models: pd.DataFrame


def run_backtest(examples: pd.DataFrame, settings: HitsSettings) -> BacktestResult:
    """Evaluate each model on songs later than its training labels, then train each again on all `examples`.

    `examples` is in time order. Its rows without an `outcome` only calibrate the probabilities.
    """
    examples = _cast_outcomes(examples)
    folds, specs = _build_rolling_folds(examples, settings), _list_model_specs(examples)
    specs = [spec for spec in specs if settings.with_ensemble or spec.model != "ensemble"]
    examples, open_songs = examples.dropna(subset="outcome"), examples[examples["outcome"].isna()]
    predictions, models = _predict_folds([*folds, Fold(examples, examples.head(0), open_songs)], specs, settings)
    period_starts = [*(fold.test["as_of"].min() for fold in folds), examples["as_of"].max() + pd.Timedelta(seconds=1)]
    models = models.assign(
        protocol="rolling",
        used_from=pd.Series(period_starts)[models["period"]].array,
        is_final=models["period"] == len(folds),
    )
    evaluation, calibration = pd.DataFrame(columns=HIT_EVALUATION.column_names), pd.DataFrame()
    if predictions["is_hit"].any():
        evaluation = metrics.evaluate_rolling(predictions, settings).assign(protocol="rolling")
        calibration = metrics.compute_calibration(predictions)
    if settings.protocol == "paper":
        paper_evaluation, paper_models = run_paper_experiment(examples, settings)
        evaluation = pd.concat([evaluation, paper_evaluation]) if len(evaluation) else paper_evaluation
        models = pd.concat([models, paper_models], ignore_index=True)
    (feature_set, model), selection_reason = select_default_model(evaluation)
    is_selected = (
        (models["protocol"] == "rolling") & (models["feature_set"] == feature_set) & (models["model"] == model)
    )
    models = models.assign(
        is_selected=is_selected, selection_reason=pd.Series(selection_reason, models.index).where(is_selected)
    )
    keys = ["protocol", "feature_set", "model"]
    scores = evaluation.reindex(columns=[*keys, *(column.name for column in MODEL_METRIC_COLUMNS)])
    return BacktestResult(
        evaluation, calibration, models.merge(scores.astype(dict.fromkeys(keys, "str")), how="left", on=keys)
    )


def compare_models(
    examples: pd.DataFrame,
    settings: HitsSettings | None = None,
    *,
    estimators: Mapping[str, Any] | None = None,
    extra_features: Sequence[str] = (),
    with_ensemble: bool = False,
) -> pd.DataFrame:
    """Return the rolling backtest's rows of `hit_evaluation` for ours, the rules and the caller's models, best first.

    `examples` is the output of `build_examples`, or the view `hit_examples`. `extra_features` names columns that the
    caller added; ours is then evaluated with and without them. `estimators` are unfitted scikit-learn classifiers or
    regressors by name, and get all features.
    """
    settings, estimators = settings or HitsSettings(), estimators or {}
    examples = _cast_outcomes(examples).sort_values(["as_of", "artist", "track"], ignore_index=True)
    if invalid_names := {name for name in extra_features if name not in examples or name in HIT_EXAMPLES.column_names}:
        raise UserError(
            f"`extra_features` must name columns that you added to `examples`, not {sorted(invalid_names)}."
        )
    if reserved_names := set(estimators) & {"groundswell", "ensemble", "regression", *RULE_FEATURES}:
        raise UserError(f"`estimators` uses the built-in names {sorted(reserved_names)}. Choose others.")
    if not (folds := _build_rolling_folds(examples, settings)):
        raise InsufficientDataError(
            f"No rolling split of these {len(examples):,} songs leaves enough hits to train on. "
            "Lower `first_listens` or `horizon_days`, or raise `top_share`."
        )
    specs = [spec for spec in _list_model_specs(examples) if with_ensemble or spec.model != "ensemble"]
    ours = next(spec for spec in reversed(specs) if spec.model == "groundswell")
    if extra_features:
        specs.append(ours := ModelSpec("custom", ours.model, [*ours.features, *extra_features]))
    specs += [ModelSpec(ours.feature_set, name, ours.features, estimator) for name, estimator in estimators.items()]
    predictions, _ = _predict_folds(folds, specs, settings)
    if not predictions["is_hit"].any():
        raise InsufficientDataError("No test song is a hit. Raise `top_share`, or lower `hit_listens`.")
    evaluation = metrics.evaluate_rolling(predictions, settings).assign(protocol="rolling")
    return evaluation.sort_values("average_precision", ascending=False, ignore_index=True)[HIT_EVALUATION.column_names]


def generate_rolling_folds(
    examples: pd.DataFrame, settings: HitsSettings
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield (train, test) for each period. Every training label matured before the period's first test song.

    Yields nothing if no split leaves enough training hits.
    """
    examples = examples.dropna(subset="outcome")
    for share in np.arange(_MIN_TRAINING_SHARE, 0.95, 0.05):
        test_pool = examples[examples["as_of"] > examples["matured_at"].quantile(share, interpolation="lower")]
        if len(test_pool) and has_enough_examples(
            examples[examples["matured_at"] < test_pool["as_of"].min()], settings
        ):
            break
    else:
        return
    period_starts = (
        test_pool["as_of"].quantile(np.arange(settings.folds) / settings.folds, interpolation="lower").unique()
    )
    for _, test in test_pool.groupby(period_starts.searchsorted(test_pool["as_of"], side="right")):
        train = examples[examples["matured_at"] < test["as_of"].min()]
        if has_enough_examples(train, settings):
            yield train, test


def run_paper_experiment(examples: pd.DataFrame, settings: HitsSettings) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return rows of `hit_evaluation` and the models, from repeated random 60/40 splits, with the regression too."""
    permutations = (
        np.random.default_rng([settings.seed, split_index]).permutation(len(examples))
        for split_index in range(settings.splits)
    )
    test_masks = (permutation < metrics.TEST_SHARE * len(examples) for permutation in permutations)
    splits = [
        Fold(examples[~is_test], examples[is_test], examples.head(0))
        for is_test in test_masks
        if has_enough_examples(examples[~is_test], settings)
    ]
    predictions, models = _predict_folds(splits, _list_model_specs(examples, with_regression=True), settings)
    if not predictions["is_hit"].any():
        return pd.DataFrame(), pd.DataFrame()
    evaluation = metrics.evaluate_splits(predictions, settings)
    return evaluation.assign(protocol="paper"), models.assign(protocol="paper", is_final=False)


def compute_feature_correlations(examples: pd.DataFrame) -> pd.DataFrame:
    """Return Pearson's and Spearman's correlation for each ordered pair of the paper's features and the outcome."""
    values = examples[[*PAPER_FEATURE_SETS["combined"], "outcome"]].astype(float)
    pairs = pd.DataFrame({"pearson": values.corr().stack(), "spearman": values.rank().corr().stack()})
    return pairs.reset_index(names=["feature", "other"]).query("feature != other")


def _cast_outcomes(examples: pd.DataFrame) -> pd.DataFrame:
    """Return `examples` with float outcomes, and with missing partial outcomes if it has no such columns."""
    return examples.assign(**examples.reindex(columns=[*PARTIAL_OUTCOMES, "outcome"]).astype(float))


def _build_rolling_folds(examples: pd.DataFrame, settings: HitsSettings) -> list[Fold]:
    folds = []
    for train, test in generate_rolling_folds(examples, settings) if examples["outcome"].notna().any() else ():
        observed = hide_outcomes_from(examples, test["as_of"].min(), settings.horizon_days)
        folds.append(Fold(train, test, observed[observed["outcome"].isna()]))
    return folds


def _list_model_specs(examples: pd.DataFrame, *, with_regression: bool = False) -> list[ModelSpec]:
    """Without friendships, only the feature sets that need none are listed."""
    has_friends = examples["friend_degree"].any()
    paper_sets = list(PAPER_FEATURE_SETS) if has_friends else ["baseline"]
    groundswell_sets = list(GROUNDSWELL_FEATURE_SETS) if has_friends else ["spread"]
    paper_models = ["ensemble", "regression"] if with_regression else ["ensemble"]
    return [
        *(ModelSpec(name, model, PAPER_FEATURE_SETS[name]) for name, model in product(paper_sets, paper_models)),
        *(ModelSpec(name, "groundswell", GROUNDSWELL_FEATURE_SETS[name]) for name in groundswell_sets),
        *(
            ModelSpec("baseline" if feature in BASELINE else "spread", rule, [feature])
            for rule, feature in RULE_FEATURES.items()
        ),
    ]


def _predict_folds(
    folds: list[Fold], specs: list[ModelSpec], settings: HitsSettings
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return one row per model and test song, and one per built-in model and fold. `period` is the fold's index."""
    if not folds:
        return pd.DataFrame(columns=["is_hit"]), pd.DataFrame()
    tasks = list(product(specs, range(len(folds))))
    # Small scikit-learn fits hold the GIL, so only processes run them in parallel, and those take seconds to start.
    use_processes = sum(len(fold.train) for fold in folds) > _MIN_SONGS_FOR_PROCESSES
    results = Parallel(THREAD_COUNT if use_processes else 1, return_as="generator")(
        delayed(fit_and_predict)(spec, folds[period], settings) for spec, period in tasks
    )
    predictions, models = [], []
    for (rows, stored), (_, period) in zip(progress.track_items(results, "Models", len(tasks)), tasks, strict=True):
        predictions.append(rows.assign(period=period))
        if stored:
            models.append(stored | {"period": period})
    return pd.concat(predictions, ignore_index=True), pd.DataFrame(models)
