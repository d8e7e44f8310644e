import pandas as pd
import pytest

from groundswell import places
from groundswell.errors import UserError
from groundswell.places.demo import SimulationConfig, simulate_charts

CONFIG = SimulationConfig(places=4, weeks=40, artists=100, chart_length=50)


@pytest.fixture(scope="module")
def spotify():
    return simulate_charts(CONFIG, seed=0).rows.assign(service="Spotify")


@pytest.fixture(scope="module")
def shazam():
    rows = simulate_charts(CONFIG, seed=1).rows.drop(columns="count").assign(service="shazam")
    return rows[rows.place.isin(["Ashford", "Branford"])]


def test_second_service_does_not_change_selected_charts(spotify, shazam):
    one_service, two_services = places.from_frame(spotify), places.from_frame(pd.concat([spotify, shazam]))
    pd.testing.assert_frame_equal(two_services.compute_coverage(), one_service.compute_coverage())
    assert "Left out 80 weekly charts" in two_services.notes[0]


def test_a_gap_is_not_filled_from_another_service(spotify, shazam):
    gap = (spotify.place == "Ashford") & (spotify.week == spotify.week.max() - pd.Timedelta(weeks=9))
    coverage = places.from_frame(pd.concat([spotify[~gap], shazam])).compute_coverage()
    assert coverage.query("state != 'used'").place.tolist() == ["Ashford"]


def test_a_service_can_be_chosen(spotify, shazam):
    rows = pd.concat([spotify, shazam])
    chosen = places.from_frame(rows, places.PlacesSettings(service="Shazam"))
    pd.testing.assert_frame_equal(chosen.compute_coverage(), places.from_frame(shazam).compute_coverage())
    with pytest.raises(UserError, match="Choose from shazam, spotify"):
        places.from_frame(rows, places.PlacesSettings(service="tidal"))


def test_service_delay_creates_no_edge(spotify):
    early = spotify.assign(place=spotify.place.astype(str) + " East", service="shazam", count=spotify["count"] / 1e3)
    rows = pd.concat([spotify, early.assign(week=early.week - pd.Timedelta(weeks=2))])
    assert len(places.study_leadership(places.from_frame(rows.drop(columns="service"))).edges)
    matrices = places.from_frame(rows)
    assert places.study_leadership(matrices).edges.empty
    first_places = (
        places.find_arrivals(places.load_source_panels(places.connect_frame(rows))).query("weeks_behind == 0").place
    )
    assert first_places.str.endswith("East").mean() == 0.5
    assert len(set(places.from_frame(rows, places.PlacesSettings(most_active=2)).sources)) == 2
