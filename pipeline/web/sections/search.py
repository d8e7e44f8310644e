"""The search section: one query over the indexes of artists, songs and places, and each page's `SearchSource`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import pyarrow as pa
from pydantic import Field

from groundswell.storage.schema import Column
from groundswell.storage.views import quote_literal
from pipeline.web.context import QueryContext, can_read_people
from pipeline.web.names import EXACT, TYPO, NameIndex, build_match_sql, build_match_values
from pipeline.web.sections.entities.parameters import ARTIST_INDEX, PLACE_INDEX, SONG_INDEX, normalize_place_text
from pipeline.web.specs import Page, Parameter, Query, Section, make_enum_parameter, make_link

SEARCH_TEXT = Parameter(
    "q", "Search for", "A name or part of one. Case, accents, punctuation and a small typo do not matter.",
    Annotated[str, Field(max_length=200)], default="", control="name",
)  # fmt: skip
_COLUMNS = (
    Column("name", "VARCHAR", "The name that was found."),
    Column("detail", "VARCHAR", "The artist or role, where there is one.", nullable=True),
    Column("kind", "VARCHAR", "What it is."),
    Column("subject", "VARCHAR", "The section that shows it."),
    Column("url", "VARCHAR", "Its page in the explorer."),
)


@dataclass(frozen=True)
class _Target:
    """A kind of result. `parameters` maps each URL parameter of the page at `path` to a column of `index`."""

    kind: str
    index: NameIndex
    path: str
    parameters: dict[str, str]
    is_personal: bool = False

    def fetch_matches(self, context: QueryContext) -> pa.Table:
        query_string = " || '&' || ".join(
            f"'{name}=' || url_encode({column})" for name, column in self.parameters.items()
        )
        sql = f"""SELECT name, detail, {quote_literal(self.kind)} AS kind, '{self.path.split("/")[1]}' AS subject,
                '{self.path}?' || {query_string} AS url, max(weight)::DOUBLE AS weight,
                min(match_tier) AS match_tier, min(typo_count)::INTEGER AS typo_count
            FROM ({build_match_sql(self.index.load(context))}) GROUP BY ALL"""
        text = normalize_place_text(context, context["q"]) if self.kind == "place" else context["q"]
        return context.db.sql(sql, params=build_match_values(text)).to_arrow_table()


def build_search_section(sections: Sequence[Section]) -> Section:
    targets = [
        _Target("artist", ARTIST_INDEX, "/artist", {"name": "name"}),
        _Target("song", SONG_INDEX, "/song", {"artist": "artist", "track": "track"}),
        _Target("place", PLACE_INDEX, "/place", {"name": "place"}),
        *_iter_page_targets(sections),
    ]

    def register_matches(context: QueryContext) -> None:
        selected = [target for target in targets if context["kind"] in ("all", target.kind)]
        allowed = [target for target in selected if can_read_people.get() or not target.is_personal]
        matches = [target.fetch_matches(context) for target in allowed] or [targets[0].fetch_matches(context)[:0]]
        context.db.register("matches", pa.concat_tables(matches))

    kind = make_enum_parameter("kind", "Kind", "What to find.", "all", *(target.kind for target in targets))
    results = Query(
        "results",
        "Results",
        "Artists, songs, places, listeners, members and recordings. The closest and best known come first.",
        f"FROM matches QUALIFY match_tier < {TYPO} OR min(match_tier) OVER () > {EXACT}",
        _COLUMNS,
        "match_tier, typo_count, weight DESC, name, url",
        (SEARCH_TEXT, kind),
        register_matches,
        links={"name": make_link("", url="url")},
        hidden_columns=("url", "subject"),
        empty_message="Nothing has that name. Try a part of it.",
        page_size=25,
    )
    return Section("search", (Page("", "Search", (results,), "Search"),))


def _iter_page_targets(sections: Sequence[Section]) -> Iterator[_Target]:
    """Yield a target for each page with search entries of its own. A recording also matches by its artist."""
    for section in sections:
        for page_index, page in enumerate(section.pages):
            if page.search and page.search.kind not in ("artist", "song", "place"):
                names = [parameter.name for parameter in page.required_parameters]
                qualifier = "NULL" if page.search.entity == "person" else "detail"
                sql = f"""SELECT name, detail::VARCHAR AS detail, 0.0 AS weight, name AS text,
                    {qualifier}::VARCHAR AS qualifier, {", ".join(names)} FROM ({page.search.sql}) WHERE name <> ''"""
                index = NameIndex(f"{section.name}_index_{page_index}", sql)
                parameters = {name: name for name in names}
                yield _Target(page.search.kind, index, section.get_page_path(page), parameters, section.is_personal)
