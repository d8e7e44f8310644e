"""Commands that show and correct which artist or song a name refers to."""

from typing import Annotated

import typer

from pipeline.cli.common import HomeOption, app, open_lake, print_note, print_table

MAX_PRINTED_MERGES = 200
ArtistArgument = Annotated[str, typer.Argument(help="An artist or joint credit, as a source spelt it.")]
TrackOption = Annotated[str | None, typer.Option(metavar="TITLE", help="Only this song of the artist.")]


@app.command()
def merges(text: Annotated[str, typer.Argument(help="Part of a name.")] = "", home: HomeOption = None) -> None:
    """List the spellings that show under another name, and why."""
    from groundswell.storage.views import connect

    query = "FROM merges WHERE contains(lower(spelling || ' ' || name), lower(?)) ORDER BY kind, name, spelling"
    rows = connect(home).execute(query, [text]).fetchall()
    print_table(("Kind", "Spelling", "Shows as", "Reason"), rows[:MAX_PRINTED_MERGES])
    if len(rows) > MAX_PRINTED_MERGES:
        print_note(f"These are the first {MAX_PRINTED_MERGES} of {len(rows):,}. The view `merges` has all.")


@app.command()
def merge(
    artist: ArtistArgument,
    into: Annotated[str, typer.Argument(help="The artist to merge it into.")],
    track: TrackOption = None,
    into_track: Annotated[str | None, typer.Option(metavar="TITLE", help="The title to merge that song into.")] = None,
    home: HomeOption = None,
) -> None:
    """Make two artists, or two songs, one."""
    from resources.aliases import add_alias

    _report_alias(add_alias(open_lake(home), artist, into, track, into_track))


@app.command()
def split(artist: ArtistArgument, track: TrackOption = None, home: HomeOption = None) -> None:
    """Make a spelling an artist of its own, such as a band that was read as a joint credit; or a song of its own."""
    from resources.aliases import add_alias

    _report_alias(add_alias(open_lake(home), artist, artist, track, track))


def _report_alias(batch: int) -> None:
    print_note(
        f"Stored as import {batch}, which `groundswell undo {batch}` takes back. `groundswell run` updates the results."
    )
