"""What a family of checkpoints provides: those that one code base writes."""

import contextlib
import dataclasses
from collections.abc import Iterable
from typing import Any, ClassVar

from etils import epath

from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.audio.mel_formats import DEFINITIONS
from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.base.registry import Registry
from vocoder_tpu.convert.config_files import Config, read_config_file
from vocoder_tpu.convert.tensors import ParamPath, StateDict, Tensor
from vocoder_tpu.models.base import VocoderModel


class Unsupported(Refusal):
    """The config is the checkpoint's own, and something else keeps it from being imported."""


def require_supported(holds: object, cause: str) -> None:
    if not holds:
        raise Unsupported(f"{cause}, which no model here can match.")


def require_defaults(arguments: Config, defaults: Config) -> None:
    for name, value in defaults.items():
        require_supported(arguments.get(name, value) == value, f"{name} is not {value}")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    path: epath.Path
    tensors: StateDict  # In float32, with weight norm folded, and without `prefix`.
    prefix: str = ""  # What a trainer or a wrapper put before every key, such as "state_dict.".
    config_file: epath.Path | None = None  # From --config.
    mel: MelSpec | None = None  # From --mel_format.

    def peek(self, config_name: str) -> Config:
        """Its config, or nothing. For families that the keys alone do not tell apart."""
        with contextlib.suppress(ValueError, OSError):
            return read_config_file(self.config_file or self.path.parent / config_name)
        return {}

    def companion(self, name: str) -> epath.Path:
        """A file of statistics, beside the checkpoint or its config."""
        for owner in filter(None, (self.path, self.config_file)):
            if (owner.parent / name).exists():
                return owner.parent / name
        raise Unsupported(f"its mel is standardized by {name}. Copy that beside {self.path.name}.")

    def given_mel(self, *likely: str) -> MelSpec:
        """For a config that holds no mel definition."""
        if self.mel is None:
            names = [f"{name} ({DEFINITIONS[name].sample_rate} Hz)" for name in likely]
            raise Unsupported(
                "it does not say which mel the model takes. Run `import` with --mel_format, and "
                f"{' or '.join(names) or 'the name of a definition'}, or a JSON file of its fields."
            )
        return self.mel


class Family:
    """Its instances hold nothing. A subclass is preferred to its base, where both would do."""

    title: ClassVar[str]  # For messages: "HiFi-GAN (jik876/hifi-gan)".
    anchor: ClassVar[str]  # A key that each checkpoint has. Whatever precedes it is a prefix.
    config_name: ClassVar[str] = "config.json"  # JSON, YAML or Python, beside the checkpoint.
    ignored: ClassVar[tuple[str, ...]] = ()  # Patterns of keys, such as "discriminator.*".
    file_names: ClassVar[tuple[str, ...]] = ()  # Patterns that pick its file out of a folder.

    def recognises(self, checkpoint: Checkpoint) -> bool:
        """Asked only of a checkpoint that has the `anchor`."""
        return True

    def describes(self, config: Config) -> bool:
        """Whether a file of the usual name is its config, and not that of a larger model."""
        return True

    def read_config(self, config: Config, checkpoint: Checkpoint) -> Any:
        """The model. A KeyError, TypeError or ValueError is reported as the config's fault."""
        raise NotImplementedError

    def without_config(self, checkpoint: Checkpoint) -> VocoderModel | None:
        """The model, if the family's checkpoints are published with no config."""
        return None

    def unpacked(self, checkpoint: Checkpoint, config: Config) -> StateDict:
        """The tensors, split or combined until each is one of our parameters."""
        return checkpoint.tensors

    def tensor(self, path: ParamPath, model: Any) -> Tensor:
        """Where they keep one of our folded parameters, such as ("stem", "kernel")."""
        raise NotImplementedError

    def constants(self, model: Any) -> StateDict:
        """Tensors that follow from the config. Export writes them, and import checks any found."""
        return {}

    def caveat(self, model: Any) -> str | None:
        """How the imported model differs from theirs, which the user is told."""
        return None

    def critics_file(self, name: str) -> str | None:
        """Where their trainer saves the critics of the checkpoint `name`, if those can be read."""
        return None

    def critic_fields(self, critics: Checkpoint) -> dict[str, Any]:
        """A config's `critics` fields, supposing that their trainer wrote the file."""
        return {}

    # The rest is for `export --format=torch`.

    def writes(self, model: VocoderModel) -> bool:
        return False

    def expressible(self, model: Any, params: Params) -> tuple[Any, Params]:
        """The same function in a form that their code has. `require_form` refuses the rest."""
        return model, params

    def packed(self, state: StateDict, model: Any) -> StateDict:
        """The inverse of `unpacked`."""
        return state

    def write_config(self, model: Any) -> Config | None:
        """The inverse of `read_config`, or None where `without_config` is enough."""
        raise NotImplementedError

    def nested(self, state: dict[str, Any]) -> dict[str, Any]:
        """What their code expects a checkpoint file to hold."""
        return state

    def loading_hint(self, model: Any) -> str | None:
        """Which code loads the export, where that is not the obvious one."""
        return None


FAMILIES: Registry[type[Family]] = Registry("checkpoint family", "vocoder_tpu.convert.families")


def most_specific(families: Iterable[type[Family]]) -> Family | None:
    chosen = max(families, key=lambda family: len(family.__mro__), default=None)
    return chosen() if chosen else None
