"""Generates the stored results: the model, every member's list, the similar songs and the signal weights."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csr_array

from groundswell.recommend import neighbours, tables
from groundswell.recommend.blend import BlendRanker
from groundswell.recommend.dataset import Site
from groundswell.recommend.recommender import Recommender
from groundswell.recommend.settings import RecommendSettings
from groundswell.storage.schema import Table

_BYTES_PER_PART = 1 << 22


class RecommendationResults(NamedTuple):
    """Rows of `recommendations`, `similar_songs` and `recommendation_signals`."""

    recommendations: pd.DataFrame
    similar_songs: pd.DataFrame
    signals: pd.DataFrame


def recommend_songs(
    site: Site, settings: RecommendSettings | None = None, *, model: Recommender | None = None
) -> RecommendationResults:
    """Recommend `settings.count` songs to every member, with `model` if it was already fitted to `site`.

    A list is shorter only if too few eligible songs remain. Raises `InsufficientDataError` if `site` has no
    interactions.
    """
    model = model or Recommender.fit(site, settings)
    return RecommendationResults(model.recommend_all(), *_summarize_model(site, model))


def generate_table_rows(site: Site, model: Recommender) -> Iterator[tuple[Table, pd.DataFrame | pa.Table]]:
    """Yield each stored table with its rows. Later tables are computed while the caller writes the earlier ones."""
    with ThreadPoolExecutor(1) as pool:
        recommendations = pool.submit(model.recommend_all)
        similar_members = pool.submit(neighbours.find_similar_members, site, model.count)
        yield tables.RECOMMENDER_MODEL, _build_model_parts(model)
        similar_songs, signals = _summarize_model(site, model)
        yield tables.SIMILAR_SONGS, similar_songs
        yield tables.RECOMMENDATION_SIGNALS, signals
        yield tables.RECOMMENDATIONS, recommendations.result()
        yield tables.SIMILAR_MEMBERS, similar_members.result()


def _summarize_model(site: Site, model: Recommender) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of `similar_songs` and of `recommendation_signals`."""
    nearest, signals = None, pd.DataFrame(columns=tables.RECOMMENDATION_SIGNALS.column_names)
    if isinstance(model.ranker, BlendRanker):
        indptr, indices, data = model.ranker.models.neighbours
        # A copy, because SciPy sorts a matrix's indices in place, and other threads read the model's.
        shape = len(site.songs), len(site.songs)
        nearest = csr_array((data, indices.view(np.int32), indptr.view(np.int32)), shape=shape, copy=True)
        signals = model.ranker.summarize_signals()
    return neighbours.find_similar_songs(site, model.count, nearest), signals


def _build_model_parts(model: Recommender) -> pa.Table:
    """Return the rows of `recommender_model`."""
    data = memoryview(model.to_bytes())
    parts = [data[start : start + _BYTES_PER_PART] for start in range(0, len(data), _BYTES_PER_PART)]
    return pa.table({"part": np.arange(len(parts)), "data": pa.array(parts, pa.large_binary())})
