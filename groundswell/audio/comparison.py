"""Scores the caller's own distance matrices beside the built-in methods, with intervals."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from groundswell.audio.analysis import Track
from groundswell.audio.distances import compute_distance_matrix
from groundswell.audio.hubness import compute_k_occurrence, compute_r_precision, compute_skew
from groundswell.audio.settings import Method
from groundswell.errors import InsufficientDataError, UserError

_METHODS: tuple[Method, ...] = ("default", "mutual_proximity", "plain")
_BOOTSTRAP_SAMPLES = 2000


def compare_distances(
    tracks: Sequence[Track], artists: Sequence[str], distances: Mapping[str, np.ndarray] | None = None, *, seed: int = 0
) -> pd.DataFrame:
    """Return one row per method, best first: artist R-precision, its gain over `plain`, and hubness.

    `artists` has one label per track, and each of `distances` has the shape (tracks, tracks). The 95% intervals come
    from a bootstrap over artists.
    """
    custom = {name: np.asarray(matrix, float) for name, matrix in (distances or {}).items()}
    if len(artists) != len(tracks):
        raise UserError(f"There are {len(tracks)} `tracks` and {len(artists)} `artists`; give one artist per track.")
    for name, matrix in custom.items():
        if name in _METHODS or matrix.shape != (len(tracks), len(tracks)) or not np.isfinite(matrix).all():
            raise UserError(
                f"distances[{name!r}] must have a new name, and be a finite {len(tracks)} × {len(tracks)} matrix."
            )
    artist_indices = pd.factorize(np.asarray(artists, object), use_na_sentinel=False)[0]
    track_counts = np.bincount(artist_indices)
    if (is_scored := track_counts > 1).sum() < 2:
        raise InsufficientDataError(f"{is_scored.sum()} artists have two or more tracks, and 2 are needed.")
    matrices = {method: compute_distance_matrix(list(tracks), method, 0.0) for method in _METHODS} | custom
    # Row 0 is the observed sample.
    draws = np.random.default_rng(seed).integers(is_scored.sum(), size=(_BOOTSTRAP_SAMPLES + 1, is_scored.sum()))
    draws[0] = np.arange(is_scored.sum())
    precisions = {
        name: np.bincount(artist_indices, compute_r_precision(matrix, artist_indices))[is_scored][draws].sum(axis=1)
        / track_counts[is_scored][draws].sum(axis=1)
        for name, matrix in matrices.items()
    }
    rows = []
    for name, matrix in matrices.items():
        row, occurrence = {"method": name}, compute_k_occurrence(matrix, 5)
        for column, values in (
            ("r_precision", precisions[name]),
            ("gain_over_plain", precisions[name] - precisions["plain"]),
        ):
            low, high = np.quantile(values[1:], [0.025, 0.975])
            row |= {column: values[0], f"{column}_low": low, f"{column}_high": high}
        skew = compute_skew(occurrence)
        rows.append(row | {"five_occurrence_skew": skew, "never_in_top_five": np.sum(occurrence == 0)})
    return pd.DataFrame(rows).sort_values("r_precision", ascending=False, ignore_index=True)
