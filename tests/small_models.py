"""Models that compile in a moment, with weights large enough for every layer to matter."""

import dataclasses
import functools

import jax
import numpy as np

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.layers.norms import fold_weight_norm
from vocoder_tpu.models.bigvgan import BigVgan
from vocoder_tpu.models.hifigan import HifiGan
from vocoder_tpu.models.hift import Hift
from vocoder_tpu.models.source_filter import SourceFilter
from vocoder_tpu.models.vocos import Vocos
from vocoder_tpu.models.wavegru import WaveGru

MEL = MelSpec(
    sample_rate=8000, fft_size=128, window_length=128, hop_length=40, bands=12, max_hz=4000
)
TRUNK = {"mel_spec": MEL, "width": 16, "block_kernels": (3,), "block_dilations": ((1, 3),)}
HIFIGAN = HifiGan(**TRUNK, upsample_rates=(8, 5), upsample_kernels=(16, 10), mel_mean=-4, mel_std=2)
HIFT = Hift(
    **TRUNK,
    upsample_rates=(5, 2),
    upsample_kernels=(11, 4),
    source_kernels=(3, 5),
    source_dilations=(2,),
    f0_width=8,
    f0_scale=200.0,
    source_scale=2.0,
    mel_mean=-4,
    mel_std=2,
)
VOCOS = Vocos(MEL, width=16, hidden_width=24, depth=2, mel_mean=-4, mel_std=2)
BIGVGAN = BigVgan(
    **TRUNK | {"block_dilations": ((3,),)},
    upsample_rates=(8, 5),
    upsample_kernels=(16, 11),
    snake_log_scale=False,
    activation="snake",
    mel_mean=-4,
    mel_std=2,
)
MODELS = {
    "hifigan": HIFIGAN,
    "hifigan_padded": HIFIGAN.clone(zero_padded=True),
    "hift": HIFT,
    "hift_interpolated": HIFT.clone(interpolated_phase=True),
    "wavegru": WaveGru(mel_spec=MEL, rnn_dim=16, dilations=(1, 2), upsample_rates=(4, 2, 5)),
    "vocos": VOCOS,
    "bigvgan": BIGVGAN,
}
SOURCE_FILTER = SourceFilter(
    dataclasses.replace(MEL, fft_size=160, window_length=160),
    width=8,
    block_kernels=(3,),
    projections=3,
    training_projections=1,
)
QUIETER = ("head", "restoration", "time_head", "band_head", "curve_head", "project", "postfilter")


@functools.cache
def random_params(model, seed=0):
    """Folded."""
    rng = np.random.default_rng(seed)

    def draw(path, leaf):
        name = path[-1].key
        if name in ("alpha", "scale"):
            return rng.uniform(0.75, 1.25, leaf.shape).astype("f")
        scale = {"bias": 0.05, "embedding": 1}.get(name) or np.prod(leaf.shape[:-1]) ** -0.5
        quieter = 0.3 if path[0].key in QUIETER else 1
        return (quieter * scale * rng.normal(size=leaf.shape)).astype("f")

    shapes = jax.eval_shape(lambda: fold_weight_norm(model.initial_params(jax.random.key(0))))
    return jax.tree.map_with_path(draw, shapes)


def random_mel(frames, bands=MEL.bands, seed=0):
    return np.random.default_rng(seed).normal(-4, 2, (frames, bands)).clip(-11, 1).astype("f")
