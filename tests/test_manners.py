"""Importing the package and loading a model leave the application around them as it was."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.fake_gcs import FakeGcs

APPLICATION = """
import json, logging, os, signal, sys, threading
import fsspec, jax, numpy

class OwnBuckets(fsspec.AbstractFileSystem):
    pass

for protocol in ("gs", "gcs"):
    fsspec.register_implementation(protocol, OwnBuckets, clobber=True)
fsspec.config.conf["gcs"] = {"token": "anon"}
jax.devices()

def settings():
    loggers = map(logging.getLogger, ["", "gcsfs", "asyncio", "tensorflow", "jax"])
    return {
        **os.environ,
        **{name: repr(value) for name, value in jax.config.values.items()},
        **{f"logger {each.name}": repr((each.level, each.handlers)) for each in loggers},
        **{name: repr(fsspec.get_filesystem_class(name)) for name in ("gs", "gcs")},
        "hooks": repr([sys.excepthook, sys.unraisablehook, threading.excepthook]),
        "signals": repr([signal.getsignal(number) for number in signal.valid_signals()]),
        "streams": repr([sys.stdout, sys.stderr, os.fstat(1).st_ino, os.fstat(2).st_ino]),
        "TensorFlow": "tensorflow" in sys.modules,
    }

before = settings()
import vocoder_tpu
for model in sys.argv[1:]:
    assert vocoder_tpu.load(model)(numpy.full((3, 80), -5.0)).shape == (768,)
after = settings()
print(json.dumps({name: after.get(name) for name in before if after.get(name) != before[name]}))
print(json.dumps({name: after[name] for name in after if name not in before}))
"""


@pytest.mark.slow
def test_only_usage_reporting_is_turned_off(stored, tmp_path):
    with FakeGcs() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for path in filter(Path.is_file, (stored / "hifigan").rglob("*")):
            server.put(str(path.relative_to(stored / "hifigan")), path.read_bytes())
        kept = {name: os.environ[name] for name in ("PATH", "JAX_PLATFORMS", "XLA_FLAGS")}
        environment = kept | server.environment(tmp_path)
        del environment["GCSFS_NO_TELEMETRY"]
        models = ["gs://bucket/model", "gs://bucket/workdir", stored / "hifigan/workdir"]
        application = subprocess.run(
            [sys.executable, "-c", APPLICATION, *models],
            cwd=Path(__file__).parents[1],
            env=environment,
            capture_output=True,
            text=True,
        )
        server.shutdown()
    assert (application.returncode, application.stderr) == (0, "")
    changed, added = map(json.loads, application.stdout.splitlines())
    assert changed == {}
    assert added == {"GCSFS_NO_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
