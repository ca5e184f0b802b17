"""What `--init_from` changes in a config."""

import copy
from collections.abc import Collection
from typing import Any

from ml_collections import ConfigDict

from vocoder_tpu.base.errors import Refusal, require, tell
from vocoder_tpu.cli.config import config_for, flatten
from vocoder_tpu.convert.opening import open_model
from vocoder_tpu.models.description import with_tuples
from vocoder_tpu.tasks.state import State

# The weights' shapes and the audio's timing depend on these. The rest of a mel can be relearned.
MEL_GEOMETRY = ("sample_rate", "hop_length", "bands")


def for_fine_tuning(
    config: ConfigDict, path: str, overridden: Collection[str], earlier: dict[str, Any] | None
) -> tuple[ConfigDict, State]:
    """A copy of `config` with the stored model and its own `finetune` settings, and the weights.

    `earlier` is the config that the run last had, if it is being resumed.
    """
    config = copy.deepcopy(config)
    description, state = open_model(path, more_items=("critics",))
    take_model(config, description, path, overridden)
    # A run from before fine-tunes had a length of their own goes on with the recipe that it had.
    begun_with = (earlier or {}).get("finetune")
    if begun_with and "num_steps" not in begun_with and "num_steps" in config.finetune:
        config.finetune = ConfigDict(begun_with)
    before, replaceable = flatten(config), flatten(config.get("from_scratch", {}))
    settings = {name: x for name, x in flatten(config.finetune).items() if name not in overridden}
    config.update_from_flattened_dict(
        {f"from_scratch.{name}" if name in replaceable else name: x for name, x in settings.items()}
    )
    if "segment_length" not in overridden:
        hop = config.mel.hop_length
        config.segment_length = max(round(config.segment_length / hop), 1) * hop
    after = flatten(config)
    changed = (name for name in settings | {"segment_length": 0} if after[name] != before.get(name))
    changes = ", ".join(f"{name}={after[name]}" for name in changed)
    tell(f"Fine-tuning {path}{' with ' * bool(changes)}{changes}.")
    return config, state


def take_model(
    config: ConfigDict, description: dict[str, Any], path: str, overridden: Collection[str]
) -> None:
    kind, own = description["model"]["kind"], config.model.kind
    if kind != own:
        raise Refusal(f"{path} is a {kind} model, not {own}. Use --config={config_for(kind)}.")
    for section in ("model", "mel", "critics"):
        for name, value in with_tuples(description.get(section, {})).items():
            if f"{section}.{name}" not in overridden:
                with config[section].unlocked():  # A config need not spell out every field.
                    config[section][name] = value
            require(
                config[section][name] == value or (section == "mel" and name not in MEL_GEOMETRY),
                f"{section}.{name} is {value} in {path}, and --init_from keeps it. Leave it unset.",
            )
