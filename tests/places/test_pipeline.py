import numpy as np
import pandas as pd

import groundswell
from groundswell import places, plots
from groundswell.places import charts
from groundswell.places.demo import SimulationConfig, simulate_charts
from pipeline.runner import run_subjects
from pipeline.web.context import open_context
from pipeline.web.queries import fetch_page, resolve_parameters
from pipeline.web.sections.places import EDGE_TEST
from pipeline.web.snapshot import Snapshot


def assert_charts_contain(project, expected_text):
    """Render the charts that `expected_text` names, and check that each SVG contains its text."""
    with groundswell.connect(project.home.path) as db:
        for name, text in expected_text.items():
            assert text in plots.render_svg(plots.build_spec(getattr(charts, name)(db))), name


def test_real_country_charts(project, data):
    project.import_rows("charts", data / "charts/countries.csv.gz")
    project.run("places", settings=['places.test="paper"', 'trends.method="rule"'])
    first_weeks = project.sql(
        """SELECT artist, place, min(first_day) AS week, min(first_day) FILTER (rank <= 10) AS first_top_ten_week
        FROM charts WHERE artist IS NOT NULL GROUP BY ALL ORDER BY ALL"""
    )
    arrivals = project.sql("FROM artist_arrivals ORDER BY artist, place")
    pd.testing.assert_frame_equal(arrivals[first_weeks.columns], first_weeks)
    late_start = arrivals.query("artist == 'Ed Sheeran' and place == 'in'")
    assert late_start.was_already_there.item() and late_start.weeks_behind.isna().item()
    assert project.sql("FROM place_weeks ANTI JOIN charts ON place_weeks.week = first_day WHERE state = 'used'").empty
    assert project.sql("FROM coming_artists").place.nunique() == 8
    assert len(project.sql("FROM leadership_edges WHERE follower = 'gb' AND leader = 'us'")) == 1
    assert len(project.sql("FROM place_weeks WHERE place = 'de' AND state = 'missing'")) == 1
    assert project.sql("SELECT count(DISTINCT place) AS n FROM leader_forecast_gains").n.item() == 9
    expected_text = {
        "network": "follower: gb; leader: us",
        "dendrogram": ">Germany<",
        "size_and_leadership": "Do larger places lead?",  # These places have no population.
        "forecast_gains": ">United Kingdom<",
        "periods": "Place: United States",
        "coming": "Likeliest song: ",
        "timing": ">United States<",
        "journey": ">United States<",
    }
    assert_charts_contain(project, expected_text)


def test_real_city_charts_with_ranks_only(project, data):
    project.import_rows("charts", data / "charts/cities.csv.gz")
    assert "name no artist" in " ".join(project.run("places", settings=['trends.method="rule"']).notes)
    assert project.sql("FROM leadership_networks").place_count.item() == 16
    clusters = project.sql("FROM taste_clusters").set_index("place").cluster
    assert clusters.mumbai == clusters.pune != clusters.chennai
    expected_text = {
        "network": "There is no edge to show",
        "dendrogram": "Place: Chennai",
        "size_and_leadership": "Do larger places lead?",
        "forecast_gains": "Place: Pune",
        "periods": "Leaders over time",
        "coming": "Likeliest song: ",
        "journey": "Place: Mumbai",
    }
    assert_charts_contain(project, expected_text)


def test_each_region_and_genre_gets_its_own_network(project):
    config = SimulationConfig(places=4, weeks=60, artists=150, chart_length=150, max_delay_weeks=1)
    datasets = {"dub": simulate_charts(config, seed=0), "folk": simulate_charts(config, seed=5)}
    assert datasets["dub"].true_lags != datasets["folk"].true_lags
    rows = pd.concat(w.rows.assign(artist=tag + w.rows.artist.astype(str), tag=tag) for tag, w in datasets.items())
    project.import_rows("charts", rows[["place", "week", "artist", "count"]])
    project.import_rows("tags", rows[["artist", "tag"]].drop_duplicates().assign(weight=100))
    project.import_rows(
        "places", pd.DataFrame({"place": ["Ashford", "Branford", "Culford"], "region": "North", "population": 5000})
    )
    project.run("places", settings=['trends.method="rule"'])
    for genre, dataset in datasets.items():
        for region, expected in (
            ("all", dataset.true_lags),
            ("North", [p for p in dataset.true_lags if "Dunford" not in p]),
        ):
            edges = project.sql("FROM leadership_edges WHERE region = ? AND genre = ?", region, genre)
            assert set(zip(edges.follower, edges.leader, strict=True)) == set(expected)
    assert_charts_contain(project, {"size_and_leadership": "Place: Ashford; population: 5,000"})
    with groundswell.connect(project.home.path) as db:
        edges = places.study_leadership(places.load(db)).edges
    stored = project.sql("FROM leadership_edges WHERE region = 'all' AND genre = 'all'")
    assert len(edges) > 0
    assert set(zip(edges.follower, edges.leader, strict=True)) == set(zip(stored.follower, stored.leader, strict=True))


def test_charts_from_listens_count_unique_listeners_across_months_and_imports(project):
    rng = np.random.default_rng(0)
    cities = {"ann": "Oslo", "bo": "oslo", "cy": "Oslo", "di": "Lima", "ed": None}
    listens = pd.DataFrame(
        {
            "listener": rng.choice(list(cities), 600),
            "artist": rng.choice(list("ABCDEFG"), 600),
            "track": "Song",
            "listened_at": pd.Timestamp("2024-02-01") + pd.to_timedelta(np.arange(600) * 4, "h"),
        }
    )
    project.import_rows("listeners", pd.DataFrame({"listener": list(cities), "city": list(cities.values())}))
    for part in (listens[:540], listens[540:]):
        project.import_rows("listens", part)
        assert "needs 20 weeks" in run_subjects(project.home, ["places"]).failures.popitem()[1]
    snapshot = Snapshot(project.home)
    with open_context(snapshot, resolve_parameters(snapshot, EDGE_TEST.parameters, {})) as context:
        (item,) = fetch_page(context, EDGE_TEST).items
    assert item["finding"].startswith("Not tested. Finding leaders needs 20 weeks")
    listens["place"] = listens.listener.map(cities).str.title()
    listens["week"] = listens.listened_at.dt.to_period("W").dt.start_time
    expected = listens.groupby(["place", "week", "artist"]).listener.nunique()
    assert project.sql("FROM listener_charts").set_index(["place", "week", "artist"])["count"].to_dict() == dict(
        expected
    )
