"""Benchmarks neighbour search from audio files against librosa and musly, and on 20,000 simulated tracks.

GROUNDSWELL_MUSIC is a directory of recordings with a manifest.csv (path, artist, title). musly needs Python 3.13,
which uv finds on PATH or downloads.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Result, Timing, add_timings, get_seed, time_command, time_process
from groundswell import audio
from groundswell.audio.mixture import Mixture

SUGGESTED_EXCERPT_S, MAX_EXCERPT_S = 30, 60  # Of musly.


def get_manifest_path() -> Path:
    return Path(os.environ["GROUNDSWELL_MUSIC"]) / "manifest.csv"


def list_recordings() -> list[str]:
    return [str(get_manifest_path().parent / path) for path in pd.read_csv(get_manifest_path()).path]


def analyse_recordings() -> list[audio.Track]:
    return [analysis.track for analysis in audio.analyse_files(list_recordings()) if analysis.track]


def simulate_tracks(real_tracks: list[audio.Track], count: int) -> list[audio.Track]:
    """Return `count` tracks, each a noisy random blend of the sketches and components of three `real_tracks`."""
    rng = np.random.default_rng(get_seed())
    sketches = np.array([track.sketch for track in real_tracks])
    tracks = []
    for _ in range(count):
        parents, shares = rng.choice(len(real_tracks), 3, replace=False), rng.dirichlet([1, 1, 1])
        mixtures = [real_tracks[parent].mixture for parent in parents]
        weights = np.concatenate([share * mixture.weights for share, mixture in zip(shares, mixtures, strict=True)])
        selected = rng.choice(len(weights), 32, replace=False, p=weights / weights.sum())
        means, variances = (
            np.vstack([getattr(m, part) for m in mixtures])[selected] for part in ("means", "variances")
        )
        mixture = Mixture(weights[selected] / weights[selected].sum(), rng.normal(means, 1), variances, np.zeros(32))
        tracks.append(audio.Track(rng.normal(shares @ sketches[parents], 0.2 * sketches.std(axis=0)), mixture, mixture))
    return tracks


def time_musly(output_path: Path, excerpt_s: int) -> Timing:
    """Run the peer in its own Python 3.13 environment, which uv creates before the timing starts."""
    uv = shutil.which("uv") or Path(__file__).parents[1] / ".uv/bin/uv"
    script = Path(__file__).with_name("peers") / "audio_musly.py"
    subprocess.run([uv, "sync", "--quiet", "--compile-bytecode", "--script", script], check=True)
    return time_process(uv, "run", "--quiet", "--script", script, get_manifest_path(), output_path, excerpt_s)


def time_in_subprocess(*arguments: object) -> Timing:
    return time_process(sys.executable, "-m", "benchmarks.bench_audio", *arguments)


def run_benchmarks() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as directory:
        home, output_path = Path(directory, "home"), Path(directory, "neighbors.npz")
        time_command("demo", "audio", "--home", Path(directory, "warm"))  # Warms the bytecode and font caches.
        import_timing = time_command("import", "audio", get_manifest_path(), "--home", home)
        run_timing = time_command("run", "audio", "--home", home)
        timing = add_timings([import_timing, run_timing])
        task = f"`groundswell import audio` and `run audio`, with the study, {len(list_recordings())} recordings"
        musly = time_musly(output_path, SUGGESTED_EXCERPT_S)
        musly_name = f"musly, its suggested {SUGGESTED_EXCERPT_S} s of each"
        yield Result(task, timing, musly_name, musly, "2x")
        yield Result(
            "The same", timing, f"musly, {MAX_EXCERPT_S} s of each", time_musly(output_path, MAX_EXCERPT_S), ""
        )
        peer = time_process(sys.executable, "-m", "benchmarks.peers.audio_librosa", get_manifest_path(), output_path)
        yield Result("The same", timing, "librosa and scikit-learn", peer, "")
    yield Result("Its library calls alone, which store nothing", time_in_subprocess("real"), musly_name, musly, "")
    large = time_in_subprocess("large")
    yield Result("Those, then neighbours for 20,000 simulated tracks", large, "none", Timing(np.nan), "under 4 GB")


if __name__ == "__main__":
    recordings = analyse_recordings()
    audio.nearest_tracks(simulate_tracks(recordings, 20_000) if sys.argv[1] == "large" else recordings)
