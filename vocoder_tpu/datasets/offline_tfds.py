"""TFDS, imported so that it never looks in its public bucket, nor waits for a server for ever.

It imports TensorFlow only to read or build a dataset. Import `quiet_tensorflow` before those.
"""

from typing import Any

import tensorflow_datasets as tfds
from tensorflow_datasets.core.download import downloader
from tensorflow_datasets.proto import tf_example_pb2

SILENT_SERVER_SECONDS = 60
Example: Any = tf_example_pb2.Example  # The same as TensorFlow's.
_open_url = downloader._open_url


def open_url_with_timeout(url: str, **options: Any) -> Any:
    return _open_url(url, timeout=SILENT_SERVER_SECONDS, **options)


tfds.core.utils.gcs_utils._is_gcs_disabled = True
downloader._open_url = open_url_with_timeout

__all__ = ["Example", "tfds"]
