"""Parses an artist's account id on a service from a bare id or a profile URL."""

import re
from urllib.parse import SplitResult, parse_qs, unquote, unquote_plus, urlsplit

_UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_FACEBOOK_PATHS = (
    "p|pages|people|pg|groups|events|watch|share|sharer|login|hashtag|photo|photos|reel|stories|notes|marketplace|media"
    r"|dialog|plugins|search|public|help|gaming|\w+\.php"
)
_SOUNDCLOUD_PATHS = "discover|search|stream|you|upload|charts|tags|pages|stations|groups|people|settings|feed"
_SOUNDCLOUD_TABS = "tracks|albums|sets|reposts|likes|popular-tracks|followers|following|comments"
_TWITTER_PATHS = "i|intent|home|search|share|hashtag|explore|settings|messages|notifications|login|compose"

# Per service: the patterns of its domain, of a profile's path with the account captured, and of a bare account.
# The URL of a track, playlist or post is no profile, since its owner can be a label.
_ACCOUNT_PATTERNS = {
    "deezer": (r"deezer\.com", r"(?:[\w-]+/)?artist/(\d+)(?:/.*)?", r"\d+"),
    "facebook": (
        r"facebook\.com|fb\.com",
        r"(?:pages|people)/(?:[^/]+/)+?(\d{5,})(?:/.*)?|(?:p/|pages/category/[^/]+/)[^/]*-(\d+)(?:/.*)?"
        rf"|(?:pg/)?(?!(?:{_FACEBOOK_PATHS})(?:/|$))(?:[^/]+-(\d{{9,}})|([\w.-]+))(?:/[a-z_]+)?",
        r"[\w.-]+",
    ),
    "lastfm": (r"last\.fm", r"(?:\w\w/)?music/(?:\+noredirect/)?([^/]+)(?:/.*)?", r".+"),
    "musicbrainz": (r"(?:musicbrainz|listenbrainz)\.org", rf"artist/({_UUID})(?:/.*)?", _UUID),
    "soundcloud": (
        r"(?<!^on\.)(?<!^api\.)soundcloud\.com",
        rf"(?!(?:{_SOUNDCLOUD_PATHS})(?:/|$))([\w-]+)(?:/(?:{_SOUNDCLOUD_TABS}))?",
        r"(?:soundcloud:users:|@)?[\w-]+",
    ),
    "spotify": (r"spotify\.com", r"(?:intl-[\w-]+/)?artist/(\w{22})(?:/.*)?", r"\w{1,22}"),
    "twitter": (
        r"(?:twitter|x)\.com",
        rf"(?!(?:{_TWITTER_PATHS})(?:/|$))@?(\w{{1,15}})(?:/[a-z_]+)?",
        r"@?\w{1,20}",
    ),
    "wikidata": (r"wikidata\.org", r"(?:wiki|entity)/(Q\d+)", r"Q\d+"),
    "wikipedia": (r"wikipedia\.org", r"wiki/(.+)", r".+"),
    "youtube": (
        r"youtube\.com",
        r"(?:channel/(UC[\w-]{22})|(@[^/]+)|(user/[\w.-]+))(?:/.*)?",
        r"UC[\w-]+|(?:@|user/)?[\w.-]+",
    ),
}
SERVICES = tuple(_ACCOUNT_PATTERNS)
# The canonical form of artist URLs in MusicBrainz.
_URL_PREFIXES = {
    "spotify": "https://open.spotify.com/artist/",
    "deezer": "https://www.deezer.com/artist/",
    "wikidata": "https://www.wikidata.org/wiki/",
    "soundcloud": "https://soundcloud.com/",
    "twitter": "https://twitter.com/",
    "facebook": "https://www.facebook.com/",
}
_SERVICE_ALIASES = {"x": "twitter", "mb": "musicbrainz", "listenbrainz": "musicbrainz"}


def match_service_name(key: str) -> str | None:
    """Return the service for a normalized column name such as `deezerid` or `youtubechannelurl`, or None."""
    name = re.sub("(?:artist|channel|page|user)?(?:id|url|uri|link|handle|name|title)?$", "", key, count=1)
    return name if name in _ACCOUNT_PATTERNS else _SERVICE_ALIASES.get(name)


def match_service_url(text: str) -> str | None:
    """Return the service on which `text` is the URL of a profile, or None."""
    url = _split_url(text)
    return next((service for service in SERVICES if _parse_profile_url(service, url)), None) if url else None


def parse_account(service: str, text: str) -> str | None:
    """Return the account id in `text` in the client's format, or None. A Wikipedia id is `language:Title`."""
    if (url := _split_url(text)) and _has_domain(service, url):
        return _parse_profile_url(service, url)
    text = re.sub(r"^(\d+)\.0$", r"\1", text.removeprefix("spotify:artist:"))
    # A spreadsheet formatted the id with thousands separators.
    if service == "deezer" and re.fullmatch(r"\d{1,3}([,. ]\d{3})+", text):
        text = re.sub(r"\D", "", text)
    if "://" in text or not re.fullmatch(_ACCOUNT_PATTERNS[service][2], text):
        return None
    if service == "wikipedia":
        has_language = re.match(r"[a-z]{2,3}:\S", text)
        title = text.replace(" ", "_")
        return title if has_language else f"en:{title}"
    return mark_handle(service, text[1:]) if text.startswith("@") and service in ("twitter", "soundcloud") else text


def is_numeric_id(account: str) -> bool:
    """Return whether an X or SoundCloud account is a user id. Up to four digits are a handle, such as 311."""
    return account.isdigit() and len(account) > 4


def mark_handle(service: str, handle: str) -> str:
    """Prefix an X or SoundCloud handle with @ if it would otherwise be taken for a user id."""
    return f"@{handle}" if service in ("twitter", "soundcloud") and is_numeric_id(handle) else handle


def build_account_url(service: str, account: str) -> str | None:
    """Return the profile URL as MusicBrainz stores it, or None if `service` has no canonical URL."""
    if service == "youtube":
        path = f"channel/{account}" if account.startswith("UC") else account
        return f"https://www.youtube.com/{path}"
    return _URL_PREFIXES[service] + account.removeprefix("@") if service in _URL_PREFIXES else None


def _split_url(text: str) -> SplitResult | None:
    if not re.match(r"(?i)(?:https?://)?[a-z\d.-]+\.[a-z]+/", text):
        return None
    return urlsplit((text if re.match("(?i)https?://", text) else f"https://{text}").replace("/#!/", "/"))


def _has_domain(service: str, url: SplitResult) -> bool:
    return re.search(rf"(?:^|\.)(?:{_ACCOUNT_PATTERNS[service][0]})$", url.hostname or "") is not None


def _parse_profile_url(service: str, url: SplitResult) -> str | None:
    if not _has_domain(service, url):
        return None
    path, query = url.path.strip("/"), {key: values[0] for key, values in parse_qs(url.query).items()}
    if service == "facebook" and path == "profile.php":
        return query["id"] if query.get("id", "").isdigit() else None
    if service == "twitter" and (path.startswith("i/user/") or path in ("intent/user", "intent/follow")):
        user_id = query.get("user_id", path.rpartition("/")[2])
        if is_numeric_id(user_id):
            return user_id
        path = query.get("screen_name", "")
    if not (path_match := re.fullmatch(_ACCOUNT_PATTERNS[service][1], path)):
        return None
    account = next(filter(None, path_match.groups()))
    if service == "wikipedia":
        language = (url.hostname or "").partition(".")[0]
        return f"{'en' if language in ('www', 'wikipedia') else language}:{unquote(account).replace(' ', '_')}"
    return unquote(unquote_plus(account)) if service == "lastfm" else mark_handle(service, unquote(account))
