import json
from pathlib import Path

import jax
import numpy as np
import pytest
from etils import epath

from tests import recorded
from tests.small_models import MODELS, SOURCE_FILTER, random_mel, random_params
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.convert.onnx_export import export_onnx
from vocoder_tpu.inference.vocoder import Vocoder
from vocoder_tpu.models.hift.source import draw_noise
from vocoder_tpu.models.source_filter import source

pytest.importorskip("jax2onnx")
onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

IMPORTED = {
    "reflected": MODELS["hifigan"].clone(reflection_padded=True),
    "overhanging": MODELS["hifigan_padded"].clone(keeps_overhang=True),
}


def exported(model, folder, **options):
    path = epath.Path(folder / "vocoder.onnx")
    export_onnx(path, model, random_params(model), **options)
    onnx.checker.check_model(str(path), full_check=True)
    return onnxruntime.InferenceSession(str(path)), Vocoder(model, random_params(model))


@pytest.mark.parametrize(
    "name",
    [
        *("hifigan", "hifigan_padded"),
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("vocos", "bigvgan", *IMPORTED)),
    ],
)
def test_a_model_without_noise_matches_at_any_length_and_batch(name, tmp_path):
    session, vocoder = exported((MODELS | IMPORTED)[name], tmp_path)
    assert str(Path(__file__).parents[2]).encode() not in (tmp_path / "vocoder.onnx").read_bytes()
    for frames, batch in (1, 1), (2, 1), (7, 3):
        mels = np.stack([random_mel(frames, seed=seed) for seed in range(batch)])
        mels[..., -1] = np.log(1e-10)  # From a front end with a lower floor.
        (audio,) = session.run(["audio"], {"mel": mels})
        recorded.assert_close(audio, [vocoder(mel) for mel in mels])
    assert json.loads(session.get_modelmeta().custom_metadata_map["mel"])["sample_rate"] == 8000


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hift", "hift_interpolated"])
def test_hift_matches_given_the_noise_and_needs_only_a_mel(name, tmp_path):
    session, vocoder = exported(MODELS[name], tmp_path)
    drawn = jax.jit(draw_noise, static_argnums=(2, 3))(
        jax.random.key(0)[None], np.zeros(1, np.int32), 256, 40
    )
    noise = np.asarray(drawn.samples).reshape(1, 256, 40, 9)

    def run(mel, **more):
        inputs = {"noise": noise[:, : len(mel)], "start_phase": np.asarray(drawn.start_phase)}
        return session.run(["audio"], inputs | {"mel": mel[None]} | more)[0][0]

    for frames in 1, 100, 256:  # In the longest, the phase wraps around its integer.
        mel, f0 = random_mel(frames), np.linspace(300, 0, frames, dtype="f")
        recorded.assert_close(run(mel, f0=f0[None]), vocoder(mel, f0=f0))
    mel = random_mel(6)
    recorded.assert_close(run(mel), vocoder(mel))

    # Left to draw its own noise, it varies from clip to clip as much as seeds do.
    (alone,) = session.run(["audio"], {"mel": np.stack([mel] * 64)})
    seeded = [vocoder(mel, seed) for seed in range(64)]
    assert np.std(alone, axis=0).mean() == pytest.approx(np.std(seeded, axis=0).mean(), rel=0.2)

    kernels = sum(leaf.ndim == 3 for leaf in jax.tree.leaves(random_params(MODELS[name])))
    nodes = onnx.load(tmp_path / "vocoder.onnx").graph.node
    assert sum(node.op_type == "Conv" for node in nodes) == kernels


@pytest.mark.slow
def test_source_filter_matches_given_the_noise_and_needs_only_a_mel(tmp_path):
    session, vocoder = exported(SOURCE_FILTER, tmp_path)
    noise = np.asarray(source.draw_noise(jax.random.key(0)[None], np.zeros(1, np.int32), 20, 40))
    for frames, more in (1, {}), (20, {}), (20, {"f0": np.linspace(0, 300, 20, dtype="f")}):
        mel = random_mel(frames) - 2
        inputs = {name: value[None] for name, value in (more | {"mel": mel}).items()}
        (audio,) = session.run(["audio"], inputs | {"noise": noise[:, :frames]})
        recorded.assert_close(audio[0], vocoder(mel, **more), 2e-3)
    (alone,) = session.run(["audio"], {"mel": np.stack([mel] * 2)})
    assert alone.std() == pytest.approx(vocoder(mel).std(), rel=0.3)


@pytest.mark.parametrize("name", ["hifigan", pytest.param("hift", marks=pytest.mark.slow)])
def test_bands_may_come_first_as_sherpa_onnx_feeds_them(name, tmp_path):
    origin = {"model": "voice", "step": 7}
    session, vocoder = exported(MODELS[name], tmp_path, origin=origin, bands_first=True)
    mel, first = random_mel(7), session.get_inputs()[0]
    assert (first.name, first.shape) == ("mel", ["batch", 12, "frames"])
    (audio,) = session.run(None, {"mel": mel.T[None]})
    assert audio.shape == (1, 7 * vocoder.hop_length)
    if name == "hifigan":  # HiFT's graph has drawn noise of its own.
        recorded.assert_close(audio[0], vocoder(mel))
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["model_type"], json.loads(metadata["origin"])) == ("hifigan", origin)


def test_wavegru_is_refused(tmp_path):
    with pytest.raises(Refusal, match="--format=savedmodel"):
        export_onnx(epath.Path(tmp_path / "vocoder.onnx"), MODELS["wavegru"], {})
