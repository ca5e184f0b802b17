"""What the user is told: notices, and the failures that get one message and no traceback."""

import contextlib
import importlib
import sys
from collections.abc import Sequence
from types import ModuleType

import tqdm

MAX_STEPS = 2**31 - 1


class Explained(Exception):
    """A failure whose message says all that the user needs."""

    exit_code = 1


class Refusal(Explained, ValueError):
    """Bad input. The message names the file or field, the cause and the way out."""

    exit_code = 2


class Unavailable(Refusal):
    """A disk or the network failed, and the same command may work later."""

    exit_code = 1


class Diverged(Refusal):
    """Training gives only non-finite updates, and a restart would give the same ones."""

    exit_code = 3


class BucketFailure(Explained):
    """A request to a bucket failed, which says nothing of the file that it asked for.

    It is neither an OSError nor a ValueError, which readers take to mean "missing" or "damaged".
    """


def require(condition: object, message: str) -> None:
    if not condition:
        raise Refusal(message)


def require_positive(owner: object, *fields: str, prefix: str = "") -> None:
    """Refuses a field, or an item of a tuple field, that is not above zero."""
    for field in fields:
        value = getattr(owner, field)
        items = value if isinstance(value, tuple) else (value,)
        require(all(item > 0 for item in items), f"{prefix}{field} is {value}: it must be above 0.")


def require_steps(owner: object, *fields: str, prefix: str = "") -> None:
    """Refuses a number of steps that a compiled step's int32 counter cannot be compared with."""
    for field in fields:
        value = getattr(owner, field)
        require(
            0 <= value <= MAX_STEPS,
            f"{prefix}{field} is {value}: it must lie from 0 to {MAX_STEPS}.",
        )


def name_some(names: Sequence[object], most: int = 10) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def tell(message: str) -> None:
    """Prints a line for the user, above any progress bar."""
    with contextlib.suppress(OSError):  # A dropped connection must not cost the last save.
        tqdm.tqdm.write(message, file=sys.stderr)


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports a library that only some users need."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise Refusal(
            f"This needs {error.name}. In a checkout of vocoder-tpu, run: pip install '.[{extra}]'"
        ) from None
