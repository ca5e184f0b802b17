import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vocoder_tpu
from tests.jobs import assert_same_run, command
from tests.small_models import BIGVGAN, MEL, VOCOS, random_mel, random_params
from tests.tiny import first_state, speech_batch, tiny_task
from vocoder_tpu.base.errors import Refusal
from vocoder_tpu.cli.config import load_config
from vocoder_tpu.cli.recipe import build_task
from vocoder_tpu.convert.tensors import folded_shapes
from vocoder_tpu.inference.vocoder import Vocoder
from vocoder_tpu.kernels.target import lowering_for
from vocoder_tpu.layers.norms import fold_weight_norm
from vocoder_tpu.tasks.losses.base import LOSSES, scores_of
from vocoder_tpu.tasks.task import StepContext
from vocoder_tpu.training.mesh import make_mesh
from vocoder_tpu.training.step import ShardedTask

GEOMETRIES = {
    "centred": VOCOS.clone(mel_spec=dataclasses.replace(MEL, centered=True)),
    "odd_hop": VOCOS.clone(mel_spec=dataclasses.replace(MEL, hop_length=63)),
    "unpadded": BIGVGAN.clone(zero_padded=False, block_depth=1),
}


@pytest.mark.parametrize("name", GEOMETRIES)
def test_chunks_equal_the_training_pass(name):
    model, mel = GEOMETRIES[name], random_mel(23)
    params = random_params(model)
    whole = jax.jit(lambda mel: model.apply({"params": params}, mel, {}, method="whole_clips"))
    vocoder = Vocoder(model, params)
    vocoder._renderer.window_sizes = (3,)  # Many seams, for one compilation.
    streamed = np.concatenate(list(vocoder.stream(mel[:, None])))
    assert streamed.shape == (23 * model.mel_spec.hop_length,)
    np.testing.assert_allclose(streamed, whole(mel[None])[0], atol=2e-5)


@pytest.mark.parametrize(
    ("config", "millions"),
    [
        ("vocos", 13.5),
        pytest.param("bigvgan", 112.4, marks=pytest.mark.slow),
    ],
)
def test_the_sizes_are_the_published_ones(config, millions):
    shapes = folded_shapes(build_task(load_config(config), jnp.float32).model)
    assert round(sum(map(np.prod, shapes.values())) / 1e6, 1) == millions


def test_too_little_overlap_is_refused():
    with pytest.raises(Refusal, match="The nearest that works is 192"):
        VOCOS.clone(mel_spec=dataclasses.replace(MEL, hop_length=64, centered=True))


@pytest.mark.parametrize(("model", "layers"), [(VOCOS, 1), (BIGVGAN, 8)], ids=["vocos", "bigvgan"])
@pytest.mark.parametrize("target", ["tpu", "portable"])
def test_no_depthwise_layer_or_filter_becomes_a_convolution(model, layers, target):
    with lowering_for(target):
        program = jax.make_jaxpr(model.apply)({"params": random_params(model)}, random_mel(9)[None])
    assert str(program).count("conv_general_dilated[") == layers


@pytest.mark.slow
def test_another_generator_trains_against_every_critic_on_every_loss():
    changes = {f"loss.{name}": "1" for name in LOSSES.all() if name != "f0"} | {
        "critics.scales": "1",
        "critics.resolutions": "((128, 64, 128),)",
        "critics.band_fft_sizes": "(64,)",
        "critics.cqt_resolutions": "((256, 2, 4),)",
    }
    task = build_task(load_config("hifigan:tiny", changes), jnp.float32)
    sharded = ShardedTask(task, make_mesh(8, 1, jax.devices()[:1]), 0)
    metrics = sharded.lower("adversarial", 8).out_info[1]
    assert {key.replace(".", "/") for key in changes if "loss." in key} < metrics.keys()


@pytest.mark.slow
def test_the_step_weighs_each_family_of_critics():
    task, state = tiny_task("vocos"), first_state("vocos")
    real = jnp.asarray(speech_batch(task).audio)
    context = StepContext(0, None, "adversarial", lambda function: function)

    @jax.jit
    def both_ways(state):
        outputs = task.critics.apply(fold_weight_norm(state["critics"]), real[::-1])
        band, period = (jnp.mean(jnp.maximum(1 - x, 0)) for x in scores_of(outputs))
        ours = task.adversarial_losses(state["critics"], real, real[::-1], context)["hinge"]
        return ours, period / 5 + band / 30

    np.testing.assert_allclose(*both_ways(state), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vocos", "bigvgan"])
def test_a_run_resumes_exactly_and_is_fine_tuned(name, tmp_path):
    def train(workdir, *flags):
        arguments = f"--config={name}:tiny", f"--workdir={tmp_path / workdir}"
        assert command("train", *arguments, "--config.critic_start_step=0", *flags) == 0
        return tmp_path / workdir

    train("broken", "--config.num_steps=10")
    assert_same_run(train("broken"), train("unbroken"))
    start = f"--init_from={tmp_path / 'unbroken'}", "--config.num_steps=1"
    before, after = (vocoder_tpu.load(x) for x in (tmp_path / "unbroken", train("tuned", *start)))
    mel = random_mel(5, bands=100)
    assert 0 < np.abs(after(mel) - before(mel)).max() < 0.01 * np.abs(before(mel)).max()
