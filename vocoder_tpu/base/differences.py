"""Comparing settings, so that a message can name those that differ."""

import json
from typing import Any


def differences(first: Any, second: Any, name: str = "", *, shared_only: bool = False) -> list[str]:
    """Each place where two JSON values differ, as "name: first vs second".

    With `shared_only`, a field that only one of them has does not count.
    """
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return [] if as_json(first) == as_json(second) else [f"{name}: {first} vs {second}"]
    return [
        difference
        for key in first | second
        if not shared_only or (key in first and key in second)
        for difference in differences(
            first.get(key), second.get(key), f"{name}.{key}".lstrip("."), shared_only=shared_only
        )
    ]


def as_json(value: Any) -> Any:
    return json.loads(json.dumps(value))
