"""Times a generator on whole clips, in PyTorch or in ONNX Runtime on PyTorch's export of it."""

import argparse
import functools
import io
import json
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from benchmarks.peers.timing import median_seconds
from benchmarks.peers.torch_hifigan import make_generator, make_v3_generator
from benchmarks.peers.torch_hift import Hift

MODELS: dict[str, tuple[Callable[[], nn.Module], float]] = {  # With frames a second.
    "v1": (lambda: make_generator(512), 22_050 / 256),
    "v2": (lambda: make_generator(128), 22_050 / 256),
    "v3": (make_v3_generator, 22_050 / 256),
    "hift": (Hift, 50),
}


def folded(model: nn.Module) -> nn.Module:
    for module in list(model.modules()):
        if parametrize.is_parametrized(module):
            parametrize.remove_parametrizations(module, "weight")
    return model.eval().requires_grad_(False)


def in_onnx_runtime(model: nn.Module, bands: int = 80) -> Callable[[Tensor], Any]:
    import onnxruntime

    graph, example, axes = io.BytesIO(), (torch.zeros(1, bands, 8),), {"mel": {2: "frames"}}
    torch.onnx.export(model, example, graph, input_names=["mel"], dynamic_axes=axes, dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.cpu_count()
    session = onnxruntime.InferenceSession(graph.getvalue(), options)
    return lambda mel: session.run(None, {"mel": mel.numpy()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", choices=["torch", "onnx"])
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--seconds", type=float, nargs="+", default=[10])
    args = parser.parse_args()
    make, frame_rate = MODELS[args.model]
    model = folded(make())
    run = model if args.runtime == "torch" else in_onnx_runtime(model)
    mels = [torch.randn(1, 80, round(seconds * frame_rate)) for seconds in args.seconds]
    print(json.dumps({"seconds": [median_seconds(functools.partial(run, mel)) for mel in mels]}))


if __name__ == "__main__":
    main()
