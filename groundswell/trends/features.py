"""The features of the two prediction tasks, as of one week. Each is a function of a `Snapshot` alone."""

from dataclasses import dataclass

import numpy as np

from groundswell.trends.panel import TOP_TEN
from groundswell.trends.snapshot import Snapshot

YEAR_WEEKS = 52
MAX_AGE_WEEKS = 52  # Ages are capped, so that a feature's range does not grow with the length of the history.

type Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Features:
    """One week's candidates, each a cell of the snapshot's song x place grid, in row-major order.

    A feature of the song or of the place is stored once, not once per candidate.
    """

    rows: np.ndarray
    places: np.ndarray
    by_song: Columns
    by_place: Columns
    by_candidate: Columns

    @property
    def names(self) -> list[str]:
        return [*self.by_song, *self.by_place, *self.by_candidate]

    def get_column(self, name: str) -> np.ndarray:
        """One feature's value for each candidate."""
        if name in self.by_song:
            return self.by_song[name].astype(np.float32)[self.rows]
        if name in self.by_place:
            return self.by_place[name].astype(np.float32)[self.places]
        return self.by_candidate[name]

    def to_matrix(self, selection: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Candidate x feature."""
        blocks = [
            stack_columns(self.by_song)[self.rows[selection]],
            stack_columns(self.by_place)[self.places[selection]],
            stack_columns({name: values[selection] for name, values in self.by_candidate.items()}),
        ]
        return np.hstack(blocks)


def stack_columns(columns: Columns) -> np.ndarray:
    return np.array(list(columns.values()), np.float32).T


def compute_entry_features(snapshot: Snapshot) -> Features:
    """Candidates are the songs on some chart, each with every place that has a chart and has never listed it."""
    panel, week, relations = snapshot.panel, snapshot.week, snapshot.relations
    has_chart = panel.has_chart[week, : snapshot.place_count]
    cells = np.flatnonzero((snapshot.first_weeks > week) & has_chart)
    rows, places = np.divmod(cells, snapshot.place_count)
    strength, last_strength, earlier_strength = (snapshot.get_strength(lag) for lag in (0, 1, 2))
    is_present = (strength > 0).astype(np.float32)
    affinity = _normalize_columns(relations.similarity**2)
    near_affinity = _normalize_columns(relations.similarity**8)
    adoption_weights = _normalize_columns(relations.adoption_rate**2)
    _, artist_rows = snapshot.artist_rows
    recent_entries, artist_entries = snapshot.count_artist_events(snapshot.history.entry_events, 8, 104)
    # Among the places that list the song, the artist's typical number of entries.
    home_entries = (artist_entries[artist_rows] * is_present).sum(axis=1) / is_present.sum(axis=1)
    artist_strength = snapshot.sum_by_artist(strength)
    volume, last_volume = (_compute_volume_shares(snapshot, lag) for lag in (0, 1))
    matrices = {
        "affinity": _compute_log(strength @ affinity, 0.003),
        "affinity_last_week": _compute_log(last_strength @ affinity, 0.003),
        "near_affinity": _compute_log(strength @ near_affinity, 0.01),
        "near_affinity_last_week": _compute_log(last_strength @ near_affinity, 0.01),
        "near_affinity_two_weeks_ago": _compute_log(earlier_strength @ near_affinity, 0.01),
        "near_presence": is_present @ near_affinity,
        "near_volume": _compute_log(volume @ near_affinity, 0.01),
        "near_volume_last_week": _compute_log(last_volume @ near_affinity, 0.01),
        "near_entries": (snapshot.first_weeks == week).astype(np.float32) @ near_affinity,
        "adoption_rate": _compute_log(strength @ relations.adoption_rate, 1e-4),
        "adoption_affinity": _compute_log(strength @ adoption_weights, 0.003),
        "regressed_strength": np.arcsinh(10 * strength @ relations.regression),
        "artist_entries": _compute_log(artist_entries, 0.2)[artist_rows],
        "artist_recent_entries": _compute_log(recent_entries, 0.05)[artist_rows],
        "artist_strength": np.log1p(artist_strength)[artist_rows],
        "artist_affinity": _compute_log(artist_entries @ near_affinity, 0.05)[artist_rows],
        "artist_entry_share": artist_entries[artist_rows] / (home_entries[:, None] + artist_entries[artist_rows] + 0.5),
    }
    by_song = _compute_song_features(snapshot) | {
        "artist_home_entries": np.log1p(home_entries),
        "artist_place_count": np.log1p((artist_entries > 0).sum(axis=1))[artist_rows],
        "source_export_rate": _compute_log(
            is_present @ relations.adoption_rate.mean(axis=1) / is_present.sum(axis=1), 1e-4
        ),
    }
    by_place = _compute_place_features(snapshot) | {
        "place_adoptions": np.log1p(relations.adoption_counts),
        "place_max_similarity": relations.similarity.max(axis=0),
        "place_mean_similarity": relations.similarity.mean(axis=0),
    }
    return Features(rows, places, by_song, by_place, {name: item.take(cells) for name, item in matrices.items()})


def compute_top_ten_features(snapshot: Snapshot) -> Features:
    """Candidates are the chart entries of songs that have not yet been in that place's top ten."""
    panel, week, history = snapshot.panel, snapshot.week, snapshot.history
    first_top_ten_weeks = panel.first_top_ten_weeks[snapshot.songs, : snapshot.place_count]
    strength = snapshot.get_strength(0)
    has_chart = panel.has_chart[week, : snapshot.place_count]
    cells = np.flatnonzero((strength > 0) & (first_top_ten_weeks > week) & has_chart)
    rows, places = np.divmod(cells, snapshot.place_count)
    strengths = np.array([snapshot.get_strength(lag).take(cells) for lag in range(7)])
    was_present = strengths[1] > 0
    ranks, last_ranks = (snapshot.get_matrix(panel.entry_rank, lag).take(cells) for lag in (0, 1))
    volume, last_volume = (_compute_volume_shares(snapshot, lag) for lag in (0, 1))
    top_ten_volume = np.where(snapshot.get_matrix(panel.entry_rank, 0) > TOP_TEN, volume, 0).max(axis=0)
    volume, last_volume = volume.take(cells), last_volume.take(cells)
    age = week - snapshot.first_weeks.take(cells)
    _, artist_rows = snapshot.artist_rows
    artist_cells = artist_rows[rows] * snapshot.place_count + places
    recent_entries, artist_entries = snapshot.count_artist_events(history.entry_events, 8, 104)
    recent_top_tens, artist_top_tens = snapshot.count_artist_events(history.top_ten_events, 26, 156)
    artist_peaks = np.zeros(artist_entries.size, np.float32)
    present_rows, present_places = np.nonzero(strength)
    present_cells = artist_rows[present_rows] * snapshot.place_count + present_places
    np.maximum.at(artist_peaks, present_cells, strength[present_rows, present_places])
    by_candidate = {
        "log_rank": np.log(ranks),
        "rank_change": np.log(np.where(was_present, last_ranks, ranks) / ranks),
        "rank_change_last_week": np.where(was_present & (strengths[2] > 0), strengths[1] - strengths[2], 0),
        "rank_change_two_weeks_ago": np.where((strengths[2:4] > 0).all(axis=0), strengths[2] - strengths[3], 0),
        "strength_below_recent_peak": strengths.max(axis=0) - strengths[0],
        "strength_above_recent_low": strengths[0] - np.where(strengths > 0, strengths, np.inf).min(axis=0),
        "rising_week_share": (strengths[:-1] > strengths[1:]).sum(axis=0) / (strengths[:-1] > 0).sum(axis=0),
        "volume_to_top_ten": np.log(volume / top_ten_volume[places]),
        "volume_change": np.log(volume / np.where(was_present, last_volume, volume)),
        "weeks_since_entry": np.log1p(np.minimum(age, MAX_AGE_WEEKS)),
        "is_new_entry": age == 0,
        "is_second_week": age == 1,
        "is_reentry": (age > 0) & ~was_present,
        "artist_entries": np.log1p(artist_entries.take(artist_cells)),
        "artist_recent_entries": np.log1p(recent_entries.take(artist_cells)),
        "artist_top_tens": np.log1p(artist_top_tens.take(artist_cells)),
        "artist_recent_top_tens": np.log1p(recent_top_tens.take(artist_cells)),
        "artist_strength": np.log1p(snapshot.sum_by_artist(strength).take(artist_cells) - strengths[0]),
        "strength_below_artist_best": artist_peaks[artist_cells] - strengths[0],
    }
    # With one place these are constant, and the network ignores them.
    near_affinity = _normalize_columns(snapshot.relations.similarity**4)
    near_strength = (strength @ near_affinity).take(cells)
    by_candidate |= {
        "near_strength": near_strength,
        "near_strength_change": near_strength - (snapshot.get_strength(1) @ near_affinity).take(cells),
        "near_top_tens": ((first_top_ten_weeks <= week).astype(np.float32) @ near_affinity).take(cells),
    }
    events = history.top_ten_events
    recent = slice(*np.searchsorted(events.week, [max(week - 26, 0), week], "right"))
    turnover = np.bincount(events.place[recent], minlength=snapshot.place_count) / np.clip(week, 1, 26)
    by_place = _compute_place_features(snapshot) | {"place_top_ten_turnover": np.log(turnover + 0.2)}
    by_song = _compute_song_features(snapshot)
    by_candidate |= _derive_top_ten_interactions(by_candidate, by_song["artist_debut_count"][rows])
    return Features(rows, places, by_song, by_place, by_candidate)


def _derive_top_ten_interactions(columns: Columns, artist_debut_counts: np.ndarray) -> Columns:
    """Products and compressed scales, which the additive model cannot form, nor the network from few outcomes."""
    log_rank, change, age = columns["log_rank"], columns["rank_change"], columns["weeks_since_entry"]
    distance = np.maximum(log_rank - np.log(TOP_TEN + 0.5), 0.05)
    three_week_change = change + columns["rank_change_last_week"] + columns["rank_change_two_weeks_ago"]
    return {
        "log_distance": np.log(distance),
        "change_over_distance": np.arcsinh(change / distance),
        "three_week_change_over_distance": np.arcsinh(three_week_change / distance),
        "direction": np.sign(change),
        "compressed_rank_change": np.arcsinh(20 * change),
        "compressed_rank_change_last_week": np.arcsinh(20 * columns["rank_change_last_week"]),
        "compressed_volume_change": np.arcsinh(20 * columns["volume_change"]),
        "compressed_fall_from_peak": np.arcsinh(10 * columns["strength_below_recent_peak"]),
        "rank_if_new": log_rank * columns["is_new_entry"],
        "rank_if_second_week": log_rank * columns["is_second_week"],
        "rank_by_age": log_rank * age,
        "change_by_age": change * age,
        "rank_by_artist_top_tens": log_rank * columns["artist_recent_top_tens"],
        "artist_debuts_if_new": artist_debut_counts * columns["is_new_entry"],
    }


def _compute_song_features(snapshot: Snapshot) -> Columns:
    week, first_weeks = snapshot.week, snapshot.first_weeks
    strengths = [snapshot.get_strength(lag) for lag in (0, 1, 2, 4)]
    ones = np.ones(snapshot.place_count, np.float32)  # A product with it is faster than a sum along short rows.
    place_counts = [np.sign(strength) @ ones for strength in strengths[:3]]
    totals = [np.log1p(strength @ ones) for strength in strengths]
    volumes = [_compute_log(_compute_volume_shares(snapshot, lag) @ ones, 0.1) for lag in (0, 1)]
    age = week - snapshot.history.debut_weeks[snapshot.songs]
    _, artist_rows = snapshot.artist_rows
    artist_totals = np.bincount(artist_rows, strengths[0] @ ones)[artist_rows]
    # Seasonal songs return: compare the same weeks of last year.
    seasonal_change = np.zeros(len(age))
    if week >= YEAR_WEEKS - 3:
        seasonal_change = np.log1p(snapshot.get_strength(YEAR_WEEKS - 3) @ ones)
        seasonal_change -= np.log1p(snapshot.get_strength(YEAR_WEEKS) @ ones)
    return {
        "place_count": np.log(place_counts[0]),
        "place_count_change": np.log1p(place_counts[0]) - np.log1p(place_counts[1]),
        "place_count_change_two_weeks": np.log1p(place_counts[0]) - np.log1p(place_counts[2]),
        "places_left": np.log((first_weeks <= week) @ ones / place_counts[0]),
        "new_place_count": np.log1p((first_weeks == week) @ ones),
        "recent_place_count": np.log1p(((first_weeks < week) & (first_weeks >= week - 3)) @ ones),
        "total_strength": totals[0],
        "total_strength_change": totals[0] - totals[1],
        "total_strength_change_two_weeks": totals[0] - totals[2],
        "total_strength_change_four_weeks": totals[0] - totals[3],
        "best_strength": strengths[0].max(axis=1),
        "total_volume": volumes[0],
        "total_volume_change": np.where(place_counts[1] > 0, volumes[0] - volumes[1], 0),
        "age": np.log1p(np.minimum(age, MAX_AGE_WEEKS)),
        "is_debut": age == 0,
        "is_week_after_debut": age == 1,
        "seasonal_change": seasonal_change,
        "artist_debut_count": np.log1p(np.bincount(artist_rows, age <= 1))[artist_rows],
        "share_of_artist_strength": (strengths[0] @ ones) / artist_totals,
    }


def _compute_place_features(snapshot: Snapshot) -> Columns:
    lengths = snapshot.panel.chart_lengths[snapshot.week, : snapshot.place_count]
    return {"place_chart_length": np.log((lengths + 1) / (lengths.max() + 1))}


def _compute_volume_shares(snapshot: Snapshot, lag_weeks: int) -> np.ndarray:
    """Song x place: the volume over the mean volume of that chart."""
    return snapshot.get_matrix(snapshot.history.entry_relative_volume, lag_weeks)


def _normalize_columns(weights: np.ndarray) -> np.ndarray:
    normalized = weights / np.maximum(weights.sum(axis=0), 1e-30)
    return np.where(normalized > 1e-6, normalized, 0)  # Denormal floats would slow the matrix products.


def _compute_log(values: np.ndarray, floor: float) -> np.ndarray:
    return np.log(values + floor)
