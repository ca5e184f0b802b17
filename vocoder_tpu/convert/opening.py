"""Opening whatever `MODEL` names."""

from typing import Any

from vocoder_tpu.formats.stored_model import read_stored
from vocoder_tpu.storage.files import PathLike


def open_model(
    name: PathLike, more_items: tuple[str, ...] = ()
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The description, and the folded "model" with those of `more_items` that are stored too."""
    return read_stored(name, more_items)
