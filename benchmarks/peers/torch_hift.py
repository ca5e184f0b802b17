"""HiFT at 24 kHz in plain PyTorch, for timing only.

The generator's transforms are convolutions, so that it exports to ONNX.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.peers.torch_hifigan import (
    PERIODS,
    Block,
    Critic,
    Fusion,
    conv,
    log_mel_of,
    period_critic,
    weight_norm,
)
from benchmarks.peers.torch_training import Mode, time_step

RATE, HOP, FFT_SIZE, FFT_HOP = 24_000, 480, 16, 4
STAGES = ((8, 16, 7, 15), (5, 11, 7, 3), (3, 7, 11, 1))  # Rate, taps, source taps, source stride.
RESOLUTIONS = ((1024, 120, 600), (2048, 240, 1200), (512, 50, 240))


class Snake(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(1 + torch.rand(width, 1) / 10)

    def forward(self, x: Tensor) -> Tensor:
        return x + 1 / (self.alpha + 1e-9) * torch.sin(x * self.alpha).square()


def snake_block(width: int, taps: int) -> nn.Module:
    block = Block(width, taps)
    for branch in block:
        branch[0], branch[2] = Snake(width), Snake(width)
    return block


class Hift(nn.Module):
    def __init__(self, width: int = 512) -> None:
        super().__init__()
        f0 = [m for inputs in (80, *[512] * 4) for m in (conv(inputs, 512, 3), nn.ELU())]
        self.f0 = nn.Sequential(*f0, nn.Conv1d(512, 1, 1))
        self.mix = nn.Conv1d(9, 1, 1)
        self.stem = conv(80, width, 7)
        self.ups, self.sources, self.fusions = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for rate, taps, source_taps, stride in STAGES:
            width //= 2
            up = nn.ConvTranspose1d(2 * width, width, taps, rate, (taps - rate) // 2)
            down_taps = 2 * stride if stride > 1 else 1
            down = nn.Conv1d(FFT_SIZE + 2, width, down_taps, stride, stride // 2)
            self.ups.append(weight_norm(up))
            self.sources.append(nn.Sequential(down, snake_block(width, source_taps)))
            self.fusions.append(Fusion(snake_block(width, k) for k in (3, 7, 11)))
        self.head = conv(width, FFT_SIZE + 2, 7)
        basis = torch.fft.rfft(torch.diag(torch.hann_window(FFT_SIZE))).T
        self.basis = nn.Buffer(torch.cat([basis.real, basis.imag])[:, None])
        self.harmonics = nn.Buffer(torch.arange(1.0, 10.0)[:, None])

    def source(self, f0: Tensor) -> Tensor:
        cycles = (f0 * self.harmonics * (HOP / RATE)).cumsum(-1)
        sines = 0.1 * torch.sin(F.interpolate(2 * math.pi * cycles, None, HOP, "linear"))
        voiced = F.interpolate((f0 > 10).float(), None, HOP)
        noise = (0.003 * voiced + (1 - voiced) * 0.1 / 3) * torch.randn_like(sines)
        return torch.tanh(self.mix(sines * voiced + noise))

    def forward(self, mel: Tensor) -> Tensor:
        return self.with_f0(mel)[0]

    def with_f0(self, mel: Tensor) -> tuple[Tensor, Tensor]:
        f0 = self.f0(mel).abs()
        source = F.pad(self.source(f0.detach()), (FFT_SIZE // 2, FFT_SIZE // 2), "reflect")
        spectra = F.conv1d(source, self.basis, stride=FFT_HOP)
        x = self.stem(mel)
        for up, branch, fusion in zip(self.ups, self.sources, self.fusions):
            x = up(F.leaky_relu(x, 0.1))
            if up is self.ups[-1]:
                x = F.pad(x, (1, 0), "reflect")
            x = fusion(x + branch(spectra))
        log_magnitude, angle = self.head(F.leaky_relu(x)).split(FFT_SIZE // 2 + 1, 1)
        magnitude, phase = log_magnitude.exp().clamp(max=100), angle.sin()
        spectrum = torch.cat([magnitude * phase.cos(), magnitude * phase.sin()], 1)
        audio = F.conv_transpose1d(spectrum, self.basis / 12, None, FFT_HOP, FFT_SIZE // 2)
        return audio.clamp(-0.99, 0.99), f0


def spectrogram(audio: Tensor, fft_size: int, hop: int, taps: int) -> Tensor:
    window = torch.hann_window(taps, device=audio.device)
    bins = torch.stft(audio[:, 0].float(), fft_size, hop, taps, window, return_complex=True)
    return bins.abs().mT[:, None]


def spectrogram_critic() -> Critic:
    shapes = zip((1, *[32] * 5), (*[32] * 5, 1), (9, 9, 9, 9, 3, 3), (1, 2, 2, 2, 1, 1))
    layers = [weight_norm(nn.Conv2d(i, o, (3, k), (1, s), (1, k // 2))) for i, o, k, s in shapes]
    return Critic(nn.Identity(), layers)


def relativistic(favoured: Tensor, other: Tensor) -> Tensor:
    """With a mask in place of an index, so that it compiles."""
    gap = (favoured - other).float()
    below = (gap - gap.median()).clamp(max=0)
    return (below.square().sum() / (below < 0).sum().clamp(min=1)).clamp(max=0.04)


def make_train_step(mode: Mode) -> Callable[[], None]:
    generator = Hift()
    critics = nn.ModuleList(period_critic(period, last_stride=1) for period in PERIODS)
    critics.extend(spectrogram_critic() for _ in RESOLUTIONS)
    update_critics, update_generator = (mode.updater(each, clip=5) for each in (critics, generator))
    real, log_mel = mode.noise(1, 51 * HOP), log_mel_of(1920, HOP, mode.device)
    mel, true_f0, generate = log_mel(real), 150 + mode.noise(1, 51), mode.fast(generator.with_f0)

    def views(audio: Tensor) -> list[Tensor]:
        """Outside the compiled part, as its compiler has no complex numbers."""
        return [audio] * len(PERIODS) + [spectrogram(audio, *sizes) for sizes in RESOLUTIONS]

    @mode.fast
    def critics_loss(reals: list[Tensor], fakes: list[Tensor]) -> Tensor:
        scores = [(critic(r)[-1], critic(f)[-1]) for critic, r, f in zip(critics, reals, fakes)]
        return sum(
            (1 - r).square().mean() + f.square().mean() + relativistic(r, f) for r, f in scores
        )

    @mode.fast
    def adversarial_loss(reals: list[Tensor], fakes: list[Tensor]) -> Tensor:
        pairs = [(critic(r), critic(f)) for critic, r, f in zip(critics, reals, fakes)]
        return sum(
            (1 - f[-1]).square().mean() + relativistic(f[-1], r[-1]) + 4 * sum(map(F.l1_loss, f, r))
            for r, f in pairs
        )

    def step() -> None:
        (fake, f0), reals = generate(mel), views(real)
        fakes = views(fake)
        update_critics(critics_loss(reals, [each.detach() for each in fakes]))
        with mode.against(critics):
            loss = 45 * F.l1_loss(log_mel(fake), mel) + F.l1_loss(f0.float(), true_f0)
            update_generator(loss + adversarial_loss(reals, fakes))

    return step


if __name__ == "__main__":
    time_step(make_train_step, __doc__)
