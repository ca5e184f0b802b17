import numpy as np
import pytest

from tests.speech import RATE, write
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.datasets import stretches
from vocoder_tpu.datasets.batch import SliceShape
from vocoder_tpu.datasets.holdout import split_corpus
from vocoder_tpu.datasets.prepare import DataRequest, prepare
from vocoder_tpu.datasets.slices import Slices, read_ahead


def noise_corpus(folder, lengths, spec):
    rng = np.random.default_rng(0)
    clips = [rng.integers(-(2**15), 2**15, length).astype("f") / 2**15 for length in lengths]
    for number, audio in enumerate(clips):
        write(folder / f"in/{number:03}.wav", audio, spec.sample_rate)
    return prepare(DataRequest(str(folder / "in")), spec, f0=False), clips


@pytest.mark.parametrize("seed", range(6))
def test_slices_line_up_with_the_whole_clips_mel_in_any_geometry(tmp_path, seed):
    rng = np.random.default_rng(seed)
    hop, frames, context = map(int, rng.integers([20, 1, 0], [90, 70, 35]))
    spec = MelSpec(16000, 256, 200, hop, bands=8, centered=bool(seed % 2))
    corpus, clips = noise_corpus(tmp_path, [1500 * hop + 7, 300 * hop, 40 * hop + 1], spec)
    slices = Slices(corpus, split_corpus(corpus)[0], SliceShape(frames, context), 64, seed)
    batch = slices.batch(0, range(64))
    mels = [
        np.pad(log_mel(c, spec), [(context, 200), (0, 0)], constant_values=MelSpec().silence)
        for c in clips
    ]
    for (span, start), mel, audio in zip(slices.places(0), batch.mel, batch.audio, strict=True):
        np.testing.assert_allclose(mel, mels[span.clip][start:][: frames + 2 * context], atol=3e-4)
        samples = np.pad(
            clips[span.clip][: spec.num_frames(len(clips[span.clip])) * hop], (0, 99 * hop)
        )
        np.testing.assert_array_equal(audio, samples[start * hop :][: frames * hop])


def test_a_batch_is_a_function_of_seed_and_step_however_it_is_shared(tmp_path):
    corpus = noise_corpus(tmp_path, [RATE, 2 * RATE], MelSpec())[0]

    def slices(seed):
        return Slices(corpus, split_corpus(corpus)[0], SliceShape(4), 8, seed)

    in_turn = list(read_ahead(lambda step: slices(0).batch(step, range(8)), range(3, 9)))
    np.testing.assert_array_equal(slices(0).batch(7, [2, 6]).audio, in_turn[4].audio[[2, 6]])
    assert len(in_turn) == 6
    assert not np.array_equal(in_turn[4].audio, in_turn[5].audio)
    assert not np.array_equal(in_turn[4].audio, slices(1).batch(7, range(8)).audio)


def test_audio_is_drawn_in_proportion_to_its_length(tmp_path):
    corpus = noise_corpus(tmp_path, [RATE // 10, RATE, 9 * RATE], MelSpec())[0]
    spans = split_corpus(corpus)[0]
    drawn = [span.clip for span, _ in Slices(corpus, spans, SliceShape(32), 20_000, 0).places(0)]
    lengths = np.bincount([span.clip for span in spans], [span.stop for span in spans])
    np.testing.assert_allclose(np.bincount(drawn) / 20_000, lengths / lengths.sum(), rtol=0.2)


@pytest.mark.parametrize("seconds", [[0.1], [100], [1.5] * 45])
def test_what_is_held_out_is_small_and_never_trained_on(tmp_path, seconds):
    spec = MelSpec(8000, 256, 256, 100, bands=8, max_hz=4000)
    corpus, clips = noise_corpus(tmp_path, [int(s * 8000) for s in seconds], spec)
    train, held_out = split_corpus(corpus)
    held = [corpus.read_span(span).audio for span in held_out]
    assert 0 < sum(map(len, held)) <= max(0.1 * sum(map(len, clips)), 100)
    assert max(map(len, held)) <= 8 * 8000
    np.testing.assert_array_equal(held[0], clips[held_out[0].clip][-len(held[0]) :])

    def runs(audio):
        """Four random samples in a row are as good as unique."""
        return (audio * 2**15).astype(np.int16).view(np.int64).ravel()

    trained = Slices(corpus, train, SliceShape(32, 13), 1500, 0).batch(0, range(1500)).audio
    assert not np.isin(runs(np.concatenate(held)), runs(trained)).any()
    assert np.isin(runs(np.concatenate(clips)), runs(trained)).mean() > 0.8


@pytest.mark.parametrize("batch_size", [3, 32, 1000])
def test_a_large_corpus_is_covered_evenly_and_well_mixed(batch_size):
    count = 1500
    order = stretches.StretchOrder(count, batch_size, seed=0)
    steps = 4 * count * stretches.DRAWS // batch_size
    drawn = np.array([order.at(step) for step in range(0, steps, 1 + 6 * (batch_size == 3))])
    visits = np.bincount(drawn.ravel(), minlength=count) / (drawn.size / count)
    # About four epochs. Stretches that were drawn independently would give a deviation of 0.5.
    assert visits.min() > 0.5 and visits.max() < 1.4 and visits.std() < 0.12
    assert len(np.unique(drawn.ravel()[:512])) > 500


def test_a_large_corpus_is_drawn_in_proportion_to_length(tmp_path, monkeypatch):
    monkeypatch.setattr(stretches, "STRETCH_FRAMES", 50)
    monkeypatch.setattr(stretches, "LANES", 4)
    corpus = noise_corpus(tmp_path, [RATE // 10, RATE, 9 * RATE], MelSpec())[0]
    spans = split_corpus(corpus)[0]
    places = Slices(corpus, spans, SliceShape(32), 50_000, 0).places(0)
    lengths = np.bincount([span.clip for span in spans], [span.stop for span in spans])
    drawn = np.bincount([span.clip for span, _ in places])
    np.testing.assert_allclose(drawn / 50_000, lengths / lengths.sum(), rtol=0.1)
    starts = [start for span, start in places if span.clip == 2]
    counts = np.histogram(starts, 10, (0, lengths[2] - 31))[0]
    np.testing.assert_allclose(counts, len(starts) / 10, rtol=0.07)
