"""TensorBoard events and metrics.jsonl, with each step in them once.

Both grow by appending, which a bucket cannot do. For a bucket they are written in a local folder
and uploaded whole.
"""

import contextlib
import json
import math
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from etils import epath

from vocoder_tpu.base.errors import Unavailable, tell
from vocoder_tpu.datasets.quiet_tensorflow import tf
from vocoder_tpu.formats.workdir import EVENTS, METRICS_FILE
from vocoder_tpu.storage.files import is_remote, local_copy, write_whole

# isort: split
from clu import metric_writers  # After TensorFlow, which it would import noisily.

UPLOAD_SECONDS = 60
MAX_EVENT_BYTES = 2**24  # An events file in a bucket ends at this size, so uploads stay small.


class Dashboard:
    def __init__(self, workdir: epath.Path, step: int) -> None:
        """Drops whatever was written after `step`: that part of the run is about to be redone."""
        self._workdir = workdir
        self._folder = Path(tempfile.mkdtemp() if is_remote(workdir) else workdir)
        self._uploaded_at = time.monotonic()
        step = step or -1  # A run with no checkpoint evaluates step 0 again.
        write_whole(self._folder / METRICS_FILE, lines_up_to(workdir / METRICS_FILE, step))
        events = [path for path in workdir.iterdir() if path.name.startswith(EVENTS)]
        for path in sorted(events, key=lambda path: int(path.name.split(".")[3]), reverse=True):
            if trim_events(path, step):
                break
        self._writer = metric_writers.SummaryWriter(os.fspath(self._folder))

    def write_scalars(self, step: int, scalars: dict[str, float]) -> None:
        with self._explained():
            self._writer.write_scalars(step, scalars)
            self._writer.flush()
        line = {name: value if math.isfinite(value) else None for name, value in scalars.items()}
        with (self._folder / METRICS_FILE).open("a") as file:
            file.write(json.dumps({"step": step} | line) + "\n")
        if time.monotonic() - self._uploaded_at > UPLOAD_SECONDS:
            self.upload()

    def write_audio(self, step: int, name: str, audio: np.ndarray, sample_rate: int) -> None:
        with self._explained():
            self._writer.write_audios(step, {name: audio[None, :, None]}, sample_rate=sample_rate)

    def write_image(self, step: int, name: str, image: np.ndarray) -> None:
        with self._explained():
            self._writer.write_images(step, {name: image[None]})

    def upload(self) -> None:
        """Makes the workdir hold all that has been written."""
        with self._explained():
            self._writer.flush()
        self._uploaded_at = time.monotonic()
        if not is_remote(self._workdir):
            return
        for path in list(self._folder.iterdir()):
            write_whole(self._workdir / path.name, path.read_bytes())
            if path.name.startswith(EVENTS) and path.stat().st_size > MAX_EVENT_BYTES:
                self._writer.close()
                path.unlink()
                self._writer = metric_writers.SummaryWriter(os.fspath(self._folder))

    def close(self) -> None:
        self.upload()
        self._writer.close()
        if is_remote(self._workdir):
            shutil.rmtree(self._folder)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            raise Unavailable(
                f"Could not write the dashboard in {self._folder}. The checkpoints are whole. "
                "Check for a full disk, then run the same command to resume."
            ) from error


def lines_up_to(metrics: epath.Path, step: int) -> bytes:
    """The lines of metrics.jsonl for the steps up to `step`, without any that are damaged."""
    kept = []
    for number, line in enumerate(metrics.read_bytes().splitlines() if metrics.exists() else [], 1):
        try:
            if json.loads(line)["step"] <= step:
                kept.append(line + b"\n")
        except (ValueError, KeyError, TypeError):
            tell(f"Line {number} of {metrics} is damaged, and is dropped.")
    return b"".join(kept)


def trim_events(path: epath.Path, step: int) -> bool:
    """Drops the events after `step`. Returns whether any up to it were there."""
    dropped, reached = False, False
    with local_copy(path) as local, tempfile.TemporaryDirectory() as folder:
        trimmed = Path(folder, "trimmed")
        with tf.io.TFRecordWriter(os.fspath(trimmed)) as writer:
            try:
                for record in tf.compat.v1.io.tf_record_iterator(os.fspath(local)):
                    event_step = tf.compat.v1.Event.FromString(record).step
                    dropped, reached = (
                        dropped or event_step > step,
                        reached or 0 < event_step <= step,
                    )
                    if event_step <= step:
                        writer.write(record)
            except tf.errors.DataLossError:  # A kill cut the last record short.
                dropped = True
        if dropped:
            write_whole(path, trimmed.read_bytes())
    return reached
