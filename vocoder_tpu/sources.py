"""Telling one state of this package's code from another, for caches of what it compiles."""

import functools
import hashlib
from pathlib import Path


@functools.cache
def source_digest() -> str:
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
