"""Plug-ins that import only unity-rl's public names."""
