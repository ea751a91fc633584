"""Typed, frozen settings. Each algorithm's own stand beside its update."""
