"""Fits the models of each audio file. Files are independent, so they can be distributed over any workers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from groundswell.audio import features
from groundswell.audio.decoder import EXCERPT_S, UnusableAudioError
from groundswell.audio.excerpts import AudioScan, Silence, rescan_silences, scan_audio
from groundswell.audio.mixture import Mixture, fit_mixture
from groundswell.audio.settings import AnalysisSettings

ACTIVATION_STEPS = 96
# Variance floors in dB². The plain one only prevents division by zero.
_PLAIN_VARIANCE_FLOOR, _VARIANCE_FLOOR = 1e-6, 1.0
_MIN_FRAMES_PER_COMPONENT = 8
_MIN_HIDDEN_TRACK_S = 5
_MIN_FILES_FOR_WORKERS = 32  # With fewer files, process startup costs more than it saves.


class LongSilence(NamedTuple):
    """A long silence. `hidden_until_s` is the end of the hidden track that follows it, or None."""

    start_s: float
    end_s: float
    hidden_until_s: float | None


@dataclass(frozen=True)
class Track:
    """The models that distances are computed from. `sketch` is the feature vector of `features.compute_sketch`."""

    sketch: np.ndarray
    mixture: Mixture  # Fitted to the non-silent frames of the main song, after loudness normalization.
    plain: Mixture  # Fitted to the entire file, silence included.


@dataclass(frozen=True)
class Analysis:
    """The models of one file, or in `problem` the reason that it could not be modelled."""

    path: str
    problem: str | None = None
    duration_s: float | None = None
    track: Track | None = None
    long_silences: tuple[LongSilence, ...] = ()
    # Negative log-likelihoods as uint8, of shape (components of `plain`, `ACTIVATION_STEPS`).
    activations: bytes | None = None


def analyse_files(paths: Sequence[str], settings: AnalysisSettings | None = None) -> Iterator[Analysis]:
    """Yield one `Analysis` per path, in order, using all cores. An unusable file sets `problem` and does not raise."""
    worker_count = -1 if len(paths) >= _MIN_FILES_FOR_WORKERS else 1
    jobs = (joblib.delayed(analyse_file)(str(path), settings or AnalysisSettings()) for path in paths)
    with threadpool_limits(1), joblib.parallel_config("loky", inner_max_num_threads=1):
        yield from joblib.Parallel(worker_count, return_as="generator", batch_size=1, pre_dispatch="4*n_jobs")(jobs)


def analyse_file(path: str, settings: AnalysisSettings) -> Analysis:
    try:
        return _fit_models(path, settings)
    except UnusableAudioError as error:
        return Analysis(path, str(error))


def _fit_models(path: str, settings: AnalysisSettings) -> Analysis:
    # Gaps between excerpts are shorter than a long silence, so each such silence overlaps an excerpt.
    file_scan = song_scan = scan_audio(path, max_gap_s=settings.long_silence_s - 1)
    if not file_scan.duration_s:
        raise UnusableAudioError("It is corrupt or empty: no sound could be decoded.")
    if not file_scan.excerpts:
        raise UnusableAudioError(f"It is too short: {file_scan.duration_s:.1f} s, and {EXCERPT_S:.0f} s are needed.")
    silence_scan = rescan_silences(path, file_scan, settings.long_silence_s)
    if not len(silence_scan.sound_starts_s):
        raise UnusableAudioError("It is silent.")
    silences = silence_scan.find_silences(settings.long_silence_s)
    long_silences, (start_s, stop_s) = _split_at_silences(silences, silence_scan.duration_s)
    if silences:
        song_scan = scan_audio(path, np.inf, start_s, stop_s)
    file_spectra = features.compute_spectra(file_scan.excerpts)
    cepstra = features.compute_mfccs(file_spectra)
    plain = _fit_bounded_mixture(cepstra[:, ::2].reshape(-1, features.MFCC_COUNT), _PLAIN_VARIANCE_FLOOR, settings)
    song_spectra = features.compute_spectra(song_scan.excerpts) if silences else file_spectra
    if not song_spectra.power.any():
        raise UnusableAudioError(f"It is nearly all silence: it has no {EXCERPT_S:.0f} s of sound in a row.")
    song_spectra, is_sound = song_spectra.drop_silence()
    song_cepstra = features.compute_mfccs(song_spectra)
    mixture = _fit_bounded_mixture(song_cepstra[is_sound], _VARIANCE_FLOOR, settings)
    track = Track(features.compute_sketch(song_spectra, song_cepstra), mixture, plain)
    return Analysis(
        path, None, silence_scan.duration_s, track, long_silences, _compute_activation_gram(plain, cepstra, file_scan)
    )


def _fit_bounded_mixture(frames: np.ndarray, variance_floor: float, settings: AnalysisSettings) -> Mixture:
    component_count = max(1, min(settings.components, len(frames) // _MIN_FRAMES_PER_COMPONENT))
    return fit_mixture(frames, component_count, variance_floor=variance_floor, seed=settings.seed)


def _split_at_silences(
    silences: list[Silence], duration_s: float
) -> tuple[tuple[LongSilence, ...], tuple[float, float]]:
    """Return the long silences, and the (start, end) of the main song in seconds.

    The main song is the first non-silent section that is at least a third as long as the longest.
    """
    sections = np.array([0, *np.ravel(silences), duration_s]).reshape(-1, 2)
    lengths = sections[:, 1] - sections[:, 0]
    main_index = int(np.argmax(lengths >= lengths.max() / 3))
    is_hidden = (np.arange(len(sections)) > main_index) & (lengths >= _MIN_HIDDEN_TRACK_S)
    long_silences = tuple(
        LongSilence(*silence, round(sections[next_section, 1], 1) if is_hidden[next_section] else None)
        for next_section, silence in enumerate(silences, start=1)
    )
    return long_silences, (sections[main_index, 0], sections[main_index, 1])


def _compute_activation_gram(mixture: Mixture, cepstra: np.ndarray, scan: AudioScan) -> bytes:
    """Return each component's median negative log-likelihood over 8 frames at evenly spaced times, as uint8."""
    starts = np.array([excerpt.start_s for excerpt in scan.excerpts])
    times = (starts[:, None] + features.HOP_S * np.arange(features.FRAMES_PER_EXCERPT)).ravel()
    step_times = (np.arange(ACTIVATION_STEPS) + 0.5) / ACTIVATION_STEPS * scan.duration_s
    frames = (np.searchsorted(times, step_times)[:, None] + np.arange(-4, 4)).clip(0, len(times) - 1)
    log_likelihoods = mixture.compute_log_likelihoods(cepstra.reshape(-1, features.MFCC_COUNT)[frames.ravel()])
    return (
        np.median(-log_likelihoods.reshape(len(log_likelihoods), *frames.shape), axis=-1)
        .clip(0, 255)
        .astype(np.uint8)
        .tobytes()
    )
