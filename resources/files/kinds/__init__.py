"""The registry of import kinds. The reader and the importer name none of them."""

from resources.files.kinds import audio, catalog, charts, listens, metrics, site

KINDS = {
    kind.name: kind
    for kind in (
        *(listens.LISTENS, listens.FRIENDS, listens.LISTENERS),
        *(catalog.TAGS, catalog.ROSTER, catalog.ALIASES, catalog.SONGS, catalog.EVENTS),
        *(metrics.METRICS, metrics.SONG_STREAMS),
        *(charts.CHARTS, charts.PLACES),
        *(site.MEMBERS, site.CONNECTIONS, site.RATINGS, site.FEEDBACK),
        audio.AUDIO,
    )
}
