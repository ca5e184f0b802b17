"""SpeechBrain's HiFi-GAN: a generator.ckpt, with a hyperparams.yaml."""

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.audio.mel_formats import CENTERED
from vocoder_tpu.convert.config_files import TAG, Config, read_sizes
from vocoder_tpu.convert.family import FAMILIES, Checkpoint, require_supported
from vocoder_tpu.convert.tensors import ParamPath, Tensor
from vocoder_tpu.convert.trunk import COQUI_SIZES, TrunkFamily, read_blocks, with_overhang, within
from vocoder_tpu.models.hifigan import HifiGan

MEL_SIZES = {
    "sample_rate": "sample_rate",
    "fft_size": "n_fft",
    "window_length": "win_length",
    "hop_length": "hop_length",
    "bands": "n_mels",
}
FRONT_ENDS = ("HifiGAN.mel_spectrogram", "HifiGAN.mel_spectogram")  # It has had both spellings.


@FAMILIES.register("speechbrain")
class SpeechBrainHifiGan(TrunkFamily):
    title = "HiFi-GAN (SpeechBrain)"
    anchor = "conv_pre.conv.weight"
    config_name = "hyperparams.yaml"

    def recognises(self, checkpoint: Checkpoint) -> bool:
        return "ups.0.conv.bias" in checkpoint.tensors

    def read_config(self, config: Config, checkpoint: Checkpoint) -> HifiGan:
        """A training run's file has the front end. That of a published model may not."""
        entries = (entry for entry in config.values() if isinstance(entry, dict))
        front_end = next((e for e in entries if e.get(TAG, "").endswith(FRONT_ENDS)), None)
        spec = (
            read_mel(front_end)
            if front_end
            else checkpoint.given_mel("speechbrain", "speechbrain_16k")
        )
        arguments = config["generator"]
        sizes = read_blocks(read_sizes(arguments, COQUI_SIZES), arguments["resblock_type"])
        return with_overhang(HifiGan(mel_spec=spec, **sizes, reflection_padded=True))

    def tensor(self, path: ParamPath, model: HifiGan) -> Tensor:
        return within("conv", super().tensor(path, model))


def read_mel(arguments: Config) -> MelSpec:
    require_supported(not arguments["normalized"], "its mel has a normalized STFT")
    require_supported(arguments["compression"], "its mel is not a log")
    sizes = read_sizes(arguments, MEL_SIZES)
    return MelSpec(
        **sizes,
        **CENTERED,
        min_hz=float(arguments["f_min"]),
        max_hz=float(arguments["f_max"] or sizes["sample_rate"] // 2),
        scale=arguments["mel_scale"],
        equal_area=arguments["norm"] == "slaney",
        power=float(arguments["power"]),
    )
