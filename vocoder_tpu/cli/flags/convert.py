"""`import` and `export`."""

from vocoder_tpu.cli.flags.base import MODEL_HELP, Commands


def add_commands(commands: Commands) -> None:
    summary = "Turn another trainer's checkpoint into a model folder."
    import_ = commands.add("import", "convert", summary)
    import_.add_argument("--output", required=True, metavar="DIR")
    import_.add_argument("checkpoint", metavar="CHECKPOINT")

    export = commands.add("export", "convert", "Write a model in another format.")
    export.add_argument("--model", required=True, help=MODEL_HELP)
    export.add_argument(
        "--format", required=True, choices=["safetensors", "torch", "onnx", "savedmodel"]
    )
    export.add_argument("--output", required=True, metavar="PATH")
