from collections import Counter

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from groundswell import social
from groundswell.social.influence_kernels import find_pairs, permute_new_listeners

START = pd.Timestamp("2024-01-31")
HOUR = 3600
WINDOWS = (1, 2, 5)
listener_ids = st.integers(0, 24)
offsets_s = st.builds(lambda hours, seconds: hours * HOUR + seconds, st.integers(0, 8), st.sampled_from([-1, 0, 0, 1]))


def count_by_brute_force(listens, friendships):
    friends = {pair for a, b in friendships if a != b for pair in ((a, b), (b, a))}
    first_listens = {}
    for listener, song, second in listens:
        first_listens[listener, song] = min(second, first_listens.get((listener, song), second))
    return Counter(
        (hours, f"p{friend}", f"p{listener}")
        for hours in WINDOWS
        for (listener, song), first in first_listens.items()
        for friend in {
            listener_id
            for listener_id, song_id, time_s in listens
            if song_id == song and 0 < first - time_s < hours * HOUR
        }
        if (friend, listener) in friends
    )


def count_influence(listens, friendships):
    rows = [
        (f"p{listener_id}", "Band", f"s{song_id}", START + pd.Timedelta(seconds=time_s))
        for listener_id, song_id, time_s in listens
    ]
    edges = social.influence_edges(
        pd.DataFrame(rows, columns=["listener", "artist", "track", "listened_at"]),
        pd.DataFrame([(f"p{a}", f"p{b}") for a, b in friendships], columns=["listener", "friend"]),
        WINDOWS,
    )
    return {(hours, influencer, follower): weight for hours, influencer, follower, weight in edges.to_numpy()}


@settings(max_examples=60)
@given(
    st.lists(st.tuples(listener_ids, st.integers(0, 2), offsets_s), min_size=20, max_size=120),
    st.lists(st.tuples(listener_ids, listener_ids), min_size=1, max_size=150),
)
def test_influence_matches_brute_force_with_ties_and_window_boundaries(listens, friendships):
    assert count_influence(listens, friendships) == count_by_brute_force(listens, friendships)


def test_influence_matches_brute_force_with_hubs_and_a_dominant_song():
    rng = np.random.default_rng(0)
    songs = np.where(rng.random(2500) < 0.5, 0, rng.integers(60, size=2500))
    listens = list(zip(rng.integers(150, size=2500), songs, rng.integers(40, size=2500) * HOUR // 2, strict=True))
    friendships = [(a, b) for a in range(150) for b in range(a) if b < 5 or rng.random() < 0.4]
    assert count_influence(listens, friendships) == count_by_brute_force(listens, friendships)


def test_a_song_counts_once_however_often_either_friend_plays_it():
    listens = [(0, 0, 0), (0, 0, 60), (1, 0, HOUR + 60), (1, 0, HOUR + 90), (0, 0, 2 * HOUR)]
    assert count_influence(listens, [(1, 0)]) == {(2, "p0", "p1"): 1, (5, "p0", "p1"): 1}


def index_listens(simulator):
    db = duckdb.connect()
    db.register("listens", pa.concat_tables(simulator.generate_listens()))
    db.register("friends", simulator.generate_friends())
    db.execute("""
        CREATE TABLE names AS SELECT listener, 3 * row_number() OVER (ORDER BY hash(listener)) AS listener_id
        FROM (SELECT DISTINCT listener FROM listens);
        CREATE TABLE events AS SELECT 7 * dense_rank() OVER (ORDER BY track) AS song_id, listened_at, listener_id
        FROM listens JOIN names USING (listener)""")
    listener_index = social.ListenerIndex.from_rows(db.table("names"))
    pairs = db.sql("""SELECT a.listener_id, b.listener_id AS friend_id
        FROM friends JOIN names a USING (listener) JOIN names b ON b.listener = friend""")
    return db.table("events"), listener_index, listener_index.build_adjacency(pairs)


def test_song_ranges_sum_to_the_full_result():
    listens, listener_index, friends = index_listens(social.ListeningSimulator(listen_count=30_000, song_count=300))
    expected = social.detect_influence(listens, listener_index, friends, WINDOWS, null_seed=0)
    ranges = social.partition_song_ids(listens, memory_gb=0.001)
    parts = [
        social.detect_influence(social.filter_songs(listens, r), listener_index, friends, WINDOWS, null_seed=0)
        for r in ranges
    ]
    assert len(parts) > 2
    assert pa.concat_tables(t for part in parts for t in part.events) == pa.concat_tables(expected.events)
    assert social.sum_monthly_counts([m for part in parts for m in part.months]).equals(
        social.sum_monthly_counts(expected.months)
    )


def test_null_model_preserves_weekly_listeners_of_each_song():
    listens, listener_index, friends = index_listens(social.ListeningSimulator(listen_count=30_000, song_count=300))
    observed = social.read_histories(listens, listener_index)
    permuted = permute_new_listeners(observed, find_pairs(observed, friends, HOUR, 0).is_first, seed=0)
    weeks = pd.to_datetime(observed.times, unit="us").strftime("%G-%V-%m")
    songs = np.repeat(observed.song_ids, np.diff(observed.starts))
    assert set(zip(songs, weeks, observed.listeners, strict=True)) == set(
        zip(songs, weeks, permuted.listeners, strict=True)
    )
    assert (observed.listeners != permuted.listeners).mean() > 0.3


def test_influence_exceeds_null_model_only_with_transmission():
    def compute_shares(effect):
        simulator = social.ListeningSimulator(listen_count=200_000, song_count=500, social_effect=effect)
        totals = social.sum_monthly_counts(social.detect_influence(*index_listens(simulator), [24], null_seed=0).months)
        return totals[["influenced", "by_chance"]].sum() / totals["first_listens"].sum()

    influenced, null_share = compute_shares(0)
    assert influenced > 0.03  # Release timing alone produces apparent influence.
    assert abs(influenced - null_share) < 0.005
    influenced, null_share = compute_shares(1)
    assert influenced - null_share > 0.05
