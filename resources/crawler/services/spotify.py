"""Spotify: followers and popularity. A restricted app receives neither, and cannot send batch requests."""

from functools import partial

from httpx2 import Response

from resources.crawler.client import OAuthCredentials
from resources.crawler.errors import QuotaExhaustedError, check_status, parse_retry_delay_s
from resources.crawler.fields import JsonValue
from resources.crawler.metrics import AccountResults, MetricValues, build_probe, fetch_metrics
from resources.crawler.source import Session, Source

BATCH_SIZE = 50


def check_response(response: Response) -> None:
    if response.status_code == 429 and b"QUOTA_EXCEEDED" in response.content:
        raise QuotaExhaustedError("the developer account's quota is used up", parse_retry_delay_s(response))
    check_status(response)


def parse_artist_metrics(artist: JsonValue, account: str) -> MetricValues:
    if artist["type"].to_text() != "artist":
        artist["type"].reject("is not `artist`")
    artist["id"].verify_identifier(account)
    followers = artist.get("followers")
    return {
        "spotify_followers": None if followers.value is None else followers["total"].to_optional_count(),
        "spotify_popularity": artist.get("popularity").to_optional_count(),
    }


def request_metrics(session: Session, accounts: list[str]) -> AccountResults:
    def parse_batch(body: JsonValue) -> AccountResults:
        if len(artists := body["artists"].to_list()) != len(accounts):
            body["artists"].reject("does not have one item per id")
        pairs = zip(accounts, artists, strict=True)
        return {account: parse_artist_metrics(artist, account) for account, artist in pairs if artist}

    client = session.client
    client.credentials = OAuthCredentials(session.get_secret(0), session.get_secret(1))
    if len(accounts) == 1:
        return {accounts[0]: client.get(f"artists/{accounts[0]}", partial(parse_artist_metrics, account=accounts[0]))}
    return client.get("artists", parse_batch, ids=",".join(accounts))


SOURCE = Source(
    "spotify",
    "Followers and popularity.",
    partial(fetch_metrics, request_metrics=request_metrics, batch_size=BATCH_SIZE),
    check_response,
    secret_variables=("SPOTIFY_CLIENT_ID", "SPOTIFY_CLIENT_SECRET"),
    account="spotify",
    probes={"spotify": build_probe(request_metrics, "6olE6TJLqED3rqDCT0FyPh")},
)
