import threading

import fsspec
import pytest

from tests.fake_gcs import FakeGcs


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    return tmp_path / "tfds"


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr("vocoder_tpu.datasets.folder.GROUP_FILES", 2)


@pytest.fixture
def gcs(data_dir, tmp_path, monkeypatch):
    """A stand-in bucket on loopback, which holds TFDS_DATA_DIR."""
    with FakeGcs() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name, value in server.environment(tmp_path / "home").items():
            monkeypatch.setenv(name, value)
        monkeypatch.setitem(fsspec.config.conf, "gcs", {"token": "anon"})
        monkeypatch.setenv("TFDS_DATA_DIR", "gs://bucket/tfds")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        yield server
        server.shutdown()
