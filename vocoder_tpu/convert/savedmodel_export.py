"""A TensorFlow SavedModel of any vocoder: the clip is rendered as one window, through jax2tf."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from etils import epath

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.datasets.quiet_tensorflow import tf
from vocoder_tpu.formats.model_folder import Origin, write_description
from vocoder_tpu.kernels.target import lowering_for
from vocoder_tpu.models.base import VocoderModel
from vocoder_tpu.storage.files import write_whole

# isort: split
# It imports TensorFlow too, so it comes after the quiet import.
from jax.experimental import jax2tf

GRAPH_FILE = "saved_model.pb"
FREE_SHAPES = {"mel": "batch, frames, _", "f0": "batch, frames"}


def render_clips(model: VocoderModel, params: Params, inputs: dict[str, jax.Array]) -> jax.Array:
    temperature = jnp.maximum(inputs.get("temperature", 1.0), 1e-6)
    arguments = inputs["mel"], inputs["seed"], inputs.get("f0"), temperature
    with lowering_for("portable"), jax.default_matmul_precision("highest"):
        return jnp.asarray(model.apply({"params": params}, *arguments, method="render_clips"))


def build_module(model: VocoderModel, params: Params) -> tuple[tf.Module, dict[str, Any]]:
    """What `tf.saved_model.load` gives back, and its signatures."""
    weights = jax.tree.map(functools.partial(tf.Variable, trainable=False), params)

    def run(**inputs: tf.Tensor) -> tf.Tensor:
        return jax2tf.convert(
            functools.partial(render_clips, model),
            polymorphic_shapes=[None, {name: FREE_SHAPES.get(name) for name in inputs}],
            with_gradient=False,
            native_serialization_platforms=("cpu", "cuda", "tpu"),
        )(weights, inputs)

    def traced(method: Callable[..., tf.Tensor], *names: str) -> Any:
        return tf.function(method, input_signature=[specs[n] for n in names], autograph=False)

    def signature(method: Callable[..., tf.Tensor], *names: str) -> Any:
        return traced(lambda *inputs: {"audio": method(*inputs)}, *names)

    specs = {
        "mel": tf.TensorSpec((None, None, model.mel_spec.bands), tf.float32, "mel"),
        "seed": tf.TensorSpec((), tf.int32, "seed"),
        "f0": tf.TensorSpec((None, None), tf.float32, "f0"),
        "temperature": tf.TensorSpec((), tf.float32, "temperature"),
    }
    module = tf.Module()
    module.weights = jax.tree.leaves(weights)
    module.__call__ = traced(lambda mel, seed=0: run(mel=mel, seed=seed), "mel", "seed")
    signatures = {
        "serving_default": signature(module.__call__, "mel"),
        "with_seed": signature(module.__call__, "mel", "seed"),
    }
    for control in model.controls:

        def controlled(*inputs: tf.Tensor, control: str = control) -> tf.Tensor:
            return run(**dict(zip(("mel", "seed", control), inputs)))

        signatures[f"with_{control}"] = signature(controlled, "mel", "seed", control)
    return module, signatures


@contextlib.contextmanager
def without_source_locations() -> Iterator[None]:
    """They would put this machine's paths in the file, and TensorFlow warns about each one."""
    option = "jax_traceback_in_locations_limit"
    before = getattr(jax.config, option)
    jax.config.update(option, 0)
    try:
        yield
    finally:
        jax.config.update(option, before)


def export_savedmodel(
    path: epath.Path, model: VocoderModel, params: Params, origin: Origin | None = None
) -> None:
    with tempfile.TemporaryDirectory() as scratch, without_source_locations():
        module, signatures = build_module(model, params)
        tf.saved_model.save(module, scratch, signatures)
        write_description(epath.Path(scratch, "assets.extra"), model, origin)
        files = [file for file in Path(scratch).rglob("*") if file.is_file()]
        # The graph goes last, because a loader takes it to mean that the folder is whole.
        for file in sorted(files, key=lambda file: file.name == GRAPH_FILE):
            write_whole(path / file.relative_to(scratch), file.read_bytes())
