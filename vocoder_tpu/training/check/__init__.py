"""Trying a job on this machine's devices, before days are spent on it."""
