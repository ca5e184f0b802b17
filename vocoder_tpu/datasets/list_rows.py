"""The rows of a file list, as speech toolkits and spreadsheets write them."""

import json
import re
from collections.abc import Callable, Iterator

from etils import epath

from vocoder_tpu.base.errors import Refusal, require
from vocoder_tpu.datasets.folder import is_audio
from vocoder_tpu.storage.files import read_bytes

# What manifests and headers call the recording, from the surest to the vaguest.
KEYS = (
    *("audio_filepath", "audio_path", "audio_file", "wav_path", "wav_filename", "wav", "audio"),
    *("path", "filepath", "file_path", "file_name", "filename", "file", "id"),
)
SEPARATORS = "|\t;,"
MOST_TITLES = 6  # Rows among which a header is looked for.
FORMS = "Each row must hold a path or start with an ID, as in PATH, ID|text, ID PATH or JSON."


def read_rows(path: epath.Path, exists: Callable[[str], object]) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number, and the texts in it that may name its recording, likeliest first."""
    content = read_bytes(path)
    # Only names matter here, so a transcript in another encoding does no harm.
    text = content.decode(json.detect_encoding(content), "surrogateescape")
    require("\0" not in text, f"{path} is neither audio nor a list of recordings. {FORMS}")
    lines = enumerate(map(str.strip, re.split(r"\r\n?|\n", text)), 1)
    rows = [(n, line) for n, line in lines if line.strip(SEPARATORS + '" ') and line[0] != "#"]
    header_rows, column, separators = read_header([line for _, line in rows[:MOST_TITLES]], exists)
    for number, line in rows[header_rows:]:
        place = f"{path}, line {number}"
        if line.startswith("{"):
            yield number, [path_in_json(line, place)]
        else:
            require(
                not re.fullmatch(r"\S+\s+\S+\s.* \|", line) or line.count("|") > 1,
                f"{place} is a command, and none is run. Give the path of the recording itself.",
            )
            yield number, readings(line, column, separators)


def read_header(lines: list[str], exists: Callable[[str], object]) -> tuple[int, int, str]:
    """How many rows lead up to the recordings, the column that names them, and the separators."""
    for count, line in enumerate(lines, 1):
        names = fields_of(line.lower(), SEPARATORS)
        if line.startswith("{") or any(is_audio(t) or exists(t) for t in readings(line)):
            break
        if keys := [key for key in KEYS if key in names]:
            own = [separator for separator in SEPARATORS if separator in line]
            return count, names.index(keys[0]), "".join(own[:1]) + SEPARATORS
    return 0, 0, SEPARATORS


def fields_of(line: str, separators: str) -> list[str]:
    """Split at the first of them that it has. Quotes seldom pair up, so they join no fields."""
    separator = next((each for each in separators if each in line), "|")
    return [field.strip().strip('"').strip() for field in line.split(separator)]


def readings(line: str, column: int = 0, separators: str = SEPARATORS) -> list[str]:
    """A path may hold a comma or a space, so only the disk can tell where it ends."""
    fields = fields_of(line, separators)
    own = fields[column:][:1]
    # Any other path in the row, such as a speaker's reference clip, must never stand in for it.
    path = next(filter(is_audio, [*own, *fields]), "")
    quoted, after_id = re.findall('"([^"]+)"', line), line.split(maxsplit=1)[1:]
    paths = [
        text
        for text in filter(is_audio, [path, *quoted, line, *after_id])
        if text.endswith(path) or path.endswith(text)
    ]
    return list(dict.fromkeys(paths)) or own or fields[:1]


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
