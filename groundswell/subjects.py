"""The subjects, and every table that they declare."""

from dataclasses import dataclass
from functools import cache
from importlib import import_module

from groundswell.storage.schema import Table, View


@dataclass(frozen=True)
class Subject:
    name: str
    question: str
    inputs: tuple[str, ...]  # It has input once any of these tables has rows.
    how_to_start: str
    headline: str  # A run that cannot build this table has not run the subject.
    is_personal: bool = True  # Whether its tables can hold people's names, titles or listen times.


_IMPORT_LISTENS = "Add listens with `groundswell import listens FILE` or `groundswell crawl lastfm`."

SUBJECTS = {
    subject.name: subject
    for subject in (
        Subject(
            "trends",
            "Which charting songs will reach the top ten, and which chart will they enter next?",
            ("charts", "metrics"),
            "Add weekly or daily charts with `groundswell import charts FILE`.",
            "rising_artists",
            is_personal=False,
        ),
        Subject(
            "popularity",
            "How popular is each artist today, and who is moving?",
            ("metrics",),
            "Add observations with `groundswell import metrics FILE`, or `groundswell track ARTIST` and `crawl`.",
            "artist_popularity",
            is_personal=False,
        ),
        Subject(
            "social",
            "Who shares taste, and who gets friends listening?",
            ("listen_events", "friendships"),
            f"{_IMPORT_LISTENS} Add friendships with `groundswell import friends FILE`.",
            "friend_measures",
        ),
        Subject(
            "hits",
            "Which new songs will become hits?",
            ("listen_events",),
            _IMPORT_LISTENS,
            "hit_predictions",
        ),
        Subject(
            "places",
            "Which cities or countries hear things first?",
            ("charts", "listeners"),
            "Add weekly charts with `groundswell import charts FILE`, or listens and their `listeners`.",
            "leadership_edges",
            is_personal=False,
        ),
        Subject(
            "community",
            "Who matters on a music site?",
            ("connections", "friendships", "ratings", "feedback"),
            "Add connections with `groundswell import connections FILE`.",
            "centralities",
        ),
        Subject(
            "recommend",
            "What should each member hear?",
            ("ratings", "feedback", "listen_events"),
            "Add what members like with `groundswell import ratings FILE`, `feedback` or `listens`.",
            "recommendations",
        ),
        Subject(
            "audio",
            "What sounds alike, and which tracks does similarity search never return?",
            ("audio_files",),
            "Add recordings with `groundswell import audio DIRECTORY`.",
            "similar_tracks",
        ),
    )
}

GROUPS = ("inputs", *SUBJECTS)


@cache
def get_group_declarations(group: str) -> dict[str, Table | View]:
    input_modules = (
        "inputs.raw",
        "entities.tables",
        "inputs.tables",
        "entities.merges",
        "inputs.crawls",
        "inputs.snapshots",
    )
    modules = input_modules if group == "inputs" else (f"{group}.tables",)
    declarations = {
        value.name: value
        for module in modules
        for value in vars(import_module(f"groundswell.{module}")).values()
        if isinstance(value, Table | View)
    }
    # A module also holds the declarations that it imports from the groups before it.
    earlier_names = {name for other in GROUPS[: GROUPS.index(group)] for name in get_group_declarations(other)}
    return {name: value for name, value in declarations.items() if name not in earlier_names}


@cache
def get_declarations() -> dict[str, Table | View]:
    return {name: value for group in GROUPS for name, value in get_group_declarations(group).items()}


@cache
def get_tables() -> dict[str, Table]:
    return {name: value for name, value in get_declarations().items() if isinstance(value, Table)}


def get_group_name(name: str) -> str:
    return next(group for group in GROUPS if name in get_group_declarations(group))
