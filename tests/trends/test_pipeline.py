import pandas as pd

import groundswell
from assets import trends as assets
from groundswell import plots, trends
from groundswell.storage.staleness import get_subject_status
from groundswell.trends import charts as trend_charts
from groundswell.trends.demo import generate_dataset, simulate_spread
from pipeline.web.context import open_context
from pipeline.web.queries import fetch_page, resolve_parameters
from pipeline.web.sections.trends import RISING
from pipeline.web.snapshot import Snapshot
from resources.lake.builds import build_tables
from resources.lake.transactions import Lake
from resources.lake.undo import undo_import

CHARTS = simulate_spread(place_count=4, week_count=20, chart_length=25).rows
WEEKS = CHARTS.week.unique()
BACKTEST_TABLES = ("entry_scores", "top_ten_scores", "backtest_weeks", "backtest_reliability", "song_chart_history")


def build_trends(project):
    """Build the prediction tables without Dagster's start-up."""
    for asset in (assets.chart_trends, assets.live_trends, assets.live_trend_outcomes):
        with build_tables(Lake(project.home), asset.spec) as build:
            assert not build.is_blocked


def read_backtests(project):
    return {name: project.sql(f"FROM {name} ORDER BY ALL") for name in BACKTEST_TABLES}


def fetch_items(project, query, **parameters):
    snapshot = Snapshot(project.home)
    with open_context(snapshot, resolve_parameters(snapshot, query.parameters, parameters)) as context:
        return fetch_page(context, query).items


def list_artists(project, query, **parameters):
    return [item["artist"] for item in fetch_items(project, query, **parameters)]


def assert_backtests_equal(actual, expected):
    for name in BACKTEST_TABLES:
        pd.testing.assert_frame_equal(actual[name], expected[name], check_exact=True, obj=name)


def test_updates_equal_full_builds_and_live_predictions_are_records(project, module_project):
    module_project.import_rows("charts", CHARTS)
    build_trends(module_project)
    project.import_rows("charts", CHARTS[CHARTS.week <= WEEKS[13]])
    build_trends(project)
    first_backtests, first_live = read_backtests(project), project.sql("FROM live_predictions ORDER BY ALL")
    assert set(first_live.week) == {WEEKS[13]}
    assert project.sql("FROM trend_track_record WHERE NOT is_backtest").empty

    project.import_rows("charts", CHARTS[CHARTS.week > WEEKS[13]])
    build_trends(project)
    assert_backtests_equal(read_backtests(project), read_backtests(module_project))
    pd.testing.assert_frame_equal(project.sql("FROM live_predictions WHERE run_id = 1 ORDER BY ALL"), first_live)
    published = project.sql("FROM entry_predictions ORDER BY week, place, artist, track")
    assert set(published.week[~published.is_backtest]) == {WEEKS[13], WEEKS[-1]}
    expected = trends.predict(CHARTS).sort_values(["week", "place", "artist", "track"])
    assert list(published.reasons) == list(expected.reasons)
    assert list(published.probability) == list(expected.probability)

    picks = first_live.query("task == 'entry' and rank <= 10")
    hits = picks.merge(CHARTS[CHARTS.week <= WEEKS[17]][["place", "artist", "track"]].drop_duplicates())
    hit_counts_sql = (
        "SELECT sum(hit_count) AS n FROM trend_track_record WHERE week = ? AND task = 'entry' GROUP BY is_backtest"
    )
    assert list(project.sql(hit_counts_sql, WEEKS[13]).n) == [len(hits)] * 2

    undo_import(Lake(project.home), int(project.sql("FROM imports").batch.max()))
    assert list(project.sql("FROM live_runs ORDER BY run_id").is_withdrawn) == [False, True]
    build_trends(project)
    assert_backtests_equal(read_backtests(project), first_backtests)
    assert project.sql("SELECT max(week) AS week FROM entry_predictions").week.item() == WEEKS[13]

    project.import_rows("charts", CHARTS[CHARTS.week > WEEKS[13]])
    project.import_rows("aliases", pd.DataFrame({"artist": [hits.artist[0]], "same_as": "Renamed"}))
    build_trends(project)
    assert list(project.sql("FROM live_runs ORDER BY run_id").is_in_force) == [True, False, True]
    assert project.sql("FROM song_chart_history WHERE artist = ?", hits.artist[0]).empty
    assert project.sql("FROM live_outcomes WHERE run_id = 1").is_hit.sum() == len(hits)


def test_short_history_names_the_rule_and_an_experiment_records_nothing_until_adopted(project):
    project.import_rows("charts", CHARTS[CHARTS.week <= WEEKS[6]])
    notes = " ".join(project.run("trends", settings=["trends.seed=1"]).notes)
    assert "entry_predictions uses the simple rule" in notes
    assert "at least 13 consecutive weeks" in notes
    assert project.sql("SELECT DISTINCT method, is_backtest FROM entry_predictions").values.tolist() == [["rule", True]]
    assert project.sql("FROM live_predictions").empty
    local_artists = set(CHARTS.artist[(CHARTS.place == "North Haven") & CHARTS.week.isin(WEEKS[3:7])])
    rising_artists = set(list_artists(project, RISING))
    assert set(list_artists(project, RISING, place="North Haven")) == rising_artists & local_artists < rising_artists

    project.home.settings_file.write_text("trends.seed = 1")
    assert get_subject_status("trends", project.home.read_manifest(), project.home.load_settings()).state == "stale"
    build_trends(project)
    assert get_subject_status("trends", project.home.read_manifest(), project.home.load_settings()).state == "current"
    assert set(project.sql("FROM entry_predictions WHERE NOT is_backtest").week) == {WEEKS[6]}


def test_demo_recovers_the_routes(project):
    dataset = generate_dataset(project.directory, seed=0, scale=0.5)
    project.import_rows(*dataset.files[0])
    build_trends(project)
    with groundswell.connect(project.home.path) as db:
        routes, *precisions = dataset.get_findings(db)
        assert (routes.ground_truth, routes.result) == ("12 routes", "12 of them, 0 false")
        assert len(precisions) == 2
        svg = plots.render_svg(plots.build_spec(trend_charts.reliability(db)))
    assert "predictions: " in svg


def test_metrics_alone_give_scouting(project):
    days = pd.DataFrame({"date": pd.date_range("2025-01-01", periods=60), "day": range(60)})
    rows = days.merge(
        pd.DataFrame({"artist": list("ABCD"), "slope": [0, 1, 30, 0], "base": [1e6, 900, 800, 700]}), "cross"
    )
    rows = rows.assign(metric="spotify_followers", value=rows.base + rows.slope * rows.day)
    project.import_rows("metrics", rows[["date", "artist", "metric", "value"]])
    project.import_rows("roster", pd.DataFrame({"artist": ["C"], "genre": "Folk"}))
    project.run("trends")
    assert list_artists(project, RISING) == ["C"]
    assert list_artists(project, RISING, roster="only", genre="folk") == ["C"]
    assert list_artists(project, RISING, roster="exclude") == []
