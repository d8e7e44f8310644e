"""TOPSIS and PROMETHEE II by pymcdm, for every day and on all cores: `python -m benchmarks.peers.mcda INPUT OUTPUT`.

INPUT is a Parquet file of (date, artist, metric, value). Values are scored as they are, without cleaning or windows.
"""

import sys

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from pymcdm.methods import PROMETHEE_II, TOPSIS


def compute_topsis_and_promethee(scaled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Score one day's artist x metric values, with equal weights and no further normalization."""
    metric_count = scaled.shape[1]
    weights, criterion_types = np.full(metric_count, 1 / metric_count), np.ones(metric_count)
    topsis = TOPSIS(normalization_function=lambda column, cost: column)
    return (
        topsis(scaled, weights, criterion_types, validation=False),
        PROMETHEE_II("usual")(scaled, weights, criterion_types, validation=False),
    )


def score_day(amounts: np.ndarray) -> np.ndarray:
    """Return artist x (TOPSIS, PROMETHEE II) for artist x metric `amounts`, scaled by the GAP paper's Equation 1."""
    maxima = np.maximum(amounts.max(axis=0), 2)
    return np.column_stack(compute_topsis_and_promethee((amounts / maxima) ** (np.log(100) / np.log(maxima))))


def score_file(input_path: str, output_path: str) -> None:
    """Store a row of scores per calendar day and artist. A missing value is the previous one, or else 0."""
    rows = pd.read_parquet(input_path)
    dates = pd.date_range(rows.date.min(), rows.date.max())
    (metric_indices, metrics), (artist_indices, artists) = pd.factorize(rows.metric), pd.factorize(rows.artist)
    amounts = np.full((len(dates), len(artists), len(metrics)), np.nan)
    amounts[dates.get_indexer(rows.date), artist_indices, metric_indices] = rows.value
    amounts = pd.DataFrame(amounts.reshape(len(dates), -1)).ffill().fillna(0).to_numpy().reshape(amounts.shape)
    scores = np.concatenate(Parallel(-1)(delayed(score_day)(day) for day in amounts))
    index = pd.MultiIndex.from_product([dates, artists], names=["date", "artist"])
    pd.DataFrame(scores, index, ["topsis", "promethee"]).to_parquet(output_path)


if __name__ == "__main__":
    score_file(*sys.argv[1:])
