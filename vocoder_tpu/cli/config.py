"""Reading a config file, and the overrides on the command line."""

import ast
import difflib
import math
import runpy
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from vocoder_tpu import configs
from vocoder_tpu.base.errors import Refusal, require
from vocoder_tpu.formats.workdir import RECORD_FILE, read_record
from vocoder_tpu.models.description import with_tuples
from vocoder_tpu.storage.files import absolute

PACKAGED = {
    path.stem: path
    for path in sorted(Path(configs.__file__).parent.glob("*.py"))
    if path.stem not in ("__init__", "common")
}


def config_name(argument: str) -> str:
    """The config and its variant, as a folder's name."""
    require(not is_record(argument), f"With --config={argument}, give --workdir too.")
    file, _, variant = argument.partition(":")
    variant = variant or run_file(file).get("DEFAULT_VARIANT", "")
    return "-".join(filter(None, [Path(file).stem, variant]))


def config_for(kind: str) -> str:
    """The first packaged config, and variant, that trains a kind of model."""
    arguments = (
        *PACKAGED,
        *(f"{name}:{variant}" for name in PACKAGED for variant in run_file(name)["VARIANTS"]),
    )
    return next((each for each in arguments if load_config(each).model.kind == kind), "ITS_FILE")


def config_path(file: str) -> Path:
    # configs/NAME.py means the packaged one from any directory.
    name = file.removeprefix("configs/").removesuffix(".py")
    path = Path(file) if Path(file).is_file() and file.endswith(".py") else PACKAGED.get(name)
    if path is None:
        raise Refusal(f"There is no config {file}.{nearest(name, PACKAGED)}")
    return path


def run_file(file: str) -> dict[str, Any]:
    try:
        return runpy.run_path(str(config_path(file)))
    except (SyntaxError, ImportError, NameError) as error:
        raise Refusal(f"{file} does not run: {error}.") from None


def is_packaged(argument: str) -> bool:
    """Whether reading the config runs only this package's code."""
    return is_record(argument) or config_path(argument.partition(":")[0]).resolve() in {
        path.resolve() for path in PACKAGED.values()
    }


def config_in_file(argument: str) -> ConfigDict:
    file, _, variant = argument.partition(":")
    get_config: Any = run_file(file).get("get_config")
    require(get_config, f"{file} must define get_config().")
    try:
        return get_config(variant) if variant else get_config()
    except (AttributeError, KeyError, TypeError) as error:
        raise Refusal(f"{argument}: {' '.join(str(error).split())}") from None


def is_record(argument: str) -> bool:
    return Path(argument).name == RECORD_FILE


def recorded_config(argument: str) -> ConfigDict:
    """What a run last had, whatever has become of its config since."""
    record = read_record(absolute(argument).parent)
    if record is None:
        raise Refusal(f"There is no {argument}.")
    config = ConfigDict(with_tuples(record.launches[-1]["config"]))
    config.finetune = {}  # A fine-tuning run recorded the values that it used.
    return config.lock()


def load_config(argument: str, overrides: dict[str, str] | None = None) -> ConfigDict:
    config = recorded_config(argument) if is_record(argument) else config_in_file(argument)
    override(config, overrides or {})
    return config


def override(config: ConfigDict, overrides: dict[str, str]) -> None:
    for field, text in overrides.items():
        fields = flatten(config)
        require(field in fields, f"The config has no field {field}.{nearest(field, fields)}")
        config.update_from_flattened_dict({field: parse_value(field, text, fields[field])})


def flatten(config: ConfigDict, prefix: str = "") -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in config.items():
        nested = isinstance(value, ConfigDict)
        fields |= flatten(value, f"{prefix}{name}.") if nested else {prefix + name: value}
    return fields


def nearest(word: str, choices: Any) -> str:
    same_end = sorted((choice for choice in choices if choice.endswith(f".{word}")), key=len)
    return f" The nearest is {(same_end or difflib.get_close_matches(word, choices, 1, 0))[0]}."


def parse_value(field: str, text: str, current: Any) -> Any:
    """Reads `text` as a value of the same type as `current`."""

    def convert(value: Any, like: Any) -> Any:
        if isinstance(like, tuple):
            items = value if isinstance(value, tuple | list) else [value]
            # An empty tuple says nothing of its items, which are whole numbers or tuples of them.
            unknown = () if any(isinstance(item, tuple | list) for item in items) else 0
            return tuple(convert(item, like[0] if like else unknown) for item in items)
        if not math.isfinite(value) or (not isinstance(like, float) and type(like)(value) != value):
            raise ValueError(text)
        return type(like)(value)

    if isinstance(current, str):
        return text
    try:
        return convert(ast.literal_eval(text.strip().capitalize()), current)
    except (ValueError, SyntaxError, TypeError):
        raise Refusal(f"{field} is {text!r}, but it takes a value like {current}.") from None
