import json

import jax
import numpy as np
import pytest
from etils import epath

from tests import recorded
from tests.small_models import MODELS, SOURCE_FILTER, random_mel, random_params
from vocoder_tpu.convert.savedmodel_export import export_savedmodel, tf
from vocoder_tpu.inference.vocoder import Vocoder


@pytest.fixture(autouse=True)
def tensorflows_own_xla_flags(monkeypatch):
    """Its XLA aborts on a flag that only JAX's has. Each reads them once, so JAX goes first."""
    jax.jit(lambda x: x + 1)(0)
    monkeypatch.delenv("XLA_FLAGS")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "controls"),
    [
        ("hifigan", {}),
        ("reflected", {}),
        ("vocos", {}),
        ("bigvgan", {}),
        ("hift", {"f0": np.linspace(0, 300, 7, dtype="f")}),
        ("source_filter", {"f0": np.linspace(0, 300, 7, dtype="f")}),
        ("wavegru", {"temperature": np.float32(0.5)}),
    ],
)
def test_tensorflow_makes_the_same_audio_from_the_same_seed(name, controls, tmp_path):
    reflected = MODELS["hifigan"].clone(reflection_padded=True)
    model = (MODELS | {"reflected": reflected, "source_filter": SOURCE_FILTER})[name]
    params = random_params(model)
    export_savedmodel(epath.Path(tmp_path), model, params, {"model": name, "step": 7})
    assert json.loads((tmp_path / "assets.extra/vocoder.json").read_text())["origin"]["step"] == 7
    loaded, vocoder = tf.saved_model.load(str(tmp_path)), Vocoder(model, params)

    def serve(signature, **inputs):
        return loaded.signatures[signature](**inputs)["audio"].numpy()

    def assert_close(actual, expected):  # The last bit of a predicted F0 moves a sharp pulse.
        recorded.assert_close(actual, expected, 5e-3 if name == "source_filter" else 1e-4)

    frame = random_mel(1)
    assert_close(serve("serving_default", mel=frame[None])[0], vocoder(frame))
    mels = np.stack([random_mel(7, seed=seed) for seed in range(2)])
    assert_close(loaded(mels, seed=3).numpy(), [vocoder(mel, seed=3) for mel in mels])
    for control, value in controls.items():
        batched = value[None] if value.ndim else value
        audio = serve(f"with_{control}", mel=mels[:1], seed=np.int32(5), **{control: batched})
        assert_close(audio[0], vocoder(mels[0], seed=5, **{control: value}))
