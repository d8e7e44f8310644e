"""SoundCloud: followers."""

from functools import partial

from groundswell.inputs.accounts import is_numeric_id
from resources.crawler.client import OAuthCredentials
from resources.crawler.fields import JsonValue
from resources.crawler.metrics import AccountResults, MetricValues, build_probe, fetch_metrics
from resources.crawler.source import Session, Source

URN_PREFIX = "soundcloud:users:"


def parse_user_metrics(user: JsonValue, key_field: str, key: str) -> MetricValues:
    user.get(key_field).verify_identifier(key)
    return {"soundcloud_followers": user["followers_count"].to_count()}


def request_metrics(session: Session, accounts: list[str]) -> AccountResults:
    client, [account] = session.client, accounts
    client.credentials = OAuthCredentials(session.get_secret(0), session.get_secret(1), scheme="OAuth")
    if account.startswith(URN_PREFIX) or is_numeric_id(account):
        urn = URN_PREFIX + account.removeprefix(URN_PREFIX)
        return {account: client.get(f"users/{urn}", partial(parse_user_metrics, key_field="urn", key=urn))}
    permalink = account.removeprefix("@")
    parse = partial(parse_user_metrics, key_field="permalink", key=permalink)
    return {account: client.get("resolve", parse, url=f"https://soundcloud.com/{permalink}")}


SOURCE = Source(
    "soundcloud",
    "Followers.",
    partial(fetch_metrics, request_metrics=request_metrics),
    secret_variables=("SOUNDCLOUD_CLIENT_ID", "SOUNDCLOUD_CLIENT_SECRET"),
    account="soundcloud",
    probes={"soundcloud": build_probe(request_metrics, "nirvana")},
)
