"""Every path as gs://, through the real clients, against a stand-in on loopback."""

import asyncio
import io
import json
import os
import subprocess
import sys
import threading
import types

import fsspec
import numpy as np
import pytest
import soundfile
from etils import epath
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import vocoder_tpu
from tests.fake_gcs import FakeGcs
from tests.jobs import assert_same_run, command, logged, refusal
from tests.speech import RATE, sample
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.datasets.offline_tfds import tfds
from vocoder_tpu.datasets.prepare import DataRequest, prepare
from vocoder_tpu.datasets.spans import Span

pytestmark = pytest.mark.slow
TRAIN = ("train", "--config=wavegru:tiny", "--data=gs://bucket/speech")
RUN = "gs://bucket/run"
RESUME = (*TRAIN, f"--workdir={RUN}", "--config.checkpoint_every=5", "--config.keep_checkpoints=3")


def wav(audio):
    soundfile.write(content := io.BytesIO(), audio, RATE, "FLOAT", format="WAV")
    return content.getvalue()


def npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with FakeGcs() as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name, value in server.environment(tmp_path_factory.mktemp("home")).items():
            patch.setenv(name, value)
        patch.setitem(fsspec.config.conf, "gcs", {"token": "anon"})
        patch.setenv("TFDS_DATA_DIR", "gs://bucket/tfds")
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("first_machine")))
        # Retries would take half a minute.
        patch.setattr(
            "gcsfs.retry.asyncio", types.SimpleNamespace(sleep=lambda _: asyncio.sleep(0))
        )
        for number, name in enumerate(["a.wav", "in/b [1] #é?.wav", "c.wav"], 1):
            server.put(f"speech/{name}", wav(sample(number, 1)))
        server.put("speech/in/", b"")  # As the Cloud console makes a folder.
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def trained(server):
    assert command(*RESUME) == 0


@pytest.fixture
def gcs(server, tmp_path, monkeypatch):
    """The bucket, seen from a new machine. It is put back afterwards."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    before = dict(server.objects)
    server.requests.clear()
    yield server
    server.objects, server.failing = before, {}


def saved_steps(gcs):
    return sorted({int(name.partition("/")[0]) for name in gcs.files("run/checkpoints/")})


def downloads(gcs, prefix):
    return [each for each in gcs.requests if f"/o/{prefix}" in each and "alt=media" in each]


def copy(gcs, origin, destination):
    for name, content in gcs.files(origin).items():
        gcs.put(destination + name, content)


def test_a_new_machine_resumes_past_bad_checkpoints(trained, gcs, tmp_path, capsys):
    assert saved_steps(gcs) == [10, 15, 20]
    copy(gcs, "run/", "unbroken/")
    del gcs.objects["run/checkpoints/20/commit_success.txt"]
    arrays = gcs.files("run/checkpoints/15/model/")
    largest = max((name for name in arrays if "/d/" in name), key=lambda name: len(arrays[name]))
    gcs.put(f"run/checkpoints/15/model/{largest}", arrays[largest][:100])
    bad = {step: gcs.files(f"run/checkpoints/{step}/") for step in (15, 20)}

    assert command(*RESUME) == 0
    assert "Resuming at step 10" in capsys.readouterr().err
    assert_same_run(RUN, "gs://bucket/unbroken")
    assert saved_steps(gcs) == [10, 15, 20]
    kept = {name.partition("/")[0] for name in gcs.files("run/unreadable/")}
    assert {int(name[:2]): gcs.files(f"run/unreadable/{name}/") for name in kept} == bad
    assert downloads(gcs, "tfds/") and not downloads(gcs, "speech/")

    shown = []
    for name, content in gcs.files("run/events.").items():
        (tmp_path / name).write_bytes(content)
        for event in LegacyEventFileLoader(str(tmp_path / name)).Load():
            shown += [event.step for value in event.summary.value if value.tag == "learning_rate"]
    assert sorted(shown) == [line["step"] for line in logged(RUN)] == [5, 10, 15, 20]


@pytest.mark.parametrize(
    ("requests", "status"),
    [
        (r"checkpoints/20/model/.*d/\w+\?alt=media", 503),
        (r"checkpoints/20/checksums/metadata\?alt=media", 429),
        (r"checkpoints/20/commit_success", 500),
        (r"/o/run/checkpoints/20(\?|$)", 502),  # gcsfs's own `isdir` takes this for a no.
        (r"run\.json\?alt=media", 503),
    ],
)
def test_a_failed_request_is_not_damage(trained, gcs, capsys, requests, status):
    before, gcs.failing = dict(gcs.objects), {requests: status}
    assert "run the same command again" in refusal(capsys, *RESUME, code=1)
    assert gcs.objects == before


def test_a_failed_download_skips_no_recording(gcs, capsys):
    arguments = ("prepare", "--config=hifigan", "--data=gs://bucket/speech")
    gcs.failing = {r"c\.wav\?alt=media": 503}
    assert "gs://bucket/speech/c.wav failed" in refusal(capsys, *arguments, code=1)
    gcs.failing = {}
    assert command(*arguments) == 0
    assert "3 recordings, 0.0 min, 0 skipped" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("workdir", "failing", "message"),
    [
        ("gs://mistyped/run", {}, "no bucket gs://mistyped"),
        (RUN, {"": 401}, "gcloud auth"),
        (RUN, {"": 403}, "Storage Object Admin"),
    ],
)
def test_a_bucket_out_of_reach_is_explained(gcs, capsys, caplog, workdir, failing, message):
    gcs.failing = failing
    assert message in refusal(capsys, *TRAIN, f"--workdir={workdir}", code=1)
    assert not any(record.exc_info for record in caplog.records)


def test_a_failed_upload_fails_the_command(trained, gcs, capsys):
    gcs.failing = {"POST /upload": 503}
    export = ("export", f"--model={RUN}", "--format=safetensors", "--output=gs://bucket/model")
    assert "gs://bucket failed" in refusal(capsys, *export, code=1)


def test_a_vm_keeps_its_own_account(gcs):
    code = "import vocoder_tpu.datasets.quiet_tensorflow, google.auth; print(google.auth.default())"
    environment = {name: value for name, value in os.environ.items() if name != "NO_GCE_CHECK"}
    assert b"compute_engine" in subprocess.check_output(
        [sys.executable, "-c", code], env=environment
    )


def test_what_another_host_writes_is_seen(gcs):
    folder = epath.Path("gs://bucket/speech")
    assert "new.wav" not in [path.name for path in folder.iterdir()]
    gcs.put("speech/new.wav", b"")
    assert (folder / "new.wav").exists()


def clip(number, data="gs://bucket/speech", mels=None):
    corpus = prepare(DataRequest(data, mels), MelSpec(), f0=False)
    return corpus.read_span(Span(number, 0, corpus.index.frames[number]))


def test_a_changed_object_is_prepared_again(gcs):
    np.testing.assert_array_equal(clip(0).audio, sample(1)[: 86 * 256])
    gcs.put("speech/a.wav", wav(sample(4, 1)))  # Of the same size.
    np.testing.assert_array_equal(clip(0).audio, sample(4)[: 86 * 256])


def test_preparing_downloads_each_recording_once(gcs):
    gcs.put("speech/d.wav", wav(sample(4, 1)))
    clip(0)
    assert len(downloads(gcs, "speech/")) == 4


def test_a_start_lists_the_corpus_by_the_page(gcs):
    clip(0)
    for number in range(3000):
        gcs.put(f"speech/{number // 10}/{number}.txt", b"")
    gcs.requests.clear()
    clip(0)
    assert len(gcs.requests) < 25


def test_a_damaged_corpus_in_the_bucket_is_replaced(gcs, tmp_path, monkeypatch, capsys):
    expected = clip(1).audio
    for name in [name for name in gcs.objects if "tfrecord" in name]:
        gcs.put(name, b"damaged")
    for machine, preparations in (("second", 1), ("third", 0)):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / machine))
        capsys.readouterr()
        np.testing.assert_array_equal(clip(1).audio, expected)
        assert ("Preparing" in capsys.readouterr().err) == preparations


def test_given_mels(gcs):
    for number, stem in enumerate(["a", "b [1] #é?", "c"], 1):
        mel = np.asarray(log_mel(sample(number, 1), MelSpec())) + 0.03125
        gcs.put(f"mels/{stem}.npy", npy(mel.T))
    np.testing.assert_allclose(clip(1, mels="gs://bucket/mels/").mel, mel, atol=3e-4)


def test_a_tfds_dataset_in_the_bucket(gcs, tmp_path):
    builder = tfds.builder("ljspeech", data_dir=tmp_path / "made")
    builder.data_path.mkdir(parents=True)
    writer = tfds.core.SequentialWriter(builder.info, max_examples_per_shard=9)
    writer.initialize_splits(["train", "other"])
    speech = np.round(sample(1, 1) * 32768).astype(np.int16)
    example = {"id": "a", "speech": speech, "text": "", "text_normalized": ""}
    writer.add_examples({"train": [example], "other": [example]})
    writer.close_all()
    for path in builder.data_path.iterdir():
        gcs.put(f"tfds/{builder.info.full_name}/{path.name}", path.read_bytes())
    np.testing.assert_array_equal(clip(0, "tfds:ljspeech").audio, sample(1)[: 86 * 256])
    assert not downloads(gcs, f"tfds/{builder.info.full_name}/ljspeech-other")


def test_training_from_python_needs_no_other_bucket_client(trained, gcs, monkeypatch):
    monkeypatch.setattr(epath.gpath, "_is_tf_installed", lambda: True)
    monkeypatch.setattr(epath.backend, "tf_backend", None)
    assert vocoder_tpu.train("wavegru:tiny", "gs://bucket/python", data="gs://bucket/speech") == 20
    assert gcs.files("python/checkpoints/20/scores/")
    assert epath.Path(RUN)._backend is None


def test_a_check_leaves_the_bucket_as_it_was(trained, gcs):
    before = gcs.files("run/")
    assert command("check", *TRAIN[1:], f"--workdir={RUN}") == 0
    assert gcs.files("run/") == before
    assert any("POST" in each and "run/.check-" in each for each in gcs.requests)


def test_using_a_model(trained, gcs, capsys):
    model = "gs://bucket/new/model"
    assert command("export", f"--model={RUN}", "--format=safetensors", f"--output={model}") == 0
    vocoder = vocoder_tpu.load(f"{RUN}/checkpoints/20")
    mel = vocoder.mel(sample(1, 1), RATE)
    gcs.put("given/mel.npy", npy(mel))
    inputs = ("gs://bucket/given/mel.npy", "gs://bucket/speech/in")
    assert command("synthesize", f"--model={model}", "--output=gs://bucket/out", *inputs) == 0
    written = gcs.files("out/")
    assert sorted(written) == ["b [1] #é?.wav", "mel.wav"]
    audio = soundfile.read(io.BytesIO(written["mel.wav"]))[0]
    np.testing.assert_allclose(audio, np.clip(vocoder(mel), -1, 1), atol=1e-4)

    data = "--data=gs://bucket/speech/in"
    evaluate = ("evaluate", f"--model={model}", data)
    assert "no bucket" in refusal(capsys, *evaluate, "--output=gs://mistyped/report", code=1)
    assert command(*evaluate, "--output=gs://bucket/report") == 0
    report = gcs.files("report/")
    assert [row["name"] for row in json.loads(report["report.json"])["clips"]] == ["b [1] #é?.wav"]
    assert b"<audio" in report["index.html"]

    tuning = (f"--init_from={RUN}", "--workdir=gs://bucket/tuned", "--config.num_steps=5")
    assert command(*TRAIN, *tuning) == 0
    assert logged("gs://bucket/tuned")[0]["sparsity"] == logged(RUN)[-1]["sparsity"]
