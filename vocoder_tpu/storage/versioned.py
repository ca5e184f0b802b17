"""JSON files that state the version of their format."""

import json
from typing import Any

from vocoder_tpu.base.errors import Refusal, require
from vocoder_tpu.storage.files import PathLike, absolute, read_bytes, write_whole


def write_json(path: PathLike, content: dict[str, Any], version: int) -> None:
    write_whole(path, json.dumps({"version": version} | content, indent=1).encode() + b"\n")


def read_json(path: PathLike, version: int) -> dict[str, Any]:
    """Reads what `write_json` wrote, in format `version`."""
    try:
        content = json.loads(read_bytes(absolute(path)))
        found = content.pop("version")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Refusal(f"{path} is damaged ({error}). Restore it from a copy.") from None
    require(
        found == version,
        f"{path} has format version {found}, and this release reads {version}. Upgrade it.",
    )
    return content
