import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jaxlib
import numpy as np
import pytest

import vocoder_tpu
from vocoder_tpu.inference.saved_traces import SavedTraces
from vocoder_tpu.storage import caches

ONES = np.ones(3, "f")


def is_traced(folder, scale=2, weights=ONES):
    """Whether a new process has to trace. Either way, its result must be right."""
    traced = []

    def function(scale, carry, weights):
        traced.append(scale)
        return {"sum": carry["sum"] + 1}, scale * weights

    carry, result = SavedTraces(function, folder)(scale, {"sum": np.float32(4)}, weights)
    assert carry == {"sum": 5}
    np.testing.assert_array_equal(result, scale * weights)
    return bool(traced)


def test_a_trace_is_reused_only_for_the_same_model_shapes_and_jaxlib(tmp_path, monkeypatch):
    assert is_traced(tmp_path)
    assert not is_traced(tmp_path, weights=np.arange(3, dtype="f"))
    assert is_traced(tmp_path, scale=3)
    assert is_traced(tmp_path, weights=np.ones(4, "f"))
    monkeypatch.setattr(jaxlib, "__version__", "0.99.0")  # Where Numba's kernel must not be called.
    assert is_traced(tmp_path)


def test_a_trace_belongs_to_the_source_that_made_it(tmp_path, monkeypatch):
    assert is_traced(tmp_path)
    monkeypatch.setattr(caches, "digest_on_disk", lambda: "pulled")
    assert is_traced(tmp_path)  # By a process that was already running, which must not save it.
    monkeypatch.setattr(caches, "DIGEST_AT_IMPORT", "pulled")
    assert is_traced(tmp_path)
    assert not is_traced(tmp_path)


def test_the_digest_is_of_all_the_source_as_it_was_imported(tmp_path):
    unneeded = shutil.ignore_patterns("__pycache__", "sample", "configs")
    shutil.copytree(Path(vocoder_tpu.__file__).parent, tmp_path / "vocoder_tpu", ignore=unneeded)

    def digest(after_import=""):
        script = (
            f"import vocoder_tpu\n{after_import}\n"
            "from vocoder_tpu.storage.caches import source_digest; print(source_digest())"
        )
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)

    first = digest()
    assert digest() == first
    assert digest("open('vocoder_tpu/layers/conv.py', 'a').write('#')") == "None\n"
    assert digest() not in (first, "None\n")


@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_a_truncated_trace_is_replaced(tmp_path, share):
    is_traced(tmp_path)
    (path,) = tmp_path.iterdir()
    os.truncate(path, int(share * path.stat().st_size))
    assert is_traced(tmp_path)
    assert not is_traced(tmp_path)


def test_a_folder_that_cannot_be_written_is_only_slower(tmp_path):
    (tmp_path / "file").touch()
    assert is_traced(tmp_path / "file/traces")


def test_threads_that_want_the_same_program_trace_it_once(tmp_path):
    traced = []

    def function(_, carry, weights):
        traced.append(weights)
        time.sleep(0.1)
        return carry, 2 * weights

    program = SavedTraces(function, tmp_path)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda i: program(None, (), np.float32(i))[1], range(4))
    assert list(results) == [0, 2, 4, 6]
    assert len(traced) == 1
