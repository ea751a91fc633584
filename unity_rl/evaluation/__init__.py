"""Plays finished policies: scores, matches, GIFs and demonstrations. It imports no torch."""
