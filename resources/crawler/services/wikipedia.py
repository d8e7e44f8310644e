"""Wikipedia: an article's daily page views, under its current and former titles. Only this source has history."""

from collections import Counter
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from statistics import median
from urllib.parse import quote

from groundswell.date_range import DateRange
from resources.crawler.account_store import StoredAccounts, read_roster_accounts
from resources.crawler.crawl import Crawl, utc_now
from resources.crawler.errors import NotFoundError
from resources.crawler.fields import JsonValue
from resources.crawler.services import wikidata
from resources.crawler.services.wikipedia_titles import Article, resolve_articles
from resources.crawler.source import Session, Source

MIN_PAGE_VIEW_DATE = date(2015, 7, 1)
PUBLICATION_LAG_DAYS = 4  # An omitted day had zero views, unless it is recent enough to be unpublished.
# A title that starts this many times below its peak may have been a redirect, so the former title is searched for.
MIN_RENAME_RATIO = 4


def parse_daily_views(body: JsonValue, title: str | None = None) -> dict[date, int]:
    views = {}
    for item in body["items"].to_list():
        if title:
            item.get("article").verify_identifier(title)
        try:
            day = datetime.strptime(item["timestamp"].to_text(), "%Y%m%d00").date()
        except ValueError:
            item["timestamp"].reject("is not a date")
        views[day] = item["views"].to_count()
    return views


def request_views(session: Session, language: str, title: str, start_date: date, end_date: date) -> dict[date, int]:
    """Return the views by day. Wikimedia omits days without views, and answers 404 if that is all of them."""
    article = f"{language}.wikipedia/all-access/user/{quote(title, safe='')}"
    path = f"metrics/pageviews/per-article/{article}/daily/{start_date:%Y%m%d}00/{end_date:%Y%m%d}00"
    try:
        return session.client.get(path, lambda body: parse_daily_views(body, title))
    except NotFoundError:
        return {}


def crawl_source(crawl: Crawl) -> None:
    roster = read_roster_accounts(crawl)
    articles = resolve_articles(crawl, roster)
    crawl.run_named_tasks(
        articles, lambda artist: _fetch_views(crawl, artist, roster[artist], articles[artist]), "articles"
    )


def _fetch_views(crawl: Crawl, artist: str, accounts: StoredAccounts, article: Article) -> None:
    """Fetch `crawl.date_range` in a backfill, else the days after the checkpoint. A rename restates earlier days."""
    if article.problem:
        raise NotFoundError(article.problem)
    stored_page = accounts.current["wikipedia"].replace(" ", "_")
    state = crawl.states.get(("views", artist), {})
    previous_page = state.get("page", stored_page)
    previous_title = previous_page.partition(":")[2]
    is_same_article = (
        previous_page in (article.page, stored_page)
        or previous_title in (article.redirects or ())
        or (article.entity is not None and state.get("entity") == article.entity)
    )
    former_titles = {stored_page.partition(":")[2]}
    if is_same_article:
        former_titles |= {previous_title, *state.get("former", ())}
    # A former title that no longer redirects here holds another article, and its views are not added.
    former_titles = (former_titles if article.redirects is None else former_titles & article.redirects) - {
        article.title
    }

    requested = crawl.date_range or DateRange(crawl.today - timedelta(crawl.settings.crawl.history_days))
    start_date = max(requested.start_date, MIN_PAGE_VIEW_DATE)
    end_date = min(requested.end_date, crawl.today - timedelta(1))
    is_search_due = article.redirects and not state.get("has_searched", False)
    is_restated = previous_title in former_titles or is_search_due
    is_resumed = bool(
        state and not crawl.date_range and is_same_article and not is_restated and state["first"] <= str(start_date)
    )
    fetch_start = date.fromisoformat(state["last"]) + timedelta(1) if is_resumed else start_date
    if fetch_start > end_date:
        return

    def request_title(title: str) -> dict[date, int]:
        return request_views(crawl, article.language, title, fetch_start, end_date)

    own_views = request_title(article.title)
    views = Counter(own_views)
    is_searched = not is_resumed and (crawl.date_range or _may_be_renamed(own_views, fetch_start, end_date))
    for title in sorted(former_titles | (article.redirects or set() if is_searched else set())):
        title_views = request_title(title)
        if title in former_titles or _was_main_title(title_views, own_views):
            former_titles.add(title)
            views.update(title_views)
    if not views and not is_resumed:
        raise NotFoundError("not found")
    # The article may have been created later.
    fetch_start = fetch_start if is_resumed else max(fetch_start, min(views))
    stored_end = min(max([crawl.today - timedelta(PUBLICATION_LAG_DAYS), *views]), end_date)
    days = [fetch_start + timedelta(offset) for offset in range((stored_end - fetch_start).days + 1)]
    if not days:
        return
    rows = [(day, artist, "wikipedia_views", views[day]) for day in days]
    if crawl.date_range:
        crawl.write_rows(metrics=rows)
        return
    new_state = {
        "page": article.page,
        "entity": article.entity,
        "former": sorted(former_titles),
        "has_searched": article.redirects is not None or (is_resumed and state.get("has_searched", False)),
        "first": state["first"] if is_resumed else str(start_date),
        "last": str(stored_end),
    }
    renames = (
        [(artist, "wikipedia", article.page, "wikipedia" in accounts.given)] if article.page != stored_page else []
    )
    crawl.write_rows(("views", artist, new_state), metrics=rows, accounts=renames)


def _may_be_renamed(views: Mapping[date, int], start_date: date, end_date: date) -> bool:
    """Return whether some week's median is far below the latest days, as before a page took this title."""
    counts = [views.get(start_date + timedelta(offset), 0) for offset in range((end_date - start_date).days + 1)]
    lowest_week = min(median(counts[index : index + 7]) for index in range(max(len(counts) - 6, 1)))
    return MIN_RENAME_RATIO * lowest_week <= max(counts[-7:])


def _was_main_title(redirect_views: Mapping[date, int], own_views: Mapping[date, int]) -> bool:
    return any(count > own_views.get(day, 0) for day, count in redirect_views.items())


def probe_views(session: Session, accounts: Mapping[str, str]) -> None:
    language, _, title = accounts.get("wikipedia", "en:Nirvana_(band)").partition(":")
    today = utc_now().date()
    if not request_views(session, language, title, today - timedelta(7), today - timedelta(1)):
        raise NotFoundError("not found")


SOURCE = Source(
    "wikipedia",
    "Daily page views, back to July 2015.",
    crawl_source,
    wikidata.check_response,
    account="wikipedia",
    has_history=True,
    probes={"wikipedia": probe_views},
)
