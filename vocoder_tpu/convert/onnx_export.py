"""An ONNX graph of a GAN's generator, converted from the Flax model by jax2onnx."""

import dataclasses
import json
from typing import Any

import jax
import jax.numpy as jnp
from etils import epath

from vocoder_tpu.base.arrays import Params
from vocoder_tpu.base.errors import Refusal, import_extra
from vocoder_tpu.formats.model_folder import Origin
from vocoder_tpu.kernels.target import lowering_for
from vocoder_tpu.models.base import VocoderModel
from vocoder_tpu.models.gan_model import GanModel, GraphInput
from vocoder_tpu.storage.files import write_whole

OPSET = 18  # The first with the bitwise operators that a source's integer phase needs.
FRAMES = "mel_by_frames"  # The transposed input of a graph that takes its bands first.
# The operator that makes each default of an optional input, from an array of -1 in its shape.
DEFAULT_OPERATORS = {
    "minus_one": "Identity",
    "normal": "RandomNormalLike",
    "uniform": "RandomUniformLike",
}


class SharedScope(jax.export.SymbolicScope):
    """jax2onnx deep-copies the sizes of a slice, which a scope of symbols does not survive."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "SharedScope":
        return self


def make_optional(graph: Any, name: str, spec: GraphInput) -> None:
    """Lets a caller leave out the input `name`. JAX has no way to say so."""
    onnx = import_extra("onnx", "onnx")
    given = next(value for value in graph.input if value.name == name)
    shared_axes, sizes = 1 + spec.per_frame, spec.shape
    anything = f"float[{', '.join('?' * (shared_axes + len(sizes)))}]"
    choice = onnx.parser.parse_graph(f"""choice () => () {{
        {name}_given = OptionalHasElement({name})
        {name}_value = If({name}_given) <
            then_branch = given () => ({anything} taken) {{ taken = OptionalGetElement({name}) }},
            else_branch = absent () => ({anything} made) {{
                leading = Shape<end = {shared_axes}>({graph.input[0].name})
                trailing = Constant<value = int64[{len(sizes)}] {{{", ".join(map(str, sizes))}}}>()
                sizes = Concat<axis = 0>(leading, trailing)
                blank = ConstantOfShape<value = float[1] {{-1}}>(sizes)
                drawn = {DEFAULT_OPERATORS[spec.default]}(blank)
                scale = Constant<value_floats = {list(spec.scale)}>()
                made = Mul(drawn, scale)
            }}
        >
    }}""")
    for node in graph.node:
        node.input[:] = [f"{name}_value" if value == name else value for value in node.input]
    for node in reversed(choice.node):
        graph.node.insert(0, node)
    given.type.CopyFrom(onnx.helper.make_optional_type_proto(given.type))


def without_spare_constants(model: Any) -> Any:
    """jax2onnx repeats a constant at each use, and leaves some that nothing uses."""
    ir, passes = import_extra("onnx_ir", "onnx"), import_extra("onnx_ir.passes.common", "onnx")
    tidy = ir.passes.Sequential(
        passes.DeduplicateHashedInitializersPass(), passes.RemoveUnusedNodesPass()
    )
    return ir.to_proto(tidy(ir.from_proto(model)).model)


def take_bands_first(model: Any) -> None:
    """Makes the input `mel` (batch, bands, frames), and tells sherpa-onnx that it may run this."""
    onnx, graph = import_extra("onnx", "onnx"), model.graph
    graph.node.insert(0, onnx.helper.make_node("Transpose", ["mel"], [FRAMES], perm=[0, 2, 1]))
    graph.input[0].name = "mel"
    sizes = graph.input[0].type.tensor_type.shape.dim
    sizes.append(sizes.pop(1))
    # Its name for any graph from a mel to samples. Its "vocos" stops at a spectrum.
    model.metadata_props.add(key="model_type", value="hifigan")


def export_onnx(
    path: epath.Path,
    model: VocoderModel,
    params: Params,
    origin: Origin | None = None,
    bands_first: bool = False,
) -> None:
    if not isinstance(model, GanModel):
        raise Refusal("An autoregressive model has no ONNX form. Use --format=savedmodel.")
    jax2onnx = import_extra("jax2onnx", "onnx")
    spec, optional = model.mel_spec, model.graph_inputs
    batch, frames = jax.export.symbolic_shape("batch, frames", scope=SharedScope())
    mel_name = FRAMES if bands_first else "mel"
    shapes = {mel_name: (batch, frames, spec.bands)} | {
        name: (*(batch, frames)[: 1 + each.per_frame], *each.shape)
        for name, each in optional.items()
    }

    def run(mel: jax.Array, *inputs: jax.Array) -> Any:
        mel = jnp.maximum(mel, spec.silence)  # Other front ends have lower floors.
        return model.apply(
            {"params": params}, mel, dict(zip(optional, inputs)), method="whole_clips"
        )

    with lowering_for("portable"):
        exported = jax2onnx.to_onnx(
            run,
            [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes.values()],
            model_name=type(model).__name__,
            opset=OPSET,
            input_names=list(shapes),
            output_names=["audio"],
        )
    exported = without_spare_constants(exported)
    for name, each in optional.items():
        make_optional(exported.graph, name, each)
    if bands_first:
        take_bands_first(exported)
    exported.metadata_props.add(key="origin", value=json.dumps(origin))
    exported.metadata_props.add(key="mel", value=json.dumps(dataclasses.asdict(spec)))
    write_whole(path, exported.SerializeToString())
