"""Times WaveGRU's train step in PyTorch, on `nn.GRU`, which cuDNN runs as one call.

That cell applies its reset gate after the product, where WaveGRU's applies it before. It has as
many weights, and is what a PyTorch user would train. Nothing is pruned.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.peers.torch_training import Mode, time_step

WIDTH, EMBED, CODES = 512, 32, 256
FRAMES, SAMPLES = 67, 830


class Normed(nn.Module):
    """An unpadded convolution and a layer norm, on (batch, positions, channels)."""

    def __init__(self, inputs: int, taps: int, dilation: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, WIDTH, taps, dilation=dilation, bias=False)
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x.mT).mT)


class Conditioner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = Normed(80, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(Normed(WIDTH, 3, 2**i), nn.ReLU(), Normed(WIDTH, 1), nn.ReLU())
            for i in range(5)
        )
        self.stages = nn.ModuleList(Normed(WIDTH, 2 * rate) for rate in (5, 4, 3))

    def forward(self, mel: Tensor) -> Tensor:
        x = self.stem(mel)
        for i, block in enumerate(self.blocks):
            x = x[:, 2**i : -(2**i)] + block(x)
        for rate, stage in zip((5, 4, 3), self.stages):
            x = stage(x.repeat_interleave(rate, dim=1)).relu()
        return x.repeat_interleave(5, dim=1)


def make_train_step(mode: Mode) -> Callable[[], None]:
    conditioner, embedding = Conditioner(), nn.Embedding(CODES, EMBED)
    gru = nn.GRU(EMBED + WIDTH, WIDTH, batch_first=True)
    head = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, CODES))
    update = mode.updater(nn.ModuleList([conditioner, embedding, gru, head]), clip=1)
    mel = mode.noise(FRAMES, 80)
    codes = torch.randint(CODES, (mode.batch, SAMPLES + 1), device=mode.device)

    @mode.fast
    def loss(mel: Tensor) -> Tensor:
        states, _ = gru(torch.cat([embedding(codes[:, :-1]), conditioner(mel)], dim=-1))
        return F.cross_entropy(head(states).flatten(0, 1), codes[:, 1:].flatten())

    return lambda: update(loss(mel))


if __name__ == "__main__":
    time_step(make_train_step, __doc__)
