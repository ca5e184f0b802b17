"""From flags to everything that defines a run."""

import argparse
import typing

from ml_collections import ConfigDict

from vocoder_tpu.base.errors import require
from vocoder_tpu.base.registry import Registry
from vocoder_tpu.cli.config import is_packaged, load_config, override
from vocoder_tpu.cli.data_request import data_request
from vocoder_tpu.cli.fine_tuning import for_fine_tuning
from vocoder_tpu.cli.recipe import build_task, compute_dtype
from vocoder_tpu.datasets.batch import Augmentation
from vocoder_tpu.formats.workdir import RunRecord
from vocoder_tpu.tasks.state import State
from vocoder_tpu.training.plan import Plan

# A config that was written for the first release lacks these.
ADDED_FIELDS = {"checkpoint_minutes": 10.0}


def make_plan(
    flags: argparse.Namespace, init_from: str | None, earlier: RunRecord | None = None
) -> Plan:
    given = isinstance(flags.config, ConfigDict)  # From Python.
    config = flags.config if given else load_config(flags.config)
    with config.unlocked():
        config.update({name: value for name, value in ADDED_FIELDS.items() if name not in config})
    override(config, flags.overrides)
    settings = [name for name, kind in typing.get_type_hints(Plan).items() if kind in (int, float)]
    missing = [name for name in (*settings, "data", "dtype", "model") if name not in config]
    require(not missing, f"The config lacks {', '.join(missing)}. Start from a packaged one.")
    data = data_request(flags, config)
    pretrained: State = {}
    if init_from:
        first = earlier.launches[0]["config"] if earlier else None
        config, pretrained = for_fine_tuning(config, init_from, flags.overrides, first)
    recorded = {name: x for name, x in config.to_dict().items() if name != "from_scratch"}
    task = build_task(config, compute_dtype(config.dtype))
    return Plan(
        task=task,
        packaged_code=flags.alone and is_packaged(flags.config) and not Registry.has_plugins,
        data=data,
        augmentation=Augmentation(**config.get("augmentation", {})),
        pretrained=pretrained,
        config=recorded | {"data": flags.data or config.data, "init_from": init_from},
        **{name: config[name] for name in settings},
    )
