"""Rating prediction beside Surprise's SVD++, and `run recommend` on a large simulated site beside implicit's ALS.

The command also stores the model, similar songs and members, and an evaluation that fits every method again. The peer
only trains and stores the lists, as the library call does.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

import groundswell
from benchmarks.evaluate_recommend import compute_ndcg_at_ten, generate_folds
from benchmarks.harness import Result, get_seed, time_call, time_command, time_process
from groundswell import recommend

SEED = get_seed()
SITE_SIZE, INTERACTION_COUNT, COMMUNITY_COUNT = 100_000, 10_000_000, 200


def write_large_site(directory: Path) -> None:
    """Write train and test plays with skewed activity and popularity, mostly in two communities per member."""
    rng = np.random.default_rng(SEED)
    activity, draw_count = rng.lognormal(0, 0.8, SITE_SIZE), int(INTERACTION_COUNT * 1.4)
    members = rng.choice(SITE_SIZE, draw_count, p=activity / activity.sum())
    own_communities = rng.integers(COMMUNITY_COUNT, size=(SITE_SIZE, 2))[members, rng.integers(2, size=draw_count)]
    communities = np.where(
        rng.random(draw_count) < 0.7, own_communities, (COMMUNITY_COUNT * rng.random(draw_count) ** 3).astype(int)
    )
    songs = communities + COMMUNITY_COUNT * (SITE_SIZE // COMMUNITY_COUNT * rng.random(draw_count) ** 2.5).astype(int)
    pairs = np.sort(members * SITE_SIZE + songs)  # Several times faster than the hash table of `np.unique`.
    pairs = rng.permutation(pairs[np.diff(pairs, prepend=-1) > 0])
    plays = pd.DataFrame(
        {"member": pairs // SITE_SIZE, "song": pairs % SITE_SIZE, "count": rng.geometric(0.3, len(pairs))}
    )
    is_test = (plays.member < 2000) & (rng.random(len(plays)) < 0.2)
    plays[is_test].to_parquet(directory / "test.parquet")
    plays[~is_test].head(INTERACTION_COUNT).assign(kind="play").to_parquet(directory / "train.parquet", index=False)


def store_library_lists(directory: Path) -> None:
    site = recommend.site_from_frames(feedback=pd.read_parquet(directory / "train.parquet"))
    recommend.Recommender.fit(site).recommend_all().to_parquet(directory / "library.parquet")


def store_implicit_lists(directory: Path) -> None:
    """ALS with implicit's default factors and iterations, on log plays, and one batch call for all the lists."""
    from implicit.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    plays = pd.read_parquet(directory / "train.parquet", columns=["member", "song", "count"])
    matrix = csr_matrix(
        (np.log1p(plays["count"]).astype(np.float32), (plays.member, plays.song)), shape=(SITE_SIZE, SITE_SIZE)
    )
    with threadpool_limits(1, "blas"):  # Recommended by implicit's documentation.
        model = AlternatingLeastSquares(alpha=10, random_state=SEED)
        model.fit(matrix, show_progress=False)
    songs, scores = model.recommend(np.arange(SITE_SIZE), matrix)
    members, positions = np.indices(songs.shape).reshape(2, -1)
    lists = pd.DataFrame({"member": members, "rank": positions + 1, "song": songs.ravel(), "score": scores.ravel()})
    lists.to_parquet(directory / "implicit.parquet")


def fit_svdpp(train: pd.DataFrame) -> None:
    import surprise

    reader = surprise.Reader(rating_scale=(train.rating.min(), train.rating.max()))
    surprise.SVDpp(random_state=SEED).fit(surprise.Dataset.load_from_df(train, reader).build_full_trainset())


def run_benchmarks() -> Iterator[Result]:
    for name in ("amazon-music", "filmtrust"):
        train, test = next(generate_folds(Path(os.environ["GROUNDSWELL_TEST_DATA"]), name, seed=SEED))
        timing = time_call(partial(recommend.predict_ratings, train, test), repeats=3)
        yield Result(
            f"Fit ratings, a fold of {name}", timing, "Surprise SVD++", time_call(partial(fit_svdpp, train)), "2x"
        )
    with tempfile.TemporaryDirectory() as directory:
        yield from time_large_site(Path(directory))


def time_large_site(directory: Path) -> Iterator[Result]:
    """Raises `AssertionError` if a side's lists are incomplete, or if our NDCG@10 is below the peer's."""
    script, home = (sys.executable, "-m", "benchmarks.bench_recommend"), directory / "home"
    time_process(*script, "write", directory)
    time_command("import", "feedback", directory / "train.parquet", "--home", home)
    compile_kernels()
    command_timing = time_command("run", "recommend", "--home", home)
    library_timing, peer_timing = (time_process(*script, job, directory) for job in ("library", "implicit"))

    lists = {name: pd.read_parquet(directory / f"{name}.parquet") for name in ("library", "implicit")}
    with groundswell.connect(home) as db:
        lists["command"] = db.sql("SELECT member, rank, song FROM recommendations").df()
    test, ndcg = pd.read_parquet(directory / "test.parquet"), {}
    member_count = pd.read_parquet(directory / "train.parquet", columns=["member"]).member.nunique()
    for name, rows in lists.items():
        assert len(rows) >= 10 * member_count, f"{name} stored {len(rows)} rows for {member_count} members."
        ndcg[name] = compute_ndcg_at_ten(rows.astype({"member": int, "song": int}), test)
    assert min(ndcg["command"], ndcg["library"]) >= ndcg["implicit"], f"Our NDCG@10 is below implicit's: {ndcg}."

    peer_name = f"implicit ALS, training and lists (NDCG@10 {ndcg['implicit']:.3f})"
    task = f"`run recommend`, 100,000 members and songs, 10 million simulated plays (NDCG@10 {ndcg['command']:.3f})"
    yield Result(task, command_timing, peer_name, peer_timing, "2x")
    yield Result("The same as a library call, training and lists only", library_timing, peer_name, peer_timing, "2x")


def compile_kernels() -> None:
    """Fill numba's cache, so that the timed processes do not compile."""
    plays = pd.DataFrame(np.random.default_rng(SEED).integers(200, size=(4000, 2)), columns=["member", "song"])
    recommend.recommend_songs(recommend.site_from_frames(feedback=plays))


if __name__ == "__main__":
    jobs = {"write": write_large_site, "library": store_library_lists, "implicit": store_implicit_lists}
    jobs[sys.argv[1]](Path(sys.argv[2]))
