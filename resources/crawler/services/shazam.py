"""Shazam: weekly city charts, from an unofficial endpoint."""

from datetime import date, timedelta
from typing import Any
from urllib.parse import quote

from httpx2 import Response

from groundswell.date_range import get_week_start
from groundswell.errors import UserError
from resources.crawler.crawl import Crawl
from resources.crawler.errors import ShapeError
from resources.crawler.source import Session, Source
from resources.files.readers.chart_exports import parse_shazam_chart


def parse_chart(response: Response, place: str) -> list[tuple[Any, ...]]:
    """Parse a CSV response into rows with the columns of `journal.COLUMNS["charts"]`."""
    try:
        sheet = parse_shazam_chart(place, response.content.decode(errors="replace").splitlines(), place)
    except UserError, StopIteration:
        raise ShapeError("the response lacks the date line or the header `Rank,Artist,Title`") from None
    rows = [
        (place, date.fromisoformat(first_day), artist, track, int(rank), None, "shazam", None, 7)
        for _, (_, first_day, artist, track, rank, *_), problem in sheet.iterate_rows()
        if not problem
    ]
    if not rows:
        raise ShapeError("the response has no rows of `Rank,Artist,Title`")
    return rows


def request_chart(session: Session, path: str, place: str) -> list[tuple[Any, ...]]:
    return session.client.send_request("GET", f"top-50/{quote(path)}", lambda response: parse_chart(response, place))


def _list_city_paths(session: Session) -> list[str]:
    return ["-".join(city.lower().split()) for city in session.settings.crawl.cities]


def crawl_source(crawl: Crawl) -> None:
    paths = _list_city_paths(crawl)
    cities = [path.partition("/")[2] for path in paths]

    def fetch_chart(path: str) -> None:
        # The chart is a rolling 7-day window. The first one that starts in a week represents that week.
        stored_week = crawl.states.get(("chart", path), "")
        if stored_week >= str(get_week_start(crawl.today) - timedelta(7)):
            return
        country, _, city = path.partition("/")
        place = (city if cities.count(city) == 1 else f"{city}, {country}").replace("-", " ").title()
        rows = request_chart(crawl, path, place)
        if (week := str(get_week_start(rows[0][1]))) > stored_week:
            crawl.write_rows(("chart", path, week), charts=rows)

    crawl.run_named_tasks(paths, fetch_chart, "cities")


SOURCE = Source(
    "shazam",
    "Weekly city charts.",
    crawl_source,
    required_setting="crawl.cities",
    input_assets=("charts",),
    probes={"shazam": lambda session, _: request_chart(session, _list_city_paths(session)[0], "City")},
)
