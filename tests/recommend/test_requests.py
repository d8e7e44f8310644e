"""A fitted recommender: likes, exclusions, time, storage, and evaluation without leaks."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundswell import UserError, recommend
from groundswell.recommend import Recommender, RecommendSettings

START = pd.Timestamp("2024-01-01")
SONGS = pd.DataFrame(
    {"song": [f"s{n}" for n in range(80)], "artist": [f"Artist {n % 16}" for n in range(80)], "title": range(80)}
).astype(str)


def make_feedback():
    """Even members have even songs, and odd members odd ones."""
    rng = np.random.default_rng(0)
    rows = [(f"m{m}", f"s{2 * s + m % 2}") for m in range(120) for s in rng.choice(40, 15, replace=False)]
    return pd.DataFrame(rows, columns=["member", "song"]).assign(kind="save")


FEEDBACK = make_feedback()


def list_songs(result):
    return [item["song"] for item in result.items]


def count_odd(result):
    return sum(int(song[1:]) % 2 for song in list_songs(result))


@pytest.fixture(scope="module")
def models():
    ratings = FEEDBACK.sample(300, random_state=0).assign(rating=lambda rows: 3 + rows.index % 3)
    site = recommend.site_from_frames(feedback=FEEDBACK, songs=SONGS, ratings=ratings)
    return {name: Recommender.fit(site, RecommendSettings(method=name)) for name in ("blend", "hybrid", "popularity")}


def test_a_like_steers_a_known_and_a_new_member(models):
    model = models["blend"]
    assert count_odd(model.recommend("m0")) == 0
    steered = model.recommend("m0", liked_songs=["s1"])
    assert 4 <= count_odd(steered) < 10
    assert steered.items[0]["reason"] == "Because you like Artist 1 - 1"
    assert count_odd(model.recommend("stranger", liked_songs=["s1"])) == 10
    assert count_odd(model.recommend(liked_songs="s2")) == 0


@given(
    st.sampled_from(["blend", "hybrid", "popularity"]),
    st.sampled_from(["m0", "m1", "stranger"]),
    *[st.sets(st.sampled_from(list(SONGS.song)), max_size=size) for size in (4, 60)],
    st.sets(st.sampled_from(sorted(set(SONGS.artist))), max_size=12),
    st.integers(1, 90),
)
def test_exclusions_hold_and_the_list_is_full(models, method, member, liked, excluded, artists, limit):
    spellings = [name.upper() if index % 2 else name for index, name in enumerate(artists)]
    result = models[method].recommend(
        member, liked_songs=liked, exclude_songs=excluded, exclude_artists=spellings, limit=limit
    )
    history = set(FEEDBACK.song[FEEDBACK.member == member])
    eligible = set(SONGS.song[~SONGS.artist.isin(artists)]) - history - liked - excluded
    assert set(list_songs(result)) <= eligible
    assert len(set(list_songs(result))) == len(result.items) == min(limit, len(eligible))
    assert not result.unknown_songs + result.unknown_artists


def test_unknown_names_are_reported_and_ignored(models):
    model = models["blend"]
    result = model.recommend("m0", liked_songs=["x"], exclude_songs=["y"], exclude_artists=["z"])
    assert result == (model.recommend("m0").items, True, ["x", "y"], ["z"])
    assert not model.recommend("stranger").is_known_member


def test_a_stored_model_has_no_pickle_and_gives_the_batch_lists(models):
    for model in models.values():
        archive = np.load(io.BytesIO(data := model.to_bytes()), allow_pickle=False)
        assert not any(archive[name].dtype.hasobject for name in archive)
        expected = model.recommend_all().query("member == 'm7'").drop(columns="member").reset_index(drop=True)
        actual = pd.DataFrame(Recommender.from_bytes(data).recommend("m7").items)
        pd.testing.assert_frame_equal(actual, expected, check_like=True)


def test_one_artist_does_not_fill_a_list_when_others_fit_nearly_as_well():
    rows = [(f"m{m}", f"Star - {n}") for n in range(150) for m in range(20)]
    rows += [(f"m{m}", f"Other {n} - Song") for n in range(10) for m in range(19)] + [("fan", "Star - 0")]
    site = recommend.site_from_frames(feedback=pd.DataFrame(rows, columns=["member", "song"]))
    for penalty, is_varied in ((0, False), (RecommendSettings().artist_penalty, True)):
        model = Recommender.fit(site, RecommendSettings(artist_penalty=penalty))
        assert (sum(item["artist"] == "Star" for item in model.recommend("stranger").items) <= 5) == is_varied


def test_recent_listens_count_more_than_old_ones():
    feedback = FEEDBACK.assign(first_at=lambda rows: START + pd.to_timedelta(rows.index % 15, "D"))
    later = START + pd.Timedelta(days=400)
    rows = [(f"m{m}", "fresh", later) for m in range(8)]
    rows += [("mover", f"s{n}", later if n % 2 else START) for n in range(8)]
    feedback = pd.concat([feedback, pd.DataFrame(rows, columns=["member", "song", "first_at"]).assign(kind="play")])
    model = Recommender.fit(recommend.site_from_frames(feedback=feedback))
    assert model.recommend("stranger").items[0].items() >= {"song": "fresh", "reason": "Popular right now"}.items()
    assert count_odd(model.recommend("mover", exclude_songs=["fresh"])) >= 8


def test_more_like_this_song_blends_members_and_audio():
    files = pd.DataFrame({"path": ["/a", "/b", "/c"], "artist": "Ash", "title": ["s0", "s1", "s2"]})
    similar = pd.DataFrame({"path": "/a", "rank": [1, 2], "neighbor_path": ["/b", "/c"]})
    site = recommend.site_from_frames(feedback=FEEDBACK, audio_files=files, similar_tracks=similar)
    basis = recommend.find_similar_songs(site).query("song == 's0'").set_index("similar_song").basis
    assert (basis["s1"], basis["s2"], (basis == "members").sum()) == ("sound", "both", 8)
    assert "s1" in list_songs(Recommender.fit(site).recommend(liked_songs=["s0"]))


def make_dated_frames(is_later_data_changed):
    """Listens, play totals and ratings on both sides of 1 March. The changed frames differ only after it."""
    rng = np.random.default_rng(0)
    pairs = FEEDBACK.assign(at=START + pd.to_timedelta(rng.integers(75 * 24, size=1800), "h"))
    listens = (
        pairs[:900].rename(columns={"member": "listener", "song": "track", "at": "listened_at"}).assign(artist="A")
    )
    feedback = pairs[900:1400].rename(columns={"at": "first_at"}).assign(kind="play", count=2)
    ratings = pairs[1400:].rename(columns={"at": "rated_at"}).assign(rating=rng.integers(1, 6, 400))
    if is_later_data_changed:
        later = pd.Timestamp("2024-03-01 01:00")
        replays = listens[::2].assign(listened_at=later)
        listens = pd.concat([listens, replays, replays.assign(listener="a newcomer", artist="A newcomer")])
        feedback["count"] += rng.integers(50, size=500)
        rated_plays = feedback[::3][["member", "song"]].assign(rating=1)
        ratings = pd.concat([ratings, pd.concat([ratings[::2].assign(rating=10), rated_plays]).assign(rated_at=later)])
    return {"listens": listens, "feedback": feedback, "ratings": ratings}


def test_later_data_changes_nothing_in_training():
    sites = [recommend.site_from_frames(**make_dated_frames(is_changed)) for is_changed in (False, True)]
    assert sites[0].neutral_rating != sites[1].neutral_rating
    expected, actual = (Recommender.fit(recommend.split_site(site, cutoff="2024-03-01").train) for site in sites)
    assert not np.isnan(actual.ranker.validation_ndcg).all()
    assert actual.to_bytes() == expected.to_bytes()


def test_a_future_dated_row_does_not_age_the_others():
    site = recommend.site_from_frames(**make_dated_frames(is_later_data_changed=False))
    outlier = replace(site, events=site.events.assign(day=site.events.day.where(site.events.index > 0, 50_000)))
    assert outlier.compute_decayed_like_count(14).sum() == pytest.approx(
        site.compute_decayed_like_count(14).sum(), 0.01
    )


def test_a_custom_recommender_is_scored_beside_ours():
    site = recommend.site_from_frames(feedback=FEEDBACK)
    answers = recommend.split_site(site).test.assign(score=1)
    custom = {"oracle": lambda train, members: answers, "seen": lambda train, members: train.assign(score=1)}
    scores = recommend.evaluate(site, recommenders=custom).set_index("method")
    assert (scores.ndcg["oracle"], scores.ndcg["seen"]) == (1, 0)
    assert scores.gain_over_rule_low["blend"] > 0 > scores.gain_over_rule_high["seen"]
    with pytest.raises(UserError, match=r"'mine' must return a DataFrame with the columns \['score'\]"):
        recommend.evaluate(site, recommenders={"mine": lambda train, members: train})
