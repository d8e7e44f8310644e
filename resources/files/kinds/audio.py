"""The import kind of audio files. Its fields are those of a manifest."""

from dataclasses import replace

from groundswell.inputs import tables
from resources.files.kinds.catalog import PATH
from resources.files.kinds.declaration import ARTIST, ImportKind
from resources.files.readers.audio import read_audio
from resources.files.readers.schemas import Field

AUDIO = ImportKind(
    "audio",
    (
        PATH,
        replace(ARTIST, options=()),
        Field("title", "text", "track trackname song").as_nullable(),
        Field("album", "text", "albumname").as_nullable(),
    ),
    tables.AUDIO_FILES,
    "The latest import of a path wins, and a file that left its directory is removed.",
    read_paths=read_audio,
)
