"""The overview section: the briefing, totals, and the freshness of each source and subject."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
from markupsafe import Markup

from groundswell.storage.schema import Column
from groundswell.subjects import SUBJECTS
from pipeline.web import status
from pipeline.web.context import QueryContext
from pipeline.web.queries import fetch_rows
from pipeline.web.sections import briefing
from pipeline.web.specs import Findings, Page, Query, Section, make_link

MAX_CRAWL_AGE_DAYS = 2  # Crawls are daily.
_MEMBERS_SQL = "(SELECT member FROM centralities UNION SELECT member FROM recommendations WHERE rank = 1)"
# Column name: (description, FROM clause, argument of count()).
_TOTAL_COLUMNS = {
    "artist_count": ("Artists scored on the latest day.", "popularity_breakdown", "DISTINCT artist"),
    "listen_count": ("Listens held.", "listen_events", "*"),
    "open_candidates": ("Scored songs whose outcome is still open.", "hit_predictions WHERE outcome IS NULL", "*"),
    "place_count": ("Places compared.", "taste_clusters", "*"),
    "member_count": ("Members with connections or recommendations.", _MEMBERS_SQL, "*"),
    "recording_count": ("Audio files imported.", "audio_files", "*"),
}


def _register_subject_status(context: QueryContext) -> None:
    manifest = context.snapshot.manifest
    rows = [
        (
            name,
            subject.question,
            status.get_status(context.snapshot, name),
            status.get_build_time(manifest, name),
            f"/{name}",
        )
        for name, subject in SUBJECTS.items()
    ]
    frame = pd.DataFrame(rows, columns=["subject", "question", "status", "computed_at", "url"])
    context.db.register("subject_status", frame.reset_index())


TOTALS = Query(
    "totals",
    "In this home",
    "How much the home holds; null for none.",
    "SELECT "
    + ", ".join(
        f"nullif((SELECT count({argument}) FROM {source}), 0) AS {name}"
        for name, (_, source, argument) in _TOTAL_COLUMNS.items()
    ),
    tuple(Column(name, "BIGINT", description, nullable=True) for name, (description, _, _) in _TOTAL_COLUMNS.items()),
    "artist_count",
    is_summary=True,
)
SOURCES = Query(
    "sources",
    "Sources",
    "When each service, and each kind of file, last brought data.",
    """SELECT *, date_diff('day', arrived_at, now()::TIMESTAMP) AS days_ago FROM (
        SELECT source, 'crawl' AS kind, state AS status, last_success_at AS arrived_at, row_count, message
        FROM source_status
        UNION ALL SELECT kind, 'import', 'ok', max(imported_at), arg_max(row_count, batch), NULL
        FROM imports WHERE kind <> 'crawl' GROUP BY kind)""",
    (
        Column("source", "VARCHAR", "The service, or the kind of file."),
        Column("kind", "VARCHAR", "`crawl` or `import`."),
        Column("status", "VARCHAR", "`ok`, or for a service whose last crawl fell short, `partial` or `failed`."),
        Column("arrived_at", "TIMESTAMP", "The last import or successful crawl, in UTC.", nullable=True),
        Column("days_ago", "INTEGER", "Days since then.", nullable=True),
        Column("row_count", "BIGINT", "Rows that the last import or crawl brought."),
        Column("message", "VARCHAR", "What went wrong.", nullable=True),
    ),
    "status = 'ok', kind, source",
    labels={"kind": "By"},
    page_size=20,
)
SUBJECT_STATUS = Query(
    "subjects",
    "Subjects",
    "A stale subject has newer data than its results. `groundswell run` brings it up to date.",
    "FROM subject_status",
    (
        Column("subject", "VARCHAR", "The subject."),
        Column("question", "VARCHAR", "What it answers."),
        Column("status", "VARCHAR", "`up to date`, `stale`, `no results` or `no data`."),
        Column("computed_at", "TIMESTAMP", "When it last ran, in UTC.", nullable=True),
        Column("url", "VARCHAR", "Its page in the explorer."),
    ),
    "index",
    prepare=_register_subject_status,
    links={"subject": make_link("", url="url")},
    hidden_columns=("url",),
)


def _iter_findings(context: QueryContext) -> Iterator[Markup]:
    if not context.snapshot.manifest.tables:
        return
    sentences = list(briefing.iter_findings(context))
    yield from sentences or [Markup("There is no move, alert or prediction for this date and these artists.")]
    problems = [
        f"{row['subject']} {'is stale' if row['status'] == 'stale' else 'has data but no results'}"
        for row in fetch_rows(context, SUBJECT_STATUS, len(SUBJECTS))
        if row["status"] == "stale" or (row["status"] == "no results" and row["computed_at"] is None)
    ]
    for row in fetch_rows(context, SOURCES, SOURCES.page_size):
        if row["status"] != "ok":
            problems.append(
                f"the last crawl of {row['source']} {'failed' if row['status'] == 'failed' else 'was partial'}"
            )
        elif row["kind"] == "crawl" and row["days_ago"] > MAX_CRAWL_AGE_DAYS:
            problems.append(f"{row['source']} was last crawled {row['days_ago']} days ago")
    if problems:
        yield Markup('<a class="warn" href="#subjects">Needs attention</a>: {}.').format("; ".join(problems))
    else:
        yield Markup('Every result is <a href="#subjects">up to date</a> with the data, and no source is failing.')


FINDINGS = Findings(_iter_findings, briefing.PARAMETERS)
# The report's last panels. `message` is hidden, because a crawl error may name a listener.
FRESHNESS_PANELS = (
    replace(SUBJECT_STATUS, hidden_columns=("question", "url")),
    replace(SOURCES, hidden_columns=("message",), report_row_limit=50),
)

SECTION = Section(
    "overview",
    (Page("", "Overview", (FINDINGS, *briefing.TABLES, SUBJECT_STATUS, SOURCES, TOTALS), "The week's briefing"),),
    report_panels=(FINDINGS, TOTALS, briefing.ALERTS),
)
