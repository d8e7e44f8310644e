"""The cluster's settings and messages."""

import subprocess
import sys

import pandas as pd
import pytest

from groundswell.errors import UserError
from pipeline.runner import run_subjects

CLUSTER_SETTINGS = ["cluster.redis=redis://queue.invalid", "cluster.postgres=postgresql://me@history.invalid/runs"]


@pytest.mark.parametrize(
    ("setting", "hint"),
    [
        ("cluster.redis=redis://:hunter2@queue.invalid", "GROUNDSWELL_REDIS_PASSWORD"),
        ("cluster.postgres=postgresql://me:hunter2@history.invalid/runs", "GROUNDSWELL_POSTGRES_PASSWORD"),
        ("cluster.postgres=postgresql://me@history.invalid/runs?password=hunter2", "GROUNDSWELL_POSTGRES_PASSWORD"),
        ("cluster.postgres=postgresql://me:hunter2/x@history.invalid/runs", "GROUNDSWELL_POSTGRES_PASSWORD"),
        ("cluster.postgres=", "postgresql://USER@HOST/DATABASE"),
        ("cluster.redis=queue.invalid:6379", "redis://HOST:6379"),
        ("cluster.redis=redis://queue.invalid:port", "redis://HOST:6379"),
    ],
)
def test_a_wrong_url_is_refused_without_being_repeated(project, setting, hint):
    with pytest.raises(UserError, match=hint) as refusal:
        project.home.load_settings([*CLUSTER_SETTINGS, setting])
    assert "hunter2" not in str(refusal.value)


def test_without_the_extra_one_message_says_so(project, monkeypatch):
    project.import_rows("friends", pd.DataFrame({"listener": ["a"], "friend": ["b"]}))
    project.import_rows(
        "listens", pd.DataFrame([{"listener": "a", "artist": "A", "track": "T", "listened_at": "2024-01-01"}])
    )
    monkeypatch.setitem(sys.modules, "dagster_celery", None)
    with pytest.raises(UserError, match=r"Install groundswell\[cluster\]"):
        run_subjects(project.home, overrides=CLUSTER_SETTINGS)


def test_one_machine_loads_nothing_of_the_cluster(project, monkeypatch):
    monkeypatch.setenv("GROUNDSWELL_HOME", str(project.home.path))
    script = "import sys, pipeline.cli, pipeline.runner, pipeline.definitions; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "dagster" in loaded and not loaded & {"celery", "redis", "dagster_celery", "dagster_postgres"}
