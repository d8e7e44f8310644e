"""`python -m benchmarks.quality_audio` prints the quality figures of docs/audio.md."""

from itertools import count, islice
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np
import pandas as pd
import soundfile
from scipy import stats
from sklearn.mixture import GaussianMixture

from benchmarks.bench_audio import (
    MAX_EXCERPT_S,
    SUGGESTED_EXCERPT_S,
    analyse_recordings,
    get_manifest_path,
    list_recordings,
    simulate_tracks,
    time_musly,
)
from benchmarks.peers.audio_librosa import estimate_divergences
from groundswell import audio
from groundswell.audio.decoder import EXCERPT_S, Recording
from groundswell.audio.hubness import choose_neighbor_count
from groundswell.audio.mixture import Mixture
from groundswell.audio.settings import Method

METHODS: tuple[Method, ...] = ("plain", "mutual_proximity", "default")


def convert_to_scikit_learn(mixture: Mixture) -> GaussianMixture:
    model = GaussianMixture(len(mixture.weights), covariance_type="diag", random_state=0)
    model.weights_, model.means_, model.covariances_ = mixture.weights, mixture.means, mixture.variances
    model.precisions_cholesky_ = mixture.variances**-0.5
    return model


def compute_musly_distances(excerpt_s: int) -> np.ndarray:
    with NamedTemporaryFile(suffix=".npz") as file:
        time_musly(Path(file.name), excerpt_s)
        return np.load(file.name)["distances"]


def compute_shortlist_recall(tracks: list[audio.Track], shortlist: int) -> float:
    """Return the mean recall of the exact 20 nearest neighbours with `shortlist` candidates per track."""
    exact, _ = audio.nearest_tracks(tracks, audio.AudioSettings(exact_up_to_tracks=len(tracks)))
    approximate, _ = audio.nearest_tracks(tracks, audio.AudioSettings(exact_up_to_tracks=2, shortlist=shortlist))
    return float((exact[:, :, None] == approximate[:, None]).any(axis=2).mean())


def decode_prefix(path: str, seconds: float) -> tuple[np.ndarray, int]:
    with Recording(path) as recording:
        excerpts = list(islice(recording.iterate_excerpts(count(0, EXCERPT_S)), round(seconds / EXCERPT_S)))
    return np.concatenate([excerpt.samples for excerpt in excerpts]), excerpts[0].rate


def run_hidden_track_trials(tracks: list[audio.Track], trial_count: int = 20) -> pd.DataFrame:
    """Return one row per trial: a recording's first 240 s, then 60 s of silence, then 30 s of another."""
    paths, k, rows = list_recordings(), choose_neighbor_count(len(tracks)), []
    for main_index, hidden_index in np.random.default_rng(1).choice(len(paths), (trial_count, 2), replace=False):
        (song, rate), (hidden_song, _) = decode_prefix(paths[main_index], 240), decode_prefix(paths[hidden_index], 30)
        with NamedTemporaryFile(suffix=".wav") as file:
            soundfile.write(file.name, np.r_[song, np.zeros(60 * rate), hidden_song].clip(-1, 1), rate)
            (analysis,) = audio.analyse_files([file.name])
        assert analysis.track
        changed = [*tracks[:main_index], analysis.track, *tracks[main_index + 1 :]]
        occurrences = {
            name: audio.compute_k_occurrence(audio.compute_distance_matrix(changed, name), k)[main_index]
            for name in METHODS
        }
        rows.append({"is_flagged": any(gap.hidden_until_s for gap in analysis.long_silences), **occurrences})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    tracks, artists = analyse_recordings(), pd.factorize(pd.read_csv(get_manifest_path()).artist, sort=True)[0]
    matrices = {method: audio.compute_distance_matrix(tracks, method) for method in METHODS}
    musly = {
        f"musly, {seconds} s": compute_musly_distances(seconds) for seconds in (SUGGESTED_EXCERPT_S, MAX_EXCERPT_S)
    }
    for name, distances in (matrices | musly).items():
        precision, five_occurrence = (
            audio.compute_r_precision(distances, artists),
            audio.compute_k_occurrence(distances, 5),
        )
        tuning_precision, test_precision = (precision[artists % 2 == half].mean() for half in (0, 1))
        print(
            f"{name}: R-precision {precision.mean():.3f} "
            f"(chosen on {tuning_precision:.3f}, held out {test_precision:.3f})"
        )
        print(f"  skew {stats.skew(five_occurrence):.2f}, never in a top five {np.sum(five_occurrence == 0)}")
    trials = run_hidden_track_trials(tracks)
    print(f"Hidden tracks flagged: {trials.is_flagged.sum()} of {len(trials)}")
    for name in METHODS:
        print(f"  {name}: in a median of {trials[name].median()} lists, and in none {np.sum(trials[name] == 0)} times")
    sampled = estimate_divergences([convert_to_scikit_learn(track.plain) for track in tracks])
    agreement = [stats.spearmanr(a, b).statistic for a, b in zip(sampled, matrices["plain"], strict=True)]
    print(f"Mean rank correlation of variational with sampled KL: {np.mean(agreement):.3f}")
    print(f"Recall of a shortlist of 40, real tracks: {compute_shortlist_recall(tracks, 40):.3f}")
    recall = compute_shortlist_recall(simulate_tracks(tracks, 3000), 100)
    print(f"Recall of a shortlist of 100, 3,000 simulated: {recall:.3f}")
