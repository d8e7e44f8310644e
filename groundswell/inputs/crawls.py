"""Tables that record crawl outcomes, problems and checkpoints, and sent alerts."""

from dataclasses import replace

from groundswell.inputs.raw import BATCH
from groundswell.storage.columns import ARTIST, DATE
from groundswell.storage.schema import Column, Table, View

SOURCE_NAME = Column("source", "VARCHAR", "The source, as `groundswell crawl` names it.")
CRAWLED_AT = Column("crawled_at", "TIMESTAMP", "When the crawl started, in UTC.")
STATE = Column("state", "VARCHAR", "`ok`, `partial` if some items failed, or `failed` if it had work and gave nothing.")
ROW_COUNT = Column("row_count", "BIGINT", "Rows fetched.")
FAILURE_COUNT = Column("failure_count", "BIGINT", "Items that failed; `crawl_problems` lists them.")
MESSAGE = Column("message", "VARCHAR", "A summary of errors and deferred work.", nullable=True, may_mention_person=True)
ITEM = Column("item", "VARCHAR", "The artist, listener or chart.", is_personal=True)

CRAWLS = Table(
    "crawls",
    "One row per finished crawl of a source.",
    (SOURCE_NAME, CRAWLED_AT, STATE, ROW_COUNT, FAILURE_COUNT, MESSAGE),
    kind="record",
)
CRAWL_PROBLEMS = Table(
    "crawl_problems",
    "One row per crawl and item that failed, was not found or is private.",
    (
        SOURCE_NAME,
        CRAWLED_AT,
        ITEM,
        Column("is_failure", "BOOLEAN", "False if the request succeeded but returned no data."),
        Column("problem", "VARCHAR", "The error message.", may_mention_person=True),
    ),
    kind="record",
)
CRAWL_CHECKPOINTS = Table(
    "crawl_checkpoints",
    "One row per batch and item on which it made progress. The next crawl resumes from the latest.",
    (
        BATCH,
        SOURCE_NAME,
        Column("task", "VARCHAR", "What was fetched, such as `history` or `friends`."),
        ITEM,
        Column("state", "VARCHAR", "The progress, as JSON."),
    ),
    kind="record",
)
SOURCE_STATUS = View(
    "source_status",
    "One row per source that was ever crawled, as of its latest crawl.",
    (
        SOURCE_NAME,
        STATE,
        replace(CRAWLED_AT, name="last_attempt_at"),
        Column("last_success_at", "TIMESTAMP", "When the last crawl started that did not fail.", nullable=True),
        ROW_COUNT,
        FAILURE_COUNT,
        MESSAGE,
    ),
    """SELECT source, state, crawled_at AS last_attempt_at,
        max(crawled_at) FILTER (state <> 'failed') OVER (PARTITION BY source) AS last_success_at,
        row_count, failure_count, message
    FROM crawls QUALIFY row_number() OVER (PARTITION BY source ORDER BY crawled_at DESC) = 1""",
    (CRAWLS,),
)
SENT_ALERTS = Table(
    "sent_alerts",
    "One row per breakout alert that the webhook accepted.",
    (DATE, ARTIST, Column("sent_at", "TIMESTAMP", "When, in UTC.")),
    kind="record",
)
