"""From files, flags and presets to the settings of each behaviour."""
