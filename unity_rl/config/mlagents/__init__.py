"""Reads the trainer configurations of mlagents-learn as our own settings. docs/migration.md has every key."""
