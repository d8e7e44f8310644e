"""URLs of pages. A column that names an artist, a song or a place links to that entity's page by default."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from pipeline.web.formatting import PLACE_COLUMNS
from pipeline.web.specs import Link, make_link

CARRIED_PARAMETERS = ("date", "days", "roster", "genre")  # Links pass these on, if the page's URL has them.
# In order of precedence, for a chart's mark that has several of these columns.
ENTITY_LINKS: dict[str, Link] = {
    "track": make_link("/song", artist="artist", track="track"),
    "title": make_link("/song", artist="artist", track="title"),
    "neighbor_title": make_link("/song", artist="neighbor_artist", track="neighbor_title"),
    **{name: make_link("/place", name=name) for name in PLACE_COLUMNS},
    **{name: make_link("/artist", name=name) for name in ("artist", "similar_artist", "neighbor_artist")},
}


def build_url(path: str, values: Mapping[str, Any]) -> str:
    """Return `path` with `values` as its query string, omitting None and empty lists."""
    non_empty = {name: value for name, value in values.items() if value is not None and value != []}
    return f"{path}?{urlencode(non_empty, doseq=True)}" if non_empty else path


def build_link_url(link: Link, values: Mapping[str, Any], carried_values: Mapping[str, Any]) -> str | None:
    """Return the URL of `link` for one row's `values`, or None if a song lacks its artist."""
    if not link.path:  # The row holds the complete URL.
        url = values[link.sources["url"]]
        return f"{url}&{urlencode(carried_values)}" if carried_values and "?" in url else url
    parameters = {name: values.get(source) for name, source in link.sources.items()}
    if link not in ENTITY_LINKS.values():
        return build_url(link.path, parameters)
    if link.path == "/place" and all(parameters.values()):
        parameters |= {"service": values["service"]} if values.get("service") else {}
    return build_url(link.path, parameters | dict(carried_values)) if all(parameters.values()) else None
