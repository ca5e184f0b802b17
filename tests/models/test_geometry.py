"""Properties that hold for any valid rates, kernels, hop and segment."""

import math

import jax
import numpy as np
import pytest

from tests.small_models import random_mel, random_params
from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.inference.vocoder import Vocoder
from vocoder_tpu.models.hifigan import HifiGan
from vocoder_tpu.models.hift import CausalHift, Hift
from vocoder_tpu.models.wavegru import WaveGru


def random_model(kind, seed):
    rng = np.random.default_rng(seed)

    def numbers(low, high, count):
        return tuple(map(int, rng.integers(low, high + 1, count)))

    def spec(hop):
        return MelSpec(8000, 4 * hop, 4 * hop, hop, bands=12, max_hz=4000)

    rates = numbers(2, 6, rng.integers(2, 4))
    if kind is WaveGru:
        dilations = numbers(1, 4, 2)
        return WaveGru(spec(math.prod(rates)), rnn_dim=6, dilations=dilations, upsample_rates=rates)
    trunk = {
        "width": 16,
        "upsample_rates": rates,
        "upsample_kernels": tuple(rate + numbers(0, 9, 1)[0] for rate in rates),
        "block_kernels": tuple(2 * half + 1 for half in numbers(0, 3, 2)),
        "block_dilations": (numbers(1, 5, 1), numbers(1, 5, 1)),
        "block_depth": numbers(1, 2, 1)[0],
    }
    if kind is HifiGan:
        return HifiGan(spec(math.prod(rates)), **trunk, zero_padded=bool(seed % 2))
    hop = numbers(1, 4, 1)[0]
    return kind(
        spec(hop * math.prod(rates)),
        **trunk,
        source_kernels=tuple(2 * half + 1 for half in numbers(0, 4, len(rates))),
        source_dilations=numbers(1, 6, 1),
        interpolated_phase=bool(seed % 2),
        istft_hop=hop,
        istft_size=hop * 2 * numbers(1, 2, 1)[0],
        f0_width=4,
    )


@pytest.mark.parametrize("kind", [HifiGan, Hift, CausalHift])
@pytest.mark.parametrize("seed", range(4))
def test_a_generators_chunks_equal_its_training_pass(kind, seed):
    model, frames = random_model(kind, seed), 9 + 7 * seed
    mel, params = random_mel(frames) / 4, random_params(model)
    padded = np.pad(mel, [(model.slice_context,) * 2, (0, 0)], constant_values=MelSpec().silence)
    whole = jax.jit(model.apply)({"params": params}, padded[None], jax.random.key(0)[None]).audio[0]
    assert whole.shape == (frames * model.mel_spec.hop_length,)

    vocoder = Vocoder(model, params)
    vocoder._renderer.window_sizes = (3,)  # Many seams, for one compilation.
    np.testing.assert_allclose(np.concatenate(list(vocoder.stream(mel[:, None]))), whole, atol=1e-5)


@pytest.mark.parametrize("kind", [HifiGan, Hift, CausalHift])
@pytest.mark.parametrize("seed", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_short_clips_need_no_context_and_give_what_windows_give(kind, seed, monkeypatch):
    model = random_model(kind, seed)
    vocoder, mels = Vocoder(model, random_params(model)), [random_mel(n) / 4 for n in (1, 8, 5, 7)]
    render, lengths = vocoder._renderer.render, []

    def watched(carry, window):
        lengths.append(window.mel.shape[1])
        return render(carry, window)

    monkeypatch.setattr(vocoder._renderer, "render", watched)
    bare = np.concatenate(list(vocoder.many(mels)))
    monkeypatch.setattr("vocoder_tpu.inference.windows.SHORT_CLIP", 0)
    np.testing.assert_allclose(bare, np.concatenate(list(vocoder.many(mels))), atol=1e-5)
    assert lengths == [8] * 2 + [8 + 2 * model.context_frames] * 2


@pytest.mark.parametrize("seed", range(4))
def test_wavegru_predicts_the_middle_of_a_slice_and_samples_whole_frames(seed):
    model, frames = random_model(WaveGru, seed), 5 + seed
    samples, params = frames * model.mel_spec.hop_length, random_params(model)
    mel, places = random_mel(frames + 2 * model.slice_context), np.arange(samples)[None]
    logits, targets = jax.jit(model.apply)({"params": params}, mel[None], places)
    assert len(logits) == len(targets) == samples - model.trimmed_samples
    before, after = targets[0, 0], samples - 1 - targets[-1, 0]
    assert before > 0 and abs(before - after) <= model.upsample_rates[-1]

    vocoder = Vocoder(model, params)
    whole = vocoder(mel[:frames], temperature=0)
    assert whole.shape == (samples,)
    pieces = vocoder.stream(mel[:frames, None], temperature=0)
    np.testing.assert_allclose(np.concatenate(list(pieces)), whole, atol=1e-5)
