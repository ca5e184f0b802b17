"""Other people's formats: PyTorch checkpoints, ONNX and SavedModel."""
