"""A block of frames as a TFRecord. All have one size, so any can be read without an index.

Each feature is 16-bit integers times a power of two of the block's own (block floating point). So
16-bit recordings keep their exact samples, and quiet or overshooting ones get all 16 bits too.
"""

import dataclasses
import functools
import struct

import google_crc32c
import numpy as np

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.audio.slicing import padded_slice
from vocoder_tpu.base.arrays import ceil_div
from vocoder_tpu.datasets.batch import Batch
from vocoder_tpu.datasets.offline_tfds import Example, tfds

BLOCK_FRAMES = 32
HEADER_BYTES, CHECKSUM_BYTES = 12, 4


@dataclasses.dataclass(frozen=True)
class BlockFormat:
    spec: MelSpec
    f0: bool
    exact: bool = False  # In float32, as version 1 was, for the runs that started on that.

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        mel, audio = (BLOCK_FRAMES, self.spec.bands), (BLOCK_FRAMES * self.spec.hop_length,)
        return {"mel": mel, "audio": audio} | ({"f0": (BLOCK_FRAMES,)} if self.f0 else {})

    @functools.cached_property
    def record_bytes(self) -> int:
        return len(self.serialize(Batch(np.zeros((1, self.spec.bands)), *np.zeros((2, 1)))))

    def serialize(self, frames: Batch) -> bytes:
        """The records of one clip's frames, from the start of a block."""
        examples = [Example() for _ in range(ceil_div(len(frames.mel), BLOCK_FRAMES))]
        for name, shape in self.shapes.items():
            fill = self.spec.silence if name == "mel" else 0
            values = padded_slice(getattr(frames, name), 0, len(examples) * shape[0], fill)
            values = values.reshape(len(examples), -1)
            if not self.exact:
                values, scales = quantize(values)
                for example, scale in zip(examples, scales.tolist()):
                    example.features.feature[f"{name}_scale"].float_list.value.append(scale)
            for example, row in zip(examples, values):
                example.features.feature[name].bytes_list.value.append(row.tobytes())
        return b"".join(framed(each.SerializeToString(deterministic=True)) for each in examples)

    def parse(self, example: bytes) -> dict[str, np.ndarray]:
        """Each feature, flat and in float32. TFDS's general decoder takes several times as long."""
        features, arrays = Example.FromString(example).features.feature, {}
        for name in self.shapes:
            content = features[name].bytes_list.value[0]
            if self.exact:
                arrays[name] = np.frombuffer(content, np.float32)
            else:
                scale = np.float32(features[f"{name}_scale"].float_list.value[0])
                arrays[name] = np.frombuffer(content, np.int16) * scale
        return arrays

    def tfds_features(self) -> tfds.features.FeaturesDict:
        dtype = np.float32 if self.exact else np.int16
        tensors = {
            name: tfds.features.Tensor(shape=shape, dtype=dtype, encoding="bytes")
            for name, shape in self.shapes.items()
        }
        scales = {} if self.exact else {f"{name}_scale": np.float32 for name in tensors}
        return tfds.features.FeaturesDict(tensors | scales)


def quantize(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int16 rows, and for each the least power of two by which it fits."""
    least = np.maximum(rows.max(axis=1).astype(float) / 32767, rows.min(axis=1) / -32768.0)
    fraction, exponent = np.frexp(np.maximum(least, 2.0**-100))
    scales = np.ldexp(np.float32(1), exponent - (fraction == 0.5))
    return np.rint(rows / scales[:, None]).astype(np.int16), scales


def checksum(content: bytes) -> bytes:
    """TFRecord's masked CRC-32C."""
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def framed(example: bytes) -> bytes:
    length = struct.pack("<Q", len(example))
    return b"".join([length, checksum(length), example, checksum(example)])


def unframed(content: bytes, count: int, record_bytes: int) -> list[bytes]:
    """The examples in `count` records. Raises ValueError if any is damaged or missing."""
    examples = []
    for end in range(record_bytes, (count + 1) * record_bytes, record_bytes):
        examples.append(content[end - record_bytes + HEADER_BYTES : end - CHECKSUM_BYTES])
        if checksum(examples[-1]) != content[end - CHECKSUM_BYTES : end]:
            raise ValueError("a block does not match its checksum")
    return examples
