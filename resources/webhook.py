"""Posts breakout alerts and incidents to `GROUNDSWELL_WEBHOOK_URL`. The URL is a secret, and must not be logged."""

import html
import os
import re
from contextlib import closing
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

import orjson
import pyarrow as pa

from groundswell.date_range import DateRange
from groundswell.errors import UserError
from groundswell.inputs.crawls import SENT_ALERTS
from groundswell.inputs.settings import ServiceSettings
from groundswell.popularity.tables import BREAKOUT_ALERTS
from resources.crawler.client import Client
from resources.crawler.crawl import utc_now
from resources.crawler.errors import CrawlError
from resources.lake.transactions import Lake

URL_VARIABLE = "GROUNDSWELL_WEBHOOK_URL"
FORMAT_VARIABLE = "GROUNDSWELL_WEBHOOK_FORMAT"  # Overrides the format that the URL's host implies.
_FORMAT_DOMAINS = {
    "slack": r"hooks\.slack(-gov)?\.com",
    "discord": r"discord(app)?\.com",
    "teams": r"logic\.azure\.(com|us)|api\.powerplatform\.com|webhook\.office\.com",
}
MAX_DISCORD_LENGTH, MAX_TEAMS_LENGTH, MAX_SLACK_LENGTH = 2000, 6000, 30_000
DISCORD_SUPPRESS_EMBEDS = 1 << 2
MAX_ALERT_AGE_DAYS = 7  # Excludes the older breakouts that a backfill detects.
MAX_ALERTS_IN_TEXT = 20


def list_unsent_alerts(lake: Lake) -> list[dict[str, Any]]:
    """Return recent unsent alerts by descending z-score; empty if the URL is unset or the home is simulated.

    An alert within `MAX_ALERT_AGE_DAYS` of a sent one for the same artist counts as sent, because a corrected
    observation can shift its date.
    """
    if not is_configured() or lake.home.read_manifest().is_simulated:
        return []
    with lake.begin_transaction() as transaction:
        date_range = DateRange(utc_now().date() - timedelta(MAX_ALERT_AGE_DAYS))
        recent = transaction.read(BREAKOUT_ALERTS, date_range).set_alias("alert")
        join_condition = f"sent.artist = alert.artist AND abs(sent.date - alert.date) <= {MAX_ALERT_AGE_DAYS}"
        unsent = recent.join(transaction.read(SENT_ALERTS).set_alias("sent"), join_condition, how="anti")
        return unsent.order("z_score DESC").to_arrow_table().to_pylist()


def send_alerts(lake: Lake) -> int:
    """Post the unsent alerts as one message, record them in `sent_alerts`, and return their count."""
    with lake.get_lock("webhook"):
        if not (alerts := list_unsent_alerts(lake)):
            return 0
        post_message(_format_alerts(alerts), {"alerts": alerts})
        with lake.begin_transaction() as transaction:
            transaction.append_rows(
                SENT_ALERTS, pa.Table.from_pylist([alert | {"sent_at": utc_now()} for alert in alerts])
            )
            transaction.commit()
    return len(alerts)


def is_configured() -> bool:
    return bool(os.environ.get(URL_VARIABLE))


def detect_format(url: str) -> str:
    """Return `slack`, `discord`, `teams` or `json`."""
    if name := os.environ.get(FORMAT_VARIABLE, "").strip().lower():
        if name not in (*_FORMAT_DOMAINS, "json"):
            raise UserError(f"{FORMAT_VARIABLE}={name!r} is not one of {', '.join(_FORMAT_DOMAINS)} or json.")
        return name
    parts = urlsplit(url)
    matches = (
        name for name, domain in _FORMAT_DOMAINS.items() if re.search(rf"(^|\.)({domain})$", parts.hostname or "")
    )
    name = next(matches, "json")
    return "slack" if name == "discord" and parts.path.rstrip("/").endswith("/slack") else name


def build_payload(format_name: str, lines: list[str], details: dict[str, Any]) -> dict[str, Any]:
    """Return the message in `format_name`. Names in `lines` stay text: they cannot mention, link or format."""
    # A zero-width space keeps chat services from parsing a group mention.
    text = re.sub(r"(?i)@(?=everyone|here|channel|all\b)", "@\u200b", "\n".join(lines))
    match format_name:
        case "slack":
            return {"text": html.escape(_truncate_text(text, MAX_SLACK_LENGTH), quote=False), "mrkdwn": False}
        case "discord":
            content = _truncate_text(re.sub(r"(?m)[\\*_~`|<>\[\]#]|^-", r"\\\g<0>", text), MAX_DISCORD_LENGTH)
            return {"content": content, "allowed_mentions": {"parse": []}, "flags": DISCORD_SUPPRESS_EMBEDS}
        case "teams":  # A `TextRun` is plain text, whereas a `TextBlock` is Markdown.
            blocks = [
                {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]}
                for line in _truncate_text(text, MAX_TEAMS_LENGTH).splitlines()
            ]
            card = {"type": "AdaptiveCard", "version": "1.2", "body": blocks}
            return {
                "type": "message",
                "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}],
            }
    return {"text": html.escape(text, quote=False), **details}


def post_message(lines: list[str], details: dict[str, Any]) -> None:
    """Post `lines` in the format of the webhook's service. Only the `json` format includes `details`."""
    url = os.environ[URL_VARIABLE].strip()
    message = orjson.dumps(build_payload(detect_format(url), lines, details))
    service = ServiceSettings.model_construct(url=url, requests_per_second=10)
    try:
        with closing(Client(service)) as client:
            client.send_request(
                "POST", "", lambda _: None, content=message, headers={"content-type": "application/json"}
            )
    except CrawlError as error:
        raise UserError(f"The webhook rejected the message: {error}. Check {URL_VARIABLE}.") from None


def _truncate_text(text: str, max_length: int) -> str:
    """`max_length` is in UTF-16 code units, as the services count."""
    encoded = text.encode("utf-16-le")
    return text if len(encoded) <= 2 * max_length else encoded[: 2 * max_length - 2].decode("utf-16-le", "ignore") + "…"


def _format_alerts(alerts: list[dict[str, Any]]) -> list[str]:
    lines = [
        f"{alert['artist']}: {alert['kind']} of {alert['growth']:+.0%} since {alert['start_date']}"
        f" on {alert['metrics']}" + (f", after {alert['event']}" if alert["event"] else "")
        for alert in alerts
    ]
    overflow_lines = [f"and {len(lines) - MAX_ALERTS_IN_TEXT} more"] if len(lines) > MAX_ALERTS_IN_TEXT else []
    return ["Breaking out:", *lines[:MAX_ALERTS_IN_TEXT], *overflow_lines]
