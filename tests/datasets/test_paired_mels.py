import sys

import numpy as np
import pytest
import scipy.ndimage
import soxr

from tests.speech import RATE, sample, write
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.audio.mel_formats import named_format
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.datasets.prepare import DataRequest, prepare
from vocoder_tpu.datasets.spans import Span

SPEC, CENTERED = MelSpec(), MelSpec(centered=True)


def predicted(number, spec=SPEC):
    """Blurred and noisy, as an acoustic model's are."""
    mel = scipy.ndimage.gaussian_filter(log_mel(sample(number), spec), 1)
    noise = np.random.default_rng(number).normal(0, 0.3, mel.shape).astype("f")
    return np.maximum(
        mel + spec.from_log_magnitude(noise) - spec.from_log_magnitude(0), spec.silence
    )


def prepared(folder, mels, beside=True, spec=SPEC, **options):
    for number in (1, 2, 3):
        write(folder / f"in/wavs/{number}.wav", sample(number))
    (folder / "mels").mkdir()
    for number, mel in mels.items():
        np.save(folder / f"{'in/wavs' if beside else 'mels'}/{number}.npy", mel)
    options |= {} if beside else {"mels": str(folder / "mels")}
    corpus = prepare(DataRequest(str(folder / "in"), **options), spec, f0=False)
    return corpus.read_span(Span(0, 0, corpus.index.frames[0]))


@pytest.mark.parametrize("beside", [True, False])
def test_the_given_mels_are_trained_on(tmp_path, beside):
    clip = prepared(tmp_path, {n: predicted(n).T[None].astype(float) for n in (1, 2, 3)}, beside)
    np.testing.assert_allclose(clip.mel, predicted(1), atol=3e-4)
    np.testing.assert_array_equal(clip.audio, sample(1)[: len(clip.audio)])


@pytest.mark.parametrize(
    ("theirs", "ours", "frames"),
    [(CENTERED, SPEC, slice(None)), (CENTERED, SPEC, slice(-1)), (SPEC, CENTERED, slice(None))],
    ids=["one frame more", "centred, then cut to length", "one frame fewer"],
)
def test_mels_that_were_padded_differently_are_aligned(tmp_path, theirs, ours, frames):
    clip = prepared(tmp_path, {n: predicted(n, theirs)[frames] for n in (1, 2, 3)}, spec=ours)
    inner = slice(3, len(clip.mel) - 3)
    np.testing.assert_allclose(
        log_mel(clip.audio, ours)[inner], log_mel(sample(1), theirs)[inner], atol=1e-3
    )


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (None, r"these do not: wavs/2\.wav"),
        (predicted(2)[20:], r"wavs/2\.wav \(-20 frames\)"),
        (np.roll(predicted(2), 20, axis=0), r"line up with their audio: wavs/2\.wav\."),
        (np.roll(predicted(2), 2, axis=0), r"line up with their audio: wavs/2\.wav\."),
        (predicted(2) * 8.686, r"2\.npy runs from .* decibels"),
    ],
    ids=["missing", "short", "far off", "a little off", "decibels"],
)
def test_mels_that_do_not_fit_are_refused_by_name(tmp_path, second, message):
    mels = {1: predicted(1), 3: predicted(3)} | ({} if second is None else {2: second})
    with pytest.raises(Refusal, match=message):
        prepared(tmp_path, mels)


def test_mels_that_are_all_a_frame_off_are_refused(tmp_path):
    with pytest.raises(Refusal, match="do not line up"):
        prepared(tmp_path, {n: np.roll(predicted(n), 1, axis=0) for n in (1, 2, 3)})


@pytest.mark.parametrize(
    "make",
    [
        lambda n: predicted(n) / np.log(10),
        lambda n: (predicted(n) + 5) / 2,
        lambda n: predicted(n, SPEC.full_band()),
    ],
    ids=["log10", "normalized", "another top band"],
)
def test_mels_of_another_definition_are_refused(tmp_path, make):
    with pytest.raises(Refusal, match=r"of another kind.*natural log of 80 Slaney bands"):
        prepared(tmp_path, {n: make(n) for n in (1, 2, 3)})


@pytest.mark.parametrize(
    "name", ["log10", "power", "htk", "plus_minus_4", "decibels", "coqui", "parallel_wavegan"]
)
def test_the_audio_shows_the_kind_and_naming_it_converts(tmp_path, name):
    mels = {n: predicted(n, named_format(name, SPEC)) for n in (1, 2, 3)}
    with pytest.raises(Refusal, match=f"they are {name} mels: pass --mel_format={name}"):
        prepared(tmp_path / "unnamed", mels)
    clip = prepared(tmp_path / "named", mels, mel_format=name)
    own = log_mel(clip.audio, SPEC)
    assert np.abs(clip.mel - own)[own > -8].mean() < 0.6


def test_kinds_that_cannot_be_converted_are_named_too(tmp_path):
    mels = {n: (predicted(n) - predicted(1).mean(0)) / predicted(1).std(0) for n in (1, 2, 3)}
    with pytest.raises(Refusal, match="they are standardized"):
        prepared(tmp_path / "a", mels)
    spec = named_format("speecht5", SPEC)
    mels = {n: log_mel(soxr.resample(sample(n), RATE, 16000), spec) for n in (1, 2, 3)}
    with pytest.raises(Refusal, match=r"they are speecht5 mels.*mel\.sample_rate=16000"):
        prepared(tmp_path / "b", mels)


@pytest.mark.parametrize("decibels", [1, -4, 8])
def test_each_mel_is_brought_to_its_recordings_level(tmp_path, decibels, capsys):
    gains = {1: decibels / 8.686, 2: 0, 3: 0.5}
    clip = prepared(tmp_path, {n: predicted(n) + gain for n, gain in gains.items()})
    audible = predicted(1) > -10
    np.testing.assert_allclose(clip.mel[audible], predicted(1)[audible], atol=0.03)
    assert "Brought 2 mels to their recordings' level" in capsys.readouterr().err


def test_mels_that_were_made_at_the_peak_fit_however_quiet_the_recordings_are(tmp_path):
    write(tmp_path / "in/1.wav", sample(1) / 100)
    mel = log_mel(sample(1) * (0.95 / np.abs(sample(1)).max()), SPEC)
    np.save(tmp_path / "in/1.npy", mel)
    corpus = prepare(DataRequest(str(tmp_path / "in"), peak=0.95), SPEC, f0=False)
    np.testing.assert_allclose(corpus.read_span(Span(0, 0, len(mel))).mel, mel, atol=3e-4)


def test_a_long_mel_in_a_bucket_is_downloaded_no_more_often_than_a_short_one(tmp_path, gcs):
    def downloads(name, audio):
        write(tmp_path / f"{name}.wav", audio)
        np.save(tmp_path / f"{name}.npy", mel := log_mel(audio, SPEC))
        for file in tmp_path.glob(f"{name}.*"):
            gcs.put(f"{name}/{file.name}", file.read_bytes())
        corpus = prepare(DataRequest(f"gs://bucket/{name}"), SPEC, f0=False)
        np.testing.assert_allclose(corpus.read_span(Span(0, 0, len(mel))).mel, mel, atol=3e-4)
        return sum(f"{name}.npy" in each and "alt=media" in each for each in gcs.requests)

    assert 0 < downloads("long", np.tile(sample(1), 5)) == downloads("short", sample(1))


def test_one_mel_of_another_kind_among_good_ones_is_named(tmp_path):
    with pytest.raises(Refusal, match=r"another kind.*wavs/2\.wav"):
        prepared(tmp_path, {1: predicted(1), 2: predicted(2) / np.log(10), 3: predicted(3)})


def first_mel(folder, **options):
    write(folder / "in/1.wav", sample(1))
    corpus = prepare(DataRequest(str(folder / "in"), **options), SPEC, f0=False)
    return corpus.read_span(Span(0, 0, corpus.index.frames[0])).mel


@pytest.mark.parametrize("suffix", ["npz", "pt"])
def test_mels_in_other_files_are_trained_on(tmp_path, suffix, monkeypatch):
    (tmp_path / "in").mkdir()
    if suffix == "npz":
        np.savez(tmp_path / "in/1.npz", mel=predicted(1))
    else:
        torch = pytest.importorskip("torch")
        torch.save(torch.tensor(predicted(1).T), tmp_path / "in/1.pt")
        monkeypatch.setitem(sys.modules, "torch", None)  # As in run.sh's environment.
    np.testing.assert_allclose(first_mel(tmp_path), predicted(1), atol=3e-4)
    np.testing.assert_allclose(
        first_mel(tmp_path, mels="none"), log_mel(sample(1), SPEC), atol=3e-4
    )


@pytest.mark.parametrize(
    ("name", "shape"),
    [("1.npy", (830, 143)), ("1.npy", (256,)), ("1.mel.npy", (452, 80)), ("1.h5", (9,))],
)
def test_other_arrays_beside_the_audio_are_named_and_the_audio_trains(
    tmp_path, capsys, name, shape
):
    (tmp_path / "in").mkdir()
    with (tmp_path / "in" / name).open("wb") as file:
        np.save(file, np.zeros(shape))
    np.testing.assert_allclose(first_mel(tmp_path), log_mel(sample(1), SPEC), atol=3e-4)
    assert f"not on {name}" in capsys.readouterr().err


def test_the_rest_trains_where_an_aligner_dropped_a_clip(tmp_path, capsys):
    clip = prepared(tmp_path, {n: predicted(n) for n in (2, 3)}, skip_missing_mels=True)
    np.testing.assert_allclose(clip.mel, predicted(2), atol=3e-4)
    assert "Skipped wavs/1.wav: it has no mel." in capsys.readouterr().err


@pytest.mark.parametrize("kept", ["ben/1", "1"])
def test_a_dropped_clip_does_not_take_another_speakers_mel(tmp_path, kept):
    for number, name in enumerate(["anna/1", kept], 1):
        write(tmp_path / f"in/{name}.wav", sample(number))
    np.save(tmp_path / f"in/{kept}.npy", predicted(2))
    corpus = prepare(DataRequest(str(tmp_path / "in"), skip_missing_mels=True), SPEC, f0=False)
    assert (corpus.index.names, corpus.skipped) == (
        [f"{kept}.wav"],
        {"anna/1.wav": "it has no mel"},
    )


def test_a_prepared_corpus_says_that_its_mels_were_given(tmp_path, data_dir, capsys):
    prepared(tmp_path, {n: predicted(n) for n in (1, 2, 3)})
    prepare(DataRequest(str(next(data_dir.glob("vocoder_*")))), SPEC, f0=False)
    assert "was prepared with an acoustic model's mels" in capsys.readouterr().err
