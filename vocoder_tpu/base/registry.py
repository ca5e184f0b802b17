"""Names for the parts that a config or a saved file chooses: models, critics, losses, tasks."""

import difflib
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from vocoder_tpu.base.errors import Refusal

Part = TypeVar("Part")
Registered = TypeVar("Registered")


class Registry(Generic[Part]):
    """A part registers itself in its own file, and nothing else has to name it.

    The files are those of `package`. A name that none of them has is looked for among the entry
    points of the group called `package`, so that a part can also live in another distribution.
    """

    has_plugins = False  # Whether any registry has loaded code from another distribution.

    def __init__(self, noun: str, package: str) -> None:
        self._noun, self._package = noun, package
        self._parts: dict[str, Any] = {}
        self._searched = False

    def register(self, name: str) -> Callable[[Registered], Registered]:
        def add(part: Registered) -> Registered:
            self._parts[name] = part
            return part

        return add

    def all(self) -> dict[str, Part]:
        """In order of name, which no order of imports can change."""
        if not self._searched:
            folders = importlib.import_module(self._package).__path__
            for module in pkgutil.iter_modules(folders, f"{self._package}."):
                importlib.import_module(module.name)
            self._searched = True
        return dict(sorted(self._parts.items()))

    def __getitem__(self, name: str) -> Part:
        if name not in self.all():
            from importlib import metadata  # Slow to import, and seldom needed.

            for entry in metadata.entry_points(group=self._package, name=name):
                entry.load()
                Registry.has_plugins = True
        if name not in self._parts:
            nearest = difflib.get_close_matches(name, self._parts, 1, 0)[0]
            raise Refusal(
                f"This release has no {self._noun} {name!r}. The nearest is {nearest}, of "
                f"{', '.join(self.all())}."
            )
        return self._parts[name]

    def name_of(self, part: Part) -> str:
        return next(name for name, each in self._parts.items() if each is part)
