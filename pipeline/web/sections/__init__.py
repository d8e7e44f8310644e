"""What the explorer, the API and the report show: each subject, the entities, the overview and search."""

from pipeline.web.sections import audio, community, hits, overview, places, popularity, recommend, social, trends
from pipeline.web.sections.entities import artist, place, song
from pipeline.web.sections.search import build_search_section

_SUBJECT_SECTIONS = tuple(
    module.SECTION for module in (trends, popularity, social, hits, places, community, recommend, audio)
)

SECTIONS = (overview.SECTION, *_SUBJECT_SECTIONS)  # Those in the menu and the report.
ENTITY_SECTIONS = (artist.SECTION, song.SECTION, place.SECTION)
ALL_SECTIONS = (*SECTIONS, *ENTITY_SECTIONS, build_search_section(_SUBJECT_SECTIONS))
