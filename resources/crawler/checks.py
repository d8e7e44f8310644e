"""`crawl --check`: one request to each service of the given sources. It stores nothing."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

from groundswell.settings import Settings
from groundswell.storage.home import Home
from groundswell.storage.views import connect
from resources.crawler.errors import (
    AuthError,
    CrawlError,
    ForbiddenError,
    NotFoundError,
    ShapeError,
    UnreachableError,
    WrongSubjectError,
)
from resources.crawler.runner import get_sources
from resources.crawler.source import Session, Source


@dataclass(frozen=True)
class ServiceCheck:
    """None means that the response did not show it."""

    service: str
    is_reachable: bool
    is_authorized: bool | None
    has_expected_shape: bool | None
    has_passed: bool = False
    message: str = ""


def check_sources(home: Home, settings: Settings, sources: Sequence[Source]) -> list[ServiceCheck]:
    """Probe each permitted service once, without retries, with a roster account if there is one."""
    accounts = {}
    if home.manifest_file.exists():
        with connect(home.path) as db:
            accounts = dict(
                db.execute("SELECT service, arg_min(account, artist) FROM artist_accounts GROUP BY ALL").fetchall()
            )
    # A source without probes of its own calls the services of other sources.
    service_names = {name for source in sources for name in source.service_names}
    sessions = {
        service: session
        for source in get_sources().values()
        for service in source.probes
        if service in service_names
        and (session := Session(home, settings, source, allows_retries=False)).is_permitted(service)
    }
    with ThreadPoolExecutor(len(sessions) or 1) as pool:
        return list(pool.map(lambda service: _check_service(sessions[service], service, accounts), sessions))


def _check_service(session: Session, service: str, accounts: Mapping[str, str]) -> ServiceCheck:
    with closing(session):
        try:
            session.source.probes[service](session, accounts)
        except CrawlError as error:
            message = session.redact_secrets(str(error))
            match error:
                case UnreachableError():
                    return ServiceCheck(service, False, None, None, message=message)
                case AuthError() | ForbiddenError():
                    if variables := " and ".join(session.source.secret_variables):
                        message += f". Check {variables}"
                    return ServiceCheck(service, True, False, None, message=message)
                case ShapeError() | WrongSubjectError():
                    return ServiceCheck(service, True, True, False, message=message)
                case NotFoundError():
                    return ServiceCheck(service, True, True, None, has_passed=True, message=f"the test item: {message}")
            return ServiceCheck(service, True, None, None, message=message)
    return ServiceCheck(service, True, True, True, has_passed=True)
