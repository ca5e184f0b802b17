"""Our own formats: the workdir, its checkpoints, and the model folder."""
