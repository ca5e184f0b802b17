"""Reading the tensors of a checkpoint file. No code from the file runs."""

import io
import re
from collections.abc import Iterator, Mapping
from typing import Any

from etils import epath

from vocoder_tpu.base.errors import Refusal, import_extra
from vocoder_tpu.convert.tensors import StateDict


def read_tensors(path: epath.Path) -> StateDict:
    """In float32. The keys of nested dicts are joined with dots."""
    torch = import_extra("torch", "torch")
    content = io.BytesIO(path.read_bytes())
    try:
        saved = torch.load(content, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # A damaged pickle can raise almost anything.
        if code := re.search(r"GLOBAL (\S+)", str(error)):
            raise Refusal(
                f"{path} holds code ({code[1]}) as well as weights, and none was run. Get a "
                "checkpoint that holds only the generator's state_dict()."
            ) from None
        raise Refusal(
            f"{path} is cut short, unreadable or not a PyTorch checkpoint of plain weights "
            f"({type(error).__name__}). Download or copy it again."
        ) from None
    return {key: x.detach().float().numpy() for key, x in leaves(saved) if torch.is_tensor(x)}


def leaves(saved: Any, *path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(saved, Mapping):
        for name, value in saved.items():
            yield from leaves(value, *path, str(name))
    else:
        yield ".".join(path), saved
