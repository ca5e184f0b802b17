"""Getting a published dataset, after checking that this machine can finish the job."""

import contextlib
import hashlib
import importlib.util
import shutil
import sys
import tarfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from etils import epath

from vocoder_tpu.base.errors import Explained, Refusal, Unavailable, require, tell
from vocoder_tpu.base.progress import PROGRESS
from vocoder_tpu.datasets.corpus import UNPACKED_FILE
from vocoder_tpu.datasets.naming import dataset_name
from vocoder_tpu.datasets.offline_tfds import tfds
from vocoder_tpu.datasets.places import preparing
from vocoder_tpu.datasets.usage import note_use
from vocoder_tpu.storage.files import REQUESTS_AT_ONCE, is_remote, require_space, write_whole

WAY_OUT = "Or fetch the audio yourself, and give its folder as --data."
# Of a download's size. LJ Speech's 2.6 GiB are unpacked, and then built into 10.7 GiB.
BUILT_SIZE = 6
UNPACKED_SIZE = 2.6  # LibriTTS's WAV files, and then the prepared corpus.
PROGRAMS = {"vctk": "ffmpeg"}


@contextlib.contextmanager
def explaining(label: str) -> Iterator[None]:
    try:
        yield
    except Explained:
        raise
    except ImportError as error:
        raise Refusal(
            f"TFDS needs {error.name or error} to build {label}. Install it. {WAY_OUT}"
        ) from None
    except Exception as error:  # Each builder fails in ways of its own.
        cause = str(error).strip().partition("\n")[0][:300]
        raise Unavailable(
            f"Could not download and build {label} ({cause}). Check the network and the disk, and "
            f"run again. {WAY_OUT}"
        ) from None


def build_with_tfds(builder: Any, label: str, local_dir: Path) -> None:
    program = PROGRAMS.get(builder.name)
    require(
        not program or shutil.which(program),
        f"TFDS needs the program {program} to build {label}. Install it. {WAY_OUT}",
    )
    require(
        not isinstance(builder, tfds.core.BeamBasedBuilder)
        or importlib.util.find_spec("apache_beam"),
        f"TFDS needs Apache Beam to build {label}. In a checkout of vocoder-tpu, run: pip install "
        f"'.[beam]'. {WAY_OUT}",
    )
    with preparing(builder.name):
        if not builder.is_prepared():
            size = sum(int(info.size) for info in (builder.url_infos or {}).values())
            needed = BUILT_SIZE * size - size_of(local_dir / "downloads" / builder.name)
            require_space(local_dir, needed, f"Building {label}", WAY_OUT)
            tell(f"Downloading {label} into {builder.data_dir}.")
        with explaining(label):
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config)


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def libritts_urls(builder: Any) -> dict[str, str]:
    """Each split's archive."""
    return sys.modules[type(builder).__module__]._DL_URLS


def unpack_archives(
    builder: Any, urls: list[str], label: str, data_dir: epath.Path, local_dir: Path
) -> list[epath.Path]:
    """A folder of WAV files for each archive. Only one archive is on the disk at a time."""
    folders = {url: data_dir / unpacked_name(url) for url in urls}
    with preparing(builder.name):
        lacking = [url for url in urls if not (folders[url] / UNPACKED_FILE).exists()]
        sizes = [int(builder.url_infos[url].size) for url in lacking]
        needed = max(sizes, default=0) + (0 if is_remote(data_dir) else UNPACKED_SIZE * sum(sizes))
        needed -= sum(size_of(local_dir / folders[url].name) for url in lacking)
        require_space(local_dir, needed, f"Unpacking {label}", WAY_OUT)
        for url in lacking:
            tell(f"Downloading {url} into {folders[url]}.")
            downloads = local_dir / folders[url].name / ".download"
            for unfinished in downloads.glob("*.tmp.*"):
                shutil.rmtree(unfinished, ignore_errors=True)
            with explaining(label):
                manager = tfds.download.DownloadManager(
                    download_dir=downloads, url_infos=builder.url_infos
                )
                unpack(Path(manager.download(url)), folders[url])
            write_whole(folders[url] / UNPACKED_FILE, f"{url}\n".encode())
            shutil.rmtree(downloads)
    for url, folder in folders.items():
        note_use(folder, url)
    return list(folders.values())


def unpacked_name(url: str) -> str:
    label = f"audio_{PurePosixPath(url).name.partition('.')[0]}"
    return dataset_name(label, hashlib.sha256(url.encode()).hexdigest()[:16])


def unpack(archive: Path, folder: epath.Path) -> None:
    """Its WAV files have unique names, so they go into one folder, and can reach no other."""
    with tarfile.open(archive, "r|gz") as tar, ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        files = (
            (folder / PurePosixPath(member.name).name, content.read())
            for member in tar
            if member.isfile() and member.name.endswith(".wav")
            if (content := tar.extractfile(member))
        )
        while some := list(islice(files, 4 * REQUESTS_AT_ONCE)):
            PROGRESS.advance()
            list(pool.map(write_whole, *zip(*some)))
