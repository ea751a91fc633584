"""Environments behind one interface: Unity, the built-in scenes, Gymnasium and PettingZoo."""
