"""Fetching hf://ORG/NAME[@REVISION][/PATH] into huggingface_hub's cache: only the files needed."""

import fnmatch
import os
import posixpath
import re
from typing import Any

import tqdm
from etils import epath

from vocoder_tpu.base.errors import Refusal, Unavailable, require
from vocoder_tpu.convert.folders import choose_weights, critics_files
from vocoder_tpu.formats.model_folder import CRITICS_FILE, DESCRIPTION_FILE, WEIGHTS_FILE

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # Read when the library is imported.

import huggingface_hub as hub
from huggingface_hub import errors

SMALL_FILES = ("*.json", "*.yaml", "*.yml", "config.py", "stats.h5", "*stats.npy")
FIRST_FILES = [".gitattributes", "config.*", DESCRIPTION_FILE]  # It warns if asked for none.


class NoProgress(tqdm.tqdm):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options | {"disable": True})


def download(name: str, with_critics: bool) -> epath.Path:
    """The model folder or the checkpoint that `name` means, with its config beside it."""
    try:
        uri = hub.parse_hf_uri(name.rstrip("/"))
        require(uri.type == "model", f"{name} is a {uri.type}. Give a model, as hf://ORG/NAME.")
        return download_files(name, uri.id, uri.revision, uri.path_in_repo, with_critics)
    except (errors.HfUriError, errors.HFValidationError):
        raise Refusal(f"{name} is not of the form hf://ORG/NAME[@REVISION][/PATH].") from None
    except errors.RevisionNotFoundError:
        raise Refusal(f"{name} names a revision that its repository lacks.") from None
    except errors.RepositoryNotFoundError:
        raise Refusal(
            f"{name} is not on the Hub, or is private or gated. Check the name, or run "
            "`hf auth login`."
        ) from None
    except (OSError, errors.CachedRepoTreeNotFoundError, hub.utils.httpx.HTTPError) as error:
        cause = re.split(r"\n|\. ", str(error.__cause__ or error))[0]
        raise Unavailable(
            f"{name} could not be downloaded ({cause}). Try again, or give a local copy."
        ) from None


def download_files(
    name: str, repository: str, revision: str | None, inner: str, with_critics: bool
) -> epath.Path:
    # This pins the revision to a commit and caches its list of files, for when the Hub is away.
    pinned = hub.snapshot_download(
        repository, revision=revision, allow_patterns=FIRST_FILES, tqdm_class=NoProgress
    )
    snapshot = epath.Path(pinned)
    commit = snapshot.name
    paths = [file.path for file in hub.get_cached_repo_tree(repository, revision=commit)]
    folder, chosen = posixpath.split(inner) if inner in paths else (inner, "")
    names = {posixpath.basename(path) for path in paths if posixpath.dirname(path) == folder}
    require(names, f"{name} names no file or folder of its repository.")
    if DESCRIPTION_FILE in names and not chosen:
        wanted, critics = {DESCRIPTION_FILE, WEIGHTS_FILE}, {CRITICS_FILE}
    else:
        chosen = chosen or choose_weights(name, names)
        wanted = {chosen, *(n for pattern in SMALL_FILES for n in fnmatch.filter(names, pattern))}
        critics = critics_files(chosen)
    for file in sorted(names & (wanted | critics if with_critics else wanted)):
        hub.hf_hub_download(repository, posixpath.join(folder, file), revision=commit)
    return snapshot / folder / chosen
