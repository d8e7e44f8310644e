"""The kinds of feedback and connection that have a defined meaning, with the spellings that sites use for them."""

from collections.abc import Iterable, Mapping

from groundswell.storage.views import quote_literal

# Each canonical kind, and its other spellings in lower case.
POSITIVE_FEEDBACK_KINDS = {
    "play": "plays played listen listens listened stream streams streamed scrobble scrobbles",
    "save": "saves saved bookmark bookmarks bookmarked",
    "spotlight": "spotlights spotlighted spotlit",
    "like": "likes liked love loves loved heart upvote thumbsup",
    "favorite": "favorites favorited favourite favourites favourited fav fave",
    "share": "shares shared repost reposts reposted",
    "download": "downloads downloaded",
    "purchase": "purchases purchased buy bought",
}
NEGATIVE_FEEDBACK_KINDS = {
    "dislike": "dislikes disliked hate hated downvote thumbsdown thumbdown notinterested",
    "skip": "skips skipped",
    "block": "blocks blocked ban banned hide hidden mute muted",
}
FEEDBACK_KINDS = POSITIVE_FEEDBACK_KINDS | NEGATIVE_FEEDBACK_KINDS

POSITIVE_CONNECTION_KINDS = {
    "follow": "follows followed following follower subscribe subscription fan",
    "friend": "friends friendship",
    "message": "messages messaged",
    "view": "views viewed visit visits",
    "trust": "trusts trusted",
    "comment": "comments commented",
}
NEGATIVE_CONNECTION_KINDS = {
    "block": "blocks blocked blocking ban banned mute mutes muted ignore ignored report reported",
    "unfollow": "unfollows unfollowed unfriend unfriended dislike dislikes disliked",
}
CONNECTION_KINDS = POSITIVE_CONNECTION_KINDS | NEGATIVE_CONNECTION_KINDS


def build_kind_sql(column: str, kinds: Mapping[str, str]) -> str:
    """Return SQL for the canonical spelling of `column` among `kinds`. Any other kind is only lower-cased."""
    cases = " ".join(
        f"WHEN {build_is_kind_sql(column, {kind: spellings})} THEN '{kind}'" for kind, spellings in kinds.items()
    )
    return f"CASE {cases} ELSE lower({column}) END"


def build_is_kind_sql(column: str, kinds: Mapping[str, str]) -> str:
    """Return a SQL condition that `column` spells one of `kinds`, ignoring case, spaces, hyphens and underscores."""
    spellings = (spelling for kind, others in kinds.items() for spelling in (kind, *others.split()))
    return f"translate(lower({column}), ' -_', '') IN {_format_list(spellings)}"


def _format_list(values: Iterable[str]) -> str:
    return f"({', '.join(map(quote_literal, values))})"
