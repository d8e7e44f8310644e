"""Scans an audio file in one pass for its level over time and a bounded, evenly spaced sample of excerpts."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from math import ceil
from typing import NamedTuple

import numpy as np

from groundswell.audio.decoder import EXCERPT_S, Excerpt, Recording, UnusableAudioError

_BLOCK_S = 0.1
_MIN_EXCERPTS, _MAX_EXCERPTS = 20, 64
_MAX_PERIOD_S = 9.0
_SILENCE_DBFS = -70  # Relative to full scale.
SILENCE_RELATIVE_DB = 50  # A level this far below the track's 95th percentile is silence.


class Silence(NamedTuple):
    start_s: float
    end_s: float


@dataclass(frozen=True)
class AudioScan:
    duration_s: float
    is_complete: bool  # Whether the excerpts were contiguous, with no audio skipped.
    blocks: np.ndarray  # Two rows: the start time of each decoded block, and its level in dBFS.
    excerpts: list[Excerpt]

    @cached_property
    def sound_starts_s(self) -> np.ndarray:
        """The ascending start times of the blocks that are not silent."""
        starts_s, levels = self.blocks
        is_sound = levels > _SILENCE_DBFS
        if is_sound.any():
            is_sound &= levels > np.percentile(levels[is_sound], 95) - SILENCE_RELATIVE_DB
        return np.sort(starts_s[is_sound])

    def find_silences(self, min_duration_s: float) -> list[Silence]:
        """Return the silences of at least `min_duration_s`. If audio in them was skipped, they are candidates."""
        starts, ends = np.r_[0, self.sound_starts_s + _BLOCK_S], np.r_[self.sound_starts_s, self.duration_s]
        is_long = ends - starts >= min_duration_s - _BLOCK_S
        return [
            Silence(round(float(start), 1), round(float(end), 1))
            for start, end in zip(starts[is_long], ends[is_long], strict=True)
        ]


def scan_audio(path: str, max_gap_s: float, start_s: float = 0, stop_s: float = np.inf) -> AudioScan:
    """Decode excerpts from `start_s` to `stop_s`, at most `max_gap_s` apart, and keep up to `_MAX_EXCERPTS`."""
    blocks, excerpts, stride, end_s = [np.empty((2, 0))], [], 1, 0.0
    with Recording(path) as recording:
        even_period_s = (min(recording.header_duration_s, stop_s) - start_s) / _MIN_EXCERPTS
        period_s = max(EXCERPT_S, min(even_period_s, EXCERPT_S + max_gap_s, _MAX_PERIOD_S))
        for index, excerpt in enumerate(recording.iterate_excerpts(count(start_s, period_s))):
            end_s = excerpt.start_s + len(excerpt.samples) / excerpt.rate
            if end_s > stop_s:
                break
            blocks.append(_measure_blocks(excerpt))
            if index % stride == 0 and len(excerpt.samples) >= round(EXCERPT_S * excerpt.rate):
                excerpts.append(excerpt)
                if len(excerpts) > _MAX_EXCERPTS:
                    excerpts, stride = excerpts[::2], stride * 2
    return AudioScan(end_s, period_s == EXCERPT_S, np.hstack(blocks), excerpts)


def rescan_silences(path: str, scan: AudioScan, min_duration_s: float) -> AudioScan:
    """Return `scan` with the levels throughout its candidate silences, so that `find_silences` is exact."""
    if scan.is_complete or not (candidates := scan.find_silences(min_duration_s)):
        return scan
    indices = {
        index for start_s, end_s in candidates for index in range(int(start_s // EXCERPT_S), ceil(end_s / EXCERPT_S))
    }
    with Recording(path) as recording:
        excerpts = recording.iterate_excerpts(index * EXCERPT_S for index in sorted(indices))
        return replace(scan, blocks=np.hstack([scan.blocks, *map(_measure_blocks, excerpts)]))


def _measure_blocks(excerpt: Excerpt) -> np.ndarray:
    """Return the start times and levels of an excerpt's blocks, as two rows."""
    if not np.isfinite(excerpt.samples).all():
        raise UnusableAudioError("It is corrupt: some samples are not numbers.")
    block_size = max(1, int(_BLOCK_S * excerpt.rate))
    blocks = excerpt.samples[: len(excerpt.samples) // block_size * block_size].reshape(-1, block_size)
    deviations = blocks - np.einsum("bs->b", blocks)[:, None] / block_size
    levels = 10 * np.log10(np.vecdot(deviations, deviations) / block_size + 1e-20)
    return np.array([excerpt.start_s + _BLOCK_S * np.arange(len(blocks)), levels])
