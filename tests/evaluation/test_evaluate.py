import base64
import html.parser
import io
import json
import sys
import time
import weakref

import numpy as np
import pytest
import soundfile
from etils import epath
from PIL import Image
from scipy import stats

from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.evaluation import evaluate as evaluation
from vocoder_tpu.evaluation.clips import Clip

RATE = 22050


class FakeVocoder:
    """Gives back the audio that its last mel came from, through `damage`."""

    sample_rate, hop_length = RATE, 256

    def __init__(self, damage=lambda audio: audio / 2, centered=False):
        self.damage, self.mel_spec, self.warm = damage, MelSpec(centered=centered), None

    def warm_up(self, mel):
        self.warm = mel

    def mel(self, audio, sample_rate):
        self.audio = np.pad(audio, (0, self.hop_length))
        return log_mel(audio, self.mel_spec)

    def __call__(self, mel, seed=0, mel_format=None):
        assert self.warm is mel and len(mel)
        return self.damage(self.audio[: len(mel) * self.hop_length])


def evaluate(vocoder, clips, output, others=()):
    candidates = [
        evaluation.Candidate(each, {"model": f"<b>run {number}", "step": 10 * number})
        for number, each in enumerate([vocoder, *others], 1)
    ]
    return evaluation.evaluate(candidates, (Clip(*clip) for clip in clips), output)


class Page(html.parser.HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed((folder / "index.html").read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)

    def files(self, kind):
        urls = [attrs["src"] for tag, attrs in self.tags if tag == kind]
        return [io.BytesIO(base64.b64decode(url.split(",")[1])) for url in urls]

    def sounds(self):
        return [soundfile.read(file)[0] for file in self.files("audio")]


@pytest.fixture
def output(tmp_path):
    return epath.Path(tmp_path) / "new/report"


def noise(samples):
    return np.random.default_rng(0).normal(0, 0.1, samples).astype(np.float32)


@pytest.mark.parametrize("centered", [False, True], ids=["shorter output", "longer output"])
def test_scores_a_known_damage(output, sentence, centered):
    clips = iter([("speech", sentence), ("noise", noise(RATE))])
    report = evaluate(FakeVocoder(centered=centered), clips, output)
    assert json.loads((output / "report.json").read_text()) == report
    assert {"version", "sample_rate", "mean", "counts", "clips"} < {*report}
    assert (report["model"], report["step"]) == ("<b>run 1", 10)
    speech, hiss = report["clips"]
    assert (speech["name"], speech["seconds"]) == ("speech", 3)
    assert speech["stoi"] == pytest.approx(1) and speech["pitch_error_cents"] < 10
    assert hiss["mel_l1"] == pytest.approx(np.log(2), rel=1e-3)
    assert hiss["stft_error"] == pytest.approx(0.5 + np.log(2), rel=1e-3)


def test_undefined_metrics_are_null_and_stay_out_of_the_mean(output, sentence):
    clips = [("speech", sentence), ("silence", 0 * sentence)]
    clips += [(f"{samples} samples", noise(samples)) for samples in (2205, 256, 255, 0)]
    report = evaluate(FakeVocoder(), clips, output)
    speech, silence, *_, under_a_frame, empty = report["clips"]
    for key in "pesq", "stoi", "dnsmos", "dnsmos_recording":
        assert report["mean"][key] == speech[key]
        assert [clip[key] for clip in report["clips"][1:]] == [None] * 5
    assert silence["mel_l1"] == 0 and silence["stft_error"] is None
    assert under_a_frame["mel_l1"] is None and empty.keys() == speech.keys()
    assert report["mean"]["mel_l1"] == pytest.approx(3 * np.log(2) / 4, rel=0.02)
    assert (report["counts"]["mel_l1"], report["counts"]["stoi"]) == (4, 1)


def test_speed_is_audio_over_synthesis_time(output):
    vocoder = FakeVocoder(lambda audio: time.sleep(0.25) or audio)
    report = evaluate(vocoder, [("a", noise(RATE))], output)
    assert 1 < report["mean"]["times_real_time"] < 4


def test_without_pesq_the_hint_comes_once(output, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pesq", None)
    report = evaluate(FakeVocoder(), [("a", noise(RATE))] * 2, output)
    assert report["mean"]["pesq"] is None and report["mean"]["stoi"] == pytest.approx(1)
    assert capsys.readouterr().err.count("pip install") == 1


def test_a_long_recording_is_scored_in_pieces_and_its_worst_is_shown(output):
    # 75 bursts are more utterances than PESQ has room for.
    gate = np.arange(45 * RATE) % (0.6 * RATE) < 0.3 * RATE
    audio = noise(len(gate)) * np.where(gate, 1, 0.003).astype(np.float32)
    vocoder = FakeVocoder(lambda x: np.concatenate([x[: 30 * RATE], x[30 * RATE :] / 2]))
    report = evaluate(vocoder, [("long", audio)], output)
    assert report["mean"]["mel_l1"] == pytest.approx(np.log(2) / 3, rel=0.02)
    page = Page(output)
    real, fake = page.sounds()
    assert len(real) <= 15 * RATE and fake.std() == pytest.approx(real.std() / 2, rel=0.01)
    assert "Recording, from 30.0 s" in page.texts


def test_only_the_worst_clips_are_embedded_and_none_is_kept(output, monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_EXCERPTS", 2)
    alive = weakref.WeakValueDictionary()

    def clips():
        for frames in 6, 9, 5, 8, 7:
            assert len(alive) <= 1
            alive[frames] = audio = noise(frames * 256)
            yield f"clip {frames}", audio

    evaluate(FakeVocoder(lambda audio: audio * (256 / len(audio))), clips(), output)
    page = Page(output)
    names = [text for text in page.texts if text.startswith("clip ")]
    assert names == [f"clip {frames}" for frames in (9, 8, 7, 6, 5)]
    assert [len(sound) // 256 for sound in page.sounds()] == [9, 9, 8, 8]
    assert [Image.open(file).size for file in page.files("img")] == [(9, 80)] * 2 + [(8, 80)] * 2


def test_loud_output_is_clipped_on_the_page(output):
    audio = noise(2560)
    evaluate(FakeVocoder(lambda audio: audio * 20), [("a", audio)], output)
    np.testing.assert_allclose(Page(output).sounds(), [audio, (audio * 20).clip(-1, 1)], atol=1e-4)


def test_names_are_plain_text_and_the_page_needs_no_other_file(output):
    names = ["a/<script>alert(1)</script>", '"it\'s" <img src=x> &amp;', "語音/é", "latin-\udce9"]
    evaluate(FakeVocoder(), [(name, noise(512)) for name in names], output)
    clips = json.loads((output / "report.json").read_text())["clips"]
    assert [clip["name"] for clip in clips] == names
    page = Page(output)
    assert {*names[:3], "latin-?"} <= set(page.texts)
    links = [attrs[key] for _, attrs in page.tags for key in ("src", "href") if key in attrs]
    assert links and all(link.startswith("data:") for link in links)


def test_refusals_write_nothing(output):
    with pytest.raises(Refusal, match="no clips"):
        evaluate(FakeVocoder(), [], output)
    with pytest.raises(Refusal, match=r"NaN.*a\.wav"):
        evaluate(FakeVocoder(lambda x: x * np.nan), [("a.wav", noise(512))], output)
    assert not list(output.iterdir())
    (output / "file").write_text("kept")
    with pytest.raises(Refusal, match="Cannot make the folder"):
        evaluate(FakeVocoder(), [("a", noise(512))], output / "file")


def test_models_are_compared_clip_by_clip(output):
    def quieter_if_longer(audio):
        return audio / (4 + len(audio) / 2560)

    clips = [(f"clip {frames}", noise(frames * 256)) for frames in (0, 8, 9, 12, 20)]
    others = [FakeVocoder(quieter_if_longer), FakeVocoder()]
    report = evaluate(FakeVocoder(), clips, output, others)
    assert json.loads((output / "report.json").read_text()) == report
    first, worse, same = report["models"]
    assert first["mean"]["mel_l1"] == evaluate(FakeVocoder(), clips, output / "1")["mean"]["mel_l1"]
    errors = [[clip["mel_l1"] for clip in each["clips"][1:]] for each in (worse, first)]
    low, high = stats.ttest_rel(*errors).confidence_interval(0.95)
    expected = {"mean": (low + high) / 2, "low": low, "high": high, "count": 4}
    assert worse["difference"]["mel_l1"] == pytest.approx(expected)
    assert same["difference"]["mel_l1"] == {"mean": 0, "low": 0, "high": 0, "count": 4}
    assert same["difference"]["stoi"] == {"mean": None, "low": None, "high": None, "count": 0}

    page = Page(output)
    assert f"{expected['mean']:+.3f} ({low:+.3f} to {high:+.3f}), worse" in page.texts
    assert "<b>run 2, step 20, at 22,050 Hz" in page.texts
    audio = clips[-1][1]
    heard = [audio, audio / 2, quieter_if_longer(audio), audio / 2]
    sounds = [sound for sound in page.sounds() if len(sound) == len(audio)]
    np.testing.assert_allclose(sounds, heard, atol=1e-4)


def test_a_model_of_another_rate_is_heard_at_it_and_its_spectra_are_not_compared(output, sentence):
    narrow = FakeVocoder()
    narrow.sample_rate, narrow.mel_spec = 16000, MelSpec(sample_rate=16000)
    first, second = evaluate(narrow, [("a", sentence[:RATE])], output, [FakeVocoder()])["models"]
    assert first["mean"]["stoi"] == pytest.approx(1) and first["clips"][0]["seconds"] == 1
    assert not {"mel_l1", "stft_error"} & {*second["difference"]}
    assert (second["difference"]["stoi"]["count"], second["difference"]["stoi"]["low"]) == (1, None)
    rates = [soundfile.info(file).samplerate for file in Page(output).files("audio")]
    assert rates == [RATE, 16000, RATE]
