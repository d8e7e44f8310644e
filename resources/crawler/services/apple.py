"""Apple Music: each country's 100 most played songs. The feed needs no key, and holds the current day only."""

from collections.abc import Mapping
from datetime import UTC, date
from email.utils import parsedate_to_datetime
from typing import Any

from groundswell.entities.gazetteer import find_country_code, get_country_name
from resources.crawler.crawl import Crawl
from resources.crawler.errors import RequestRejectedError
from resources.crawler.fields import JsonValue
from resources.crawler.source import Session, Source


def parse_chart(body: JsonValue, country_code: str) -> tuple[date, list[tuple[Any, ...]]]:
    """Return the feed's UTC date, and rows with the columns of `journal.COLUMNS["charts"]`."""
    feed, place = body["feed"], get_country_name(country_code)
    feed.get("country").verify_identifier(country_code)
    try:
        updated_at = parsedate_to_datetime(feed["updated"].to_text())
    except ValueError:
        feed["updated"].reject("is not a date")
    day = (updated_at.astimezone(UTC) if updated_at.tzinfo else updated_at).date()
    if not (songs := feed["results"].to_list()):
        feed["results"].reject("is empty")
    return day, [
        (
            place,
            day,
            song["artistName"].to_text(),
            song["name"].to_text(),
            rank,
            None,
            "apple",
            None,
            1,
            song["id"].to_text(),
        )
        for rank, song in enumerate(songs, 1)
    ]


def request_chart(session: Session, country: str) -> tuple[date, list[tuple[Any, ...]]]:
    if not (code := find_country_code(country)):
        raise RequestRejectedError("it is no country's name or ISO 3166 code. Correct crawl.countries")
    return session.client.get(f"{code.lower()}/music/most-played/100/songs.json", lambda body: parse_chart(body, code))


def crawl_source(crawl: Crawl) -> None:
    def fetch_chart(country: str) -> None:
        key = find_country_code(country) or country
        if (stored_day := crawl.states.get(("chart", key), "")) >= str(crawl.today):
            return
        day, rows = request_chart(crawl, country)
        if str(day) > stored_day:
            crawl.write_rows(("chart", key, str(day)), charts=rows)

    countries = {find_country_code(country) or country: country for country in crawl.settings.crawl.countries}
    crawl.run_named_tasks(countries.values(), fetch_chart, "countries")


def probe_chart(session: Session, _: Mapping[str, str]) -> None:
    request_chart(session, session.settings.crawl.countries[0])


SOURCE = Source(
    "apple",
    "Daily song charts of countries.",
    crawl_source,
    required_setting="crawl.countries",
    input_assets=("charts",),
    probes={"apple": probe_chart},
    needs_roster=True,
)
