"""`python -m benchmarks.library_calls SUBJECT HOME` makes a subject's documented calls, as a notebook would."""

import sys

from duckdb import DuckDBPyConnection

import groundswell
from groundswell import community, hits, places, popularity, recommend, trends
from groundswell.storage.home import Home


def compare_hit_models(db: DuckDBPyConnection, home: Home) -> object:
    settings = home.load_settings()
    frames = [db.table(name).df() for name in ("listens", "friends", "tags")]
    return hits.compare_models(hits.build_examples(*frames, settings.hits, settings.social), settings.hits)


CALLS = {
    "popularity": lambda db, _: popularity.timelines(db.table("metrics").df()),
    "trends": lambda db, _: trends.predict(db.table("charts").df()),
    "hits": compare_hit_models,
    "places": lambda db, _: places.study_leadership(places.load(db)),
    "community": lambda db, _: community.compute_centralities(db.table("member_links").df()),
    "recommend": lambda db, _: recommend.recommend_songs(recommend.load_site(db)),
}

if __name__ == "__main__":
    subject, path = sys.argv[1:]
    CALLS[subject](groundswell.connect(path), Home.find(path))
