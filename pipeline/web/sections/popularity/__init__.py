"""The pages of the `popularity` section, with their findings and plots."""

from collections.abc import Iterator
from dataclasses import replace

from markupsafe import Markup

from groundswell.popularity import charts
from pipeline.web.context import QueryContext
from pipeline.web.formatting import format_value
from pipeline.web.queries import fetch_rows
from pipeline.web.sections.entities.shared import format_date, format_link
from pipeline.web.sections.popularity.alerts import ALERTS, SPIKES, TRACK_RECORD
from pipeline.web.sections.popularity.forecasts import ARTIST_EFFECTS, BACKTESTS, EFFECTS, FORECAST
from pipeline.web.sections.popularity.parameters import (
    ARTIST,
    ARTISTS,
    DAY,
    GROUP,
    PERIOD,
    fetch_group_artists,
    with_tables_for_date,
)
from pipeline.web.sections.popularity.scores import (
    ARTIST_SUMMARY,
    BREAKDOWN,
    CAUSES,
    COMPARISON,
    LEADERBOARD,
    MOVERS,
    NOTES,
    PAPER_SCORES,
    TIMELINE,
)
from pipeline.web.specs import (
    Findings,
    Page,
    Plot,
    Section,
)


def _iter_leader_findings(context: QueryContext) -> Iterator[Markup]:
    for row in fetch_rows(context, LEADERBOARD, 1):
        text = Markup("{} is the most popular on {}, with {:.1f} of 100.")
        yield text.format(format_link(context, "artist", row), format_date(row["date"]), row["popularity_index"])


def _iter_mover_findings(context: QueryContext) -> Iterator[Markup]:
    for sort, verb, sign in (("-change", "rose", 1), ("change", "fell", -1)):
        for row in fetch_rows(context, MOVERS, 1, sort):
            if sign * round(row["change"], 2) > 0:
                text = Markup("{} {} most in {} days, by {:.2f} points, mostly from {}.")
                artist, cause = format_link(context, "artist", row), format_value("metric", row["cause"])
                yield text.format(artist, verb, row["days"], abs(row["change"]), cause)


_LEADER_FINDINGS = Findings(_iter_leader_findings, LEADERBOARD.parameters)
_MOVER_FINDINGS = Findings(_iter_mover_findings, MOVERS.parameters, "No artist moved in this period.")
_LEADERS_PLOT = Plot(
    lambda context: charts.leaders(
        context.db, fetch_group_artists(context, "artist_popularity", "ORDER BY rank LIMIT 8"), day=context["date"]
    ),
    "The day's top eight, over the year before.",
    (DAY, GROUP),
    zoom="x",
)
_MOVERS_PLOT = Plot(
    lambda context: charts.movers(
        with_tables_for_date(context).db, context["days"], among=fetch_group_artists(context, "popularity_movers")
    ),
    "The largest rises and falls.",
    (DAY, GROUP, PERIOD),
)
_ARTIST_PANELS = (
    ARTIST_SUMMARY,
    Plot(lambda context: charts.outlook(context.db, context["artist"], 365, context["date"]), "", (ARTIST, DAY), "x"),
    Plot(
        lambda context: charts.causes(with_tables_for_date(context).db, context["artist"], context["days"]),
        parameters=(ARTIST, DAY, PERIOD),
        is_half_width=True,
    ),
    CAUSES,
    BREAKDOWN,
    FORECAST,
    ARTIST_EFFECTS,
    Plot(
        lambda context: charts.timeline(context.db, context["artist"], day=context["date"]),
        "The paper's five scores, which are relative to the day's leaders.",
        (ARTIST, DAY),
        "x",
        is_half_width=True,
    ),
    Plot(
        lambda context: charts.polygon(with_tables_for_date(context).db, context["artist"]),
        "",
        (ARTIST, DAY),
        is_half_width=True,
        keeps_aspect_ratio=True,
    ),
    TIMELINE,
)
_COMPARISON_PLOT = Plot(lambda context: charts.leaders(context.db, list(context["artists"])), "", (ARTISTS,), "x")
_AGREEMENT_PLOT = Plot(
    lambda context: charts.agreement(context.db),
    "How closely each score follows one metric; 1 is the same order of artists.",
)

SECTION = Section(
    "popularity",
    (
        Page("", "Leaderboard", (_LEADER_FINDINGS, _LEADERS_PLOT, LEADERBOARD, NOTES)),
        Page("movers", "Movers", (_MOVER_FINDINGS, _MOVERS_PLOT, MOVERS)),
        Page("alerts", "Alerts", (ALERTS, SPIKES, TRACK_RECORD)),
        Page("events", "Events", (EFFECTS,)),
        Page("artist", "Artist", _ARTIST_PANELS, "{artist}"),
        Page("compare", "Compare", (_COMPARISON_PLOT, COMPARISON)),
        Page("paper", "GAP scores", (PAPER_SCORES,)),
        Page(
            "accuracy",
            "Accuracy",
            (BACKTESTS, _AGREEMENT_PLOT, Plot(lambda context: charts.scatter(context.db), keeps_aspect_ratio=True)),
        ),
    ),
    report_panels=(
        replace(MOVERS, title="Largest moves of the week", order_by="abs(change) DESC, artist"),
        _LEADERS_PLOT,
        replace(LEADERBOARD, hidden_columns=(*LEADERBOARD.hidden_columns, "metric_count", "coverage")),
        replace(EFFECTS, hidden_columns=("lower_bound", "upper_bound")),
        NOTES,
    ),
)
