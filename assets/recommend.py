"""The assets of `recommend`."""

from assets.declaration import table_asset
from groundswell import recommend
from groundswell.audio.tables import SIMILAR_TRACKS
from groundswell.community.tables import MEMBER_LINKS
from groundswell.entities.tables import ARTIST_NAMES, SITE_SONGS
from groundswell.inputs import tables as inputs
from groundswell.inputs.raw import RAW_FEEDBACK, RAW_RATINGS
from groundswell.recommend import tables
from groundswell.recommend.settings import RecommendSettings
from resources.lake.builds import TableBuild

_SITE_TABLES = (
    *(inputs.RATINGS, inputs.FEEDBACK, inputs.LISTENS, inputs.MEMBERS, inputs.CONNECTIONS, inputs.FRIENDS),
    *(inputs.TAGS, inputs.AUDIO_FILES, SITE_SONGS, ARTIST_NAMES, MEMBER_LINKS, SIMILAR_TRACKS),
    *(RAW_RATINGS, RAW_FEEDBACK),
)


@table_asset(
    tables.RECOMMENDATIONS,
    also_writes=(tables.RECOMMENDER_MODEL, tables.SIMILAR_SONGS, tables.RECOMMENDATION_SIGNALS, tables.SIMILAR_MEMBERS),
    inputs=_SITE_TABLES,
    settings=(RecommendSettings,),
    plots=("signals",),
)
def recommendations(build: TableBuild) -> None:
    """The recommender that the API serves, its list for every member, and each song's and member's neighbours."""
    settings = build.get_settings(RecommendSettings)
    site = recommend.load_site(build.db, settings)
    for table, rows in recommend.generate_table_rows(site, recommend.Recommender.fit(site, settings)):
        build.replace_rows(table, rows)


@table_asset(tables.RECOMMENDATION_EVALUATION, inputs=_SITE_TABLES, settings=(RecommendSettings,), plots=("quality",))
def recommendation_evaluation(build: TableBuild) -> None:
    """NDCG, recall, coverage and RMSE of each method on held-out data, beside popularity."""
    settings = build.get_settings(RecommendSettings)
    evaluation = recommend.evaluate(recommend.load_site(build.db, settings), settings)
    build.replace_rows(tables.RECOMMENDATION_EVALUATION, evaluation)
    build.metadata |= {f"ndcg_{row.method}": float(row.ndcg) for row in evaluation.itertuples()}
