"""Both samplers, however a clip is cut up, against one scan forced along the codes that they drew.

One rounding can change a draw and all that follows, so two runs' audio need not be equal.
"""

import functools

import jax
import numpy as np
import pytest
import scipy.signal

from tests.small_models import MEL, MODELS, random_mel, random_params
from vocoder_tpu.audio import mu_law
from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.inference.renderer import JaxRenderer, render_window
from vocoder_tpu.inference.vocoder import Vocoder
from vocoder_tpu.kernels.sparse_gru import sampler
from vocoder_tpu.models.wavegru import scan
from vocoder_tpu.models.wavegru.sparse_renderer import SparseRenderer
from vocoder_tpu.models.window import Window

SMALL = MODELS["wavegru"].clone(rnn_dim=48)
ODD = SMALL.clone(rnn_dim=21, embed_dim=5, dilations=(1,), upsample_rates=(20, 2))
MEL_FRAMES, SEED = random_mel(70), 7


@functools.cache
def pruned_params(model):
    """Rows of blocks are uneven, and some are empty."""
    params, rng = jax.tree.map(np.copy, random_params(model)), np.random.default_rng(0)
    for name in model.pruned_layers:
        kernel = params[name]["kernel"]
        rows, columns = kernel.shape
        kept = rng.random((rows, columns)) < rng.uniform(-0.1, 0.7, columns)
        kernel *= 3 * kept.repeat(4, 0).repeat(4, 1)[:rows, :columns]
    return params


def scan_along(model, codes):
    """The noise of the whole clip, and its logits along `codes`."""

    def run(model, mel, codes):
        zero = np.zeros(1, np.int32)
        conditioning, noise = model.window_inputs(Window(mel, zero, zero, zero, zero + SEED))
        state, code, _ = model.initial_carry(1)
        inputs = model.mel_drives(conditioning), codes.reshape(-1, model.upsample_rates[-1], 1)
        logits = scan.sample(model.cell_weights(), state, code, *inputs, lambda _, c: c)[2]
        return noise[0], logits.reshape(-1, mu_law.NUM_CODES)

    mel = np.pad(
        MEL_FRAMES, [(model.context_frames,) * 2, (0, 0)], constant_values=MelSpec().silence
    )
    apply = jax.jit(functools.partial(model.apply, method=run))
    return apply({"params": pruned_params(model)}, mel[None], np.int32(codes))


def watched_kernel(model, steps, monkeypatch):
    sample = sampler.sample

    def watched(*arguments):
        noise, _, codes, _ = arguments[-4:]
        logits = np.empty((len(codes), mu_law.NUM_CODES), "f")
        sample(*arguments[:-1], logits)
        steps.append((noise, logits, codes))

    monkeypatch.setattr(sampler, "sample", watched)
    return SparseRenderer(model, model.upsample_rates[-1], pruned_params(model))


def watched_scan(model, steps, monkeypatch):
    # A saved trace can hold no callback.
    monkeypatch.setattr("vocoder_tpu.inference.renderer.window_program", lambda _: render_window)
    renderer, seen = JaxRenderer(model, pruned_params(model)), []
    sample, render = scan.sample, renderer.render

    def watched(*arguments):
        states, codes, logits = sample(*arguments)
        rows = logits.reshape(-1, mu_law.NUM_CODES)
        jax.debug.callback(lambda *x: seen.append(x), arguments[4].ravel(), rows, codes.ravel())
        return states, codes, logits

    def keep_wanted(carry, window):
        result = render(carry, window)
        jax.effects_barrier()
        steps.append([np.asarray(x)[: window.count[0] * MEL.hop_length] for x in seen.pop()])
        return result

    monkeypatch.setattr(scan, "sample", watched)
    renderer.render, renderer.window_sizes = keep_wanted, (32,)
    return renderer


@pytest.mark.parametrize(
    ("watch", "model"),
    [(watched_kernel, SMALL), (watched_kernel, ODD), (watched_scan, SMALL)],
    ids=["kernel", "kernel_odd_sizes", "scan"],
)
def test_noise_logits_draws_and_audio_ignore_how_a_clip_is_cut(watch, model, monkeypatch):
    vocoder, steps, runs = Vocoder(model, pruned_params(model)), [], []
    vocoder._renderer = watch(model, steps, monkeypatch)
    random_cuts = np.cumsum(np.random.default_rng(0).integers(0, 20, 30))
    for cuts, temperature in [(None, 1), (range(1, 70), 0.6), (random_cuts, 1), (None, 1e-6)]:
        if cuts is None:
            audio = vocoder(MEL_FRAMES, SEED, temperature=temperature)
        else:
            pieces = vocoder.stream(np.split(MEL_FRAMES, cuts), SEED, temperature=temperature)
            audio = np.concatenate(list(pieces))
        runs.append((temperature, audio, *map(np.concatenate, zip(*steps))))
        steps.clear()
    monkeypatch.undo()

    assert 0.05 < np.mean(np.abs(runs[0][1]) == 1) < 0.95, "Some samples must be clipped."
    for temperature, audio, noise, logits, codes in runs:
        expected_noise, expected = scan_along(model, codes)
        np.testing.assert_array_equal(noise, expected_noise)
        np.testing.assert_allclose(logits, expected, atol=1e-5 * np.abs(expected).max())
        assert np.count_nonzero(codes != scan.draw_code(expected, noise, temperature)) <= 3
        filtered = scipy.signal.lfilter([1], [1, -mu_law.PRE_EMPHASIS], mu_law.CODE_VALUES[codes])
        np.testing.assert_allclose(audio, filtered.clip(-1, 1), atol=1e-5)
