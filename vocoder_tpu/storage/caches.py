"""Where caches live, and the digest of this package's code that their keys include."""

import hashlib
import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "vocoder_tpu", name).expanduser()


def digest_on_disk() -> str | None:
    try:
        root = Path(__file__).parents[1]
        files = sorted({*root.rglob("*.py"), *root.glob("configs/*.py")})  # That may be a link.
        return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
    except OSError:  # An upgrade is replacing them.
        return None


DIGEST_AT_IMPORT = digest_on_disk()  # The package imports this module before any other.


def source_digest() -> str | None:
    """None if the source has changed since it was imported, as after a `git pull` during a run.

    Some modules are imported late, so the process may then hold code of both versions, and must
    neither read nor write a cache of code.
    """
    return DIGEST_AT_IMPORT if digest_on_disk() == DIGEST_AT_IMPORT else None
