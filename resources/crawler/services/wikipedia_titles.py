"""Resolves the roster's Wikipedia articles to their current titles and redirects, fifty in a request."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import batched

from groundswell.inputs.settings import ServicesSettings
from resources.crawler.account_store import StoredAccounts
from resources.crawler.crawl import Crawl
from resources.crawler.errors import CrawlError
from resources.crawler.fields import JsonValue
from resources.crawler.services import wikidata

BATCH_SIZE = 50
MAX_CONTINUATIONS = 100


@dataclass
class Article:
    """Titles have underscores for spaces."""

    language: str
    title: str
    entity: str | None = None  # The artist's Wikidata item, if the article was found through it.
    redirects: set[str] | None = None  # None if Wikipedia did not answer.
    problem: str | None = None  # Why its views are not the artist's.

    @property
    def page(self) -> str:
        return f"{self.language}:{self.title}"


def resolve_articles(crawl: Crawl, roster: Mapping[str, StoredAccounts]) -> dict[str, Article]:
    """Return the article of each artist who has one. If a lookup fails, the stored title stands."""
    articles, by_language = {}, defaultdict(list)
    for artist, accounts in roster.items():
        if page := accounts.current.get("wikipedia"):
            language, _, title = page.replace(" ", "_").partition(":")
            entity = None if "wikipedia" in accounts.given else accounts.current.get("wikidata")
            articles[artist] = Article(language, title, entity)
            by_language[language].append(articles[artist])
    for language, language_articles in by_language.items():
        for batch in batched(language_articles, BATCH_SIZE, strict=False):
            for service, update_titles in (("wikidata", _follow_sitelinks), ("wikipedia", _follow_redirects)):
                try:
                    crawl.call_service(service, partial(update_titles, crawl, language, batch))
                except CrawlError as error:
                    crawl.notes.append(f"The check for renamed articles failed ({error}); the next crawl repeats it.")
    return articles


def _follow_sitelinks(crawl: Crawl, language: str, articles: tuple[Article, ...]) -> None:
    """Wikidata has the current title even if the old one now holds another article, and so does not redirect."""
    site = wikidata.get_site_id(language)

    def update_titles(body: JsonValue) -> None:
        for article in articles:
            if article.entity and (sitelink := body["entities"].get(article.entity).get("sitelinks").get(site)):
                article.title = sitelink["title"].to_text().replace(" ", "_")

    if entity_ids := sorted({article.entity for article in articles if article.entity}):
        # The `wikipedia` client sends it, since Wikimedia's sites share one rate limit.
        params = {"action": "wbgetentities", "ids": "|".join(entity_ids), "props": "sitelinks", "sitefilter": site}
        crawl.client.get("", update_titles, base_url=crawl.settings.services.wikidata.url, format="json", **params)


def _follow_redirects(crawl: Crawl, language: str, articles: tuple[Article, ...]) -> None:
    targets: dict[str, str] = {}
    section_redirects: set[str] = set()
    redirects: dict[str, set[str]] = defaultdict(set)

    def parse_title(title: JsonValue) -> str:
        return title.to_text().replace(" ", "_")

    def parse_page(body: JsonValue) -> dict[str, str]:
        query = body["query"]
        for step in (step for key in ("normalized", "redirects") for step in query.get(key).to_list(is_optional=True)):
            targets[parse_title(step["from"])] = parse_title(step["to"])
            if step.get("tofragment"):
                section_redirects.add(parse_title(step["from"]))
        for page in query["pages"].to_dict().values():
            page_redirects = page.get("redirects").to_list(is_optional=True)
            redirects[parse_title(page["title"])].update(parse_title(redirect["title"]) for redirect in page_redirects)
        continuation = body.get("continue")
        return {key: value.to_text() for key, value in continuation.to_dict().items()} if continuation else {}

    titles = "|".join(dict.fromkeys(article.title.replace("_", " ") for article in articles))
    params = {"action": "query", "prop": "redirects", "titles": titles, "redirects": "1", "format": "json"}
    params |= {"rdlimit": "max", "rdshow": "!fragment", "rdnamespace": "0"}
    continuation: dict[str, str] = {}
    for _ in range(MAX_CONTINUATIONS):
        continuation = crawl.client.get("", parse_page, base_url=_get_api_url(crawl, language), **params | continuation)
        if not continuation:
            break
    for article in articles:
        for _ in range(2):  # A normalization, then a redirect.
            if article.title in section_redirects:
                article.problem = "the article has become a section of another one"
            article.title = targets.get(article.title, article.title)
        article.redirects = redirects[article.title]


def _get_api_url(crawl: Crawl, language: str) -> str:
    service = crawl.settings.services.wikipedia
    is_proxied = service.url != ServicesSettings().wikipedia.url
    root = service.url.rstrip("/") if is_proxied else "https://{language}.wikipedia.org"
    return (service.api_url or f"{root}/w/api.php").replace("{language}", language)
