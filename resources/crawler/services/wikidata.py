"""Wikidata: finds a musician by name or account, with their accounts and Wikipedia article."""

from collections.abc import Sequence

from httpx2 import Response

from groundswell.inputs.accounts import mark_handle, parse_account
from resources.crawler.client import Client
from resources.crawler.errors import NotFoundError, RateLimitError, RequestRejectedError, check_status
from resources.crawler.fields import JsonValue, parse_error_body
from resources.crawler.identity import Identity, normalize_name
from resources.crawler.source import Session

BATCH_SIZE = 50
PROPERTIES = {
    "musicbrainz": "P434",
    "spotify": "P1902",
    "twitter": "P2002",
    "facebook": "P2013",
    "youtube": "P2397",
    "deezer": "P2722",
    "soundcloud": "P3040",
}
END_TIME_PROPERTY = "P582"
# Only artists have these ids, which tells them from albums, films and concepts of the same name.
ARTIST_SERVICES = ("musicbrainz", "spotify", "deezer")


def check_response(response: Response) -> None:
    """Check a response of the Action API, which reports errors with HTTP 200."""
    check_status(response)
    if error := parse_error_body(response).get("error"):
        code = error["code"].to_text()
        if code == "no-such-entity":
            raise NotFoundError("not found")
        raise (RateLimitError if code in ("maxlag", "ratelimited") else RequestRejectedError)(f"error {code}")


def get_client(session: Session) -> Client:
    return session.get_client("wikidata", check_response)


def parse_entities(body: JsonValue) -> dict[str, Identity]:
    """Return the entities that exist, keyed by the requested id. A merged item has the id of its target."""
    return {
        key: _parse_entity(entity)
        for key, entity in body["entities"].to_dict().items()
        if entity.get("missing").value is None
    }


def fetch_entity(session: Session, entity_id: str) -> Identity | None:
    def parse_requested(body: JsonValue) -> Identity | None:
        for key, entity in body["entities"].to_dict().items():
            if not entity.get("redirects"):
                JsonValue(key, "entities").verify_identifier(entity_id)
        return next(iter(parse_entities(body).values()), None)

    try:
        return get_client(session).get("", parse_requested, action="wbgetentities", ids=entity_id, format="json")
    except NotFoundError:
        return None


def search_artists(session: Session, name: str) -> list[Identity]:
    """Return the musicians whose label or alias is `name`. The search itself matches prefixes and any kind of item."""

    def parse_ids(body: JsonValue) -> list[str]:
        return [
            item["id"].to_text()
            for item in body["search"].to_list()
            for texts in [(item.get("label"), item.get("match").get("text"))]
            if normalize_name(name) in (normalize_name(text.to_text(is_optional=True)) for text in texts)
        ]

    params = {"action": "wbsearchentities", "search": name, "language": "en", "type": "item", "limit": str(BATCH_SIZE)}
    entities = _fetch_entities(session, get_client(session).get("", parse_ids, format="json", **params))
    return [entity for entity in entities if any(entity.accounts.get(service) for service in ARTIST_SERVICES)]


def find_by_account(session: Session, service: str, account: str) -> Identity | None:
    """Return the only item that has the account, or None."""
    client = get_client(session)
    if service == "wikipedia":
        language, _, title = account.partition(":")
        params = {"action": "wbgetentities", "sites": get_site_id(language), "titles": title.replace("_", " ")}
        entities = list(client.get("", parse_entities, normalize=1, format="json", **params).values())
    elif service in PROPERTIES:
        params = {
            "action": "query",
            "list": "search",
            "srsearch": f"haswbstatement:{PROPERTIES[service]}={account.removeprefix('@')}",
        }
        ids = client.get(
            "",
            lambda body: [hit["title"].to_text() for hit in body["query"]["search"].to_list()],
            format="json",
            **params,
        )
        entities = [entity for entity in _fetch_entities(session, ids) if entity.has_account(service, account)]
    else:
        return None
    return entities[0] if len(entities) == 1 else None


def get_site_id(language: str) -> str:
    return f"{language.replace('-', '_')}wiki"


def _fetch_entities(session: Session, ids: Sequence[str]) -> list[Identity]:
    if not ids:
        return []
    return list(
        get_client(session).get("", parse_entities, action="wbgetentities", ids="|".join(ids), format="json").values()
    )


def _parse_entity(entity: JsonValue) -> Identity:
    """Each service's accounts are ordered by rank, without deprecated and ended claims."""
    entity_id = entity["id"].to_text()
    accounts = {"wikidata": [entity_id]}
    for service, property_id in PROPERTIES.items():
        claims = [
            claim
            for claim in entity["claims"].get(property_id).to_list(is_optional=True)
            if claim["rank"].value != "deprecated"
            and claim["mainsnak"].get("datavalue")
            and not claim.get("qualifiers").get(END_TIME_PROPERTY)
        ]
        claims.sort(key=lambda claim: claim["rank"].value != "preferred")
        values = (mark_handle(service, claim["mainsnak"]["datavalue"]["value"].to_text()) for claim in claims)
        accounts[service] = [account for value in values if (account := parse_account(service, value))]
    if article := entity["sitelinks"].get("enwiki"):
        accounts["wikipedia"] = ["en:" + article["title"].to_text().replace(" ", "_")]
    # `mul` holds a label that is the same in all languages.
    label, description = (
        (entity.get(key).get("en") or entity.get(key).get("mul")).get("value").to_text(is_optional=True)
        for key in ("labels", "descriptions")
    )
    return Identity("wikidata", entity_id, label, description, accounts=accounts)
