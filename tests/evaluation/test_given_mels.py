"""`evaluate --mels`."""

import dataclasses
import json

import numpy as np
import pytest
from etils import epath

from tests.jobs import refusal
from tests.small_models import HIFIGAN, random_params
from tests.speech import RATE, sample, write
from vocoder_tpu.audio.mel import MelSpec, log_mel
from vocoder_tpu.audio.samples import resample
from vocoder_tpu.cli.main import run
from vocoder_tpu.datasets.request import DataRequest
from vocoder_tpu.evaluation.clips import evaluation_clips
from vocoder_tpu.formats.model_folder import write_model_folder
from vocoder_tpu.models.hifigan import HifiGan


def paired_folders(root, spec, change=lambda mel: mel):
    (root / "mels").mkdir()
    for number in (1, 2):
        write(root / f"audio/{number}.wav", audio := sample(number, 1.5))
        mel = log_mel(resample(audio, RATE, spec.sample_rate), spec)
        np.save(root / f"mels/{number}.npy", change(np.asarray(mel)))
    return str(root / "audio"), str(root / "mels")


def test_centred_mels_are_lined_up_with_their_recordings(tmp_path):
    data, mels = paired_folders(tmp_path, MelSpec(centered=True))
    clip, _ = evaluation_clips(DataRequest(data, mels), HifiGan(), held_out=False)
    np.testing.assert_allclose(clip.mel, np.load(f"{mels}/1.npy"), atol=1e-5)
    own = log_mel(clip.audio, MelSpec())
    np.testing.assert_allclose(clip.mel[4 : len(own) - 4], own[4:-4], atol=0.05)


def test_a_missing_mel_is_refused_or_skipped(tmp_path):
    def names(request):
        return [clip.name for clip in evaluation_clips(request, HifiGan(), held_out=False)]

    data, mels = paired_folders(tmp_path, MelSpec())
    (tmp_path / "mels/1.npy").unlink()
    with pytest.raises(ValueError, match=r"these do not: 1\.wav"):
        names(DataRequest(data, mels))
    assert names(DataRequest(data, mels, skip_missing_mels=True)) == ["2.wav"]
    assert names(DataRequest((f"{data}/2.wav", data), "none"))[:2] == ["data1/2.wav", "data2/1.wav"]


@pytest.mark.slow
def test_each_model_is_given_the_mels_or_they_are_refused(tmp_path, capsys):
    def blur(mel):
        return (np.roll(mel, 1, 0) + 2 * mel + np.roll(mel, -1, 0)) / 4

    other_mel = HIFIGAN.clone(mel_spec=dataclasses.replace(HIFIGAN.mel_spec, max_hz=3000))
    for seed, model in enumerate([HIFIGAN, HIFIGAN, other_mel]):
        write_model_folder(epath.Path(tmp_path / str(seed)), model, random_params(HIFIGAN, seed))
    data, mels = paired_folders(tmp_path, HIFIGAN.mel_spec, blur)
    flags = ["evaluate", f"--data={data}", f"--output={tmp_path}", f"--model={tmp_path}/0"]

    def reports(*more):
        assert run([*flags, f"--model={tmp_path}/1", *more]) == 0
        return json.loads((tmp_path / "report.json").read_text())["models"]

    for own, given in zip(reports(), reports(f"--mels={mels}")):
        assert (own["mels"], given["mels"], given["step"]) == (None, mels, None)
        assert own["mean"]["mel_l1"] != given["mean"]["mel_l1"]
    assert f"{tmp_path}/1 (less the first, with 95% intervals)" in capsys.readouterr().out

    assert run([*flags, f"--model={tmp_path}/2", f"--mels={mels}"]) == 2
    assert "cannot suit both" in capsys.readouterr().err
    np.save(f"{mels}/2.npy", np.load(f"{mels}/2.npy")[:-20])
    assert "2.wav (-20 frames)" in refusal(capsys, *flags, f"--mels={mels}")
