"""Merges or splits a name in one step, by storing an alias as a batch that `undo` can take back."""

import pyarrow as pa

from groundswell.entities.keys import define_name_macros
from groundswell.entities.tables import ARTIST_NAMES
from groundswell.errors import UserError
from groundswell.inputs import raw
from resources.lake.batches import Batch, stage_batch
from resources.lake.transactions import Lake
from resources.normalization import normalize_inputs


def add_alias(lake: Lake, artist: str, same_as: str, track: str | None = None, same_as_track: str | None = None) -> int:
    """Return the batch's number. An alias of a name to itself is a split."""
    row = {"artist": artist, "same_as": same_as, "track": track, "same_as_track": same_as_track}
    if any(value is not None and not value.strip() for value in row.values()):
        raise UserError("A name or title is empty.")
    if same_as_track and not track:
        raise UserError(f"--into-track {same_as_track!r} needs --track, the title to merge.")
    with lake.get_lock("batches"), lake.begin_transaction() as transaction:
        define_name_macros(transaction.db)
        for table in (raw.RAW_ARTIST_MENTIONS, ARTIST_NAMES):
            transaction.read(table)
        query = """
            FROM (SELECT artist FROM raw_artist_mentions UNION SELECT unnest([spelling, artist]) FROM artist_names)
            ORDER BY name_key(artist) = name_key($name) DESC, jaro_winkler_similarity(lower(artist), lower($name)) DESC
            LIMIT 1"""
        nearest = transaction.db.execute(
            f"SELECT artist, name_key(artist) = name_key($name) FROM ({query})", {"name": artist}
        )
        nearest_name, is_known = nearest.fetchone() or (None, False)
        if not is_known:
            hint = f" Did you mean {nearest_name!r}?" if nearest_name else ""
            raise UserError(f"There is no artist {artist!r}.{hint} `import aliases` accepts names in advance.")
        rows = pa.Table.from_pylist([{name: value and value.strip() for name, value in row.items()}])
        batch = stage_batch(transaction, Batch("aliases", "command line", {"aliases": rows}))
        transaction.commit()
    normalize_inputs(lake)
    return batch
