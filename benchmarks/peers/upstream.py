"""Times Vocos and BigVGAN as their authors wrote them, from clones that you have made.

    git clone https://github.com/gemelo-ai/vocos FOLDER/vocos
    git clone https://github.com/NVIDIA/BigVGAN FOLDER/BigVGAN

The networks and losses are theirs. The steps here call them in the order that their trainers do.
"""

import argparse
import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.peers.synthesis import in_onnx_runtime
from benchmarks.peers.timing import median_seconds
from benchmarks.peers.torch_training import Mode, frozen

BIGVGAN_CONFIGS = {
    "bigvgan:base_24k": "bigvgan_base_24khz_100band.json",
    "bigvgan:v2_24k": "bigvgan_v2_24khz_100band_256x.json",
}
BANDS, FRAME_RATE = 100, 24_000 / 256


def vocos_generator(folder: Path) -> nn.Sequential:
    sys.path.insert(0, str(folder / "vocos"))
    from vocos.heads import ISTFTHead
    from vocos.models import VocosBackbone

    return nn.Sequential(VocosBackbone(BANDS, 512, 1536, 8), ISTFTHead(512, 1024, 256, "center"))


def vocos_step(generator: Any, real: Tensor, mode: Mode) -> Callable[[], None]:
    from vocos import discriminators, feature_extractors, loss

    critics = nn.ModuleList(
        [discriminators.MultiPeriodDiscriminator(), discriminators.MultiResolutionDiscriminator()]
    )
    weights, mel_loss = (1 / 5, 0.1 / 3), loss.MelSpecReconstructionLoss().to(mode.device)
    mel = feature_extractors.MelSpectrogramFeatures().to(mode.device)(real)
    update_critics, update_generator = mode.updater(critics), mode.updater(generator)
    generator[1].out.register_forward_hook(lambda *call: call[-1].float())  # For complex numbers.
    generate, of_critics = mode.fast(generator), loss.DiscriminatorLoss()
    of_generator, matching = loss.GeneratorLoss(), loss.FeatureMatchingLoss()

    @mode.fast
    def critics_loss(fake: Tensor) -> Tensor:
        terms = [of_critics(*critic(real, fake)[:2])[0] for critic in critics]
        return sum(weight * term for weight, term in zip(weights, terms))

    @mode.fast
    def adversarial_loss(fake: Tensor) -> Tensor:
        outputs = [critic(real, fake) for critic in critics]
        terms = [of_generator(scores)[0] + matching(*features) for _, scores, *features in outputs]
        return sum(weight * term for weight, term in zip(weights, terms))

    def step() -> None:
        with torch.no_grad():
            fake = generate(mel)
        update_critics(critics_loss(fake))
        with frozen(critics):  # As Lightning does.
            fake = generate(mel)
            update_generator(45 * mel_loss(fake, real) + adversarial_loss(fake))

    return step


def bigvgan_generator(folder: Path, name: str) -> Any:
    sys.path.insert(0, str(folder / "BigVGAN"))
    import bigvgan

    config = folder / "BigVGAN/configs" / BIGVGAN_CONFIGS[name]
    return bigvgan.BigVGAN(bigvgan.load_hparams_from_json(config))


def bigvgan_step(generator: Any, real: Tensor, mode: Mode) -> Callable[[], None]:
    import discriminators
    import loss
    import meldataset

    h, mel = generator.h, meldataset.get_mel_spectrogram(real, generator.h)
    version_2 = h.get("use_cqtd_instead_of_mrd")
    second = "MultiScaleSubbandCQTDiscriminator" if version_2 else "MultiResolutionDiscriminator"
    critics = nn.ModuleList(
        [discriminators.MultiPeriodDiscriminator(h), getattr(discriminators, second)(h)]
    )
    update_critics, update_generator = (mode.updater(each, 1000) for each in (critics, generator))
    real, multiscale = real[:, None], loss.MultiScaleMelSpectrogramLoss(h.sampling_rate)
    generate = mode.fast(generator)

    @mode.fast
    def critics_loss(fake: Tensor) -> Tensor:
        return sum(loss.discriminator_loss(*critic(real, fake)[:2])[0] for critic in critics)

    @mode.fast
    def adversarial_loss(fake: Tensor) -> Tensor:
        outputs = [critic(real, fake) for critic in critics]
        return sum(
            loss.generator_loss(scores)[0] + loss.feature_loss(*features)
            for _, scores, *features in outputs
        )

    def step() -> None:
        fake = generate(mel).float()
        update_critics(critics_loss(fake.detach()))
        if version_2:
            total = 15 * multiscale(real, fake)
        else:
            total = 45 * (meldataset.get_mel_spectrogram(fake[:, 0], h) - mel).abs().mean()
        with mode.against(critics):
            update_generator(total + adversarial_loss(fake))

    return step


def vocos_in_onnx_runtime(generator: nn.Sequential) -> Callable[[Tensor], object]:
    """PyTorch cannot export its inverse STFT, so that stays outside, as in sherpa-onnx."""
    backbone, head = generator
    network = in_onnx_runtime(nn.Sequential(backbone, head.out), BANDS)

    def run(mel: Tensor) -> Tensor:
        log_magnitude, phase = torch.from_numpy(network(mel)[0]).mT.chunk(2, dim=1)
        magnitude = log_magnitude.exp().clip(max=100)
        return head.istft(torch.complex(magnitude * phase.cos(), magnitude * phase.sin()))

    return run


def bigvgan_in_onnx_runtime(generator: nn.Module) -> Callable[[Tensor], object]:
    """PyTorch cannot export a kernel that is shaped at run time, so the filters become layers."""
    for module in [each for each in generator.modules() if hasattr(each, "upsample")]:
        parts: Any = module
        channels, taps = len(parts.act.alpha), parts.upsample.filter
        up = nn.ConvTranspose1d(channels, channels, 12, 2, 15, groups=channels, bias=False)
        down = nn.Conv1d(channels, channels, 12, 2, groups=channels, bias=False)
        up.weight.data[:], down.weight.data[:] = 2 * taps, taps
        module.upsample = nn.Sequential(nn.ReplicationPad1d(5), up)
        module.downsample = nn.Sequential(nn.ReplicationPad1d((5, 6)), down)
    return in_onnx_runtime(generator, BANDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["train", "torch", "onnx"])
    parser.add_argument("model", choices=["vocos", *BIGVGAN_CONFIGS])
    parser.add_argument("--upstream", type=Path, required=True, help="the folder of the clones")
    Mode.add_flags(parser)
    parser.add_argument("--segment", type=int, default=8192)
    parser.add_argument("--seconds", type=float, nargs="+", default=[10])
    args = parser.parse_args()
    is_vocos = args.model == "vocos"
    generator = (
        vocos_generator(args.upstream) if is_vocos else bigvgan_generator(args.upstream, args.model)
    )
    if args.job == "train":
        mode, make_step = Mode.of(args), vocos_step if is_vocos else bigvgan_step
        mode.report(make_step(generator, mode.noise(args.segment), mode))
        return
    if not is_vocos:
        generator.remove_weight_norm()
    run = generator.eval().requires_grad_(False)
    if args.job == "onnx":
        run = (vocos_in_onnx_runtime if is_vocos else bigvgan_in_onnx_runtime)(generator)
    mels = [torch.randn(1, BANDS, round(seconds * FRAME_RATE)) for seconds in args.seconds]
    print(json.dumps({"seconds": [median_seconds(functools.partial(run, mel)) for mel in mels]}))


if __name__ == "__main__":
    main()
