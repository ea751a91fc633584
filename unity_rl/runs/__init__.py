"""The run folder, its checkpoints and their migrations. It imports no torch."""
