"""Architectures that people bring and this release lacks, so that a refusal can name them."""

from collections.abc import Iterable

# A layer that only that architecture has. The first match names it.
MARKS = {
    "flow.flows.0": "VITS, whose decoder takes latents and not mels",
    "noise_res.0": "HiFTNet or StyleTTS 2, whose source differs from CosyVoice's HiFT",
    "noise_convs.0": "NSF-HiFiGAN",
    "WN.0": "WaveGlow",
    "cond_layer": "a HiFi-GAN that takes a speaker embedding",
    "unit_embedding": "a HiFi-GAN that takes discrete units",
    "h_zrh_fc": "wavegru-vocoder's later WaveGRU, which has another GRU cell",
    "last_conv_layers.1": "Parallel WaveGAN",
    "melgan.1": "MelGAN",
}


def lacking_architecture(keys: Iterable[str]) -> str | None:
    every_key = "".join(f".{key}." for key in keys)
    return next((name for mark, name in MARKS.items() if f".{mark}." in every_key), None)
