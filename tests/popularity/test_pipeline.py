from datetime import UTC, date, datetime
from unittest.mock import Mock

import numpy as np
import pandas as pd

import groundswell
from groundswell import plots, popularity
from groundswell.date_range import DateRange
from groundswell.popularity import charts
from resources.lake.transactions import Lake
from resources.lake.undo import undo_import


def assert_charts_contain(db, expected_text):
    """Render each chart. `expected_text` maps a chart's name to text that only its data can put in the SVG."""
    for name, text in expected_text.items():
        assert text in plots.render_svg(plots.build_spec(getattr(charts, name)(db))), name


def render_polygon(db, day):
    return plots.render_svg(plots.build_spec(charts.polygon(db, day=day)))


def test_real_daily_metrics_give_scores_ranks_and_charts(project, data):
    project.import_rows("metrics", data / "metrics/label_daily.csv.gz")
    project.import_rows(
        "roster", pd.DataFrame({"artist": ["Casa 24", "PYRO", "ZACKO"], "genre": ["Folk; rock", "pop", "Pop; folk"]})
    )
    project.import_rows("events", pd.DataFrame({"artist": ["Casa 24"], "date": "2025-07-25", "name": "Summer EP"}))
    project.run("popularity")
    db = groundswell.connect(project.home.path)
    scores = db.sql("FROM artist_popularity").df()
    assert scores.date.nunique() == 113 and scores.artist.nunique() == 9
    assert scores.groupby("artist").gap0.mean().idxmax() == "Casa 24"
    ranks = db.sql(
        "SELECT DISTINCT label, artist, rank FROM popularity_ranks WHERE date = '2025-08-01' ORDER BY ALL"
    ).df()
    assert ranks.to_numpy().tolist() == [
        ["folk", "Casa 24", 1],
        ["folk", "ZACKO", 2],
        ["pop", "PYRO", 1],
        ["pop", "ZACKO", 2],
        ["rock", "Casa 24", 1],
    ]
    assert list(db.sql("FROM popularity_movers WHERE event = 'Summer EP' ORDER BY days").df().days) == [28, 90]
    assert db.sql("FROM event_effects").df().metric.nunique() == 6
    assert db.sql("FROM metric_forecasts").df().artist.nunique() == 9
    moves = db.sql(
        """SELECT m.change, sum(c.change) AS total FROM popularity_movers m JOIN move_causes c USING (days, artist)
        GROUP BY days, artist, m.change"""
    ).df()
    assert len(moves) > 10
    np.testing.assert_allclose(moves.change, moves.total, atol=1e-9)
    expected_text = {
        "leaders": "PYRO",
        "timeline": ">TOPSIS<",
        "polygon": ">spotify followers<",
        "scatter": "artist: PYRO",
        "movers": "Mostly from: ",
        "causes": "metric: spotify",
        "outlook": ">Summer EP<",
        "agreement": "method: GAP0",
    }
    assert_charts_contain(db, expected_text)
    first_date = scores.date.min().date()
    assert f"Casa 24 on {first_date}" in render_polygon(db, first_date)


def test_real_snapshot_gives_ranks_and_agreement_from_one_load(project, data, monkeypatch):
    monkeypatch.setattr(popularity, "MetricLoader", Mock(wraps=popularity.MetricLoader))
    project.import_rows("metrics", data / "metrics/artists_snapshot.csv.gz")
    project.run("popularity")
    assert popularity.MetricLoader.call_count == 1
    assert set(project.sql("FROM artist_popularity WHERE rank <= 3").artist) == {"The Weeknd", "Taylor Swift", "Drake"}
    spearman = project.sql("FROM popularity_agreement WHERE method = 'gap0'").set_index("protocol").spearman
    assert 0.3 < spearman.held_out < spearman.paper


def test_first_crawl_of_one_artist_gives_a_timeline(project):
    days = pd.date_range("2024-01-01", periods=40)
    views = pd.DataFrame({"date": days, "artist": "Solo", "metric": "wikipedia_views", "value": 100 + np.arange(40)})
    today = pd.DataFrame({"date": days[-1], "artist": "Solo", "metric": ["deezer_fans", "lastfm_plays"], "value": 70})
    project.import_rows("metrics", pd.concat([views, today]))
    notes = " ".join(project.run("popularity").notes)
    assert "one artist alone" in notes and "lastfm_plays" in notes
    db = groundswell.connect(project.home.path)
    assert list(db.sql("FROM artist_popularity ORDER BY date").df().metric_count) == [1] * 10 + [2]
    assert db.sql("FROM popularity_movers").df().change.item() > 0
    expected_text = {
        "leaders": "artist: Solo",
        "timeline": ">TOPSIS<",
        "polygon": ">wikipedia views<",
        "movers": "Mostly from: wikipedia_views",
        "outlook": "Popularity: ",
    }
    assert_charts_contain(db, expected_text)
    # There is no evaluation and no 28-day change yet, so these charts have only their titles.
    titles = {"scatter": "Scores against", "agreement": "Agreement with the target", "causes": "What moved Solo"}
    assert_charts_contain(db, titles)
    assert "Solo has no score that day" in render_polygon(db, date(2025, 6, 1))


def test_split_backfills_and_late_observations_match_full_run(project):
    def make_rows(start_date, end_date, value):
        rows = pd.DataFrame({"date": pd.date_range(start_date, end_date), "metric": "x_fans"})
        return pd.concat([rows.assign(artist="A", value=value), rows.assign(artist="B", value=9000)])

    def assert_stored(*batches):
        expected = popularity.timelines(pd.concat(batches))
        stored = project.sql("FROM artist_popularity ORDER BY date, artist")
        pd.testing.assert_frame_equal(stored, expected, check_dtype=False)

    january = make_rows("2024-01-20", "2024-01-30", 100), make_rows("2024-01-31", "2024-01-31", 900)
    project.import_rows("metrics", pd.concat(january))
    project.run("popularity", date_range=DateRange(date(2024, 1, 25), date(2024, 1, 31)))
    project.run("popularity", date_range=DateRange(date(2024, 1, 20), date(2024, 1, 24)))
    assert_stored(*january)
    project.run("popularity")
    february = make_rows("2024-02-02", "2024-02-03", 900)  # Confirms the level shift of January 31.
    project.import_rows("metrics", february)
    project.run("popularity")
    assert_stored(*january, february)
    # A new source restates January's index, and so does its removal.
    new_source = make_rows("2024-03-02", "2024-03-03", 50).assign(metric="y_fans")
    project.import_rows("metrics", new_source)
    project.run("popularity")
    assert_stored(*january, february, new_source)
    undo_import(Lake(project.home), project.sql("FROM imports WHERE kind = 'metrics'").batch.max())
    project.run("popularity")
    assert_stored(*january, february)


def test_recent_alert_is_recorded_once_and_survives_a_correction(project):
    days = pd.date_range(end=datetime.now(UTC).date(), periods=60)
    rows = pd.DataFrame({"date": days, "artist": "A", "metric": "x_streams", "value": [100] * 50 + [400] * 10})
    project.import_rows("metrics", rows)
    project.run("popularity", settings=["popularity.carry_days=3"])
    assert len(project.sql("FROM breakout_alerts")) == 1 and project.sql("FROM recorded_alerts").empty
    project.run("popularity")
    project.import_rows("metrics", rows.assign(value=100))
    project.run("popularity")
    assert project.sql("FROM breakout_alerts").empty
    assert project.sql("SELECT growth, is_backtest FROM alert_outcomes").to_numpy().tolist() == [[3, False]]
