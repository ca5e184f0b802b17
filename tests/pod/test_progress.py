"""The keeper cannot import the trainer, so these hold it to where the trainer really writes."""

import numpy as np
import orbax.checkpoint as ocp

from vocoder_tpu.datasets.prepare import data_folders
from vocoder_tpu.formats.workdir import CHECKPOINTS
from vocoder_tpu.pod import progress


def test_a_host_measures_the_folder_where_corpora_are_prepared(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", "gs://bucket/tfds")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    shards = data_folders()[1] / "vocoder_speech/1.0.0"
    shards.mkdir(parents=True)
    for name in "ab":
        (shards / name).write_bytes(b"12345")
    assert progress.audio_on_this_host() == {"vocoder_speech": 10}


def test_the_newest_checkpoint_that_orbax_committed_counts(tmp_path, monkeypatch):
    with ocp.CheckpointManager(tmp_path / "run" / CHECKPOINTS) as manager:
        for step in (9, 10):
            manager.save(step, args=ocp.args.PyTreeSave({"x": np.zeros(1)}))
    (tmp_path / "run" / CHECKPOINTS / "11/default").mkdir(parents=True)

    def storage(_, url):
        found = sorted(tmp_path.glob(url.removeprefix("gs://")))
        return "".join(f"gs://{path.relative_to(tmp_path)}\n" for path in found)

    monkeypatch.setattr(progress, "storage", storage)
    assert progress.checkpoint_marks("gs://*") == {"gs://run": 10}
