"""WaveGRU's sampling loop for a CPU, which skips the blocks that pruning has zeroed."""
