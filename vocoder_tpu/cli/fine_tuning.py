"""What `--init_from` changes in a config."""

import copy
from collections.abc import Collection
from typing import Any

from ml_collections import ConfigDict, FieldReference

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

    `earlier` is the config that the run began with, if it is being resumed.
    """
    config, before = copy.deepcopy(config), flatten(config)
    description, state = open_model(path, more_items=("critics",))
    take_model(config, description, path, overridden)
    recipe, yielding = flatten(config.finetune), yielding_fields(config)
    # A run from before fine-tunes had a length of their own goes on with the recipe that it had,
    # which replaced even what a config file set.
    begun_with = (earlier or {}).get("finetune")
    if begun_with and "num_steps" not in begun_with and "num_steps" in recipe:
        flagged = {name: x for name, x in recipe.items() if f"finetune.{name}" in overridden}
        config.finetune = ConfigDict(begun_with)
        recipe, yielding = flatten(config.finetune) | flagged, set()
    settings = {name: x for name, x in recipe.items() if name not in overridden}
    config.update_from_flattened_dict(
        {f"from_scratch.{name}" if name in yielding else name: x for name, x in settings.items()}
    )
    if "segment_length" not in overridden:
        hop = config.mel.hop_length
        config.segment_length = max(round(config.segment_length / hop), 1) * hop
    after = flatten(config)
    shown = settings | {"segment_length": 0} | flatten(config.mel, "mel.")
    changes = ", ".join(
        f"{name}={after[name]}" for name in shown if after[name] != before.get(name)
    )
    tell(f"Fine-tuning {path}{' with ' * bool(changes)}{changes}.")
    return config, state


def yielding_fields(config: ConfigDict) -> set[str]:
    """Those that are set through `from_scratch`, so that a value of the user's own stays."""
    section = config.get("from_scratch", ConfigDict())
    if any(isinstance(x, FieldReference) for x in section.values(preserve_field_references=True)):
        return set(flatten(section))
    # A copy through `to_dict` has no references. In it, only another value shows the user's hand.
    values = flatten(config)
    return {name for name, x in flatten(section).items() if values[name] != x}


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
