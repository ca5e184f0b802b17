import numpy as np
import pytest

from tests.jobs import command
from tests.speech import sample, write
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.datasets.beam_pipeline import BeamWriter
from vocoder_tpu.datasets.prepare import DataRequest, prepare

pytest.importorskip("apache_beam")
pytestmark = pytest.mark.slow


@pytest.fixture
def voice(tmp_path, small_parts):
    for number in range(1, 10):
        folder = tmp_path / ("valid" if number == 9 else "train")
        write(folder / f"{number}.wav", sample(number, 2))
        np.save(folder / f"{number}.npy", log_mel(sample(number, 2), MelSpec()) + 0.03)
    (tmp_path / "train/4.wav").write_text("not audio")
    return tmp_path


def contents(data_dir):
    files = [path for path in data_dir.glob("vocoder*/*/*") if path.name != "checked.txt"]
    return {str(path.relative_to(data_dir)): path.read_bytes() for path in files}


def test_worker_processes_give_the_same_bytes_as_the_local_path(voice, data_dir, monkeypatch):
    flags = ("prepare", "--config=hifigan", f"--data={voice}/train", f"--valid={voice}/valid")
    assert command(*flags, "--peak=0.9") == 0
    monkeypatch.setenv("TFDS_DATA_DIR", str(voice / "beam"))
    monkeypatch.setattr("vocoder_tpu.datasets.parts.write_source", None)  # Not in this process.
    options = "--direct_num_workers=2 --direct_running_mode=multi_processing"
    assert command(*flags, "--peak=0.9", f"--beam_pipeline_options={options}") == 0
    assert len(contents(data_dir)) == 2 * 5 + 3
    assert contents(voice / "beam") == contents(data_dir)


def test_a_failed_pipeline_keeps_its_parts_in_the_bucket(voice, gcs, monkeypatch, capsys):
    def prepared():
        writer = BeamWriter("--direct_num_workers=1")
        return prepare(DataRequest(str(voice / "train")), MelSpec(), False, writer)

    gcs.failing = {"GET .*/beam-.*/3.*alt=media": 403}
    with pytest.raises(Refusal, match=r"Beam pipeline failed.*keeps the finished parts"):
        prepared()
    finished = {name: gcs.objects[name] for name in gcs.objects if "tfrecord" in name}
    assert 0 < len(finished) < 4
    gcs.failing = {}
    assert len(prepared().index.names) == 7
    assert finished.items() < gcs.objects.items()
    assert not [name for name in gcs.objects if "beam-" in name]


def test_a_workers_refusal_reaches_the_user(voice, monkeypatch):
    np.save(voice / "train/7.npy", np.roll(np.load(voice / "train/7.npy"), 20, axis=0))
    with pytest.raises(Refusal, match=r"^These mels do not line up with their audio: 7\.wav"):
        prepare(DataRequest(str(voice / "train")), MelSpec(), False, BeamWriter(""))
