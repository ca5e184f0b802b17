import pytest

from tests.speech import SAMPLE, sample, tool, write
from vocoder_tpu.audio.mel import MelSpec
from vocoder_tpu.datasets.copies import find_copies
from vocoder_tpu.datasets.holdout import split_corpus
from vocoder_tpu.datasets.prepare import DataRequest, prepare

FORMATS = {
    "wav/{}.wav": "-ar 16000",
    "mp3/{}.mp3": "-write_xing 0",
    "take-{}.m4a": "-af volume=0.5",
}


def prepared(folder):
    return prepare(DataRequest(str(folder)), MelSpec(), f0=False)


@pytest.mark.parametrize("recordings", [1, 3])
def test_one_recording_in_several_formats_is_never_on_both_sides(tmp_path, recordings):
    for number in range(1, recordings + 1):
        for name, options in FORMATS.items():
            path = tmp_path / "in" / name.format(f"r{number}")
            path.parent.mkdir(parents=True, exist_ok=True)
            tool("ffmpeg", "-i", SAMPLE / f"{number:02}.flac", *options.split(), path)
    corpus = prepared(tmp_path / "in")
    train, (held_out,) = split_corpus(corpus)
    numbers = [name.rpartition(".")[0][-1] for name in corpus.index.names]
    # An MP3 with no header starts 1,105 samples late.
    lags = [1105 / 256 * name.endswith("mp3") for name in corpus.index.names]
    assert len(train) == 3 * recordings
    for span in train:
        if numbers[span.clip] == numbers[held_out.clip]:
            assert 0 <= held_out.start - lags[held_out.clip] - (span.stop - lags[span.clip]) < 3
        else:
            assert span.stop == corpus.index.frames[span.clip]


def test_other_recordings_of_one_name_and_length_are_not_copies(tmp_path):
    for number in range(1, 12):
        write(tmp_path / f"in/speaker{number}/001.wav", sample(number, seconds=3))
    corpus = prepared(tmp_path / "in")
    assert not any(find_copies(corpus, clip) for clip in range(11))


def test_a_late_copy_gives_no_held_out_audio_back_to_training(tmp_path, monkeypatch):
    """Each of two held-out clips is compared with other candidates, so only one may find a pair."""
    for number in range(40):
        write(tmp_path / f"in/{number}.wav", sample(1, 1.1))
    asked = []

    def one_way(_, clip):
        asked.append(clip)
        return dict.fromkeys(asked[:-1], 0)

    monkeypatch.setattr("vocoder_tpu.datasets.holdout.find_copies", one_way)
    monkeypatch.setattr("vocoder_tpu.datasets.holdout.MAX_SHARE", 0.03)
    train, held_out = split_corpus(prepared(tmp_path / "in"))
    stops = {span.clip: span.stop for span in train}
    assert len(held_out) == 2
    assert all(stops[span.clip] <= span.start for span in held_out)
