"""Streams whose layers keep their overlap, which only layers of a real size do."""

import dataclasses

import jax
import numpy as np
import pytest

from tests.small_models import HIFIGAN, HIFT, MODELS, random_mel, random_params
from vocoder_tpu.inference import renderer
from vocoder_tpu.inference.vocoder import Vocoder
from vocoder_tpu.models.hift.causal import CausalHift

HIFT_FIELDS = {field.name: getattr(HIFT, field.name) for field in dataclasses.fields(HIFT)}
KEEPING = {name: MODELS[name] for name in ("hifigan", "hift_interpolated", "vocos", "bigvgan")} | {
    "reflecting": HIFIGAN.clone(reflection_padded=True),
    "overhanging": HIFIGAN.clone(zero_padded=True, keeps_overhang=True),
    "causal_hift": CausalHift(**HIFT_FIELDS),
}


@pytest.mark.parametrize("name", KEEPING)
def test_keeping_the_overlap_changes_no_sample(name, monkeypatch):
    given = []

    def fresh(*arguments):  # Traces from other tests were made with the usual threshold.
        return renderer.render_window.__wrapped__(*arguments)

    def program(*arguments, jitted=jax.jit(fresh, static_argnums=0)):  # noqa: B008
        given.append(arguments[-1])
        return jitted(*arguments)

    monkeypatch.setattr("vocoder_tpu.layers.streaming.LEAST_WEIGHTS", 0)
    monkeypatch.setattr(renderer, "window_program", lambda _: program)
    vocoder, mel = Vocoder(KEEPING[name], random_params(KEEPING[name])), random_mel(90)
    vocoder._renderer.window_sizes = (24,)
    # The long chunk ends one run of short ones, and another starts after it.
    chunks = np.split(mel, np.cumsum([1] * 20 + [8, 3, 0, 5, 22, 2, 7, 8, 1]))
    streamed = np.concatenate(list(vocoder.stream(chunks)))
    assert sum(map(bool, given)) > 8
    np.testing.assert_allclose(streamed, vocoder(mel), atol=2e-4 if "hift" in name else 1e-5)
