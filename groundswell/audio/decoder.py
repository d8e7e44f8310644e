"""Decodes tags and short excerpts from audio files, with one excerpt in memory at a time."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import soundfile
from av.container import InputContainer

EXCERPT_S = 3.0
MISSING_FILE_MESSAGE = "The file is missing."
_PRIMING_S = 0.15  # After skipped packets, a decoder needs this much input before its output is valid.
# Without these, a playlist renamed to song.mp3 would make FFmpeg fetch the URLs in it.
_FFMPEG_ALLOWLISTS = {"protocol_whitelist": "file", "format_whitelist": "mp3,flac,ogg,mov,wav,w64,aiff,aac,matroska"}


class UnusableAudioError(Exception):
    """The file cannot be modelled. The message is stored in `audio_problems`."""


class Excerpt(NamedTuple):
    start_s: float
    rate: int
    samples: np.ndarray  # Mono. Only the last excerpt of a file can be short or empty.


class Recording:
    """An open audio file, read by FFmpeg or else by libsndfile (as for Ogg files with repeated headers)."""

    def __init__(self, path: str | Path) -> None:
        self.source: InputContainer | soundfile.SoundFile
        path = Path(path).absolute()
        if not path.is_file():
            raise UnusableAudioError(MISSING_FILE_MESSAGE)
        try:
            self.source = av.open(str(path), container_options=_FFMPEG_ALLOWLISTS)
        except av.FFmpegError as error:
            try:
                self.source = soundfile.SoundFile(path)
            except soundfile.SoundFileError, TypeError:
                raise UnusableAudioError(f"It is corrupt or not audio: {error.strerror}.") from error

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *_: object) -> None:
        self.source.close()

    @property
    def tags(self) -> dict[str, str]:
        """The non-empty tags by lower-case name. Bytes that are not UTF-8 are lone surrogates."""
        if isinstance(self.source, soundfile.SoundFile):
            tag_sets = [self.source.copy_metadata()]
        else:  # Ogg and Opus keep their tags on the stream, other formats on the container.
            tag_sets = [*(stream.metadata for stream in self.source.streams.audio[:1]), self.source.metadata]
        merged_tags = {name.lower(): text.strip() for tags in tag_sets for name, text in tags.items()}
        return {name: text for name, text in merged_tags.items() if text}

    @property
    def header_duration_s(self) -> float:
        """The duration in the header, or 0 if it has none. It is too long for a truncated file."""
        if isinstance(self.source, soundfile.SoundFile):
            return self.source.frames / self.source.samplerate
        return (self.source.duration or 0) / av.time_base

    def iterate_excerpts(self, starts_s: Iterator[float]) -> Iterator[Excerpt]:
        """Yield an excerpt at each of the ascending `starts_s`, skipping the audio between.

        If the file ends before `starts_s` does, the last excerpt ends at end of file.
        """
        try:
            if isinstance(self.source, soundfile.SoundFile):
                yield from _seek_excerpts(self.source, starts_s)
            elif self.source.streams.audio and self.source.streams.audio[0].codec_context:
                yield from _decode_excerpts(self.source, starts_s)
            else:
                raise UnusableAudioError("It holds no audio that can be decoded.")
        except (av.FFmpegError, soundfile.SoundFileError) as error:
            raise UnusableAudioError(f"It is corrupt: {getattr(error, 'strerror', error)}.") from error


def _seek_excerpts(file: soundfile.SoundFile, starts_s: Iterator[float]) -> Iterator[Excerpt]:
    start = 0
    for previous_s, start_s in pairwise(chain([0], starts_s)):
        start += round((start_s - previous_s) * file.samplerate)  # Equal steps stay equal in samples.
        if start >= file.frames:
            yield Excerpt(file.frames / file.samplerate, file.samplerate, np.zeros(0, np.float32))
            return
        file.seek(start)
        samples = file.read(round(EXCERPT_S * file.samplerate), dtype="float32", always_2d=True)
        yield Excerpt(start / file.samplerate, file.samplerate, _average_channels(samples.T))


def _decode_excerpts(container: InputContainer, starts_s: Iterator[float]) -> Iterator[Excerpt]:
    stream = container.streams.audio[0]
    time_base_s, decode = float(stream.time_base or 0), stream.codec_context.decode
    position_s, fifo, excerpt_sample_count = 0.0, av.AudioFifo(), 0
    # After a skip, an excerpt begins with a whole frame, which is `lead_s` before the requested `start_s`.
    start_s, lead_s, has_skipped = next(starts_s), 0.0, True
    for packet in container.demux(stream):
        packet_duration_s = (packet.duration or 0) * time_base_s
        position_s += packet_duration_s
        if packet_duration_s and position_s < start_s - _PRIMING_S:
            continue
        frames = []
        with suppress(av.InvalidDataError):  # Skip corrupt packets, as audio players do.
            frames = decode(packet)
        for frame in frames:
            if not packet_duration_s:
                position_s += frame.samples / frame.rate
            if position_s <= start_s:
                continue
            if has_skipped:
                lead_s, has_skipped = min(max(start_s - position_s + frame.samples / frame.rate, 0), start_s), False
            frame.pts = None
            try:
                fifo.write(frame)
            except ValueError:  # The sample format changed, as in concatenated files.
                fifo, excerpt_sample_count = av.AudioFifo(), 0
                fifo.write(frame)
            excerpt_sample_count = excerpt_sample_count or round(EXCERPT_S * frame.rate)
            if fifo.samples >= excerpt_sample_count:
                yield Excerpt(start_s - lead_s, frame.rate, _downmix_to_mono(fifo.read(excerpt_sample_count)))
                end_s, start_s = start_s + EXCERPT_S, next(starts_s, np.inf)
                if start_s == np.inf:
                    return
                if has_skipped := start_s > end_s + 1e-6:
                    fifo.read()
    if fifo.samples:
        yield Excerpt(start_s - lead_s, fifo.sample_rate, _downmix_to_mono(fifo.read()))
    else:
        yield Excerpt(position_s, 1, np.zeros(0, np.float32))


def _downmix_to_mono(frame: av.AudioFrame | None) -> np.ndarray:
    """Average the channels of `frame` into float32 samples in [-1, 1]."""
    assert frame is not None
    samples = frame.to_ndarray()
    channels = samples if frame.format.is_planar else samples.reshape(-1, frame.layout.nb_channels).T
    mono = _average_channels(channels)
    if samples.dtype.kind == "f":
        return mono
    scaled = mono / np.float32(2.0 ** (8 * samples.itemsize - 1))
    if samples.dtype.kind == "u":  # Unsigned PCM is centred on half of its range.
        return scaled - np.float32(1)
    return scaled


def _average_channels(channels: np.ndarray) -> np.ndarray:
    """Return the float32 mean of the rows. `np.mean` is several times slower on so few, or on interleaved ones."""
    mono = channels[0].astype(np.float32)
    for channel in channels[1:]:
        mono += channel
    mono *= 1 / len(channels)
    return mono
