"""A prepared corpus of any length in a stand-in bucket. Its shards repeat one record."""

import dataclasses

import numpy as np

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.datasets import store
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.datasets.blocks import BLOCK_FRAMES, BlockFormat
from vocoder_tpu.datasets.folder import GROUP_FILES
from vocoder_tpu.datasets.layout import Layout
from vocoder_tpu.datasets.naming import mel_key
from vocoder_tpu.storage.files import absolute

NAME = "vocoder_simulated_0123456789abcdef"
FOLDER = f"gs://bucket/tfds/{NAME}/2.0.0"


@dataclasses.dataclass
class Repeated:
    record: bytes
    count: int

    def __len__(self):
        return len(self.record) * self.count

    def __getitem__(self, wanted):
        return self.record * ((wanted.stop - wanted.start) // len(self.record))


def simulate_shards(server, hours):
    """Of clips from 2 to 11 s, as LJ Speech's are. Returns the manifest."""
    form, rng = BlockFormat(MelSpec(), f0=False), np.random.default_rng(0)
    record = form.serialize(Batch(np.full((BLOCK_FRAMES, 80), -5), rng.random(BLOCK_FRAMES * 256)))
    parts = int(hours * 3600 / 6.5 / GROUP_FILES) + 1
    frames = rng.integers(172, 948, (parts, GROUP_FILES))
    layout = Layout(absolute(FOLDER), NAME, parts, form)
    for part, blocks in enumerate(np.ceil(frames / BLOCK_FRAMES).sum(axis=1)):
        server.put(layout.shard(part).removeprefix("gs://bucket/"), Repeated(record, int(blocks)))
        server.put(f"tfds/{NAME}/2.0.0/{layout.index_file(part).name}", b"")  # Never read.
    held_out = rng.choice(frames.size, 8, replace=False).tolist()
    return store.Manifest(
        shard_name=NAME,
        mel=mel_key(form.spec),
        f0=False,
        exact=False,
        given_mels=False,
        identity={},
        skipped={},
        valid_clips=0,
        split={"held_out": [(c, 0, 172) for c in held_out], "cuts": [(c, 0) for c in held_out]},
        part_clips=[GROUP_FILES] * parts,
        frames=frames.ravel().tolist(),
    )


def finish(manifest):
    store.write_manifest(absolute(FOLDER), manifest)
    store.mark_checked(absolute(FOLDER))
