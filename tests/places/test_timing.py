import numpy as np
import pandas as pd
import pytest

from groundswell import places
from groundswell.places.demo import SimulationConfig, simulate_charts
from groundswell.storage.views import build_select_list
from groundswell.trends import TrendsSettings
from groundswell.trends.demo import simulate_spread
from groundswell.trends.tables import BACKTEST_WEEKS, ENTRY_SCORES


def load_panels(rows):
    return places.load_source_panels(places.connect_frame(rows))


def test_a_delayed_copy_is_late_by_its_delay_and_a_twin_moves_with_it():
    rows = simulate_spread(place_count=2).rows.query("place == 'North Haven'")
    late = rows.assign(place="Late", week=rows.week + pd.Timedelta(weeks=2))
    timing, pairs = places.estimate_timing(load_panels(pd.concat([rows, rows.assign(place="Twin"), late])))
    pairs, timing = pairs.set_index(["place", "other_place"]), timing.set_index("place")
    assert pairs.weeks_later["Late", "Twin"] == -pairs.weeks_later["Twin", "Late"] == 2
    assert pairs.comovement["North Haven", "Twin"] == pytest.approx(1)
    assert pairs.comovement["Late", "Twin"] < 0.6
    assert (timing.weeks_later.Late, timing.first_share.Late, timing.first_share.Twin) == (2, 0, 1)
    assert timing.high.Twin < 0


def test_intervals_cover_zero_where_no_place_is_early():
    timings = [
        places.estimate_timing(
            load_panels(simulate_spread(place_count=5, week_count=40, chart_length=20, seed=seed).rows)
        )[0]
        for seed in range(5)
    ]
    timing = pd.concat(timings)
    assert ((timing.low < 0) & (timing.high > 0)).mean() > 0.8


def test_an_arrival_is_the_first_entry_and_a_first_chart_is_none():
    weeks = pd.date_range("2024-01-05", periods=6, freq="7D")
    filler = [(place, week, "Old", 1) for place, start in (("A", 0), ("B", 0), ("C", 4)) for week in weeks[start:]]
    entries = [
        ("A", weeks[1], "New", 40),
        ("A", weeks[3], "New", 9),
        ("A", weeks[4], "New", 2),
        ("B", weeks[3], "New", 50),
    ]
    rows = pd.DataFrame([*filler, *entries, ("C", weeks[4], "New", 3)], columns=["place", "week", "artist", "rank"])
    arrivals = places.find_arrivals(load_panels(rows)).set_index(["artist", "place"])
    first = arrivals.loc["New", "A"]
    assert (first.week, first.first_top_ten_week, first.peak_week, first.peak_rank) == (*weeks[[1, 3, 4]], 2)
    np.testing.assert_array_equal(arrivals.weeks_behind["New"].sort_index(), [0, 2, np.nan])
    assert arrivals.was_already_there["New", "C"]
    assert arrivals.weeks_behind["Old"].isna().all()


def test_all_weeks_and_places_are_studied_by_default():
    long, wide = (
        places.from_frame(simulate_charts(SimulationConfig(count, weeks, 20, 10), seed=0).rows)
        for count, weeks in ((2, 300), (210, 3))
    )
    assert (len(long.weeks), len(wide.places)) == (300, 210)


def test_places_charted_from_listens_get_coming_artists():
    charts = simulate_spread(place_count=3, week_count=8, chart_length=20).rows
    db = places.connect_frame(charts[:0])
    db.register("listens", charts.groupby(["place", "week", "artist"], as_index=False)["count"].sum())
    db.execute(
        """CREATE OR REPLACE VIEW listener_charts AS
        SELECT place, date_trunc('week', week)::DATE AS week, artist, count FROM listens"""
    )
    db.register("place_weeks", places.load(db).compute_coverage())
    db.register("place_pairs", places.estimate_timing(places.load_source_panels(db))[1])
    for table in (ENTRY_SCORES, BACKTEST_WEEKS):
        db.execute(f"CREATE VIEW {table.name} AS SELECT {build_select_list(table)} LIMIT 0")
    coming = places.list_coming_artists(db, TrendsSettings()).df()
    assert set(coming.place) == set(charts.place)
    assert coming.merge(charts, on=["place", "artist"]).empty
