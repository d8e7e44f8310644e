from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from scipy.spatial.distance import pdist, squareform
from sklearn.preprocessing import normalize

from benchmarks.calibrate_places import simulate_releases
from benchmarks.peers.geographic_flow import find_all_edges
from groundswell import places
from groundswell.errors import InsufficientDataError
from groundswell.places import network
from groundswell.places.clusters import compute_taste_distances
from groundswell.places.demo import SimulationConfig, simulate_charts
from groundswell.places.edges import compute_pair_statistics, select_edges
from groundswell.places.lagged_products import compute_products
from groundswell.places.standard_errors import estimate_autocorrelated_mean

SMALL_CONFIG = SimulationConfig(places=6, weeks=80, artists=200, chart_length=80)
PAPER, ROBUST = places.PlacesSettings(test="paper"), places.PlacesSettings()


def find_edges(rows, settings=ROBUST):
    matrices = places.from_frame(rows, settings)
    return select_edges(compute_pair_statistics(compute_products(matrices, 5), settings), matrices.places, settings)


def get_lags(edges):
    return {(edge.follower, edge.leader): edge.lag_weeks for edge in edges.itertuples()}


@pytest.fixture(scope="module")
def lagged_study():
    charts = simulate_charts(replace(SMALL_CONFIG, max_delay_weeks=2), seed=1)
    matrices = places.from_frame(charts.rows)
    sizes = pd.DataFrame({"place": charts.delays.index, "population": 1000 - 100 * charts.delays.to_numpy()})
    return charts, matrices, places.study_leadership(matrices, sizes)


@pytest.mark.parametrize("max_delay_weeks", [0, 4])
def test_paper_test_matches_pairwise_reference_with_gaps(max_delay_weeks):
    rows = simulate_charts(replace(SMALL_CONFIG, max_delay_weeks=max_delay_weeks), seed=2).rows
    rows = rows[(rows.place != "Ashford") | (rows.week != rows.week.unique()[30])]
    expected, edges = find_all_edges(rows), find_edges(rows, PAPER)
    assert expected and get_lags(edges) == {pair: lag for pair, (lag, _) in expected.items()}
    assert list(edges.correlation) == pytest.approx([expected[pair][1] for pair in get_lags(edges)], rel=1e-5)


def test_true_leaders_and_lags_are_recovered(lagged_study):
    charts, _, study = lagged_study
    assert get_lags(study.edges) == charts.true_lags
    assert study.networks.feedback_share.item() == 0
    assert study.networks.null_feedback_share.item() > 0.05
    assert charts.delays[study.centralities.set_index("place").pagerank.idxmax()] == 0
    assert study.sizes.set_index("measure").estimate.larger_leads == 1


@pytest.mark.slow
def test_edge_intervals_cover_long_run_effect():
    rows = simulate_charts(replace(SMALL_CONFIG, weeks=640, max_delay_weeks=2), seed=0).rows
    long_run = find_edges(rows, places.PlacesSettings(history_weeks=640))[["follower", "leader", "lag_weeks", "effect"]]
    period_edges = pd.concat(find_edges(period_rows) for _, period_rows in rows.groupby(pd.qcut(rows.week, 8)))
    period_edges = period_edges.drop(columns="effect").merge(long_run)
    assert len(period_edges) > 80
    assert period_edges.effect.between(period_edges.low, period_edges.high).mean() > 0.8
    assert (period_edges.low > 0).mean() > 0.5


@pytest.mark.parametrize(
    "overrides",
    [
        {"shared_trend": 0, "local_trend": 1},
        {"size_ratio": 300, "depth_ratio": 6},
        {"spike_strength": 3, "missing_share": 0.05},
    ],
)
def test_no_leader_gives_no_edge(overrides):
    assert find_edges(simulate_charts(replace(SMALL_CONFIG, **overrides), seed=3).rows).empty


def test_spike_size_and_chart_length_create_no_edge():
    rng = np.random.default_rng(0)
    age = np.arange(100)[:, None] - rng.integers(-20, 100, 600)
    shared = rng.lognormal(0, 1, 600) * (0.01 + (age >= 0) * np.exp(-np.abs(age) / 7))
    charts = {
        "plain": shared,
        "spiky": shared * (1 + 4 * (age == 0)),
        "short": shared * (stats.rankdata(-shared, axis=1) < 30),
    }
    rows = pd.concat(
        pd.DataFrame(rng.poisson(1e4 * counts), pd.date_range("2020-01-06", periods=100, freq="7D", name="week"))
        .reset_index()
        .melt("week", var_name="artist", value_name="count")
        .assign(place=place)
        for place, counts in charts.items()
    )
    assert find_edges(rows).empty and len(find_edges(rows, PAPER))


@pytest.mark.parametrize("seed", range(3))
def test_slowly_decaying_hits_create_no_edge(seed):
    assert find_edges(simulate_releases(seed, max_delay_weeks=0).rows).empty


def test_missing_and_outage_weeks_are_masked_without_shifting_lags(lagged_study):
    charts = lagged_study[0]
    rows, weeks = charts.rows.astype({"count": float}), charts.rows.week.unique()
    rows = rows[(rows.place != "Ashford") | ~rows.week.isin(weeks[10:13])]
    rows.loc[rows.week == weeks[50], "count"] /= 50
    rows.loc[(rows["rank"] % 9 == 0) | (rows.week == weeks[60]), "count"] = np.nan
    states = places.from_frame(rows).compute_coverage().state.value_counts()
    assert (states.missing, states.outage) == (3, 6)
    assert get_lags(find_edges(rows)) == charts.true_lags


def test_places_with_different_week_starts_are_not_compared(lagged_study):
    rows = lagged_study[0].rows.copy()
    rows.loc[rows.place == "Ashford", "week"] += pd.Timedelta(days=4)
    assert set(get_lags(find_edges(rows))) == {pair for pair in lagged_study[0].true_lags if "Ashford" not in pair}


def test_too_few_weeks_raise_insufficient_data_error(lagged_study):
    rows = lagged_study[0].rows
    with pytest.raises(InsufficientDataError, match=r"needs 20 weeks .* there are 12"):
        places.study_leadership(places.from_frame(rows[rows.week.isin(rows.week.unique()[:12])]))


def test_leader_features_improve_forecast_only_with_true_leaders(lagged_study):
    def get_gains(study):
        return study.forecast_gains.query("horizon_weeks == 1 and baseline == 'global_trend'").set_index("place")

    assert get_gains(lagged_study[2]).low["all"] > 0
    assert (
        get_gains(places.study_leadership(places.from_frame(simulate_charts(SMALL_CONFIG, seed=1).rows))).gain["all"]
        < 0.01
    )


def test_periods_detect_change_of_leader():
    config = replace(SMALL_CONFIG, places=2, weeks=120, max_delay_weeks=1)
    charts = simulate_charts(config, seed=4)
    rows, (first, second) = charts.rows.astype({"place": str}), charts.delays.sort_values().index
    is_late = rows.week > rows.week.unique()[60]
    rows.loc[is_late, "place"] = rows.place.map({first: second, second: first})
    periods = places.study_leadership(places.from_frame(rows)).periods.sort_values("last_week")
    assert (periods.leader.iloc[0], periods.leader.iloc[-1]) == (first, second)


def test_taste_distances_match_paper_definition(lagged_study):
    counts = lagged_study[0].rows.pivot_table("count", "week", ["place", "artist"], fill_value=0)
    windows = counts.rolling(4).sum().dropna()
    matrices = (row.unstack(fill_value=0).loc[lagged_study[1].places] for _, row in windows.iterrows())
    expected = np.mean([squareform(pdist(normalize(matrix))) for matrix in matrices], axis=0)
    np.testing.assert_allclose(compute_taste_distances(lagged_study[1]), expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_two_taste_clusters_are_recovered(seed):
    # One shared top artist could outweigh the clusters' tastes.
    charts = simulate_charts(replace(SMALL_CONFIG, shared_trend=0), seed=seed)
    matrices = places.from_frame(charts.rows)
    clusters = places.cluster_tastes(matrices)[0].set_index("place").cluster[charts.delays.index]
    assert len(set(clusters[::2])) == len(set(clusters[1::2])) == 1 and clusters.nunique() == 2


def test_taste_clusters_are_found_within_each_service():
    rows = simulate_charts(replace(SMALL_CONFIG, shared_trend=0), seed=0).rows
    rows = rows.astype({"place": str, "artist": str}).assign(service="radio")
    other_rows = rows.assign(place=rows.place + " 2", artist=rows.artist + " 2", service="video")
    single_place = rows[rows.place == rows.place.iloc[0]].assign(place="Alone", service="shop")
    expected = places.cluster_tastes(places.from_frame(rows))[0].set_index("place").cluster
    clusters, tree = places.cluster_tastes(places.from_frame(pd.concat([rows, other_rows, single_place])))
    assert clusters.groupby("service").cluster.nunique().to_dict() == {"radio": 2, "shop": 1, "video": 2}
    assert clusters.cluster.nunique() == 5
    assert clusters.set_index("place").cluster[expected.index].equals(expected)
    assert sorted(clusters.position) == list(range(len(clusters)))
    assert len(tree.query("distance == 0").merge(clusters.astype({"position": float}))) == len(clusters) - 1


@given(arrays(float, (6, 6), elements=st.sampled_from([0, 0, 0.5, 1, 3]), fill=st.nothing()))
def test_feedback_weight_matches_brute_force(weights):
    np.fill_diagonal(weights, 0)
    expected = min(np.tril(weights[np.ix_(order, order)]).sum() for order in permutations(range(6)))
    assert network.compute_feedback_weight(weights) == (expected, True)
    assert expected <= network.compute_feedback_weight(weights, max_exact_size=0)[0] <= weights.sum() / 2


def test_intervals_have_95_percent_coverage_with_autocorrelation_and_gaps():
    rng = np.random.default_rng(0)
    series = pd.DataFrame(rng.normal(size=(104, 20_000))).rolling(4).sum().to_numpy(copy=True)
    series[30:50] = np.nan
    mean = estimate_autocorrelated_mean(series)
    assert np.mean(np.abs(mean.value) < mean.margin) == pytest.approx(0.95, abs=0.015)
