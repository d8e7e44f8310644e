"""Commands that use the network."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from groundswell.errors import UserError
from pipeline.cli.common import (
    FromOption,
    HomeOption,
    SetOption,
    ToOption,
    app,
    open_lake,
    parse_date_range,
    print_note,
    print_table,
)

if TYPE_CHECKING:
    from groundswell.storage.home import Home
    from resources.crawler.lookup import ArtistLookup
    from resources.lake.transactions import Lake

MAX_PRINTED_PROBLEMS = 10
KEYLESS_ACCOUNTS = ("deezer", "musicbrainz", "wikipedia")  # Those that the sources without a key require.
SOURCES_HELP = (
    "apple, deezer, facebook, lastfm, listenbrainz, musicbrainz, releases, shazam, site, soundcloud, spotify, twitter, "
    "wikipedia or youtube."
)


@app.command()
def track(
    artists: Annotated[list[str], typer.Argument(metavar="ARTIST...", help="Names, URLs or MusicBrainz ids.")],
    account: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="One artist's page on a service, or SERVICE=ID. It wins over any found."),
    ] = None,
    overrides: SetOption = None,
    home: HomeOption = None,
) -> None:
    """Add artists to the roster and find their accounts."""
    from groundswell import progress
    from resources.crawler.roster import track_artists
    from resources.crawler.runner import describe_terms, select_sources

    lake = open_lake(home, overrides, may_create=True)
    if _request_contact(lake):
        lake = open_lake(home, overrides)
    if terms := describe_terms(lake.settings, select_sources(lake.home, lake.settings, ["musicbrainz"])):
        print_note(terms)
    with progress.enable_bars():
        lookups = track_artists(lake, artists, account or ())
    rejections = []
    for text, lookup in zip(artists, lookups, strict=True):
        if lookup.is_ambiguous and _is_interactive() and (choice := _prompt_for_artist(lookup)):
            [lookup] = track_artists(lake, [lookup.artist], [choice])
        if lookup.artist:
            _print_lookup(lookup)
        else:
            reason = "; ".join(map(str, lookup.errors.values())) or "no service knows it"
            if lookup.name_conflict:
                reason = f"the roster's {lookup.name_conflict} is another artist"
            rejections.append(
                f"{text} was not added: {reason}. Name it with `groundswell track NAME --account {text}`."
            )
    if rejections:
        raise UserError("\n".join(rejections))
    print_note("`groundswell crawl` fetches their metrics.")


def _is_interactive() -> bool:
    return sys.stdin.isatty()


def _request_contact(lake: Lake) -> bool:
    """Prompt for `crawl.contact` unless it was ever set, and return whether it was stored. An empty answer is too."""
    import tomlkit

    if "contact" in lake.settings.crawl.model_fields_set:
        return False
    reason = "Wikimedia allows 10 requests a minute without a contact, and 200 with one."
    if not _is_interactive():
        print_note(f"{reason} Set crawl.contact to your email or web address.")
        return False

    def validate_contact(text: str) -> str:
        if not (text.isascii() and text.isprintable()):
            raise typer.BadParameter("An HTTP header takes ASCII only.")
        return text.strip()

    prompt = f"{reason} Your email or web address, to send to the services (Enter for none)"
    contact = typer.prompt(prompt, default="", show_default=False, value_proc=validate_contact, err=True)
    path = lake.home.settings_file
    document = tomlkit.parse(path.read_text(encoding="utf-8-sig") if path.exists() else "")
    document.setdefault("crawl", tomlkit.table())["contact"] = contact
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.write_text(tomlkit.dumps(document), encoding="utf-8")
    return True


def _prompt_for_artist(lookup: ArtistLookup) -> str | None:
    """Return the selected namesake as SERVICE=ID, or None."""
    print_note(f"{len(lookup.namesakes)} artists are named {lookup.artist}:")
    for number, candidate in enumerate(lookup.namesakes, 1):
        print_note(f"{number:>3}. {candidate}")
    while not 0 <= (number := typer.prompt("Which one (0 for none)", default=0, err=True)) <= len(lookup.namesakes):
        print_note(f"Enter a number from 0 to {len(lookup.namesakes)}.")
    return f"{lookup.namesakes[number - 1].service}={lookup.namesakes[number - 1].id}" if number else None


def _print_lookup(lookup: ArtistLookup) -> None:
    accounts = ", ".join(f"{service}={account}" for service, account in sorted(lookup.accounts.items()))
    print(f"{lookup.artist}: {accounts or 'on the roster, with no accounts yet'}", flush=True)
    if lookup.identity:
        print_note(f"  Identified as {lookup.identity}")
    for service, choice in lookup.choices.items():
        if choice.alternatives and service not in lookup.given:
            print_note(f"  {service}: chose {choice.account} ({choice.reason}) over {', '.join(choice.alternatives)}.")
    if lookup.accounts and (missing := [name for name in KEYLESS_ACCOUNTS if name not in lookup.accounts]):
        print_note(f"  Missing: {', '.join(missing)}.")
    for error in lookup.errors.values():
        print_note(f"  The lookup is incomplete ({error}). The next crawl completes it.")
    if lookup.problem:
        print_note(f"  {lookup.problem}")


def _check_sources(home: Home, names: Sequence[str], overrides: Sequence[str]) -> None:
    from resources.crawler.checks import check_sources
    from resources.crawler.runner import get_sources, select_sources

    settings = home.load_settings(overrides)
    enabled = [source for source in get_sources().values() if not source.get_enable_hint(settings)]
    checks = check_sources(home, settings, select_sources(home, settings, names) if names else enabled)
    labels = {True: "yes", False: "no", None: "unknown"}
    rows = [
        (
            check.service,
            labels[check.is_reachable],
            labels[check.is_authorized],
            labels[check.has_expected_shape],
            check.message,
        )
        for check in checks
    ]
    print_table(("source", "reachable", "authorized", "expected shape", "message"), rows)
    if failed_services := [check.service for check in checks if not check.has_passed]:
        raise UserError(f"The check failed for {', '.join(failed_services)}.")


@app.command()
def crawl(
    sources: Annotated[list[str] | None, typer.Argument(metavar="[SOURCE]...", help=SOURCES_HELP)] = None,
    start_date: FromOption = None,
    end_date: ToOption = None,
    check: Annotated[bool, typer.Option("--check", help="Send one request to each source, and store nothing.")] = False,
    overrides: SetOption = None,
    home: HomeOption = None,
) -> None:
    """Fetch from services. Default: all that are on. With dates, only those that have history."""
    from groundswell import progress
    from groundswell.storage.home import Home
    from resources.crawler.runner import describe_terms, select_sources

    resolved_home = Home.find(home, may_create=True)
    if check:
        _check_sources(resolved_home, sources or (), overrides or ())
        return
    from pipeline.crawl_runner import crawl_sources

    with progress.enable_bars():
        crawls = crawl_sources(resolved_home, sources or (), parse_date_range(start_date, end_date), overrides or ())
    settings = resolved_home.load_settings(overrides or ())
    if terms := describe_terms(
        settings, select_sources(resolved_home, settings, [summary.source for summary in crawls])
    ):
        print_note(terms)
    for summary in crawls:
        print_note(f"{summary.source}: {summary.state}, {summary.row_count:,} rows. {summary.message or ''}".strip())
        for item, problem in summary.problems[:MAX_PRINTED_PROBLEMS]:
            print_note(f"  {item}: {problem}")
        if len(summary.problems) > MAX_PRINTED_PROBLEMS:
            print_note(f"  and {len(summary.problems) - MAX_PRINTED_PROBLEMS:,} more, in `crawl_problems`")
    if failed_sources := [summary.source for summary in crawls if summary.state == "failed" and summary.was_requested]:
        raise UserError(
            f"{', '.join(failed_sources)} failed. What was fetched is stored, and the next crawl goes on from it."
        )
    if not any(summary.row_count for summary in crawls) and not resolved_home.read_manifest().count_rows("roster"):
        print_note("The roster is empty. Add artists with `groundswell track ARTIST`, or listeners with crawl.seeds.")
