import importlib
import os
import shutil
import sys

import numba
import pytest

from vocoder_tpu.kernels.native import compiling

MODULE = """
import numba
from vocoder_tpu.kernels.native import compiling

@compiling.cached
@numba.njit
def answer():
    return numba.helper_constant
"""


@pytest.fixture
def in_a_new_process(tmp_path, monkeypatch):
    """Gives `answer`. It returns an earlier constant only if its code came from the disk."""
    (tmp_path / "kernel.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def start(constant, digest="first"):
        monkeypatch.setattr(numba, "helper_constant", constant, raising=False)
        monkeypatch.setattr(compiling, "source_digest", lambda: digest)
        sys.modules.pop("kernel", None)
        return importlib.import_module("kernel").answer

    return start


def test_code_on_disk_is_reused_until_any_of_the_package_changes(in_a_new_process):
    assert in_a_new_process(1)() == 1
    assert in_a_new_process(2)() == 1
    assert in_a_new_process(2, "second")() == 2
    assert in_a_new_process(3, None)() == 3
    assert in_a_new_process(4, None)() == 4


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_file_is_replaced(in_a_new_process, tmp_path, pattern, share):
    in_a_new_process(1)()
    (path,) = tmp_path.rglob(pattern)
    os.truncate(path, int(share * path.stat().st_size))
    assert in_a_new_process(2)() == 2
    assert in_a_new_process(3)() == 2


def test_a_cache_that_can_no_longer_be_written_is_only_slower(in_a_new_process, tmp_path):
    answer = in_a_new_process(1)
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert answer() == 1
