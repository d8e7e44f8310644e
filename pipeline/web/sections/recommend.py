"""The `recommend` section: recommendations, similar members and songs, and their evaluation."""

from groundswell.recommend import charts, tables
from pipeline.web.recommend_route import add_songs_route
from pipeline.web.specs import Page, Parameter, Plot, Query, SearchSource, Section, make_link, select_columns

_MEMBERS_SQL = "SELECT member FROM recommendations WHERE rank = 1"
_SONGS_SQL = "SELECT song FROM similar_songs WHERE rank = 1 UNION SELECT song FROM recommendations"
_LINKS = {name: make_link("/recommend/song", song=name) for name in ("song", "similar_song")} | {
    "similar_member": make_link("/recommend", member="similar_member")
}

MEMBER = Parameter(
    "member", "Member", "The member's name or id.", choices_sql=f"{_MEMBERS_SQL} ORDER BY member",
    control="name", suggestion_kind="member's list",
)  # fmt: skip
SONG = Parameter(
    "song", "Song", "The song's name or id on the site.", choices_sql=f"{_SONGS_SQL} ORDER BY song",
    control="name", suggestion_kind="site song",
)  # fmt: skip

SONGS = Query(
    "songs",
    "Recommended songs",
    "Best first, and never a song that the member already has.",
    "FROM recommendations WHERE member = $member",
    select_columns("rank song artist title reason predicted_rating score", tables.RECOMMENDATIONS),
    "rank",
    (MEMBER,),
    links=_LINKS,
    hidden_columns=("score",),
    page_size=10,
    add_json_route=add_songs_route,
)
SIMILAR_MEMBERS = Query(
    "similar-members",
    "Members of like taste",
    "Judged without private feedback.",
    "FROM similar_members WHERE member = $member",
    select_columns("rank similar_member similarity", tables.SIMILAR_MEMBERS),
    "rank",
    (MEMBER,),
    links=_LINKS,
    bar_column="similarity",
    page_size=10,
    cached_table=tables.SIMILAR_MEMBERS,
)
SIMILAR_SONGS = Query(
    "similar-songs",
    "Similar songs",
    "By shared audience and by sound.",
    "FROM similar_songs WHERE song = $song",
    select_columns("rank similar_song artist title similarity basis", tables.SIMILAR_SONGS),
    "rank",
    (SONG,),
    links=_LINKS,
    bar_column="similarity",
    empty_message="This song shares no audience with another, and has no recording.",
    cached_table=tables.SIMILAR_SONGS,
)
EVALUATION = Query(
    "evaluation",
    "Methods compared",
    "Each method is asked to find songs that were hidden from it. Ranking quality (NDCG) runs from 0 to 1.",
    "FROM recommendation_evaluation",
    select_columns("method is_default ndcg recall coverage rmse member_count split", tables.RECOMMENDATION_EVALUATION),
    "ndcg DESC, method",
    labels={"is_default": "In use"},
    empty_message="There is too little data to hide any for a test.",
)

_MOST_RECOMMENDED_PLOT = Plot(lambda context: charts.most_recommended(context.db, 10), links=_LINKS)
_QUALITY_PANELS = (
    Plot(lambda context: charts.quality(context.db), "Blue is in use; lines are 95% intervals.", is_half_width=True),
    Plot(lambda context: charts.signals(context.db), is_half_width=True),
    EVALUATION,
    _MOST_RECOMMENDED_PLOT,
)
_MEMBER_SEARCH_SOURCE = SearchSource(
    "member's list", f"SELECT member AS name, NULL AS detail, member FROM ({_MEMBERS_SQL})", "person"
)
_SONG_SEARCH_SOURCE = SearchSource("site song", f"SELECT song AS name, NULL AS detail, song FROM ({_SONGS_SQL})")

SECTION = Section(
    "recommend",
    (
        Page("", "Member", (SONGS, SIMILAR_MEMBERS), "For {member}", _MEMBER_SEARCH_SOURCE),
        Page("song", "Song", (SIMILAR_SONGS,), "{song}", _SONG_SEARCH_SOURCE),
        Page("quality", "Quality", _QUALITY_PANELS),
    ),
    report_panels=(_MOST_RECOMMENDED_PLOT, EVALUATION),
    is_personal=True,
)
