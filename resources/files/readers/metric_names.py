"""Gives metrics their canonical names, which tell a count per day from a running total or a level."""

import re
from dataclasses import replace
from pathlib import PurePosixPath

from groundswell.inputs.accounts import SERVICES
from resources.files.readers.sheets import ReadOptions, Sheet

_PLATFORMS = (*SERVICES, "tiktok", "instagram", "apple", "amazon", "shazam", "pandora", "tidal", "bandcamp")
_PLATFORM_ALIASES = {"last_fm": "lastfm", "x": "twitter", "yt": "youtube", "fb": "facebook", "you_tube": "youtube"}
_MEASURE_ALIASES = {
    "popularity_score": "popularity",
    "total_views": "views",
    "view_count": "views",
    "subscriber_count": "subscribers",
    "follower_count": "followers",
    "followers_count": "followers",
    "fan_count": "fans",
    "nb_fan": "fans",
    "listed_count": "listed",
    "playcount": "plays",
    "play_count": "plays",
    "scrobbles": "plays",
    "talking_about_count": "mentions",
    "daily_streams": "streams",
}
# By platform: the column that marks its dashboard's export, and a pattern for the columns that are that day's count.
_DASHBOARDS = {
    "spotify": ("streams", r"listeners|saves|playlist_adds"),
    "youtube": ("views", r"(?!total|lifetime|daily|average|youtube).+"),
}


def normalize_metric_name(platform: str | None, measure: str) -> str:
    """Return the canonical name: `Spotify Followers`, or `spotify` with `followers`, gives `spotify_followers`."""
    name, prefix = normalize_platform(measure), normalize_platform(platform or "")
    if name == "nb_fan":  # The field of Deezer's API.
        prefix = prefix or "deezer"
    if name in ("value", "count") and "_" in prefix:  # As in `--platform spotify_followers`.
        name = prefix
    elif prefix and not name.startswith(f"{prefix}_"):
        name = f"{prefix}_{name}"
    service, _, rest = name.partition("_")
    return f"{service}_{_MEASURE_ALIASES[rest]}" if rest in _MEASURE_ALIASES else name or measure


def normalize_platform(text: str) -> str:
    """Return `text` in snake case, with a leading platform name in its canonical spelling."""
    pattern = rf"^({'|'.join(_PLATFORM_ALIASES)})(?=_|$)"
    return re.sub(pattern, lambda match: _PLATFORM_ALIASES[match[1]], to_snake_case(text))


def names_platform(measure: str) -> bool:
    """Whether the column name `measure` starts with a known platform."""
    return normalize_metric_name(None, measure).partition("_")[0] in _PLATFORMS


def is_period_total(metric: str) -> bool:
    """Whether the canonical name `metric` is that of a count per period."""
    return "_daily_" in metric or (metric.endswith("_streams") and not re.search("_(total|lifetime)_", metric))


def convert_dashboard_export(sheet: Sheet, options: ReadOptions) -> Sheet:
    """For one artist's time series: take the artist and platform from the file's name, and rename daily counts."""
    file_name, constants = PurePosixPath(sheet.label).name, dict(sheet.constants)
    if name_match := re.match(r"(?i)(.+?)[-_ ]audience[-_ ]timeline", file_name):
        constants |= {"artist": name_match[1], "platform": "spotify"}
    elif {"listeners", "streams", "followers"} <= set(sheet.keys):
        constants["platform"] = "spotify"
    elif file_name.lower().startswith("totals") and "views" in sheet.keys:
        constants["platform"] = "youtube"
    sheet = replace(sheet, constants=constants)
    platform = normalize_platform(options.platform or options.service or constants.get("platform", ""))
    marker, daily_pattern = _DASHBOARDS.get(platform, ("", ""))
    if not marker or not (name_match or {marker, "listeners"} & set(sheet.keys)):
        return sheet
    metric_names = {
        name: f"daily_{to_snake_case(name)}"
        for name in sheet.header
        if re.fullmatch(daily_pattern, to_snake_case(name))
    }
    return replace(sheet, metric_names=metric_names, is_daily=True)


def to_snake_case(text: str) -> str:
    return re.sub(r"[\W_]+", "_", text.casefold()).strip("_")
