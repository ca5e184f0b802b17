import importlib

import numba

from vocoder_tpu.kernels.native import compiling

MODULE = """
import numba
from vocoder_tpu.kernels.native import compiling

@compiling.cached(numba.njit)
def answer():
    return numba.helper_constant
"""


def test_code_on_disk_is_reused_until_any_of_the_package_changes(tmp_path, monkeypatch):
    (tmp_path / "kernel.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)

    def in_a_new_process(constant, digest):
        monkeypatch.setattr(numba, "helper_constant", constant, raising=False)
        monkeypatch.setattr(compiling, "source_digest", lambda: digest)
        return importlib.reload(importlib.import_module("kernel")).answer()

    assert in_a_new_process(1, "first") == 1
    assert in_a_new_process(2, "first") == 1
    assert in_a_new_process(2, "second") == 2
