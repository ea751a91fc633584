"""Typed, frozen settings, and the ways that they come in."""
