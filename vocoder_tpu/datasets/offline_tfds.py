"""TFDS, imported so that it never looks in its public bucket."""

import tensorflow_datasets as tfds

from vocoder_tpu.datasets.quiet_tensorflow import tf

tfds.core.utils.gcs_utils._is_gcs_disabled = True

__all__ = ["tf", "tfds"]
