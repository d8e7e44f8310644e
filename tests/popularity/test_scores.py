import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from sklearn.metrics import mutual_info_score

from benchmarks.peers.mcda import compute_topsis_and_promethee
from groundswell import popularity
from groundswell.popularity.evaluation import compare_on_day, compare_over_time
from groundswell.popularity.score_changes import attribute_change
from groundswell.popularity.scores import compute_gap_scores
from groundswell.popularity.settings import PopularitySettings

shapes = st.tuples(st.integers(1, 8), st.integers(1, 6))
scaled_values = arrays(float, shapes, elements=st.floats(0, 1) | st.just(np.nan))


@pytest.mark.parametrize(
    ("scaled", "expected", "tolerance"),
    [
        ([0.17, 0.12, 0.15, 0.87], [58.10, 44.93, 32.75], 0.01),
        ([0.045, 0.131, 0.14, 0.169, 0.358, 0.017, 0.163, 0.806, 0.089, 0.034, 0.08, 0.088], [31.5, 27.9, 17.7], 0.15),
        ([0.066, 0, 0, 0.109, 0.026, 0.299, 0.036, 0.02, 0, 0, 0.642, 0.7], [26.0, 23.3, 15.8], 0.15),
        ([0, 0.156, 0.036, 0.135, 0.208, 0.062, 0.191, 0.755, 0, 0, 0.14, 0.261], [29.4, 25.9, 16.2], 0.15),
    ],
)
def test_tables_6_and_7_reproduce(scaled, expected, tolerance):
    assert popularity.aggregate_metrics(np.array(scaled)[:, None])[:3, 0] == pytest.approx(expected, abs=tolerance)


def test_scaling_is_equation_1_and_linear_for_small_maxima():
    scaled = popularity.scale_amounts(np.array([[0, 50, 1e6], [0, 0.2, 0.5], [0, 0, np.nan]]))
    expected = [[0, 50 ** (np.log(100) / np.log(1e6)) / 100, 1], [0, 0.4, 1], [0, 0, np.nan]]
    np.testing.assert_allclose(scaled, expected)


def test_topsis_and_promethee_agree_with_pymcdm_ties_included():
    amounts = np.random.default_rng(0).lognormal(2, 2, (1, 7, 60)).round()
    expected = compute_topsis_and_promethee(popularity.scale_amounts(amounts[0]).T)
    np.testing.assert_allclose(popularity.compute_scores(amounts)[0, 3:], expected, atol=1e-12)


@given(scaled_values, st.randoms())
def test_scores_are_ordered_match_the_formula_and_ignore_metric_order(scaled, rng):
    scores = popularity.aggregate_metrics(scaled)
    order = rng.sample(range(len(scaled)), len(scaled))
    np.testing.assert_allclose(popularity.aggregate_metrics(scaled[order]), scores, atol=1e-9)
    for column, (gap0, gap1, aap) in zip(scaled.T, scores[:3].T, strict=True):
        complement = 1 - np.sort(column[~np.isnan(column)])
        if len(complement):
            assert 0 <= aap <= gap1 <= gap0 <= 100
            assert gap0 == pytest.approx(100 * (1 - np.mean(complement * np.roll(complement, 1))), abs=1e-9)
        else:
            assert np.isnan(gap0)


@given(scaled_values, st.integers(0, 99))
def test_contributions_sum_to_score_change_and_match_metric_signs(start, seed):
    end = np.random.default_rng(seed).random(start.shape) + 0 * start
    contributions = np.nan_to_num(attribute_change(start, end))
    np.testing.assert_allclose(
        contributions.sum(axis=0), np.nan_to_num(compute_gap_scores(end)[0] - compute_gap_scores(start)[0]), atol=1e-9
    )
    assert not (contributions * (end - start) < -1e-12).any()


@pytest.mark.parametrize("decimals", [0, 9])
def test_measures_agree_with_scipy(decimals):
    x, noise = np.random.default_rng(1).normal(0, 3, (2, 80)).round(decimals)
    y = x + noise
    x_rank, y_rank = stats.rankdata(-x), stats.rankdata(-y)
    tops = [(stats.rankdata(-x, "min") <= k, stats.rankdata(-y, "min") <= k) for k in range(1, 81)]
    tau = stats.kendalltau(x, y).statistic
    assert popularity.compute_agreement(x, y) == pytest.approx(
        {
            "spearman": stats.spearmanr(x, y).statistic,
            "pearson": stats.pearsonr(x, y).statistic,
            "mutual_information": mutual_info_score((x_rank - 0.5) // 20, (y_rank - 0.5) // 20),
            "rank_overlap": np.mean([(a & b).sum() / max(a.sum(), b.sum()) for a, b in tops]),
            "footrule": np.abs(x_rank - y_rank).sum() / (80**2 / 2),
            "kendall_tau": tau,
            "kendall_distance": (1 - tau) / 2,
        }
    )


def test_zou_interval_has_95_percent_coverage():
    covariance = [[1, 0.7, 0.5], [0.7, 1, 0.6], [0.5, 0.6, 1]]
    samples = np.random.default_rng(0).multivariate_normal([0, 0, 0], covariance, (2000, 60))
    intervals = [popularity.compute_zou_interval(*np.corrcoef(s.T)[np.triu_indices(3, 1)], 60) for s in samples]
    assert np.mean([low <= 0.2 <= high for low, high in intervals]) == pytest.approx(0.95, abs=0.015)


def test_paired_permutation_test_detects_worse_method_at_any_scale():
    rng = np.random.default_rng(0)
    target = rng.normal(size=400)
    scores = target + rng.normal(size=(5, 400)) * np.array([[0.5], [0.5], [0.5], [0.5], [1]])
    rows = compare_on_day(scores * [[1], [100], [1], [0.01], [1]], target, PopularitySettings(resamples=499))
    is_worse = rows.adjusted_p_value < 0.05
    assert is_worse[rows.method == "promethee"].all() and is_worse[rows.method != "promethee"].mean() < 0.1


def test_block_bootstrap_controls_false_positives_under_autocorrelation():
    noise = np.random.default_rng(0).normal(size=(394, 8 * 35))
    datasets = pd.DataFrame(noise).rolling(30).mean().dropna().to_numpy().T.reshape(8, 5, 7, -1).transpose(0, 3, 1, 2)

    def compute_false_positive_rate(test):
        rows = pd.concat(
            compare_over_time(dataset, PopularitySettings(test=test, resamples=99)) for dataset in datasets
        )
        return (rows.adjusted_p_value.dropna() < 0.05).mean()

    assert compute_false_positive_rate("paired") < 0.05 < 0.3 < compute_false_positive_rate("paper")


def test_uneven_artists_are_selected_from_top_candidates():
    scaled = {"even": [0.8, 0.8], "lopsided": [1, 0.3], "obscure": [0.1, 0]}
    rows = [(0, artist, metric, value) for artist, values in scaled.items() for metric, value in enumerate(values)]
    uneven = popularity.find_uneven_artists(
        pd.DataFrame(rows, columns=["date", "artist", "metric", "scaled"]), candidate_count=2
    )
    assert list(uneven.artist) == ["lopsided", "even"]
    assert list(uneven.evenness) == pytest.approx([stats.entropy([1, 0.3], base=2), 1])
