"""Sweeps. A variant is one combination of settings, and a trial is one seed of a variant."""
