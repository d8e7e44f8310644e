"""The leadership study: a network for each region and genre, and for each rolling period."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from groundswell import progress
from groundswell.errors import InsufficientDataError, UserError
from groundswell.places import network
from groundswell.places.chart_matrices import ChartMatrices
from groundswell.places.edges import PairStatistics, compute_pair_statistics, select_edges
from groundswell.places.forecasts import compute_forecast_gains
from groundswell.places.lagged_products import WINDOW_WEEKS, LaggedProducts, compute_products
from groundswell.places.settings import DEFAULT_SETTINGS, PlacesSettings
from groundswell.places.standard_errors import MIN_WEEKS

ALL = "all"
GENRE_COUNT, MIN_GENRE_ARTISTS = 5, 10
NON_GENRE_TAGS = [
    "all",
    "seen live",
    "favorite",
    "favorites",
    "favourite",
    "favourites",
    "awesome",
    "love",
    "beautiful",
]


@dataclass(frozen=True)
class Study:
    """The result tables of `study_leadership`.

    In field order, they hold the rows of `leadership_edges`, `place_leadership`, `leadership_networks`,
    `size_and_leadership`, `leadership_periods` and `leader_forecast_gains`.
    """

    edges: pd.DataFrame
    centralities: pd.DataFrame
    networks: pd.DataFrame
    sizes: pd.DataFrame
    periods: pd.DataFrame
    forecast_gains: pd.DataFrame


def find_genres(db: DuckDBPyConnection, matrices: ChartMatrices, settings: PlacesSettings) -> dict[str, list[str]]:
    """Return each genre's charted artists: the tag's crawled top artists, or else those with the highest tag weight.

    Raises `UserError` if a tag in `places.genres` has fewer than `MIN_GENRE_ARTISTS` charted artists.
    """
    members = db.execute(
        """SELECT tag, artist FROM (
            SELECT tag, artist, rank FROM tag_artists
            UNION ALL SELECT tag, artist, -weight FROM tags ANTI JOIN tag_artists USING (tag) WHERE weight > 0
        ) QUALIFY row_number() OVER (PARTITION BY tag ORDER BY rank, artist) <= ? ORDER BY ALL""",
        [settings.genre_size],
    ).df()
    charted = members[members.artist.isin(matrices.artists)].groupby("tag").artist
    sizes = charted.size().loc[lambda sizes: sizes >= MIN_GENRE_ARTISTS]
    if settings.genres is None:
        genres = list(sizes.drop(NON_GENRE_TAGS, errors="ignore").nlargest(GENRE_COUNT).index)
    else:
        genres = [genre.lower() for genre in settings.genres if genre.lower() != ALL]
    if too_small := [genre for genre in genres if genre not in sizes]:
        raise UserError(
            f"places.genres names {', '.join(too_small)}, with under {MIN_GENRE_ARTISTS} charted artists. "
            "Import or crawl those tags, or leave them out."
        )
    return {genre: list(charted.get_group(genre)) for genre in genres}


def study_leadership(
    matrices: ChartMatrices,
    places: pd.DataFrame | None = None,
    genres: dict[str, list[str]] | None = None,
    settings: PlacesSettings = DEFAULT_SETTINGS,
) -> Study:
    """Find which places follow which, by the method of "The Geographic Flow of Music".

    `places` has the columns place, region and population; `genres` maps each genre to its artists. Raises
    `InsufficientDataError` if no two comparable places share enough weeks.
    """
    _require_enough_weeks(matrices, settings)
    place_attributes = pd.DataFrame(places).reindex(columns=["place", "region", "population"]).astype({"place": "str"})
    place_attributes = place_attributes.set_index(place_attributes.place.str.lower()).reindex(
        [name.lower() for name in matrices.places]
    )
    products = compute_products(matrices, settings.max_lag_weeks)
    networks = _build_networks(
        compute_pair_statistics(products, settings), matrices.places, place_attributes, ALL, settings
    )
    periods, gains = _find_period_edges(matrices, products, settings), compute_forecast_gains(matrices, products)
    del products
    for genre, artists in progress.track_items((genres or {}).items(), "Genres"):
        statistics = compute_pair_statistics(
            compute_products(matrices.select_artists(artists), settings.max_lag_weeks), settings
        )
        networks += _build_networks(statistics, matrices.places, place_attributes, genre, settings)
    if not networks:
        raise InsufficientDataError(
            "The places' charts have too many gaps to compare; see `place_weeks`. Import more weeks."
        )
    edges, centralities, summaries, sizes = (
        pd.concat(frames, ignore_index=True) for frames in zip(*networks, strict=True)
    )
    return Study(edges, centralities, summaries, sizes, periods, gains)


def _require_enough_weeks(matrices: ChartMatrices, settings: PlacesSettings) -> None:
    if not matrices.is_comparable.any():
        raise InsufficientDataError(
            "No two places have charts of one service whose weeks open on the same day, and comparing others would "
            "show spurious leads. Import another place's charts from the same source."
        )
    used = matrices.is_used.astype(float)
    shared_weeks, min_weeks = int((used.T @ used)[matrices.is_comparable].max()), 2 * WINDOW_WEEKS - 1 + MIN_WEEKS
    if shared_weeks < min_weeks + settings.max_lag_weeks:
        raise InsufficientDataError(
            f"Finding leaders needs {min_weeks + settings.max_lag_weeks} weeks of charts that two places share, "
            f"and there are {shared_weeks}. Import or crawl more weeks; a year or two is best."
        )


def _build_networks(
    statistics: PairStatistics, places: np.ndarray, place_attributes: pd.DataFrame, genre: str, settings: PlacesSettings
) -> list[list[pd.DataFrame]]:
    """Return the edge, centrality, summary and population frames of one genre's network in each region."""
    regions = place_attributes.reset_index(drop=True).groupby("region").indices
    members = {region: place_indices[: settings.most_active_per_region] for region, place_indices in regions.items()}
    networks = []
    for region, place_indices in (members | {ALL: np.arange(len(places))}).items():
        place_indices = place_indices[statistics.is_tested[np.ix_(place_indices, place_indices)].any(axis=1)]
        if len(place_indices):
            edges = select_edges(statistics, places, settings, place_indices)
            weights = network.build_weight_matrix(edges, places[place_indices])
            centralities = network.compute_centralities(weights, places[place_indices])
            populations = place_attributes.population.to_numpy(float, na_value=np.nan)[place_indices]
            sizes = network.correlate_with_population(weights, centralities, populations, settings.seed)
            frames = edges, centralities, pd.DataFrame([network.measure_hierarchy(weights, settings.seed)]), sizes
            networks.append([frame.assign(region=region, genre=genre) for frame in frames])
    return networks


def _find_period_edges(matrices: ChartMatrices, products: LaggedProducts, settings: PlacesSettings) -> pd.DataFrame:
    """Return the rows of `leadership_periods`. Periods of `period_weeks` end every quarter of that length."""
    period_weeks, periods = settings.period_weeks, []
    for end in range(len(matrices.weeks), period_weeks - 1, -(period_weeks // 4)):
        statistics = compute_pair_statistics(products.slice_weeks(end - period_weeks, end), settings)
        edges = select_edges(statistics, matrices.places, settings)
        followers = pd.Index(matrices.places).get_indexer(edges.follower)
        first_days, last_days = (matrices.get_first_days(week, followers) for week in (end - period_weeks, end - 1))
        periods.append(edges.assign(first_week=first_days, last_week=last_days))
    return pd.concat(periods, ignore_index=True) if periods else pd.DataFrame()
