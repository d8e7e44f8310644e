"""Computes MFCC frames and the sketch: a vector of spectral and temporal features that a bag of frames omits."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from groundswell.audio.decoder import Excerpt
from groundswell.audio.excerpts import SILENCE_RELATIVE_DB

MFCC_COUNT = 20
FRAMES_PER_EXCERPT, HOP_S = 128, 512 / 22050  # Per excerpt. A frame is two hops long.
SKETCH_PARTS = {"timbre": 20, "levels": 48, "change": 210, "tonality": 27, "flux": 27, "rhythm": 80}

_BIN_COUNT, _MIN_HZ, _MAX_HZ = 544, 30, 11_000
_BAND_EDGES_HZ = np.array([_MIN_HZ, 200, 400, 800, 1400, 2200, 3400, 5200, 8000, _MAX_HZ])
_RHYTHM_EDGES = np.array([1, 2, 3, 5, 7, 10, 14, 20, 28, 40, 65])  # In cycles per excerpt.
_PERCENTILES = (10, 50, 90)


class Spectra(NamedTuple):
    power: np.ndarray  # Shape (excerpts, frames, frequency bins).
    bin_hz: float

    def drop_silence(self) -> tuple[Spectra, np.ndarray]:
        """Return the mostly non-silent excerpts, normalized to unit mean energy, and a mask of non-silent frames."""
        energy = self.power.sum(axis=-1)
        is_sound = energy > np.percentile(energy[energy > 0], 95) * 10 ** (-SILENCE_RELATIVE_DB / 10)
        share = is_sound.mean(axis=1)
        keep_mask = share >= 0.9 * share.max()
        power = self.power[keep_mask]
        power /= energy[keep_mask].mean()
        return Spectra(power, self.bin_hz), is_sound[keep_mask]


def compute_spectra(excerpts: Sequence[Excerpt]) -> Spectra:
    """Return power spectra up to 11 kHz. Frame duration is independent of sample rate, so no resampling is needed."""
    power, bin_hz = np.zeros((len(excerpts), FRAMES_PER_EXCERPT, _BIN_COUNT), np.float32), 0.0
    for row, excerpt in zip(power, excerpts, strict=True):
        hop = max(1, int(excerpt.rate * HOP_S + 1e-6))
        size = fft.next_fast_len(2 * hop, real=True)
        frames = sliding_window_view(excerpt.samples, 2 * hop)[::hop][:FRAMES_PER_EXCERPT]
        bins = fft.rfft(frames * _build_hann_window(2 * hop), size)[:, 1:_BIN_COUNT]
        squares = np.square(bins.view(bins.real.dtype))  # Real and imaginary parts alternate.
        np.add(squares[:, ::2], squares[:, 1::2], out=row[: len(bins), 1 : 1 + bins.shape[1]])
        bin_hz = excerpt.rate / size
    return Spectra(power, bin_hz)


def compute_mfccs(spectrogram: Spectra) -> np.ndarray:
    """Return MFCCs of shape (excerpts, frames, `MFCC_COUNT`), from 40 mel bands in decibels."""
    return fft.dct(_compute_mel_levels(spectrogram, 40), norm="ortho")[..., :MFCC_COUNT]


def compute_sketch(spectrogram: Spectra, cepstra: np.ndarray) -> np.ndarray:
    """Return the float32 concatenation of the feature groups in `SKETCH_PARTS`."""
    levels = _compute_mel_levels(spectrogram, 16)
    deltas = (cepstra[:, 2:] - cepstra[:, :-2]).reshape(-1, MFCC_COUNT)
    # The matrix logarithm gives the log-Euclidean distance between covariance matrices.
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(deltas.T) + 0.5 * np.eye(MFCC_COUNT))
    # Frames overlap by half, so every other one is enough for the parts that need each bin.
    bands, power = _build_band_filters(spectrogram.bin_hz), spectrogram.power[:, ::2]
    bin_levels = _to_decibels(power, 1e-11)
    peakiness = np.maximum(_to_decibels(power @ bands, 1e-11) - bin_levels @ bands, 0)
    modulation_spectrum = np.abs(
        fft.rfft((levels - levels.mean(axis=1, keepdims=True)) * np.hanning(FRAMES_PER_EXCERPT)[:, None], axis=1)
    )
    rhythm = np.add.reduceat(modulation_spectrum.mean(axis=0), _RHYTHM_EDGES[:-1]) / np.diff(_RHYTHM_EDGES)[:, None]
    parts = {
        "timbre": cepstra.mean(axis=(0, 1)),
        "levels": _compute_percentiles(levels),
        "change": ((eigenvectors * np.log(eigenvalues)) @ eigenvectors.T)[np.triu_indices(MFCC_COUNT)],
        "tonality": _compute_percentiles(np.log(peakiness + 0.5)),
        "flux": _compute_percentiles(np.abs(np.diff(bin_levels, axis=1)) @ bands),
        "rhythm": np.log1p(rhythm).reshape(-1, 2).mean(axis=1),
    }
    return np.concatenate([parts[name].ravel() for name in SKETCH_PARTS], dtype=np.float32)


def _compute_percentiles(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values.reshape(-1, values.shape[-1]).T)
    return ordered[:, np.array(_PERCENTILES) * ordered.shape[1] // 100]


def _to_decibels(power: np.ndarray, floor: float) -> np.ndarray:
    levels = power + np.float32(floor)
    np.log(levels, out=levels)
    levels *= 10 / np.log(10).item()
    return levels


def _compute_mel_levels(spectrogram: Spectra, band_count: int) -> np.ndarray:
    return _to_decibels(spectrogram.power @ _build_mel_filters(spectrogram.bin_hz, band_count), 1e-8)


@cache
def _build_hann_window(size: int) -> np.ndarray:
    return (np.hanning(size) * 2 / size).astype(np.float32)


@cache
def _build_mel_filters(bin_hz: float, band_count: int) -> np.ndarray:
    edges = np.geomspace(700 + _MIN_HZ, 700 + _MAX_HZ, band_count + 2) - 700
    frequencies_hz = bin_hz * np.arange(_BIN_COUNT)
    return np.array(
        [np.interp(frequencies_hz, edges[band : band + 3], [0, 1, 0]) for band in range(band_count)], np.float32
    ).T


@cache
def _build_band_filters(bin_hz: float) -> np.ndarray:
    band = np.digitize(bin_hz * np.arange(_BIN_COUNT), _BAND_EDGES_HZ)
    members = band[:, None] == np.arange(1, len(_BAND_EDGES_HZ))
    return (members / np.maximum(members.sum(axis=0), 1)).astype(np.float32)
