from functools import cache

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from groundswell import audio
from groundswell.audio import features
from groundswell.audio.decoder import Excerpt
from groundswell.audio.demo import ARTISTS, SAMPLE_RATE, synthesise_melody
from groundswell.audio.excerpts import rescan_silences, scan_audio
from resources.files.readers.audio import describe_audio_files

CODECS = {"mp3": "libmp3lame", "flac": "flac", "opus": "libopus", "m4a": "aac", "wav": "pcm_s16le"}


@cache
def make_melody(artist=0, seconds=9, seed=0, rate=SAMPLE_RATE):
    return synthesise_melody(list(ARTISTS)[artist], seconds, np.random.default_rng(seed), rate)


def encode_audio(path, samples, rate, **tags):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(CODECS[path.suffix[1:]], rate=rate, layout="stereo")
        container.metadata.update(tags)
        frame = av.AudioFrame.from_ndarray(np.float32([samples, samples]), format="fltp", layout="stereo")
        frame.rate = rate
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def analyse_path(path):
    return next(audio.analyse_files([path]))


def write_audio(path, samples, rate=SAMPLE_RATE):
    with soundfile.SoundFile(path, "w", rate, 1) as file:
        for block in np.array_split(samples, 100):  # libsndfile's Vorbis encoder cannot take a long write.
            file.write(block)
    return path


@pytest.fixture(scope="module")
def reference_tracks(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tunes")
    return [analyse_path(write_audio(directory / f"{n}.wav", make_melody(n % 4, seed=n))).track for n in range(16)]


@pytest.mark.parametrize("suffix", CODECS)
def test_each_format_keeps_tags_and_matches_its_artist(tmp_path, reference_tracks, suffix):
    path = encode_audio(
        tmp_path / f"copy.{suffix}", make_melody(2, seed=2, rate=48_000) / 4, 48_000, artist="Åsa", title="Één"
    )
    assert describe_audio_files([path])[["artist", "title"]].values.tolist() == [["Åsa", "Één"]]
    analysis = analyse_path(path)
    assert analysis.duration_s == pytest.approx(9, abs=0.15)
    assert audio.nearest_tracks([analysis.track, *reference_tracks])[0][0, 0] % 4 == 3


@pytest.mark.parametrize("suffix", ["mp3", "ogg", "flac"])
def test_silence_between_excerpts_is_located(tmp_path, suffix):
    noise = np.random.default_rng(0).normal(scale=1e-4, size=8 * SAMPLE_RATE)
    samples = np.r_[make_melody(seconds=131), noise, make_melody(2, seconds=50)]
    path = tmp_path / f"long.{suffix}"
    path = write_audio(path, samples) if suffix == "ogg" else encode_audio(path, samples, SAMPLE_RATE)
    scan = scan_audio(path, 6)
    assert not scan.is_complete
    rescanned_starts_s = rescan_silences(path, scan, 7).blocks[0, scan.blocks.shape[1] :]
    assert 120 < rescanned_starts_s.min() < 131 and 139 < rescanned_starts_s.max() < 150
    (silence,) = analyse_path(path).long_silences
    assert silence == pytest.approx((131, 139, 189), abs=0.3)


def test_short_silence_is_ignored_and_trailing_silence_has_no_hidden_track(tmp_path):
    samples = np.r_[make_melody(), np.zeros(3 * SAMPLE_RATE), make_melody(), np.zeros(10 * SAMPLE_RATE)]
    assert analyse_path(write_audio(tmp_path / "a.wav", samples)).long_silences == ((21, 31, None),)


def test_long_file_gives_bounded_evenly_spaced_excerpts(tmp_path):
    scan = scan_audio(write_audio(tmp_path / "long.wav", np.tile(make_melody(seconds=10, rate=8000), 360), 8000), 0)
    assert scan.duration_s == pytest.approx(3600)
    assert 32 < len(scan.excerpts) <= 64
    assert scan.excerpts[-1].start_s > 3400


def test_libsndfile_reads_format_that_ffmpeg_rejects(tmp_path):
    soundfile.write(tmp_path / "a.wav", make_melody(), SAMPLE_RATE, format="AU")
    assert analyse_path(tmp_path / "a.wav").duration_s == 9


@pytest.mark.parametrize(
    ("samples", "expected_message"),
    [
        (np.zeros(9 * SAMPLE_RATE), "silent"),
        (make_melody(seconds=1), "too short"),
        (np.r_[make_melody(seconds=1), np.zeros(20 * SAMPLE_RATE)], "nearly"),
    ],
)
def test_unusable_audio_reports_problem(tmp_path, samples, expected_message):
    assert expected_message in analyse_path(write_audio(tmp_path / "a.wav", samples)).problem


@pytest.fixture(scope="module")
def valid_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("valid")
    return [encode_audio(directory / f"a.{suffix}", make_melody(seconds=4, rate=16_000), 16_000) for suffix in CODECS]


@given(st.integers(0, len(CODECS) - 1), st.integers(0, 3000), st.binary(max_size=200), st.booleans())
def test_corrupt_file_gives_model_or_problem(valid_files, file_index, offset, noise, is_truncated):
    content = valid_files[file_index].read_bytes()
    path = valid_files[file_index].with_stem("corrupt")
    path.write_bytes(content[:offset] + noise + (b"" if is_truncated else content[offset + len(noise) :]))
    assert len(describe_audio_files([path])) == 1
    analysis = analyse_path(path)
    assert analysis.problem or np.isfinite(analysis.track.sketch).all()


@pytest.mark.parametrize("rate", [16_000, 22_050, 44_100, 48_000, 96_000])
def test_sine_power_is_at_its_frequency_at_any_sample_rate(rate):
    tone = np.sin(2 * np.pi * 1000 * np.arange(3 * rate) / rate, dtype=np.float32)
    spectrogram = features.compute_spectra([Excerpt(0, rate, tone)])
    power = spectrogram.power.mean(axis=(0, 1))
    assert power @ np.arange(len(power)) * spectrogram.bin_hz / power.sum() == pytest.approx(1000, abs=1)
    assert power.sum() == pytest.approx(0.375, rel=0.08)  # Parseval, under a Hann window.
