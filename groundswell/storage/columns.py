"""Columns that mean the same in every subject."""

from groundswell.storage.schema import Column

ARTIST = Column("artist", "VARCHAR", "The artist's name.")
TRACK = Column("track", "VARCHAR", "The song's title.")
SONG_ID = Column("song_id", "INTEGER", "The song's id in `songs`.")
LISTENER = Column("listener", "VARCHAR", "The listener's name.", is_personal=True)
LISTENER_ID = Column("listener_id", "INTEGER", "The listener's id in `listener_names`.", is_personal=True)
LISTENED_AT = Column("listened_at", "TIMESTAMP", "When the listen started, in UTC.")
DATE = Column("date", "DATE", "The day, in UTC.")
METRIC = Column("metric", "VARCHAR", "The metric, as platform_measure.")
PLACE = Column("place", "VARCHAR", "A city or country.")
WEEK = Column("week", "DATE", "The Monday of the week.")
MEMBER = Column("member", "VARCHAR", "The member's name or id on the site.", is_personal=True)
SONG = Column("song", "VARCHAR", "The song's name or id on the site.")
PATH = Column("path", "VARCHAR", "Where the audio file is.")
