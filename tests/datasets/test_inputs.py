import numpy as np
import pytest

from tests.speech import RATE, sample, tool, write
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.audio.samples import resample
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.cli.data_request import data_request
from vocoder_tpu.cli.flags import parse
from vocoder_tpu.datasets.holdout import split_corpus
from vocoder_tpu.datasets.prepare import prepare
from vocoder_tpu.datasets.spans import Span


def prepared(*flags):
    request = data_request(parse(["train", "--config=hifigan", *flags]), config=None)
    return prepare(request, MelSpec(), f0=False)


def sides(corpus):
    return [sorted(corpus.name_of(span.clip) for span in side) for side in split_corpus(corpus)]


@pytest.fixture(autouse=True)
def voices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate(["anna/1", "anna/2", "anna/3", "ben/1", "ben/2"], 1):
        write(tmp_path / f"{name}.wav", sample(number, 2))


def test_every_data_is_used_and_each_recording_once(tmp_path):
    (tmp_path / "list.txt").write_text("anna/1.wav\nben/2.wav\n")
    corpus = prepared("--data=anna", "--data=list.txt", "--data=anna/")
    assert corpus.index.names == ["data1/1.wav", "data1/2.wav", "data1/3.wav", "data2/ben/2.wav"]
    np.testing.assert_array_equal(corpus.read_span(Span(3, 0, 9)).audio, sample(5)[: 9 * 256])


def test_a_list_of_a_whole_folder_is_that_corpus(tmp_path):
    (tmp_path / "anna/metadata.csv").write_text("3|c\n1|a\n2|b\n")
    listed, folder = prepared("--data=anna/metadata.csv"), prepared("--data=anna")
    assert listed.identity == folder.identity


def test_valid_is_never_trained_on_in_any_copy_and_all_the_rest_is(tmp_path, capsys):
    (tmp_path / "valid.txt").write_text("anna/2.wav\n")
    write(tmp_path / "anna/same bytes.wav", sample(4, 2))
    write(tmp_path / "anna/quieter.wav", resample(sample(5, 2), RATE, 16000) / 2, 16000)
    for _ in ("when it is prepared", "and when it is used again"):
        corpus = prepared("--data=anna", "--valid=valid.txt", "--valid=ben")
        assert sides(corpus) == [
            ["data1/1.wav", "data1/3.wav"],
            ["valid1/2.wav", "valid2/1.wav", "valid2/2.wav"],
        ]
        assert all(span.stop - span.start == 172 for side in split_corpus(corpus) for span in side)
    assert "Not training on 2 recordings" in capsys.readouterr().err
    assert corpus.identity != prepared("--data=anna", "--data=ben").identity


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data=anna --valid=anna", "Every recording of --data is in --valid"),
        ("--data=copy --valid=anna", "Every recording of --data has the same sound"),
        ("--data=anna --valid=broken", r"broken has no usable audio.*--valid"),
        ("--data=anna --valid=", "empty"),
        ("--data=anna --data=copy", "Some of the data has mels, but .*anna has none"),
        ("--data=anna --peak=95", "--peak is 95"),
        ("--data=anna --peak=-1", "--peak is -1"),
    ],
)
def test_refusals(tmp_path, flags, message):
    write(tmp_path / "copy/a.wav", sample(1, 2))
    if "mels" in message:
        np.save(tmp_path / "copy/a.npy", log_mel(sample(1, 2), MelSpec()))
    write(tmp_path / "broken/a.wav", np.zeros(3))
    with pytest.raises(Refusal, match=message):
        prepared(*flags.split())


def test_each_recording_is_brought_to_the_peak(tmp_path):
    clips = [np.zeros(RATE, "f"), sample(1) / 50, np.tile(-sample(2), 6) * 3]
    for number, audio in enumerate(clips):
        write(tmp_path / f"in/{number}.wav", audio)
    corpus = prepared("--data=in", "--peak=0.95")
    for number, audio in enumerate(clips):
        stored = corpus.read_span(Span(number, 0, corpus.frames[number]))
        expected = 0.95 * audio / (np.abs(audio).max() or 1)
        np.testing.assert_allclose(stored.audio, expected[: len(stored.audio)], atol=2e-5)
        np.testing.assert_allclose(stored.mel, log_mel(expected, MelSpec()), atol=2e-3)
    assert corpus.identity != prepared("--data=in").identity


def test_a_list_in_a_bucket_takes_few_requests(tmp_path, gcs):
    for number in range(50):
        gcs.put(f"voice/wavs/{number}.wav", (tmp_path / "anna/1.wav").read_bytes())
    rows = [f"wavs/{n}.wav\n{n + 10}|text\ngs://bucket/voice/wavs/{n + 20}.wav\n" for n in range(9)]
    gcs.put("voice/train.txt", "".join(rows).encode())
    assert len(prepared("--data=gs://bucket/voice/train.txt").index.names) == 27
    gcs.requests.clear()
    prepared("--data=gs://bucket/voice/train.txt")
    assert len(gcs.requests) < 27


def test_audio_of_rarer_kinds_is_read_and_other_files_are_counted(tmp_path, capsys):
    kinds = {"4.mka": "flac", "5.m4b": "aac", "6.3gp": "aac", "7.wv": "wavpack"}
    for name, codec in kinds.items():
        tool("ffmpeg", "-i", "anna/1.wav", "-c:a", codec, f"anna/{name}")
    # One second of AMR's frames for its lowest bit rate.
    (tmp_path / "anna/8.amr").write_bytes(b"#!AMR\n" + (b"\x04" + bytes(range(12))) * 50)
    (tmp_path / "anna/1.txt").write_text("A transcript.")
    assert prepared("--data=anna").index.names[3:] == ["4.mka", "5.m4b", "6.3gp", "8.amr"]
    assert "Not reading these files of anna: 1 .wv. If" in capsys.readouterr().err


def test_a_prepared_corpus_cannot_drop_its_given_mels(tmp_path):
    for number in (4, 5):
        np.save(tmp_path / f"ben/{number - 3}.npy", log_mel(sample(number, 2), MelSpec()))
    given, own = (prepared("--data=ben", *flags).folder for flags in ([], ["--mels=none"]))
    assert not prepared(f"--data={own}", "--mels=none").has_given_mels
    with pytest.raises(Refusal, match="--mels=none cannot apply"):
        prepared(f"--data={given}", "--mels=none")
