"""`make evaluate ARGS=hits` prints the quality figures of docs/hits.md and docs/social.md, with their settings."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import groundswell
from groundswell.storage.home import Home
from pipeline.runner import run_subjects
from resources.files.importer import import_files
from resources.lake.transactions import Lake

# Each data set's kinds of file, and the settings that differ from the defaults.
DATA_SETS = {
    "lastfm-2k": (
        ("listens", "friends", "tags"),
        [
            "social.windows_hours=[768,1536,2304]",
            "hits.first_listens=10",
            "hits.top_share=0.2",
            "hits.horizon_days=365",
        ],
    ),
    "lastfm-1k": (("listens",), ["hits.first_listens=20", "hits.top_share=0.1"]),
}
EVALUATION_SQL = """
    SELECT model, feature_set, test_songs, hit_share, mean_probability, COLUMNS('^(average_prec|gain_over|social_gain)')
    FROM hit_evaluation ORDER BY average_precision DESC"""


def print_evaluation() -> None:
    for name, (kinds, settings) in DATA_SETS.items():
        with TemporaryDirectory() as directory:
            home = Home(Path(directory))
            for kind in kinds:
                import_files(Lake(home), kind, [Path(os.environ["GROUNDSWELL_TEST_DATA"], name, f"{kind}.csv.gz")])
            if failures := run_subjects(home, ["social", "hits"], overrides=settings).failures:
                raise RuntimeError(failures)
            print(f"\n{name}, with {' '.join(settings)}")
            social_queries = ["FROM homophily_statistics", "FROM influence_networks"] if "friends" in kinds else []
            with groundswell.connect(home.path) as db:
                print(db.sql("SELECT selection_reason FROM hit_model_in_force").fetchall()[0][0])
                for query in (EVALUATION_SQL, *social_queries):
                    print(db.sql(query).df().round(3).to_string(index=False), flush=True)
