"""Writing a corpus's parts on Apache Beam's workers."""

import dataclasses
import pickle
import shlex
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vocoder_tpu.base.errors import Refusal, Unavailable, import_extra, require, tell
from vocoder_tpu.datasets.folder import FoundFile
from vocoder_tpu.datasets.parts import Work, write_parts
from vocoder_tpu.storage.files import is_remote, list_files, read_bytes, remove_folder, write_whole

# Beam's own default, DirectRunner, first downloads a program to hand the pipeline to.
LOCAL_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
REFUSED = ".refused"


class BeamWriter:
    def __init__(self, options: str) -> None:
        """The options are Beam's own, as on its command line."""
        self._beam: Any = import_extra("apache_beam", "beam")
        try:
            self._flags = shlex.split(options)
        except ValueError as error:
            raise Refusal(f"--beam_pipeline_options cannot be read ({error}).") from None
        require(
            not self._flags or self._flags[0].startswith("--"),
            f"--beam_pipeline_options is {options!r}. Write Beam's options as its command line "
            "does, as in '--runner=DataflowRunner --project=NAME'.",
        )

    def __call__(self, works: Sequence[Work], _: Path) -> None:
        """Each part's work goes by a file: millions of names would overflow a job's graph."""
        folder = works[0].layout.folder.parent / f"beam-{uuid.uuid4().hex}"
        try:
            paths = []
            for work in works:
                for part in work.groups:
                    paths.append(f"{folder}/{part}")
                    write_whole(paths[-1], pickle.dumps(one_part(work, part)))
            tell(f"Preparing {len(paths)} parts with Beam.")
            self._run(paths)
            for name, _size, _time in sorted(list_files(folder)):
                if name.endswith(REFUSED):
                    raise Refusal(read_bytes(folder / name).decode(errors="surrogateescape"))
        finally:
            remove_folder(folder)

    def _run(self, work_files: list[str]) -> None:
        beam = self._beam
        try:
            flags = [f"--runner={LOCAL_RUNNER}", *self._flags]  # The last one counts.
            with beam.Pipeline(argv=flags) as pipeline:
                _ = pipeline | beam.Create(work_files) | beam.Reshuffle() | beam.Map(write_part)
        except Exception as error:  # Each runner fails in ways of its own.
            cause = (str(error).strip().splitlines() or [type(error).__name__])[-1][:500]
            raise Unavailable(
                f"The Beam pipeline failed ({cause}). Its workers need this package, and to reach "
                "the recordings and TFDS_DATA_DIR. The same command keeps the finished parts."
            ) from None


def one_part(work: Work, part: int) -> Work:
    group, mels = work.groups[part], work.mels
    if mels:
        names = [recording.name for recording in group if recording.name in mels.files]
        mels = dataclasses.replace(mels, files={name: mels.files[name] for name in names})
    return dataclasses.replace(work, groups={part: group}, mels=mels)


def write_part(work_file: str) -> None:
    """On a worker. It may run twice, and then writes the same files."""
    work: Work = pickle.loads(read_bytes(work_file))
    (group,) = work.groups.values()
    if isinstance(group, list):
        require_reachable(group[0])
    try:
        write_parts([work], Path(tempfile.gettempdir()), quiet=True)
    except Unavailable:
        raise
    except Refusal as refusal:  # Retrying would not help, and a runner would bury the message.
        write_whole(work_file + REFUSED, str(refusal).encode(errors="surrogateescape"))


def require_reachable(file: FoundFile) -> None:
    """Otherwise every recording would be skipped, as one that cannot be opened."""
    if not (is_remote(file.path) or file.path.parent.exists()):
        raise Unavailable(f"a worker has no folder {file.path.parent}")
