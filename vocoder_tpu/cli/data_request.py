"""From flags and a config to what a run trains on."""

import argparse

from ml_collections import ConfigDict

from vocoder_tpu.base.errors import require
from vocoder_tpu.datasets.prepare import DataRequest


def data_request(flags: argparse.Namespace, config: ConfigDict) -> DataRequest:
    data = config.data if flags.data is None else flags.data
    require(data, "--data is empty. Give a folder of audio, or tfds:NAME.")
    return DataRequest(data, flags.mels, flags.mel_layout, flags.mel_format)
