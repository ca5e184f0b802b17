"""What a family of checkpoints provides: those that one code base writes."""

import dataclasses
from collections.abc import Iterable
from typing import Any, ClassVar

from etils import epath

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.registry import Registry
from vocoder_tpu.convert.config_files import Config
from vocoder_tpu.convert.tensors import ParamPath, StateDict, Tensor
from vocoder_tpu.models.base import VocoderModel


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    path: epath.Path
    tensors: StateDict  # In float32, with weight norm folded, and without a trainer's prefix.


class Family:
    """Its instances hold nothing. A subclass is preferred to its base, where both would do."""

    title: ClassVar[str]  # For messages: "HiFi-GAN (jik876/hifi-gan)".
    anchor: ClassVar[str]  # A key that each checkpoint has. Whatever precedes it is a prefix.
    config_name: ClassVar[str] = "config.json"  # JSON or YAML, beside the checkpoint.
    ignored: ClassVar[tuple[str, ...]] = ()  # Patterns of keys, such as "discriminator.*".

    def recognises(self, checkpoint: Checkpoint) -> bool:
        """Asked only of a checkpoint that has the `anchor`."""
        return True

    def describes(self, config: Config) -> bool:
        """Whether a file that happens to lie beside the checkpoint is meant to be its config."""
        return True

    def read_config(self, config: Config, checkpoint: Checkpoint) -> Any:
        """The model. A KeyError, TypeError or ValueError is reported as the config's fault."""
        raise NotImplementedError

    def without_config(self, checkpoint: Checkpoint) -> VocoderModel | None:
        """The model, if the family's checkpoints are published with no config."""
        return None

    def tensor(self, path: ParamPath, model: Any) -> Tensor:
        """Where they keep one of our folded parameters, such as ("stem", "kernel")."""
        raise NotImplementedError

    def constants(self, model: Any) -> StateDict:
        """Tensors that follow from the config. Export writes them, and import checks any found."""
        return {}

    def caveat(self, model: Any) -> str | None:
        """How the imported model differs from theirs, which the user is told."""
        return None

    # The rest is for `export --format=torch`.

    def writes(self, model: VocoderModel) -> bool:
        return False

    def expressible(self, model: Any, params: Params) -> tuple[Any, Params]:
        """The same function in a form that their code has. `require_form` refuses the rest."""
        return model, params

    def write_config(self, model: Any) -> Config | None:
        """The inverse of `read_config`, or None where `without_config` is enough."""
        raise NotImplementedError

    def nested(self, state: dict[str, Any]) -> dict[str, Any]:
        """What their code expects a checkpoint file to hold."""
        return state


FAMILIES: Registry[type[Family]] = Registry("checkpoint family", "vocoder_tpu.convert.families")


def most_specific(families: Iterable[type[Family]]) -> Family | None:
    chosen = max(families, key=lambda family: len(family.__mro__), default=None)
    return chosen() if chosen else None
