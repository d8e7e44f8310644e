# /// script
# requires-python = "==3.13.*"  # pymusly has no wheel for a later Python.
# dependencies = ["numpy", "pymusly>=2", "soundfile", "soxr"]
# ///
"""musly's default method on all cores: `uv run --script audio_musly.py MANIFEST OUTPUT.npz EXCERPT_S`.

musly.h suggests a centred excerpt of 30 s that starts at 48 s at the latest; the method uses at most 60 s. pymusly's
wheel has no decoder, and its fallback runs ffprobe and ffmpeg from each file's start, so libsndfile seeks instead.
"""

import csv
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pymusly
import soundfile
import soxr

SAMPLE_RATE, MAX_START_S, NEIGHBOR_COUNT = 22050, 48, 20


def analyse_file(path: Path, excerpt_s: int) -> bytes:
    with soundfile.SoundFile(path) as file:
        rate = file.samplerate
        file.seek(min(max(file.frames - excerpt_s * rate, 0) // 2, MAX_START_S * rate))
        channels = file.read(excerpt_s * rate, dtype="float32", always_2d=True)
    mono = sum(channels.T) / channels.shape[1]
    jukebox = pymusly.MuslyJukebox()
    return jukebox.serialize_track(jukebox.track_from_audiodata(soxr.resample(mono, rate, SAMPLE_RATE).tolist()))


def store_neighbors(manifest: Path, output_path: Path, excerpt_s: int) -> None:
    """Store each file's `neighbors` and the matrix of `distances`, in the manifest's order."""
    with manifest.open(encoding="utf-8") as file:
        paths = [manifest.parent / row["path"] for row in csv.DictReader(file)]
    with ProcessPoolExecutor() as pool:
        serialized_tracks = list(pool.map(partial(analyse_file, excerpt_s=excerpt_s), paths))
    jukebox = pymusly.MuslyJukebox()
    tracks = [jukebox.deserialize_track(track) for track in serialized_tracks]
    jukebox.set_style(tracks)
    indexed_tracks = list(zip(jukebox.add_tracks(tracks), tracks, strict=True))
    distances = np.array([jukebox.compute_similarity(seed, indexed_tracks) for seed in indexed_tracks])
    np.savez(output_path, neighbors=distances.argsort(axis=1)[:, 1 : NEIGHBOR_COUNT + 1], distances=distances)


if __name__ == "__main__":
    store_neighbors(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
