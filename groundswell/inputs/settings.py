"""The `[crawl]`, `[services]`, `[site]` and `[schedule]` sections of the settings. Keys come from the environment."""

from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints, field_validator, model_validator

from groundswell.settings_base import SettingsSection

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
ServiceUrl = Annotated[str, StringConstraints(pattern=r"^https?://[^\s/@?#]+(/[^\s?#]*)?$")]
CityPath = Annotated[str, StringConstraints(pattern=r"^[^/?#.]+/[^/?#]+$")]

NON_COMMERCIAL_SERVICES = ("deezer", "lastfm", "musicbrainz")
WIKIMEDIA_SERVICES = ("wikidata", "wikipedia")
ANONYMOUS_WIKIMEDIA_REQUESTS_PER_SECOND = 10 / 60
DEFAULT_COUNTRIES = (
    "Australia, Brazil, Canada, France, Germany, Japan, Mexico, Poland, Spain, United Kingdom, United States"
)


class CrawlSettings(SettingsSection):
    seeds: list[Name] = []
    """The last.fm users from whom friends are followed, breadth first. Without any, no listener is crawled."""
    listenbrainz_seeds: list[Name] = []
    """The same for ListenBrainz."""
    max_listeners: int = Field(default=200, ge=1)
    """How many listeners of each service have their friends and history fetched."""
    max_lastfm_mb: float = Field(default=100, gt=0)
    """How much last.fm data is kept, measured as text. Its terms reportedly ask for written consent above 100."""
    max_tagged_artists: int = Field(default=1000, ge=0)
    """How many of the most heard artists get their last.fm tags, besides the roster."""
    countries: list[Name] = DEFAULT_COUNTRIES.split(", ")
    """Whose daily Apple charts and weekly last.fm charts are fetched, by name or ISO 3166 code."""
    genres: list[Name] = ["electronic", "hip-hop", "indie", "metal", "pop", "rock"]
    """The last.fm tags whose top artists are fetched. Each is a genre of `places`."""
    cities: list[CityPath] = []
    """Whose weekly Shazam charts are fetched, as `germany/berlin`. The source is unofficial, and off without any."""
    history_days: int = Field(default=365, ge=1, le=10_000)
    """How far back an artist's first crawl of Wikipedia page views goes."""
    contact: Annotated[str, StringConstraints(pattern=r"^[ -~]*$")] = ""
    """Your email or web address, for the User-Agent. Without one, Wikimedia allows 10 requests a minute."""
    is_commercial: bool | None = None
    """Whether to skip Deezer, last.fm and MusicBrainz unless `is_licensed`. While unset, a crawl names them."""


class ServiceSettings(SettingsSection):
    url: ServiceUrl
    """The base URL of the API."""
    requests_per_second: float = Field(gt=0, le=10_000)
    """The maximum request rate, retries included."""
    connections: int = Field(default=4, ge=1, le=64)
    """The maximum number of concurrent requests."""
    timeout_s: float = Field(default=30, gt=0, le=600)
    """The timeout for a complete response, in seconds."""
    tries: int = Field(default=4, ge=1, le=10)
    """The maximum number of attempts per request."""
    first_pause_s: float = Field(default=0.5, ge=0, le=60)
    """The delay before the first retry, in seconds. It doubles with each retry."""
    is_licensed: bool = False
    """Whether you may use the service commercially; see `crawl.is_commercial`."""


class FacebookSettings(ServiceSettings):
    max_pages_per_hour: int = Field(default=200, ge=1)
    """The app's hourly quota. A crawl stops there, and the next one fetches the remaining pages."""


class WikipediaSettings(ServiceSettings):
    api_url: ServiceUrl | Literal[""] = ""
    """The Action API, which resolves renamed articles; `{language}` is replaced. If empty, it is Wikipedia's own, or
    `w/api.php` under `url` if that was changed."""


class TokenServiceSettings(ServiceSettings):
    token_url: ServiceUrl
    """The OAuth token endpoint."""


class ServicesSettings(SettingsSection):
    apple: ServiceSettings = ServiceSettings(
        url="https://rss.marketingtools.apple.com/api/v2", requests_per_second=1, connections=2
    )
    deezer: ServiceSettings = ServiceSettings(url="https://api.deezer.com", requests_per_second=8)
    facebook: FacebookSettings = FacebookSettings(
        url="https://graph.facebook.com", requests_per_second=1, connections=1
    )
    lastfm: ServiceSettings = ServiceSettings(url="https://ws.audioscrobbler.com/2.0/", requests_per_second=1)
    listenbrainz: ServiceSettings = ServiceSettings(
        url="https://api.listenbrainz.org/1", requests_per_second=1, connections=2
    )
    musicbrainz: ServiceSettings = ServiceSettings(
        url="https://musicbrainz.org/ws/2", requests_per_second=1, connections=1, tries=6, first_pause_s=1
    )
    shazam: ServiceSettings = ServiceSettings(
        url="https://www.shazam.com/services/charts/csv", requests_per_second=1, connections=1
    )
    soundcloud: TokenServiceSettings = TokenServiceSettings(
        url="https://api.soundcloud.com", token_url="https://secure.soundcloud.com/oauth/token", requests_per_second=5
    )
    spotify: TokenServiceSettings = TokenServiceSettings(
        url="https://api.spotify.com/v1", token_url="https://accounts.spotify.com/api/token", requests_per_second=2
    )
    twitter: ServiceSettings = ServiceSettings(url="https://api.x.com/2", requests_per_second=0.33, connections=1)
    wikidata: ServiceSettings = ServiceSettings(
        url="https://www.wikidata.org/w/api.php", requests_per_second=3, connections=1
    )
    wikipedia: WikipediaSettings = WikipediaSettings(
        url="https://wikimedia.org/api/rest_v1", requests_per_second=3, connections=1
    )
    youtube: ServiceSettings = ServiceSettings(url="https://www.googleapis.com/youtube/v3", requests_per_second=5)

    @model_validator(mode="before")
    @classmethod
    def _merge_with_defaults(cls, overrides: Any) -> Any:
        """Merge each service's overrides into its defaults, so that setting one key keeps the others."""
        if not isinstance(overrides, dict):
            return overrides
        return {
            name: dict(cls.model_fields[name].default) | keys
            if name in cls.model_fields and isinstance(keys, dict)
            else keys
            for name, keys in overrides.items()
        }


def is_service_permitted(crawl: CrawlSettings, services: ServicesSettings, name: str) -> bool:
    return not crawl.is_commercial or name not in NON_COMMERCIAL_SERVICES or getattr(services, name).is_licensed


def resolve_service_settings(crawl: CrawlSettings, services: ServicesSettings, name: str) -> ServiceSettings:
    """Return the settings of the service `name`. Without `crawl.contact`, Wikimedia's default rate is lowered."""
    service: ServiceSettings = getattr(services, name)
    has_default_rate = service.requests_per_second == ServicesSettings.model_fields[name].default.requests_per_second
    if name in WIKIMEDIA_SERVICES and has_default_rate and not crawl.contact.strip():
        return service.model_copy(update={"requests_per_second": ANONYMOUS_WIKIMEDIA_REQUESTS_PER_SECOND})
    return service


class SiteSettings(SettingsSection):
    url: str = ""
    """The site's database, as `mysql://user@host/name`, `postgresql://user@host/name` or `sqlite:///path`.
    The password is `GROUNDSWELL_SITE_PASSWORD`."""
    queries: dict[Literal["members", "connections", "ratings", "feedback"], Name] = {}
    """A query for each table to copy, giving the columns of its plain file."""
    max_snapshots: int = Field(default=30, ge=1)
    """How many snapshots of each table are retained. The daily run removes older ones."""

    @field_validator("url")
    @classmethod
    def _reject_password(cls, url: str) -> str:
        credentials, separator, _ = url.partition("://")[2].rpartition("@")
        if not url.startswith("sqlite") and ((separator and ":" in credentials) or "password=" in url.lower()):
            raise ValueError("remove the password from the URL, and set GROUNDSWELL_SITE_PASSWORD")
        return url


class ScheduleSettings(SettingsSection):
    daily: str = Field(default="0 5 * * *", pattern=r"^\S+( \S+){4}$")
    """When to crawl and update, as a cron line in UTC."""
    retry_minutes: int = Field(default=60, ge=0)
    """How long after a failed or partial crawl that source is crawled again, until the UTC day ends."""
    report: str = Field(default="0 9 * * 1", pattern=r"^\S+( \S+){4}$")
    """When to write `report.html`."""
