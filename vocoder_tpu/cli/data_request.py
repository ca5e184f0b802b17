"""From flags and a config to what a run trains on."""

import argparse

from ml_collections import ConfigDict

from vocoder_tpu.datasets.request import DataRequest


def data_request(flags: argparse.Namespace, config: ConfigDict) -> DataRequest:
    return DataRequest(
        data=config.data if flags.data is None else flags.data,
        mels=flags.mels,
        mel_layout=flags.mel_layout,
        mel_format=flags.mel_format,
        valid=() if flags.valid is None else flags.valid,
        skip_missing_mels=flags.missing_mels == "skip",
        peak=flags.peak,
    )
