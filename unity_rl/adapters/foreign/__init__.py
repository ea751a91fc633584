"""Gymnasium and PettingZoo environments as an `Env`."""
