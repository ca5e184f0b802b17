"""Times HiFi-GAN in plain PyTorch, trained on the paper's recipe.

Prints the median seconds as JSON.

    python -m benchmarks.peers.torch_hifigan --batch 4 [--bf16] [--compile MODE] [--device cuda]
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm, weight_norm

from benchmarks.peers.torch_training import Mode, time_step

PERIODS = (2, 3, 5, 7, 11)
SCALE_LAYERS = [  # width, kernel, stride, groups
    (128, 15, 1, 1),
    (128, 41, 2, 4),
    (256, 41, 2, 16),
    (512, 41, 4, 16),
    (1024, 41, 4, 16),
    (1024, 41, 1, 16),
    (1024, 5, 1, 1),
    (1, 3, 1, 1),
]


def conv(inputs: int, outputs: int, kernel: int, dilation: int = 1) -> nn.Module:
    return weight_norm(nn.Conv1d(inputs, outputs, kernel, 1, kernel // 2 * dilation, dilation))


class Block(nn.ModuleList):
    def __init__(self, width: int, kernel: int) -> None:
        super().__init__(
            nn.Sequential(
                nn.LeakyReLU(0.1),
                conv(width, width, kernel, dilation),
                nn.LeakyReLU(0.1),
                conv(width, width, kernel),
            )
            for dilation in (1, 3, 5)
        )

    def forward(self, x: Tensor) -> Tensor:
        for branch in self:
            x = x + branch(x)
        return x


class Fusion(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        first, second, third = self
        return (first(x) + second(x) + third(x)) / 3


def make_generator(width: int) -> nn.Module:
    layers = [conv(80, width, 7)]
    for rate in (8, 8, 2, 2):
        width //= 2
        up = weight_norm(nn.ConvTranspose1d(2 * width, width, 2 * rate, rate, rate // 2))
        layers += [nn.LeakyReLU(0.1), up, Fusion(Block(width, k) for k in (3, 7, 11))]
    return nn.Sequential(*layers, nn.LeakyReLU(), conv(width, 1, 7), nn.Tanh())


class ShallowBlock(nn.ModuleList):
    def __init__(self, width: int, kernel: int, dilations: tuple[int, ...]) -> None:
        super().__init__(conv(width, width, kernel, dilation) for dilation in dilations)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = x + layer(F.leaky_relu(x, 0.1))
        return x


def make_v3_generator(width: int = 256) -> nn.Module:
    layers = [conv(80, width, 7)]
    shapes = ((3, (1, 2)), (5, (2, 6)), (7, (3, 12)))
    for rate in (8, 8, 4):
        width //= 2
        up = weight_norm(nn.ConvTranspose1d(2 * width, width, 2 * rate, rate, rate // 2))
        layers += [nn.LeakyReLU(0.1), up, Fusion(ShallowBlock(width, *shape) for shape in shapes)]
    return nn.Sequential(*layers, nn.LeakyReLU(), conv(width, 1, 7), nn.Tanh())


class Critic(nn.Module):
    """Returns every layer's features; the last are the scores."""

    def __init__(self, view: Callable[[Tensor], Tensor], layers: list[nn.Module]) -> None:
        super().__init__()
        self.view, self.layers = view, nn.ModuleList(layers)

    def forward(self, audio: Tensor) -> list[Tensor]:
        features = [self.view(audio)]
        for layer in self.layers[:-1]:
            features.append(F.leaky_relu(layer(features[-1]), 0.1))
        return [*features[1:], self.layers[-1](features[-1])]


def period_critic(period: int, last_stride: int) -> Critic:
    widths = (1, 32, 128, 512, 1024, 1024, 1)
    shapes = zip(widths, widths[1:], (5, 5, 5, 5, 5, 3), (3, 3, 3, 3, last_stride, 1))
    layers = [weight_norm(nn.Conv2d(i, o, (k, 1), (s, 1), (k // 2, 0))) for i, o, k, s in shapes]
    return Critic(lambda x: F.pad(x, (0, -x.shape[2] % period)).unflatten(2, (-1, period)), layers)


def scale_critic(halvings: int) -> Critic:
    norm = weight_norm if halvings else spectral_norm
    inputs = [1] + [layer[0] for layer in SCALE_LAYERS]
    layers = [
        norm(nn.Conv1d(i, o, k, s, k // 2, groups=g))
        for i, (o, k, s, g) in zip(inputs, SCALE_LAYERS)
    ]
    return Critic(nn.Sequential(*(nn.AvgPool1d(4, 2, 2) for _ in range(halvings))), layers)


def log_mel_of(fft_size: int, hop: int, device: str) -> Callable[[Tensor], Tensor]:
    window = torch.hann_window(fft_size, device=device)
    bands = torch.rand(80, fft_size // 2 + 1, device=device) / 100

    def log_mel(audio: Tensor) -> Tensor:
        padded = F.pad(audio.float(), ((fft_size - hop) // 2,) * 2, "reflect")[:, 0]
        bins = torch.stft(padded, fft_size, hop, window=window, center=False, return_complex=True)
        return (bands @ bins.abs()).clamp(min=1e-5).log()

    return log_mel


def make_train_step(mode: Mode) -> Callable[[], None]:
    generator = make_generator(512)
    critics = nn.ModuleList(period_critic(period, last_stride=3) for period in PERIODS)
    critics.extend(scale_critic(halvings) for halvings in range(3))
    update_critics, update_generator = mode.updater(critics), mode.updater(generator)
    real, log_mel = mode.noise(1, 8192), log_mel_of(1024, 256, mode.device)
    mel, generate = log_mel(real), mode.fast(generator)

    @mode.fast
    def critics_loss(fake: Tensor) -> Tensor:
        scores = [(critic(real)[-1], critic(fake)[-1]) for critic in critics]
        return sum((1 - r).square().mean() + f.square().mean() for r, f in scores)

    @mode.fast
    def adversarial_loss(fake: Tensor) -> Tensor:
        pairs = [(critic(fake), critic(real)) for critic in critics]
        return sum((1 - f[-1]).square().mean() + 2 * sum(map(F.l1_loss, f, r)) for f, r in pairs)

    def step() -> None:
        fake = generate(mel)
        update_critics(critics_loss(fake.detach()))
        with mode.against(critics):
            update_generator(45 * F.l1_loss(log_mel(fake), mel) + adversarial_loss(fake))

    return step


if __name__ == "__main__":
    time_step(make_train_step, __doc__)
