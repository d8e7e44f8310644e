"""Evaluates each method, and the caller's own recommenders, on held-out data beside the popularity rule."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from groundswell.errors import InsufficientDataError, UserError
from groundswell.parallel import map_in_threads
from groundswell.recommend import metrics
from groundswell.recommend.dataset import Site
from groundswell.recommend.recommender import RANKERS, Recommender
from groundswell.recommend.settings import RecommendSettings
from groundswell.recommend.splits import split_site

_MIN_TEST_MEMBERS, _MAX_TEST_MEMBERS = 20, 5000
_Z_95 = 1.96

# Called with the training rows of `Site.to_frame` and the members to score. Returns rows of member, song and score.
type CustomRecommender = Callable[[pd.DataFrame, list[str]], pd.DataFrame]


def evaluate(
    site: Site,
    settings: RecommendSettings | None = None,
    *,
    recommenders: Mapping[str, CustomRecommender] | None = None,
    cutoff: pd.Timestamp | str | None = None,
) -> pd.DataFrame:
    """Return the rows of `recommendation_evaluation`, from at most 5,000 members who like a test song.

    There is one row per method, and one per entry of `recommenders`. `cutoff` overrides the time of the split.
    Raises `InsufficientDataError` with fewer than 20 such members.
    """
    settings, recommenders = settings or RecommendSettings(), recommenders or {}
    if reserved_names := set(recommenders) & set(RANKERS):
        raise UserError(f"`recommenders` uses the built-in names {sorted(reserved_names)}. Choose others.")
    train, test, split = split_site(site, settings.test_share, cutoff=cutoff, seed=settings.seed)
    relevant = test.loc[test.is_liked, ["member", "song"]]
    relevant_counts = relevant.groupby("member").size()
    if len(relevant_counts) < _MIN_TEST_MEMBERS:
        raise InsufficientDataError(
            f"Recommendations were not evaluated: {len(relevant_counts)} members like a held-out song, and "
            f"{_MIN_TEST_MEMBERS} are needed. Import more ratings, feedback or listens."
        )
    sample = np.random.default_rng(settings.seed).permutation(len(relevant_counts))[:_MAX_TEST_MEMBERS]
    relevant_counts = relevant_counts.iloc[np.sort(sample)]
    members, test_ratings = relevant_counts.index.tolist(), test[test.rating.notna()]
    relevant = relevant[relevant.member.isin(members)]

    lists, rmse = dict.fromkeys(RANKERS, pd.DataFrame()), {}

    def evaluate_method(method: str) -> None:
        model = Recommender.fit(train, settings.model_copy(update={"method": method, "count": metrics.EVALUATION_K}))
        lists[method] = model.recommend_all(members)
        rmse[method] = np.sqrt(((test_ratings.rating - model.predict_ratings(test_ratings)) ** 2).mean())

    with threadpool_limits(1):  # The limit is process-wide, so the first fit to end must not lift it for the others.
        map_in_threads(evaluate_method, RANKERS)
    for name, recommender in recommenders.items():
        lists[name] = _rank_custom_scores(name, recommender(train.to_frame(), list(members)), train.to_frame())

    is_hit = {name: _mark_hits(rows, relevant, relevant_counts.index) for name, rows in lists.items()}
    ndcg = pd.DataFrame({name: metrics.compute_ndcg(hits, relevant_counts.to_numpy()) for name, hits in is_hit.items()})
    gain = ndcg.sub(ndcg["popularity"], axis=0)
    scores = pd.DataFrame(
        {
            "is_default": ndcg.columns == settings.method,
            "split": split,
            "member_count": len(members),
            "ndcg": ndcg.mean(),
            "ndcg_error": ndcg.sem(),
            "recall": {name: (hits.sum(axis=1) / relevant_counts).mean() for name, hits in is_hit.items()},
            "coverage": {name: rows.song.nunique() / len(site.songs) for name, rows in lists.items()},
            "rmse": rmse,
            "popularity_ndcg": ndcg["popularity"].mean(),
            "gain_over_rule": gain.mean(),
            "gain_over_rule_low": gain.mean() - _Z_95 * gain.sem(),
            "gain_over_rule_high": gain.mean() + _Z_95 * gain.sem(),
        },
        index=ndcg.columns,
    )
    return scores.round(5).reset_index(names="method")


def _rank_custom_scores(name: str, scores: pd.DataFrame, train: pd.DataFrame) -> pd.DataFrame:
    """Return each member's top songs by score with their ranks, without the songs that the member has in `train`."""
    if missing_columns := {"member", "song", "score"} - set(getattr(scores, "columns", ())):
        raise UserError(f"The recommender {name!r} must return a DataFrame with the columns {sorted(missing_columns)}.")
    scores = scores[["member", "song", "score"]].astype({"member": "str", "song": "str"})
    unseen = scores.merge(train[["member", "song"]], how="left_anti")
    unseen = unseen.sort_values(["score", "song"], ascending=[False, True]).drop_duplicates(["member", "song"])
    top_songs = unseen.groupby("member").head(metrics.EVALUATION_K)
    return top_songs.assign(rank=top_songs.groupby("member").cumcount() + 1)


def _mark_hits(lists: pd.DataFrame, relevant: pd.DataFrame, members: pd.Index) -> np.ndarray:
    """Return a (members, ranks) mask of the entries of `lists` that are in `relevant`."""
    hits = lists[lists.member.isin(members)].merge(relevant, on=["member", "song"])
    is_hit = np.zeros((len(members), metrics.EVALUATION_K), bool)
    is_hit[members.get_indexer(hits.member), hits["rank"] - 1] = True
    return is_hit
