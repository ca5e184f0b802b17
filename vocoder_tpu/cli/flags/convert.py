"""`import` and `export`."""

from vocoder_tpu.cli.flags.base import MEL_LAYOUTS, MODEL_HELP, Commands


def add_commands(commands: Commands) -> None:
    summary = "Turn another trainer's checkpoint into a model folder."
    import_ = commands.add("import", "convert", summary)
    import_.add_argument("--output", required=True, metavar="DIR")
    import_.add_argument("--config", metavar="FILE", help="its config, if that is not beside it")
    import_.add_argument(
        "--mel_format",
        metavar="NAME|FILE",
        help="the mel definition, for a checkpoint whose config has none",
    )
    import_.add_argument(
        "checkpoint",
        metavar="CHECKPOINT",
        help="a file, a folder or hf://ORG/NAME[@REVISION][/PATH]",
    )

    export = commands.add("export", "convert", "Write a model in another format.")
    export.add_argument("--model", required=True, help=MODEL_HELP)
    export.add_argument(
        "--format", required=True, choices=["safetensors", "torch", "onnx", "savedmodel"]
    )
    export.add_argument("--output", required=True, metavar="PATH")
    export.add_argument(
        "--mel_layout",
        choices=MEL_LAYOUTS,
        help="of an ONNX graph's input; sherpa-onnx needs bands_first",
    )
