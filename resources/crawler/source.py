"""`Source`, the definition of a crawlable service, and `Session`, its clients and secrets."""

import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from httpx2 import Response

from groundswell.inputs.settings import is_service_permitted, resolve_service_settings
from groundswell.settings import Settings
from groundswell.storage.home import Home
from resources.crawler.client import Client
from resources.crawler.errors import check_status

if TYPE_CHECKING:
    from resources.crawler.crawl import Crawl

# Sends one request. The second argument holds one roster account per service.
type Probe = Callable[[Session, Mapping[str, str]], object]


@dataclass(frozen=True)
class Source:
    """A crawlable service. `fetch` performs the crawl; `has_history` is true if past dates can be backfilled."""

    name: str
    description: str
    fetch: Callable[[Crawl], None]
    check_response: Callable[[Response], None] = check_status  # Raises the `CrawlError` for an error response.
    secret_variables: tuple[str, ...] = ()  # Required environment variables. The source is disabled if one is unset.
    required_setting: str | None = None  # As `section.key`. The source is disabled if it is empty.
    account: str | None = None  # The service whose account id identifies an artist to this source.
    has_history: bool = False
    input_assets: tuple[str, ...] = ("metrics",)  # The input assets whose raw rows it writes.
    probes: Mapping[str, Probe] = field(default_factory=dict)  # For `crawl --check`, keyed by service.
    services: tuple[str, ...] = ()  # The services that it calls, if not the one of its name. Any one suffices.
    needs_roster: bool = False  # Whether the default crawl skips it while the roster is empty.

    @property
    def service_names(self) -> tuple[str, ...]:
        return self.services or (self.name,)

    def get_enable_hint(self, settings: Settings) -> str | None:
        """Return instructions for enabling the source, or None if it is enabled."""
        if not any(is_service_permitted(settings.crawl, settings.services, name) for name in self.service_names):
            keys = " or ".join(f"services.{name}.is_licensed" for name in self.service_names)
            return f"Its free API is for non-commercial use. With a licence, set {keys} = true."
        if missing := [key for key in self.secret_variables if not os.environ.get(key, "").strip()]:
            return f"Set {' and '.join(missing)} in the environment."
        section, _, key = (self.required_setting or "").partition(".")
        if key and not getattr(getattr(settings, section), key):
            return f"Set {self.required_setting} in groundswell.toml."
        return None


class Session:
    """The clients and secrets of `source`. It stores nothing, and is shared between threads."""

    def __init__(self, home: Home, settings: Settings, source: Source, *, allows_retries: bool = True) -> None:
        self.home, self.settings, self.source, self.allows_retries = home, settings, source, allows_retries
        self.clients: dict[str, Client] = {}
        self._lock = threading.RLock()

    @property
    def client(self) -> Client:
        return self.get_client(self.source.name, self.source.check_response)

    def get_client(self, service: str, check_response: Callable[[Response], None] = check_status) -> Client:
        with self._lock:
            if service not in self.clients:
                settings = resolve_service_settings(self.settings.crawl, self.settings.services, service)
                if not self.allows_retries:
                    settings = settings.model_copy(update={"tries": 1})
                self.clients[service] = Client(settings, self.settings.crawl.contact, check_response)
            return self.clients[service]

    def is_permitted(self, service: str) -> bool:
        return is_service_permitted(self.settings.crawl, self.settings.services, service)

    def get_secret(self, index: int = 0) -> str:
        """Return the value of the source's secret environment variable at `index`."""
        return os.environ[self.source.secret_variables[index]].strip()

    def redact_secrets(self, text: str) -> str:
        """Replace secret values in `text`, because a service's error message can quote the request."""
        for index in range(len(self.source.secret_variables)):
            text = text.replace(self.get_secret(index), "[key]")
        return text

    def close(self) -> None:
        for client in self.clients.values():
            client.close()
