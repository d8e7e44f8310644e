"""The tables of `audio`."""

from groundswell.inputs.raw import AUDIO_COLUMNS
from groundswell.inputs.tables import AUDIO_FILES
from groundswell.storage.columns import ARTIST, PATH
from groundswell.storage.schema import Column, Rule, Table, View


def _define_nullable_double(name: str, description: str) -> Column:
    return Column(name, "DOUBLE", description, nullable=True)


_, _, TITLE, ALBUM, *_FILE_VERSION_COLUMNS = AUDIO_COLUMNS
PROBLEM = Column("problem", "VARCHAR", "Why the file could not be modelled.", nullable=True)
DURATION = _define_nullable_double("duration_s", "The recording's length.")
DISTANCE = Column("distance", "DOUBLE", "The audio distance: 0 to 1 under mutual proximity, otherwise in nats.")
METHOD = Column("method", "VARCHAR", "The distance, as `audio.method` names it.")
DROPPED_SHARE = Column("dropped_share", "DOUBLE", "The share of components beyond the threshold; 0 without one.")
TRACK_COUNT = Column("track_count", "INTEGER", "Tracks studied.")
R_PRECISION = _define_nullable_double(
    "r_precision", "The share of a track's R nearest that are its artist's R other tracks."
)
OTHER_ALBUM_R_PRECISION = _define_nullable_double(
    "other_album_r_precision", "The same without the track's own album, where that is known."
)
_MODEL_COLUMNS = (
    Column("sketch", "BLOB", "The main song's texture, as 32-bit floats.", nullable=True),
    Column("mixture", "BLOB", "The main song's mixture, for `Mixture.from_bytes`.", nullable=True),
    Column("plain_mixture", "BLOB", "The whole file's mixture, silence included.", nullable=True),
)

AUDIO_MODELS = Table(
    "audio_models",
    "One row per audio file: its models, or its problem.",
    (
        PATH,
        *_FILE_VERSION_COLUMNS,
        PROBLEM,
        DURATION,
        *_MODEL_COLUMNS,
        Column("activations", "BLOB", "The activation-gram, a byte per component and moment.", nullable=True),
    ),
    key=("path",),
    rules=(Rule("modelled_or_explained", "A file has models or a problem.", "(sketch IS NULL) <> (problem IS NULL)"),),
)
MODELLED_TRACKS = View(
    "modelled_tracks",
    "One row per file that could be modelled.",
    (PATH, ARTIST, TITLE, ALBUM, DURATION, *_MODEL_COLUMNS),
    """SELECT path, artist, title, album, duration_s, sketch, mixture, plain_mixture
    FROM audio_files JOIN audio_models USING (path) WHERE problem IS NULL""",
    reads=(AUDIO_FILES, AUDIO_MODELS),
)
AUDIO_PROBLEMS = View(
    "audio_problems",
    "One row per file that is missing, corrupt, silent or too short.",
    (PATH, PROBLEM),
    "SELECT path, problem FROM audio_models WHERE problem IS NOT NULL",
    reads=(AUDIO_MODELS,),
)
AUDIO_SILENCES = Table(
    "audio_silences",
    "One row per long silence in a file.",
    (
        PATH,
        Column("start_s", "DOUBLE", "When the silence starts."),
        Column("end_s", "DOUBLE", "When it ends."),
        _define_nullable_double("hidden_until_s", "If a hidden track follows the silence, when that ends."),
    ),
    key=("path", "start_s"),
)
HIDDEN_TRACKS = View(
    "hidden_tracks",
    "One row per stretch of sound that follows a file's main song and a long silence.",
    (
        PATH,
        ARTIST,
        TITLE,
        _define_nullable_double("start_s", "When it starts."),
        _define_nullable_double("end_s", "When it ends."),
    ),
    """SELECT path, artist, title, s.end_s AS start_s, hidden_until_s AS end_s
    FROM audio_silences s JOIN audio_files USING (path) WHERE hidden_until_s IS NOT NULL""",
    reads=(AUDIO_SILENCES, AUDIO_FILES),
)
SIMILAR_TRACKS = Table(
    "similar_tracks",
    "One row per track and each of the tracks that sound most like it.",
    (
        PATH,
        ARTIST,
        Column("rank", "INTEGER", "The position, from 1."),
        PATH.with_name("neighbor_path", "Where the neighbour's file is."),
        ARTIST.with_name("neighbor_artist", "The neighbour's artist."),
        DISTANCE,
    ),
    key=("path", "rank"),
    rules=(
        Rule("not_itself", "No track is its own neighbour.", "path <> neighbor_path"),
        Rule("true_distance", "Distances are finite and not negative.", "isfinite(distance) AND distance >= 0"),
    ),
)
TRACK_EXPOSURE = View(
    "track_exposure",
    "One row per track of the whole collection, with how often `similar_tracks` offers it.",
    (
        PATH,
        ARTIST,
        Column("top_five_count", "BIGINT", "Tracks that have it among their five nearest."),
        Column("listed_count", "BIGINT", "Tracks that list it at all."),
    ),
    """SELECT t.path, t.artist, count(s.rank) FILTER (s.rank <= 5) AS top_five_count, count(s.rank) AS listed_count
    FROM (FROM similar_tracks WHERE rank = 1) t LEFT JOIN similar_tracks s ON s.neighbor_path = t.path GROUP BY ALL""",
    reads=(SIMILAR_TRACKS,),
)
AUDIO_EVALUATION = Table(
    "audio_evaluation",
    "One row per method, and per threshold of a homogenisation.",
    (
        METHOD,
        DROPPED_SHARE,
        _define_nullable_double(
            "threshold",
            "The distance from the centroid, or the median log-likelihood, beyond which components are dropped.",
        ),
        TRACK_COUNT,
        Column("k", "INTEGER", "The length of the lists in which occurrences are counted."),
        Column("hub_count", "INTEGER", "Tracks in more than 2k lists."),
        Column("anti_hub_count", "INTEGER", "Tracks in fewer than k/20 lists."),
        Column("max_occurrence", "INTEGER", "The most lists that one track is in."),
        _define_nullable_double(
            "five_occurrence_skew", "The skewness of how often tracks are in a top five. Near 0 means no hubness."
        ),
        Column("never_in_top_five", "INTEGER", "Tracks in no other's top five."),
        R_PRECISION,
        OTHER_ALBUM_R_PRECISION,
        _define_nullable_double(
            "p_value", "Of the difference in R-precision from `plain`; Bonferroni-corrected within the sweep."
        ),
        _define_nullable_double(
            "mean_correlation", "Pearson's, between artists' mean inner distance and their R-precision."
        ),
        _define_nullable_double("mean_correlation_p_value", "Its two-sided p-value."),
        _define_nullable_double("median_correlation", "The same for the median inner distance."),
        _define_nullable_double("median_correlation_p_value", "Its two-sided p-value."),
    ),
    key=("method", "dropped_share"),
)
TRACK_HUBNESS = Table(
    "track_hubness",
    "One row per method, threshold and studied track.",
    (
        METHOD,
        DROPPED_SHARE,
        PATH,
        ARTIST,
        Column("k_occurrence", "INTEGER", "Tracks that have it among their k nearest."),
        Column("is_hub", "BOOLEAN", "Whether that is more than 2k."),
        Column("is_anti_hub", "BOOLEAN", "Whether that is fewer than k/20."),
        R_PRECISION,
        OTHER_ALBUM_R_PRECISION,
        _define_nullable_double("artist_distance", "Its median distance to its artist's other tracks."),
        Column("is_outlier", "BOOLEAN", "Whether it lies far from its artist's other tracks."),
        Column("components_removed", "INTEGER", "Components that homogenisation dropped."),
    ),
    key=("method", "dropped_share", "path"),
)
ARTIST_CONSISTENCY = Table(
    "artist_consistency",
    "One row per unhomogenised method and studied artist with two tracks or more.",
    (
        METHOD,
        ARTIST,
        Column("rank", "INTEGER", "1 is the most consistent artist, by median distance."),
        TRACK_COUNT,
        _define_nullable_double("mean_distance", "The mean distance between two of the artist's tracks."),
        _define_nullable_double("median_distance", "The median distance, which is robust to one outlier."),
        R_PRECISION,
        Column("outlier_count", "INTEGER", "The artist's outlier tracks."),
    ),
    key=("method", "artist"),
)
ARTIST_DISTANCES = Table(
    "artist_distances",
    "One row per unhomogenised method and pair of studied tracks by one artist.",
    (METHOD, ARTIST, PATH, PATH.with_name("other_path", "Where the other file is."), DISTANCE),
    key=("method", "path", "other_path"),
)
STUDY = (AUDIO_EVALUATION, TRACK_HUBNESS, ARTIST_CONSISTENCY, ARTIST_DISTANCES)
