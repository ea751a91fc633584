"""What a run shows: progress, metrics, TensorBoard events, plots and GIFs."""
