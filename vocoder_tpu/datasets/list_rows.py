"""The rows of a file list, as speech toolkits and spreadsheets write them."""

import json
import re
from collections.abc import Iterator

from etils import epath

from vocoder_tpu.base.errors import Refusal, require
from vocoder_tpu.datasets.folder import is_audio

# What manifests and headers call the recording, from the surest to the vaguest.
KEYS = (
    *("audio_filepath", "audio_path", "audio_file", "wav_path", "wav_filename", "wav", "audio"),
    *("path", "filepath", "file_path", "file_name", "filename", "file", "id"),
)
SEPARATORS = "|\t;,"
FORMS = "Each row must hold a recording's path or ID, as in PATH, ID|text, ID PATH or JSON."


def read_rows(path: epath.Path) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number, and the texts in it that may name its recording, likeliest first."""
    content = path.read_bytes()
    # Only names matter here, so a transcript in another encoding does no harm.
    text = content.decode(json.detect_encoding(content), "surrogateescape")
    require("\0" not in text, f"{path} is neither audio nor a list of recordings. {FORMS}")
    lines = enumerate(map(str.strip, re.split(r"\r\n?|\n", text)), 1)
    rows = ((number, line) for number, line in lines if line.strip(SEPARATORS + '" '))
    column = None
    for count, (number, line) in enumerate(rows):
        place = f"{path}, line {number}"
        if line.startswith("{"):
            yield number, [path_in_json(line, place)]
        elif count == 0 and (named := [key for key in KEYS if key in fields_of(line.lower())]):
            column = fields_of(line.lower()).index(named[0])
        elif not line.startswith("#"):
            require(
                not re.fullmatch(r"\S+\s+\S+\s.* \|", line),
                f"{place} is a command, and none is run. Give the path of the recording itself.",
            )
            yield number, readings(line, column)


def fields_of(line: str, separator: str | None = None) -> list[str]:
    """A transcript's quotes seldom pair up, so they never join fields."""
    separator = separator or next((each for each in SEPARATORS if each in line), "|")
    return [field.strip().strip('"').strip() for field in line.split(separator)]


def readings(line: str, column: int | None) -> list[str]:
    """A path may hold a comma or a space, so only the disk can tell where it ends."""
    fields = fields_of(line)
    whole = [*re.findall('"([^"]+)"', line), line]
    after_id = line.split(maxsplit=1)[1:]
    paths = [text for text in [*fields, *whole, *after_id] if is_audio(text)]
    return list(dict.fromkeys(paths)) or fields[column or 0 :][:1] or fields[:1]


def path_in_json(line: str, place: str) -> str:
    try:
        row = json.loads(line)
    except ValueError as error:
        raise Refusal(f"{place} is not JSON ({error}). Write one whole object a line.") from None
    for key in KEYS:
        value = row[key].get("path") if isinstance(row.get(key), dict) else row.get(key)
        if isinstance(value, str):
            require(
                not row.get("offset"),
                f"{place} has an offset, but recordings are used whole. Cut the segments into "
                "files, or list each recording with no offset.",
            )
            return value
    raise Refusal(f'{place} names no recording. Give its path as "{KEYS[0]}".')
