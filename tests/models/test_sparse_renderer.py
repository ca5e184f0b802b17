import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from tests.small_models import MODELS, random_mel, random_params
from vocoder_tpu.inference.renderer import JaxRenderer, choose_renderer
from vocoder_tpu.inference.vocoder import Vocoder
from vocoder_tpu.models.wavegru import sparse_renderer
from vocoder_tpu.models.wavegru.sparse_renderer import SparseRenderer

MODEL = MODELS["wavegru"]


def params_with(density):
    params = jax.tree.map(np.copy, random_params(MODEL))
    for name in MODEL.pruned_layers:
        kernel = params[name]["kernel"]
        kernel[int(density * len(kernel)) :] = 0
    return params


def run_python(code):
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", code], check=True, cwd=root)


def test_a_batch_gives_exactly_what_each_clip_gives_alone(monkeypatch):
    monkeypatch.setattr(sparse_renderer, "usable_cores", lambda: 6)
    vocoder = Vocoder(MODEL, params_with(0.7))
    assert vocoder._renderer.max_clips == 4
    # The longest goes on into a second window, after the others have ended.
    lengths = (3, vocoder._renderer.window_sizes[-1] + 41, 32, 33, 1)
    mels = [random_mel(frames, seed=frames) for frames in lengths]
    for mel, audio in zip(mels, vocoder.many(mels, seed=4), strict=True):
        np.testing.assert_array_equal(audio, vocoder(mel, seed=4))

    vocoder.warm_up()
    monkeypatch.setattr(jax, "make_jaxpr", None)  # No new length may need another trace.
    for frames in (9, 17, 50, 391):
        vocoder(random_mel(frames))


def test_only_an_accelerator_scans(monkeypatch):
    params = params_with(0.1)
    assert type(choose_renderer(MODEL, params)) is SparseRenderer
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    assert type(choose_renderer(MODEL, params)) is JaxRenderer


@pytest.mark.slow
def test_numba_waits_until_it_is_needed_and_a_second_process_compiles_nothing():
    Vocoder(MODEL, random_params(MODEL))(random_mel(1))
    run_python("""
import sys
from tests.small_models import MODELS, random_mel, random_params
from vocoder_tpu.inference.vocoder import Vocoder

Vocoder(MODELS["hifigan"], {})
assert "numba" not in sys.modules
Vocoder(MODELS["wavegru"], random_params(MODELS["wavegru"]))(random_mel(1))
from vocoder_tpu.kernels.sparse_gru.sampler import de_emphasize, sample
assert all(f.stats.cache_hits and not f.stats.cache_misses for f in (de_emphasize, sample))
""")
