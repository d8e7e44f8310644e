import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp
from sklearn.mixture import GaussianMixture

from groundswell import audio
from groundswell.audio import hubness
from groundswell.audio.features import SKETCH_PARTS
from groundswell.audio.mixture import Mixture, MixtureBatch, fit_mixture


def make_random_mixture(rng, size=6, centre=0):
    means, variances = centre + rng.normal(0, 2, (size, 20)), rng.uniform(1, 4, (size, 20))
    return Mixture(rng.dirichlet(np.full(size, 5)), means, variances, rng.normal(-60, 10, size))


def compute_log_density(mixture, points):
    parts = stats.norm.logpdf(points[:, None], mixture.means, np.sqrt(mixture.variances)).sum(axis=2)
    return logsumexp(parts, b=mixture.weights, axis=1)


def sample_points(mixture, rng, count):
    component_indices = rng.choice(len(mixture.weights), count, p=mixture.weights)
    return rng.normal(mixture.means[component_indices], np.sqrt(mixture.variances[component_indices]))


def make_tracks(count, seed=0):
    """Return `count` random tracks. Each consecutive ten share an artist."""
    rng, tracks = np.random.default_rng(seed), []
    for index in range(count):
        if index % 10 == 0:
            artist_centre = rng.normal(size=sum(SKETCH_PARTS.values()))
        mixture = make_random_mixture(rng, centre=artist_centre[:20])
        tracks.append(audio.Track(rng.normal(artist_centre, 1.5), mixture, mixture))
    return tracks


def test_mixture_likelihood_matches_scikit_learn():
    rng = np.random.default_rng(0)
    frames = sample_points(make_random_mixture(rng, 12, centre=-200), rng, 3000)
    reference_score = GaussianMixture(32, covariance_type="diag", random_state=0).fit(frames).score(frames)
    assert compute_log_density(fit_mixture(frames, 32, variance_floor=1), frames).mean() > reference_score - 0.2


def test_variational_divergence_matches_monte_carlo():
    rng = np.random.default_rng(0)
    mixtures = [make_random_mixture(rng, size, centre=rng.normal(size=20)) for size in (6, 1, 3, 6, 9, 4, 2, 8)]

    def estimate_kl(source, model):
        points = sample_points(source, rng, 4000)
        return np.mean(compute_log_density(source, points) - compute_log_density(model, points))

    sampled = [estimate_kl(mixtures[0], other) + estimate_kl(other, mixtures[0]) for other in mixtures[1:]]
    np.testing.assert_allclose(
        MixtureBatch(mixtures).compute_divergences(0, np.arange(8)), [0, *sampled], rtol=0.15, atol=1e-5
    )


def test_homogenisation_drops_distant_or_inactive_component():
    means = np.array([[0.0], [1], [-1], [50]])
    mixture = Mixture(np.full(4, 0.25), means, np.ones((4, 1)), np.array([-50, -60, -120, -70]))
    assert mixture.homogenise_by_distance(5).means.ravel().tolist() == [0, 1, -1]
    assert mixture.homogenise_by_activation(-100).means.ravel().tolist() == [0, 1, 50]


@given(st.integers(0, 99), st.floats(-200, 200))
def test_homogenised_weights_sum_to_one(seed, threshold):
    mixture = make_random_mixture(np.random.default_rng(seed))
    for homogenised in (mixture.homogenise_by_distance(threshold), mixture.homogenise_by_activation(threshold)):
        assert homogenised.weights.sum() == pytest.approx(1)


@pytest.mark.parametrize("method", ["default", "plain", "mutual_proximity", "by_distance", "by_activation"])
@pytest.mark.parametrize("count", [2, 3, 40])
def test_distances_are_symmetric_and_a_copy_is_nearest(method, count):
    tracks = make_tracks(count - 1)
    distances = audio.compute_distance_matrix([tracks[-1], *tracks], method)
    assert np.isfinite(distances).all()
    np.testing.assert_allclose(distances, distances.T, atol=1e-6)
    assert distances[0, -1] == distances[0, 1:].min()


def test_approximate_search_recalls_exact_neighbours():
    tracks = make_tracks(300)
    exact, _ = audio.nearest_tracks(tracks, audio.AudioSettings(neighbors=9))
    approximate, _ = audio.nearest_tracks(
        tracks, audio.AudioSettings(neighbors=9, exact_up_to_tracks=100, shortlist=30)
    )
    assert (exact // 10 == np.arange(300)[:, None] // 10).mean() > 0.95
    assert (exact[:, :, None] == approximate[:, None]).any(axis=2).mean() > 0.95


def test_k_occurrence_and_r_precision_on_collinear_points():
    points = np.array([0, 1, 2.5, 4.5, 20])
    distances, artists = np.abs(points[:, None] - points), np.array([0, 0, 1, 0, 2])
    assert audio.compute_k_occurrence(distances, 1).tolist() == [1, 2, 1, 1, 0]
    np.testing.assert_equal(audio.compute_r_precision(distances, artists), [0.5, 0.5, np.nan, 0.5, np.nan])
    albums = np.array([7, 7, -1, 8, -1])
    np.testing.assert_equal(audio.compute_r_precision(distances, artists, albums), [0, 0, np.nan, 0.5, np.nan])


def test_distant_track_is_only_outlier():
    points = np.array([0, 1, 2, 3, 90, 50, 51, 52, 53])
    labels = pd.DataFrame({"path": range(9), "artist": list("aaaaabbbb"), "album": None})
    assert hubness.score_tracks(np.abs(points[:, None] - points), labels).query("is_outlier").path.tolist() == [4]


def test_paired_p_value_matches_scipy():
    gains = np.random.default_rng(0).normal(0.5, 1, 12)
    exact = stats.permutation_test((gains,), np.sum, permutation_type="samples").pvalue
    assert hubness.compute_paired_p_value(gains, 0) == pytest.approx(exact, abs=0.02)


def test_skew_and_correlation_match_scipy():
    x, y = np.random.default_rng(0).lognormal(size=(2, 12))
    assert hubness.compute_skew(x) == pytest.approx(stats.skew(x))
    assert hubness.compute_skew(np.full(5, 3)) == 0
    assert hubness.compute_correlation(x, y) == pytest.approx(tuple(stats.pearsonr(x, y)))


def test_a_custom_distance_is_compared_with_the_built_in_methods():
    artists, rng = np.arange(40) // 10, np.random.default_rng(0)
    distances = {"oracle": artists[:, None] != artists, "noise": rng.random((40, 40))}
    scores = audio.compare_distances(make_tracks(40), artists, distances).set_index("method")
    assert set(scores.index) == {"default", "mutual_proximity", "plain", *distances}
    assert scores.r_precision_low["oracle"] == 1 and scores.r_precision["noise"] == pytest.approx(9 / 39, abs=0.07)
    assert scores.gain_over_plain_high["noise"] < 0 == scores.gain_over_plain["plain"]
