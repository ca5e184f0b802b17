import numpy as np
import pytest
import scipy.ndimage

from tests.speech import sample, write
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.datasets.prepare import DataRequest, prepare
from vocoder_tpu.datasets.store import Span

SPEC, CENTERED = MelSpec(), MelSpec(centered=True)


def predicted(number, spec=SPEC):
    """Blurred and noisy, as an acoustic model's are."""
    mel = scipy.ndimage.gaussian_filter(log_mel(sample(number), spec), 1)
    return mel + np.random.default_rng(number).normal(0, 0.3, mel.shape).astype("f")


def prepared(folder, mels, beside=True, spec=SPEC):
    for number in (1, 2, 3):
        write(folder / f"in/wavs/{number}.wav", sample(number))
    (folder / "mels").mkdir()
    for number, mel in mels.items():
        np.save(folder / f"{'in/wavs' if beside else 'mels'}/{number}.npy", mel)
    options = {} if beside else {"mels": str(folder / "mels")}
    corpus = prepare(DataRequest(str(folder / "in"), **options), spec, f0=False)
    return corpus.read_span(Span(0, 0, corpus.index.frames[0]))


@pytest.mark.parametrize("beside", [True, False])
def test_the_given_mels_are_trained_on(tmp_path, beside):
    clip = prepared(tmp_path, {n: predicted(n).T[None].astype(float) for n in (1, 2, 3)}, beside)
    np.testing.assert_array_equal(clip.mel, predicted(1))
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


def test_files_beside_the_audio_can_be_ignored(tmp_path):
    write(tmp_path / "in/1.wav", sample(1))
    np.save(tmp_path / "in/1.npy", np.zeros(256))
    with pytest.raises(Refusal, match="--mels=none"):
        prepare(DataRequest(str(tmp_path / "in")), SPEC, f0=False)
    corpus = prepare(DataRequest(str(tmp_path / "in"), mels="none"), SPEC, f0=False)
    assert corpus.index.names == ["1.wav"]
