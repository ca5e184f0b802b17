"""What the PyTorch train steps share: the ways that a user would speed one up, and its timing."""

import argparse
import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.peers.timing import COMPILE_MODES, step_seconds


@dataclasses.dataclass(frozen=True)
class Mode:
    """Eager steps follow the public trainers. Compiled ones take every shortcut that we know."""

    batch: int
    device: str
    bf16: bool
    compile: str | None

    @staticmethod
    def add_flags(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--batch", type=int, default=4)
        parser.add_argument("--device", default="cpu")
        parser.add_argument("--bf16", action="store_true")
        parser.add_argument("--compile", choices=COMPILE_MODES)

    @classmethod
    def of(cls, flags: argparse.Namespace) -> "Mode":
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high" if flags.device == "cuda" else "highest")
        return cls(flags.batch, flags.device, flags.bf16, flags.compile)

    def fast(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        """A forward pass in this precision, compiled as a whole with its gradient."""
        if self.compile:
            forward = torch.compile(forward, mode=self.compile, dynamic=False)
        return torch.autocast(self.device, torch.bfloat16, self.bf16)(forward)

    def updater(self, network: nn.Module, clip: float = 0) -> Callable[[Tensor], None]:
        """Moves the network to the device. The result takes one AdamW step on a loss."""
        parameters = [each for each in network.to(self.device).parameters() if each.requires_grad]
        optimizer = torch.optim.AdamW(
            parameters, 2e-4, (0.8, 0.99), fused=bool(self.compile) or None
        )

        def update(loss: Tensor) -> None:
            optimizer.zero_grad()
            loss.backward()
            if clip:
                nn.utils.clip_grad_norm_(parameters, clip)
            optimizer.step()

        return update

    def against(self, critics: nn.Module) -> contextlib.AbstractContextManager[None]:
        """Around the generator's update."""
        return frozen(critics) if self.compile else contextlib.nullcontext()

    def noise(self, *shape: int) -> Tensor:
        return 0.1 * torch.randn(self.batch, *shape, device=self.device)

    def report(self, step: Callable[[], None]) -> None:
        def run(count: int) -> None:
            for _ in range(count):
                torch.compiler.cudagraph_mark_step_begin()
                step()
            if self.device == "cuda":
                torch.cuda.synchronize()

        print(json.dumps({"seconds": step_seconds(run, self.batch, self.device == "cpu")}))


@contextlib.contextmanager
def frozen(network: nn.Module) -> Iterator[None]:
    """Saves the generator's update from computing the critics' gradients too."""
    network.requires_grad_(False)
    yield
    network.requires_grad_(True)


def time_step(make_step: Callable[[Mode], Callable[[], None]], description: str) -> None:
    parser = argparse.ArgumentParser(description=description)
    Mode.add_flags(parser)
    mode = Mode.of(parser.parse_args())
    mode.report(make_step(mode))
