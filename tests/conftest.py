import importlib.metadata
import os
import tarfile
from pathlib import Path

import pytest

os.environ["NO_GCE_CHECK"] = "true"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "8"
# The suite's time goes on compiling small programs, and these make that several times faster.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
if importlib.metadata.version("jaxlib").startswith("0.10."):
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"

# As every command does. Tests import the libraries that read these before any command runs.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
importlib.import_module("vocoder_tpu.cli.process").share_bucket_client()


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the slow, end-to-end tests too")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        slow = [item for item in items if item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Nothing is read from or left in the user's folders. Workers share compiled programs."""
    root = tmp_path_factory.getbasetemp()
    os.environ["TFDS_DATA_DIR"] = str(root / "tfds")
    os.environ["VOCODER_TPU_RUNS"] = str(root / "runs")
    os.environ["XDG_CACHE_HOME"] = str((root.parent if "popen" in root.name else root) / "cache")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ["XDG_CACHE_HOME"] + "/compiled"
    importlib.import_module("vocoder_tpu.cli.compile_cache").keep_compiled_programs(
        os.environ["JAX_COMPILATION_CACHE_DIR"]
    )


@pytest.fixture
def stored(tmp_path):
    """Holds a workdir and a model folder for each vocoder of release 0.1.0, as it wrote them."""
    with tarfile.open(Path(__file__).parent / "formats/version_1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def folder_from_environment(variable):
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def speech():
    """Real speech, in `train/` and `test/`."""
    return folder_from_environment("VOCODER_TPU_SPEECH")


@pytest.fixture(scope="session")
def pretrained():
    """The HiFi-GAN authors' V2 generator, with its config.json and LJ001-0002.npz."""
    return folder_from_environment("VOCODER_TPU_PRETRAINED") / "hifigan_v2"
