"""Configuration of Dagster's Celery executor, its workers and its PostgreSQL storage. They load only when used."""

import os
import socket
import warnings
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import xxhash

from groundswell.errors import UserError
from groundswell.settings import Settings
from groundswell.storage.home import Home

if TYPE_CHECKING:
    import dagster as dg

REDIS_PASSWORD, POSTGRES_PASSWORD = "GROUNDSWELL_REDIS_PASSWORD", "GROUNDSWELL_POSTGRES_PASSWORD"
CONNECT_TIMEOUT_S = 10
PING_TIMEOUT_S = 3


def require_cluster_extra() -> None:
    if not all(map(find_spec, ("dagster_celery", "dagster_postgres", "redis"))):
        raise UserError("A cluster needs the `cluster` extra. Install groundswell[cluster], or remove [cluster].")


def define_executor(home: Home, settings: Settings) -> dg.ExecutorDefinition:
    """The config is computed in the run's process, so the Redis password is in no run config or snapshot."""
    require_cluster_extra()
    from dagster_celery import celery_executor

    # dagster-celery declares its task again for each step that it sends.
    warnings.filterwarnings("ignore", "Task name 'execute_plan'")

    def get_executor_config(_: Any) -> dict[str, Any]:
        url = _get_redis_url(settings)
        return {"broker": url, "backend": url, "config_source": _get_celery_config(home, settings)}

    return celery_executor.configured(get_executor_config, name="cluster", config_schema={})


def run_worker(home: Home, settings: Settings) -> None:
    """Run the home's steps, one at a time, until stopped."""
    require_redis(settings)
    from dagster_celery.app import app

    url = _get_redis_url(settings)
    app.conf.update(_get_celery_config(home, settings), broker_url=url, result_backend=url)
    # In the main thread, Dagster would take a request to stop for a failure of the step.
    # In a forked child, audio could not start its processes. Hence the thread pool.
    options = ["--pool=threads", "--concurrency=1", "--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.start(["--quiet", "worker", f"--hostname={os.getpid()}@{socket.gethostname()}", "--loglevel=WARNING", *options])


def count_workers(home: Home, settings: Settings, max_count: int = 1) -> int:
    """How many workers answer a ping, up to `max_count`."""
    from celery import Celery

    with Celery(broker=_get_redis_url(settings), set_as_current=False) as app:
        app.conf.update(_get_celery_config(home, settings))
        return len(app.control.ping(timeout=PING_TIMEOUT_S, limit=max_count))


def require_redis(settings: Settings) -> None:
    require_cluster_extra()
    import redis

    try:
        with redis.from_url(_get_redis_url(settings), socket_connect_timeout=CONNECT_TIMEOUT_S) as server:
            server.ping()
    except redis.RedisError as error:
        hint = f"Check cluster.redis and {REDIS_PASSWORD}."
        raise UserError(f"Cannot use Redis at {settings.cluster.redis}: {error} {hint}") from None


def get_postgres_config(settings: Settings) -> dict[str, Any]:
    """The `postgres_db` of `dagster.yaml`, after a test of the connection. It names the password's variable."""
    require_cluster_extra()
    import psycopg2
    import sqlalchemy

    dsn = settings.cluster.postgres
    if POSTGRES_PASSWORD not in os.environ:
        raise UserError(f"Set {POSTGRES_PASSWORD} to the password for {dsn}.")
    try:
        psycopg2.connect(dsn, password=os.environ[POSTGRES_PASSWORD], connect_timeout=CONNECT_TIMEOUT_S).close()
    except psycopg2.Error as error:
        hint = f"Check cluster.postgres and {POSTGRES_PASSWORD}."
        raise UserError(f"Cannot use PostgreSQL at {dsn}: {str(error).splitlines()[0]}. {hint}") from None
    url = sqlalchemy.make_url(dsn)
    return {
        "scheme": "postgresql+psycopg2",
        "username": url.username,
        "password": {"env": POSTGRES_PASSWORD},
        "hostname": url.host,
        "port": url.port or 5432,
        "db_name": url.database,
        "params": dict(url.query),
    }


def _get_redis_url(settings: Settings) -> str:
    if not (password := os.environ.get(REDIS_PASSWORD)):
        return settings.cluster.redis
    scheme, _, authority = settings.cluster.redis.partition("://")
    user, _, location = authority.rpartition("@")
    return f"{scheme}://{user}:{quote(password, safe='')}@{location}"


def _get_celery_config(home: Home, settings: Settings) -> dict[str, Any]:
    return {
        "broker_transport_options": {
            # Homes that share a Redis must not take each other's steps.
            "global_keyprefix": f"groundswell-{xxhash.xxh3_64_hexdigest(os.fsencode(home.path))}:",
            "visibility_timeout": settings.cluster.redelivery_timeout_s,
        },
        "accept_content": ["json"],
        "result_expires": 7 * 24 * 3600,  # Longer than any step.
        # A step is acknowledged when it ends, so Redis delivers a killed worker's step again.
        "task_acks_late": True,
        "worker_prefetch_multiplier": 1,  # A busy worker holds no step that an idle one could take.
        "worker_redirect_stdouts": False,
    }
