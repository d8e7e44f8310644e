"""Synthetic recordings: each artist has a distinct timbre and tempo, and one file contains a hidden track."""

from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from duckdb import DuckDBPyConnection

from groundswell.recommend.demo import generate_song_titles
from groundswell.simulation import Finding, SyntheticDataset

SAMPLE_RATE = 22050
# Per artist: base pitch in Hz, notes per second, overtone rolloff exponent, decay per second, and drum level.
ARTISTS = {
    "Glass Orchard": (520, 5.0, 2.2, 7.0, 0.02),
    "Low Tide Choir": (110, 1.2, 1.4, 0.4, 0.01),
    "Rust Parade": (150, 4.0, 0.7, 3.0, 0.5),
    "Paper Comets": (290, 2.6, 1.0, 5.0, 0.15),
}
NOISE_FLOOR = 0.1  # Keeps the gaps between notes distinguishable from silence.
SONG_S, SILENCE_S, HIDDEN_S = 12, 60, 9


def synthesise_melody(artist: str, seconds: float, rng: np.random.Generator, rate: int = SAMPLE_RATE) -> np.ndarray:
    """Return mono samples of a random pentatonic melody over a noise drum, with the parameters of `artist`."""
    base_hz, tempo, rolloff, decay, drum_level = np.array(ARTISTS[artist]) * rng.uniform(0.9, 1.1, 5)
    time = np.arange(round(seconds * rate)) / rate
    note, note_age_s = np.divmod(time, 1 / tempo)
    pitches = base_hz * 2 ** (rng.choice([0, 2, 4, 7, 9, 12], int(note[-1]) + 1) / 12)
    cycle = np.linspace(0, 2 * np.pi, 4096, endpoint=False)
    waveform = np.sum([np.sin(overtone * cycle) / overtone**rolloff for overtone in range(1, 9)], axis=0)
    melody = waveform[(pitches[note.astype(int)] * note_age_s * len(cycle)).astype(int) % len(cycle)] * np.exp(
        -decay * note_age_s
    )
    samples = melody + rng.normal(size=len(time)) * (drum_level * np.exp(-25 * note_age_s) + NOISE_FLOOR)
    return 0.5 * samples / np.abs(samples).max()


def generate_dataset(directory: Path, *, seed: int, scale: float) -> SyntheticDataset:
    rng, artists = np.random.default_rng([seed, 10]), list(ARTISTS)
    # Titles come from the synthetic site, one artist per scene, plus one unplayed song per artist.
    titles = [*generate_song_titles(scale)[: len(artists) * max(5, round(5 * scale))], *(f"{a} (new)" for a in artists)]
    rows = []
    for index, title in enumerate(titles):
        artist = artists[index % len(artists)]
        samples = synthesise_melody(artist, SONG_S, rng)
        if index == 0:
            samples = np.r_[samples, np.zeros(SILENCE_S * SAMPLE_RATE), synthesise_melody(artists[2], HIDDEN_S, rng)]
        soundfile.write(directory / f"{title}.wav", samples, SAMPLE_RATE)
        rows.append((f"{title}.wav", artist, title, f"{artist} {1 + index // len(artists) % 2}"))
    pd.DataFrame(rows, columns=["path", "artist", "title", "album"]).to_csv(directory / "manifest.csv", index=False)

    def compute_findings(db: DuckDBPyConnection) -> list[Finding]:
        hidden_tracks = db.execute("SELECT title, start_s FROM hidden_tracks ORDER BY ALL").fetchall()
        k_occurrences = dict(
            db.execute(
                "SELECT method, k_occurrence FROM track_hubness JOIN audio_files USING (path) WHERE title = ?",
                [titles[0]],
            ).fetchall()
        )
        (same_artist_share,) = db.execute(
            "SELECT avg((artist = neighbor_artist)::INT) FROM similar_tracks WHERE rank = 1"
        ).fetchall()[0]
        return [
            Finding(
                "Which track hides another?",
                f"{titles[0]}, from {SONG_S + SILENCE_S} s",
                "; ".join(f"{title}, from {start_s:.0f} s" for title, start_s in hidden_tracks) or "none",
            ),
            Finding(
                "Does its silence bury it?",
                "under the plain method only",
                f"in {k_occurrences.get('plain')} lists under plain, {k_occurrences.get('default')} by default",
            ),
            Finding("Is the nearest track by the same artist?", "always", f"for {same_artist_share:.0%} of tracks"),
        ]

    return SyntheticDataset([("audio", directory / "manifest.csv")], compute_findings)
