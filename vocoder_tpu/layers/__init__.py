"""What a paper would call a layer: convolutions, norms, activations and blocks."""
