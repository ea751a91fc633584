"""Finds out why a run is not learning, from what the scene sends and what the algorithm reports."""
