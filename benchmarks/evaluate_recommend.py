"""`make evaluate ARGS=recommend` prints the quality figures of docs/recommend.md.

The scoring here shares no code with the product's own evaluation.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from groundswell import recommend

METHODS = ("blend", "popularity")
GENRE_TAG_COUNT = 100


def split_lastfm(data_root: Path, seed: int) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """A random 80% of the play counts, the other 20%, and the friendships as follows."""
    plays = pd.read_csv(data_root / "lastfm-2k/feedback.csv.gz")
    friends = pd.read_csv(data_root / "lastfm-2k/friends.csv.gz").to_numpy()
    follows = pd.DataFrame(np.vstack([friends, friends[:, ::-1]]), columns=["source", "target"]).drop_duplicates()
    test = plays.sample(frac=0.2, random_state=seed)
    return plays.drop(test.index), test, follows.assign(kind="follow")


def compute_ndcg_at_ten(recommendations: pd.DataFrame, test: pd.DataFrame) -> float:
    hits = recommendations.query("rank <= 10").merge(test[["member", "song"]])
    gains, relevant_counts = (1 / np.log2(hits["rank"] + 1)).groupby(hits.member).sum(), test.groupby("member").size()
    ideal = np.cumsum(1 / np.log2(np.arange(2, 12)))[relevant_counts.clip(upper=10) - 1]
    return float((gains.reindex(relevant_counts.index, fill_value=0) / ideal).mean())


def generate_folds(data_root: Path, name: str, seed: int) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    ratings = pd.read_csv(
        data_root / name / "ratings.csv.gz", usecols=["member", "song", "rating"], dtype={"song": str}
    )
    ratings = ratings.drop_duplicates(["member", "song"], keep="last").sample(frac=1, random_state=seed)
    for fold in range(5):
        yield ratings.drop(ratings.index[fold::5]), ratings[fold::5]


def compute_five_fold_rmse(data_root: Path, name: str, seed: int) -> float:
    errors = [
        recommend.predict_ratings(train, test) - test.rating for train, test in generate_folds(data_root, name, seed)
    ]
    return float(np.mean([np.sqrt(np.mean(error**2)) for error in errors]))


def split_listens_by_time(data_root: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The first four fifths of lastfm-1k's listens, and the (member, song) pairs of the rest."""
    listens = pd.read_csv(data_root / "lastfm-1k/listens.csv.gz", parse_dates=["listened_at"], dtype={"listener": str})
    is_train = listens.listened_at <= listens.listened_at.quantile(0.8)
    return listens[is_train], pd.DataFrame(
        {"member": listens.listener, "song": listens.artist + " - " + listens.track}
    )[~is_train]


def build_proxy_audio(data_root: Path) -> dict[str, pd.DataFrame]:
    """Return a recording of each of lastfm-2k's tagged artists, played or not, and its ten nearest by tags.

    No test data has both audio and listeners, so the cosine similarity of tags replaces that of audio. Only the
    commonest tags count: a member's own rare tags would reveal the artists that the member tagged later.
    """
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.neighbors import NearestNeighbors

    tags = pd.read_csv(data_root / "lastfm-2k/tags.csv.gz", keep_default_na=False)
    tags = tags[tags.tag.isin(tags.tag.value_counts().index[:GENRE_TAG_COUNT])]
    (rows, names), (columns, _) = pd.factorize(tags.artist), pd.factorize(tags.tag)
    vectors = TfidfTransformer().fit_transform(csr_array((tags.weight, (rows, columns))))
    nearest = NearestNeighbors(n_neighbors=10, metric="cosine").fit(vectors).kneighbors(return_distance=False)
    sources, positions = np.indices(nearest.shape).reshape(2, -1)
    similar = pd.DataFrame({"path": names[sources], "rank": positions + 1, "neighbor_path": names[nearest.ravel()]})
    return {"audio_files": pd.DataFrame({"path": names, "title": names}), "similar_tracks": similar}


def print_new_song_evaluation(data_root: Path) -> None:
    """Compare `new_song_slots` on a validation split of the first four fifths of lastfm-2k's dated tagging events."""
    events = pd.read_csv(data_root / "lastfm-2k/listens.csv.gz", parse_dates=["listened_at"], keep_default_na=False)
    events = events.rename(columns={"listener": "member", "artist": "song", "listened_at": "occurred_at"})
    events = events.sort_values("occurred_at", kind="stable").drop_duplicates(["member", "song"])
    events = events[events.occurred_at <= events.occurred_at.quantile(0.8)]
    train = events[events.occurred_at <= events.occurred_at.quantile(0.8)]
    relevant = events.drop(train.index).query("member in @train.member")[["member", "song"]]
    site = recommend.site_from_frames(feedback=train, **build_proxy_audio(data_root))
    for slot_count in (0, 1):
        model = recommend.Recommender.fit(site, recommend.RecommendSettings(new_song_slots=slot_count))
        lists = model.recommend_all(relevant.member.unique())
        last = lists[lists["rank"] == 10]
        print(
            f"lastfm-2k validation, new_song_slots={slot_count}: NDCG@10 {compute_ndcg_at_ten(lists, relevant):.4f}; "
            f"rank 10 is relevant in {len(last.merge(relevant))} of {len(last)} lists, "
            f"and unplayed in {(~last.song.isin(train.song)).sum()}"
        )


def print_liked_song_evaluation(listens: pd.DataFrame) -> None:
    """Send each member's first song of the last fifth of `listens` as a like, and score the list on the later ones."""
    is_train = listens.listened_at <= listens.listened_at.quantile(0.8)
    pairs = pd.DataFrame({"member": listens.listener, "song": listens.artist + " - " + listens.track})
    validation = pairs.assign(at=listens.listened_at)[~is_train].sort_values("at", kind="stable")
    model = recommend.Recommender.fit(recommend.site_from_frames(listens=listens[is_train]))
    validation = validation[validation.song.isin(pairs.song[is_train])]
    likes = validation.groupby("member").head(1)
    later = validation.drop(likes.index)
    likes = likes[likes.member.isin(later.member)]
    for name, relevant in (("next ten", later.groupby("member").head(10)), ("all later", later)):
        for parameter in ("exclude_songs", "liked_songs"):
            items = [
                item | {"member": member}
                for member, song in zip(likes.member, likes.song, strict=True)
                for item in model.recommend(member, **{parameter: [song]}).items
            ]
            ndcg = compute_ndcg_at_ten(pd.DataFrame(items), relevant)
            print(f"lastfm-1k validation, first song in {parameter}, against the {name} songs: NDCG@10 {ndcg:.4f}")


def print_evaluation() -> None:
    data_root = Path(os.environ["GROUNDSWELL_TEST_DATA"])
    train, test = split_listens_by_time(data_root)
    print_new_song_evaluation(data_root)
    print_liked_song_evaluation(train)
    site = recommend.site_from_frames(listens=train)
    for method in METHODS:
        model = recommend.Recommender.fit(site, recommend.RecommendSettings(method=method))
        ndcg = compute_ndcg_at_ten(model.recommend_all(test.member.unique()), test)
        print(f"lastfm-1k by time, {test.member.nunique()} members, {method}: NDCG@10 {ndcg:.4f}", flush=True)
    for seed in range(3):
        train, test, follows = split_lastfm(data_root, seed)
        site = recommend.site_from_frames(feedback=train, connections=follows)
        for method in METHODS:
            lists = recommend.Recommender.fit(site, recommend.RecommendSettings(method=method)).recommend_all()
            print(f"lastfm-2k, split {seed}, {method}: NDCG@10 {compute_ndcg_at_ten(lists, test):.4f}", flush=True)
        for name in ("amazon-music", "filmtrust"):
            print(f"{name}, split {seed}: five-fold RMSE {compute_five_fold_rmse(data_root, name, seed):.4f}")
