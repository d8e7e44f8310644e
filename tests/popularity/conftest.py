import pytest

from groundswell import popularity
from groundswell.popularity.demo import simulate_roster


@pytest.fixture(scope="session")
def simulated():
    roster = simulate_roster(60, 260, seed=3, breakout_share=0.3)
    return roster, popularity.MetricLoader.from_frame(roster.to_frame())
