import dataclasses

import jax
import numpy as np
import pytest

from tests import recorded
from vocoder_tpu.audio.mel import MelSpec, log_mel, log_mel_in_pieces
from vocoder_tpu.audio.mel_formats import DEFINITIONS
from vocoder_tpu.base.errors import Refusal

SPECS = {"hifigan": MelSpec(), "hift_24k": recorded.MEL_24K, "wavegru": recorded.MEL_WAVEGRU}


@pytest.mark.parametrize("name", SPECS)
@pytest.mark.parametrize("transform", [log_mel, jax.jit(log_mel, static_argnums=1)])
def test_matches_each_front_end(name, transform):
    expected = recorded.arrays("mel")
    recorded.assert_close(transform(expected["audio"], SPECS[name]), expected[name])


@pytest.mark.parametrize("seed", range(20))
def test_pieces_equal_the_whole_in_any_geometry(seed):
    rng = np.random.default_rng(seed)
    hop, window, fft_size = map(int, np.sort(rng.integers(20, 600, 3)))
    spec = MelSpec(16000, fft_size, window, hop, bands=8, centered=bool(seed % 2))
    audio = rng.normal(size=rng.integers(hop, 9000)).astype("f")
    whole = log_mel(audio, spec)
    assert len(whole) == len(audio) // hop + spec.centered
    np.testing.assert_allclose(log_mel_in_pieces(audio, spec, 3), whole, atol=1e-5)


def test_full_scale_audio_stays_under_the_ceiling():
    spec, time = MelSpec(), np.arange(4096) / 22050
    squares = np.sign(np.sin(2 * np.pi * np.geomspace(20, 8000, 50)[:, None] * time)).astype("f")
    assert spec.ceiling - 1 < log_mel(squares, spec).max() < spec.ceiling


TORCHAUDIO_POWER = MelSpec(
    max_hz=11025, centered=True, scale="htk", equal_area=False, power=2, floor=1e-10, epsilon=0
)
OTHERS = {"torchaudio_power": TORCHAUDIO_POWER} | DEFINITIONS
del OTHERS["hifigan"]  # It is among SPECS.


@pytest.mark.parametrize("name", OTHERS)
@pytest.mark.parametrize("transform", [log_mel, jax.jit(log_mel, static_argnums=1)])
def test_named_definitions_match_their_own_code(name, transform):
    expected = recorded.arrays("mel_definitions")
    recorded.assert_close(transform(expected["audio"], OTHERS[name]), expected[name], 3e-4)


@pytest.mark.parametrize("xp", [np, jax.numpy])
def test_statistics_and_the_logs_base_are_undone(xp):
    audio, rng = recorded.arrays("mel_definitions")["audio"], np.random.default_rng(0)
    mean, std = rng.normal(-2, 1, 80), rng.uniform(0.5, 2, 80)
    spec = MelSpec(log_base=10, mean=tuple(mean), std=tuple(std))
    natural, mel = log_mel(audio, MelSpec()), log_mel(xp.asarray(audio), spec)
    np.testing.assert_allclose(mel, (natural / np.log(10) - mean) / std, atol=2e-3)
    np.testing.assert_allclose(spec.to_log_magnitude(mel), natural, atol=2e-3)
    assert spec.silence == pytest.approx(float(mel.min()), abs=1e-4)
    assert spec.full_band() == MelSpec(max_hz=11025)


@pytest.mark.parametrize("name", OTHERS)
def test_every_definition_has_a_gradient_in_silence(name):
    spec = dataclasses.replace(OTHERS[name], floor=1e-30)
    assert np.isfinite(jax.grad(lambda x: log_mel(x, spec).sum())(np.zeros(1024, "f"))).all()


@pytest.mark.parametrize(
    "field",
    [{"scale": "bark"}, {"pad_mode": "edge"}, {"mean": (1, 2)}, {"std": (0,)}, {"log_base": 1}],
)
def test_a_bad_field_is_named(field):
    with pytest.raises(Refusal, match=f"mel.{next(iter(field))}"):
        MelSpec(**field)
