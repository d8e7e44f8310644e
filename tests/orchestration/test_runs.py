"""Partition status, staleness, downstream assets, and incremental runs against full builds."""

import shutil
from datetime import UTC, date, datetime, timedelta
from random import Random

import dagster as dg
import pandas as pd
import pytest

from groundswell.errors import UserError
from groundswell.storage import code_version
from groundswell.subjects import get_group_name, get_tables
from pipeline import status
from pipeline.build import build_definitions
from pipeline.instance import open_instance
from resources.lake.io_manager import LakeResource
from resources.lake.transactions import Lake
from resources.lake.undo import undo_import
from tests.conftest import Project

POPULARITY_KEY = dg.AssetKey("artist_popularity")


def make_metrics(days, base_value=1000):
    rows = [(str(day), artist, base_value + 50 * rank + day.day) for day in days for rank, artist in enumerate("ABC")]
    return pd.DataFrame(rows, columns=["date", "artist", "value"]).assign(metric="deezer_fans")


def list_materialized_days(result):
    events = result.get_asset_materialization_events()
    return [event.partition for event in events if event.asset_key == POPULARITY_KEY]


def get_state(project, subject):
    return next(row for row in status.list_subjects(project.home) if row[0] == subject)


def test_exactly_the_computed_and_restated_days_get_events(project):
    days = [datetime.now(UTC).date() - timedelta(ago) for ago in (4, 3, 2, 1)]
    project.import_rows("metrics", make_metrics(days))
    assert list_materialized_days(project.materialize("metrics", "artist_popularity")) == list(map(str, days))
    assert list_materialized_days(project.materialize("artist_popularity")) == []
    project.import_rows("metrics", make_metrics(days[-1:], base_value=1001))
    assert list_materialized_days(project.materialize("artist_popularity")) == [str(days[-1])]

    project.import_rows("metrics", make_metrics([days[0] - timedelta(200)]))
    recent_days = (str(days[-1]), str(datetime.now(UTC).date()))  # As the UI's "All", which omits earlier days.
    assert str(days[0] - timedelta(200)) in list_materialized_days(
        project.materialize("artist_popularity", partitions=recent_days)
    )
    definitions = build_definitions(LakeResource(str(project.home.path)))

    @dg.asset(partitions_def=definitions.resolve_assets_def(POPULARITY_KEY).partitions_def)
    def daily_digest(artist_popularity: pd.DataFrame):
        return artist_popularity

    merged = dg.Definitions.merge(
        definitions, dg.Definitions([daily_digest], jobs=[dg.define_asset_job("digest", "daily_digest")])
    )
    rows = (
        merged.resolve_job_def("digest").execute_in_process(partition_key=str(days[1])).output_for_node("daily_digest")
    )
    assert list(rows.date.dt.date) == 3 * [days[1]]
    assert daily_digest.key not in merged.resolve_job_def("daily").asset_layer.executable_asset_keys


def test_a_launchpad_setting_takes_effect_and_shows_as_differing(project):
    project.import_rows("metrics", make_metrics([date(2024, 1, 1), date(2024, 1, 2)]))
    project.run()
    with open_instance(Lake(project.home)) as instance:
        project.run()
        assert instance.get_runs_count() == 1  # There was nothing to do.
    result = project.materialize("popularity_movers", settings=["popularity.drop_glitches=false"])
    difference = "popularity.drop_glitches=false (home: true)"
    assert (
        result.asset_materializations_for_node("popularity_movers")[0].metadata["differs_from_home"].value == difference
    )
    assert get_state(project, "popularity")[1] == "stale" and difference in get_state(project, "popularity")[3]
    project.run()
    assert get_state(project, "popularity")[1] == "current"


def test_the_launchpad_cannot_redirect_a_key_and_a_run_never_creates_a_home(project, monkeypatch):
    monkeypatch.setenv("MUSIC_HOME", str(project.home.path))
    resource = LakeResource(dg.EnvVar("MUSIC_HOME"))
    with pytest.raises(UserError, match="does not exist"):
        resource.open_lake()
    Lake(project.home)
    project.home.settings_file.write_text('schedule.daily = "7 7 * * *"')
    assert build_definitions(resource).resolve_schedule_def("every_day").cron_schedule == "7 7 * * *"
    for name in ("services.lastfm.url", "services.spotify.token_url", "site.url"):
        setting = f"{name}=http://127.0.0.1:9/"
        with pytest.raises(UserError, match=f"cannot change {name}"):
            resource.open_lake([setting])
        LakeResource(resource.home, [setting]).open_lake([setting])  # The command line may.


def test_the_code_version_covers_every_imported_module(monkeypatch):
    read_source = code_version._read_source
    versions = {name: code_version.compute_code_version(name) for name in ("assets.hits", "assets.audio")}
    monkeypatch.setattr(
        code_version, "_read_source", lambda name: read_source(name) + "#" * name.endswith("listen_arrays")
    )
    changed = [name for name in versions if code_version.compute_code_version.__wrapped__(name) != versions[name]]
    assert changed == ["assets.hits"]


def test_a_result_goes_when_its_data_does(project):
    connections = pd.DataFrame({"source": ["ann", "bo"], "target": ["bo", "cy"], "kind": "follow"})
    batch = project.import_rows("connections", connections).imported[0].batch
    project.run("community")
    undo_import(Lake(project.home), batch)
    assert get_state(project, "community")[1] == "stale"
    project.run()
    assert project.sql("FROM centralities").empty and get_state(project, "community")[1] == "no input"


@pytest.mark.parametrize("seed", [1])
def test_incremental_runs_equal_a_full_build(project, seed):
    """Late rows, `undo` and changed settings, in a random order, with a run after each."""
    random, batches, settings = Random(seed), [], []

    def import_late_rows():
        start = date(2024, 1, 1) + timedelta(random.randrange(110))
        metrics = make_metrics([start + timedelta(step) for step in range(12)], random.randrange(900, 1100))
        times = [pd.Timestamp(start) + timedelta(minutes=random.randrange(3000)) for _ in range(60)]
        names = {column: random.choices("abcde", k=60) for column in ("listener", "artist", "track")}
        for kind, rows in (("metrics", metrics), ("listens", pd.DataFrame(names | {"listened_at": times}))):
            batches.append(project.import_rows(kind, rows).imported[0].batch)

    def undo_batch():
        undo_import(Lake(project.home), batches.pop(random.randrange(2, len(batches))))

    def change_settings():
        settings.append(random.choice(["popularity.drop_glitches=false", "social.windows_hours=[3,30]"]))

    project.import_rows("friends", pd.DataFrame({"listener": list("aabcd"), "friend": list("bccde")}))
    project.import_rows("tags", pd.DataFrame({"artist": list("abcde"), "tag": list("xxyyz"), "weight": 100}))
    project.home.settings_file.write_text("social.shuffles = 2\nsocial.snapshot_months = 1")
    import_late_rows()
    for change in (
        import_late_rows,
        *random.sample([import_late_rows, undo_batch, change_settings], 3),
        import_late_rows,
    ):
        change()
        project.run("popularity", "social", settings=settings)
    rebuilt = Project(project.directory / "rebuilt")
    shutil.copytree(project.home.path, rebuilt.home.path, ignore=shutil.ignore_patterns("dagster"))
    derived_tables = [table for table in get_tables().values() if table.kind == "derived"]
    with Lake(rebuilt.home).begin_transaction() as transaction:
        transaction.builds = dict.fromkeys(derived_tables)
        transaction.commit()
    rebuilt.run("popularity", "social", settings=settings)
    assert len(project.sql("FROM influence_events")) and len(project.sql("FROM artist_popularity"))
    for table in (
        table for table in derived_tables if get_group_name(table.name) in ("inputs", "popularity", "social")
    ):
        query = f"FROM {table.name} ORDER BY ALL"
        pd.testing.assert_frame_equal(project.sql(query), rebuilt.sql(query), obj=table.name)
