"""Finding the recordings that a file list names."""

import functools
import itertools
import os
import unicodedata
from collections.abc import Iterable, Iterator

from etils import epath

from vocoder_tpu.base.errors import name_some, require
from vocoder_tpu.datasets.folder import (
    AUDIO_SUFFIXES,
    SUFFIXES,
    AudioFiles,
    AudioFolder,
    FoundFile,
    find_files,
    is_audio,
    stamp_on_disk,
    suffix_of,
)
from vocoder_tpu.datasets.list_rows import FORMS, read_rows
from vocoder_tpu.storage.files import PathLike, absolute, is_remote, list_bucket

MOST_NAMED = 10


def open_files(data: PathLike) -> AudioFiles:
    """A folder, a file list or one recording."""
    path = absolute(data)
    if path.is_dir():
        return AudioFolder(data)
    require(path.exists(), f"{data} is not a folder or a file. Check its name.")
    # The list may be a link, as DVC and Kaldi make, and its rows start from where it seems to be.
    path = absolute(epath.Path(data).parent) / epath.Path(data).name
    finder = Finder(path.parent)
    paths = {os.fspath(path)} if is_audio(path.name) else listed_paths(path, finder)
    return AudioFiles(os.fspath(path), finder.with_arrays(paths))


def listed_paths(path: epath.Path, finder: "Finder") -> set[str]:
    paths, missing = set(), []
    for number, texts in read_rows(path, finder.find):
        found = next(filter(None, map(finder.find, texts)), [])
        require(
            len(found) < 2,
            f"{path}, line {number}: {texts[0]} could be any of {name_some(found, 3)}. Write its "
            "whole path.",
        )
        paths.update(found)
        missing += [] if found else [f"line {number} ({texts[0][:200]})"]
        if len(missing) == MOST_NAMED:
            break
    require(
        not missing,
        f"{path} names recordings that were not found: {name_some(missing)}. A path starts from "
        "the list's folder, the one above it or the working folder, and an ID is the stem of a "
        f"file under the list's folder. {FORMS}",
    )
    require(paths, f"{path} lists no recordings. {FORMS}")
    return paths


class Finder:
    """Lists each folder once, as a bucket would take a request for each file."""

    def __init__(self, home: epath.Path) -> None:
        self._home = home
        is_bucket = is_remote(home) and str(home).rstrip("/").count("/") == 2
        starts = [home, home if is_bucket else home.parent, absolute(".")]
        self._starts = list(dict.fromkeys(map(os.fspath, starts)))
        self._listing = functools.cache(list_folder)

    def find(self, text: str) -> list[str]:
        """The different files that a path or an ID can mean."""
        for spelling in spellings(text):
            if is_audio(spelling) and (found := self._by_path(os.path.expanduser(spelling))):
                return found
        if is_audio(text) and "/" in text:
            return []
        return next(filter(None, map(self._by_id.get, spellings(text))), [])

    def _by_path(self, text: str) -> list[str]:
        paths = [text] if is_remote(text) else [joined(start, text) for start in self._starts]
        found = [p for p in paths if os.path.basename(p) in self._listing(os.path.dirname(p))]
        return list({real_path(path): path for path in reversed(found)}.values())

    @functools.cached_property
    def _by_id(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for file in find_files(self._home, AUDIO_SUFFIXES):
            for key in {file.path.name, file.path.stem, os.path.splitext(file.name)[0]}:
                paths.setdefault(key, []).append(os.fspath(file.path))
        return paths

    def with_arrays(self, paths: set[str]) -> list[FoundFile]:
        """Those recordings and the arrays of their stems, named from the folder that holds all."""
        paths = set({real_path(path): path for path in sorted(paths, reverse=True)}.values())
        folders = {os.path.dirname(path) for path in paths}
        root = common_folder(folders)
        stems = {os.path.splitext(path)[0] for path in paths}
        found = []
        for folder in folders:
            place = absolute(folder) if is_remote(folder) else epath.Path(folder)
            for name, stamp in self._listing(folder).items():
                path, stem = f"{folder}/{name}", os.path.splitext(name)[0]
                beside = {f"{folder}/{stem}", f"{folder}/{stem.partition('.')[0]}"} & stems
                if path in paths or (beside and not is_audio(name)):
                    within = path.removeprefix(root).lstrip("/")
                    found.append(FoundFile(within, place / name, stamp or stamp_on_disk(path)))
        return sorted(found, key=lambda file: file.name)


def spellings(text: str) -> Iterator[str]:
    """As it is; with Windows' slashes turned; and with accents composed or, as on macOS, not."""
    turned = text.replace("\\", "/")
    forms = [text, turned, *(unicodedata.normalize(form, turned) for form in ("NFC", "NFD"))]
    return (os.fsdecode(form.encode(errors="surrogateescape")) for form in dict.fromkeys(forms))


def list_folder(folder: str) -> dict[str, str]:
    """Its own files. On a disk their stamps are left empty, as few of them may be wanted."""
    if is_remote(folder):
        stamps = dict(list_bucket(absolute(folder), deep=False))
    else:
        stamps = dict.fromkeys(os.listdir(folder) if os.path.isdir(folder) else [], "")
    return {name: stamp for name, stamp in stamps.items() if suffix_of(name) in SUFFIXES}


def common_folder(folders: Iterable[str]) -> str:
    """`os.path.commonpath` would lose a slash of gs://."""
    levels = zip(*(folder.split("/") for folder in folders))
    shared = itertools.takewhile(lambda names: len(set(names)) == 1, levels)
    return "/".join(names[0] for names in shared)


def joined(start: str, path: str) -> str:
    scheme, mark, rest = os.path.join(start, path).rpartition("://")
    return scheme + mark + os.path.normpath(rest)


def real_path(path: str) -> str:
    return path if is_remote(path) else os.path.realpath(path)
